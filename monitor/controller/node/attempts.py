"""Follows a recorded repair attempt: how far it has come, when to call it off, and whether it worked.

A *method* is a way to carry out a repair, such as a Job on the node (see `methods/`). One method puts a
*request* on the Node, which the platform *takes up* when it begins the repair.
"""

from dataclasses import replace

from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.incident import Attempt, Obstacle
from gpugate.api.names import Mode, State
from monitor.controller.node import methods, repairs
from monitor.controller.node.actions import Delete, WithdrawRepair
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Update, UpdateAttempt, UpdateIncident
from monitor.controller.node.methods.base import Method, Progress, Stage
from monitor.controller.node.methods.node_deletion import NodeDeletion

EVIDENCE_SUFFIX = "-evidence"  # ends the name of a Job that only captures the evidence


def current_method(ctx: Context) -> Method:
    """Returns the method of the latest attempt."""
    attempt = ctx.incident.attempts[-1]
    return methods.method_of(attempt, repairs.step_settings(ctx, attempt.repair))


def progress(ctx: Context) -> Progress:
    """Says how far the latest attempt has come."""
    return current_method(ctx).progress(ctx, ctx.incident.attempts[-1], current_step(ctx))


def has_deleted_node(ctx: Context) -> bool:
    """Says whether gpugate has deleted the Node. That cannot be undone, so the machine will go away."""
    attempts = ctx.spec.incident.attempts if ctx.spec.incident else ()
    has_tried = any(attempt.method == NodeDeletion.name and not attempt.called_off for attempt in attempts)
    return has_tried and ctx.node.platform.deleting


def current_step(ctx: Context) -> str:
    """Returns the name of the latest attempt's Job or resource."""
    return repairs.step_name(ctx, ctx.incident.attempts[-1].repair, len(ctx.incident.attempts))


def time_allowed(ctx: Context, repair: Remedy) -> float:
    """Returns how many seconds a repair may take, including the capture of evidence."""
    return repairs.step_settings(ctx, repair).timeout + ctx.settings.repair.evidence_timeout


def is_launched(ctx: Context) -> bool:
    return progress(ctx).stage is not Stage.NOT_LAUNCHED


def call_off(ctx: Context) -> UpdateAttempt:
    """Returns the update that gives up the latest attempt.

    An attempt that was never carried out is marked `called_off`, so that it does not lead to a harsher
    repair.
    """
    if _is_withdrawable(ctx):
        return UpdateAttempt(called_off=True, launched=True, exempt_from_cap=True)
    stage = progress(ctx).stage
    return UpdateAttempt(
        called_off=stage in (Stage.NOT_LAUNCHED, Stage.REQUESTED, Stage.REFUSED),
        launched=stage is not Stage.NOT_LAUNCHED,
    )


def _is_withdrawable(ctx: Context) -> bool:
    """Says whether the latest attempt is a request on the Node that nobody has taken up."""
    return bool(current_method(ctx).open_request(ctx.node)) and progress(ctx).stage is Stage.REQUESTED


def is_unwanted_request(ctx: Context) -> bool:
    """Says whether a request that nobody has taken up must be withdrawn now, before it times out."""
    if ctx.spec.state is not State.REPAIRING or not _is_withdrawable(ctx):
        return False
    return ctx.paused or is_overruled(ctx) or _is_stopped_by_breaker(ctx)


def _is_stopped_by_breaker(ctx: Context) -> bool:
    """Says whether the circuit breaker now rules out the latest attempt, as other nodes share the fault."""
    if not ctx.incident.shared:
        return False
    # Choose the repair again, as if the latest attempt had not been made.
    *earlier, latest = ctx.incident.attempts
    # This is the record as it would be without the latest attempt, so the node is not being repaired.
    spec = ctx.spec.replace(state=State.QUARANTINED, incident=ctx.incident.replace(attempts=tuple(earlier)))
    repair = repairs.mildest_repair(replace(ctx, view=replace(ctx.view, spec=spec)))
    return repair is None or repair.rank < latest.repair.rank


def why_not_withdrawable(ctx: Context) -> str:
    """Describes a request on the Node that only a person can remove. Empty if there is none."""
    return next(filter(None, (method.why_not_withdrawable(ctx) for method in methods.METHODS)), "")


def is_blocked_by_earlier(ctx: Context) -> bool:
    """Says whether an earlier attempt's request is still on the Node, or the site's Job for it still runs."""
    running = any(work.runs_elsewhere and work.succeeded is None for work in ctx.view.repairs)
    return running or bool(_stale_requests(ctx) or why_not_withdrawable(ctx))


def is_overruled(ctx: Context) -> bool:
    return bool(why_overruled(ctx))


def why_overruled(ctx: Context) -> str:
    """Says why no repair may run for now, such as a manual hold, maintenance or the mode. Else empty."""
    if ctx.mode is not Mode.REPAIR:
        return f"the mode is {ctx.mode}"
    return repairs.why_forbidden(ctx) or ("its maintenance has begun" if repairs.is_postponed(ctx) else "")


def is_no_longer_wanted(ctx: Context) -> bool:
    """Says whether a recorded repair should no longer be launched.

    A condition that has turned Unknown is no reason to call the repair off, because the agent itself closes
    NVML before a reset.
    """
    repair = ctx.incident.attempts[-1].repair
    if (
        current_method(ctx) is not repairs.method_for(ctx, repair)
        or repairs.why_unfit(ctx, repair)
        or repairs.awaits_answer(ctx, repair)
    ):
        return True
    spared = repair is not Remedy.RESET and repairs.why_only_reset(ctx)
    if spared or is_overruled(ctx):
        return True
    unobservable = any(policy.unobservable for policy in ctx.policies)
    return not (repairs.repairable(ctx) or (unobservable and not ctx.incident.shared))


def judge_attempts(ctx: Context) -> Effects:
    """Records whether each repair has cured the faults of the GPUs that it was for."""
    incident, last = ctx.spec.incident, ctx.spec.last_incident
    if incident and incident.attempts and ctx.spec.state not in (State.REPAIRING, State.VERIFYING):
        yield UpdateIncident(attempts=tuple(_judged(ctx, attempt) for attempt in incident.attempts))
    elif incident is None and ctx.recorded.incident and last and last.passed:
        attempts = (a.replace(worked=True) if a.worked is None else a for a in last.attempts)
        yield Update(last_incident=last.replace(attempts=tuple(attempts)))


def _judged(ctx: Context, attempt: Attempt) -> Attempt:
    """Returns the attempt with `worked` set, once its faults are known to be still active or gone."""
    if attempt.worked is False or not attempt.launched:
        return attempt
    concerned = [
        p
        for p in ctx.policies
        if p.cause.is_failure and p.cause.remedy in REPAIRS and attempt.concerns(p.cause)
    ]
    if any(policy.active for policy in concerned):
        return attempt.replace(worked=False)
    gone = not any(policy.may_be_present or policy.only_a_test_clears for policy in concerned)
    return attempt.replace(worked=True) if gone else attempt


def _stale_requests(ctx: Context) -> list[WithdrawRepair]:
    """Returns an action to withdraw each request on the Node whose attempt is over."""
    if why_not_withdrawable(ctx):  # withdrawing would remove gpugate's only record of the request
        return []
    wanted = current_step(ctx) if ctx.spec.state is State.REPAIRING else ""
    requests = ((method.open_request(ctx.node), method.name) for method in methods.METHODS)
    return [WithdrawRepair(step, method) for step, method in requests if step not in ("", wanted)]


def delete_leftovers(ctx: Context) -> Effects:
    """Withdraws the repair requests, and deletes the Jobs and resources, that are no longer wanted.

    A Job that has ended is left to expire, so that its log can still be read.
    """
    incident = ctx.spec.incident
    # The node's record was lost, so a repair that began before the loss is left to finish.
    if incident and incident.obstacle is Obstacle.RECORD:
        return
    # Requests are withdrawn even on a frozen node. Otherwise the platform could take down a node that is back
    # in service.
    yield from _stale_requests(ctx)
    if not ctx.view.repairs or ctx.frozen:
        return
    wanted = []
    if ctx.spec.state is State.REPAIRING:
        wanted = [current_step(ctx)] if is_launched(ctx) else [current_step(ctx) + EVIDENCE_SUFFIX]
    for work in ctx.view.repairs:
        # The site's Job is left to end, as it may be half-way through a power cycle.
        if work.step not in wanted and work.succeeded is None and not (work.deleting or work.runs_elsewhere):
            yield Delete(work.path, work.uid)


def is_resetting(ctx: Context) -> bool:
    return ctx.spec.state is State.REPAIRING and ctx.incident.attempts[-1].repair is Remedy.RESET


def needs_driver_released(ctx: Context) -> bool:
    """Says whether the agent must close the GPUs for a reset, by gpugate or by a person.

    When the reset is left to a person, the agent closes the GPUs only if no pod is working on them and all of
    the faults are latched. A latched fault does not clear by itself, so the agent misses nothing.
    """
    if ctx.spec.state is not State.NEEDS_HUMAN or not ctx.problems:
        return is_resetting(ctx)
    latched = {finding.key for finding in ctx.view.findings if finding.latched}
    unseen = all(policy.cause.identity in latched for policy in ctx.observed_problems)
    idle = all(pod.finished or pod.unstarted or pod.lends_gpus or not pod.uses_gpus for pod in ctx.view.pods)
    return ctx.problems[0].cause.remedy is Remedy.RESET and unseen and idle
