"""Counts the pods that were interrupted, and the GPU-hours for which they had run."""

import threading

from cachetools import LRUCache
from prometheus_client import CollectorRegistry, Counter

from gpugate.api.names import Condition
from gpugate.api.notice import Notice
from monitor.controller.cache.snapshot import Pod

_MAX_NAMESPACES = 200
_OTHER = "(other)"  # no namespace can have this name


class Interruptions:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ("workload_namespace", "cause")  # Prometheus uses `namespace` for the scraped pod
        self._pods = Counter(
            "gpugate_interruptions_total", "GPU pods that failed or were evicted.", labels, registry=registry
        )
        self._hours = Counter(
            "gpugate_interrupted_gpu_hours_total",
            "GPU-hours that interrupted pods had run for.",
            labels,
            registry=registry,
        )
        self._namespaces: set[str] = set()
        self._counted: LRUCache[str, None] = LRUCache(4096)  # the uids of the pods already counted
        self._lock = threading.Lock()

    def count(self, pod: Pod, notice: Notice, gpus: int, now: float) -> None:
        """Counts a pod that has failed or is ending, but only once."""
        ended = pod.failed or (pod.deletion_deadline is not None and not pod.finished)
        cause = _cause(pod, notice)
        with self._lock:
            if not (ended and cause and pod.uses_gpus) or pod.uid in self._counted:
                return
            self._counted[pod.uid] = None
            if len(self._namespaces) < _MAX_NAMESPACES:
                self._namespaces.add(pod.namespace)
        labels = (pod.namespace if pod.namespace in self._namespaces else _OTHER, cause)
        self._pods.labels(*labels).inc()
        self._hours.labels(*labels).inc(gpus * max(0, now - pod.created) / 3600)


def _cause(pod: Pod, notice: Notice) -> str:
    if notice.fault:
        return str(notice.cause) if notice.cause in set(Condition) else "OtherFault"
    if notice.evict_after and pod.deletion_deadline:
        return "Drain"
    return "Application" if notice.xids and pod.failed else ""
