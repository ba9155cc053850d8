"""Starts a rolling maintenance, follows its progress, and continues one that has stopped.

A rolling maintenance, called a `roll` in the code, is a GpuMaintenance that holds a few nodes at a time.
"""

import time

from cli.holds.find import find_maintenance, read_whole
from cli.requests.collection import CONTROLLER_TIMEOUT, GPU_MAINTENANCES, POLL_INTERVAL
from cli.views.terminal import counted, say, some
from gpugate.api.maintenance import MaintenancePhase, MaintenanceSpec, RollPhase
from gpugate.api.names import MANAGED_BY, MANAGED_BY_LABEL
from gpugate.api.record import Json
from gpugate.kube.client import Api
from gpugate.util.errors import GpugateError, InputError
from monitor.controller.cache.read_operators import Maintenance

_FOLLOW_INTERVAL = 1.0  # seconds


def describe_roll(maintenance: Maintenance) -> str:
    """Says in one line how far a rolling maintenance has got."""
    status = maintenance.status
    if status.roll is None:
        return f"{maintenance.name} is Pending: no controller has taken it yet."
    pace = f"{status.roll.done} done, {maintenance.spec.max_unavailable} at a time"
    skipped = f" It skips {some(sorted(maintenance.spec.skip))}." if maintenance.spec.skip else ""
    return f"{maintenance.name} is {status.roll.phase} ({pace}): {status.message}.{skipped}"


def start_roll(api: Api, name_prefix: str, spec: MaintenanceSpec) -> None:
    """Creates the rolling maintenance, and waits for the controller's first report on it.

    Raises an error if no report comes in time, or if some node cannot be held.
    """
    created = GPU_MAINTENANCES.create(api, name_prefix, spec)
    name = created["metadata"]["name"]
    say(f"Created the GpuMaintenance {name}.")
    deadline = time.monotonic() + CONTROLLER_TIMEOUT
    roll = _read_again(api, created)
    while roll.status.roll is None and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL)
        roll = _read_again(api, created)
    stays = (
        "The rolling maintenance stays, and goes on as far as it can. "
        f"`gpugate hold --cancel {name}` deletes it."
    )
    if roll.status.roll is None:
        raise GpugateError(
            f"the GpuMaintenance is recorded, but no controller has taken it yet: is one running?\n{stays}"
        )
    say(describe_roll(roll))
    say("When a node is Drained, do the work on it. Then reboot it, or run `gpugate release NODE`.")
    say(f"`gpugate hold --follow {name}` shows the progress. `gpugate hold --cancel {name}` ends it.")
    ignored = [
        f"{node} cannot be held: {entry.message}"
        for node, entry in roll.status.nodes.items()
        if entry.phase is MaintenancePhase.IGNORED
    ]
    if ignored:
        raise GpugateError("\n".join([*ignored, stays]))


def follow_roll(api: Api, name: str) -> None:
    """Prints each change until the rolling maintenance is complete.

    Raises an error if the maintenance stops, expires or is deleted.
    """
    obj = _require_roll(api, name)
    shown: set[str] = set()
    while True:
        maintenance = _read_again(api, obj)
        phase = maintenance.status.roll.phase if maintenance.status.roll else None
        has_failed = phase in (RollPhase.STOPPED, RollPhase.EXPIRED)
        lines = [
            f"{node} is {entry.progress.phase}: {entry.progress.message}."
            for node, entry in maintenance.by_node().items()
            if entry.progress and not entry.awaits_turn
        ]
        if not has_failed:
            lines.append(describe_roll(maintenance))
        for line in lines:
            if line not in shown:
                say(line)
        if has_failed:
            raise GpugateError(describe_roll(maintenance))
        if phase is RollPhase.COMPLETE:
            return
        shown = set(lines)
        time.sleep(_FOLLOW_INTERVAL)


def continue_roll(api: Api, name: str, *, dry_run: bool) -> None:
    """Lets a stopped rolling maintenance go on, by adding the nodes that stopped it to `spec.skip`.

    A faulty node stays held for its fault.
    """
    obj = _require_roll(api, name)
    maintenance = read_whole(obj)
    roll, skipped = maintenance.status.roll, maintenance.spec.skip or ()
    if not (roll and roll.stopped_by):
        raise GpugateError(f"no node has stopped the rolling maintenance. {describe_roll(maintenance)}")
    nodes = roll.stopped_by
    skip = list(dict.fromkeys([*skipped, *nodes]))
    GPU_MAINTENANCES.patch(api, obj, {"spec": {"skip": skip}}, dry_run=dry_run)
    say(
        f"{name} {'would go' if dry_run else 'goes'} on without {counted(len(nodes), 'node')}: {some(nodes)}."
    )
    say("A node that has a fault stays held, and no longer counts against --max-unavailable.")
    if obj["metadata"].get("labels", {}).get(MANAGED_BY_LABEL) != MANAGED_BY:
        say(f"`gpugate hold` did not create it. If it is in Git, set `skip: [{', '.join(skip)}]` there too.")
    if not dry_run:
        _wait_until_skipped(api, obj, set(nodes))


def _wait_until_skipped(api: Api, obj: Json, nodes: set[str]) -> None:
    """Waits until these nodes no longer stop the maintenance, so that a following `--follow` can succeed."""
    deadline = time.monotonic() + CONTROLLER_TIMEOUT
    while True:
        roll = _read_again(api, obj).status.roll
        if roll is None or nodes.isdisjoint(roll.stopped_by):
            return
        if time.monotonic() >= deadline:
            raise GpugateError("the change is recorded, but no controller has taken it yet: is one running?")
        time.sleep(POLL_INTERVAL)


def _require_roll(api: Api, name: str) -> Json:
    found = find_maintenance(api, name)
    if found is None:
        raise InputError(f"there is no GpuMaintenance {name[:80]!r}; `gpugate hold --list` shows their names")
    if "maxUnavailable" not in found["spec"]:
        raise InputError(
            f"{name} is not a rolling maintenance, as it has no maxUnavailable; "
            "`gpugate hold --list` shows it"
        )
    return found


def _read_again(api: Api, obj: Json) -> Maintenance:
    """Reads the GpuMaintenance again. Raises an error if it is gone, or if another has taken its name."""
    name = obj["metadata"]["name"]
    found = GPU_MAINTENANCES.find(api, name)
    if found is None or found["metadata"]["uid"] != obj["metadata"]["uid"]:
        raise GpugateError(f"the GpuMaintenance {name} has been deleted")
    return read_whole(found)
