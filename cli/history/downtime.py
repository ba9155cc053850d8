"""Decides which hours of an incident count as unavailable, and under which heading.

An `Episode` is one incident or maintenance in a node's stored history. The fleet's figures and the list of
incidents both use this module, so that they agree.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise

from cli.history.period import HOUR, Period
from gpugate.api.history import Episode, Hit, Nature, Service


class Downtime(Enum):
    """The headings under which a report counts the time that a node was not available."""

    HARDWARE = auto()  # the node was held for a hardware fault
    WIDESPREAD = auto()  # the node was held for a fault that many nodes had
    OTHER = auto()  # the node was held for a test, with no hardware fault
    NOT_HELD = auto()  # the node has a fault, and still takes work
    PLANNED = auto()  # the node was in maintenance


_WHILE_HELD = {
    Nature.HARDWARE: Downtime.HARDWARE,
    Nature.WIDESPREAD: Downtime.WIDESPREAD,
    Nature.OTHER: Downtime.OTHER,
    Nature.PLANNED: Downtime.PLANNED,
}


def hours_down(episode: Episode, period: Period) -> dict[Downtime, float]:
    """Returns the node's hours within the period under each heading. No hour counts twice."""
    hours: dict[Downtime, float] = defaultdict(float)
    for start, end, downtime in _intervals(episode):
        if within := period.hours_of(start, end):
            hours[downtime] += within
    return hours


def _intervals(episode: Episode) -> Iterator[tuple[float, float, Downtime]]:
    """Cuts an incident into intervals, and yields the start, end and heading of each that is downtime."""
    phases, closed = episode.known_phases, episode.closed or math.inf
    times = {min(closed, time) for time in (*(phase.at for phase in phases), episode.began, closed)}
    for start, end in pairwise(sorted(times)):
        phase = next((phase for phase in reversed(phases) if phase.at <= start), phases[0])
        # An episode can open as maintenance. `began` is then the time of its first fault.
        nature = episode.nature if start >= episode.began else Nature.PLANNED
        # Maintenance that was already under way when the fault was found counts as the fault's time from then
        # on. Only a maintenance phase that started with the fault or later counts as planned.
        if phase.service is Service.MAINTENANCE and phase.at >= episode.began:
            yield start, end, Downtime.PLANNED
        elif phase.service is not Service.NOT_HELD:
            yield start, end, _WHILE_HELD[nature]
        elif nature in (Nature.HARDWARE, Nature.WIDESPREAD):
            yield start, end, Downtime.NOT_HELD


def is_by_maintenance(episode: Episode, hit: Hit) -> bool:
    """Says whether a workload was disrupted by maintenance, and not by a fault. `hit` is the disruption."""
    during = (downtime for start, end, downtime in _intervals(episode) if start <= hit.at < end)
    return episode.nature is Nature.PLANNED or bool(hit.drained and Downtime.PLANNED in during)


def ended_by(episode: Episode, time: float) -> bool:
    """Says whether the incident was closed before this time."""
    return episode.closed is not None and episode.closed < time


def hours_to_repair(episode: Episode, period: Period) -> float | None:
    """Returns the hours from the fault until the node's return to service.

    Returns None unless the node returned within the period. Hours from before the period count too.
    """
    if episode.closed is None or episode.node_deleted or not period.includes(episode.closed):
        return None
    return (episode.closed - episode.began) / HOUR
