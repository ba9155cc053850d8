"""The transitions that several states share. Every state takes its holds through `_if_held`.

To *defer* a node is to move it to Deferred, where it has an incident but is not held. A *report* is a failed
check in a user's pod that gpugate has not confirmed. An argument named `private` is text with tenants' names,
which is kept out of the Node's Events.
"""

from collections.abc import Iterable

from gpugate.api.causes import FailedCheck
from gpugate.api.incident import Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import Reason
from monitor.controller.node import attempts
from monitor.controller.node.budgets import Budget, Shortage
from monitor.controller.node.conditions import REPORTED
from monitor.controller.node.context import Context
from monitor.controller.node.effects import (
    Effect,
    Effects,
    EndRun,
    Hold,
    LiftHold,
    Move,
    UpdateCause,
    UpdateIncident,
    WaitForRoom,
    WakeAt,
)


def take_out_of_service(ctx: Context) -> Effects:
    """Holds a node: in Quarantined if it has a problem, and otherwise in Maintenance."""
    return quarantine(ctx) if ctx.problems else begin_maintenance(ctx)


def quarantine(ctx: Context, reason: Reason = Reason.FAULT_FOUND, *, prefix: str = "") -> Effects:
    """Moves a node that has a problem to Quarantined, or defers it if it cannot be held.

    The message names the problem, after `prefix`.
    """
    problem = str(ctx.problems[0].cause)
    for report in ctx.incident.reports:
        yield UpdateCause(report, explained=True)
    yield UpdateIncident(release_ordered=False, free_gpus=None)
    yield from _if_held(ctx, problem, [EndRun(), Move(State.QUARANTINED, reason, prefix + problem)])


def begin_maintenance(ctx: Context) -> Effects:
    """Moves a node to Maintenance, or defers it if it cannot be held."""
    policy = max(ctx.maintenance, key=lambda policy: policy.urgency)
    move = Move(State.MAINTENANCE, policy.reason or Reason.MAINTENANCE_NEAR, str(policy.cause))
    yield EndRun()
    yield from _if_held(ctx, move.message, [move])


def begin_verifying(ctx: Context, reason: Reason, message: str, *, repaired: bool = False) -> Effects:
    """Moves a node to Verifying.

    With `repaired`, the node's failed checks no longer count as failing, and only another run can tell
    whether they still fail.
    """
    yield EndRun()
    yield UpdateIncident(
        boot_id=ctx.boot_id,
        healthy_since=ctx.now if ctx.looks_healthy else None,
        earlier_failures=tuple(cause.identity for cause in ctx.incident.failures),
        free_gpus=None,
        drain_began=None,
        drains=0,
    )
    if repaired:
        yield from mark_repaired(ctx.incident.clearable)
    yield Move(State.VERIFYING, reason, message, settling=repaired)


def hold_for_a_test(ctx: Context, message: str) -> Effects:
    """Holds a node that shows no problem now, but has not been verified since its last problem."""
    effects = begin_verifying(ctx, Reason.RETESTING, message)
    return _if_held(ctx, "it has not been verified since its fault", effects)


def mark_repaired(checks: Iterable[FailedCheck]) -> Effects:
    for check in checks:
        yield UpdateCause(check, repaired=True)


def suspect_if_room(ctx: Context) -> Effects:
    """Moves a node to Suspect if the budgets have room for one of its reports, and otherwise defers it.

    The node's other reports are then tested too.
    """
    fleet, reports, confirm = ctx.fleet, ctx.incident.reports, ctx.settings.confirm
    worthy = [report for report in reports if fleet.is_worth_a_hold(report.namespace, report.check, ctx.now)]
    shortages = [fleet.budgets.report_shortage(Budget.SUSPECT, ctx.node, r.namespace) for r in worthy]
    private = describe_report(reports[0])
    yield WakeAt(reports[0].since + confirm.window)
    if ctx.may_act and not worthy:
        yield WakeAt(ctx.now + confirm.timeout)
        message = f"not held, as earlier reports could not be tested: {REPORTED}"
        yield from _defer(ctx, Reason.NOT_TESTABLE, message, private)
    elif ctx.may_act and all(shortages) and shortages[0]:
        yield from _wait_for_room(ctx, shortages[0], REPORTED, private)
    else:
        yield from _if_held(
            ctx, REPORTED, [Move(State.SUSPECT, Reason.CHECK_FAILED, REPORTED, private)], private
        )


def describe_report(report: FailedCheck) -> str:
    return f"in the pod {report.namespace}/{report.pod}, {report}"


def stand_down(ctx: Context) -> Effects:
    """Lifts the hold of a node on which gpugate may no longer act. Its incident stays open."""
    if ctx.may_act or ctx.spec.state in (State.HEALTHY, State.DEFERRED):
        return
    if ctx.spec.state is State.REPAIRING:
        yield attempts.call_off(ctx)
    cause = str(ctx.problems[0].cause) if ctx.problems else f"it was {ctx.spec.state}"
    yield from _defer_unheld(ctx, "; ".join(filter(None, (attempts.why_not_withdrawable(ctx), cause))))


def withdraw_request(ctx: Context) -> Effects:
    """Calls off a repair request that nobody has taken up. gpugate asks again once nothing rules it out."""
    yield attempts.call_off(ctx)
    if attempts.why_not_withdrawable(ctx):
        yield leave_request_to_a_human(ctx)
    else:
        message = f"the request for a {ctx.incident.attempts[-1].repair.noun} is withdrawn"
        yield Move(State.QUARANTINED, Reason.REPAIR_CALLED_OFF, message)


def leave_request_to_a_human(ctx: Context) -> Move:
    """Keeps a node held if its repair request cannot be withdrawn, as the platform may still act on it."""
    message = f"{attempts.why_not_withdrawable(ctx)}; then run `gpugate release`"
    return Move(State.NEEDS_HUMAN, Reason.REPAIR_NOT_TAKEN_UP, message, obstacle=Obstacle.REPAIR)


def make_room(ctx: Context) -> Effects:
    """Lifts a hold that is only for reports, once real failures need its slot in the budget."""
    budgets, incident = ctx.fleet.budgets, ctx.spec.incident
    if not (incident and incident.only_reported and incident.reports and budgets.must_make_room(ctx.node)):
        return
    if shortage := ctx.hold_shortage:
        yield from _wait_for_room(ctx, shortage, REPORTED, describe_report(incident.reports[0]))


def _if_held(ctx: Context, cause: str, effects: Iterable[Effect], private: str = "") -> Effects:
    """Holds the node and yields `effects`. If the node cannot be held, defers it instead.

    A node that is already held keeps its hold, with one exception. A node that was held only for reports must
    pass the budget again when it gets a real cause.
    """
    before = ctx.recorded.incident
    was_on_reports = before is not None and before.only_reported and not ctx.incident.only_reported
    if ctx.incident.held_since is None and not ctx.may_act:
        yield from _defer_unheld(ctx, cause, private)
    elif (ctx.incident.held_since is None or was_on_reports) and (shortage := ctx.hold_shortage):
        yield from _wait_for_room(ctx, shortage, cause, private)
    else:
        yield Hold()
        yield from effects


def _wait_for_room(ctx: Context, shortage: Shortage, cause: str, private: str) -> Effects:
    yield WaitForRoom(shortage)
    message = f"not held until there is room in {shortage.name}: {cause}"
    yield from _defer(ctx, Reason.BUDGET_SPENT, message, private)


def _defer_unheld(ctx: Context, cause: str, private: str = "") -> Effects:
    """Defers a node on which gpugate may not act, because of the mode or an opt-out."""
    if ctx.managed:
        return _defer(
            ctx, Reason.OBSERVING, f"would taint the node, but the mode is observe: {cause}", private
        )
    return _defer(
        ctx, Reason.NOT_MANAGED, f"not held, as gpugate does not manage this node: {cause}", private
    )


def _defer(ctx: Context, reason: Reason, message: str, private: str) -> Effects:
    if ctx.spec.state is not State.DEFERRED:
        yield EndRun()
    yield LiftHold()
    yield UpdateIncident(free_gpus=None, drain_began=None, drains=0)
    yield Move(State.DEFERRED, reason, message, private)
