"""What the runner and its child tell each other, each as a line of JSON."""

from pathlib import Path

from gpugate.api.record import Record
from gpugate.checking.request import CheckRequest
from preflight.outcome import Outcome

RUNNER_FAILED = "RunnerFailed"
MEMORY_FACTOR = 4  # a check's limit is this many times the memory that it gets in a pod


class Job(Record):
    request: CheckRequest
    gpus: tuple[str, ...]
    slices: tuple[str, ...]
    variables: dict[str, str]  # the tenant's
    host_root: Path
    driver_folders: tuple[str, ...]
    device_folders: tuple[str, ...]
    files: tuple[str, ...]
    network: str | None
    memory: int
    topology_file: Path | None = None  # the node's, for NCCL
    rehearsal: bool = False  # the child only confines itself, and gets no GPU's device file
    only_look: bool = False  # the child runs no check, and its outcome has those of the GPUs that are idle


class Progress(Record):
    say: str | None = None
    outcome: Outcome | None = None
    alone: bool = False  # after a failure, no other process was on those GPUs
