"""Which GPUs are this pod's own, and whether it has them to itself."""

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
from preflight.run import DoesNotApply, NotTested, Run
from preflight.worker import Worker, WorkerFailed

T = TypeVar("T")

_NVML_SECONDS = 15
_TO_LEAVE_SECONDS = 8
_UUID = re.compile(r"GPU-[0-9a-f-]{36}")


def given_uuids() -> list[str]:
    """What the device plugin gave. Empty where it names GPUs another way: by index, by mount or by CDI."""
    return list(dict.fromkeys(_UUID.findall(os.environ.get("NVIDIA_VISIBLE_DEVICES", ""))))


def given_count() -> int:
    """How many distinct GPUs the runtime put into this container; 0 if that cannot be told."""
    return len(given_uuids()) or len(list(Path("/dev").glob("nvidia[0-9]*")))


def own_snapshot(run: Run) -> Snapshot:
    """A container can see more than its own, as with an image that sets NVIDIA_VISIBLE_DEVICES=all."""
    if run.request.unsure and not given_count():
        raise DoesNotApply("NoGpu", "the pod's claims gave it no GPU")
    snapshot = _ask_nvml(run, read_snapshot)
    if given := given_uuids():
        # A lost GPU has no UUID. It is ours only if one of ours is unaccounted for.
        unaccounted = set(given) - {gpu.uuid for gpu in snapshot.gpus}
        snapshot.gpus = [gpu for gpu in snapshot.gpus if gpu.uuid in given or (unaccounted and not gpu.uuid)]
    asked = run.request.gpus
    if asked is not None and len(snapshot.gpus) > asked:
        message = (
            f"the container sees {len(snapshot.gpus)} GPUs but asked for {asked}: its own cannot be told"
        )
        raise NotTested("TooManyGpus", message)
    return snapshot


def testable_gpus(run: Run) -> list[Gpu]:
    """For the checks that go on to use the GPUs. A lost GPU is a fault here too: `nvml` may be turned off."""
    snapshot = own_snapshot(run)
    problems = [finding for finding in judge_devices(snapshot) if finding.verdict is not Verdict.HEALTHY]
    if problems:
        run.gpus = given_uuids() or [gpu.uuid for gpu in snapshot.gpus if gpu.uuid]
        run.findings += problems
        raise NotTested("GpuUnusable", "the test did not run")
    return snapshot.gpus


def gpus_to_load(run: Run) -> list[Gpu]:
    """For a check that must have them to itself. It is empty if the last job has left something on one."""
    gpus = testable_gpus(run)
    if run.request.has_whole_node:
        return _of_empty_node(run, gpus)
    reason = sharing(run, gpus)
    if reason and (not run.request.node.whole or any(gpu.mig for gpu in gpus)):
        raise DoesNotApply(SHARED_GPU, f"not tested, so as not to load a neighbour: {reason}")
    run.gpus = [gpu.uuid for gpu in gpus]
    return gpus if not reason or check_idle(run, gpus) else []


def _of_empty_node(run: Run, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Returns the GPUs that can run CUDA work. With no neighbour, any process on them was left behind."""
    usable = [gpu for gpu in gpus if gpu.slices or not gpu.mig]
    if not usable:
        raise NotTested("NoSlices", "the GPUs are in MIG mode, and the pod has no slice of them")
    if len(usable) < len(gpus):
        run.remark("NoSlices", f"GPUs in MIG mode with no slice to test: {len(gpus) - len(usable)}")
    run.gpus = [gpu.uuid for gpu in usable]
    return usable if not _busy(run, usable) or check_idle(run, usable) else []


def sharing(run: Run, gpus: Sequence[Gpu]) -> str:
    """Why load on these GPUs could reach a neighbour; empty if nothing says so.

    A time-sliced pod can look like any other when it is admitted, so the node's own signs count too.
    """
    others = not run.request.node.empty
    signs = (
        (any(gpu.mig for gpu in gpus), "the GPU is a MIG slice"),
        (others and run.request.shared, "the pod asked for a share of a GPU"),
        (uses_mps(), "the GPU is shared through MPS"),
        (others and 0 < given_count() < (run.request.gpus or 0), "the pod's GPUs are time-sliced replicas"),
    )
    return next((reason for present, reason in signs if present), "") or next(
        iter(_busy(run, gpus).values()), ""
    )


def idle_gpus(run: Run) -> list[Gpu]:
    """Returns the whole GPUs that nothing is using. It only reads."""
    gpus = [gpu for gpu in testable_gpus(run) if not gpu.mig]
    busy = _busy(run, gpus)
    return [gpu for gpu in gpus if gpu.index not in busy]


def check_idle(run: Run, gpus: Sequence[Gpu]) -> bool:
    """Records whether GPUs that are not shared are idle, and returns that.

    The last job's process gets a moment to end.
    """
    deadline = time.monotonic() + min(_TO_LEAVE_SECONDS, run.left / 2)
    if any(gpu.mig for gpu in gpus) and not run.request.has_whole_node:
        return True
    while (busy := _busy(run, gpus)) and time.monotonic() < deadline:
        time.sleep(0.5)
        gpus = own_snapshot(run).gpus
    message = "the GPU is not free, so the job would run out of its memory"
    faults = [
        fault(gpu, Condition.DEVICE, NOT_IDLE, f"{message}: {busy[gpu.index]}", Remedy.RESET, "")
        for gpu in gpus
        if gpu.index in busy
    ]
    # Each GPU is looked at by itself, so one that is idle is the baseline for any number of others.
    run.record(run.test(NVML, IDLE)._replace(gpus=1), faults, has_own_baseline=len(busy) < len(gpus))
    return not busy


def _busy(run: Run, gpus: Sequence[Gpu]) -> dict[int, str]:
    """Returns what else is using each GPU that is not idle, by the GPU's index."""
    memory = _ask_nvml(run, read_memory, {gpu.index for gpu in gpus})
    return {gpu.index: user for gpu in gpus if (user := occupant(gpu, memory[gpu.index], run.request))}


def _ask_nvml(run: Run, function: Callable[..., T], *arguments: object) -> T:
    try:
        with Worker() as worker:
            return worker.call(function, *arguments, timeout=min(run.left, _NVML_SECONDS))
    except WorkerFailed as error:
        raise NotTested("NvmlFailed", f"NVML failed: {error}") from error


def describe(gpus: Sequence[Gpu]) -> str:
    return " and ".join(f"{count} x {name or 'GPU'}" for name, count in Counter(g.name for g in gpus).items())
