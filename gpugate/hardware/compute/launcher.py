"""Runs the `compute` check's kernels on several GPUs at once, through NVIDIA's driver.

Any call in this module can hang, so the check runs it in a worker process. The kernels are in `kernels.cu`.
They write what they find into a buffer on the GPU, called the tally.
"""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda
from numpy.typing import NDArray

from gpugate.api.speeds import Metric
from gpugate.hardware.compute.problems import FORMATS, Format, problem
from gpugate.hardware.compute.readings import Pass
from gpugate.hardware.cuda_driver import device_number, ok

PTX = Path(__file__).with_name("kernels.ptx")
_WARPS = 4  # warps in a block: an SM has four tensor cores, and gives each warp of a block one of them
_SLOTS = 1024  # SM ids that the tally has room for, at 16 bytes each; an id can exceed the number of SMs
_INPUT_BYTES = 1 << 16
_LAUNCH_SECONDS, _FIRST_ROUNDS = 0.1, 1  # how long a launch should take, and the rounds in the first one
_QUICK_MEMORY_BYTES = 2 << 30  # many times the largest L2 cache
_HOST_BYTES, _DEVICE_COPY_BYTES, _COPIES = 16 << 20, 512 << 20, 8
_SPEED_OF = {"BF16": Metric.TENSOR, "FP32": Metric.FP32}
_Attribute = cuda.CUdevice_attribute


@contextmanager
def _on_cpus_near(device: Any) -> Iterator[None]:
    """Runs the `with` block on the CPU socket that is nearest to the GPU.

    Linux allocates host memory on the socket of the CPU that asks for it, and copies between the GPU and the
    other socket's memory are slower.
    """
    allowed = os.sched_getaffinity(0)
    error, node = cuda.cuDeviceGetAttribute(_Attribute.CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device)
    cpus = () if error else Path(f"/sys/devices/system/node/node{node}").glob("cpu[0-9]*")
    near = allowed & {int(cpu.name.removeprefix("cpu")) for cpu in cpus}
    os.sched_setaffinity(0, near or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class _Gpu:
    """One GPU, with the kernels loaded and the buffers allocated."""

    def __init__(self, uuid: str, *, all_memory: bool) -> None:
        device = ok(cuda.cuDeviceGet(device_number(uuid)))
        self._context = ok(cuda.cuDevicePrimaryCtxRetain(device))
        self.enter()
        self.sms = ok(cuda.cuDeviceGetAttribute(_Attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device))
        self._module = ok(cuda.cuModuleLoadData(PTX.read_bytes() + b"\0"))
        self.stream = ok(cuda.cuStreamCreate(0))
        self._events = [ok(cuda.cuEventCreate(0)) for _ in range(2)]
        self.input, self._tally = (int(ok(cuda.cuMemAlloc(size))) for size in (_INPUT_BYTES, 16 * _SLOTS))
        memory_info = cuda.cuMemGetInfo()  # a status, the free bytes and the total
        ok(memory_info)
        usable = memory_info[1] * 9 // 10
        self.size = (usable if all_memory else min(usable, _QUICK_MEMORY_BYTES)) // 4096 * 4096
        self.memory = int(ok(cuda.cuMemAlloc(self.size)))
        with _on_cpus_near(device):
            self.host = ok(cuda.cuMemHostAlloc(min(_HOST_BYTES, self.size), 0))
        self.rounds = dict.fromkeys(FORMATS, _FIRST_ROUNDS)

    def enter(self) -> None:
        """Makes this GPU's CUDA context the current one."""
        ok(cuda.cuCtxSetCurrent(self._context))

    def blocks(self, kernel: str) -> int:
        """Returns how many blocks fit on the GPU at once. Launching that many gives every SM some."""
        return int(
            self.sms
            * ok(cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(self._kernel(kernel), 32 * _WARPS, 0))
        )

    def launch(self, kernel: str, data: int, count: int, seed: int = 0) -> None:
        arguments = (data, self._tally, count, seed), (ctypes.c_uint64,) * 4
        shape = self.blocks(kernel), 1, 1, 32 * _WARPS, 1, 1
        ok(cuda.cuLaunchKernel(self._kernel(kernel), *shape, 0, self.stream, arguments, 0))

    def start(self, work: Callable[["_Gpu"], None]) -> None:
        """Clears the tally, and queues the work between two timing events."""
        self.enter()
        ok(cuda.cuMemcpyHtoD(self._tally, bytes(16 * _SLOTS), 16 * _SLOTS))
        ok(cuda.cuEventRecord(self._events[0], self.stream))
        work(self)
        ok(cuda.cuEventRecord(self._events[1], self.stream))

    def finish(self) -> tuple[float, NDArray[np.uint64]]:
        """Waits for the work, and returns the seconds that it took and its tally."""
        self.enter()
        ok(cuda.cuStreamSynchronize(self.stream))
        tally = np.zeros(2 * _SLOTS, np.uint64)
        ok(cuda.cuMemcpyDtoH(tally, self._tally, tally.nbytes))
        return max(ok(cuda.cuEventElapsedTime(*self._events)) / 1e3, 1e-6), tally

    def _kernel(self, name: str) -> Any:
        return ok(cuda.cuModuleGetFunction(self._module, name.lower().encode()))


def capability(uuid: str) -> tuple[int, int]:
    """Returns the GPU's compute capability, such as (9, 0)."""
    device = ok(cuda.cuDeviceGet(device_number(uuid)))
    major = ok(cuda.cuDeviceGetAttribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = ok(cuda.cuDeviceGetAttribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
    return major, minor


@cache
def _open(uuids: tuple[str, ...], all_memory: bool) -> list[_Gpu]:
    return [_Gpu(uuid, all_memory=all_memory) for uuid in uuids]


def run_pass(uuids: tuple[str, ...], seed: int, all_memory: bool) -> list[Pass]:
    """Runs every kernel once on all GPUs, which takes about a second, and returns each GPU's readings.

    The process keeps the GPUs' contexts and buffers, so later passes should run in the same process.
    """
    gpus = _open(uuids, all_memory)
    passes = [Pass(gpu.sms) for gpu in gpus]
    for form in FORMATS:
        _multiply(gpus, passes, form, seed)
    _test_memory(gpus, passes, seed)
    _time_copies(gpus, passes)
    return passes


def _run_on_all(gpus: Sequence[_Gpu], work: Callable[[_Gpu], None]) -> list[tuple[float, NDArray[np.uint64]]]:
    for gpu in gpus:
        gpu.start(work)
    return [gpu.finish() for gpu in gpus]


def _multiply(gpus: Sequence[_Gpu], passes: Sequence[Pass], form: Format, seed: int) -> None:
    """Runs the matrix products in one number format, and adds the results to `passes`."""
    data = problem(form, seed)
    for gpu in gpus:
        gpu.enter()
        ok(cuda.cuMemcpyHtoD(gpu.input, data, len(data)))
    # The first launches are short. They find out how many rounds take `_LAUNCH_SECONDS`.
    while True:
        ended = _run_on_all(gpus, lambda gpu: gpu.launch(form.name, gpu.input, gpu.rounds[form]))
        for gpu, reading, (seconds, tally) in zip(gpus, passes, ended, strict=True):
            rounds, wrong = tally[0::2], tally[1::2]
            counted = reading.wrong.setdefault(form.name, {})
            for sm in map(int, np.flatnonzero(wrong)):
                counted[sm] = counted.get(sm, 0) + int(wrong[sm])
            reading.reached[form.name] = int(np.count_nonzero(rounds))
            reading.seconds += seconds
            if form.name in _SPEED_OF:
                reading.speeds[_SPEED_OF[form.name]] = int(rounds.sum()) * form.operations / seconds / 1e9
            gpu.rounds[form] = max(1, round(gpu.rounds[form] * min(_LAUNCH_SECONDS / seconds, 1000)))
        if min(seconds for seconds, _ in ended) > _LAUNCH_SECONDS / 2:
            return


def _test_memory(gpus: Sequence[_Gpu], passes: Sequence[Pass], seed: int) -> None:
    """Writes and verifies a pattern and its inverse, and adds the results to `passes`."""

    def both_ways(gpu: _Gpu) -> None:
        for inverted in (0, 1):
            for kernel in ("fill", "verify"):
                gpu.launch(kernel, gpu.memory, gpu.size // 8, seed << 1 | inverted)

    for gpu, reading, (seconds, tally) in zip(gpus, passes, _run_on_all(gpus, both_ways), strict=True):
        reading.wrong_words = int(tally[0])
        reading.wrong_offset = 8 * int(tally[1])
        reading.wrong_bits = int(tally[2])
        reading.memory_bytes = gpu.size
        reading.seconds += seconds


def _copy_bytes(gpu: _Gpu, metric: Metric) -> int:
    return (
        min(_DEVICE_COPY_BYTES, gpu.size // 2) if metric is Metric.DEVICE_COPY else min(_HOST_BYTES, gpu.size)
    )


def _copy(metric: Metric, gpu: _Gpu) -> None:
    size = _copy_bytes(gpu, metric)
    function, to, source = {
        Metric.DEVICE_COPY: (cuda.cuMemcpyDtoDAsync, gpu.memory + size, gpu.memory),
        Metric.TO_GPU: (cuda.cuMemcpyHtoDAsync, gpu.memory, gpu.host),
        Metric.FROM_GPU: (cuda.cuMemcpyDtoHAsync, gpu.host, gpu.memory),
    }[metric]
    for _ in range(_COPIES):
        ok(function(to, source, size, gpu.stream))


def _time_copies(gpus: Sequence[_Gpu], passes: Sequence[Pass]) -> None:
    """Measures the speed of copies within, to and from each GPU.

    GPUs behind one PCIe switch share its link to the host, so each GPU's host copies are also timed alone,
    and the better time counts.
    """
    for metric in (Metric.DEVICE_COPY, Metric.TO_GPU, Metric.FROM_GPU):
        work = partial(_copy, metric)
        for gpu, reading, (seconds, _) in zip(gpus, passes, _run_on_all(gpus, work), strict=True):
            best = seconds if metric is Metric.DEVICE_COPY else min(seconds, _run_on_all([gpu], work)[0][0])
            reading.speeds[metric] = _COPIES * _copy_bytes(gpu, metric) / best / 1e9
            reading.seconds += seconds
