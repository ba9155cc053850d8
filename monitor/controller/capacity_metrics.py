"""Exports the counts of GPUs as Prometheus gauges. Only the leader does, so a plain `sum` is right."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpugate.api.names import State
from gpugate.fleet.capacity import UNKNOWN_MODEL, Capacity, Count, by_model
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.cache.snapshot import GpuNode, Node
from monitor.controller.capacity import count_fleet

_MEANINGS = {
    "total": "Physical GPUs",
    "healthy": "GPUs that an agent sees, on nodes with no fault and no hold",
    "held": "GPUs on nodes that gpugate holds",
    "faulty": "GPUs on nodes that have a fault but are not held",
    "unknown": "GPUs that no agent can fully read, or on which a failed check has no verdict yet",
    "allocated": "GPUs that pods have; a slice or a replica counts as its share",
    "free": "GPUs that a new pod could get",
}
# "faulty" and "unknown" are exported only by model. That spares Prometheus 10,000 series at 5,000 nodes.
_BY_NODE = ("total", "healthy", "held", "allocated", "free")


def gauges(nodes: Mapping[str, Capacity]) -> Iterator[Metric]:
    """Yields the counts of GPUs, for each model and for each node."""
    models = by_model(nodes.values()) or {UNKNOWN_MODEL: Count()}
    for field, meaning in _MEANINGS.items():
        suffix = "" if field == "total" else f"_{field}"
        fleet = GaugeMetricFamily(f"gpugate_fleet_gpus{suffix}", f"{meaning}.", labels=["model"])
        for model, count in models.items():
            fleet.add_metric([model], getattr(count, field))
        yield fleet
        if field in _BY_NODE:
            by_node = GaugeMetricFamily(f"gpugate_node_gpus{suffix}", f"{meaning}.", labels=["node", "model"])
            for name, node in nodes.items():
                by_node.add_metric([name, node.model], getattr(node.gpus, field))
            yield by_node


def state_gauge(nodes: Iterable[str], records: Mapping[str, GpuNode]) -> Metric:
    gauge = GaugeMetricFamily("gpugate_node_state", "1 for the node's state.", labels=["node", "state"])
    for name in nodes:
        gauge.add_metric([name, records[name].state if name in records else State.HEALTHY], 1)
    return gauge


def withdrawn_gauge(nodes: Mapping[str, Node]) -> Metric:
    meaning = "Devices that the plugin has withdrawn from a node with no fault; absent where there are none."
    gauge = GaugeMetricFamily("gpugate_node_devices_withdrawn", meaning, labels=["node"])
    for name, node in nodes.items():
        if count := node.supply.withdrawn:
            gauge.add_metric([name], count)
    return gauge


class CapacityMetrics(Collector):
    def __init__(self, cache: ClusterCache, registry: CollectorRegistry, leading: Callable[[], bool]) -> None:
        self._cache, self._leading = cache, leading
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        cache = self._cache
        # Wait for the complete lists. Counts from a partial list would look like a fleet that has shrunk.
        if self._leading() and cache.pods_synced.is_set():
            pods, records = cache.pods.snapshot().values(), cache.records.snapshot()
            nodes = count_fleet(
                cache.nodes.snapshot(), records, pods, cache.dra.slices(), cache.dra.claimed()
            )
            yield from gauges(nodes)
            yield state_gauge(nodes, records)
            yield withdrawn_gauge(cache.nodes.snapshot())
