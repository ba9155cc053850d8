"""The gauges behind the alerts that page. Only the leader has them."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpugate.api.names import State
from monitor.controller.paging.incidents import Incidents
from monitor.controller.reconciler import ControllerContext

_MAX_WORKLOADS = 10  # for each node


class IncidentMetrics(Collector):
    def __init__(self, context: ControllerContext, incidents: Incidents, registry: CollectorRegistry) -> None:
        self._leading, self._cache, self._incidents = context.leading, context.cache, incidents
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        if not (self._leading() and self._cache.nodes_synced.is_set()):
            return
        # A series lasts until its incident ends, and a worse fault adds another series. So the labels of a
        # firing alert never change.
        needs_human = GaugeMetricFamily(
            "gpugate_incident_needs_human",
            "1 from when an incident needs a human until it ends or is acknowledged.",
            labels=["node", "incident", "fault", "serial"],
        )
        shared = GaugeMetricFamily(
            "gpugate_node_shared_fault",
            "1 while a node has only faults that many nodes share.",
            labels=["node"],
        )
        workloads = GaugeMetricFamily(
            "gpugate_incident_workload",
            "1 for a workload that was hit by a shared fault, or by an incident that needs a human.",
            labels=["node", "workload"],
        )
        for incident in self._incidents.all():
            node, attention = incident.node, incident.attention
            if attention.needs_human:
                faults = {(f.code, ",".join(f.serials)) for f in incident.details_of(attention.own)}
                for code, serials in sorted(faults or {("", "")}):
                    needs_human.add_metric([node, attention.incident, code, serials], 1)
            if attention.only_shared:
                shared.add_metric([node], 1)
            if attention.needs_human or attention.only_shared:
                for workload in self._incidents.workloads_of(incident)[:_MAX_WORKLOADS]:
                    workloads.add_metric([node, workload], 1)
        for node, record in self._cache.records.snapshot().items():
            if record.state == State.NEEDS_HUMAN and self._incidents.of(node) is None:
                needs_human.add_metric([node, "", "", ""], 1)  # the node's GpuNode cannot be read
        yield from (needs_human, shared, workloads)
