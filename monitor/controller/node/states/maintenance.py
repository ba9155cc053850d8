"""Maintenance: a manual hold or a maintenance window is in effect, and nothing is known to be wrong.

This state pages nobody.
"""

from gpugate.api.transitions import Reason, Wait
from monitor.controller.node import maintenance_drain
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, UpdateIncident, WaitFor
from monitor.controller.node.states import moves


def reconcile(ctx: Context) -> Effects:
    """Drains the node if that was asked for, and has it verified once its maintenance has ended."""
    if not ctx.maintenance:
        roll = next((w.source for w in ctx.spec.maintenance if w.turn and not w.outcome), "")
        message = (
            f"its work in the rolling maintenance {roll} is done" if roll else "its maintenance has ended"
        )
        yield from moves.begin_verifying(ctx, Reason.MAINTENANCE_OVER, message, repaired=ctx.has_rebooted)
        return
    yield UpdateIncident(boot_id=ctx.boot_id)
    if ctx.problems:
        yield from moves.quarantine(ctx)
        return
    yield WaitFor(Wait.MAINTENANCE)
    yield from maintenance_drain.advance(ctx)


def next_step(ctx: Context) -> str:
    if any(window.turn for window in ctx.spec.maintenance):
        return (
            "It returns to service once the work on it is over, no other hold remains, and it has passed a "
            "test. That test waits for a free GPU."
        )
    return (
        "It returns to service when its last hold or maintenance window ends. "
        "It is tested first if the maintenance had begun and a GPU is free."
    )
