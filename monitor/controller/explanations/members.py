"""Tracks the members of each gang, including those that have left and have not been replaced.

A gang is the pods of one distributed job, and a rank is a pod's number in its gang.
"""

from collections.abc import Callable
from typing import NamedTuple

from cachetools import TTLCache

from gpugate.api.explanations import LONGEST_HANG
from gpugate.kube.exits import Exit
from monitor.controller.cache.snapshot import Pod

_MAX_GANGS, _MAX_RANKS = 10_000, 100_000


class Program(NamedTuple):
    """A member of a gang that runs on GPUs, or a pod whose exit has yet to be reviewed."""

    pod: Pod
    started: float  # when the pod's program started
    exit: Exit | None  # None if the pod has no exit to review


_Departures = dict[tuple[str, str], tuple[Program, float]]  # by rank and node: the member, and when it left


class Members:
    """The members of all gangs. The caller must hold a lock.

    A member that left without succeeding is remembered, because the other members may hang and time out much
    later.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._present: dict[str, dict[str, Program]] = {}  # by gang, and then by uid
        self._departed: TTLCache[str, _Departures] = TTLCache(_MAX_GANGS, LONGEST_HANG, now)
        # When the newest pod of each gang and rank was created.
        self._newest: TTLCache[tuple[str, str], float] = TTLCache(_MAX_RANKS, LONGEST_HANG, now)

    def add(self, member: Program) -> None:
        pod = member.pod
        self._present.setdefault(pod.gang, {})[pod.uid] = member
        self._newest[pod.gang, pod.rank] = max(pod.created, self._newest.get((pod.gang, pod.rank), 0))

    def remove(self, member: Program, *, is_missed: bool) -> None:
        """Takes a member out of its gang. If `is_missed`, the member is remembered until it is replaced."""
        pod = member.pod
        del self._present[pod.gang][pod.uid]
        if not self._present[pod.gang]:
            del self._present[pod.gang]
        if is_missed:
            departures = self._departed.get(pod.gang, {})
            departures[pod.rank, pod.node] = (member, self._now())
            self._departed[pod.gang] = departures  # assigning again restarts the entry's time to live

    def of(self, gang: str) -> list[Program]:
        """Returns the members that have left and are not yet replaced, and then the present members."""
        missed = [
            member
            for member, left in self._departed.get(gang, {}).values()
            if self._now() < left + LONGEST_HANG and not self._is_replaced(member)
        ]
        return [*missed, *self._present.get(gang, {}).values()]

    def _is_replaced(self, member: Program) -> bool:
        newest = self._newest.get((member.pod.gang, member.pod.rank), 0)
        return newest > max(member.started, member.pod.created)
