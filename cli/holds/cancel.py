"""Deletes a GpuMaintenance, which ends a hold, a maintenance window or a rolling maintenance on all nodes."""

from cli.holds.find import by_node, find_maintenance
from cli.holds.listing import announced_windows
from cli.holds.repairs import about_repairs
from cli.requests.collection import GPU_MAINTENANCES
from cli.views.terminal import say, some
from gpugate.api.names import MANAGED_BY, MANAGED_BY_LABEL
from gpugate.kube.client import Api
from gpugate.util.errors import InputError


def cancel_hold(api: Api, namespace: str, name: str, *, dry_run: bool) -> None:
    """Deletes the GpuMaintenance, and says what that means for its nodes."""
    found = find_maintenance(api, name)
    if found is None:
        raise InputError(_why_not_found(api, name))
    consequences = about_repairs(api, namespace, by_node(found))
    GPU_MAINTENANCES.delete(api, found, dry_run=dry_run)
    nodes = some(list(by_node(found))) or "no node"
    say(f"{'Would delete' if dry_run else 'Deleted'} the GpuMaintenance {name}, of {nodes}.")
    say("A node that was held only for it returns to service.")
    say("If the node's hold had begun and one of its GPUs is free, the node is tested first.")
    say("A node with a fault stays held. In the mode repair, its repair goes on.")
    for sentence in consequences:
        say(sentence)
    if found["metadata"].get("labels", {}).get(MANAGED_BY_LABEL) != MANAGED_BY:
        say("`gpugate hold` did not create it. If it is applied from Git, remove it there too.")


def _why_not_found(api: Api, name: str) -> str:
    GPU_MAINTENANCES.require_list(api)  # raises a better error if the CRD itself is missing
    if any(window.name == name for window in announced_windows(api)):
        return (
            f"{name} is a cloud's mark on a Node, and only the cloud can cancel its maintenance; "
            "`gpugate release NODE` returns a node that is held for it"
        )
    return f"there is no GpuMaintenance {name[:80]!r}; `gpugate hold --list` shows their names"
