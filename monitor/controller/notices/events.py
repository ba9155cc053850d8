"""Records the Events that go with the notices, apart from them, so that a slow one delays no condition."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import TTLCache

from gpugate.kube.events import record_event
from monitor.controller.audience import audience
from monitor.controller.cache.snapshot import Pod
from monitor.controller.reconciler import Reconciler, Shared
from monitor.controller.stream import COMPONENT

_MAX_BACKLOG, _MAX_REMEMBERED = 2000, 10_000
_PER_OWNER, _PER_SECONDS = 5, 60.0


class _Event(NamedTuple):
    pod: Pod
    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.pod.namespace}/{self.pod.name}"


class PodEvents(Reconciler[_Event]):
    """A pod gets each Event once. An owner with hundreds of pods gets the first few."""

    name = "pod events"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._recent: TTLCache[tuple[str, str], int] = TTLCache(_MAX_REMEMBERED, _PER_SECONDS)

    def needs(self) -> Sequence[threading.Event]:
        return ()

    def record(self, pod: Pod, reason: str, message: str) -> None:
        if len(self.lane.wanted) < _MAX_BACKLOG:
            self.enqueue(_Event(pod, reason, message))

    def reconcile(self, key: _Event) -> None:
        for about in audience(self._api, key.pod):
            if (count := self._recent.get((about["uid"], key.reason), 0)) < _PER_OWNER:
                self._recent[about["uid"], key.reason] = count + 1
                record_event(self._api, about, reason=key.reason, message=key.message, component=COMPONENT)
