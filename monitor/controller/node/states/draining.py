"""Draining: gpugate is evicting the pods that a problem affects, or that a repair would harm."""

from gpugate.api.incident import Obstacle
from gpugate.api.names import State
from gpugate.api.transitions import Reason, Wait
from monitor.controller.node import drain, repairs
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Deadline, Effects, Move, Then, UpdateIncident, WaitFor, WakeAt
from monitor.controller.node.states import recovery


def reconcile(ctx: Context) -> Effects:
    """Evicts the pods that are due, unless the node has recovered or needs no drain any more."""
    if recovery.has_recovered(ctx):
        yield from recovery.recover(ctx)
    elif not drain.is_due(ctx):
        why = "other nodes have had the same fault" if ctx.incident.shared else "it is no longer called for"
        yield from stop(why)
    else:
        yield WakeAt(repairs.startable_at(ctx))
        yield from drain.evict_due_pods(ctx, repairs.startable(ctx))
        yield Then(_follow)


def stop(why: str) -> Effects:
    yield UpdateIncident(drain_began=None)  # the next drain gives each pod its whole wait
    yield Move(State.QUARANTINED, Reason.DRAIN_STOPPED, f"the drain is stopped, as {why}")


def _follow(ctx: Context) -> Effects:
    """Starts the repair once the pods have left, or calls a human if a pod takes too long."""
    repair = repairs.startable(ctx)
    if not drain.remaining(ctx, repair):
        if repair:
            yield from repairs.start(ctx, repair)
        else:
            yield from _finish(ctx)
        return
    overdue = drain.first_overdue(ctx, repair)
    if overdue and ctx.now >= overdue.at:
        pod = f"{overdue.pod.namespace}/{overdue.pod.name}"
        yield Move(State.NEEDS_HUMAN, Reason.DRAIN_OVERDUE, overdue.message, pod, obstacle=Obstacle.DRAIN)
        return
    yield WaitFor(Wait.PODS)
    if overdue:
        yield Deadline(overdue.at, "it needs a human")


def _finish(ctx: Context) -> Effects:
    """Ends a drain that no repair follows."""
    drains = ctx.incident.drains + 1
    yield UpdateIncident(drains=drains)
    if drains >= drain.MAX_DRAINS:
        message = f"GPU pods ignore the taint: the node was drained {drains} times"
        yield Move(State.NEEDS_HUMAN, Reason.PODS_KEEP_RETURNING, message, obstacle=Obstacle.REPAIR)
    elif ctx.incident.drain_gpus:
        yield Move(State.QUARANTINED, Reason.DRAINED, "no pod is left on the faulty GPUs")
    else:
        yield Move(State.QUARANTINED, Reason.DRAINED, "no GPU pod is left on the node")


def next_step(ctx: Context) -> str:
    return "Its pods are evicted, as far as their disruption budgets and drain annotations allow."
