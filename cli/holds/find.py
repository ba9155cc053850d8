"""Finds GpuMaintenances for the commands.

They are read directly, and not from the copies in the GpuNodes, so that a new GpuMaintenance counts even
before the controller has seen it.
"""

import re
from collections.abc import Iterable

from cli.requests.collection import GPU_MAINTENANCES
from gpugate.api.maintenance import MaintenancePhase
from gpugate.api.record import Json
from gpugate.kube.client import Api
from gpugate.util.errors import GpugateError
from monitor.controller.cache.read_operators import Maintenance, read_maintenance, salvage_maintenance
from monitor.controller.cache.snapshot import NodeMaintenance

_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def find_maintenance(api: Api, name: str) -> Json | None:
    """Returns the GpuMaintenance, or None. An invalid name returns None without being put into a URL."""
    return GPU_MAINTENANCES.find(api, name) if _OBJECT_NAME.fullmatch(name) else None


def read_whole(obj: Json) -> Maintenance:
    """Parses a GpuMaintenance. Unlike `by_node`, it raises an error if a part cannot be read."""
    try:
        return Maintenance.read(obj)
    except ValueError as error:
        raise GpugateError(f"the GpuMaintenance {obj['metadata']['name']} cannot be read: {error}") from error


def by_node(obj: Json) -> dict[str, NodeMaintenance]:
    """Returns what a GpuMaintenance asks of each node, as the controller reads it."""
    try:
        return read_maintenance(obj) or {}
    except ValueError:
        return salvage_maintenance(obj)


def all_maintenances(api: Api) -> list[NodeMaintenance]:
    """Returns one entry for each node of each GpuMaintenance."""
    return [entry for obj in GPU_MAINTENANCES.items(api) for entry in by_node(obj).values()]


def unfinished(maintenances: Iterable[NodeMaintenance], node: str, now: float) -> list[NodeMaintenance]:
    """Returns the node's holds and maintenance windows that have not ended, the earliest first."""
    found = [entry for entry in maintenances if entry.node == node and not _has_ended(entry, now)]
    return sorted(found, key=lambda entry: (entry.start or 0, entry.name))


def has_begun(entry: NodeMaintenance, now: float) -> bool:
    return not entry.awaits_turn and (entry.start is None or entry.start <= now)


def _has_ended(entry: NodeMaintenance, now: float) -> bool:
    if entry.progress and entry.progress.phase is MaintenancePhase.DONE:
        return True
    return entry.end is not None and entry.end <= now
