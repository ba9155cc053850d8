"""Keeps `spec.maintenance` up to date: the node's manual holds and maintenance windows.

A `Window` stands for a manual hold, an operator's or a cloud's maintenance window, or the node's *turn* in a
rolling maintenance. It is `near` while it is in effect, which can be before the work begins. It is `over`
once it has ended for this node. A cloud announces its windows by a *mark* on the Node.
"""

import math
import re
from collections.abc import Iterator, Mapping

from gpugate.api.findings import Remedy
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.incident import Obstacle
from gpugate.api.maintenance import MaintenancePhase, Window
from gpugate.api.names import State
from gpugate.api.transitions import NoteReason, Wait
from gpugate.kube.announcements import Announcement
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import NodeMaintenance, Request
from monitor.controller.node import drain, turns
from monitor.controller.node.actions import SetMaintenanceProgress
from monitor.controller.node.budgets import Shortage
from monitor.controller.node.causes.maintenance import drain_time
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Note, Then, Update, UpdateIncident, WaitForRoom, WakeAt
from monitor.controller.node.facts import Facts
from monitor.controller.node.gpus import has_gpu_pods

# A maintenance window lasts a few hours. If a cloud's mark is first seen more than this many seconds after
# its time, the mark is a leftover.
_STALE_AFTER = 4 * 3600.0
DRAIN_IS_NEXT = "the node takes no new work, and its drain is next"
_LIKE_A_TIME = re.compile(r"\d:\d\d|\d{4}-\d\d-\d\d")


def update(ctx: Context) -> Effects:
    """Records the node's manual holds and maintenance windows, and notes each one that has changed."""
    before = {(window.source, window.uid): window for window in ctx.spec.maintenance}
    windows = list(_listed_windows(ctx, before))
    if not (windows or before or ctx.spec.incident):
        return
    current = sorted((_followed(ctx, window) for window in windows), key=lambda w: (w.at or 0, w.source))
    yield Update(maintenance=tuple(current))
    if shortage := next(filter(None, (_shortage_for(ctx, window) for window in current)), None):
        yield WaitForRoom(shortage)
    for window in current:
        yield from _tell_of_change(before.pop((window.source, window.uid), None), window, ctx.now)
        yield WakeAt(_in_effect_from(ctx, window), window.at or 0, window.until or 0)
    for gone in before.values():
        if not gone.over:
            yield _ended(gone, "was cancelled" if gone.by_operator else "is no longer announced")
    if ctx.spec.incident:
        # A window that is gone counts too: it may have begun and ended while no controller was running.
        yield Then(_note_service, any(_has_begun(ctx, window) for window in (*windows, *before.values())))


def _listed_windows(ctx: Context, known: Mapping[tuple[str, str], Window]) -> Iterator[Window]:
    """Yields what the GpuMaintenances and the cloud's announcements ask for. `known` is by source and uid."""
    for maintenance in ctx.view.maintenances:
        if not (maintenance.is_done or maintenance.awaits_turn):
            yield _requested(maintenance, known.get((maintenance.name, maintenance.uid)))
    # For one source, the site's own signal comes last and wins.
    marks = {mark.source: mark for mark in ctx.node.announcements}
    for source, mark in marks.items():
        if mark.when != "underWay" and ctx.managed:
            yield _announced(ctx, mark, known.get((source, "")))


def _requested(maintenance: NodeMaintenance, known: Window | None) -> Window:
    """Returns the window that a GpuMaintenance asks for. It keeps its progress unless its start changed."""
    window = Window(
        source=maintenance.name,
        uid=maintenance.uid,
        note=maintenance.note,
        at=maintenance.start,
        until=maintenance.end,
        drain=maintenance.drain,
        turn=maintenance.turn,
    )
    if known and (known.at, known.turn) == (window.at, window.turn):
        return window.replace(boot_id=known.boot_id, over=known.over, outcome=known.outcome)
    return window


def _announced(ctx: Context, mark: Announcement, known: Window | None) -> Window:
    """Returns the window that a cloud's mark announces. Its `problem` says why it cannot be used."""
    at = mark.at
    if at is None and mark.when == "soon" and not _LIKE_A_TIME.search(mark.value):
        at = (known and known.at) or ctx.now
    if known and known.at == at:
        return known
    problem = "" if at else f"no time can be read from {mark.value!r}"
    if at and ctx.now > at + _STALE_AFTER:
        problem = "the time lies in the past"
    return Window(source=mark.source, at=at, problem=problem, boot_id=known.boot_id if known else "")


def _in_effect_from(ctx: Context, window: Window) -> float:
    if window.problem or window.over:
        return math.inf
    settings = ctx.settings.maintenance
    return (window.at or 0) - max(settings.hold_ahead, settings.drain_ahead)


def _was_rebooted_by_others(ctx: Context, window: Window, boot_id: str) -> bool:
    """Says whether the node has booted while the window was in effect, other than by gpugate's own repair."""
    attempts = ctx.spec.incident.effective_attempts if ctx.spec.incident else ()
    own = any(
        attempt.boot_id == window.boot_id and attempt.repair is not Remedy.RESET for attempt in attempts
    )
    return "" not in (window.boot_id, boot_id) and window.boot_id != boot_id and not own


def _shortage_for(ctx: Context, window: Window) -> Shortage | None:
    """Returns the NVLink domain's limit if a turn must wait for it.

    A test or other maintenance may have taken the slot since the turn was given.
    """
    if not window.turn or window.over or ctx.spec.incident or not ctx.may_act:
        return None
    return ctx.fleet.budgets.domain_shortage(ctx.view.domain, ctx.node.name)


def _followed(ctx: Context, window: Window) -> Window:
    """Returns the window with `over`, `near` and `boot_id` up to date.

    An operator's window with no end time lasts until the node reboots.
    """
    over = window.over or (window.until is not None and ctx.now >= window.until)
    if window.turn:
        over = over or _was_rebooted_by_others(ctx, window, ctx.boot_id)
    elif window.by_operator and window.at and window.until is None:
        # A reboot before this time has some other reason, and the technician is still to come.
        on_time = ctx.now >= window.at - ctx.settings.maintenance.drain_ahead
        over = over or (on_time and _was_rebooted_by_others(ctx, window, ctx.boot_id))
    near = not over and ctx.now >= _in_effect_from(ctx, window) and not _shortage_for(ctx, window)
    return window.replace(over=over, near=near, boot_id=ctx.boot_id if near else "")


def _has_begun(ctx: Context, window: Window) -> bool:
    """Says whether the work of a planned window, or of a turn in a rolling maintenance, has started."""
    if window.turn:
        return not window.over
    if window.at is None or ctx.now < _in_effect_from(ctx, window):
        return False
    # Check both boot ids: the kubelet is back before the agent, and a cloud may remove its mark in between.
    rebooted = any(_was_rebooted_by_others(ctx, window, boot) for boot in (ctx.boot_id, ctx.node.boot_id))
    return rebooted or ctx.now >= window.at or bool(ctx.others_work)


def _note_service(ctx: Context, has_begun: bool) -> Effects:
    """Sets `incident.serviced` while someone may be swapping parts.

    Faults during the work do not count against the hardware. A fault from before or after the work does.
    """
    if has_begun and not ctx.incident.failures:
        yield UpdateIncident(serviced=True)
    in_effect = ctx.others_work or any(window.near for window in ctx.spec.maintenance)
    # Just after its reboot, the node may still show what the work left behind.
    if not (in_effect or has_begun) and ctx.has_permanent_problem:
        yield UpdateIncident(serviced=False)


def _tell_of_change(old: Window | None, new: Window, now: float) -> Effects:
    """Adds a note to the node's history if a window is new, has changed or has ended."""
    if new.over:
        if old and not old.over:
            on_time = new.until is not None and now >= new.until
            yield _ended(new, "has reached its end time" if on_time else _after_reboot(new))
    elif old is None or str(old) != str(new):
        if new.problem:
            yield Note(NoteReason.MAINTENANCE_UNREADABLE, str(new), warning=True)
        else:
            yield Note(
                NoteReason.HOLD_ADDED if new.is_manual_hold else NoteReason.MAINTENANCE_PLANNED, str(new)
            )


def _after_reboot(window: Window) -> str:
    """Says what a reboot means for a window. A turn goes on until the node has passed verification."""
    if window.turn:
        return "goes on with verification, as the node has rebooted"
    return "has ended with the node's reboot"


def _ended(window: Window, how: str) -> Note:
    what = "manual hold" if window.is_manual_hold else "maintenance"
    what = "turn in a rolling maintenance" if window.turn else what
    return Note(NoteReason.MAINTENANCE_ENDED, f"its {what} ({window.source}) {how}")


def ended_by(ctx: Context, release: Request) -> list[Window]:
    """Returns the holds and windows that a release ends. An operator's window must have begun."""
    older = {m.uid for m in ctx.view.maintenances if m.created <= release.created}
    named = (window for window in ctx.spec.maintenance if window.source in release.spec.maintenance)

    def is_ended(window: Window) -> bool:
        if window.by_operator:
            return window.has_begun(ctx.now) and window.uid in older
        return window.near

    return list(filter(is_ended, named))


def end(ctx: Context, ended: list[Window], signature: str) -> Effects:
    """Ends these holds and windows for the node. The `signature` says who asked for that, and why."""
    windows = (
        w.replace(over=True, near=False, boot_id="") if w in ended else w for w in ctx.spec.maintenance
    )
    yield Update(maintenance=tuple(windows))
    for window in ended:
        yield _ended(window, f"was ended {signature}")


def publish(ctx: Context) -> Effects:
    """Writes the node's progress into the status of each of its GpuMaintenances."""
    yield from turns.note_outcomes(ctx)
    yield Then(_publish)


def _publish(ctx: Context) -> Effects:
    windows = {window.uid: window for window in ctx.spec.maintenance}
    for maintenance in ctx.view.maintenances:
        if window := windows.get(maintenance.uid):
            yield from report_progress(ctx, maintenance, *_progress(ctx, window))


def report_progress(
    ctx: Context, maintenance: NodeMaintenance, phase: MaintenancePhase, message: str
) -> Effects:
    """Writes the node's entry in a GpuMaintenance's status, if it has changed."""
    progress = maintenance.progress_as(phase, message, ctx.now)
    if progress != maintenance.progress:
        yield SetMaintenanceProgress(maintenance.name, progress)


def why_ignored(facts: Facts) -> str:
    """Returns why no maintenance can hold the node, if none can."""
    if facts.may_act:
        return ""
    return "the mode is observe" if facts.managed else "gpugate does not manage this node"


def _progress(ctx: Context, window: Window) -> tuple[MaintenancePhase, str]:
    """Returns the phase and the message of the node for one of its GpuMaintenances."""
    if window.over and not window.turn:
        return MaintenancePhase.DONE, "it has ended for this node"
    if not (ctx.may_act or turns.has_ended(window)):
        return MaintenancePhase.IGNORED, why_ignored(ctx)
    if window.over:
        return turns.progress_after_work(ctx, window)
    if not (window.near and ctx.spec.incident and (ctx.node.held or ctx.node.unverified)):
        if shortage := _shortage_for(ctx, window):
            return MaintenancePhase.PLANNED, f"the node is held once there is room in {shortage.name}"
        if window.near:
            return MaintenancePhase.PLANNED, "the node is not held for it yet"
        held = f"the node takes no new work from {timestamp(_in_effect_from(ctx, window))}"
        return MaintenancePhase.PLANNED, f"{held}, and {_what_follows(drain_time(window, ctx))}"
    if has_gpu_pods(ctx.view):
        return _progress_of_drain(ctx)
    if window.turn:
        return MaintenancePhase.DRAINED, "the node has no GPU pods: do the work, and reboot or release it"
    return MaintenancePhase.HELD, "the node takes no new work, and has no GPU pods"


def _progress_of_drain(ctx: Context) -> tuple[MaintenancePhase, str]:
    """Returns the progress of a held node that has GPU pods. The phase is Draining only during evictions."""
    spec, due_at = ctx.spec, drain.due_at(ctx, ctx.maintenance)
    if ctx.now < due_at:
        return MaintenancePhase.HELD, f"the node takes no new work, and {_what_follows(due_at)}"
    if is_draining(spec):
        return MaintenancePhase.DRAINING, "the node's GPU pods are being evicted"
    if spec.wait in (None, Wait.MAINTENANCE):
        if drain.remaining(ctx, None) and ctx.incident.drains < drain.MAX_DRAINS:
            return MaintenancePhase.HELD, DRAIN_IS_NEXT
        return MaintenancePhase.HELD, "the node takes no new work, but its drain has left GPU pods behind"
    waits = f"the node still has GPU pods, and its drain waits for {spec.waiting_for}"
    return MaintenancePhase.HELD, f"{waits}. {spec.wait_cause}" if spec.wait_cause else waits


def is_draining(spec: GpuNodeSpec) -> bool:
    """Says whether the node's pods are being asked to leave, for maintenance or for a fault."""
    incident = spec.incident
    if incident is None or spec.frozen_at is not None:
        return False
    for_a_fault = spec.state is State.DRAINING or incident.obstacle is Obstacle.DRAIN
    return for_a_fault or incident.evicting or incident.overdue


def _what_follows(drain_at: float) -> str:
    if drain_at == math.inf:
        return "its GPU pods go on running"
    return f"its GPU pods are evicted from {timestamp(drain_at)}"
