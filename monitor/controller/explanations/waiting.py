"""Annotates each Pending GPU pod that would fit on a node which gpugate holds, that is, taints or cordons.

`gpugate why` reads this annotation, the *mark*, to tell the pod's owner why the pod waits. The scheduler's
own message is not enough. It names no taint, and it counts tainted nodes that the pod would not fit anyway.
"""

import json
import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from gpugate.api.explanations import WAITS_ANNOTATION, waits_for_held_nodes
from gpugate.api.record import Json
from gpugate.kube.events import epoch
from gpugate.kube.pods import Amounts, gpu_requests
from gpugate.kube.scheduling import may_be_kept_off
from gpugate.kube.workqueue import Priority
from monitor.controller.explanations import held_nodes
from monitor.controller.explanations.held_nodes import HeldNode
from monitor.controller.reconciler import ControllerContext, Reconciler, for_each
from monitor.controller.statuses import patch_pod_status

_KEY = "pending pods"
# At most 30 writes every 3 s, so any number of waiting pods costs at most ten writes a second.
_INTERVAL, _MAX_WRITES = 3.0, 30


class _Waiting(NamedTuple):
    namespace: str
    name: str
    uid: str
    created: float
    marked: bool
    requirements: str  # as JSON, which the pods of a workload share; empty if no hold can be the cause


class WaitingForHeldNodes(Reconciler[str]):
    """Adds and removes the marks. It looks at all waiting pods together, under one key of the work queue."""

    name = "pending pods"

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        self._nodes = context.cache.nodes.add_store(held_nodes.read_held_node, self._on_change)
        self._pods = context.cache.pods.add_store(self._read_pod, self._on_change)
        # The held nodes with their free room, and the answers that were found for them.
        self._last_nodes: list[tuple[HeldNode, Amounts]] = []
        self._last_answers: dict[str, bool] = {}
        context.cache.on_node.append(self._on_node)

    def initial_keys(self) -> Iterable[str]:
        return [_KEY]

    def _on_change(self, key: str, old: object, new: object) -> None:
        self.enqueue_after(_KEY, _INTERVAL)

    def _on_node(self, name: str, priority: Priority) -> None:
        """Looks again when anything on a held node changes, because its pods decide its free room."""
        if self._nodes.get(name):
            self.enqueue_after(_KEY, _INTERVAL)

    def _read_pod(self, pod: Json) -> _Waiting | None:
        """Keeps a pod that has no node, if a hold may be the cause or the pod has the mark."""
        metadata, spec = pod["metadata"], pod["spec"]
        if (
            spec.get("nodeName")
            or "deletionTimestamp" in metadata
            or metadata["namespace"] == self._namespace
        ):
            return None
        requirements, marked = "", waits_for_held_nodes(pod)
        # A pod does not show what its claims ask for, so one that has its GPUs only by DRA is never marked.
        if may_be_kept_off(pod) and gpu_requests(spec, self._settings.resource_names):
            requirements = sys.intern(json.dumps(held_nodes.read_requirements(spec), default=float))
        if not (requirements or marked):
            return None
        created = epoch(metadata.get("creationTimestamp"))
        return _Waiting(
            metadata["namespace"], metadata["name"], metadata["uid"], created, marked, requirements
        )

    def reconcile(self, key: str) -> None:
        """Corrects the marks of a limited number of pods, and comes back for the rest."""
        pods = self._pods.snapshot().values()
        fits = self._which_would_fit({pod.requirements for pod in pods})
        # A false mark is worse than a missing one, so marks are taken back first.
        wrong = [pod for pod in pods if pod.marked != fits[pod.requirements]]
        wrong.sort(key=lambda pod: (not pod.marked, pod.created))
        if len(wrong) > _MAX_WRITES:
            self.enqueue_after(key, _INTERVAL)
        for_each(wrong[:_MAX_WRITES], self._flip_mark)

    def _which_would_fit(self, all_requirements: set[str]) -> dict[str, bool]:
        """Says for each set of requirements whether a held node meets it.

        An answer is reused until a held node or its free room changes.
        """
        held = self._nodes.snapshot().values() if all_requirements else ()
        nodes = [(node, held_nodes.free_room(node, self._cache.pods_on(node.name))) for node in held]
        known = self._last_answers if nodes == self._last_nodes else {}
        fits = {
            requirements: known[requirements] if requirements in known else _fits(requirements, nodes)
            for requirements in all_requirements
        }
        self._last_nodes, self._last_answers = nodes, fits
        return fits

    def _flip_mark(self, pod: _Waiting) -> None:
        if self._leading():
            patch_pod_status(self._api, pod, annotations={WAITS_ANNOTATION: "" if pod.marked else "true"})


def _fits(encoded: str, nodes: list[tuple[HeldNode, Amounts]]) -> bool:
    """Says whether only a hold keeps a pod with these requirements off one of the nodes."""
    if not (encoded and nodes):
        return False
    requirements = held_nodes.Requirements(*json.loads(encoded, parse_float=Decimal))
    return any(
        held_nodes.has_room(requirements, room) and held_nodes.blocked_only_by_hold(requirements, node)
        for node, room in nodes
    )
