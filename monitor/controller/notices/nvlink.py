"""Tells a pod which other node's dead NVLink has caused the errors that the pod's own GPUs logged.

Such an error is an *echo*, and the other node's fault is its *origin*. An echo proves nothing alone. So a pod
is told only while a node of the same clique (a partition of an NVLink domain) has a fault that began at the
same time. Each time is by its own node's clock. If the clocks disagree, no pod is told.
"""

from collections.abc import Iterable, Mapping

from gpugate.api.notice import FAULT_EVENT, Elsewhere, Notice
from gpugate.api.nvlink import Echo, is_nvlink_fault
from gpugate.api.record import to_datetime
from gpugate.api.report import ReportedFinding
from gpugate.hardware.codes import GPU_LOST
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import GpuNode, Pod
from monitor.controller.notices.source import Source, WakeNode
from monitor.controller.reconciler import ControllerContext

# An echo and its origin may be this many seconds apart, in either order. A fault that a poll finds is dated
# after its echo. A GPU that uses a dead link only later logs its echo after the fault.
_MAX_GAP = 120.0
_LOG_LAG = 2.0  # the agent may read an echo this many seconds after the pod has died of it

_Clique = tuple[str, int]  # the NVLink domain's UUID, and the clique's number


class NvLinkNews(Source):
    via = "nvlink"
    event_reason = FAULT_EVENT

    def __init__(self, context: ControllerContext, wake: WakeNode) -> None:
        self._records, self._wake = context.cache.records, wake
        # Each set of nodes is replaced whole, so that the workers can read it with no lock.
        self._members: dict[_Clique, frozenset[str]] = {}
        self._records.listeners.append(self._on_record)

    def _on_record(self, node: str, old: GpuNode | None, new: GpuNode | None) -> None:
        """Tracks each clique's nodes, and queues the nodes with echoes when a possible origin changes."""
        left, joined = _clique_of(old), _clique_of(new)
        if left != joined:
            if left and (rest := self._members.pop(left, frozenset()) - {node}):
                self._members[left] = rest
            if joined:
                self._members[joined] = self._members.get(joined, frozenset()) | {node}
        if _possible_origins(old) != _possible_origins(new):
            for peer, record in {**self._records_of(left), **self._records_of(joined)}.items():
                if record.echoes:
                    self._wake(peer)

    def _records_of(self, clique: _Clique | None) -> dict[str, GpuNode]:
        nodes = self._members.get(clique, ()) if clique else ()
        return {node: record for node in nodes if (record := self._records.get(node))}

    def touching(self, pod: Pod, notice: Notice) -> list[Elsewhere]:
        """Returns the other node's fault whose echo this pod's GPUs have logged."""
        record = self._records.get(pod.node)
        if not (record and record.echoes) or notice.fatal_fault or _has_the_faulty_gpu(pod, record):
            return []
        if found := origin_of(echoes_heard_by(pod, record), self._records_of(_clique_of(record))):
            return [found]
        # A rank may hang until long after the origin's repair. So the pod keeps what it was told for as long
        # as the agent reports echoes.
        return [entry for entry in notice.elsewhere or () if entry.via == self.via]


def _clique_of(record: GpuNode | None) -> _Clique | None:
    return (record.domain.uuid, record.domain.clique) if record and record.domain else None


def _possible_origins(record: GpuNode | None) -> list[ReportedFinding]:
    """Returns a node's faults that can cause echoes. A lost GPU counts, because its links die with it."""
    findings = record.findings if record and record.domain else ()
    return [fault for fault in findings if is_nvlink_fault(fault.code) or fault.code in GPU_LOST]


def _has_the_faulty_gpu(pod: Pod, record: GpuNode) -> bool:
    """Says whether the pod itself has a GPU that is an origin. The node's other pods get only the echo."""
    gpus = {gpu for user in record.users if user.uid == pod.uid for gpu in user.gpus}
    return any(fault.part.uuid in gpus for fault in _possible_origins(record))


def echoes_heard_by(pod: Pod, record: GpuNode) -> list[Echo]:
    """Returns the echoes that the pod's GPUs logged while the pod had them."""
    user = next((user for user in record.users if user.uid == pod.uid), None)
    if user:
        gpus, ended = user.gpus, user.ended
    elif not pod.finished and sum(count for _, count in pod.gpus) == len(record.gpus):
        gpus, ended = record.gpus, None  # the pod has all of the node's GPUs
    else:
        return []
    # Keep the echoes between the pod's creation and shortly after its end. A running pod has no end.
    during = (echo for echo in record.echoes if pod.created <= echo.at <= (ended or echo.at) + _LOG_LAG)
    return [echo for echo in during if echo.gpu in gpus]


def origin_of(echoes: Iterable[Echo], peers: Mapping[str, GpuNode]) -> Elsewhere | None:
    """Returns the earliest fault on these nodes that began at about the same time as one of the echoes."""
    matches = [
        (fault.since, node, fault, echo)
        for echo in echoes
        for node, record in peers.items()
        for fault in _possible_origins(record)
        if abs(fault.since - echo.at) <= _MAX_GAP
    ]
    if not matches:
        return None
    since, node, fault, echo = min(matches, key=lambda match: match[:2])
    message = (
        f"The node {node}, in this pod's NVLink domain, has a fault: {printable(fault.message, 200)}. The "
        f"pod's GPUs logged an NVLink error at that time (Xid {echo.xid}). This is a problem of that "
        "machine, not of your program."
    )
    return Elsewhere(
        via=NvLinkNews.via, node=node, fault=message, cause=fault.condition, since=to_datetime(since)
    )
