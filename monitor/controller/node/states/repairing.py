"""The state Repairing: a repair has been recorded, and gpugate launches it or waits for its end.

Each try of a repair is an *attempt*. The attempt's *repair method*, from `methods/`, carries it out and
reports its progress. Some methods only ask a *platform*, such as a cloud, by a label on the Node. Such a
request is *taken up* once the platform shows that it has begun.
"""

from dataclasses import replace

from gpugate.api.findings import Remedy
from gpugate.api.incident import Attempt, Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import Reason, Wait
from monitor.controller.node import acknowledgements, attempts, drain, repairs
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.context import Context
from monitor.controller.node.effects import (
    Deadline,
    Effects,
    Move,
    Then,
    Update,
    UpdateAttempt,
    WaitFor,
    WakeAt,
)
from monitor.controller.node.facts import within
from monitor.controller.node.methods.base import Progress, Stage, find_work
from monitor.controller.node.states import moves

# The seconds for which a reset waits for the agent to close the GPUs. After an outage of the API server, the
# agent may need 30 s to learn of the reset.
_AGENT_GRACE = 60.0
_MAX_FALSE_STARTS = 3  # attempts of one incident that were called off before their launch
_POD_START_TIME = 30.0  # seconds
_PLATFORM_GRACE = 600.0  # seconds for a platform to lift its cordon and its taints from a node that is back


def reconcile(ctx: Context) -> Effects:
    """Follows the latest attempt, and has the node verified once the repair is over."""
    attempt, progress = ctx.incident.attempts[-1], attempts.progress(ctx)
    awaiting_take_up_since = (
        (attempt.awaiting_take_up_since or ctx.now) if progress.stage is Stage.REQUESTED else None
    )
    yield UpdateAttempt(
        launched=progress.stage is not Stage.NOT_LAUNCHED, awaiting_take_up_since=awaiting_take_up_since
    )
    # An effect does not change `attempt`, so this reads what the previous decision recorded.
    if attempt.awaiting_take_up_since and progress.stage is Stage.UNDER_WAY and not attempt.taken_up_at:
        attempt = attempt.replace(taken_up_at=ctx.now)
        yield UpdateAttempt(taken_up_at=ctx.now)
    if ctx.boot_id != attempt.boot_id:
        if not awaiting_take_up_since or attempts.current_method(ctx).is_done_by_any_boot(attempt):
            yield from _verify_after_boot(ctx, attempt, progress)
            return
        # Someone else has rebooted the node, and the platform has yet to take up the request.
        yield UpdateAttempt(boot_id=ctx.boot_id)
    match progress.stage:
        case Stage.NOT_LAUNCHED:
            yield from _launch_in_time(ctx, attempt)
        case Stage.REQUESTED:
            yield from _wait_for_take_up(ctx, attempt, progress.detail)
        case Stage.UNDER_WAY:
            yield from _wait_for_the_end(ctx, attempt, progress.detail)
        case Stage.DONE:  # only a reset ends without a new boot id
            yield Update(acknowledged=acknowledgements.after_reset(ctx.view, attempt.gpus))
            yield from moves.begin_verifying(ctx, Reason.RESET_DONE, "the reset has finished", repaired=True)
        case Stage.FAILED:
            yield from _fail(f"the {attempt.repair.noun} failed; {progress.detail}")
        case Stage.REFUSED:
            yield from _give_up(ctx, f"the {attempt.repair.noun} was not carried out: {progress.detail}")


def _verify_after_boot(ctx: Context, attempt: Attempt, progress: Progress) -> Effects:
    """Has a rebooted node verified, once the platform has finished with it.

    Verification removes gpugate's request from the Node. If that came first, the platform might never lift
    its own cordon.
    """
    returned_at = attempt.returned_at or ctx.now
    if progress.platform_has_yet_to_finish and ctx.now < returned_at + _PLATFORM_GRACE:
        yield UpdateAttempt(returned_at=returned_at)
        yield WaitFor(Wait.PLATFORM, "the platform to finish with the node, which is back")
        yield Deadline(returned_at + _PLATFORM_GRACE, "it is verified")
    else:
        message = "the node is back with a new boot id"
        yield from moves.begin_verifying(ctx, Reason.REBOOTED, message, repaired=True)


def _wait_for_take_up(ctx: Context, attempt: Attempt, awaited: str) -> Effects:
    """Waits for the platform to begin, and calls a human if it does not do so in time."""
    allowed = min(ctx.settings.repair.take_up_timeout, repairs.step_settings(ctx, attempt.repair).timeout)
    deadline = (attempt.awaiting_take_up_since or ctx.now) + allowed
    if attempts.is_unwanted_request(ctx):
        yield from moves.withdraw_request(ctx)
    elif ctx.now < deadline:
        yield WaitFor(Wait.PLATFORM, awaited)
        yield Deadline(deadline, "the request is withdrawn, and it needs a human")
    else:
        yield from _give_up(
            ctx, f"the {attempt.repair.noun} was not taken up {within(allowed)}: it waited for {awaited}"
        )


def _give_up(ctx: Context, message: str) -> Effects:
    """Calls a human. Nothing was done to the node, so that is no reason for a harsher repair."""
    yield UpdateAttempt(called_off=True)
    message = "; ".join(filter(None, (message, attempts.why_not_withdrawable(ctx))))
    yield Move(State.NEEDS_HUMAN, Reason.REPAIR_NOT_TAKEN_UP, message, obstacle=Obstacle.REPAIR)


def _wait_for_the_end(ctx: Context, attempt: Attempt, detail: str) -> Effects:
    """Waits for a repair that is under way, and counts it as failed if it takes too long."""
    allowed = attempts.time_allowed(ctx, attempt.repair)
    deadline = ctx.spec.since + allowed
    if attempt.taken_up_at:  # a platform that began late still gets the step's whole time-out
        deadline = max(deadline, attempt.taken_up_at + repairs.step_settings(ctx, attempt.repair).timeout)
    if ctx.now < deadline:
        yield WaitFor(Wait.REPAIR, f"{attempt.repair.noun} ({detail or attempts.current_step(ctx)})")
        yield Deadline(deadline, "the repair counts as failed")
    else:
        yield from _fail(f"the {attempt.repair.noun} did not finish {within(allowed)}")


def _fail(message: str) -> Effects:
    yield UpdateAttempt(worked=False)
    yield Move(State.QUARANTINED, Reason.REPAIR_FAILED, message)


def _launch_in_time(ctx: Context, attempt: Attempt) -> Effects:
    """Launches the repair, unless that has taken too long or the repair is no longer wanted."""
    settings, step = ctx.settings.repair, attempts.current_step(ctx)
    allowed = min(
        attempts.time_allowed(ctx, attempt.repair), settings.take_up_timeout + settings.evidence_timeout
    )
    if ctx.now >= ctx.spec.since + allowed:
        yield from _start_afresh(ctx, f"the {attempt.repair.noun} could not be started {within(allowed)}")
    elif attempts.is_no_longer_wanted(ctx):
        yield attempts.call_off(ctx)
        why = attempts.why_overruled(ctx)
        outcome = f"is put off, as {why}" if why else "is no longer called for"
        yield Move(State.QUARANTINED, Reason.REPAIR_CALLED_OFF, f"the {attempt.repair.noun} {outcome}")
    else:
        yield WaitFor(Wait.REPAIR, f"{attempt.repair.noun} to start ({step})")
        yield Deadline(ctx.spec.since + allowed, "the attempt is called off")
        yield from drain.evict_due_pods(ctx, attempt.repair)
        yield Then(_launch, step, attempt)


def _start_afresh(ctx: Context, message: str) -> Effects:
    """Tries the same repair again: a controller that was down is no reason for a harsher one."""
    yield attempts.call_off(ctx)
    false_starts = sum(a.called_off and not a.launched for a in ctx.incident.attempts[:-1]) + 1
    if false_starts < _MAX_FALSE_STARTS:
        yield Move(State.QUARANTINED, Reason.REPAIR_CALLED_OFF, message)
    else:
        yield Move(State.NEEDS_HUMAN, Reason.REPAIR_CANNOT_START, message, obstacle=Obstacle.REPAIR)


def _launch(ctx: Context, step: str, attempt: Attempt) -> Effects:
    """Starts the repair once its pods have left, and the agent has closed the GPUs or had time to."""
    agent_has_closed_gpus = ctx.record is not None and ctx.record.driver_released
    if attempt.repair is Remedy.RESET and not agent_has_closed_gpus:
        not_before = ctx.spec.since + _AGENT_GRACE
        yield WakeAt(not_before)
        if ctx.now < not_before:
            return
    if drain.remaining(ctx, attempt.repair) or attempts.is_blocked_by_earlier(ctx):
        return
    # Pods on other GPUs may stay only if the drain has covered every GPU that this attempt touches.
    within_scope = attempt.gpus and set(attempt.gpus) <= set(ctx.incident.drain_gpus or ())
    start = StartRepair(
        step,
        attempt,
        ctx.incident.drain_began or ctx.spec.since,
        spared=drain.spared(ctx, attempt.repair) if within_scope else frozenset(),
        causes=tuple(policy.cause for policy in repairs.repairable(ctx)),
        from_outside=drain.needs_outside_repair(ctx),
    )
    yield from _after_evidence(ctx, start)


def _after_evidence(ctx: Context, start: StartRepair) -> Effects:
    """Has a Job capture the evidence before another tool's repair. gpugate's own Job does that by itself."""
    capture_time = ctx.settings.repair.evidence_timeout  # 0 turns the capture off
    timeout = repairs.step_settings(ctx, start.attempt.repair).timeout
    # A broken node may never start the Job's pod, so the start may take at most half of the repair's time.
    deadline = ctx.spec.since + capture_time + min(_POD_START_TIME, timeout / 2)
    step = start.step + attempts.EVIDENCE_SUFFIX
    job = find_work(ctx.view, step)
    wanted = capture_time and not (attempts.current_method(ctx).runs_on_node or ctx.node.platform.silent)
    if not wanted or ctx.now >= deadline or (job and job.succeeded is not None):
        yield start
        return
    yield WaitFor(Wait.REPAIR, f"capture of evidence before the {start.attempt.repair.noun} ({step})")
    yield WakeAt(deadline)
    if job is None:
        yield replace(start, step=step, only_evidence=True)


def next_step(ctx: Context) -> str:
    """Returns the sentence that `gpugate why` shows under "What happens next"."""
    return "After the repair the node is verified. If the fault is still there, the next repair is tried."
