"""The messages between the runner and the child that runs a check. Each is one line of JSON."""

from pathlib import Path

from gpugate.api.record import Record
from gpugate.checking.request import CheckRequest
from preflight.outcome import CheckOutcome

RUNNER_FAILED = "RunnerFailed"
MEMORY_FACTOR = 4  # a check's limit is this many times the memory that it gets in a pod


class CheckTask(Record):
    """What the child is to test, and what it may see of the node."""

    request: CheckRequest
    gpus: tuple[str, ...]  # UUIDs
    slices: tuple[str, ...]  # MIG UUIDs
    variables: dict[str, str]  # the environment variables that come from the user's pod
    host_root: Path
    driver_folders: tuple[str, ...]  # the folders with the driver's libraries, which stay visible
    device_folders: tuple[str, ...]  # where to look for the driver's device files
    files: tuple[str, ...]  # the device files that it gets, by their names under /dev
    network: str | None  # the path of a network namespace to enter
    memory: int  # the child's memory limit, in bytes
    topology_file: Path | None = None  # the node's topology file for NCCL
    dry_run: bool = False  # the child only confines itself, and gets no GPU's device file
    list_idle_only: bool = False  # the child runs no check, and its outcome lists the idle GPUs


class ChildMessage(Record):
    """A line for the pod's log, or the outcome, which is the child's last message."""

    say: str | None = None
    outcome: CheckOutcome | None = None
    alone: bool = False  # the check failed, and no other process was on its GPUs afterwards
