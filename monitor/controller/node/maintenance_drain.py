"""Drains a node for a manual hold or a maintenance window.

This drain does not change the node's state, so it never pages anyone. It takes a slot in the budgets like any
other drain. If a pod does not leave in time, the drain gives the slot up and goes on trying to evict the pod.
"""

from gpugate.api.transitions import NoteReason, Wait
from gpugate.config.base import format_duration
from monitor.controller.node import drain
from monitor.controller.node.budgets import Shortage
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Note, UpdateIncident, WaitFor, WaitForRoom, WakeAt


def advance(ctx: Context) -> Effects:
    """Starts, continues or ends the drain that the node's maintenance calls for."""
    incident, due_at = ctx.incident, drain.due_at(ctx, ctx.maintenance)
    yield WakeAt(due_at)
    if drain.is_due(ctx):
        yield from drain.delete_hung_pods(ctx, None)
    if ctx.now < due_at:
        if incident.evicting or incident.overdue:  # the next drain gives each pod its whole wait
            yield UpdateIncident(evicting=False, overdue=False, drain_began=None)
    elif not drain.remaining(ctx, None):
        if incident.evicting or incident.overdue:
            yield UpdateIncident(evicting=False, overdue=False, drains=incident.drains + 1)
            yield Note(NoteReason.MAINTENANCE_DRAIN, "no GPU pod is left on the node")
    elif incident.evicting or incident.overdue:
        yield from _continue(ctx)
    elif incident.drains < drain.MAX_DRAINS:
        yield from _start(ctx)


def _start(ctx: Context) -> Effects:
    """Begins the drain, or waits for a slot in the budgets."""
    budgets, last_call = ctx.fleet.budgets, min(policy.evict_by for policy in ctx.maintenance)
    # The NVLink domain's limit no longer applies from `last_call` on. The maintenance takes the node down on
    # time in any case, and an eviction does the pods less harm.
    in_domain = budgets.planned_drain_shortage(ctx.view) if ctx.now < last_call else None
    if shortage := budgets.drain_shortage(ctx.node) or in_domain:
        yield WakeAt(last_call)
        yield WaitForRoom(shortage)
        if shortage is in_domain:
            yield from _report_if_stuck(ctx, shortage)
        return
    yield from drain.begin(ctx, None)
    yield UpdateIncident(evicting=True)
    yield WaitFor(Wait.PODS)
    yield Note(NoteReason.MAINTENANCE_DRAIN, "emptying the node of its GPU pods")


def _report_if_stuck(ctx: Context, shortage: Shortage) -> Effects:
    """Reports a long wait for room in an NVLink domain. The nodes that are out may be waiting for a human."""
    timeout = ctx.settings.quarantine.timeout
    stuck_at = max(drain.due_at(ctx, ctx.maintenance), ctx.incident.waiting_since) + timeout
    yield WakeAt(stuck_at)
    if ctx.now < stuck_at:
        return
    why = (
        f"The drain is stuck: it has not begun within {format_duration(timeout)}. Raise budgets.perDomain, "
        f"or bring these nodes back into service: {', '.join(shortage.taken_by)}."
    )
    yield WaitFor(shortage.wait, shortage.name, cause=why)
    if ctx.recorded.wait_cause != why:
        yield Note(NoteReason.MAINTENANCE_DRAIN, why, warning=True)


def _continue(ctx: Context) -> Effects:
    """Evicts the pods that are due. Gives up the budget's slot once a pod has refused for too long."""
    yield WaitFor(Wait.PODS)
    yield from drain.evict_due_pods(ctx, None)
    if ctx.incident.overdue or (overdue := drain.first_overdue(ctx, None)) is None:
        return
    yield WakeAt(overdue.at)
    if ctx.now >= overdue.at:
        yield UpdateIncident(evicting=False, overdue=True)
        yield Note(
            NoteReason.MAINTENANCE_DRAIN, f"{overdue.message}, and gpugate goes on asking", warning=True
        )
