"""Finds the pods that wait for a check's image, or that got in unchecked, and has them evicted."""

from collections import deque
from collections.abc import Iterable

from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, NAMESPACES, NODES
from gpugate.kube.events import pod_reference, record_event
from gpugate.kube.pods import check_containers
from monitor.controller.admissions.sightings import Sighting, Sightings
from monitor.controller.cache.read_nodes import read_gpunode, read_node
from monitor.controller.cache.read_pods import read_drain_policy, read_pod
from monitor.controller.node.eviction import Circumstances, Evict, Evictor, Grounds
from monitor.controller.orders import fleet_state
from monitor.controller.reconciler import Reconciler, Shared
from monitor.controller.stream import COMPONENT

# While the webhook is down, each replacement is unchecked too. So a workload loses its pods in rounds.
_UNCHECKED_AFTER, _ROUND, _BETWEEN_ROUNDS = 10.0, 5.0, 600.0
_NO_ROOM_PAUSE = 5.0


class WaitingPods(Reconciler[Sighting]):
    name = "waiting pods"
    longest_pause = _BETWEEN_ROUNDS

    def __init__(self, shared: Shared, sightings: Sightings) -> None:
        super().__init__(shared)
        self._sightings, self._evictor = sightings, Evictor(shared.api, shared.settings, shared.leading)
        self._evicted: deque[str] = deque(maxlen=256)
        self._rounds: dict[str, float] = {}  # by the owner's uid, when its latest round began
        sightings.listeners.append(self._on_sighting)

    def initial_keys(self) -> Iterable[Sighting]:
        return filter(_waits, self._sightings.all())

    def _on_sighting(self, key: str, old: Sighting | None, new: Sighting | None) -> None:
        if new and _waits(new):
            self.enqueue(new)

    def reconcile(self, key: Sighting) -> None:
        """Evicts a pod that has waited for long enough."""
        if (since := self._sightings.since(key)) is None:
            return
        now = self._api.now()
        due = since + (self._settings.injection.suspension.after if key.stuck else _UNCHECKED_AFTER)
        if now < due:
            self.enqueue_after(key, due - now)
        elif not self._evictor.has_room():
            self.enqueue_after(key, _NO_ROOM_PAUSE)
        elif (found := self._sightings.live_pod(key)) and not _has_begun(found):
            self._consider(found, now, for_image=key.stuck is not None)
            self.enqueue_after(key, _BETWEEN_ROUNDS)

    def has_evicted(self, uid: str) -> bool:
        return uid in self._evicted

    def _consider(self, found: Json, now: float, *, for_image: bool) -> None:
        self._rounds = {uid: at for uid, at in self._rounds.items() if now < at + _BETWEEN_ROUNDS}
        # The pod may have no node yet, which `read_pod` takes for one that no decision depends on.
        pod = read_pod(
            found | {"spec": {"nodeName": "none"} | found["spec"]}, self._settings, self._namespace
        )
        if pod is None or (not for_image and now > self._rounds.get(pod.workload, now) + _ROUND):
            return
        why = (
            "it held GPUs while a check's image could not be pulled or run"
            if for_image
            else "it had no checks"
        )
        eviction = Evict(pod, Grounds.ADMISSION, why)
        self._evicted.append(pod.uid)  # first, as the informer may see the pod go before the call returns
        if not self._evictor.evict(eviction, self._circumstances(found)):
            self._evicted.remove(pod.uid)
            return
        if not for_image:
            self._rounds.setdefault(pod.workload, now)
        record_event(
            self._api,
            pod_reference(pod.namespace, pod.name, pod.uid),
            reason=eviction.event_reason,
            message=f"Pod {pod.name} was evicted before it started, as {why}.",
            component=COMPONENT,
        )

    def _circumstances(self, pod: Json) -> Circumstances:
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


def _waits(sighting: Sighting) -> bool:
    return sighting.stuck is None or sighting.stuck.lacks_known_image


def _has_begun(pod: Json) -> bool:
    """Says whether any of the pod's own containers has started. One may have fetched a model."""
    checks, statuses = check_containers(pod), pod["status"].get("initContainerStatuses", ())
    own = (status for status in statuses if status.get("name") not in checks)
    return pod["status"].get("phase") != "Pending" or any(status.get("containerID") for status in own)
