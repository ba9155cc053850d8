"""Sends the histories' entries to the receivers of CloudEvents. `paging/pager.py` serves Slack receivers.

1. An entry counts as delivered only once its history records that. So it arrives at least once, always with
   the same id.
2. A node's entries arrive in order. An entry is dropped if it is a day old, or the receiver rejects it as
   malformed.
3. Each receiver has a worker of its own, so a slow receiver delays nothing else.
"""

import random
import threading
from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge

from gpugate.api.history import open_history
from gpugate.config.base import DAY
from gpugate.kube.client import HISTORIES
from monitor.controller.history.cloud_event import cloud_event
from monitor.controller.history.endpoint import Endpoint
from monitor.controller.history.index import Summary
from monitor.controller.history.paging import entries_for
from monitor.controller.paging.incidents import Incidents
from monitor.controller.paging.metrics import IncidentMetrics
from monitor.controller.paging.pager import Pager
from monitor.controller.reconciler import ControllerContext, Reconciler

_MAX_NODES_PER_PASS = 5


def notifications(context: ControllerContext, registry: CollectorRegistry) -> list[Reconciler[str]]:
    """Returns a reconciler for each receiver, and registers the metrics behind the alerts that page."""
    backlog = Gauge(
        "gpugate_notifications_backlog",
        "History entries that have yet to be sent to a receiver.",
        ["receiver"],
        registry=registry,
    )
    outcomes = Counter(
        "gpugate_notifications_total",
        "Attempts to send a notification, and notifications that were dropped.",
        ["receiver", "outcome"],
        registry=registry,
    )
    incidents = Incidents(context.cache)
    IncidentMetrics(context, incidents, registry)
    reconcilers: list[Reconciler[str]] = []
    for receiver in context.settings.notifications.receivers:
        endpoint = Endpoint(receiver, context.leading, backlog, outcomes)
        if receiver.format == "slack":
            reconcilers.append(Pager(context, endpoint, incidents))
        else:
            reconcilers.append(Notifications(context, endpoint))
    return reconcilers


class Notifications(Reconciler[str]):
    """Delivers to one receiver. Its only key is the receiver's name, so all nodes share one back-off."""

    longest_pause = 120.0

    def __init__(self, context: ControllerContext, endpoint: Endpoint) -> None:
        super().__init__(context)
        self._receiver, self._endpoint = endpoint.receiver, endpoint
        self.name = f"notifications to {self._receiver.name}"
        self._histories = context.cache.histories.informer
        self._histories.listeners.append(self._on_history)

    def needs(self) -> Sequence[threading.Event]:
        return [self._histories.synced]

    def start(self) -> None:
        self._endpoint.export_metrics(lambda: sum(self._waiting().values()))
        super().start()

    def initial_keys(self) -> Iterable[str]:
        return [self._receiver.name]

    def _on_history(self, node: str, old: Summary | None, new: Summary | None) -> None:
        if new and new.backlog and not self.is_backing_off(self._receiver.name):
            self.enqueue(self._receiver.name)

    def _waiting(self) -> dict[str, int]:
        """Returns, by node, the number of entries that the receiver has yet to get."""
        summaries, own = self._histories.snapshot().items(), self._receiver.name
        return {node: n for node, summary in summaries for name, n in summary.backlog if name == own}

    def reconcile(self, key: str) -> None:
        """Delivers the waiting entries of a few nodes, and comes back for the rest."""
        nodes = list(self._waiting())
        random.shuffle(nodes)  # so that a node whose entry always fails does not block the others for ever
        delivered = 0
        for node in nodes:
            delivered += self._deliver(node)
            self.forget(key)
            if delivered == _MAX_NODES_PER_PASS:  # yield, so that a long backlog does not look like a hang
                self.enqueue(key)
                return

    def _deliver(self, node: str) -> bool:
        """Delivers a node's unsent entries, and says whether there were any. The cache may be out of date."""
        if (found := self._api.find(f"{HISTORIES}/{node}")) is None:
            return False
        history, receiver = open_history(found)[0], self._receiver
        done = before = history.delivered.get(receiver.name, history.last)
        try:
            for entry in entries_for(receiver.states, history.entries):
                if entry.n <= before:
                    continue
                event = cloud_event(self._settings, found["metadata"], history, entry)
                self._endpoint.send(event, expired=self._api.now() >= entry.at + DAY)
                done = entry.n
            done = history.last
        finally:
            if done != before:
                self._api.patch(f"{HISTORIES}/{node}", {"spec": {"delivered": {receiver.name: done}}})
        return done != before
