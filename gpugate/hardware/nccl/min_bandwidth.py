"""Chooses the minimum bus bandwidth that an all-reduce must reach.

Healthy hardware differs by a factor of more than 30, so no single figure would do. The built-in minimum is a
share of a published figure for the same GPUs and links. A site can set its own.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpugate.config.checks import NcclLoopbackCheck
from gpugate.hardware.nccl.measurement import MIB

# Measured GB/s at each of these sizes, from the ND_*_results.md files of Azure/AI-benchmarking-guide.
# Below the first, latency decides the figure and it says little of the links.
SIZES_MIB = (32, 64, 128, 256, 512, 1024, 4096)
_A100 = (133, 167, 174, 214, 222, 228, 230)
_H100 = (296, 362, 401, 423, 438, 466, 476)
_GB200 = (423, 551, 574, 594, 619, 647, 673)

# The part of one port's rate that counts as healthy, with GPUDirect RDMA and through the host's memory.
RDMA_SHARE, RDMA_SHARE_THROUGH_HOST = 0.25, 0.1
# Below this part of a built-in minimum, the links have collapsed, however wrong that minimum may be.
COLLAPSE = 1 / 3
# The speeds in GB/s that count as a collapse on hardware with no reference figure.
_COLLAPSED_PER_NVLINK = 2.0  # the oldest NVLink carries 18 or more
_COLLAPSED_PER_GEN3_LANE = 0.04  # a lane of PCIe Gen3 carries about 1
_COLLAPSED_PCIE_MAX = 1.0  # for the whole PCIe link


@dataclass(frozen=True)
class MinBandwidth:
    """The bandwidth below which an all-reduce is too slow."""

    gbps: float | None  # gigabytes a second; None if the speed is not judged
    basis: str  # where the figure comes from, or why there is none
    built_in: bool = False  # gpugate chose it, not the site, so it may be wrong for real hardware
    collapse: float = COLLAPSE  # the part of `gbps` at or below which the links have collapsed

    def has_collapsed(self, busbw: float) -> bool:
        return self.gbps is not None and busbw <= self.gbps * self.collapse


@dataclass(frozen=True)
class Reference:
    """A published bus bandwidth for one kind of hardware."""

    hardware: str
    pattern: str  # matches the GPU's name
    gpus: range
    nvlinks: int  # for each GPU, where the figure was measured; 0 for PCIe
    peak: float  # GB/s at large sizes
    share: float  # the part of the peak that is the minimum; it is lower where the source is less certain
    curve: tuple[int, ...]  # only its shape is used: how the figure grows over `SIZES_MIB`
    source: str

    def minimum(self, size: int, nvlinks: int) -> float:
        """Returns the minimum in GB/s for `size` bytes on GPUs that each have this many NVLinks.

        `size` must be at least the first of `SIZES_MIB`. Fewer NVLinks lower the minimum, because some
        machines are built with fewer. The agent's watch finds a link that has gone down.
        """
        index = sum(size >= step * MIB for step in SIZES_MIB) - 1
        present = min(1, nvlinks / self.nvlinks) if self.nvlinks else 1
        return round(self.peak * self.share * present * self.curve[index] / self.curve[-1], 1)

    def fits(self, gpu_count: int, nvlinks: int | None) -> bool:
        """Says whether this figure applies to so many GPUs with these links, whatever their model."""
        if nvlinks is None:
            # With the links unknown, only a whole board is sure to use them all. A pair may have no bridge.
            is_whole_board = gpu_count == self.gpus[-1] and gpu_count > 2
            return self.nvlinks > 0 and is_whole_board
        return bool(nvlinks) == bool(self.nvlinks) and gpu_count in self.gpus


_GUIDE, _AZURE = "Azure/AI-benchmarking-guide", "Azure/azurehpc-health-checks"
# The slowest NVLink board since Ampere, the A800, has 8 of the A100's 12 links. PCIe is far slower still.
_SLOWEST = "two thirds of the A100's figure"
# The names of GPUs that sit on an NVLink board, from Ampere on.
_BOARD = (
    r"^(?!.*(?:PCIe|NVL\b|[PV]100|GRID|-\d+[ABCQ]$))"  # a vGPU's name, as H100-80C, tells nothing of links
    r".*(?:SXM|NVIDIA (?:H20|L20[XYZ]|PG50\d|(?:G?[BHR]|GH|VR)\d{3})\b)"
)
_ANY_BOARD = Reference("other NVLink GPUs", _BOARD, range(8, 9), 8, 153, 0.5, _A100, _SLOWEST)
# The first row that fits applies. The columns are the hardware, its name's pattern, the number of GPUs, the
# NVLinks of each, the peak in GB/s, the share of the peak that is the minimum, the curve and the source.
REFERENCES = (
    Reference("A100 SXM", r"\bA100-SXM", range(8, 9), 12, 230, 0.75, _A100, _GUIDE),
    Reference("A100 SXM", r"\bA100-SXM", range(2, 8), 12, 208, 0.7, _A100, "NVIDIA/nccl-tests issue 178"),
    Reference("A100 PCIe, bridged", r"\bA100.*PCIe", range(2, 3), 12, 193, 0.7, _A100, _AZURE),
    # NCCL can silently fall back from summing in the NVSwitch (480 GB/s) to a ring, so the ring counts.
    Reference(
        "H100, H200 SXM",
        r"\bH100 .*HBM3|\bH200$",
        range(2, 9),
        18,
        365,
        0.75,
        _H100,
        "NVIDIA/nccl issue 1455",
    ),
    Reference("H100 NVL, bridged", r"\bH100 NVL", range(2, 3), 12, 208, 0.7, _H100, _AZURE),
    Reference("H800 SXM", r"\bH800$", range(8, 9), 8, 215, 0.55, _H100, "NVIDIA/nccl issue 1374"),
    Reference("B200", r"\bB200$", range(8, 9), 18, 830, 0.55, _GB200, "NVIDIA/nccl issue 1807"),
    Reference("GB200", r"\bGB200$", range(4, 5), 18, 673, 0.75, _GB200, _GUIDE),
    Reference("V100 SXM", r"\bV100-SXM", range(8, 9), 6, 110, 0.7, _A100, _AZURE),
    # Over PCIe the CPU and the neighbours set the limit, so only a collapse can be told from a busy host.
    Reference("A100 PCIe", r"\bA100.*PCIe", range(2, 9), 0, 20, 0.1, _A100, "NVIDIA/nccl-tests issue 178"),
    Reference("RTX 5090", r"\bRTX 5090$", range(2, 9), 0, 28, 0.1, _A100, "NVIDIA/nccl issue 1639"),
    _ANY_BOARD,
    Reference("other superchips", r"\b(?:G[BH]|VR)\d{3}\b", range(4, 5), 8, 153, 0.5, _A100, _SLOWEST),
)


def built_in_minimum(models: Sequence[str], size: int, nvlinks: int | None) -> MinBandwidth:
    """Returns the built-in minimum. `models` has the name of each GPU.

    If `nvlinks` is unknown, only a model that always has NVLink gets a minimum.
    """
    if size < SIZES_MIB[0] * MIB:
        return MinBandwidth(None, f"sizes under {SIZES_MIB[0]} MiB measure latency")
    if len(set(models)) != 1:
        return MinBandwidth(
            None, "the GPUs are of different models" if models else "the GPUs' model is not known"
        )
    for reference in REFERENCES:
        has_the_links = reference is _ANY_BOARD and (nvlinks or 0) >= reference.nvlinks
        is_the_model = has_the_links or re.search(reference.pattern, models[0], re.IGNORECASE)
        if is_the_model and reference.fits(len(models), nvlinks):
            gbps = reference.minimum(size, reference.nvlinks if nvlinks is None else nvlinks)
            return MinBandwidth(gbps, f"for {len(models)} x {reference.hardware}", built_in=True)
    links = ""
    if nvlinks is not None:
        links = " over NVLink" if nvlinks else " over PCIe"
    return MinBandwidth(None, f"there is no reference figure for {len(models)} x {models[0]}{links}")


def collapse_minimum(size: int, nvlinks: int, lanes: int, generation: int) -> MinBandwidth | None:
    """Returns a minimum for hardware with no reference figure, far below what any healthy link carries."""
    if size < SIZES_MIB[0] * MIB:
        return None
    if nvlinks:
        return MinBandwidth(
            _COLLAPSED_PER_NVLINK * nvlinks, f"a collapse of {nvlinks} NVLinks", built_in=True, collapse=1
        )
    if not (lanes and generation):  # 0 means that NVML does not say
        return None
    gbps = min(_COLLAPSED_PCIE_MAX, _COLLAPSED_PER_GEN3_LANE * lanes * 2.0 ** (generation - 3))
    return MinBandwidth(round(gbps, 2), f"a collapse of {lanes} PCIe lanes", built_in=True, collapse=1)


def configured_minimum(settings: NcclLoopbackCheck, models: Sequence[str], nvlinks: int) -> MinBandwidth:
    """Returns the site's own minimum if it has set one, and otherwise the built-in one."""
    if settings.skip_bandwidth:
        return MinBandwidth(None, "skipBandwidth is set")
    # Helm sorts a map's keys, so order cannot decide; the longest glob does.
    for glob in sorted(settings.min_busbw_by_model, key=len, reverse=True):
        if models and all(fnmatchcase(model.lower(), glob.lower()) for model in models):
            return MinBandwidth(settings.min_busbw_by_model[glob], "set by minBusbwByModel")
    if settings.min_busbw != "auto":
        return MinBandwidth(settings.min_busbw, "set by minBusbw")
    return built_in_minimum(models, settings.size_mib * MIB, nvlinks)


def rdma_minimum(rates_gbit: Sequence[float], gpus: int, size: int, *, gpudirect: bool) -> MinBandwidth:
    """Returns the minimum for an all-reduce through ports of these rates.

    Every hop of the ring crosses a port, so GPUs that share a port share its rate.
    """
    if not rates_gbit:
        return MinBandwidth(None, "the port rate cannot be read")
    if size < SIZES_MIB[0] * MIB:
        return MinBandwidth(None, f"sizes under {SIZES_MIB[0]} MiB measure latency")
    share = (RDMA_SHARE if gpudirect else RDMA_SHARE_THROUGH_HOST) * min(1, len(rates_gbit) / gpus)
    return MinBandwidth(
        round(min(rates_gbit) / 8 * share, 2), f"for {min(rates_gbit):g} Gb/s ports", built_in=True
    )
