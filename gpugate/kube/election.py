"""Leader election on a Lease. Unlike the `kubernetes` package's, every call has a time-out."""

import logging
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from pydantic import ValidationError

from gpugate.api import names
from gpugate.api.record import Json, Record
from gpugate.kube.client import Api, ApiError, namespaced, with_retries
from gpugate.kube.events import epoch
from gpugate.kube.informer import STALE_AFTER
from gpugate.kube.pods import annotations_of

log = logging.getLogger(__name__)

# The annotation in which the leader reports to `gpugate status` and `doctor`. The election does not use it.
_REPORT = f"{names.GROUP}/leader-report"
# An earlier release stored this duration, 68 years, in the Lease, and kept the real one in this annotation.
_STORED_DURATION, _STORED_TERM = 2**31 - 1, f"{names.GROUP}/term"
# In seconds: how often a standby looks at the Lease, and how much longer a standby that is not prepared to
# lead waits before it takes a free Lease.
_POLL_INTERVAL, _HEAD_START = 0.5, 3.0


class Term(Record):
    """What the Lease says about its leader: who it is, for how long, and what it reports."""

    holder: str = ""  # the leader's identity; empty if there is no leader
    seconds: float = 0  # how long a renewal is valid; 0 once the leader has resigned
    renewed: float = 0  # when the Lease was last renewed, in epoch seconds
    release: str = ""  # the leader's version of gpugate
    problems: tuple[str, ...] = ()  # what keeps the leader from seeing or acting
    listing: tuple[str, ...] = ()  # the resources that the leader has yet to list, after a cold start
    set_aside: tuple[str, ...] = ()  # the first few objects that the leader cannot handle, and why

    @property
    def pod(self) -> str:
        """The name of the leader's pod."""
        return self.holder.partition("_")[0]


def read_term(lease: Json) -> Term:
    """Returns who holds the Lease, for how long, and what that leader reports."""
    spec = lease.get("spec", {})
    holder = spec.get("holderIdentity", "")
    seconds = spec.get("leaseDurationSeconds", 0) if holder else 0
    if seconds == _STORED_DURATION and (stored := _annotated(lease, _STORED_TERM, holder)):
        return stored
    renewed = epoch(spec["renewTime"]) if "renewTime" in spec else 0
    report = _annotated(lease, _REPORT, holder) or Term()
    return report.replace(holder=holder, seconds=seconds, renewed=renewed)


def _annotated(lease: Json, key: str, holder: str) -> Term | None:
    """Returns the Term in an annotation, unless it cannot be read or an earlier leader left it there."""
    try:
        term = Term.model_validate_json(annotations_of(lease).get(key, ""))
    except ValidationError:
        return None
    return term if term.holder == holder else None


class Election:
    """One candidate's part in the election.

    No two clocks are compared: a Lease has expired once a candidate has seen it unchanged for its duration.
    The leader stops after two thirds of that time with no renewal, so it has stopped before another starts.
    """

    def __init__(self, api: Api, namespace: str, name: str, *, duration: float) -> None:
        self._api, self._name, self._duration = api, name, duration
        self._leases = namespaced(namespace, "leases", group="coordination.k8s.io/v1")
        self._path = f"{self._leases}/{name}"
        self._leads_until = -math.inf
        self._not_before = -math.inf  # no call before this time, as Retry-After has asked
        self._seen, self._seen_at = "", 0.0  # the Lease's resourceVersion, and when it was first seen
        self._error, self._tolerated_until = "it has not answered yet", -math.inf
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.interval = duration / 7.5  # seconds between renewals
        self.news: Callable[[], Term] = Term  # returns the report to write with each renewal

    def leading(self) -> bool:
        """Says whether this process is the leader now."""
        return time.monotonic() < self._leads_until

    @property
    def problem(self) -> str | None:
        """Why the Lease cannot be reached, once that has lasted long enough to matter."""
        failing = self._error and time.monotonic() >= self._tolerated_until
        return f"the Lease cannot be reached: {self._error}" if failing else None

    def acquire(self, stop: threading.Event, *, is_prepared: Callable[[], bool] = lambda: True) -> bool:
        """Waits until this process leads, or returns False once `stop` is set.

        While `is_prepared` returns False, this process gives other candidates a head start.
        """
        while not self._try(self._duration / 3, defer=0 if is_prepared() else _HEAD_START):
            if stop.wait(max(min(self.interval / 2, _POLL_INTERVAL), self._not_before - time.monotonic())):
                return False
        return True

    def renew(self) -> bool:
        """Renews the Lease.

        Call it every `interval`. Once it returns False, the process must not act again.
        """
        deadline = self._leads_until
        if self.leading() and time.monotonic() >= self._not_before:
            self._try(max(0.05, min(self._duration / 3, deadline - time.monotonic())))
        if time.monotonic() >= deadline:  # even if a late renewal got through: work has stopped by now
            self._leads_until = -math.inf
        return self.leading()

    def resign(self) -> None:
        """Gives up the Lease, so that a standby can take over at once."""
        self._leads_until = -math.inf
        deadline = time.monotonic() + self._duration / 3
        try:
            with_retries(
                self._vacate, when=lambda e: e.throttled and time.monotonic() + e.retry_after < deadline
            )
        except ApiError as error:
            log.warning("lease not given up", extra={"error": str(error)})

    def _vacate(self) -> None:
        lease = self._api.get(self._path, timeout=self.interval)
        if read_term(lease).holder == self.identity:
            self._api.replace(self._path, _vacated(lease), timeout=self.interval)
            log.info("gave up the Lease")

    def _try(self, timeout: float, *, defer: float = 0) -> bool:
        """Tries once to take or renew the Lease, and says whether this process now leads."""
        began, won = time.monotonic(), True
        try:
            lease = self._api.find(self._path, timeout=timeout)
            if lease is None:
                blank = {"metadata": {"name": self._name}, "spec": {}}
                self._api.create(self._leases, self._claimed(blank), timeout=timeout)
            elif not self._is_free(lease, defer):
                won = False
            else:
                self._api.replace(self._path, self._claimed(lease), timeout=timeout)
                if (earlier := read_term(lease).holder) not in ("", self.identity):
                    log.warning("took over a Lease that was no longer renewed", extra={"holder": earlier})
        except ApiError as error:
            self._not_before = time.monotonic() + error.retry_after
            if error.status != 409:
                log.warning("lease not written", extra={"error": str(error)})
                self._error = str(error)
                if error.denied:
                    self._tolerated_until = -math.inf
            return False
        self._error, self._tolerated_until = "", time.monotonic() + STALE_AFTER
        self._leads_until = began + self._duration * 2 / 3 if won else -math.inf
        return won

    def _is_free(self, lease: Json, defer: float) -> bool:
        """Says whether the Lease is this process's own, or has expired at least `defer` seconds ago."""
        term, version = read_term(lease), lease["metadata"]["resourceVersion"]
        if version != self._seen:
            self._seen, self._seen_at = version, time.monotonic()
        seconds = self._duration if term.seconds == _STORED_DURATION else term.seconds
        return term.holder == self.identity or time.monotonic() - self._seen_at >= seconds + defer

    def _claimed(self, lease: Json) -> Json:
        """Returns the Lease with this process as its holder, and with its latest report."""
        now = self._api.now() + self._api.clock_lag()  # `gpugate status` compares it with the server's time
        stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease["spec"] | {"renewTime": stamp, "leaseDurationSeconds": math.ceil(self._duration)}
        if spec.get("holderIdentity") != self.identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self.identity, "acquireTime": stamp, "leaseTransitions": transitions}
        report = self.news().replace(holder=self.identity)
        annotations = annotations_of(lease) | {_REPORT: report.model_dump_json(exclude_defaults=True)}
        annotations.pop(_STORED_TERM, None)
        return lease | {"metadata": lease["metadata"] | {"annotations": annotations}, "spec": spec}


def _vacated(lease: Json) -> Json:
    """Returns the Lease with no holder, as client-go leaves one."""
    return lease | {"spec": lease["spec"] | {"holderIdentity": "", "leaseDurationSeconds": 1}}
