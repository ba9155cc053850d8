"""Decides for the nodes that changed, worst first, and keeps the fleet's counts true meanwhile."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpugate.core.findings import Remedy
from gpugate.core.incident import Fault
from gpugate.core.settings.root import Settings
from monitor.controller.plan.decide import Decision, decide
from monitor.controller.plan.faults import active_faults
from monitor.controller.plan.fleet import Fleet, Kind, Tag, Usage, tags_of, usage_of
from monitor.controller.plan.view import View

_BUDGETS = (Kind.HELD, Kind.DISRUPTED, Kind.SUSPECT)
# The API server gives up on a request after a minute, so a write whose answer was lost cannot land later.
_RESERVATION = 70.0


class _Reservation(NamedTuple):
    tags: frozenset[Tag]
    version: str  # of the GpuNode that the write was aimed at
    until: float


class Planner:
    """Budget is taken as soon as a decision asks for it, and given back only when the API shows it free.

    Nothing here needs to survive a restart: the first pass over all nodes rebuilds it.
    """

    def __init__(self, settings: Settings, look: Callable[[str], View | None]) -> None:
        self._settings, self._look = settings, look
        self._reserved: dict[str, _Reservation] = {}
        self.fleet = Fleet(settings)
        self.waiting: dict[str, Kind] = {}  # by node, the budget that it waits for

    def plan(
        self, changed: Iterable[str], now: float, *, busy: Container[str] = ()
    ) -> Iterator[tuple[View, Decision]]:
        """A `busy` node, whose last decision is still being carried out, is counted but gets no new one."""
        ranks: dict[str, tuple[int, float] | None] = {}
        freed: set[Kind] = set()
        spreading: set[str] = set()
        for name in changed:
            old = self.fleet.usage(name)
            ranks[name] = self._observe(name, now, busy=name in busy)
            new = self.fleet.usage(name)
            freed.update(kind for kind, _ in old.tags - new.tags)
            if any(kind is Kind.NODES for kind, _ in new.tags - old.tags):
                freed.update(_BUDGETS)  # a share of a larger fleet is more
            spreading.update(signature for signature, _ in set(old.onsets) ^ set(new.onsets))
        for name in self._affected(freed, spreading) - ranks.keys():
            ranks[name] = self._observe(name, now, busy=name in busy)
        for _, name in sorted((rank, name) for name, rank in ranks.items() if rank and name not in busy):
            if view := self._look(name):
                yield view, self._decide(view, now)

    def _affected(self, freed: set[Kind], spreading: set[str]) -> set[str]:
        """Nodes that did not change, but whose decision may have."""
        nodes = {name for name, kind in self.waiting.items() if kind in freed} if freed else set()
        for signature in spreading:
            sharing = self.fleet.sharing(signature)
            widespread = len(sharing) >= self._settings.quarantine.correlation.nodes
            tag = (Kind.SHARED, signature)
            nodes.update(name for name in sharing if (tag in self.fleet.usage(name).tags) != widespread)
        return nodes

    def _observe(self, name: str, now: float, *, busy: bool) -> tuple[int, float] | None:
        """Brings the node's counts up to date. Returns its place in the queue, or None if it is gone."""
        view = self._look(name)
        if view is None:
            self._reserved.pop(name, None)
            self.waiting.pop(name, None)
            self.fleet.put(name, Usage())
            return None
        faults = active_faults(view, self._settings)
        usage = usage_of(view.node, view.spec, faults, self._settings)
        if reserved := self._reserved.get(name):
            if busy or (reserved.version == _version(view) and now < reserved.until):
                usage = replace(usage, tags=usage.tags | reserved.tags)
            else:
                del self._reserved[name]
        self.fleet.put(name, usage)
        incident = view.spec.incident
        return -_severity(view, faults), incident.opened if incident else now

    def _decide(self, view: View, now: float) -> Decision:
        name, decision = view.node.name, decide(view, self.fleet, self._settings, now)
        usage, tags = self.fleet.usage(name), tags_of(view.node, decision.spec)
        if decision.spec != view.spec:
            earlier = self._reserved[name].tags if name in self._reserved else frozenset()
            self._reserved[name] = _Reservation(tags | earlier, _version(view), now + _RESERVATION)
        self.fleet.put(name, replace(usage, tags=usage.tags | tags))
        if replacement := decision.replacement:
            self.fleet.replacements[replacement.step] = replacement.at
        self.waiting.pop(name, None)
        if decision.blocked_by:
            self.waiting[name] = decision.blocked_by
        if reserved := self._reserved.get(name):
            return replace(decision, wake=min(decision.wake, reserved.until))
        return decision


def _version(view: View) -> str:
    return view.record.version if view.record else ""


def _severity(view: View, faults: tuple[Fault, ...]) -> int:
    """By the remedy. A user's claim comes after every fault that is known."""
    failed = view.spec.incident.failed_check if view.spec.incident else None
    remedies: list[Remedy] = [fault.remedy for fault in faults]
    if failed and failed.confirmed:
        remedies.append(failed.remedy)
    return max((remedy.rank + 1 for remedy in remedies), default=0)
