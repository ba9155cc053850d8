"""Turns GpuMaintenances and GpuRequests into what decisions need.

A rolling maintenance takes only a few nodes out of service at a time. A node's "turn" is its time out.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime

from gpugate.api.maintenance import MaintenancePhase, MaintenanceSpec, MaintenanceStatus, NodeProgress, Turn
from gpugate.api.operator_action import signed
from gpugate.api.record import LATEST_TIME, Json
from gpugate.api.request import RequestSpec, RequestStatus
from gpugate.kube.events import epoch
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import NodeMaintenance, Request


@dataclass(frozen=True)
class Maintenance:
    """A whole GpuMaintenance.

    `read` drops the parts of the status that were written for an object with another uid, as happens when a
    backup is restored.
    """

    name: str
    uid: str
    spec: MaintenanceSpec
    status: MaintenanceStatus = field(default_factory=MaintenanceStatus)
    created: float = 0

    @classmethod
    def read(cls, obj: Json) -> "Maintenance":
        metadata, status = obj["metadata"], MaintenanceStatus.model_validate(obj.get("status", {}))
        uid, selection, roll = metadata["uid"], status.selection, status.roll
        status = status.replace(
            nodes={node: entry for node, entry in status.nodes.items() if entry.observed_uid == uid},
            selection=selection if selection and selection.observed_uid == uid else None,
            roll=roll if roll and roll.observed_uid == uid else None,
        )
        spec = MaintenanceSpec.model_validate(obj["spec"])
        return cls(metadata["name"], uid, spec, status, epoch(metadata.get("creationTimestamp")))

    @property
    def turns(self) -> dict[str, Turn]:
        return self.status.roll.turns if self.status.roll else {}

    def by_node(self) -> dict[str, NodeMaintenance]:
        """Returns what the GpuMaintenance asks of each node.

        A GpuMaintenance with a selector has no nodes until the controller has recorded them in the status.
        """
        spec, selection = self.spec, self.status.selection
        common = NodeMaintenance(
            name=self.name,
            uid=self.uid,
            node="",
            created=self.created,
            note=printable(signed(spec.requested_by, spec.reason), 300),
            start=_seconds(spec.start),
            end=_seconds(spec.end),
            drain=spec.drain,
            rolling=spec.max_unavailable is not None,
        )
        nodes, skipped = spec.nodes or (selection.nodes if selection else ()), set(spec.skip or ())
        return {node: self._for_node(node, common) for node in nodes if node not in skipped}

    def _for_node(self, node: str, common: NodeMaintenance) -> NodeMaintenance:
        """Returns what the GpuMaintenance asks of one node, with that node's turn and progress."""
        progress, turn = self.status.nodes.get(node), self.turns.get(node)
        if turn is None:
            # Progress is out of date if it was recorded for another start, or for an end that has changed.
            is_current = (
                progress is not None
                and _seconds(progress.observed_start) == common.start
                and _seconds(progress.observed_end) in (None, common.end)
            )
            return replace(common, node=node, progress=progress if is_current else None)
        if turn.ended and not (progress and progress.phase is MaintenancePhase.DONE):
            # The node's slot has gone to another node. A late write of an older phase must not hold this node
            # again.
            progress = NodeProgress(phase=MaintenancePhase.DONE, observed_uid=self.uid)
        return replace(common, node=node, start=None, end=None, turn=_seconds(turn.began), progress=progress)


def read_maintenance(obj: Json) -> dict[str, NodeMaintenance] | None:
    """Returns what a GpuMaintenance asks of each of its nodes, or None if it is being deleted."""
    return None if "deletionTimestamp" in obj["metadata"] else Maintenance.read(obj).by_node()


def salvage_maintenance(obj: Json) -> dict[str, NodeMaintenance]:
    """Treats an unreadable GpuMaintenance as a manual hold, because someone may be working on the nodes.

    For a rolling maintenance, only the nodes whose turn is under way are held.
    """
    name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
    spec, status = obj["spec"], obj.get("status", {})
    if "maxUnavailable" in spec:
        nodes = [
            node for node, turn in status.get("roll", {}).get("turns", {}).items() if "ended" not in turn
        ]
    else:
        nodes = spec.get("nodes") or status.get("selection", {}).get("nodes", [])
    note = f"as the GpuMaintenance {name} cannot be read"
    held = (str(node) for node in nodes if node not in spec.get("skip", ()))
    return {node: NodeMaintenance(name, uid, node, note=note) for node in held}


def _seconds(time: datetime | None) -> float | None:
    """Returns a time in whole epoch seconds. The result is at least 1, so it is never taken for "unset"."""
    return None if time is None else min(max(1.0, time.timestamp() // 1), LATEST_TIME)


def read_request(obj: Json) -> Request:
    """Reads a GpuRequest. Raises an error if any part is unreadable, so that no part is carried out."""
    metadata = obj["metadata"]
    status = RequestStatus.model_validate(obj.get("status", {}))
    return Request(
        name=metadata["name"],
        uid=metadata["uid"],
        spec=RequestSpec.model_validate(obj["spec"]),
        created=epoch(metadata.get("creationTimestamp")),
        status=status,
    )
