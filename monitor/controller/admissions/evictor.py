"""Evicts the pods that are stuck on a check's image, or were admitted without checks, before they start."""

import logging
from collections import deque
from collections.abc import Iterable

from gpugate.api.explanations import EventFacts
from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, NAMESPACES, NODES, ApiError
from gpugate.kube.events import pod_reference
from gpugate.kube.pods import check_containers
from monitor.controller.admissions.problem_pods import ProblemPod, ProblemPods
from monitor.controller.cache.read_nodes import read_gpunode, read_node
from monitor.controller.cache.read_pods import read_drain_policy, read_pod
from monitor.controller.events import Event, RecordEvent
from monitor.controller.node.eviction import Circumstances, Evict, Evictor, Grounds
from monitor.controller.pauses import fleet_state
from monitor.controller.reconciler import ControllerContext, Reconciler

log = logging.getLogger(__name__)

# In seconds. An unchecked pod is evicted after `_UNCHECKED_AFTER`. While the webhook is down, each
# replacement is unchecked too. So a workload's pods are evicted only in short rounds, with a long interval
# between rounds.
_UNCHECKED_AFTER, _ROUND_LENGTH, _ROUND_INTERVAL = 10.0, 5.0, 600.0
_NO_ROOM_PAUSE = 5.0  # seconds to wait when the limit on evictions per minute is reached


class WaitingPods(Reconciler[ProblemPod]):
    name = "waiting pods"
    longest_pause = _ROUND_INTERVAL

    def __init__(
        self, context: ControllerContext, problem_pods: ProblemPods, record_event: RecordEvent
    ) -> None:
        super().__init__(context)
        self._record_event = record_event
        self._problem_pods = problem_pods
        self._evictor = Evictor(context.api, context.settings, context.leading)
        self._evicted: deque[str] = deque(maxlen=256)  # the uids of the latest evicted pods
        self._rounds: dict[str, float] = {}  # by the workload's uid, when its latest round began
        problem_pods.listeners.append(self._on_problem)

    def initial_keys(self) -> Iterable[ProblemPod]:
        return filter(_waits, self._problem_pods.all())

    def _on_problem(self, key: str, old: ProblemPod | None, new: ProblemPod | None) -> None:
        if new and _waits(new):
            self.enqueue(new)

    def reconcile(self, key: ProblemPod) -> None:
        """Evicts a pod that has waited for long enough."""
        if (since := self._problem_pods.since(key)) is None:
            return
        now = self._api.now()
        due = since + (self._settings.injection.suspension.after if key.stuck else _UNCHECKED_AFTER)
        if now < due:
            self.enqueue_after(key, due - now)
        elif not self._evictor.has_room():
            self.enqueue_after(key, _NO_ROOM_PAUSE)
        elif (found := self._problem_pods.live_pod(key)) and not _has_begun(found):
            self._consider(found, now, for_image=key.stuck is not None)
            self.enqueue_after(key, _ROUND_INTERVAL)

    def has_evicted(self, uid: str) -> bool:
        return uid in self._evicted

    def _consider(self, found: Json, now: float, *, for_image: bool) -> None:
        """Evicts a waiting pod if the eviction policy allows it, and tells the pod's owner."""
        self._rounds = {uid: at for uid, at in self._rounds.items() if now < at + _ROUND_INTERVAL}
        # `read_pod` drops a pod that has no node, so a pod that is not yet scheduled gets a placeholder.
        pod = read_pod(
            found | {"spec": {"nodeName": "none"} | found["spec"]}, self._settings, self._namespace
        )
        if pod is None or (not for_image and now > self._rounds.get(pod.workload, now) + _ROUND_LENGTH):
            return
        why = (
            "it held GPUs while a check's image could not be pulled or run"
            if for_image
            else "it had no checks"
        )
        eviction = Evict(pod, Grounds.ADMISSION, why)
        self._evicted.append(pod.uid)  # first, as the informer may see the pod go before the call returns
        evicted = False
        try:
            evicted = self._evictor.evict(eviction, self._circumstances(found))
        except ApiError as error:
            # A disruption budget's refusal has no Retry-After. It is not retried, because the retries would
            # use up the limit on evictions.
            if error.retry_after or not error.status:
                raise
            log.warning("a waiting pod was not evicted", extra={"pod": pod.name, "error": str(error)})
        finally:
            if not evicted:
                self._evicted.remove(pod.uid)
        if not evicted:
            return
        if not for_image:
            self._rounds.setdefault(pod.workload, now)
        message = f"Pod {pod.name} was evicted before it started, as {why}."
        about = pod_reference(pod.namespace, pod.name, pod.uid)
        self._record_event(Event(about, eviction.event_reason, message, facts=EventFacts(pod=pod.name)))

    def _circumstances(self, pod: Json) -> Circumstances:
        """Reads the mode, the pauses and the drain annotations for a pod from the API server."""
        api, settings, namespace = self._api, self._settings, pod["metadata"]["namespace"]
        name, own = pod["spec"].get("nodeName"), settings.injection.namespaces.get(namespace)
        node = read_node(found, settings) if name and (found := api.find(f"{NODES}/{name}")) else None
        record = read_gpunode(found) if name and (found := api.find(f"{GPUNODES}/{name}")) else None
        mode = settings.mode_of(node.pool) if node else settings.mode_for(pod["spec"].get("nodeSelector", {}))
        return Circumstances(
            mode=(own and own.mode) or mode,
            managed=node is None or node.managed,
            paused=bool((record and record.pause) or fleet_state(api, self._namespace).pause),
            namespace_policy=read_drain_policy(api.find(f"{NAMESPACES}/{namespace}") or {}),
        )


def _waits(problem: ProblemPod) -> bool:
    """Says whether a pod may be evicted: it has no checks, or is stuck on an image from the settings."""
    return problem.stuck is None or problem.stuck.lacks_known_image


def _has_begun(pod: Json) -> bool:
    """Says whether any of the pod's own containers has started.

    Such a pod is not evicted, since an init container may already have done work, such as fetching a model.
    """
    checks, statuses = check_containers(pod), pod["status"].get("initContainerStatuses", ())
    own = (status for status in statuses if status.get("name") not in checks)
    return pod["status"].get("phase") != "Pending" or any(status.get("containerID") for status in own)
