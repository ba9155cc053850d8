"""The `compute` check, which looks for GPUs that miscalculate without reporting an error.

It multiplies matrices with known answers on every SM, writes and reads a pattern in memory, and measures
speeds. One round of all that is called a pass.
"""

import os
import secrets
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

# numpy would start a thread for each core of the node, which takes time and makes forking unsafe.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pynvml

from gpugate.api.checks import Level
from gpugate.api.findings import Verdict, overall
from gpugate.api.names import COMPUTE
from gpugate.api.speeds import Metric, Speeds, rounded
from gpugate.config.base import format_duration
from gpugate.hardware.compute.judge import judge_pass
from gpugate.hardware.compute.launcher import capability, run_pass
from gpugate.hardware.compute.readings import Pass
from gpugate.hardware.nccl.judge import hardware_error
from gpugate.hardware.nvml.calls import ask
from gpugate.hardware.nvml.judges import part_of
from gpugate.hardware.nvml.readings import Gpu
from preflight.gpus import describe, gpus_to_load
from preflight.partitions import are_partitioned, count_in_words, cuda_devices, cuda_uuid
from preflight.run import CheckRun, DoesNotApply, NotTested
from preflight.worker import Worker, WorkerFailed

T = TypeVar("T")
Workers = dict[Worker, tuple[str, ...]]  # each with the UUIDs of its devices

_MIN_CAPABILITY = (8, 0)  # Ampere
_MIN_PASSES = 2
_MAX_KEPT_PASSES = 64  # the speeds come from the latest passes, by which time they have settled


def check(run: CheckRun) -> None:
    if not (gpus := gpus_to_load(run)):
        return
    devices = cuda_devices(gpus)
    try:
        with ExitStack() as stack:
            workers = {stack.enter_context(worker): uuids for worker, uuids in _workers_for(devices).items()}
            oldest = min(_call_on_all(run, workers, _capabilities))
            if oldest < _MIN_CAPABILITY:
                message = "not tested: it needs Ampere or later, not compute capability {}.{}"
                raise DoesNotApply("GpuTooOld", message.format(*oldest))
            passes = _test(run, workers, devices)
            if overall(run.findings) is not Verdict.HEALTHY:
                return
            if are_partitioned(gpus):
                _note_partitions(run, devices, passes[0])
            else:
                watts = next(iter(workers)).call(
                    _power_limits, [gpu.index for gpu in gpus], timeout=run.seconds_left
                )
                _note_speeds(run, passes, watts)
    except WorkerFailed as error:
        if fault := hardware_error(str(error)):
            run.findings.append(fault)
        raise NotTested("ComputeFailed", f"the kernels did not finish: {error}") from error


def _workers_for(devices: Sequence[Gpu]) -> Workers:
    """Returns one worker for all whole GPUs. With MIG each device needs its own, as CUDA shows only one."""
    uuids = tuple(map(cuda_uuid, devices))
    if any(device.mig for device in devices):
        return {Worker({"CUDA_VISIBLE_DEVICES": uuid}): (uuid,) for uuid in uuids}
    return {Worker(): uuids}


def _call_on_all(
    run: CheckRun, workers: Workers, function: Callable[..., list[T]], *arguments: object
) -> list[T]:
    """Calls `function` in all workers at once, each with its own UUIDs. Returns an answer for each device."""
    for worker, uuids in workers.items():
        worker.submit(function, uuids, *arguments)
    return [answer for worker in workers for answer in worker.result(timeout=run.seconds_left)]


def _capabilities(uuids: Sequence[str]) -> list[tuple[int, int]]:
    return [capability(uuid) for uuid in uuids]


def _test(run: CheckRun, workers: Workers, devices: Sequence[Gpu]) -> list[list[Pass]]:
    """Runs passes, each with a new seed, until the time is up or a pass has findings.

    Returns the latest clean passes. Each has one reading for each device.
    """
    settings, first_seed = run.request.checks.compute, secrets.randbits(31)
    run.seed = first_seed
    tested = count_in_words(devices) if are_partitioned(devices) else describe(devices)
    run.say(
        f"Testing: products with known answers, memory and copies on {tested}, "
        f"for {format_duration(settings.seconds)} with the seed {first_seed}"
    )
    parts = list(map(part_of, devices))
    # The test counts as one of a single GPU, as each works by itself.
    test = run.test_id(COMPUTE, settings.level)._replace(gpus=1)
    kept: list[list[Pass]] = []
    count, gpu_seconds, started = 0, 0.0, time.monotonic()
    while count < _MIN_PASSES or max(gpu_seconds, time.monotonic() - started) < settings.seconds:
        seed = first_seed + count
        passes = _call_on_all(run, workers, run_pass, seed, settings.level is not Level.QUICK)
        if findings := judge_pass(parts, passes, seed):
            one_is_right = any(
                not judge_pass([part], [reading], seed) for part, reading in zip(parts, passes, strict=True)
            )
            run.record(test, findings, has_own_baseline=one_is_right)
            run.seed = seed
            return kept
        if count == 0:
            started = time.monotonic()  # the first pass also sets the GPUs up, which does not count
        kept = [*kept, passes][-_MAX_KEPT_PASSES:]
        count += 1
        gpu_seconds += max(reading.seconds for reading in passes)
    run.record(test, [])
    return kept


def _note_partitions(run: CheckRun, devices: Sequence[Gpu], passes: Sequence[Pass]) -> None:
    """Notes how much was tested. No speeds are kept, as they would be compared with whole GPUs' speeds."""
    sms, mib = sum(reading.sms for reading in passes), sum(reading.memory_bytes for reading in passes) / 2**20
    run.note("AnswersRight", f"{sms} SMs of {count_in_words(devices)} are right, as are {mib:,.1f} MiB")
    run.note("SpeedNotJudged", "speed was not measured: the GPUs are divided by MIG or MPS")


def _note_speeds(run: CheckRun, passes: list[list[Pass]], watts: tuple[int, ...]) -> None:
    """Records each GPU's median speeds, and notes how much was tested."""
    by_gpu = list(zip(*passes, strict=True))
    figures = {
        metric: tuple(
            rounded(statistics.median(reading.speeds[metric] for reading in readings)) for readings in by_gpu
        )
        for metric in passes[0][0].speeds
    }
    run.speeds = Speeds(figures=figures, watts=watts)
    first = passes[0][0]
    whose = "the GPU" if len(by_gpu) == 1 else "each GPU"
    mib = first.memory_bytes / 2**20
    run.note("AnswersRight", f"all {first.sms} SMs of {whose} are right, as are {mib:,.1f} MiB of its memory")
    for metric in (Metric.TENSOR, Metric.TO_GPU):
        ends = sorted({min(figures[metric]), max(figures[metric])})
        run.note("Speed", f"{metric.words}: {' to '.join(f'{end:,.9g}' for end in ends)} {metric.unit}")


def _power_limits(indices: Sequence[int]) -> tuple[int, ...]:
    """Returns each GPU's power limit in watts. A GPU under a lower limit is slower by design."""
    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, indices)
    return tuple((ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle) or 0) // 1000 for handle in handles)
