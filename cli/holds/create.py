"""Creates the GpuMaintenance for `gpugate hold`, and reports what the controller does with it."""

import time

import click

from cli.holds.find import by_node
from cli.holds.repairs import about_repairs
from cli.holds.rolls import start_roll
from cli.requests.collection import CONTROLLER_TIMEOUT, GPU_MAINTENANCES, POLL_INTERVAL
from cli.requests.live_node import LiveNode, NodeReader
from cli.views.installation import INSTALL_CRDS
from cli.views.terminal import counted, say, some
from gpugate.api.maintenance import MaintenancePhase, MaintenanceSpec, NodeProgress
from gpugate.api.names import Mode
from gpugate.api.record import Json
from gpugate.kube.client import Api
from gpugate.kube.events import timestamp
from gpugate.util.errors import GpugateError
from monitor.controller.node.facts import Facts
from monitor.controller.node.fleet import Fleet
from monitor.controller.node.windows import DRAIN_IS_NEXT, why_ignored

_HELD_PHASES = (MaintenancePhase.HELD, MaintenancePhase.DRAINING)


def create_maintenance(api: Api, namespace: str, spec: MaintenanceSpec, *, dry_run: bool) -> None:
    """Creates a hold, a maintenance window or a rolling maintenance. `spec` must list its nodes by name."""
    assert spec.nodes
    kind = "window" if spec.start else "hold"
    prefix = f"{'roll' if spec.max_unavailable else kind}-{spec.nodes[0]}"
    if dry_run or spec.max_unavailable:
        # The API server silently drops a field that an old CRD lacks. A dry run reveals that in time.
        stored = GPU_MAINTENANCES.create(api, prefix, spec, dry_run=True)["spec"]
        if stored.get("maxUnavailable") != spec.max_unavailable:
            raise GpugateError(
                "the CRD of GpuMaintenance does not know maxUnavailable, so all of the nodes would be held "
                f"at once; {INSTALL_CRDS}"
            )
    if dry_run:
        _report_dry_run(NodeReader(api, namespace), spec, api.now())
    elif spec.max_unavailable:
        start_roll(api, prefix, spec)
    else:
        _report_hold(api, GPU_MAINTENANCES.create(api, prefix, spec)["metadata"], kind, spec)
    for sentence in about_repairs(api, namespace, spec.nodes):
        say(sentence)


def _report_hold(api: Api, metadata: Json, kind: str, spec: MaintenanceSpec) -> None:
    """Prints the outcome for each node. Raises an error unless each is held, or is planned to be held."""
    nodes = spec.nodes or ()
    name = metadata["name"]
    say(f"Created the GpuMaintenance {name}.")
    cancel = f"`gpugate hold --cancel {name}`"
    progress = _wait_for_progress(api, name, metadata["uid"], manual=spec.start is None)
    problems = []
    for node, reached in progress.items():
        if problem := _why_not_held(node, reached, spec):
            problems.append(problem)
        else:
            say(_describe_progress(node, reached, spec))
    if unanswered := [node for node in nodes if node not in progress]:
        problems.append(
            f"the {kind} is recorded, but no controller has taken it yet for {some(unanswered)}: "
            "is one running?"
        )
    if problems:
        if unanswered or any(node.phase is not MaintenancePhase.DONE for node in progress.values()):
            problems.append(
                f"The {kind} stays, and takes effect as soon as gpugate can act on it. {cancel} deletes it."
            )
        raise GpugateError("\n".join(problems))
    _say_how_to_end(spec, cancel)


def _say_how_to_end(spec: MaintenanceSpec, cancel: str) -> None:
    nodes = spec.nodes or ()
    release = f"`gpugate release {nodes[0] if len(nodes) == 1 else 'NODE'}`"
    if spec.start is None:
        click.echo(f"{release} or {cancel} ends the hold.")
    elif spec.end is None:
        click.echo(f"Once it has begun, a reboot or {release} ends the window. {cancel} cancels it.")
    else:
        click.echo(f"Once it has begun, {release} ends the window early. {cancel} cancels it.")


def _wait_for_progress(api: Api, name: str, uid: str, *, manual: bool) -> dict[str, NodeProgress]:
    """Waits for the controller, and returns the progress of each node that has some by the deadline.

    A `manual` hold stays in the phase Planned until the Node has its taint. For such a hold, this also waits
    for the taint, and for the controller's first report on the drain.
    """
    deadline = time.monotonic() + CONTROLLER_TIMEOUT
    while True:
        found = GPU_MAINTENANCES.find(api, name)
        entries = by_node(found) if found and found["metadata"]["uid"] == uid else {}
        if not entries:
            raise GpugateError(f"the GpuMaintenance {name} has been ended or deleted meanwhile")
        progress = {node: entry.progress for node, entry in entries.items() if entry.progress}
        unsettled = manual and any(
            node.phase is MaintenancePhase.PLANNED or node.message == DRAIN_IS_NEXT
            for node in progress.values()
        )
        if (len(progress) == len(entries) and not unsettled) or time.monotonic() >= deadline:
            return progress
        time.sleep(POLL_INTERVAL)


def _why_not_held(node: str, progress: NodeProgress, spec: MaintenanceSpec) -> str:
    """Says why the node is neither held nor planned to be held. Returns an empty string if all is well."""
    if progress.phase in _HELD_PHASES or (progress.phase is MaintenancePhase.PLANNED and spec.start):
        return ""
    if progress.phase is MaintenancePhase.DONE:
        return f"the GpuMaintenance has already ended for {node}"
    if spec.start:
        return f"the window is recorded, but {node} will not be held for it: {progress.message}"
    return f"the hold is recorded, but {node} still takes work: {progress.message}"


def _describe_progress(node: str, progress: NodeProgress, spec: MaintenanceSpec) -> str:
    until = f" until {timestamp(spec.end.timestamp())}" if spec.end else ""
    if spec.start is None and spec.drain:
        more = f" `gpugate why {node}` says more." if " waits for " in progress.message else ""
        return f"{node} is held{until}: {progress.message.rstrip('.')}.{more}"
    if spec.start is None:
        return f"{node} is held{until}."
    drain = ", with a drain" if spec.drain else ""
    held = " It is already held for that." if progress.phase in _HELD_PHASES else ""
    planned = f"{node}: maintenance is planned at {timestamp(spec.start.timestamp())}{until}{drain}.{held}"
    return f"{planned} {progress.message[:1].upper()}{progress.message[1:]}."


def _report_dry_run(reader: NodeReader, spec: MaintenanceSpec, now: float) -> None:
    """Says what the new GpuMaintenance would do to each node."""
    nodes = spec.nodes or ()
    for name in nodes:
        say(f"{name} {_describe_dry_run(reader.read(name), spec, now)}.")
    pace = f", {spec.max_unavailable} at a time and idle ones first" if spec.max_unavailable else ""
    start = f", from {timestamp(spec.start.timestamp())}" if spec.start else ""
    end = f", until {timestamp(spec.end.timestamp())}" if spec.end else ""
    say(f"Would create a GpuMaintenance of {counted(len(nodes), 'node')}{pace}{start}{end}.")
    if not reader.knows_settings:
        say("gpugate's settings cannot be read, so this assumes the mode block. Does -n name its namespace?")


def _describe_dry_run(live: LiveNode, spec: MaintenanceSpec, now: float) -> str:
    """Returns the rest of a sentence that begins with the node's name."""
    facts = Facts(live.view, live.view.spec, Fleet(live.settings), live.settings, now)
    if why := why_ignored(facts):
        return f"would not be held, as {why}"
    is_window = spec.start is not None and not spec.max_unavailable
    drains = spec.drain or (is_window and facts.mode.allows(Mode.DRAIN))
    turn = " in its turn" if spec.max_unavailable else ""
    state = f". It is {live.view.spec.state} now" if live.view.spec.incident else ""
    return f"would be held{' and drained' if drains else ''}{turn}{state}"
