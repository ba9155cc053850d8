"""Chooses the pairs of an `nccl-peers` group, and works out which adapter is to blame for a failure.

A failed pair does not show which end is at fault. An adapter is blamed only if it has never passed, and has
failed with two partners, one of which has passed with another node.

A member is one pod of the group. A rail is the adapters that have the same name or position on each node.
Every member knows all trials, so each reaches the same answers by itself.
"""

from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple

# A member that is left out of the first round needs two more rounds to fail with two partners.
MAX_ROUNDS = 3
_TRIO = 3
# A pair is slow below this share of the best pair on its rail. Healthy pairs differ by a few percent.
_MIN_SHARE_OF_BEST = 0.75
# The share of the port's rate that counts as fast, by whether the trial had GPUDirect. A healthy pair reaches
# about 96% with GPUDirect, and far less without.
_MIN_SHARE_OF_PORT = {True: 0.7, False: 0.05}

# What went wrong in a trial: nothing, a dead path, wrong sums, or something that kept it from running.
Trouble = Literal["", "dead", "wrong", "untested"]


class End(NamedTuple):
    """One adapter of one member."""

    member: int  # the member's index in the group
    adapter: str


class PairTrial(NamedTuple):
    """One all-reduce between two members, through one adapter of each."""

    round: int
    rail: str
    ends: tuple[End, End]
    trouble: Trouble = ""
    share: float = 0  # the measured speed, as a fraction of the slower port's rate
    direct: bool = True  # the trial used GPUDirect
    note: str = ""
    rate_gbps: float = 0  # the rate of the slower port
    caveat: str = ""  # what else may have slowed the trial, at either end; empty if nothing did

    @property
    def speed_counts(self) -> bool:
        """Says whether a low speed shows a fault.

        Without GPUDirect, the speed depends on the CPU's socket.
        """
        return self.direct and not self.caveat

    @property
    def kind(self) -> tuple[bool, float]:
        """Returns what two trials must have in common for their speeds to be comparable."""
        return self.direct, self.rate_gbps


class AdapterStatus(StrEnum):
    """What the trials so far say about one adapter."""

    HEALTHY = "healthy"
    BLAMED = "blamed"
    SWITCH = "switch"  # the adapter failed, and so did every other member on its switch
    WIDESPREAD = "widespread"  # most pairs failed on its rail
    UNPROVEN = "unproven"  # the adapter failed, but with only one partner or with none that has passed
    ALL_SLOW = "allSlow"  # as fast as the others, which are all far under the port's rate
    INCOMPARABLE = "incomparable"  # its pairs lacked GPUDirect or the others' rate, or had a caveat
    UNTESTED = "untested"


_UNDECIDED = (AdapterStatus.UNPROVEN, AdapterStatus.INCOMPARABLE, AdapterStatus.UNTESTED)


class TrialTable:
    """All trials of a group so far, and what follows from them."""

    def __init__(self, switches: Sequence[str], trials: Sequence[PairTrial]) -> None:
        """`switches` has an entry for each member, which is empty where it is not known."""
        self._switches, self._trials = switches, trials
        self._by_end: dict[End, list[PairTrial]] = {}
        self._best: dict[tuple[str, tuple[bool, float]], float] = {}
        self._best_kind: dict[str, tuple[bool, float]] = {}  # by rail, the best `PairTrial.kind` seen
        for trial in trials:
            for end in trial.ends:
                self._by_end.setdefault(end, []).append(trial)
            if not trial.trouble:
                self._best[trial.rail, trial.kind] = max(self.best(trial), trial.share)
                self._best_kind[trial.rail] = max(self._best_kind.get(trial.rail, trial.kind), trial.kind)

    def best(self, trial: PairTrial) -> float:
        """Returns the best speed among the trials that are comparable with this one."""
        return self._best.get((trial.rail, trial.kind), 0)

    def failed(self, trial: PairTrial) -> bool:
        if trial.trouble:
            return trial.trouble != "untested"
        return trial.speed_counts and self.is_slow(trial)

    def is_slow(self, trial: PairTrial) -> bool:
        return trial.share < _MIN_SHARE_OF_BEST * self.best(trial)

    def ends_of(self, member: int) -> list[End]:
        return [end for end in self._by_end if end.member == member]

    def trials_of(self, end: End) -> list[PairTrial]:
        return self._by_end[end]

    def _passes(self, end: End) -> list[PairTrial]:
        """Returns the adapter's fast trials that are of the best kind on their rail."""
        fast = (trial for trial in self._by_end[end] if not (trial.trouble or self.is_slow(trial)))
        return [trial for trial in fast if trial.kind == self._best_kind[trial.rail]]

    @cached_property
    def _widespread_rails(self) -> set[str]:
        """Returns the rails on which most pairs of the first round failed."""
        first: dict[str, list[bool]] = {}
        for trial in self._trials:
            if trial.round == 0 and trial.trouble != "untested":
                first.setdefault(trial.rail, []).append(self.failed(trial))
        return {rail for rail, failed in first.items() if len(failed) > 1 and 2 * sum(failed) > len(failed)}

    def _fails_by_itself(self, end: End) -> bool:
        """Says whether the adapter never passed, and failed with two partners, one of which has passed."""
        failures = filter(self.failed, self._by_end[end])
        partners = {other for trial in failures for other in trial.ends if other != end}
        return not self._passes(end) and len(partners) > 1 and any(map(self._passes, partners))

    def status(self, end: End) -> AdapterStatus:
        trials = self._by_end[end]
        if passes := self._passes(end):
            fast = any(trial.share >= _MIN_SHARE_OF_PORT[trial.direct] for trial in passes)
            return AdapterStatus.HEALTHY if fast else AdapterStatus.ALL_SLOW
        if not any(map(self.failed, trials)):
            return (
                AdapterStatus.UNTESTED
                if all(trial.trouble for trial in trials)
                else AdapterStatus.INCOMPARABLE
            )
        if trials[0].rail in self._widespread_rails:
            return AdapterStatus.WIDESPREAD
        if self._whole_switch_fails(end):
            return AdapterStatus.SWITCH
        return AdapterStatus.BLAMED if self._fails_by_itself(end) else AdapterStatus.UNPROVEN

    def _whole_switch_fails(self, end: End) -> bool:
        switch, rail = self._switches[end.member], self._by_end[end][0].rail
        on_rail = [other for other, trials in self._by_end.items() if trials[0].rail == rail]
        on_switch = [other for other in on_rail if self._switches[other.member] == switch]
        return bool(switch) and len(on_switch) > 1 and all(map(self._fails_by_itself, on_switch))

    def next_pairs(self, present: Collection[int]) -> list[tuple[int, int]]:
        """Returns the pairs for the next round, or an empty list once nothing more can be learnt."""
        members = sorted(present)
        if not self._trials:
            return list(zip(members[::2], members[1::2], strict=False))
        waiting = [member for member in members if self._open_rails(member) or not self.ends_of(member)]
        pairs = self._pair_with_proven(waiting, members)
        pairs += self._pair_unproven(waiting, taken={member for pair in pairs for member in pair})
        if not pairs and len(members) == _TRIO:
            # A slow member can be in both of the first two pairs. Only the third shows that it is slow.
            return [pair for pair in combinations(members, 2) if not self._have_met(*pair)][:1]
        return pairs

    def _pair_with_proven(self, waiting: list[int], members: list[int]) -> list[tuple[int, int]]:
        """Gives each waiting member a new partner that has passed on every rail that the member needs."""
        passed = {member: self._passed_rails(member) for member in members}
        pairs: list[tuple[int, int]] = []
        taken: set[int] = set()
        for member in waiting:
            needed = self._open_rails(member)
            candidates = self._new_partners(member, members, taken)
            if proven := [other for other in candidates if passed[other] and needed <= passed[other]]:
                partner = min(
                    proven, key=lambda other: other in waiting
                )  # preferably one that is not waiting
                pairs.append((member, partner))
                taken.update((member, partner))
        return pairs

    def _pair_unproven(self, waiting: list[int], taken: set[int]) -> list[tuple[int, int]]:
        """Pairs the remaining members that have failed or not been tested. A pass proves both."""
        unproven = [
            member
            for member in waiting
            if self._rails(member, AdapterStatus.UNPROVEN) or not self.ends_of(member)
        ]
        pairs = []
        for member in unproven:
            if partners := self._new_partners(member, unproven, taken):
                pairs.append((member, partners[0]))
                taken = taken | {member, partners[0]}
        return pairs

    def _new_partners(self, member: int, candidates: list[int], taken: set[int]) -> list[int]:
        """Returns the free candidates that the member has not been paired with. Empty if it is taken."""
        if member in taken:
            return []
        free = (other for other in candidates if other != member and other not in taken)
        return [other for other in free if not self._have_met(member, other)]

    def _have_met(self, one: int, other: int) -> bool:
        return frozenset((one, other)) in self._met

    @cached_property
    def _met(self) -> set[frozenset[int]]:
        return {frozenset(end.member for end in trial.ends) for trial in self._trials}

    def _open_rails(self, member: int) -> set[str]:
        """Returns the rails on which the member needs another trial.

        If the member has failed on some rails, only those are returned. There may be no partner that has also
        passed on all of its other undecided rails.
        """
        return self._rails(member, AdapterStatus.UNPROVEN) or self._rails(member, *_UNDECIDED)

    def _passed_rails(self, member: int) -> set[str]:
        return {self._by_end[end][0].rail for end in self.ends_of(member) if self._passes(end)}

    def _rails(self, member: int, *statuses: AdapterStatus) -> set[str]:
        return {self._by_end[end][0].rail for end in self.ends_of(member) if self.status(end) in statuses}
