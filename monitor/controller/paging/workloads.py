"""Remembers the workloads whose pods were told of a fault, since a page often comes after they have left."""

import math
import threading

from cachetools import LRUCache

from gpugate.api.notice import seconds_of
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.cache.snapshot import Pod
from monitor.controller.paging.details import as_label

_MOST_NODES, _MOST_PER_NODE = 10_000, 32
# A notice has whole seconds, and may be written a moment before the incident is.
_HEAD_START = 2.0


class AffectedWorkloads:
    """A standby sees the same pods, so a change of leader forgets none."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        # By node, each workload with the time of its notice.
        self._told: LRUCache[str, LRUCache[tuple[str, float], None]] = LRUCache(_MOST_NODES)
        self._lock = threading.Lock()
        cache.on_pod.append(lambda old, new: self._note(new))

    def _note(self, pod: Pod) -> None:
        if pod.notice and pod.notice.fault and pod.node:
            kind, name = (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)
            workload = as_label(f"{pod.namespace}/{kind.lower()}/{name}")
            with self._lock:
                told = self._told.setdefault(pod.node, LRUCache(_MOST_PER_NODE))
                told[workload, seconds_of(pod.notice.since)] = None

    def during(self, node: str, opened: float, until: float = math.inf) -> list[str]:
        """Returns those that a node's incident has touched, each as NAMESPACE/KIND/NAME."""
        for pod in self._cache.pods_on(node):  # the first list of pods calls no listener
            self._note(pod)
        with self._lock:
            told = list(self._told.get(node, ()))
        return sorted({workload for workload, at in told if opened - _HEAD_START <= at <= until})
