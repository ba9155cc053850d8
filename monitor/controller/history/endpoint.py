"""Posts messages to one receiver of notifications, and counts the outcomes."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from prometheus_client import Counter, Gauge

from gpugate.api.record import Json
from gpugate.config.history import Receiver
from gpugate.kube.client import ApiError, retry_after
from monitor.controller.history.post import post

SECRETS = Path("/etc/gpugate-receivers")
_TIMEOUT = 10.0  # seconds
_MALFORMED = (400, 413, 422)  # with these statuses the receiver rejects the message itself, so no retry helps
_CONTENT_TYPES = {"cloudevents": "application/cloudevents+json", "slack": "application/json"}


class Endpoint:
    def __init__(
        self, receiver: Receiver, leading: Callable[[], bool], backlog: Gauge, outcomes: Counter
    ) -> None:
        self.receiver, self._leading = receiver, leading
        self._backlog, self._outcomes = backlog, outcomes

    def export_metrics(self, count_backlog: Callable[[], int]) -> None:
        """Creates the receiver's metrics. Only the leader calls this."""
        self._backlog.labels(self.receiver.name).set_function(count_backlog)
        for outcome in ("delivered", "failed", "dropped"):
            self._outcomes.labels(self.receiver.name, outcome)

    def send(self, body: Json, *, expired: bool = False) -> None:
        """Posts a message, and raises an error if a retry may help.

        A message is dropped if it has `expired`, or if the receiver rejects it as malformed.
        """
        outcome = "failed"
        try:
            outcome = "delivered" if not expired and self._post(body) else "dropped"
        finally:
            self._outcomes.labels(self.receiver.name, outcome).inc()

    def _post(self, body: Json) -> bool:
        """Posts a message, and says whether it was accepted. Raises an error if a retry may help."""
        url, authorization = self._secret("url") or self.receiver.url, self._secret("authorization")
        if not url:
            raise ApiError(0, "its Secret is missing, or has no url")
        if not self._leading():
            raise ApiError(0, "this controller no longer leads")
        headers = {"Content-Type": _CONTENT_TYPES[self.receiver.format]}
        if authorization:
            headers["Authorization"] = authorization
        answer = post(url, json.dumps(body), headers, timeout=_TIMEOUT)
        if answer.status >= 300 and answer.status not in _MALFORMED:
            raise ApiError(answer.status, f"it answered with HTTP {answer.status}", retry_after(answer))
        return answer.status < 300

    def _secret(self, key: str) -> str:
        """Returns one key of the receiver's Secret. It is read each time, so a change needs no restart."""
        with suppress(OSError):
            return (SECRETS / self.receiver.name / key).read_text().strip() if self.receiver.secret else ""
        return ""
