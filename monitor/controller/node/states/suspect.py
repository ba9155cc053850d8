"""Suspect: a check has failed in a user's pod, and the node is held while gpugate repeats that check.

The failure is a *report* until gpugate's own run confirms it or clears it.
"""

from gpugate.api.causes import FailedCheck
from gpugate.api.gpunode import Settlement
from gpugate.api.incident import Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import Reason
from monitor.controller.node import reports
from monitor.controller.node.budgets import Budget
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans
from monitor.controller.node.effects import (
    Close,
    Deadline,
    Effects,
    EndRun,
    Move,
    UpdateCause,
    UpdateIncident,
)
from monitor.controller.node.facts import within
from monitor.controller.node.gpus import free_gpus
from monitor.controller.node.states import moves


def reconcile(ctx: Context) -> Effects:
    """Ends the wait for the reports whose time is up. `diagnostics/confirm.py` runs the checks."""
    if ctx.problems or ctx.maintenance:
        yield from moves.take_out_of_service(ctx)
        return
    open_reports = ctx.incident.reports
    allowed = ctx.settings.confirm.timeout + _extra_time(ctx)
    deadlines = {report: max(report.since, ctx.spec.since) + allowed for report in open_reports}
    if late := [report for report in open_reports if ctx.now >= deadlines[report]]:
        yield from _give_up_on(ctx, late)
    else:
        outcome = (
            "it needs a human"
            if _needs_human(ctx, open_reports)
            else "it returns to service with the failure unconfirmed"
        )
        yield Deadline(min(deadlines.values()), outcome)


def _extra_time(ctx: Context) -> float:
    """Returns how much longer the run under way may take because of a namespace's own settings."""
    if (run := ctx.spec.run_under_way) is None:
        return 0
    return max(0, plans.longest(ctx, run.plan) - plans.longest(ctx, run.plan.replace(settings_of="")))


def _needs_human(ctx: Context, late: list[FailedCheck]) -> bool:
    """Says whether reports that could not be tested in time call for a human.

    They do if the node also had a proven fault, or an earlier report that was not tested either. The limit on
    such nodes, `Budget.UNSETTLED`, must have room too.
    """
    unanswered = [old for old in reports.recently_settled(ctx) if old.settlement is not Settlement.REFUTED]
    return any(
        (report.explained or any(old.at <= max(report.since, ctx.spec.since) for old in unanswered))
        and not ctx.fleet.budgets.report_shortage(Budget.UNSETTLED, ctx.node, report.namespace)
        for report in late
    )


def _give_up_on(ctx: Context, late: list[FailedCheck]) -> Effects:
    """Drops the reports that could not be tested in time, or calls a human if more is wrong."""
    message = f"a pod's report of a failed check was not settled {within(ctx.settings.confirm.timeout)}"
    private = f"{late[0].check}: {plans.why_no_answer(ctx)}"
    yield reports.settle(ctx, {report: reports.why_untested(ctx, report) for report in late})
    if _needs_human(ctx, late):
        yield EndRun()
        yield UpdateIncident(free_gpus=free_gpus(ctx.view, ctx.settings))
        yield Move(State.NEEDS_HUMAN, Reason.UNCONFIRMED_AGAIN, message, private, obstacle=Obstacle.REPORTS)
        return
    for report in late:
        yield UpdateCause(report, cleared=ctx.now)
    if len(late) == len(ctx.incident.reports):
        yield Close(Reason.UNCONFIRMED, message, private)


def next_step(ctx: Context) -> str:
    return "gpugate repeats the check on the same GPUs. A pass frees the node; a failure quarantines it."
