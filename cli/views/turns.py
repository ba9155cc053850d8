"""Finds the nodes that wait for their turn in a rolling maintenance, for `status` and `why`.

A rolling maintenance holds a few nodes at a time. Only the GpuMaintenance records that a node waits for its
turn; the node's GpuNode does not.
"""

from cli.holds.find import by_node
from cli.views.installation import FORBIDDEN
from gpugate.api.record import Json
from gpugate.kube.client import MAINTENANCES, Api, ApiError
from monitor.controller.cache.snapshot import NodeMaintenance

_NOT_FOUND = 404


def may_list_rolls(api: Api) -> bool:
    """Says whether the cluster has the kind GpuMaintenance, and the user may list it."""
    try:
        api.get(MAINTENANCES, {"limit": 1})
    except ApiError as error:
        if error.status not in (FORBIDDEN, _NOT_FOUND):
            raise
        return False
    return True


def turns_to_come(maintenance: Json) -> tuple[NodeMaintenance, ...]:
    """Returns a GpuMaintenance's entry for each node that still waits for its turn."""
    return tuple(entry for entry in by_node(maintenance).values() if entry.awaits_turn and not entry.is_done)


def describe_turn(turn: NodeMaintenance) -> str:
    """Says in which rolling maintenance a node waits, and for what."""
    progress = turn.progress.message if turn.progress else "it waits for its turn"
    return f"in the rolling maintenance {turn.name} ({turn.note}), {progress}"
