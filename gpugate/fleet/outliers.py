"""Finds GPUs and adapters that are unusually slow.

A part is compared with its siblings (the node's other parts of the same kind), with the other nodes of the
fleet, and with its own past.
"""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import NamedTuple

from gpugate.api.speeds import Metric, Outlier, PartSpeeds, Series

# The fraction by which a speed may be below the median. The first two margins are for matrix products,
# compared with other parts and with the part's own past. Healthy GPUs of one model differ by a few percent in
# those, and by much more in copies.
_PEER_MARGIN, _PAST_MARGIN, _COPY_MARGIN = 0.10, 0.05, 0.25
# How many figures a comparison needs.
_MIN_SIBLINGS, _MIN_NODES, _MIN_PAST = 3, 4, 3
_MAX_PAST = 5  # how many earlier figures are kept for a part
_MIN_LOW_READINGS = 2  # how many low readings in a row make an outlier
_HOST_COPIES = (Metric.TO_GPU, Metric.FROM_GPU)


class Reading(NamedTuple):
    part: str  # a GPU's UUID or an adapter's name
    kind: str  # parts of one kind should be equally fast: model, power limit and driver
    metric: Metric
    value: float
    through: tuple[str, ...] = ()  # for an adapter, the GPUs that sent data through it


# Given a kind and a metric, returns the median speed of each other node that has parts of that kind.
Others = Callable[[str, Metric], Sequence[float]]


def record(
    known: dict[str, PartSpeeds], readings: Sequence[Reading], others: Others
) -> dict[str, PartSpeeds]:
    """Returns `known` with one run's readings judged and added. A part whose kind changed starts afresh."""
    parts = dict(known)
    # Adapters come last, since their readings count only if the GPUs that fed them were fast enough.
    for reading in sorted(readings, key=lambda reading: reading.metric is Metric.RDMA):
        if _is_starved(reading, parts):
            continue
        old = parts.get(reading.part)
        series = old.series if old and old.kind == reading.kind else {}
        before = series.get(reading.metric, Series(latest=reading.value))
        siblings = [
            other.value
            for other in readings
            if other is not reading and (other.kind, other.metric) == (reading.kind, reading.metric)
        ]
        why = _why_low(reading, siblings, others(reading.kind, reading.metric), before.past)
        after = (
            Series(latest=reading.value, past=before.past, low=(before.low or 0) + 1, why=why)
            if why
            else Series(latest=reading.value, past=(*before.past, reading.value)[-_MAX_PAST:])
        )
        parts[reading.part] = PartSpeeds(kind=reading.kind, series=series | {reading.metric: after})
    return parts


def _is_starved(reading: Reading, parts: dict[str, PartSpeeds]) -> bool:
    """Says whether an adapter's reading may be low only because of the GPUs that fed it.

    A GPU with a slow PCIe link makes a healthy adapter look slow, so the GPU's copies to and from the host
    must be known to be fast.
    """
    copies = [
        parts[gpu].series.get(metric) if gpu in parts else None
        for gpu in reading.through
        for metric in _HOST_COPIES
    ]
    return any(series is None or series.low for series in copies)


def _why_low(
    reading: Reading, siblings: Sequence[float], nodes: Sequence[float], past: Sequence[float]
) -> str:
    """Returns the words for the first comparison in which the reading is too slow, or an empty string."""
    product = reading.metric.is_product
    for figures, needed, margin, whose in (
        (siblings, _MIN_SIBLINGS, _PEER_MARGIN if product else _COPY_MARGIN, "its siblings"),
        (nodes, _MIN_NODES, _PEER_MARGIN if product else _COPY_MARGIN, "the fleet"),
        (past, _MIN_PAST, _PAST_MARGIN if product else _COPY_MARGIN, "it was"),
    ):
        if len(figures) >= needed and reading.value < (1 - margin) * (usual := median(figures)):
            return f"{1 - reading.value / usual:.0%} slower than {whose} in {reading.metric.words}"
    return ""


def outliers(parts: dict[str, PartSpeeds]) -> tuple[Outlier, ...]:
    """Returns the parts that have been slow several times in a row."""
    return tuple(
        Outlier(part=part, metric=metric, message=series.why or "")
        for part, speeds in parts.items()
        for metric, series in speeds.series.items()
        if (series.low or 0) >= _MIN_LOW_READINGS
    )


def awaits_second_look(parts: dict[str, PartSpeeds]) -> bool:
    """Says whether a part was slow, but not yet often enough to be an outlier."""
    return any(
        0 < (series.low or 0) < _MIN_LOW_READINGS
        for part in parts.values()
        for series in part.series.values()
    )


def medians(parts: Iterable[PartSpeeds]) -> dict[tuple[str, Metric], float]:
    """Returns one node's median for each kind and metric, with which other nodes are compared."""
    found: dict[tuple[str, Metric], list[float]] = {}
    for part in parts:
        for metric, series in part.series.items():
            found.setdefault((part.kind, metric), []).append(series.latest)
    return {key: median(figures) for key, figures in found.items()}
