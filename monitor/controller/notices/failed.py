"""Remembers each node's failed pods for a while, even once they are deleted."""

from collections.abc import Callable

from cachetools import TTLCache

from monitor.controller.cache.snapshot import Pod

_MAX_NODES, _MAX_PER_NODE = 10_000, 64


class FailedPods:
    """Keeps each failed pod for `kept` seconds, indexed by node. The caller must hold a lock."""

    def __init__(self, kept: float, now: Callable[[], float]) -> None:
        self._kept, self._now = kept, now
        self._by_node: TTLCache[str, TTLCache[str, Pod]] = TTLCache(_MAX_NODES, kept, now)

    def add(self, pod: Pod) -> None:
        pods = self._by_node.get(pod.node) or TTLCache(_MAX_PER_NODE, self._kept, self._now)
        pods[pod.uid] = pod
        self._by_node[pod.node] = pods  # assigning again restarts the entry's time to live

    def on(self, node: str) -> dict[str, Pod]:
        """Returns the node's pods by uid."""
        return dict(self._by_node.get(node) or {})
