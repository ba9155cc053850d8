"""Deferred: the node has an incident but is not held, because of the mode, an opt-out or a budget."""

from gpugate.api import names
from gpugate.api.causes import FailedCheck
from gpugate.api.transitions import Reason, Wait
from monitor.controller.node import reports
from monitor.controller.node.budgets import WAITS_FOR_A_HOLD
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Close, Effects, Then, UpdateCause, UpdateIncident, WaitFor
from monitor.controller.node.states import moves


def reconcile(ctx: Context) -> Effects:
    """Drops the reports that no longer matter, and then tries to hold the node or to end its incident."""
    if ctx.has_rebooted:
        yield from moves.mark_repaired(ctx.incident.clearable)
    if ctx.may_act:
        yield UpdateIncident(boot_id=ctx.boot_id)
    for report in ctx.incident.reports:
        if not _is_still_wanted(ctx, report):
            yield UpdateCause(report, cleared=ctx.now)
    yield Then(_hold_or_close)


def _hold_or_close(ctx: Context) -> Effects:
    """Holds the node if that is called for and possible, or closes an incident that is over."""
    incident = ctx.incident
    needs_test = ctx.may_act and ctx.looks_healthy and (incident.needs_proof or incident.serviced)
    if ctx.problems or ctx.maintenance:
        yield from moves.take_out_of_service(ctx)
    elif ctx.has_rebooted and ctx.managed and ctx.looks_healthy:
        # The mode `observe` cannot hold a node for a test, so a reboot ends the incident. A node that is
        # opted out keeps its incident, and is tested once gpugate manages it again.
        yield Close(Reason.CLEARED, "the node was rebooted, and no fault is present")
    elif needs_test or any(policy.only_a_test_clears for policy in ctx.policies):
        yield from moves.hold_for_a_test(ctx, "gpugate may test the node again")
    elif not ctx.managed:
        yield Close(Reason.NOT_MANAGED, "the incident is closed, as gpugate does not manage this node")
    elif not ctx.looks_healthy:
        yield WaitFor(Wait.AGENT)
    elif incident.reports:
        yield from moves.suspect_if_room(ctx)
    else:
        yield Close(Reason.CLEARED, "the cause is gone, and the node was not held")


def _is_still_wanted(ctx: Context, report: FailedCheck) -> bool:
    """Says whether a failure in a user's pod (a report) still has to be tested.

    A report normally ends with its pod. A report that waits for a slot in a budget is kept for
    `confirm.window`.
    """
    if not (ctx.managed and reports.is_trusted(ctx, report)):
        return False
    waiting = ctx.may_act and ctx.recorded.wait in WAITS_FOR_A_HOLD
    recent = ctx.now < report.since + ctx.settings.confirm.window
    return reports.reporter(ctx, report) is not None or (waiting and recent)


def next_step(ctx: Context) -> str:
    if not ctx.managed:
        return f"Nothing: the node has the label {names.MANAGED_LABEL}=false."
    if not ctx.may_act:
        return (
            "Nothing: the mode is observe. In the mode block, gpugate would taint the node. "
            "`gpugate verify` tests it again."
        )
    if ctx.incident.only_reported and ctx.spec.wait is None:
        return "Nothing, until the earlier reports are older than confirm.window."
    return "gpugate holds it as soon as the budget has room, worst node first."
