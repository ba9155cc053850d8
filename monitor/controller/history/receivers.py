"""Sends the histories' entries to HTTP receivers.

1. An entry counts as delivered only once its history says so. So it arrives at least once, with one id.
2. A node's entries arrive in order. One that is a day old, or is called malformed, is dropped.
3. Each receiver has a worker of its own, and nothing waits for one.
"""

import html
import json
import random
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge

from gpugate.api.history import Entry, open_history
from gpugate.api.record import Json
from gpugate.config.history import DAY, Receiver
from gpugate.kube.client import HISTORIES, ApiError, retry_after
from gpugate.kube.events import timestamp
from monitor.controller.history.index import Summary
from monitor.controller.history.paging import entries_for
from monitor.controller.history.post import post
from monitor.controller.reconciler import ControllerContext, Reconciler

SECRETS = Path("/etc/gpugate-receivers")
_TIMEOUT = 10.0
_NODES_AT_ONCE = 5
_MALFORMED = (400, 413, 422)


def payload(receiver: Receiver, node: str, uid: str, entry: Entry) -> tuple[str, Json]:
    """The content type and the body. A CloudEvent is in the structured mode."""
    if receiver.format == "slack":
        text = html.escape(f"gpugate: {node} is {entry.state} ({entry.reason}): {entry.message}", quote=False)
        return "application/json", {"text": text, "mrkdwn": False, "unfurl_links": False}
    return "application/cloudevents+json", {
        "specversion": "1.0",
        "id": f"{uid}-{entry.n}",
        "source": "gpugate",
        "type": f"io.gpugate.node.{entry.reason}",
        "subject": node,
        "time": timestamp(entry.at),
        "datacontenttype": "application/json",
        "data": {"node": node, "state": entry.state, "reason": entry.reason, "message": entry.message},
    }


def notifications(context: ControllerContext, registry: CollectorRegistry) -> list["Notifications"]:
    """Returns a reconciler for each receiver."""
    backlog = Gauge(
        "gpugate_notifications_backlog", "Entries that wait for it.", ["receiver"], registry=registry
    )
    outcomes = Counter(
        "gpugate_notifications_total", "Tries and drops.", ["receiver", "outcome"], registry=registry
    )
    return [
        Notifications(context, receiver, backlog, outcomes)
        for receiver in context.settings.notifications.receivers
    ]


class Notifications(Reconciler[str]):
    """Delivers to one receiver. Its only key is the receiver's name, so all nodes share one back-off."""

    longest_pause = 120.0

    def __init__(
        self, context: ControllerContext, receiver: Receiver, backlog: Gauge, outcomes: Counter
    ) -> None:
        super().__init__(context)
        self.name, self._receiver = f"notifications to {receiver.name}", receiver
        self._histories = context.cache.histories.informer
        self._backlog, self._outcomes = backlog, outcomes
        self._histories.listeners.append(self._on_history)

    def needs(self) -> Sequence[threading.Event]:
        return [self._histories.synced]

    def start(self) -> None:
        """Also adds the receiver's metrics, which a standby does not have."""
        self._backlog.labels(self._receiver.name).set_function(lambda: sum(self._waiting().values()))
        for outcome in ("delivered", "failed", "dropped"):
            self._outcomes.labels(self._receiver.name, outcome)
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
        nodes = list(self._waiting())
        random.shuffle(nodes)  # so that one node whose entry always fails keeps no other waiting for ever
        delivered = 0
        for node in nodes:
            try:
                delivered += self._deliver(self._receiver, node)
            except Exception:
                self._outcomes.labels(key, "failed").inc()
                raise
            self.forget(key)
            if delivered == _NODES_AT_ONCE:  # a long backlog must not look like a hang
                self.enqueue(key)
                return

    def _deliver(self, receiver: Receiver, node: str) -> bool:
        """Delivers a node's entries. Says whether any was left, as the cache may be behind."""
        if (found := self._api.find(f"{HISTORIES}/{node}")) is None:
            return False
        history = open_history(found)[0]
        done = before = history.delivered.get(receiver.name, history.last)
        try:
            for entry in entries_for(receiver.states, history.entries):
                if entry.n <= before:
                    continue
                content_type, body = payload(receiver, node, found["metadata"]["uid"], entry)
                taken = self._api.now() < entry.at + DAY and self._post(receiver, content_type, body)
                self._outcomes.labels(receiver.name, "delivered" if taken else "dropped").inc()
                done = entry.n
            done = history.last
        finally:
            if done != before:
                self._api.patch(f"{HISTORIES}/{node}", {"spec": {"delivered": {receiver.name: done}}})
        return done != before

    def _post(self, receiver: Receiver, content_type: str, body: Json) -> bool:
        """Says whether it was taken. It raises if another try may help."""
        url, authorization = _secret(receiver, "url") or receiver.url, _secret(receiver, "authorization")
        if not (url and self._leading()):
            raise ApiError(
                0, "this controller no longer leads" if url else "its Secret is missing, or has no url"
            )
        headers = {"Content-Type": content_type} | ({"Authorization": authorization} if authorization else {})
        answer = post(url, json.dumps(body), headers, timeout=_TIMEOUT)
        if answer.status >= 300 and answer.status not in _MALFORMED:
            raise ApiError(answer.status, f"it answered with HTTP {answer.status}", retry_after(answer))
        return answer.status < 300


def _secret(receiver: Receiver, key: str) -> str:
    """It is read each time, so that a new value needs no restart."""
    with suppress(OSError):
        return (SECRETS / receiver.name / key).read_text().strip() if receiver.secret else ""
    return ""
