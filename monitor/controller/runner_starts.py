"""Tells the pods on a node that the node's runner is still starting, so that their checks wait for it.

The runner is gpugate's pod on each GPU node that runs the checks for other pods. A check's container cannot
tell a runner that is pulling its image from a runner that will never come. The controller can tell, from the
runner's pod.

Each deadline counts from an event of the runner's pod, and not from the arrival of the waiting pod. So a
runner that never starts delays only the pods that arrive in its first minutes.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpugate.api.record import Json
from gpugate.checking.channel import MAX_RUNNER_START_SECONDS, RUNNER_EXPECTED_ANNOTATION
from gpugate.kube.events import epoch, timestamp
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.by_node import ByNode
from monitor.controller.cache.snapshot import Pod
from monitor.controller.reconciler import ControllerContext, Reconciler, for_each
from monitor.controller.statuses import patch_pod_status

_RUNNER_LABELS = {"app.kubernetes.io/name": "gpugate", "app.kubernetes.io/component": "runner"}
# A new node's first pulls are often throttled. This leaves time for the kubelet to try three more times.
_PULL_RETRY_SECONDS = 120.0
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
_PROCESS_START_SECONDS = 60.0
_STATUS_LAG = 5.0  # seconds; the kubelet may mark a pod as not ready just after its container has restarted
# The reason that the runtime gives for the end of a container that was running when its node went down.
_ENDED_BY_REBOOT = "Unknown"


class Runner(NamedTuple):
    node: str
    ready: bool
    expected_until: float  # until when pods should wait for the runner; 0 if it is not starting


def read_runner(pod: Json) -> Runner | None:
    """Reads a runner's pod. Returns None if the pod has no node yet or is being deleted."""
    node = pod["spec"].get("nodeName")
    if not node or "deletionTimestamp" in pod["metadata"]:
        return None
    if pod.get("status", {}).get("phase") in ("Failed", "Succeeded"):  # for example, the kubelet refused it
        return Runner(node, ready=False, expected_until=0)
    status: Json = next(iter(pod.get("status", {}).get("containerStatuses", ())), {})
    if status.get("ready"):
        return Runner(node, ready=True, expected_until=0)
    if _has_been_ready(pod, status):
        return Runner(node, ready=False, expected_until=0)
    created = epoch(pod["metadata"]["creationTimestamp"])
    return Runner(node, ready=False, expected_until=_expected_until(status, created))


def _has_been_ready(pod: Json, container_status: Json) -> bool:
    """Says whether an unready runner has been ready since its process began. Such a runner hangs."""
    running = container_status.get("state", {}).get("running")
    conditions = pod.get("status", {}).get("conditions", ())
    changed = (epoch(c.get("lastTransitionTime")) for c in conditions if c["type"] == "Ready")
    return running is not None and max(changed, default=0) > epoch(running.get("startedAt")) + _STATUS_LAG


def _expected_until(container_status: Json, created: float) -> float:
    """Returns until when an unready runner counts as starting, or 0 if the runner is not starting."""
    state = container_status.get("state", {})
    if "running" in state:
        return epoch(state["running"].get("startedAt")) + _PROCESS_START_SECONDS
    if ended := state.get("terminated") or container_status.get("lastState", {}).get("terminated"):
        rebooted = ended.get("reason") == _ENDED_BY_REBOOT
        return epoch(ended.get("finishedAt")) + _PROCESS_START_SECONDS if rebooted else 0
    reason = state.get("waiting", {}).get("reason")
    if reason in _PULL_FAILURES:
        return created + _PULL_RETRY_SECONDS
    return (
        created + MAX_RUNNER_START_SECONDS if reason in (None, "ContainerCreating", "PodInitializing") else 0
    )


class RunnerStarts(Reconciler[str]):
    """Writes the runner's deadline into an annotation on each waiting pod. The keys are node names.

    A new leader does not know which pods an earlier leader has annotated. Such a pod stops waiting at its
    deadline.
    """

    name = "starting runners"
    workers = 4

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        self._by_node: ByNode[Runner] = ByNode(self._on_node)
        self._runners = context.cache.pods.add_store(self._read, self._by_node.update)
        self._written: dict[str, dict[str, str]] = {}  # the annotations written, by node and pod uid
        context.cache.on_node.append(self._on_node)

    def _read(self, pod: Json) -> Runner | None:
        metadata = pod["metadata"]
        if metadata["namespace"] != self._namespace:
            return None
        return read_runner(pod) if metadata.get("labels", {}).items() >= _RUNNER_LABELS.items() else None

    def _on_node(self, node: str, priority: Priority) -> None:
        if node in self._written or self._deadline(node):
            self.enqueue(node)

    def initial_keys(self) -> Iterable[str]:
        return {runner.node for runner in self._runners.snapshot().values() if runner.expected_until}

    def _deadline(self, node: str) -> float:
        """Returns until when the node's pods should wait for its runner, or 0 if they should not."""
        runners = self._by_node.on(node)
        if any(runner.ready for runner in runners):  # during an upgrade, the old runner still serves
            return 0
        deadline = max((runner.expected_until for runner in runners), default=0)
        return deadline if deadline > self._api.now() else 0

    def reconcile(self, key: str) -> None:
        """Annotates each unstarted pod with the runner's deadline, or clears it if there is no deadline."""
        written = self._written.setdefault(key, {})  # first, so that `_on_node` misses no later change
        deadline = self._deadline(key)
        wanted = timestamp(deadline) if deadline else ""
        pods = {pod.uid: pod for pod in self._cache.pods_on(key) if pod.unstarted and not pod.unchecked}

        def tell(pod: Pod) -> None:
            if written.get(pod.uid, "") != wanted:
                patch_pod_status(self._api, pod, annotations={RUNNER_EXPECTED_ANNOTATION: wanted})
                written[pod.uid] = wanted

        for_each(pods.values(), tell)
        if deadline:
            self._written[key] = {uid: written[uid] for uid in pods}
            self.enqueue_after(key, deadline - self._api.now())
        else:
            del self._written[key]
