"""The process in which one check runs. It is started ahead of need, and opens no GPU until it has its job."""

import gc
import importlib
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # this process is short-lived, and the collector would mostly run during the imports below

import pynvml

from gpugate.api import names
from gpugate.api.checks import BUILT_IN
from gpugate.api.findings import Finding, Verdict
from gpugate.checking.request import CheckRequest
from gpugate.util.errors import GpugateError
from monitor.runner.confine import confine
from monitor.runner.device_files import basic_files, gpu_files
from monitor.runner.job import RUNNER_FAILED, Job, Progress
from monitor.runner.topology import TOPOLOGY_VARIABLE
from preflight.entrypoint import perform
from preflight.gpus import idle_gpus, own_snapshot, sharing
from preflight.outcome import Outcome
from preflight.run import NotTested, Run
from preflight.worker import Worker, WorkerFailed

_NVML_SECONDS = 5
_ADAPTERS = "sys/class/infiniband"
_CHECKS_WITHOUT_CUDA = (names.NVML, names.DCGM_DIAG)  # DCGM's tests run in its hostengine
_TOPOLOGY_COPY = Path("/dev/shm/topology.xml")


def _tell(progress: Progress) -> None:
    print(progress.model_dump_json(exclude_defaults=True), flush=True)


def _parents(slices: tuple[str, ...]) -> list[str]:
    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByUUID, slices)
    return [pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(h)) for h in handles]


def _confine(job: Job, check: str) -> None:
    device_files = basic_files()
    if not job.rehearsal:
        needs_cuda = check not in _CHECKS_WITHOUT_CUDA
        device_files |= gpu_files(job.host_root, job.device_folders, job.files, needs_cuda=needs_cuda)
    searched = [folder for name in ("PATH", "LD_LIBRARY_PATH") for folder in os.getenv(name, "").split(":")]
    confine(
        host_root=job.host_root,
        visible=(*job.driver_folders, *searched, *sys.path, sys.prefix, sys.base_prefix),
        device_files=device_files,
        network=job.network,
        memory=job.memory,
    )


def _prepare(job: Job, check: str) -> None:
    topology = job.topology_file.read_bytes() if job.topology_file else None
    _confine(job, check)
    if topology and TOPOLOGY_VARIABLE not in os.environ:  # the site's own variable wins
        _TOPOLOGY_COPY.write_bytes(topology)
        os.environ[TOPOLOGY_VARIABLE] = str(_TOPOLOGY_COPY)
    gpus = list(job.gpus)
    if job.slices:
        with Worker() as worker:
            gpus += worker.call(_parents, job.slices, timeout=_NVML_SECONDS)
    os.environ.update(job.variables, NVIDIA_VISIBLE_DEVICES=",".join(gpus))


def _look(request: CheckRequest, seconds: float) -> Run:
    return Run(request, time.monotonic() + seconds, lambda line: None, Path())


def _find_idle_gpus(job: Job) -> Outcome:
    try:
        idle = idle_gpus(_look(job.request, job.request.checks.nvml.timeout))
    except NotTested as error:
        return Outcome.untested(error.code, str(error))
    return Outcome(gpus=tuple(gpu.uuid for gpu in idle))


def _is_alone(job: Job) -> bool:
    """Says whether no other process is on the GPUs, not even one of the pod's own sidecars."""
    node = job.request.node.model_copy(update={"sidecar_pids": ()})
    look = _look(job.request.model_copy(update={"node": node}), _NVML_SECONDS)
    with suppress(NotTested):
        return not sharing(look, own_snapshot(look).gpus)
    return False


def main(check: str) -> None:
    importlib.import_module(f"preflight.{BUILT_IN[check].key}")
    for model in (Job, Progress, Outcome, Finding):
        model.model_rebuild()
    if not (text := sys.stdin.readline()):
        return
    job = Job.model_validate_json(text)
    try:
        _prepare(job, check)
    except (OSError, GpugateError, WorkerFailed) as error:
        _tell(Progress(outcome=Outcome.untested(RUNNER_FAILED, f"the check could not be set up: {error}")))
        return
    if job.rehearsal:
        if Path(f"/proc/{os.getppid()}").exists():
            _tell(Progress(say="checks can list the node's processes, since this kernel is older than 5.8"))
        _tell(Progress(outcome=Outcome()))
        return
    if job.only_look:
        _tell(Progress(outcome=_find_idle_gpus(job)))
        return
    # An adapter that has moved into the pod's network shows only in this process's own sysfs.
    own = Path("/", _ADAPTERS)
    adapters = own if job.network and any(own.glob("*")) else job.host_root / _ADAPTERS
    outcome = perform(check, job.request, lambda line: _tell(Progress(say=line)), adapters).outcome()
    _tell(Progress(outcome=outcome, alone=outcome.verdict is Verdict.UNHEALTHY and _is_alone(job)))


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)
