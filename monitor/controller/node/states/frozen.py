"""Handles a *frozen* node, on which gpugate takes no further step for now.

Frozen is not a state. A node in any state can be frozen by a pause or by someone else's work on it. A driver
upgrade freezes a node that is being tested or repaired.
"""

from gpugate.api.incident import Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import NoteReason, Reason, Wait
from monitor.controller.node import attempts, causes
from monitor.controller.node.context import Context
from monitor.controller.node.effects import (
    AddCauses,
    Deadline,
    Effects,
    EndRun,
    Move,
    Note,
    Stop,
    Then,
    Update,
    UpdateIncident,
    WaitFor,
    WakeAt,
)
from monitor.controller.node.facts import within
from monitor.controller.node.states import draining, moves


def freeze_or_thaw(ctx: Context) -> Effects:
    """Stops the decision on a frozen node. When the freeze ends, the deadlines move on by its length."""
    spec = ctx.spec
    if not ctx.frozen:
        if spec.frozen_at is not None:
            yield Update(since=spec.since + max(0, ctx.now - spec.frozen_at), frozen_at=None)
            yield Note(NoteReason.UNFROZEN, "gpugate goes on with this node")
        return
    yield Stop()
    # A pause does not end a run that would settle an incident. gpugate goes on with that run afterwards.
    if not (ctx.paused and spec.state in (State.SUSPECT, State.VERIFYING)):
        yield EndRun()
    takes_a_hold = spec.state in (State.HEALTHY, State.DEFERRED) and ctx.calls_for_a_hold
    # Faults that appear during a driver upgrade are due to the upgrade, so they are not recorded.
    if takes_a_hold or (spec.incident and (ctx.paused or ctx.others_work)):
        yield from _observe(ctx)
    if takes_a_hold:
        yield Then(moves.take_out_of_service)
    elif attempts.is_unwanted_request(ctx):
        yield from moves.withdraw_request(ctx)
    elif spec.state is not State.HEALTHY:
        yield from _freeze(ctx)


def _observe(ctx: Context) -> Effects:
    """Records the active faults, so that a fault which is gone when the freeze ends must still be cleared."""
    yield AddCauses(causes.present(ctx))
    if ctx.others_work and not (ctx.spec.incident and ctx.incident.failures):
        yield UpdateIncident(serviced=True)  # parts come and go during such work
    if not ctx.looks_healthy:
        yield UpdateIncident(healthy_since=None)


def _freeze(ctx: Context) -> Effects:
    """Records what a frozen node waits for."""
    worker, frozen_at = ctx.others_work, ctx.spec.frozen_at or ctx.now
    if ctx.paused:
        why, wait = f"paused {ctx.view.pause}", WaitFor(Wait.RESUME, ctx.resume_command)
    elif worker:
        why, wait = f"someone else is working on it ({worker})", WaitFor(Wait.OTHERS_WORK, worker)
    else:
        why, wait = "the driver is being upgraded", WaitFor(Wait.DRIVER_UPGRADE)
    if ctx.spec.frozen_at is None:
        yield Update(frozen_at=frozen_at)
        yield Note(NoteReason.FROZEN, why)
    yield wait
    if ctx.paused:
        return
    if worker:
        yield from _give_up_disruption(ctx)
    else:
        yield from _limit_upgrade(ctx, frozen_at)


def _limit_upgrade(ctx: Context, frozen_at: float) -> Effects:
    """Calls a human once a driver upgrade has lasted for `quarantine.timeout`."""
    timeout = ctx.settings.quarantine.timeout
    if ctx.now < frozen_at + timeout:
        yield Deadline(frozen_at + timeout, "it needs a human")
        return
    if ctx.spec.state is State.REPAIRING:
        yield attempts.call_off(ctx)
    message = f"the driver upgrade did not end {within(timeout)}"
    yield Move(State.NEEDS_HUMAN, Reason.UPGRADE_OVERDUE, message, obstacle=Obstacle.UPGRADE)


def _give_up_disruption(ctx: Context) -> Effects:
    """Ends the node's drain or repair, which would otherwise block those of other nodes."""
    why = f"someone else is working on the node ({ctx.others_work})"
    if ctx.incident.evicting:
        yield UpdateIncident(evicting=False, drain_began=None)
    elif ctx.spec.state is State.DRAINING:
        yield from draining.stop(why)
    elif ctx.spec.state is State.REPAIRING:
        repair = ctx.incident.attempts[-1].repair
        ends = ctx.spec.since + attempts.time_allowed(ctx, repair) if attempts.is_launched(ctx) else 0
        yield WakeAt(ends)
        if ctx.now >= ends:
            yield attempts.call_off(ctx)
            yield Move(
                State.QUARANTINED, Reason.REPAIR_CALLED_OFF, f"the {repair.noun} is given up, as {why}"
            )
