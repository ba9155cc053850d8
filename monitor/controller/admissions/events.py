"""Records one Event for each pod that was admitted without checks, or whose check cannot start.

Each such pod is also counted once in a metric. The Event shows that the pod has been counted.
"""

import logging
from collections.abc import Iterable

from gpugate.kube.client import ApiError, namespaced
from gpugate.kube.events import create_event, pod_reference
from monitor.controller.admissions.metrics import Metrics
from monitor.controller.admissions.problem_pods import RECENT, ProblemPod, ProblemPods
from monitor.controller.events import COMPONENT
from monitor.controller.reconciler import ControllerContext, Reconciler

log = logging.getLogger(__name__)


class AdmissionEvents(Reconciler[ProblemPod]):
    name = "admissions"

    def __init__(self, context: ControllerContext, problem_pods: ProblemPods, metrics: Metrics) -> None:
        super().__init__(context)
        self._problem_pods, self._metrics = problem_pods, metrics
        problem_pods.listeners.append(self._on_problem)

    def initial_keys(self) -> Iterable[ProblemPod]:
        start = self._api.now() - RECENT
        return [problem for problem in self._problem_pods.all() if problem.stuck or problem.created > start]

    def _on_problem(self, key: str, old: ProblemPod | None, new: ProblemPod | None) -> None:
        if new:
            self.enqueue(new)

    def reconcile(self, key: ProblemPod) -> None:
        """Records the pod's Event and counts the pod, unless the pod already has that Event."""
        if key.by_claims and not self._problem_pods.live_pod(key):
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
            self._create_event(key, reason, message)
            log.warning(message, extra={"pod": str(key)})
            counter.inc()

    def _create_event(self, pod: ProblemPod, reason: str, message: str) -> None:
        """Creates a Warning Event on the pod. Only a transient error is raised, and so retried."""
        about, now = pod_reference(pod.namespace, pod.name, pod.uid), self._api.now()
        try:
            create_event(
                self._api, about, reason=reason, message=message, component=COMPONENT, warning=True, at=now
            )
        except ApiError as error:
            if error.transient:
                raise
            log.warning("an Event was refused", extra={"pod": str(pod), "error": str(error)})

    def _has_event(self, pod: ProblemPod, reason: str) -> bool:
        """Says whether the API server has an Event with this reason for the pod."""
        selector = {"fieldSelector": f"involvedObject.uid={pod.uid},reason={reason}"}
        try:
            return bool(self._api.get(namespaced(pod.namespace, "events"), selector)["items"])
        except ApiError as error:
            if error.transient:
                raise
            return False  # it is better to count a pod twice than never
