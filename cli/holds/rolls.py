"""Starts a roll, follows it, and lets one that has stopped go on."""

import time

from cli.holds.find import named, read_whole
from cli.requests.collection import CONTROLLER_TIMEOUT, GPU_MAINTENANCES, POLL_INTERVAL
from cli.views.terminal import counted, say, some
from gpugate.api.maintenance import MaintenancePhase, MaintenanceSpec, RollPhase
from gpugate.api.names import MANAGED_BY, MANAGED_BY_LABEL
from gpugate.api.record import Json
from gpugate.kube.client import Api
from gpugate.util.errors import GpugateError, InputError
from monitor.controller.cache.read_operators import Maintenance

_FOLLOW_INTERVAL = 1.0


def summary(maintenance: Maintenance) -> str:
    """Says in one line how a roll stands."""
    status = maintenance.status
    if status.roll is None:
        return f"{maintenance.name} is Pending: no controller has taken it yet."
    pace = f"{status.roll.done} done, {maintenance.spec.max_unavailable} at a time"
    return f"{maintenance.name} is {status.roll.phase} ({pace}): {status.message}."


def start_roll(api: Api, name_prefix: str, spec: MaintenanceSpec) -> None:
    """Raises an error unless the controller takes the roll, and can hold every node."""
    created = GPU_MAINTENANCES.create(api, name_prefix, spec)
    name = created["metadata"]["name"]
    say(f"Created the GpuMaintenance {name}.")
    deadline = time.monotonic() + CONTROLLER_TIMEOUT
    while (roll := _read_again(api, created)).status.roll is None and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL)
    stays = f"The roll stays, and goes on as far as it can. `gpugate hold --cancel {name}` deletes it."
    if roll.status.roll is None:
        raise GpugateError(
            f"the roll is recorded, but no controller has taken it yet: is one running?\n{stays}"
        )
    say(summary(roll))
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
    """Prints each change until the roll is complete. Raises an error if it stops, expires or is deleted."""
    obj = _named_roll(api, name)
    shown: dict[str, str] = {}
    while True:
        maintenance = _read_again(api, obj)
        lines = {
            node: f"{node} is {part.progress.phase}: {part.progress.message}."
            for node, part in maintenance.by_node().items()
            if part.progress and not part.awaits_turn
        }
        lines[""] = summary(maintenance)
        phase = maintenance.status.roll and maintenance.status.roll.phase
        failure = lines.pop("") if phase in (RollPhase.STOPPED, RollPhase.EXPIRED) else ""
        for key, line in lines.items():
            if shown.get(key) != line:
                say(line)
        if failure:
            raise GpugateError(failure)
        if phase is RollPhase.COMPLETE:
            return
        shown = lines
        time.sleep(_FOLLOW_INTERVAL)


def continue_roll(api: Api, name: str, *, dry_run: bool) -> None:
    """Adds the nodes that have stopped a roll to its `skip`. One that has a fault stays held for that."""
    obj = _named_roll(api, name)
    maintenance = read_whole(obj)
    roll, skipped = maintenance.status.roll, maintenance.spec.skip or ()
    if not (roll and roll.stopped_by):
        raise GpugateError(f"no node has stopped the roll. {summary(maintenance)}")
    nodes = roll.stopped_by
    skip = list(dict.fromkeys([*skipped, *nodes]))
    GPU_MAINTENANCES.patch(api, obj, {"spec": {"skip": skip}}, dry_run=dry_run)
    say(
        f"{name} {'would go' if dry_run else 'goes'} on without {counted(len(nodes), 'node')}: {some(nodes)}."
    )
    say("A node that has a fault stays held for it, and no longer counts against --max-unavailable.")
    if obj["metadata"].get("labels", {}).get(MANAGED_BY_LABEL) != MANAGED_BY:
        say(f"`gpugate hold` did not create it. If it is in Git, set `skip: [{', '.join(skip)}]` there too.")
    if dry_run:
        return
    # So that a `--follow` which comes next does not find the roll still stopped by these nodes.
    deadline = time.monotonic() + CONTROLLER_TIMEOUT
    while (roll := _read_again(api, obj).status.roll) and set(roll.stopped_by) & set(nodes):
        if time.monotonic() >= deadline:
            raise GpugateError("that is recorded, but no controller has taken it yet: is one running?")
        time.sleep(POLL_INTERVAL)


def _named_roll(api: Api, name: str) -> Json:
    found = named(api, name)
    if found is None:
        raise InputError(f"there is no GpuMaintenance {name[:80]!r}; `gpugate hold --list` shows their names")
    if "maxUnavailable" not in found["spec"]:
        raise InputError(f"{name} is not a roll, as it has no maxUnavailable; `gpugate hold --list` shows it")
    return found


def _read_again(api: Api, obj: Json) -> Maintenance:
    name = obj["metadata"]["name"]
    found = GPU_MAINTENANCES.find(api, name)
    if found is None or found["metadata"]["uid"] != obj["metadata"]["uid"]:
        raise GpugateError(f"the GpuMaintenance {name} has been deleted")
    return read_whole(found)
