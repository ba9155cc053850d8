"""Runs an all-reduce, either among the GPUs of one process or with another node.

Any call in this module can hang, so the checks run it in a worker process.
"""

import ctypes
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda
from nccl.bindings import nccl
from numpy.typing import NDArray

from gpugate.hardware.cpu import CpuWait
from gpugate.hardware.cuda_driver import CudaError, device_number, ok
from gpugate.hardware.nccl.measurement import MIB, Measurement, bus_bandwidth

# The input repeats one tile, so the host needs a few megabytes whatever the size of the test.
_TILE = MIB
_SHIFTS = 1 << 16  # how many different inputs a seed can choose; see `_tile`
_ZEROS = np.zeros(_TILE // 4, np.float32)
_SUM, _FLOAT32, _IN_PROGRESS = 0, 7, 7  # NCCL's ncclSum, ncclFloat32 and ncclInProgress
_WARM_UP_ROUNDS = 2
_PAIR = ("00000000", "00004321")  # the seeds of the two ranks between nodes, in place of the GPUs' UUIDs
_PAIR_ROUNDS = 7
_ID_BYTES = 128
_MIN_ROUNDS, _MAX_ROUNDS = 3, 20
# The time to spend on timed rounds. A very slow link gets fewer rounds, which leaves time to find out which
# link it is.
_TIMED_SECONDS = 0.5


class _Hung(Exception):
    """Kernels that were launched did not end."""


def all_reduce(uuids: Sequence[str], size: int, hang_after: float = math.inf) -> Measurement:
    """Runs and times an all-reduce. After an error the process must not be used again.

    `size` is in bytes, and a whole number of MiB. `hang_after` is in seconds from the kernels' launch, so the
    time that CUDA and NCCL take to start does not count.
    """

    def connect(ranks: Sequence["_Rank"]) -> Any:
        return nccl.comm_init_all(len(ranks), [rank.device for rank in ranks])

    return _measure({gpu: gpu for gpu in uuids}, uuids, size, connect, hang_after)


def new_id(gpu: str) -> str:
    """Returns a new communicator id, and makes this process listen for the other rank.

    It also creates the GPU's context now, because that is slow.
    """
    _activate(gpu)
    made = nccl.get_unique_id()
    return ctypes.string_at(made.ptr, _ID_BYTES).hex()


def all_reduce_with_peer(gpu: str, size: int, comm_id: str, rank: int) -> Measurement:
    """Runs one of the two ranks of an all-reduce between nodes. `comm_id` is from `new_id` in rank 0."""

    def connect(_: Sequence["_Rank"]) -> Any:
        given = bytearray.fromhex(comm_id)
        return [nccl.comm_init_rank(len(_PAIR), nccl.UniqueId.from_buffer(given), rank)]

    return _measure({gpu: _PAIR[rank]}, _PAIR, size, connect)


def _measure(
    own: dict[str, str],
    seeds: Sequence[str],
    size: int,
    connect: Callable[[Sequence["_Rank"]], Any],
    hang_after: float = math.inf,
) -> Measurement:
    """Sets up, times and verifies an all-reduce.

    Each rank's input is derived from a seed. `seeds` has those of all ranks, and `own` has the seed of each
    GPU in this process.
    """
    wrong = None
    try:
        ranks = [_prepare(gpu, _tile(seed), size) for gpu, seed in own.items()]
        comms = connect(ranks)
        warm = _time_rounds(ranks, comms, size, _WARM_UP_ROUNDS, hang_after)[-1]
        rounds = min(_MAX_ROUNDS, max(_MIN_ROUNDS, int(_TIMED_SECONDS / warm)))
        if len(own) != len(seeds):
            rounds = _PAIR_ROUNDS  # both processes must run the same number of rounds
        waiting = CpuWait()
        times = _time_rounds(ranks, comms, size, rounds, hang_after)
        # The seconds that a round would have taken if no thread had waited for a CPU.
        at_best = max((sum(times) - waiting.seconds()) / rounds, 1e-6)
        wrong = _count_wrong(ranks, _sum_of_tiles(seeds), size)
        for comm in comms:
            nccl.comm_destroy(comm)
        for rank in ranks:
            _release(rank)
    except _Hung as error:
        return Measurement(len(seeds), size, error=str(error), hung=True)
    except CudaError as error:
        return Measurement(len(seeds), size, wrong=wrong, error=str(error))
    except nccl.NCCLError as error:
        cause = nccl.get_last_error(nccl.Comm(0))
        return Measurement(len(seeds), size, wrong=wrong, error=f"{error} / {cause}")
    # The bandwidth uses the median time, because a pod's CPU limit can delay the launch of a few rounds.
    busbw, best = (
        bus_bandwidth(size, seconds, len(seeds)) for seconds in (statistics.median(times), at_best)
    )
    return Measurement(len(seeds), size, busbw, wrong, busbw_with_enough_cpu=best)


@dataclass(frozen=True)
class _Rank:
    device: int
    context: Any
    stream: Any
    send: int
    receive: int


@cache
def _numbers() -> NDArray[np.float32]:
    """Returns scrambled whole numbers that are small enough to add exactly in any order."""
    numbers = np.arange(_TILE // 4 + _SHIFTS, dtype=np.uint32)
    numbers *= np.uint32(2654435761)
    numbers >>= 15
    numbers += 1
    return numbers.astype(np.float32)


def _tile(seed: str) -> NDArray[np.float32]:
    """Returns a rank's input. The seed, a GPU's UUID, chooses where in the numbers it starts."""
    return _numbers()[int(seed[-8:], 16) % _SHIFTS :][: _TILE // 4]


def _sum_of_tiles(seeds: Sequence[str]) -> NDArray[np.float32]:
    total = _ZEROS.copy()
    for seed in seeds:
        total += _tile(seed)
    return total


def _activate(gpu: str) -> tuple[int, Any]:
    """Makes the GPU's context current, and returns the device's number and that context."""
    device = device_number(gpu)
    context = ok(cuda.cuDevicePrimaryCtxRetain(ok(cuda.cuDeviceGet(device))))
    ok(cuda.cuCtxSetCurrent(context))
    return device, context


def _prepare(gpu: str, tile: NDArray[np.float32], size: int) -> _Rank:
    device, context = _activate(gpu)
    send, receive = (int(ok(cuda.cuMemAlloc(size))) for _ in range(2))
    _fill(send, tile, size)
    _fill(receive, _ZEROS, size)  # an earlier run's sums must not pass for this one's
    ok(cuda.cuCtxSynchronize())
    return _Rank(device, context, ok(cuda.cuStreamCreate(0)), send, receive)


def _fill(buffer: int, tile: NDArray[np.float32], size: int) -> None:
    """Fills a GPU's buffer with copies of the tile, doubling the filled part at each step."""
    ok(cuda.cuMemcpyHtoD(buffer, tile, _TILE))
    filled = _TILE
    while filled < size:
        ok(cuda.cuMemcpyDtoD(buffer + filled, buffer, min(filled, size - filled)))
        filled *= 2


def _time_rounds(
    ranks: Sequence[_Rank], comms: Any, size: int, rounds: int, hang_after: float
) -> list[float]:
    """Runs all-reduces, and returns the seconds of each.

    The first GPU's clock is enough, because no rank can finish a round without all others.
    """
    first = ranks[0]

    def mark() -> Any:
        ok(cuda.cuCtxSetCurrent(first.context))
        event = ok(cuda.cuEventCreate(0))
        ok(cuda.cuEventRecord(event, first.stream))
        return event

    events = [mark()]
    for _ in range(rounds):
        nccl.group_start()
        for rank, comm in zip(ranks, comms, strict=True):
            nccl.all_reduce(rank.send, rank.receive, size // 4, _FLOAT32, _SUM, comm, int(rank.stream))
        nccl.group_end()
        events.append(mark())
    _wait(ranks, comms, hang_after)
    seconds = [max(ok(cuda.cuEventElapsedTime(*pair)) / 1e3, 1e-6) for pair in pairwise(events)]
    for event in events:
        ok(cuda.cuEventDestroy(event))
    return seconds


def _wait(ranks: Sequence[_Rank], comms: Any, hang_after: float) -> None:
    """Waits until all ranks have finished, or raises an error.

    It polls all ranks in each turn, because the others never finish once one of them or the network has
    failed.
    """
    launched, waiting = time.monotonic(), CpuWait()
    while busy := [rank for rank in ranks if _is_busy(rank)]:
        ranks = busy
        late_by = time.monotonic() - launched - hang_after
        # NCCL's kernels can wait for NCCL's CPU threads, so the time that those had no CPU does not count.
        if late_by > 0 and late_by > waiting.seconds() and any(map(_is_busy, busy)):
            raise _Hung(f"its kernels were launched, and had not ended after {hang_after:g} s")
        for comm in comms:
            if (status := nccl.comm_get_async_error(comm)) != _IN_PROGRESS:
                nccl.check_status(status)
        time.sleep(0.001)


def _is_busy(rank: _Rank) -> bool:
    answer = cuda.cuStreamQuery(rank.stream)
    if answer[0] == cuda.CUresult.CUDA_ERROR_NOT_READY:
        return True
    ok(answer)
    return False


def _count_wrong(ranks: Sequence[_Rank], expected: NDArray[np.float32], size: int) -> int:
    """Reads every value back from every rank, and returns how many are wrong."""
    right, seen, wrong = expected.tobytes(), bytearray(_TILE), 0
    for rank in ranks:
        ok(cuda.cuCtxSetCurrent(rank.context))
        for offset in range(0, size, _TILE):
            ok(cuda.cuMemcpyDtoH(seen, rank.receive + offset, _TILE))
            if seen != right:
                wrong += int(np.count_nonzero(np.frombuffer(seen, np.float32) != expected))
    return wrong


def _release(rank: _Rank) -> None:
    """Frees a rank's memory and stream. The context stays, since it is slow to make and may be used again."""
    ok(cuda.cuCtxSetCurrent(rank.context))
    ok(cuda.cuMemFree(rank.send))
    ok(cuda.cuMemFree(rank.receive))
    ok(cuda.cuStreamDestroy(rank.stream))
