"""Records the controller's Events on a separate worker, so that a slow or refused Event delays nothing."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cachetools import TTLCache

from gpugate.api.explanations import EventFacts
from gpugate.api.record import Json
from gpugate.kube.client import Api, ApiError
from gpugate.kube.events import create_event, record_event
from monitor.controller.cache.snapshot import Pod
from monitor.controller.event_targets import event_targets
from monitor.controller.reconciler import ControllerContext, Reconciler

log = logging.getLogger(__name__)

COMPONENT = "gpugate-controller"
# The most Events that may wait, the most rate limits that are tracked, and the seconds of retries.
_MAX_BACKLOG, _MAX_REMEMBERED, _MAX_AGE = 10_000, 10_000, 600.0
# An object gets this many rate-limited Events of one reason. Its count expires after this many seconds.
_MAX_PER_OWNER, _RATE_WINDOW = 5, 60.0


@dataclass(frozen=True, eq=False)
class Event:
    about: Json | Pod  # an ObjectReference; or a pod, whose top-level owner then gets the Event too
    reason: str
    message: str
    warning: bool = True
    rate_limited: bool = False  # if set, an owner with hundreds of pods gets only the first few such Events
    at: float = 0  # when it was queued
    facts: EventFacts | None = None  # for `gpugate why`; `facts_with_pod` adds the pod's own facts

    def annotations(self) -> dict[str, str] | None:
        facts = self.facts_with_pod()
        return facts.annotations() if facts else None

    def facts_with_pod(self) -> EventFacts | None:
        """Returns the Event's facts. If the Event is about a pod, the pod's name, node and rank are added."""
        if not isinstance(pod := self.about, Pod):
            return self.facts
        rank = int(pod.rank) if pod.rank else None
        return (self.facts or EventFacts()).replace(
            pod=pod.name, node=pod.node, rank=rank, needs_gang=pod.needs_gang
        )

    def __str__(self) -> str:
        return self.reason


RecordEvent = Callable[[Event], None]


def record_at_once(api: Api, event: Event) -> None:
    """Records an Event with no retry. This is for the CLI's commands, which have no work queue."""
    targets = event_targets(api, event.about) if isinstance(event.about, Pod) else [event.about]
    for about in targets:
        record_event(
            api,
            about,
            reason=event.reason,
            message=event.message,
            component=COMPONENT,
            warning=event.warning,
            annotations=event.annotations(),
        )


class EventRecorder(Reconciler[Event]):
    """Creates Events, and retries each for ten minutes. Events that still wait at shutdown are lost."""

    name = "events"
    # Only a leader records Events, but a new leader's first Events must not be dropped.
    runs_in_standby = True

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        # The number of recent rate-limited Events, by the object's uid and the reason.
        self._recent: TTLCache[tuple[str, str], int] = TTLCache(_MAX_REMEMBERED, _RATE_WINDOW)

    def needs(self) -> Sequence[threading.Event]:
        return ()

    def record(self, event: Event) -> None:
        if len(self.lane.wanted) + len(self.lane.due) < _MAX_BACKLOG:
            self.enqueue(replace(event, at=self._api.now()))

    def reconcile(self, key: Event) -> None:
        """Creates an Event. After a transient error it is retried, until it is too old."""
        try:
            if isinstance(key.about, Pod):
                self._address(key, key.about)
            else:
                create_event(
                    self._api,
                    key.about,
                    reason=key.reason,
                    message=key.message,
                    component=COMPONENT,
                    warning=key.warning,
                    at=key.at,
                    annotations=key.annotations(),
                )
        except Exception as error:
            if isinstance(error, ApiError) and error.transient and self._api.now() < key.at + _MAX_AGE:
                raise
            log.warning("event not recorded", extra={"reason": key.reason, "error": str(error)})

    def _address(self, event: Event, pod: Pod) -> None:
        """Queues one copy of the Event for the pod and one for its owner, so each is retried by itself."""
        for about in event_targets(self._api, pod):
            if event.rate_limited:
                if (count := self._recent.get((about["uid"], event.reason), 0)) >= _MAX_PER_OWNER:
                    continue
                self._recent[about["uid"], event.reason] = count + 1
            self.enqueue(replace(event, about=about, facts=event.facts_with_pod()))
