"""Quarantined: the node is held for a problem, until the problem clears or the node's drain is due."""

import math

from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.names import State
from gpugate.api.transitions import Reason, Wait
from monitor.controller.node import drain, repairs
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Deadline, Effects, Move, Then, WaitFor, WaitForRoom, WakeAt
from monitor.controller.node.facts import within
from monitor.controller.node.states import moves, recovery


def reconcile(ctx: Context) -> Effects:
    """Starts the drain if it is due, calls a human if no repair is possible, or else waits."""
    if recovery.has_recovered(ctx):
        yield from recovery.recover(ctx)
        return
    repair, drain_at = repairs.startable(ctx), drain.due_at(ctx)
    permanent = bool(ctx.own_problems) and ctx.own_problems[0].cause.remedy is not Remedy.WAIT
    yield WakeAt(drain_at, repairs.startable_at(ctx))
    if drain.is_due(ctx):
        yield from drain.delete_hung_pods(ctx, None)
    if drain.is_needed(ctx, repair):
        yield from _start_drain(ctx, repair)
    # The permanent fault will get a drain, but the drain is not due yet.
    elif permanent and ctx.now < drain.due_at(ctx, ctx.own_problems) < math.inf:
        yield WaitFor(min(ctx.own_problems, key=lambda policy: policy.drain_at).drain_waits_for)
        yield Deadline(drain_at, "its drain begins")
    elif next_repair := repairs.next_repair(ctx):
        yield from _wait_to_repair(ctx, next_repair)
    elif permanent:
        yield Move(State.NEEDS_HUMAN, *repairs.why_none(ctx))
    else:
        yield from _wait_to_clear(ctx)


def _start_drain(ctx: Context, repair: Remedy | None) -> Effects:
    if shortage := ctx.fleet.budgets.drain_shortage(ctx.node):
        yield WaitForRoom(shortage)
        return
    yield from drain.begin(ctx, repair)
    yield Then(_move_to_draining, repair)


def _move_to_draining(ctx: Context, repair: Remedy | None) -> Effects:
    gpus = ctx.incident.drain_gpus
    what = " and ".join(gpus) if gpus else "the node"
    if repair:
        what += f" for a {repair.noun}"
    elif not gpus:
        what += " of its GPU pods"
    yield Move(State.DRAINING, Reason.DRAIN_STARTED, f"emptying {what}: {drain.drained_for(ctx)[0].cause}")


def _wait_to_repair(ctx: Context, repair: Remedy) -> Effects:
    """Records what keeps the next repair from starting."""
    if ctx.node.upgrading:
        yield WaitFor(Wait.DRIVER_UPGRADE)
        yield _limit_wait(ctx, "the driver upgrade did not end")
    elif repairs.is_postponed(ctx):
        yield WaitFor(Wait.MAINTENANCE)
        yield _limit_wait(ctx, "it has a fault, and the maintenance that delays its repair did not end")
    elif repairs.awaits_answer(ctx, repair):
        yield from _wait_for_an_answer(ctx)
    else:
        yield WaitFor(Wait.REPLACE_BUDGET, "repair.replace.perHour", until=repairs.startable_at(ctx))


def _wait_for_an_answer(ctx: Context) -> Effects:
    """Waits for a silent node to answer. If other nodes are silent too, it waits as for any shared fault."""
    settings, deadline = ctx.settings.repair.unresponsive, ctx.answer_deadline
    if ctx.now < deadline:
        yield WaitFor(Wait.ANSWER)
        yield Deadline(deadline, "it is repaired from outside" if settings.enabled else "it needs a human")
    elif settings.enabled and ctx.incident.shared:
        yield from _wait_to_clear(ctx)
    else:
        why = "it may be off on purpose" if settings.enabled else "repair.unresponsive.enabled is off"
        yield Move(State.NEEDS_HUMAN, Reason.REPAIR_NOT_ALLOWED, f"the node does not answer, and {why}")


def _wait_to_clear(ctx: Context) -> Effects:
    """Waits for a transient or a shared fault to clear, and repeats a check that may pass now."""
    shared = max(ctx.incident.shared, key=lambda mark: mark.latched, default=None)
    if shared and shared.latched:
        yield WaitFor(Wait.BREAKER, shared.code)
    elif shared:
        remedy = ctx.problems[0].cause.remedy if ctx.problems and not shared.is_fabric_fault else Remedy.WAIT
        cause = f"It is not expected to clear without a {remedy.noun}." if remedy in REPAIRS else ""
        yield WaitFor(Wait.SHARED_FAULT, shared.signature, cause=cause)
    else:
        yield WaitFor(Wait.FAULT if ctx.problems else Wait.AGENT)
    limit = _limit_wait(ctx, "the fault did not clear")
    yield limit
    if isinstance(limit, Move):
        return
    # If a drain comes before the wait's limit, show the drain as the next deadline.
    if ctx.now < drain.due_at(ctx) < limit.time and drain.remaining(ctx, None):
        yield Deadline(drain.due_at(ctx), "its GPU pods are evicted")
    # If only a check saw the fault, no condition shows when the fault clears. So the check is run again.
    if ctx.looks_healthy and not ctx.maintenance and all(policy.retest for policy in ctx.problems):
        retest_at = ctx.spec.since + ctx.settings.verify.retry_after
        yield WakeAt(retest_at)
        if ctx.now >= retest_at:
            message = "the fault that the check found may have cleared"
            yield from moves.begin_verifying(ctx, Reason.RETESTING, message)


def _limit_wait(ctx: Context, what: str) -> Deadline | Move:
    """Returns the deadline of the wait, or the move to NeedsHuman once the deadline has passed.

    The time counts from the start of the hold. If a maintenance window is in effect, it counts from the
    window's end instead, or from its start if it has no end, provided that this is later.
    """
    timeout = ctx.settings.quarantine.timeout
    windows = (window.until or window.at or 0 for window in ctx.spec.maintenance if window.near)
    deadline = max([ctx.incident.waiting_since, *windows]) + timeout
    if ctx.now < deadline:
        return Deadline(deadline, "it needs a human")
    return Move(State.NEEDS_HUMAN, Reason.HELD_TOO_LONG, f"{what} {within(timeout)}")


def next_step(ctx: Context) -> str:
    if drain.due_at(ctx, ctx.maintenance) < drain.due_at(ctx, ctx.own_problems):
        meanwhile = (
            "Its GPU pods are evicted for its hold or maintenance window, whether or not the fault lasts."
        )
    elif ctx.incident.shared:
        meanwhile = "Other nodes have had the same fault, so gpugate starts no drain or repair for it."
    elif drain.due_at(ctx) < math.inf:
        meanwhile = f"If the fault lasts, its GPU pods are evicted (mode {ctx.mode})."
    else:
        meanwhile = f"Running pods are left alone (mode {ctx.mode})."
    also = " and its maintenance is over" if ctx.maintenance else ""
    return (
        f"{meanwhile} Once the fault clears{also}, and the node passes any checks that are due, "
        "it returns to service."
    )
