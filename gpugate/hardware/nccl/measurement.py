"""The measurement of one all-reduce, whether gpugate or `all_reduce_perf` ran it."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Measurement:
    ranks: int | None  # how many GPUs took part; None if the number is unknown but more than one
    size: int = 0  # bytes
    busbw: float | None = None  # GB/s; None when no round finished
    wrong: int | None = None  # values that came out wrong; None when they were not compared
    error: str = ""  # why the run did not finish
    hung: bool = False  # the run's kernels were launched, and never ended
    cut_short: bool = False  # the process ran out of time or memory, or crashed, perhaps while setting up
    busbw_with_enough_cpu: float = 0  # the best `busbw` possible had no thread waited for a CPU


def bus_bandwidth(size: int, seconds: float, ranks: int) -> float:
    """Returns the bus bandwidth in GB/s as nccl-tests defines it, so that the figures can be compared."""
    return size / seconds / 1e9 * 2 * (ranks - 1) / ranks
