"""Makes a decision for each node that has changed, worst node first, and keeps the fleet's counts correct.

A *decision* is one reconcile of one node (see `reconcile.py`).
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.incident import SharedFault
from gpugate.api.operator_action import OperatorAction
from gpugate.config.root import Settings
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Departure, NodeSnapshot
from monitor.controller.node.actions import CountReplacement, EmitEvent
from monitor.controller.node.budgets import Claim, claims_of
from monitor.controller.node.context import Context
from monitor.controller.node.departed import Departed
from monitor.controller.node.fleet import Fleet, NodeSummary
from monitor.controller.node.reconcile import Decision, decide
from monitor.controller.node.set_aside import decide_hold_only
from monitor.controller.node.summary import summarise

log = logging.getLogger(__name__)

# Seconds for which a reservation lasts. The API server gives up on a request after a minute, so a write whose
# answer was lost cannot take effect later than this.
_RESERVATION_TIMEOUT = 70.0
_MIN_WAKE_DELAY = 0.05  # seconds

_Rank = tuple[int, float]  # the negated severity, and when the incident opened; the lowest goes first


class _Reservation(NamedTuple):
    """The slots and shared faults that a node has through a write that the cache does not show yet."""

    claims: frozenset[Claim]
    shared: tuple[SharedFault, ...]
    version: str  # the resourceVersion of the GpuNode before the write
    until: float  # when the reservation expires

    def added_to(self, summary: NodeSummary) -> NodeSummary:
        return replace(summary, claims=summary.claims | self.claims, shared=(*summary.shared, *self.shared))


class Planner:
    """Makes the decisions, and keeps the budgets exact although the cache lags.

    A slot in a budget is taken as soon as a decision asks for it, and is freed only once the cache shows it
    free. Nothing here needs to survive a restart: the first pass over all nodes and `restore` rebuild it. An
    error in one node's decision sets that node aside (see `set_aside.py`), and harms no other node.
    """

    def __init__(self, settings: Settings, snapshot: Callable[[str], NodeSnapshot | None]) -> None:
        self._settings, self._snapshot = settings, snapshot
        self._reserved: dict[str, _Reservation] = {}
        self._resumed: Mapping[str, OperatorAction] = {}
        self.fleet = Fleet(settings)
        self._departed = Departed(self.fleet, settings.quarantine.correlation.share_window)
        self.set_aside: dict[str, str] = {}  # by node, why it is set aside
        # By node, an error in the last call that could not be handled by setting the node aside.
        self.errors: dict[str, Exception] = {}
        self._troubled: dict[str, _Rank] = {}

    def restore(self, departures: Iterable[Departure]) -> None:
        """Counts the Nodes that were deleted before this controller became leader. No drain starts before."""
        for departure in departures:
            self._departed.add(departure)
        self.fleet.budgets.learn_past_drains()

    def observe(self, changed: Iterable[str], now: float) -> None:
        """Updates the fleet's counts, and decides nothing. A standby does this, to be ready to lead."""
        self._observe_all(changed, now, lambda name: False)

    def plan(
        self, changed: Iterable[str], now: float, *, is_busy: Callable[[str], bool] = lambda name: False
    ) -> Iterator[tuple[NodeSnapshot, Decision]]:
        """Yields the decisions. A busy node, whose last decision is still being carried out, gets none."""
        ranks = self._observe_all(changed, now, is_busy)
        for _, name in sorted((rank, name) for name, rank in ranks.items() if rank and not is_busy(name)):
            with self._isolated(name):
                view = self._snapshot(name)
                decided = view and (view, self._decide(view, now))
            if name not in self.errors and decided:
                yield decided

    def troubled_nodes(self) -> list[str]:
        """Returns the nodes that have a fault or an incident, worst first."""
        return sorted(self._troubled, key=self._troubled.__getitem__)

    @contextmanager
    def _isolated(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors[name] = error

    def _observe_all(
        self, changed: Iterable[str], now: float, is_busy: Callable[[str], bool]
    ) -> dict[str, _Rank | None]:
        """Observes the changed nodes, and then those that they affect."""
        ranks: dict[str, _Rank | None] = {}
        self.errors = {}

        def observe(name: str) -> None:
            with self._isolated(name):
                ranks[name] = self._observe(name, now, busy=is_busy(name))

        for name in changed:
            observe(name)
        self._departed.update(now, self._resumed)
        for name in self.fleet.take_affected() - ranks.keys():
            if self.fleet.summary(name).state:
                observe(name)
        return ranks

    def _observe(self, name: str, now: float, *, busy: bool) -> _Rank | None:
        """Updates the node's summary. Returns the node's rank in the queue, or None if the node is gone."""
        view, old = self._snapshot(name), self.fleet.summary(name)
        if view is None or view.node.uid != old.uid:
            self._departed.add_node(old)
        if view is None:
            for index in (self._reserved, self.fleet.budgets.waiting, self.set_aside, self._troubled):
                index.pop(name, None)
            self.fleet.put(name, None)
            return None
        self._resumed = view.resumed
        try:
            ctx = Context.of(view, self.fleet, self._settings, now)
            summary, severity = summarise(ctx), _severity(ctx)
        except Exception:  # the decision will fail in the same way, and report the error
            claims = claims_of(view, GpuNodeSpec(), now)
            summary, severity = NodeSummary(claims=claims, uid=view.node.uid, state=view.spec.state), 0
        if reserved := self._reserved.get(name):
            # The reservation still counts until the cache shows a newer record that has all of its slots.
            if busy or reserved.version == _version(view) or not reserved.claims <= summary.claims:
                summary = reserved.added_to(summary)
            else:
                del self._reserved[name]
        self.fleet.put(name, summary)
        rank = -severity, view.spec.incident.opened if view.spec.incident else now
        if severity or view.spec.incident:
            self._troubled[name] = rank
        else:
            self._troubled.pop(name, None)
        return rank

    def _decide(self, view: NodeSnapshot, now: float) -> Decision:
        """Decides for one node, and reserves the slots that the decision takes."""
        name, decision = view.node.name, self._decide_or_set_aside(view, now)
        wake = min(decision.wake, self._reserve(view, decision, now))
        for action in decision.actions:
            if isinstance(action, CountReplacement):
                self.fleet.replacements[action.step] = action.at
        self.fleet.budgets.waiting.pop(name, None)
        if decision.blocked_by:
            self.fleet.budgets.waiting[name] = decision.blocked_by
        return replace(decision, wake=wake)

    def _reserve(self, view: NodeSnapshot, decision: Decision, now: float) -> float:
        """Reserves a decision's slots before it is written. Returns when to look at the reservation again.

        Only the node's own next decision drops a reservation that the cache has not confirmed. If the cache
        is behind, that decision reserves the same slots again, so no other node can take them in between.
        """
        name, spec, wake = view.node.name, decision.spec, float("inf")
        earlier = self._reserved.get(name)
        if earlier and (earlier.version != _version(view) or now >= earlier.until):
            del self._reserved[name]  # that write has landed or failed by now
            earlier, wake = None, now + _MIN_WAKE_DELAY
        if decision.actions and spec != view.spec:
            # Without the Node's labels, since a hold that is being lifted needs no reservation.
            claims = claims_of(replace(view, node=replace(view.node, labels={})), spec, now)
            self._reserved[name] = _Reservation(
                claims | earlier.claims if earlier else claims,
                spec.incident.shared if spec.incident else (),
                _version(view),
                now + _RESERVATION_TIMEOUT,
            )
            self.fleet.put(name, self._reserved[name].added_to(self.fleet.summary(name)))
        return min(wake, self._reserved[name].until) if name in self._reserved else wake

    def _decide_or_set_aside(self, view: NodeSnapshot, now: float) -> Decision:
        """Decides for one node. If that is impossible, it sets the node aside and manages only the hold."""
        name = view.node.name
        try:
            if view.damage and view.damage.newer:
                reason = public_reason = view.damage.problem
            else:
                decision = decide(view, self.fleet, self._settings, now)
                self.set_aside.pop(name, None)
                return decision
        except Exception as error:
            reason = f"gpugate failed to decide on it ({printable(repr(error), 200)})"
            # An error's text can quote the record, which names tenants' pods.
            public_reason = f"gpugate failed to decide on it ({type(error).__name__})"
            if name not in self.set_aside:
                log.exception("a decision failed", extra={"node": name})
        try:
            decision = decide_hold_only(view, self.fleet, self._settings, now)
        except Exception:
            log.exception("the node is left as it is", extra={"node": name})
            decision = Decision(view.spec, (), now + _RESERVATION_TIMEOUT)
        if name not in self.set_aside:
            message = (
                f"The node is set aside, as {public_reason}. Any hold stays until `gpugate release --force`."
            )
            decision = replace(decision, actions=(*decision.actions, EmitEvent("SetAside", message)))
        self.set_aside[name] = reason
        return decision


def _version(view: NodeSnapshot) -> str:
    return view.record.version if view.record else ""


def _severity(ctx: Context) -> int:
    """Ranks a node by its worst remedy; higher is worse. A node with only a user's report ranks 0."""
    open_failures = (p.cause for p in ctx.policies if p.active or p.cause.needs_proof)
    return max((cause.remedy.rank + 1 for cause in open_failures), default=0)
