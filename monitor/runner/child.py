"""The main function of the process in which the runner runs one check.

The runner starts the process early, so that the imports are done before a pod waits for them. The process
reads its task from stdin, confines itself, runs the check, and writes messages to stdout. It opens no GPU
until it has its task.
"""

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
from monitor.runner.messages import RUNNER_FAILED, CheckTask, ChildMessage
from monitor.runner.topology import TOPOLOGY_VARIABLE
from preflight.execute import perform
from preflight.gpus import idle_gpus, own_snapshot, sharing_reason
from preflight.outcome import CheckOutcome
from preflight.run import CheckRun, NotTested
from preflight.worker import Worker, WorkerFailed

_NVML_TIMEOUT = 5  # seconds
_ADAPTERS_FOLDER = "sys/class/infiniband"
_CHECKS_WITHOUT_CUDA = (names.NVML, names.DCGM_DIAG)  # DCGM's tests run in its hostengine
_TOPOLOGY_COPY = Path("/dev/shm/topology.xml")


def _send(message: ChildMessage) -> None:
    print(message.model_dump_json(exclude_defaults=True), flush=True)


def _gpus_of_slices(slices: tuple[str, ...]) -> list[str]:
    """Returns the UUID of the GPU that each MIG slice is on. Call it in a worker."""
    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByUUID, slices)
    return [
        pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle))
        for handle in handles
    ]


def _confine(task: CheckTask, check: str) -> None:
    device_files = basic_files()
    if not task.dry_run:
        needs_cuda = check not in _CHECKS_WITHOUT_CUDA
        device_files |= gpu_files(task.host_root, task.device_folders, task.files, needs_cuda=needs_cuda)
    searched = [folder for name in ("PATH", "LD_LIBRARY_PATH") for folder in os.getenv(name, "").split(":")]
    confine(
        host_root=task.host_root,
        visible=(*task.driver_folders, *searched, *sys.path, sys.prefix, sys.base_prefix),
        device_files=device_files,
        network=task.network,
        memory=task.memory,
    )


def _prepare(task: CheckTask, check: str) -> None:
    """Confines this process, and sets the variables that the check would have in a pod."""
    topology = task.topology_file.read_bytes() if task.topology_file else None
    _confine(task, check)
    if topology and TOPOLOGY_VARIABLE not in os.environ:  # a variable that the site has set takes precedence
        _TOPOLOGY_COPY.write_bytes(topology)
        os.environ[TOPOLOGY_VARIABLE] = str(_TOPOLOGY_COPY)
    gpus = list(task.gpus)
    if task.slices:
        with Worker() as worker:
            gpus += worker.call(_gpus_of_slices, task.slices, timeout=_NVML_TIMEOUT)
    os.environ.update(task.variables, NVIDIA_VISIBLE_DEVICES=",".join(gpus))


def _silent_run(request: CheckRequest, seconds: float) -> CheckRun:
    """Returns a run that logs nothing, for reading NVML outside a check."""
    return CheckRun(request, time.monotonic() + seconds, lambda line: None, Path())


def _find_idle_gpus(task: CheckTask) -> CheckOutcome:
    try:
        idle = idle_gpus(_silent_run(task.request, task.request.checks.nvml.timeout))
    except NotTested as error:
        return CheckOutcome.untested(error.code, str(error))
    return CheckOutcome(gpus=tuple(gpu.uuid for gpu in idle))


def _is_alone(task: CheckTask) -> bool:
    """Says whether no other process is on the GPUs, not even one of the pod's own sidecars."""
    node = task.request.node.model_copy(update={"sidecar_pids": ()})
    run = _silent_run(task.request.model_copy(update={"node": node}), _NVML_TIMEOUT)
    with suppress(NotTested):
        return not sharing_reason(run, own_snapshot(run).gpus)
    return False


def main(check: str) -> None:
    importlib.import_module(f"preflight.{BUILT_IN[check].key}")
    # Build pydantic's validators now, before the task arrives.
    for model in (CheckTask, ChildMessage, CheckOutcome, Finding):
        model.model_rebuild()
    if not (text := sys.stdin.readline()):
        return
    task = CheckTask.model_validate_json(text)
    try:
        _prepare(task, check)
    except (OSError, GpugateError, WorkerFailed) as error:
        _send(
            ChildMessage(
                outcome=CheckOutcome.untested(RUNNER_FAILED, f"the check could not be set up: {error}")
            )
        )
        return
    if task.dry_run:
        # If the parent process is visible, `confine` could not hide the other processes.
        if Path(f"/proc/{os.getppid()}").exists():
            _send(
                ChildMessage(say="checks can list the node's processes, since this kernel is older than 5.8")
            )
        _send(ChildMessage(outcome=CheckOutcome()))
        return
    if task.list_idle_only:
        _send(ChildMessage(outcome=_find_idle_gpus(task)))
        return
    # An adapter that has moved into the pod's network shows only in this process's own sysfs.
    own = Path("/", _ADAPTERS_FOLDER)
    adapters = own if task.network and any(own.glob("*")) else task.host_root / _ADAPTERS_FOLDER
    outcome = perform(check, task.request, lambda line: _send(ChildMessage(say=line)), adapters).outcome()
    _send(ChildMessage(outcome=outcome, alone=outcome.verdict is Verdict.UNHEALTHY and _is_alone(task)))


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)
