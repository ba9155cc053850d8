"""Records how a node's turn in a rolling maintenance has ended.

A *turn* is the time for which one node is out of service. `rolls/plan.py` gives out the turns, and
`windows.py` holds the node. A reboot or a release ends the work on the node. The node keeps its slot in the
rolling maintenance until it is back in service.
"""

from gpugate.api.maintenance import MaintenancePhase, TurnOutcome, Window
from gpugate.api.names import State
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Update

_ON_ITS_WAY_BACK = (State.HEALTHY, State.MAINTENANCE, State.VERIFYING, State.SUSPECT)


def has_ended(window: Window) -> bool:
    return window.outcome in (TurnOutcome.PASSED, TurnOutcome.UNTESTED)


def note_outcomes(ctx: Context) -> Effects:
    """Records the outcome of each turn, so that a later incident on the node cannot change the outcome."""
    windows = (
        window.replace(outcome=_outcome(ctx, window)) if window.turn and window.over else window
        for window in ctx.spec.maintenance
    )
    yield Update(maintenance=tuple(windows))


def _outcome(ctx: Context, window: Window) -> TurnOutcome | None:
    """Returns the outcome of a node's turn so far, or None if there is none yet.

    FAILED is kept while the node is tested again, as no other node may begin before this node has passed.
    """
    spec = ctx.spec
    if has_ended(window) or not ctx.may_act:
        return window.outcome
    if spec.incident is None and not ctx.node.held:
        passed = spec.last_incident and spec.last_incident.passed and spec.since >= (window.turn or 0)
        return TurnOutcome.PASSED if passed else TurnOutcome.UNTESTED
    # It is too early to call the turn failed. A fault that appeared during the work is looked at again after
    # the reboot, once the node is not frozen.
    if spec.state in _ON_ITS_WAY_BACK or ctx.frozen or ctx.has_rebooted:
        return window.outcome
    return TurnOutcome.FAILED


def progress_after_work(ctx: Context, window: Window) -> tuple[MaintenancePhase, str]:
    """Returns the phase and the message of a node whose turn's work is over."""
    spec = ctx.spec
    match window.outcome:
        case TurnOutcome.PASSED:
            return MaintenancePhase.DONE, "the node passed verification, and returned to service"
        case TurnOutcome.UNTESTED:
            return MaintenancePhase.DONE, "the node was returned to service untested"
        case TurnOutcome.FAILED:
            found = f": {ctx.problems[0].cause.for_tenants}" if ctx.problems else ""
            return (
                MaintenancePhase.FAILED,
                f"the node has not passed verification, and is {spec.state}{found}",
            )
    if ctx.maintenance:
        other = next(window for window in spec.maintenance if window.near)
        return MaintenancePhase.VERIFYING, f"the node is verified once {other.source} has ended for it too"
    waits = f", and it waits for {spec.waiting_for}" if spec.waiting_for else ""
    return MaintenancePhase.VERIFYING, f"the work on the node is over{waits}"
