"""NeedsHuman: gpugate can do no more by itself. It carries on as soon as the situation changes."""

from gpugate.api.incident import Obstacle
from gpugate.api.transitions import Reason, Wait
from monitor.controller.node import drain, maintenance_drain, repairs
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, WaitFor, WakeAt
from monitor.controller.node.gpus import free_gpus
from monitor.controller.node.states import moves, recovery


def reconcile(ctx: Context) -> Effects:
    """Moves the node on if it has recovered or gpugate can act again. Until then, any drain goes on."""
    # `free_before` is set only if the checks gave no answer. It is how many GPUs were free at that time.
    obstacle, free_before = ctx.incident.obstacle, ctx.incident.free_gpus
    if recovery.has_recovered(ctx):
        yield from recovery.recover(ctx)
    elif free_before is not None and ctx.looks_healthy and free_gpus(ctx.view, ctx.settings) > free_before:
        yield from moves.begin_verifying(ctx, Reason.RETESTING, "more GPUs are free to be tested")
    elif free_before is not None and ctx.observed_problems:
        yield from moves.quarantine(ctx)  # the checks gave no answer, but now the agent has found a fault
    elif obstacle is Obstacle.UPGRADE and not ctx.node.upgrading:
        yield from moves.begin_verifying(ctx, Reason.RESUMED, "the driver upgrade has ended")
    elif ctx.problems and _can_continue(ctx):
        yield from moves.quarantine(ctx, Reason.RESUMED, prefix="a drain or a repair has become possible; ")
    else:
        yield _wait(ctx)
        yield WakeAt(repairs.startable_at(ctx))
        yield from _continue_evicting(ctx)


def _wait(ctx: Context) -> WaitFor:
    if ctx.incident.obstacle is Obstacle.DRAIN and drain.blockers(ctx, repairs.startable(ctx)):
        return WaitFor(Wait.PODS)
    if not ctx.awaits_release:
        return WaitFor(Wait.HUMAN, ctx.node.name)
    repair = "a repair by hand, and then " if ctx.has_permanent_problem else ""
    return WaitFor(Wait.RELEASE, f"{repair}`gpugate release {ctx.node.name}`")


def _can_continue(ctx: Context) -> bool:
    """Says whether a drain or a repair has become possible, as after a change of mode or a worse fault."""
    repair, obstacle = repairs.startable(ctx), ctx.incident.obstacle
    if obstacle is None:
        return drain.is_needed(ctx, repair)
    return obstacle is Obstacle.DRAIN and repair is not None and not drain.remaining(ctx, repair)


def _continue_evicting(ctx: Context) -> Effects:
    yield WakeAt(drain.due_at(ctx))
    if ctx.incident.obstacle is Obstacle.DRAIN and drain.is_due(ctx):
        # The pod leaves as soon as its disruption budget allows. Pods that came since need a new drain.
        yield from drain.evict_due_pods(ctx, repairs.startable(ctx), created_before=ctx.spec.since)
    else:
        yield from maintenance_drain.advance(ctx)


def next_step(ctx: Context) -> str:
    incident = ctx.incident
    if repair := repairs.repair_after_hold(ctx):
        return (
            "It gets no repair while it is held by hand. Ending the hold, by `gpugate hold --cancel` or "
            f"`gpugate release`, lets the {repair.noun} go on if the fault is still there."
        )
    if ctx.awaits_release:
        return "It stays held until `gpugate release`, which verifies it. `gpugate verify` only tests it."
    if incident.obstacle is Obstacle.RELAPSES:
        meanwhile = "It verifies the node after a reboot or a release."
    elif incident.free_gpus is not None:
        meanwhile = "It tests the node again once more GPUs are free, or after a reboot."
    elif incident.obstacle is Obstacle.DRAIN and ctx.spec.wait is Wait.PODS:
        return "gpugate goes on evicting each pod when it is due, and carries on once all have left."
    elif incident.confirmed and not ctx.observed_problems:  # no condition tells when a check would pass
        meanwhile = "It repeats the failed check only after a reboot, a release or `gpugate verify`."
    else:
        meanwhile = "It verifies the node once it is rebooted or the fault clears."
    return f"gpugate can do no more. {meanwhile}"
