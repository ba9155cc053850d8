"""The circuit breaker: it finds the faults that too many nodes have at once to blame on their own hardware.

Such a fault is more likely a driver, a switch or a setting. The breaker trips when a fault has begun on
enough nodes within a window. `quarantine.correlation` gives three such thresholds:

1. `nodes` within `window`, for the kinds of fault that `conditions` lists, while they are active.
2. `share` of the fleet or of a pool within `shareWindow`, for any fault.
3. Most of an NVLink domain, and at least `nodes`, within `window`, for any fault.

An *onset* is the time at which a fault began on one node. A *signature* is a fault's condition and code. A
*mark* is the entry in a node's record which says that the fault is shared. `shared_faults.py` sets the marks,
and says what a trip means for one node.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from gpugate.api.incident import SharedFault
from gpugate.api.operator_action import OperatorAction
from gpugate.config.budgets import threshold
from gpugate.config.lifecycle import Correlation
from monitor.controller.cache.snapshot import Onset
from monitor.controller.node.budgets import FLEET, domain_scope


class Trip(NamedTuple):
    """The threshold that a fault has reached."""

    scope: str  # the pool in which the threshold was reached, or `FLEET`
    by_share: bool  # True for thresholds 2 and 3 above, and False for threshold 1
    domain: str = ""  # set if the threshold was reached only in this NVLink domain


class _Threshold(NamedTuple):
    trip: Trip
    onsets: dict[str, Onset]  # the onsets that count towards this threshold, by node
    nodes: int  # how many onsets trip the breaker
    window: float


class Breaker:
    """Works out the trips. It caches them, because every node in a burst of faults asks for the same."""

    def __init__(self, settings: Correlation, size_of: Callable[[str], int]) -> None:
        self._settings, self._size_of = settings, size_of
        self._onsets: defaultdict[str, dict[str, Onset]] = defaultdict(dict)  # by signature and node
        self._marks: defaultdict[str, dict[str, SharedFault]] = defaultdict(dict)  # same keys
        self._trips: dict[str, dict[str, Trip]] = {}  # the cache, by signature and node
        self._announced: dict[str, dict[str, Trip]] = {}  # the trips as `take_affected` last saw them
        self._changed: set[str] = set()  # the signatures that `take_affected` must look at again

    def replace_onsets(self, node: str, old: Iterable[Onset], new: Iterable[Onset]) -> None:
        """Replaces the times at which one node's faults began."""
        for onset in old:
            self._invalidate(onset.signature)
            del self._onsets[onset.signature][node]
            if not self._onsets[onset.signature]:
                del self._onsets[onset.signature]
        for onset in new:
            self._invalidate(onset.signature)
            self._onsets[onset.signature][node] = onset

    def replace_marks(self, node: str, old: Iterable[SharedFault], new: Iterable[SharedFault]) -> None:
        """Replaces the marks of one node."""
        for signature in {mark.signature for mark in old}:
            del self._marks[signature][node]
            if not self._marks[signature]:
                del self._marks[signature]
        for mark in new:
            self._marks[mark.signature][node] = mark

    def note_fleet_resized(self) -> None:
        for signature in list(self._trips):
            self._invalidate(signature)

    def _invalidate(self, signature: str) -> None:
        self._trips.pop(signature, None)
        self._changed.add(signature)

    def take_affected(self) -> set[str]:
        """Returns the nodes for which the breaker has tripped or reset since the last call."""
        affected: set[str] = set()
        changed, self._changed = self._changed, set()
        for signature in changed:
            before, now = self._announced.pop(signature, {}), self.trips(signature)
            if now:
                self._announced[signature] = now
            latched = {node for node, mark in self.marks(signature).items() if mark.latched}
            affected |= {node for node, _ in before.items() ^ now.items()} - latched
        return affected

    def onsets(self, signature: str) -> dict[str, Onset]:
        return self._onsets.get(signature, {})

    def marks(self, signature: str) -> dict[str, SharedFault]:
        """Returns the nodes whose records say that they share this fault."""
        return self._marks.get(signature, {})

    def trips(self, signature: str) -> dict[str, Trip]:
        """Returns the nodes on which this fault is widespread."""
        if signature not in self._onsets:
            return {}
        if signature not in self._trips:
            trips: dict[str, Trip] = {}
            for limit in self._thresholds(self._onsets[signature]):
                trips |= dict.fromkeys(within_window(limit.onsets, limit.nodes, limit.window), limit.trip)
            self._trips[signature] = trips
        return self._trips[signature]

    def has_tripped_for(self, condition: str) -> bool:
        """Says whether any fault of this condition is widespread."""
        return any(
            self.trips(signature) for signature in self._onsets if signature.startswith(f"{condition}/")
        )

    def _thresholds(self, onsets: dict[str, Onset]) -> Iterator[_Threshold]:
        """Yields the thresholds for one fault. If a node reaches several, the last one yielded counts."""
        rule = self._settings
        listed = {node: onset for node, onset in onsets.items() if onset.correlated}
        yield _Threshold(Trip(FLEET, by_share=False), listed, rule.nodes, rule.window)
        by_domain: defaultdict[str, dict[str, Onset]] = defaultdict(dict)
        for node, onset in onsets.items():
            if onset.domain:
                by_domain[onset.domain][node] = onset
        for domain, members in by_domain.items():
            most = max(rule.nodes, self._size_of(domain_scope(domain)) // 2 + 1)
            yield _Threshold(Trip(FLEET, by_share=True, domain=domain), members, most, rule.window)
        for scope in sorted({onset.pool for onset in onsets.values()} | {FLEET}, reverse=True):
            inside = (
                onsets if scope == FLEET else {n: onset for n, onset in onsets.items() if onset.pool == scope}
            )
            nodes = max(rule.nodes, threshold(rule.share, self._size_of(scope)))
            yield _Threshold(Trip(scope, by_share=True), inside, nodes, rule.share_window)


def within_window(onsets: Mapping[str, Onset], needed: int, window: float) -> list[str]:
    """Returns the nodes whose onset is among `needed` or more within one window."""
    if len(onsets) < needed:
        return []
    nodes = sorted(onsets, key=lambda node: onsets[node].at)
    times = [onsets[node].at for node in nodes]
    # `close[n]` says whether the `needed` onsets that start at index n all fall within one window.
    close = [last - first <= window for first, last in zip(times, times[needed - 1 :], strict=False)]
    found: list[str] = []
    # `start` is where the current run of equal entries begins. The nodes before `taken` are already handled.
    start = taken = 0
    for is_close, run in groupby(close):
        end = start + len(list(run))
        if is_close:
            found += nodes[max(taken, start) : end + needed - 1]
            taken = end + needed - 1
        start = end
    return found


def fault_key(code: str) -> str:
    """Returns the key under which `gpugate resume --fault` files a code in its ConfigMap."""
    return re.sub(r"[^a-z0-9]", "_", code.lower())[:63]


def last_resume_time(resumed: Mapping[str, OperatorAction], code: str) -> float:
    """Returns the time of the latest `gpugate resume --fault` for a code, or 0.

    Only the faults that came after it count towards the next trip.
    """
    resume = resumed.get(fault_key(code)) if resumed else None
    return resume.at if resume else 0


def in_common(onsets: Iterable[Onset]) -> str:
    """Describes what the nodes of these onsets have in common, such as a driver or a pool."""
    onsets = list(onsets)
    traits = {
        "NVLink domain": {onset.domain for onset in onsets},
        "driver": {onset.driver for onset in onsets},
        "pool": {onset.pool for onset in onsets},
        "model": {onset.model for onset in onsets},
    }
    shared = [f"{name} {min(values)}" for name, values in traits.items() if len(values) == 1 and all(values)]
    return ", ".join(shared) or "no driver version, pool or model"


def distinct(nodes_by_code: Mapping[str, set[str]]) -> dict[str, set[str]]:
    """Drops each code whose nodes all have another code too.

    One failure of a GPU often has several codes. Where two codes have the same nodes, the Xid is preferred.
    """
    kept: dict[str, set[str]] = {}
    for code in sorted(nodes_by_code, key=lambda code: (len(nodes_by_code[code]), code), reverse=True):
        if not any(nodes_by_code[code] <= nodes for nodes in kept.values()):
            kept[code] = nodes_by_code[code]
    return kept
