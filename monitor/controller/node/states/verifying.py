"""Verifying: no fault is present any more, and the node must pass its tests. `release.py` says which."""

import math

from gpugate.api.causes import Cause
from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.incident import Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import Reason, Wait
from monitor.controller.node import attempts, release
from monitor.controller.node.conditions import REPORTED
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans
from monitor.controller.node.effects import (
    Close,
    Deadline,
    Effects,
    EndRun,
    Move,
    Update,
    UpdateIncident,
    WaitFor,
)
from monitor.controller.node.facts import within
from monitor.controller.node.gpus import free_gpus
from monitor.controller.node.states import moves

# The remedies of the findings whose `last_seen` the agent renews if it finds them again after a repair.
_SEEN_AFRESH = (Remedy.RESET, Remedy.REBOOT, Remedy.POWER_CYCLE)


def reconcile(ctx: Context) -> Effects:
    """Watches the conditions and the deadline. `diagnostics/verification.py` runs the checks."""
    if ctx.observed_problems:
        yield from _wait_to_settle(ctx)
        return
    if ctx.maintenance and not ctx.problems:
        yield from moves.begin_maintenance(ctx)
        return
    ready_at = release.testable_at(ctx)
    if ready_at == math.inf:
        yield WaitFor(Wait.AGENT)
    elif ctx.now < ready_at:
        yield WaitFor(Wait.HOLD_TIME, until=ready_at, cause=release.explain_hold_time(ctx))
    elif release.required_proof(ctx) is None:
        planned = ctx.incident.only_planned
        why = "its maintenance has ended" if planned else "the fault has cleared and stayed away"
        if any(policy.proof for policy in ctx.policies):
            why += "; it is not tested, as jobs have all of its GPUs"
        yield from finish(ctx, why, passed=False)
        return
    yield from _limit_wait(ctx)


def finish(ctx: Context, message: str, *, passed: bool) -> Effects:
    """Returns a node that has met the rule for release to service, unless something else still holds it."""
    incident = ctx.incident
    yield EndRun()
    if ctx.maintenance and not ctx.problems:
        yield from moves.begin_maintenance(ctx)
        return
    if ctx.awaits_release:
        yield Move(
            State.NEEDS_HUMAN, Reason.AWAITS_RELEASE, f"{message}, but only `gpugate release` ends its hold"
        )
        return
    if incident.held_since is not None and attempts.why_not_withdrawable(ctx):
        yield moves.leave_request_to_a_human(ctx)
        return
    if passed and ctx.node.unverified:
        yield Update(admit=True)
    if not incident.reports:
        yield Close(Reason.VERIFIED if passed else Reason.RECOVERED, message, passed=passed)
        return
    # A check has failed in a user's pod meanwhile, and the node stays held until that has passed too.
    if incident.held_since is None:
        yield from moves.suspect_if_room(ctx)
    else:
        yield Move(State.SUSPECT, Reason.CHECK_FAILED, REPORTED, moves.describe_report(incident.reports[0]))


def _limit_wait(ctx: Context) -> Effects:
    """Calls a human if the node has not been verified within `verify.timeout`."""
    timeout, run = ctx.settings.verify.timeout, ctx.spec.run_under_way
    # The timeout starts again whenever a run clears a check, and the run under way gets its own time on top.
    cleared = (check.cleared or 0 for check in ctx.incident.checks if check.confirmed)
    start = max([ctx.spec.since + release.hold_time(ctx), *cleared])
    deadline = start + timeout + (plans.longest(ctx, run.plan) if run else 0)
    if ctx.now < deadline:
        yield Deadline(
            deadline, "it needs a human" if run else "it needs a human, unless its test is running"
        )
        return
    yield EndRun()
    yield UpdateIncident(free_gpus=free_gpus(ctx.view, ctx.settings))
    message, why = f"the node could not be verified {within(timeout)}", plans.why_no_answer(ctx)
    yield Move(State.NEEDS_HUMAN, Reason.VERIFY_OVERDUE, message, why, obstacle=Obstacle.TEST)


def _wait_to_settle(ctx: Context) -> Effects:
    """Gives a fault that is still active some time to clear after a repair, and then quarantines the node.

    If only new faults are active and one of them is permanent, the node is quarantined at once. If an old
    fault is active too, the wait still applies. Otherwise the repair of the old fault would count as failed
    too early.
    """
    settings, since = ctx.settings.verify, ctx.spec.since
    new = [policy.cause for policy in ctx.observed_problems if _is_new(ctx, policy.cause)]
    all_are_new = len(new) == len(ctx.observed_problems)
    if all_are_new and any(cause.needs_proof for cause in new):
        yield from moves.quarantine(ctx)
    elif ctx.incident.settling and ctx.now < since + settings.settle:
        event = "repair" if ctx.incident.effective_attempts else "reboot"
        event = "release" if ctx.incident.release_ordered else event
        outcome = "the repair counts as failed" if event == "repair" else "it is quarantined"
        yield WaitFor(Wait.SETTLE, event)
        yield Deadline(since + settings.settle, outcome)
    elif not _is_unseen_since_repair(ctx):
        persists = ctx.incident.held_since and not all_are_new
        yield from moves.quarantine(ctx, Reason.FAULT_PERSISTS if persists else Reason.FAULT_FOUND)
    elif ctx.now < since + settings.timeout:
        yield WaitFor(Wait.AGENT)
        yield Deadline(since + settings.timeout, "it needs a human")
    else:
        message = f"the agent could not look for the fault {within(settings.timeout)} of the repair"
        yield Move(State.NEEDS_HUMAN, Reason.VERIFY_OVERDUE, message, obstacle=Obstacle.TEST)


def _is_new(ctx: Context, cause: Cause) -> bool:
    """Says whether a fault has first appeared during this verification.

    A fault that names no part yet is not new if an earlier fault had the same condition, as it may be that
    fault.
    """
    earlier = ctx.incident.earlier_failures
    if earlier is None or cause.identity in earlier or cause.condition in earlier:
        return False
    conditions = {other.condition for other in ctx.incident.failures if other.identity in earlier}
    return cause.is_described or cause.condition not in conditions


def _is_unseen_since_repair(ctx: Context) -> bool:
    """Says whether the agent has not seen any of the permanent faults again since the repair.

    The agent keeps reporting a fault while it cannot look for it, as while the driver loads.
    """
    incident, tried = ctx.incident, ctx.incident.effective_attempts
    if not (incident.settling and tried and ctx.record) or incident.release_ordered:
        return False
    last_seen = {found.key: found.last_seen for found in ctx.record.findings if found.remedy in _SEEN_AFRESH}
    before = dict(tried[-1].seen)
    permanent = [policy.cause.identity for policy in ctx.observed_problems if policy.cause.remedy in REPAIRS]
    return bool(permanent) and all(
        last_seen.get(key, math.inf) <= before.get(key, -math.inf) for key in permanent
    )


def next_step(ctx: Context) -> str:
    if ctx.observed_problems:
        return "If the fault clears, and the node passes any checks that are due, it returns to service."
    return "If it stays healthy, and passes any checks that are due, it returns to service."
