"""Moves a Quarantined, Draining or NeedsHuman node on, after a reboot or once its fault has cleared."""

from gpugate.api.gpunode import Relapse
from gpugate.api.incident import Obstacle
from gpugate.api.names import Condition, State
from gpugate.api.transitions import Reason
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Move, Update
from monitor.controller.node.facts import within
from monitor.controller.node.states import moves

_MAX_RELAPSES = 3  # a transient fault that clears this often within `quarantine.relapseWindow` needs a human
_MAX_REMEMBERED = 32  # relapses in one record


def has_recovered(ctx: Context) -> bool:
    """Says whether the node has been rebooted, or its problems have gone.

    The rule is stricter for a node in NeedsHuman on which gpugate has given up, or whose hold only an
    operator can end. Having no problem is not enough there: a fault must have cleared in this very decision.
    """
    if ctx.has_rebooted:
        return True
    if not ctx.looks_healthy or ctx.incident.obstacle is Obstacle.RELAPSES:
        return False
    just_cleared = ctx.recorded.incident is not None and ctx.recorded.incident.healthy_since is None
    needs_operator = any(policy.needs_operator and not policy.cause.is_planned for policy in ctx.policies)
    stuck = ctx.spec.state is State.NEEDS_HUMAN and (ctx.incident.obstacle is not None or needs_operator)
    return just_cleared or not (ctx.problems or stuck)


def recover(ctx: Context) -> Effects:
    """Has the node verified, unless a fault keeps returning.

    A GPU whose cooling has failed is cool as soon as it is idle, and would return to service again and again.
    """
    if ctx.has_rebooted:
        message = "the node is back with a new boot id"
        yield from moves.begin_verifying(ctx, Reason.REBOOTED, message, repaired=True)
        return
    window = ctx.settings.quarantine.relapse_window
    earlier = [relapse for relapse in ctx.spec.relapses if relapse.at > ctx.now - window]
    counted = {(relapse.condition, relapse.since) for relapse in earlier}
    new = [ending for ending in _endings(ctx) if (ending.condition, ending.since) not in counted]
    yield Update(relapses=(*earlier, *new)[-_MAX_REMEMBERED:])
    for ending in new:
        if sum(relapse.condition == ending.condition for relapse in earlier) + 1 >= _MAX_RELAPSES:
            yield _give_up(ending.condition, f"{_MAX_RELAPSES} times {within(window)}")
            return
    yield from moves.begin_verifying(ctx, Reason.FAULT_CLEARED, "the node's conditions are healthy again")


def _endings(ctx: Context) -> list[Relapse]:
    """Returns a relapse for each condition whose transient fault has cleared, and was the node's own."""
    if ctx.incident.serviced:
        return []
    transient = {cause.condition for cause in ctx.incident.faults if not cause.needs_proof}
    transient -= {mark.condition for mark in ctx.incident.shared}
    states = ((name, ctx.node.conditions.get(name)) for name in sorted(transient))
    return [
        Relapse(condition=name, at=ctx.now, since=state.since if state else ctx.now) for name, state in states
    ]


def _give_up(condition: str, how_often: str) -> Move:
    """Calls a human for a transient fault that keeps coming back."""
    if condition == Condition.THERMAL:
        reason = Reason.KEEPS_OVERHEATING
        message = f"it has overheated {how_often}; have its cooling looked at"
    else:
        reason, message = Reason.KEEPS_RELAPSING, f"{condition} has come and gone {how_often}"
    return Move(State.NEEDS_HUMAN, reason, message, obstacle=Obstacle.RELAPSES)
