"""Healthy: the node is in service. An earlier step of the decision opens an incident if it finds a cause."""

from gpugate.api.names import State
from gpugate.api.transitions import Reason
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Move
from monitor.controller.node.states import moves


def reconcile(ctx: Context) -> Effects:
    """Moves a node whose incident has just opened to the state that its causes call for."""
    incident = ctx.spec.incident
    if incident is None:
        return
    if ctx.problems or ctx.maintenance:
        yield from moves.take_out_of_service(ctx)
    elif incident.only_reported:
        yield from moves.suspect_if_room(ctx)
    elif incident.needs_hold:
        cause = next(cause for cause in incident.causes if not cause.is_report)
        yield from moves.hold_for_a_test(
            ctx, f"it must pass its checks because of an earlier problem: {cause}"
        )
    else:
        policy = next(policy for policy in ctx.policies if not policy.cause.needs_hold)
        yield Move(State.VERIFYING, policy.reason or Reason.RETESTING, str(policy.cause))


def next_step(ctx: Context) -> str:
    suspicion = ctx.spec.intermittent
    due = suspicion is not None and suspicion.runs_left > 0
    return "It stays in service, and gets a deep run when its GPUs are free." if due else ""
