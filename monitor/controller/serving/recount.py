"""Makes Kubernetes recount a PodDisruptionBudget after a replica has left it.

When a pod changes, Kubernetes updates only the budget that selects the pod after the change. So a budget goes
on counting a replica whose label has become "false", and lets one healthy replica too many be evicted. Any
change to a pod that is still in the budget corrects the count, so gpugate annotates one such pod.
"""

from collections.abc import Iterable

from gpugate.api import names
from gpugate.api.serving import ServingStatus
from gpugate.kube.client import Api, namespaced
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import Pod
from monitor.controller.serving.guards import pods_left_in_budgets


class Recounts:
    """Asks for one recount each time that a replica leaves. A new leader asks again, which is harmless."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._done: dict[str, set[tuple[str, float]]] = {}  # by node: a replica's uid and its fault's start

    def ask_for(self, node: str, out: Iterable[tuple[Pod, ServingStatus]]) -> None:
        """Takes all the node's replicas that are out. If it raises ApiError, the next call tries again."""
        left = {(pod.uid, status.since): pod for pod, status in out}
        for uid, since in left.keys() - self._done.get(node, set()):
            self._annotate_others(left[uid, since], since)
        if left:
            self._done[node] = set(left)
        else:
            self._done.pop(node, None)

    def _annotate_others(self, pod: Pod, since: float) -> None:
        live = self._api.find(namespaced(pod.namespace, "pods", pod.name))
        change = {"annotations": {names.REPLICA_LEFT_ANNOTATION: f"{pod.name} at {timestamp(since)}"}}
        for other in pods_left_in_budgets(self._api, live) if live else ():
            path = namespaced(pod.namespace, "pods", other["metadata"]["name"])
            self._api.patch(f"{path}/status", {"metadata": change})
