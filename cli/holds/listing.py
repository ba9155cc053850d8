"""Builds and prints the list of `gpugate hold --list`.

These records are also its JSON, so keys may only be added.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from rich.console import Group, RenderableType
from rich.text import Text

from cli.holds.find import by_node
from cli.holds.rolls import describe_roll
from cli.requests.collection import GPU_MAINTENANCES
from cli.views.terminal import columns, plain
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.maintenance import MaintenancePhase, Window
from gpugate.api.record import Record
from gpugate.api.stored import open_spec
from gpugate.kube.client import GPUNODES, Api
from gpugate.kube.events import timestamp
from monitor.controller.cache.read_operators import Maintenance
from monitor.controller.cache.snapshot import NodeMaintenance
from monitor.controller.node.windows import is_draining

_PENDING = "Pending"  # the phase that is shown until a controller has written a status
_HEADER = ("NAME", "NODE", "KIND", "PHASE", "START", "END", "DRAIN", "REASON")
_NEEDS_ATTENTION = (MaintenancePhase.IGNORED, MaintenancePhase.FAILED)


class Hold(Record):
    """One hold, maintenance window or turn in a rolling maintenance, on one node."""

    name: str  # of the GpuMaintenance; for a cloud's maintenance, the key of the cloud's mark on the Node
    node: str
    kind: Literal["hold", "window", "roll", "cloud"]
    phase: str
    message: str = ""
    start: float | None = None  # in epoch seconds, as is `end`; a manual hold has no start
    end: float | None = None
    drain: bool = False
    note: str = ""  # who asked for it, and why


class RollSummary(Record):
    """The progress of one rolling maintenance."""

    name: str
    phase: str
    message: str  # a whole sentence
    max_unavailable: int
    nodes: int
    done: int  # how many of the nodes have ended their turn
    stopped_by: tuple[str, ...] = ()  # the nodes that have stopped the rolling maintenance


class HoldList(Record):
    """The whole output of `gpugate hold --list`."""

    v: Literal[1] = 1
    holds: tuple[Hold, ...]  # manual holds first, then by their start
    rolls: tuple[RollSummary, ...] = ()
    problems: tuple[str, ...] = ()  # such as a selector that matches no node


def list_holds(api: Api, nodes: Collection[str]) -> HoldList:
    """Returns the holds and maintenance windows of these nodes, or of all nodes if `nodes` is empty."""
    found, rolls, problems = announced_windows(api), [], []
    for obj in GPU_MAINTENANCES.items(api):
        parts = by_node(obj)
        found += map(_maintenance_as_hold, parts.values())
        if nodes and parts.keys().isdisjoint(nodes):
            continue
        with suppress(ValueError):  # if the object cannot be read, the rows of its nodes already say so
            whole = Maintenance.read(obj)
            if whole.spec.max_unavailable:
                rolls.append(_summarise_roll(whole))
            elif whole.status.message:
                problems.append(f"{whole.name}: {whole.status.message}")
    if nodes:
        found = [hold for hold in found if hold.node in nodes]
    holds = sorted(found, key=lambda hold: (hold.start or 0, hold.name, hold.node))
    return HoldList(holds=tuple(holds), rolls=tuple(rolls), problems=tuple(problems))


def _summarise_roll(maintenance: Maintenance) -> RollSummary:
    roll, nodes = maintenance.status.roll, maintenance.by_node()
    return RollSummary(
        name=maintenance.name,
        phase=roll.phase if roll else _PENDING,
        message=describe_roll(maintenance),
        max_unavailable=maintenance.spec.max_unavailable or 0,
        nodes=len(nodes),
        done=sum(turn.ended is not None for node, turn in maintenance.turns.items() if node in nodes),
        stopped_by=roll.stopped_by if roll else (),
    )


def _maintenance_as_hold(entry: NodeMaintenance) -> Hold:
    kind: Literal["hold", "window"] = "hold" if entry.start is None else "window"
    return Hold(
        name=entry.name,
        node=entry.node,
        kind="roll" if entry.rolling else kind,
        phase=entry.progress.phase if entry.progress else _PENDING,
        message=entry.progress.message if entry.progress else "no controller has taken it yet",
        start=entry.start,
        end=entry.end,
        drain=entry.drain,
        note=entry.note,
    )


def announced_windows(api: Api) -> list[Hold]:
    """Returns the maintenance that clouds have announced, which only the GpuNodes record."""
    found: list[Hold] = []
    for gpunode in api.items(GPUNODES):
        if gpunode.get("spec", {}).get("maintenance"):
            node, (spec, _) = gpunode["metadata"]["name"], open_spec(gpunode["spec"])
            found += [
                cloud_window_as_hold(node, window, spec)
                for window in spec.maintenance
                if not window.by_operator
            ]
    return found


def cloud_window_as_hold(node: str, window: Window, spec: GpuNodeSpec) -> Hold:
    """Returns the entry for a maintenance window that a cloud has announced.

    Such a window has no GpuMaintenance and so no status. Its phase is derived from the GpuNode's `spec`.
    """
    incident = spec.incident
    if window.over:
        phase = MaintenancePhase.DONE
    elif window.problem:
        phase = MaintenancePhase.IGNORED
    elif window.near and incident and incident.held_since is not None:  # `near` means in effect
        phase = MaintenancePhase.DRAINING if is_draining(spec) else MaintenancePhase.HELD
    else:
        phase = MaintenancePhase.PLANNED
    return Hold(
        name=window.source,
        node=node,
        kind="cloud",
        phase=phase,
        message=window.problem,
        start=window.at,
        end=window.until,
        drain=window.drain,
        note=window.note or "announced on the Node",
    )


def render(listed: HoldList) -> RenderableType:
    lines = [plain(line) for line in (*(roll.message for roll in listed.rolls), *listed.problems)]
    if not listed.holds:
        return Group(*lines) if lines else Text("There is no hold and no maintenance window.")
    table = columns([Text(title, "dim") for title in _HEADER], *map(_row, listed.holds))
    return Group(table, Text(), *lines) if lines else table


def _row(hold: Hold) -> list[Text]:
    # The phase Held needs its message too, which tells whether pods still run and what a drain waits for.
    explained = hold.message and hold.phase in (*_NEEDS_ATTENTION, MaintenancePhase.HELD)
    return [
        plain(hold.name),
        plain(hold.node),
        Text(hold.kind),
        Text(hold.phase, "yellow" if hold.phase in _NEEDS_ATTENTION else ""),
        Text(timestamp(hold.start) if hold.start else "-"),
        Text(timestamp(hold.end) if hold.end else "-"),
        Text("yes" if hold.drain else "-"),
        plain(f"{hold.note} ({hold.message})" if explained else hold.note),
    ]
