"""What `gpugate hold --dry-run` says of a new hold, window or roll."""

from cli.requests.live_node import LiveNode, NodeReader
from cli.views.terminal import counted, say
from gpugate.api.maintenance import MaintenanceSpec
from gpugate.api.names import Mode
from gpugate.kube.events import timestamp
from monitor.controller.node.facts import Facts
from monitor.controller.node.fleet import Fleet
from monitor.controller.node.windows import why_ignored


def report(reader: NodeReader, spec: MaintenanceSpec, now: float) -> None:
    nodes = spec.nodes or ()
    for name in nodes:
        say(f"{name} {_outcome(reader.read(name), spec, now)}.")
    pace = f", {spec.max_unavailable} at a time and idle ones first" if spec.max_unavailable else ""
    start = f", from {timestamp(spec.start.timestamp())}" if spec.start else ""
    end = f", until {timestamp(spec.end.timestamp())}" if spec.end else ""
    say(f"Would create a GpuMaintenance of {counted(len(nodes), 'node')}{pace}{start}{end}.")
    if not reader.knows_settings:
        say("gpugate's settings cannot be read, so this takes the mode to be block. Is -n its namespace?")


def _outcome(live: LiveNode, spec: MaintenanceSpec, now: float) -> str:
    facts = Facts(live.view, live.view.spec, Fleet(live.settings), live.settings, now)
    if why := why_ignored(facts):
        return f"would not be held, as {why}"
    is_window = spec.start is not None and not spec.max_unavailable
    drains = spec.drain or (is_window and facts.mode.allows(Mode.DRAIN))
    turn = " in its turn" if spec.max_unavailable else ""
    state = f". It is {live.view.spec.state} now" if live.view.spec.incident else ""
    return f"would be held{' and drained' if drains else ''}{turn}{state}"
