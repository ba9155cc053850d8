"""Finds how much of a requested period the stored history covers, and warns about what is missing."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cli.history.period import HOUR, Period
from cli.history.roster import NodePast, Roster
from cli.views.terminal import counted, some
from gpugate.api.history import MAX_DEPARTED
from gpugate.kube.events import timestamp

_MIN_GAP = HOUR  # shorter gaps are ignored, such as the time that a node takes to register again


class Coverage(NamedTuple):
    """The part of a requested period that a report can cover, and the warnings to print with it."""

    period: Period  # the part that is covered, which the figures are about
    warnings: tuple[str, ...] = ()


def coverage_of(roster: Roster, since: float | None, until: float, *, kept_since: float = 0) -> Coverage:
    """Narrows the requested period to the part for which history is stored.

    Times are in epoch seconds. A `since` of None asks for all that is stored. History from before
    `kept_since` has been deleted.
    """
    first = min((node.tenures[0].since for node in roster.nodes if node.tenures), default=until)
    begins = max(first, kept_since)
    period = Period(min(until, max(begins, since or 0)), until)
    if begins >= until:
        return Coverage(period, ("No history is stored for this period.",))
    warnings = []
    if since is not None and since < begins:
        why = (
            "history.keepFor has removed what is older" if kept_since > first else "no node is known earlier"
        )
        warnings.append(
            f"The stored history does not cover the period: it begins at {timestamp(begins)}, because {why}. "
            "The figures count from then."
        )
    return Coverage(
        period, (*warnings, *_warn_of_gaps(roster.nodes, period), *_warn_of_missing_records(roster, period))
    )


def _warn_of_gaps(nodes: Iterable[NodePast], period: Period) -> Iterator[str]:
    """Yields a warning if there are times within the period for which no node is known."""
    tenures = sorted((tenure.since, tenure.until) for node in nodes for tenure in node.tenures)
    gaps, covered = [], period.since
    for since, until in (*tenures, (period.until, period.until)):  # the empty last one finds a final gap
        if period.hours_of(covered, since) * HOUR >= _MIN_GAP:
            gaps.append((covered, since))
        covered = max(covered, until)
    if gaps:
        hours = counted(round(sum(period.hours_of(*gap) for gap in gaps), 1), "hour")
        yield f"No node is known for {hours} of the period, first from {timestamp(gaps[0][0])}."


def _warn_of_missing_records(roster: Roster, period: Period) -> Iterator[str]:
    """Yields a warning for each way in which the records of some nodes may be incomplete."""

    def within(nodes: Iterable[NodePast]) -> list[str]:
        return [node.name for node in nodes if node.tenures_in(period)]

    if full := [node.name for node in roster.nodes if node.dropped_until > period.since]:
        yield f"Earlier incidents of {some(full)} may be missing, because a history has limited room."
    if end_unknown := within(node for node in roster.nodes if node.end_is_unknown):
        yield (
            f"It is not known when {some(end_unknown)} left the fleet. "
            "Such a node counts until its last record."
        )
    if undecided := within(roster.undecided):
        yield (
            f"The figures leave out {some(undecided)}, which left the fleet: "
            "the selector cannot be applied to what is stored about such a node."
        )
    if roster.departed >= MAX_DEPARTED:
        yield f"Only {MAX_DEPARTED:,} nodes that have left are remembered, so GPU-hours may be missing."
