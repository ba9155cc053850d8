"""Reads the nodes' open incidents from the cache. An incident lasts until its node is back in service."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpugate.api.causes import Cause
from gpugate.api.names import State
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.cache.read_nodes import read_spec
from monitor.controller.cache.snapshot import GpuNode
from monitor.controller.history.merge import parts_of
from monitor.controller.node.attention import Attention, attention_of
from monitor.controller.paging.details import FaultDetails, as_label, fault_details


class OpenIncident(NamedTuple):
    node: str
    state: State
    opened: float
    changed: float  # the time of the node's latest transition or note
    attention: Attention  # whether the incident needs a person, and for which faults
    serials: dict[str, str]  # the GPUs' serial numbers, by UUID

    def details_of(self, causes: Iterable[Cause]) -> list[FaultDetails]:
        return [fault_details(cause.code, cause.named_gpus, self.serials) for cause in causes]


class Incidents:
    """Caches each node's open incident.

    A GpuNode is parsed only when it has changed, because each scrape of the metrics asks for all incidents.
    """

    def __init__(self, cache: ClusterCache) -> None:
        self._records, self._histories = cache.records, cache.histories.informer
        # By node: the GpuNode's fields that were parsed, and the result.
        self._known: dict[str, tuple[tuple[object, ...], OpenIncident | None]] = {}

    def of(self, node: str) -> OpenIncident | None:
        """Returns a node's open incident, if it has one."""
        record = self._records.get(node)
        if record is None or record.state == State.HEALTHY:
            self._known.pop(node, None)
            return None
        source, known = (record.spec_json, record.gpus, record.serials), self._known.get(node)
        if known is None or known[0] != source:
            known = self._known[node] = source, _read(node, record)
        return known[1]

    def all(self) -> Iterator[OpenIncident]:
        nodes = sorted({*self._records.snapshot(), *self._known.copy()})
        return filter(None, map(self.of, nodes))

    def workloads_of(self, incident: OpenIncident) -> list[str]:
        history = self._histories.get(incident.node)
        return [as_label(name) for name in history.workloads] if history else []


def _read(node: str, record: GpuNode) -> OpenIncident | None:
    spec = read_spec(record.spec_json)[0]
    if spec.incident is None or (attention := attention_of(spec)) is None:
        return None
    changed = spec.history[-1].at if spec.history else 0
    return OpenIncident(node, spec.state, spec.incident.opened, changed, attention, parts_of(record))
