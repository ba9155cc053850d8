"""Finds out which GPUs belong to the pod, and whether anything else is using them.

Every check starts here, because a check must never put load on a GPU that a neighbour uses.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from gpugate.api.baselines import IDLE
from gpugate.api.findings import Remedy, Verdict
from gpugate.api.names import NOT_IDLE, NVML, SHARED_GPU, Condition
from gpugate.hardware.nvml.judges import fault, judge_devices
from gpugate.hardware.nvml.reader import read_snapshot
from gpugate.hardware.nvml.readings import Gpu, Snapshot
from preflight.occupancy import occupant, read_memory
from preflight.partitions import uses_mps
from preflight.run import CheckRun, DoesNotApply, NotTested
from preflight.worker import Worker, WorkerFailed

T = TypeVar("T")

_NVML_TIMEOUT = 15  # seconds
_LEFTOVER_EXIT_TIMEOUT = 8  # seconds to wait for the previous job's process to end
_UUID = re.compile(r"GPU-[0-9a-f-]{36}")


def given_uuids() -> list[str]:
    """Returns the UUIDs of the GPUs that the device plugin gave to this container.

    The list is empty if the plugin names GPUs in another way: by index, by mount or by CDI.
    """
    return list(dict.fromkeys(_UUID.findall(os.environ.get("NVIDIA_VISIBLE_DEVICES", ""))))


def given_count() -> int:
    """Returns how many distinct GPUs the runtime put into this container, or 0 if that is unknown."""
    return len(given_uuids()) or len(list(Path("/dev").glob("nvidia[0-9]*")))


def own_snapshot(run: CheckRun) -> Snapshot:
    """Reads NVML, and keeps only the pod's own GPUs.

    A container can see other GPUs too, for example if its image sets NVIDIA_VISIBLE_DEVICES=all.
    """
    if run.request.unsure and not given_count():  # `unsure`: the webhook could not read the pod's claims
        raise DoesNotApply("NoGpu", "the pod's claims gave it no GPU")
    snapshot = _ask_nvml(run, read_snapshot)
    if given := given_uuids():
        # A lost GPU has no UUID. It counts as the pod's only if NVML lacks one of the pod's UUIDs.
        unaccounted = set(given) - {gpu.uuid for gpu in snapshot.gpus}
        snapshot.gpus = [gpu for gpu in snapshot.gpus if gpu.uuid in given or (unaccounted and not gpu.uuid)]
    asked = run.request.gpus
    if asked is not None and len(snapshot.gpus) > asked:
        message = (
            f"the container sees {len(snapshot.gpus)} GPUs but asked for {asked}, "
            "so it cannot tell which are its own"
        )
        raise NotTested("TooManyGpus", message)
    return snapshot


def testable_gpus(run: CheckRun) -> list[Gpu]:
    """Returns the pod's GPUs, or ends the check if one of them is unusable.

    A lost GPU is recorded as a fault here too, because the `nvml` check may be turned off.
    """
    snapshot = own_snapshot(run)
    problems = [finding for finding in judge_devices(snapshot) if finding.verdict is not Verdict.HEALTHY]
    if problems:
        run.gpus = given_uuids() or [gpu.uuid for gpu in snapshot.gpus if gpu.uuid]
        run.findings += problems
        raise NotTested("GpuUnusable", "the test did not run")
    return snapshot.gpus


def gpus_to_load(run: CheckRun) -> list[Gpu]:
    """Returns the pod's GPUs for a check that puts load on them.

    It raises DoesNotApply if the GPUs are shared. If the previous job has left a process on a GPU, it records
    that fault and returns an empty list.
    """
    gpus = testable_gpus(run)
    if run.request.has_whole_node:
        return _gpus_of_empty_node(run, gpus)
    reason = sharing_reason(run, gpus)
    # `whole` says that the GPUs are known not to be shared. A process on them is then a leftover.
    if reason and (not run.request.node.whole or any(gpu.mig for gpu in gpus)):
        raise DoesNotApply(SHARED_GPU, f"not tested, so as not to load a neighbour: {reason}")
    run.gpus = [gpu.uuid for gpu in gpus]
    if reason and not check_idle(run, gpus):
        return []
    return gpus


def _gpus_of_empty_node(run: CheckRun, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Returns the GPUs that can run CUDA work. With no neighbour, any process on them was left behind."""
    usable = [gpu for gpu in gpus if gpu.slices or not gpu.mig]
    if not usable:
        raise NotTested("NoSlices", "the GPUs are in MIG mode, and the pod has no slice of them")
    if len(usable) < len(gpus):
        run.note("NoSlices", f"GPUs in MIG mode with no slice to test: {len(gpus) - len(usable)}")
    run.gpus = [gpu.uuid for gpu in usable]
    if _busy_gpus(run, usable) and not check_idle(run, usable):
        return []
    return usable


def sharing_reason(run: CheckRun, gpus: Sequence[Gpu]) -> str:
    """Returns why load on these GPUs could affect another pod, or "" if nothing suggests that.

    A time-sliced pod can look like any other pod when it is admitted, so evidence on the node counts too.
    """
    may_have_neighbours = not run.request.node.empty
    if any(gpu.mig for gpu in gpus):
        return "the GPU is a MIG slice"
    if may_have_neighbours and run.request.shared:
        return "the pod asked for a share of a GPU"
    if uses_mps():
        return "the GPU is shared through MPS"
    # The container has fewer distinct GPUs than it asked for, so some are replicas of the same GPU.
    if may_have_neighbours and 0 < given_count() < (run.request.gpus or 0):
        return "the pod's GPUs are time-sliced replicas"
    return next(iter(_busy_gpus(run, gpus).values()), "")


def idle_gpus(run: CheckRun) -> list[Gpu]:
    """Returns the whole GPUs that nothing is using. It puts no load on them."""
    gpus = [gpu for gpu in testable_gpus(run) if not gpu.mig]
    busy = _busy_gpus(run, gpus)
    return [gpu for gpu in gpus if gpu.index not in busy]


def check_idle(run: CheckRun, gpus: Sequence[Gpu]) -> bool:
    """Tests that unshared GPUs are idle, records the result, and returns whether they are.

    The previous job's process gets a few seconds to end.
    """
    deadline = time.monotonic() + min(_LEFTOVER_EXIT_TIMEOUT, run.seconds_left / 2)
    if any(gpu.mig for gpu in gpus) and not run.request.has_whole_node:
        return True
    while (busy := _busy_gpus(run, gpus)) and time.monotonic() < deadline:
        time.sleep(0.5)
        gpus = own_snapshot(run).gpus
    message = "the GPU is not free, so the job would run out of its memory"
    faults = [
        fault(gpu, Condition.DEVICE, NOT_IDLE, f"{message}: {busy[gpu.index]}", Remedy.RESET, "")
        for gpu in gpus
        if gpu.index in busy
    ]
    # Each GPU is judged by itself. So one idle GPU is the baseline for the others: it shows that the test can
    # pass on this node.
    run.record(run.test_id(NVML, IDLE)._replace(gpus=1), faults, has_own_baseline=len(busy) < len(gpus))
    return not busy


def _busy_gpus(run: CheckRun, gpus: Sequence[Gpu]) -> dict[int, str]:
    """Returns what else is using each GPU that is not idle, by the GPU's index."""
    memory = _ask_nvml(run, read_memory, {gpu.index for gpu in gpus})
    return {gpu.index: user for gpu in gpus if (user := occupant(gpu, memory[gpu.index], run.request))}


def _ask_nvml(run: CheckRun, function: Callable[..., T], *arguments: object) -> T:
    try:
        with Worker() as worker:
            return worker.call(function, *arguments, timeout=min(run.seconds_left, _NVML_TIMEOUT))
    except WorkerFailed as error:
        raise NotTested("NvmlFailed", f"NVML failed: {error}") from error


def describe(gpus: Sequence[Gpu]) -> str:
    """Returns a text such as `8 x NVIDIA H100`."""
    return " and ".join(
        f"{count} x {name or 'GPU'}" for name, count in Counter(gpu.name for gpu in gpus).items()
    )
