"""The gauge behind the alert for a stopped rolling maintenance. Only the leader has it."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpugate.api.maintenance import RollPhase
from gpugate.api.record import Json
from monitor.controller.cache.read_operators import Maintenance
from monitor.controller.reconciler import ControllerContext


def _stopped_by(obj: Json) -> tuple[str, ...] | None:
    """Returns the nodes that have stopped a rolling maintenance, or None if it is not stopped.

    If it has stopped for a reason other than a node, the result is one empty name.
    """
    with suppress(ValueError):  # the cache reports such an object as unreadable
        maintenance = Maintenance.read(obj)
        is_roll = maintenance.spec.max_unavailable and "deletionTimestamp" not in obj["metadata"]
        if is_roll and (roll := maintenance.status.roll) and roll.phase is RollPhase.STOPPED:
            return roll.stopped_by or ("",)
    return None


class RollMetrics(Collector):
    def __init__(self, context: ControllerContext, registry: CollectorRegistry) -> None:
        self._leading = context.leading
        self._stopped = context.cache.maintenances.add_store(_stopped_by)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        if not self._leading():
            return
        stopped = GaugeMetricFamily(
            "gpugate_roll_stopped",
            "1 for each node that has stopped a rolling maintenance. "
            "The node is empty for a bad selector or a full domain.",
            labels=["maintenance", "node"],
        )
        for name, nodes in self._stopped.snapshot().items():
            for node in nodes:
                stopped.add_metric([name, node], 1)
        yield stopped
