"""How fast a node's GPUs and adapters were in a check."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import Field

from gpugate.api.findings import Verdict
from gpugate.api.record import Record

Figure = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Metric(StrEnum):
    TENSOR = "tensor"
    FP32 = "fp32"
    DEVICE_COPY = "deviceCopy"
    TO_GPU = "toGpu"
    FROM_GPU = "fromGpu"
    RDMA = "rdma"

    @property
    def is_product(self) -> bool:
        """Whether it measures matrix multiplications, and not copies."""
        return self in (Metric.TENSOR, Metric.FP32)

    @property
    def unit(self) -> str:
        return "GFLOPS" if self.is_product else "GB/s"

    @property
    def words(self) -> str:
        return _WORDS[self]


_WORDS = {
    Metric.TENSOR: "BF16 products",
    Metric.FP32: "FP32 products",
    Metric.DEVICE_COPY: "copies in its memory",
    Metric.TO_GPU: "copies from the host",
    Metric.FROM_GPU: "copies to the host",
    Metric.RDMA: "an all-reduce",
}


class AdapterSpeed(NamedTuple):
    name: str
    rate_gbps: float  # the port's rate, in Gb/s
    busbw: Figure  # the measured bus bandwidth, in GB/s
    gpu: int  # this field and the next are indices into the result's `gpus`: the two GPUs that took part
    other_gpu: int


class Speeds(Record):
    """The speeds that one check measured. `watts` and each figure are in the order of the result's `gpus`."""

    figures: dict[Metric, tuple[Figure, ...]] = Field(default_factory=dict)
    watts: tuple[int, ...] = ()  # each GPU's power limit
    adapters: tuple[AdapterSpeed, ...] = ()


def rounded(figure: float) -> float:
    """Rounds to four significant digits."""
    return float(f"{figure:.4g}")


class Series(Record):
    """One part's figures for one metric."""

    latest: float
    past: tuple[float, ...] = ()  # earlier figures that were not low, oldest first
    # How many figures in a row have been low, up to the latest; None if that was not low.
    low: int | None = None
    # In words, how much slower the latest figure is, and than what; None if it is not low.
    why: str | None = None


class PartSpeeds(Record):
    """The speeds of one GPU or adapter. Parts of the same `kind` should be equally fast."""

    kind: str
    series: dict[Metric, Series]


class Outlier(Record):
    """A part that has repeatedly been slower than its peers, or than it used to be."""

    part: str
    metric: Metric
    message: str


def unless_slow(verdict: Verdict, outliers: Sequence[Outlier]) -> Verdict:
    """Turns a pass into inconclusive if a part is slower than its peers, although its answers are right."""
    return Verdict.INCONCLUSIVE if outliers and verdict is Verdict.HEALTHY else verdict
