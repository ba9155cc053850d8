"""Leader election on a Lease. Unlike the `kubernetes` package's, every call has a time-out."""

import logging
import math
import secrets
import socket
import threading
import time
from datetime import UTC, datetime

from gpugate.core.record import Json
from gpugate.kube.client import Api, ApiError, namespaced

log = logging.getLogger(__name__)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Election:
    """No two clocks are compared: a lease has lapsed when a candidate has seen it unchanged for its duration.

    The leader stops after two thirds of that time with no renewal, so it is done before another starts.
    """

    def __init__(self, api: Api, namespace: str, name: str, *, duration: float) -> None:
        self._api, self._name, self._duration = api, name, duration
        self._leases = namespaced(namespace, "leases", group="coordination.k8s.io/v1")
        self._path = f"{self._leases}/{name}"
        self._leads_until = -math.inf
        self._seen, self._seen_at = "", 0.0
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.interval = duration / 7.5
        self.reached_api = False

    def leading(self) -> bool:
        return time.monotonic() < self._leads_until

    def acquire(self, stop: threading.Event) -> bool:
        """Waits until this process leads, or returns False once `stop` is set."""
        while not self._try(self._duration / 3):
            if stop.wait(self.interval / 2):
                return False
        return True

    def renew(self) -> bool:
        """Call it every `interval`. Once it returns False, the process must not act again."""
        deadline = self._leads_until
        if self.leading():
            self._try(max(0.05, min(self._duration / 3, deadline - time.monotonic())))
        if time.monotonic() >= deadline:  # even if a late renewal got through: work has stopped by now
            self._leads_until = -math.inf
        return self.leading()

    def resign(self) -> None:
        """Lets a standby take over at once."""
        self._leads_until = -math.inf
        try:
            lease = self._api.get(self._path, timeout=self.interval)
            if lease["spec"].get("holderIdentity") == self.identity:
                lease["spec"]["holderIdentity"] = ""
                self._api.replace(self._path, lease, timeout=self.interval)
        except ApiError as error:
            log.warning("lease not given up", extra={"error": str(error)})

    def _try(self, timeout: float) -> bool:
        began = time.monotonic()
        try:
            lease = self._api.find(self._path, timeout=timeout)
            self.reached_api = True
            if lease is None:
                body = {"metadata": {"name": self._name}, "spec": self._claim({})}
                self._api.create(self._leases, body, timeout=timeout)
            elif self._is_free(lease):
                self._api.replace(self._path, {**lease, "spec": self._claim(lease["spec"])}, timeout=timeout)
            else:
                self._leads_until = -math.inf
                return False
        except ApiError as error:
            if error.status != 409:
                log.warning("lease not written", extra={"error": str(error)})
            return False
        self._leads_until = began + self._duration * 2 / 3
        return True

    def _is_free(self, lease: Json) -> bool:
        spec, version = lease["spec"], lease["metadata"]["resourceVersion"]
        if version != self._seen:
            self._seen, self._seen_at = version, time.monotonic()
        lapsed = time.monotonic() - self._seen_at > spec.get("leaseDurationSeconds", self._duration)
        return lapsed or spec.get("holderIdentity", "") in ("", self.identity)

    def _claim(self, spec: Json) -> Json:
        claim = {**spec, "renewTime": _now(), "leaseDurationSeconds": math.ceil(self._duration)}
        if spec.get("holderIdentity") != self.identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            claim |= {"holderIdentity": self.identity, "acquireTime": _now(), "leaseTransitions": transitions}
        return claim
