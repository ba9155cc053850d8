"""Decides what the janitor does for GpuRequests and GpuMaintenances. There is no I/O here.

Each thing to do is a "chore". A chore is carried out once it has been needed without a break for its `delay`,
in seconds.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from gpugate.api.maintenance import MaintenancePhase, NodeProgress
from monitor.controller.cache.snapshot import NodeMaintenance, Request

# Seconds before a node counts as unknown. A Node that has just registered is known well within this time.
GRACE = 15.0
KEEP_FOR = 24 * 3600.0  # seconds for which a finished object is kept
UNKNOWN_NODE = "gpugate knows no GPU node of this name"


@dataclass(frozen=True)
class RefuseRequest:
    """Answers a GpuRequest whose node gpugate does not know."""

    delay: ClassVar[float] = GRACE
    name: str
    uid: str
    node: str


@dataclass(frozen=True)
class DeleteRequest:
    """Deletes a GpuRequest that was answered long ago."""

    delay: ClassVar[float] = 0
    name: str
    uid: str


@dataclass(frozen=True)
class MarkUnknownNodes:
    """Writes a GpuMaintenance's progress for the nodes that gpugate does not know."""

    delay: ClassVar[float] = GRACE
    name: str
    nodes: tuple[str, ...]
    progress: NodeProgress


@dataclass(frozen=True)
class DeleteMaintenance:
    """Deletes a GpuMaintenance that is done on all of its nodes, if its label says that gpugate made it."""

    delay: ClassVar[float] = KEEP_FOR
    name: str
    uid: str


Chore = RefuseRequest | DeleteRequest | MarkUnknownNodes | DeleteMaintenance


def request_chores(
    requests: Iterable[Request],
    now: float,
    *,
    is_known: Callable[[str], bool],
    has_incident: Callable[[str, str], bool],
) -> Iterator[Chore]:
    """Yields the chores that the GpuRequests need.

    A finished GpuRequest is kept for as long as its node has the incident that it names. If it were deleted
    sooner, GitOps would create it again, and it would be carried out a second time.
    """
    for request in requests:
        status, incident = request.status, request.spec.incident
        if not status.is_final:
            if not is_known(request.node):
                yield RefuseRequest(request.name, request.uid, request.node)
            continue
        finished = status.finished_at.timestamp() if status.finished_at else request.created
        if now >= finished + KEEP_FOR and not (incident and has_incident(request.node, incident)):
            yield DeleteRequest(request.name, request.uid)


def maintenance_chores(
    maintenances: Iterable[Mapping[str, NodeMaintenance]], now: float, *, is_known: Callable[[str], bool]
) -> Iterator[Chore]:
    """Yields the chores that the GpuMaintenances need.

    Until the maintenance ends, an unknown node is Ignored and not Done, so that the node is held if it
    registers. Nodes that wait for their turn in a rolling maintenance are skipped, because `rolls/` writes
    their progress.
    """
    for by_node in maintenances:
        first = min(by_node.values(), key=lambda part: part.awaits_turn, default=None)
        if first is None:
            continue
        if is_done(by_node):
            yield DeleteMaintenance(first.name, first.uid)
            continue
        has_ended = first.end is not None and now >= first.end
        phase = MaintenancePhase.DONE if has_ended else MaintenancePhase.IGNORED
        unmarked = [
            node
            for node, part in by_node.items()
            if not part.awaits_turn and _phase(part) not in (phase, MaintenancePhase.DONE)
        ]
        if unknown := tuple(node for node in unmarked if not is_known(node)):
            yield MarkUnknownNodes(first.name, unknown, first.progress_as(phase, UNKNOWN_NODE, now))


def is_done(by_node: Mapping[str, NodeMaintenance]) -> bool:
    """Says whether a GpuMaintenance has ended on all of its nodes."""
    return all(_phase(part) is MaintenancePhase.DONE for part in by_node.values())


def _phase(part: NodeMaintenance) -> MaintenancePhase | None:
    return part.progress.phase if part.progress else None


def due_chores(
    wanted: Iterable[Chore], wanted_since: Mapping[Chore, float], now: float
) -> tuple[list[Chore], dict[Chore, float]]:
    """Returns the chores that have been wanted throughout their delay, and the next `wanted_since`."""
    since = {chore: wanted_since.get(chore, now) for chore in wanted}
    return [chore for chore, began in since.items() if now >= began + chore.delay], since
