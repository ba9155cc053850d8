"""Follows a repair attempt once it is recorded: how far it is, when to call it off, and whether it worked."""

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
    """Says whether gpugate has deleted the Node. Nobody can undo that, so its machine will be ended."""
    attempts = ctx.spec.incident.attempts if ctx.spec.incident else ()
    has_tried = any(attempt.method == NodeDeletion.name and not attempt.called_off for attempt in attempts)
    return has_tried and ctx.node.platform.deleting


def current_step(ctx: Context) -> str:
    """Returns the name of the latest attempt's Job or resource."""
    return repairs.step_name(ctx, ctx.incident.attempts[-1].repair, len(ctx.incident.attempts))


def time_allowed(ctx: Context, repair: Remedy) -> float:
    return repairs.step_settings(ctx, repair).timeout + ctx.settings.repair.evidence_timeout


def is_launched(ctx: Context) -> bool:
    return progress(ctx).stage is not Stage.NOT_LAUNCHED


def call_off(ctx: Context) -> UpdateAttempt:
    """Gives the latest attempt up. One that nobody has taken up is no reason for a harsher repair."""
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
    """Says whether a request that nobody has taken up is to be withdrawn before its time is up."""
    if ctx.spec.state is not State.REPAIRING or not _is_withdrawable(ctx):
        return False
    return ctx.paused or is_overruled(ctx) or _is_stopped_by_breaker(ctx)


def _is_stopped_by_breaker(ctx: Context) -> bool:
    """Says whether the latest attempt would not be made now, as other nodes share its fault."""
    if not ctx.incident.shared:
        return False
    *earlier, latest = ctx.incident.attempts
    spec = ctx.spec.replace(incident=ctx.incident.replace(attempts=tuple(earlier)))
    repair = repairs.mildest_repair(replace(ctx, view=replace(ctx.view, spec=spec)))
    return repair is None or repair.rank < latest.repair.rank


def why_not_withdrawable(ctx: Context) -> str:
    """Says which request on the Node a person must remove, or nothing if there is none."""
    return next(filter(None, (method.why_not_withdrawable(ctx) for method in methods.METHODS)), "")


def is_blocked_by_earlier(ctx: Context) -> bool:
    """Says whether an earlier attempt's request is still on the Node, or the site's Job for it still runs."""
    running = any(work.runs_elsewhere and work.succeeded is None for work in ctx.view.repairs)
    return running or bool(_stale_requests(ctx) or why_not_withdrawable(ctx))


def is_overruled(ctx: Context) -> bool:
    return bool(why_overruled(ctx))


def why_overruled(ctx: Context) -> str:
    """Says why repairs are ruled out for now, as by a hold, a maintenance window or a lower mode."""
    if ctx.mode is not Mode.REPAIR:
        return f"the mode is {ctx.mode}"
    return repairs.why_forbidden(ctx) or ("its maintenance has begun" if repairs.is_postponed(ctx) else "")


def is_no_longer_wanted(ctx: Context) -> bool:
    """Says whether a recorded repair should no longer be launched.

    An Unknown condition is no reason to call it off, because the agent closes NVML for a reset.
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
    """Returns an attempt with its outcome, as soon as the faults that it was for show one."""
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
    """Returns the withdrawal of each request on the Node whose attempt is over."""
    if why_not_withdrawable(ctx):  # gpugate's note is all that tells of it
        return []
    wanted = current_step(ctx) if ctx.spec.state is State.REPAIRING else ""
    requests = ((method.open_request(ctx.node), method.name) for method in methods.METHODS)
    return [WithdrawRepair(step, method) for step, method in requests if step not in ("", wanted)]


def delete_leftovers(ctx: Context) -> Effects:
    """Deletes the repairs that are no longer wanted. A Job that has ended is left to expire, for its log."""
    incident = ctx.spec.incident
    # A repair that a lost record had begun is left to finish.
    if incident and incident.obstacle is Obstacle.RECORD:
        return
    # Even on a frozen node, since the platform could otherwise take down one that is back in service.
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

    For a person's reset it closes them only if its faults are latched, as it could not see them clear anyway.
    """
    if ctx.spec.state is not State.NEEDS_HUMAN or not ctx.problems:
        return is_resetting(ctx)
    latched = {finding.key for finding in ctx.view.findings if finding.latched}
    unseen = all(policy.cause.identity in latched for policy in ctx.observed_problems)
    idle = all(pod.finished or pod.unstarted or pod.lends_gpus or not pod.uses_gpus for pod in ctx.view.pods)
    return ctx.problems[0].cause.remedy is Remedy.RESET and unseen and idle
