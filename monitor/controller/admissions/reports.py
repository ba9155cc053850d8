"""Gives each pod that got in unchecked, or whose check cannot start, one Event, and counts it once."""

import logging
from collections.abc import Iterable

from gpugate.kube.client import ApiError, namespaced
from gpugate.kube.events import pod_reference, record_event
from monitor.controller.admissions.metrics import Metrics
from monitor.controller.admissions.sightings import RECENT, Sighting, Sightings
from monitor.controller.reconciler import Reconciler, Shared
from monitor.controller.stream import COMPONENT

log = logging.getLogger(__name__)


class Reports(Reconciler[Sighting]):
    name = "admissions"

    def __init__(self, shared: Shared, sightings: Sightings, metrics: Metrics) -> None:
        super().__init__(shared)
        self._sightings, self._metrics = sightings, metrics
        sightings.listeners.append(self._on_sighting)

    def initial_keys(self) -> Iterable[Sighting]:
        start = self._api.now() - RECENT
        return [sighting for sighting in self._sightings.all() if sighting.stuck or sighting.created > start]

    def _on_sighting(self, key: str, old: Sighting | None, new: Sighting | None) -> None:
        if new:
            self.enqueue(new)

    def reconcile(self, key: Sighting) -> None:
        if key.by_claims and not self._sightings.live_pod(key):
            return
        if stuck := key.stuck:
            reason = "CheckCannotStart"
            counter = self._metrics.start_failures.labels(
                stuck.check, "image" if stuck.for_image else "container"
            )
            cause = (
                "its image cannot be pulled or run" if stuck.for_image else "its container cannot be created"
            )
            message = (
                f"The check {stuck.check} cannot start: {cause}. This says nothing about the node's GPUs."
            )
        else:
            reason, counter = "AdmittedUnchecked", self._metrics.unchecked
            message = "Its GPUs are not checked: gpugate's webhook did not answer, or could not read a claim."
        if not self._has_event(key, reason):
            log.warning(message, extra={"pod": str(key)})
            counter.inc()
            about = pod_reference(key.namespace, key.name, key.uid)
            record_event(self._api, about, reason=reason, message=message, component=COMPONENT)

    def _has_event(self, pod: Sighting, reason: str) -> bool:
        selector = {"fieldSelector": f"involvedObject.uid={pod.uid},reason={reason}"}
        try:
            return bool(self._api.get(namespaced(pod.namespace, "events"), selector)["items"])
        except ApiError as error:
            if error.transient:
                raise
            return False  # it is better to count a pod twice than never
