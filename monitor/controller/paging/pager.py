"""Pages a Slack receiver when an incident needs someone, when it gets worse, and when it is resolved.

1. After each message, the node's history records what the receiver has been told. So a new leader repeats at
   most the last message.
2. A page waits for `quarantine.correlation.delay`, in case other nodes get the same fault.
3. A fault that many nodes share gets one page, sent for the first node that has the fault. Its resolution is
   sent when the last node's incident ends.
"""

import threading
from collections.abc import Iterable, Sequence

from gpugate.api.causes import Cause
from gpugate.api.findings import Remedy
from gpugate.api.gpunode import Transition
from gpugate.api.history import Entry, History, Paged, open_history
from gpugate.api.names import State
from gpugate.api.record import Json
from gpugate.config.base import DAY
from gpugate.kube.client import HISTORIES
from gpugate.kube.workqueue import Priority
from monitor.controller.history.endpoint import Endpoint
from monitor.controller.history.index import Summary
from monitor.controller.paging import slack
from monitor.controller.paging.incidents import Incidents, OpenIncident
from monitor.controller.reconciler import ControllerContext, Reconciler


class Pager(Reconciler[str]):
    """Pages one receiver. Its keys are node names.

    It has one worker, so two nodes cannot both count as the first with a shared fault.
    """

    longest_pause = 120.0

    def __init__(self, context: ControllerContext, endpoint: Endpoint, incidents: Incidents) -> None:
        super().__init__(context)
        self._receiver, self._endpoint, self._incidents = endpoint.receiver, endpoint, incidents
        self.name = f"pages to {self._receiver.name}"
        self._histories = context.cache.histories.informer
        # `Paged.shared` by node, which the cache may not show yet.
        self._shared: dict[str, frozenset[str]] = {}
        self._seen: dict[str, OpenIncident] = {}  # by node, the incident when it was last reconciled
        self._histories.listeners.append(self._on_history)
        context.cache.on_node.append(self._on_node)

    def needs(self) -> Sequence[threading.Event]:
        return [self._cache.nodes_synced, self._histories.synced]

    def start(self) -> None:
        self._endpoint.export_metrics(lambda: len(self.lane.backoffs))
        for node, summary in self._histories.snapshot().items():
            self._remember(node, dict(summary.paged).get(self._receiver.name))
        super().start()

    def initial_keys(self) -> Iterable[str]:
        return [node for node, summary in self._histories.snapshot().items() if self._may_have_news(summary)]

    def _may_have_news(self, summary: Summary) -> bool:
        return summary.open or self._receiver.name in dict(summary.backlog)

    def _on_history(self, node: str, old: Summary | None, new: Summary | None) -> None:
        if new is None or self._may_have_news(new):
            self._wake(node)

    def _on_node(self, node: str, priority: Priority) -> None:
        """Queues a node whose incident has changed in a way that leaves no mark in its history.

        For example, its fault may no longer be shared with other nodes.
        """
        if node in self._seen and self._incidents.of(node) is not self._seen.get(node):
            self._wake(node)

    def _wake(self, node: str) -> None:
        if not self.is_backing_off(node):
            self.enqueue(node)

    def reconcile(self, key: str) -> None:
        """Sends the resolutions and the pages that one node is due."""
        self._seen.pop(key, None)
        if (found := self._api.find(f"{HISTORIES}/{key}")) is None:
            self._remember(key, None)
            return
        history = open_history(found)[0]
        paged = self._resolve_ended(key, history)
        if (incident := self._incidents.of(key)) is None:
            return
        self._seen[key] = incident
        if history.through != incident.changed:
            return  # the history is a moment behind, and may lack the end of the previous incident
        paged = paged or Paged(incident=incident.attention.incident)
        self._page_for_node(incident, self._page_for_shared_fault(incident, paged))

    def _resolve_ended(self, node: str, history: History) -> Paged | None:
        """Sends the resolutions of incidents that have ended. Returns what was told of the open incident."""
        name = self._receiver.name
        paged, done = history.paged.get(name), history.delivered.get(name, history.last)
        for before, entry in zip((None, *history.entries), history.entries, strict=False):
            if entry.n <= done or entry.in_incident:
                continue
            is_return = before is not None and before.in_incident and not entry.planned
            asked_for = is_return and entry.state in self._receiver.states
            if paged and paged.shared and not self._shared_elsewhere(node).intersection(paged.shared):
                self._send_end(slack.shared_resolution(self._settings, paged.shared), entry)
            if (paged and paged.states) or (asked_for and not (paged and paged.shared)):
                incident = paged.incident if paged else ""
                self._send_end(slack.node_resolution(self._settings, node, incident, entry), entry)
            if paged or asked_for:
                paged, done = None, entry.n
                self._record(node, None, delivered={name: done})
        if done < history.last:
            self._record(node, paged, delivered={name: history.last})
        return paged

    def _send_end(self, message: Json, end: Entry) -> None:
        self._endpoint.send(message, expired=self._api.now() >= end.at + DAY)

    def _page_for_shared_fault(self, incident: OpenIncident, paged: Paged) -> Paged:
        """Sends a shared fault's page, unless it was sent for another node. Returns what has been told."""
        shared, states = incident.attention.shared, set(self._receiver.states)
        codes = incident.attention.shared_codes
        if codes <= set(paged.shared) or (states and states <= {State.HEALTHY, State.MAINTENANCE}):
            return paged
        if codes.isdisjoint(self._shared_elsewhere(incident.node).union(paged.shared)):
            if not self._has_waited(incident.node, shared):
                return paged
            sharing = [other for other in self._incidents.all() if codes & other.attention.shared_codes]
            workloads = sorted({name for other in sharing for name in self._incidents.workloads_of(other)})
            self._endpoint.send(slack.shared_page(self._settings, codes, sharing, workloads))
            for other in sharing:
                self._wake(other.node)
        paged = paged.replace(shared=tuple(sorted(codes.union(paged.shared))))
        self._record(incident.node, paged)
        return paged

    def _page_for_node(self, incident: OpenIncident, paged: Paged) -> None:
        """Sends a node's own page if the node has entered a state that pages, or has got worse."""
        node, attention = incident.node, incident.attention
        calling = self._calling_states(incident)
        new_states = [change for change in calling if change.state not in paged.states]
        new_faults = [cause for cause in attention.own if cause.identity not in paged.faults]
        is_worse = paged.states and new_faults and attention.entered
        if not (new_states or is_worse) or not self._has_waited(node, new_faults):
            return
        if new_states:
            headline = slack.transition_headline(node, new_states[-1])
        else:
            headline = f"{node} has got worse: {new_faults[-1]}"
        workloads = self._incidents.workloads_of(incident)
        self._endpoint.send(slack.node_page(self._settings, headline, incident, workloads))
        states = (*paged.states, *(change.state for change in new_states))
        self._record(node, paged.replace(states=states, faults=tuple(c.identity for c in attention.own)))

    def _calling_states(self, incident: OpenIncident) -> list[Transition]:
        """Returns the incident's transitions into the states that page this receiver, oldest first."""
        attention, wanted = incident.attention, self._receiver.states
        if not wanted:
            is_permanent = any(cause.remedy is not Remedy.WAIT for cause in attention.own)
            still_gets_work = incident.state is State.DEFERRED and is_permanent
            wanted = [State.NEEDS_HUMAN, State.DEFERRED] if still_gets_work else [State.NEEDS_HUMAN]
        return [change for state, change in attention.entered.items() if state in wanted]

    def _has_waited(self, node: str, causes: Sequence[Cause]) -> bool:
        """Says whether other nodes have had time to show these failures. If not, queues the node for then."""
        first = min((cause.noticed for cause in causes), default=0)
        remaining = first + self._settings.quarantine.correlation.delay - self._api.now()
        if remaining > 0:
            self.enqueue_after(node, remaining)
        return remaining <= 0

    def _shared_elsewhere(self, node: str) -> frozenset[str]:
        """Returns the codes of the shared faults whose pages are open for other nodes."""
        return frozenset[str]().union(*(codes for other, codes in self._shared.items() if other != node))

    def _record(self, node: str, paged: Paged | None, **more: Json) -> None:
        spec = {"paged": {self._receiver.name: paged.to_json() if paged else None}, **more}
        self._api.patch(f"{HISTORIES}/{node}", {"spec": spec})
        self._remember(node, paged)

    def _remember(self, node: str, paged: Paged | None) -> None:
        if paged and paged.shared:
            self._shared[node] = frozenset(paged.shared)
        else:
            self._shared.pop(node, None)
