"""Keeps the record up to date while a platform or the site's Job repairs a node.

This goes on even while the node is frozen, as by a pause. The *platform* is whatever manages the machine,
such as a cloud. Its *marks* are the cordon and the taints that it sets for the repair.
"""

from gpugate.api.incident import Attempt
from gpugate.api.names import CORDON, State
from monitor.controller.node import attempts
from monitor.controller.node.budgets import HOUR
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, UpdateAttempt, UpdateIncident, WakeAt
from monitor.controller.node.methods.base import Stage

# After this long, a repair from outside gives up its slot in `budgets.disrupted`. A reboot is over well
# before then. The repair of a host takes longer, and `budgets.held` still limits such repairs.
_DISRUPTED_FOR = HOUR


def update(ctx: Context) -> Effects:
    """Reviews the attempts that were called off, and notes the platform's cordon and taints."""
    if ctx.spec.incident is None:
        return
    yield WakeAt(ctx.answer_deadline)
    yield UpdateIncident(attempts=tuple(_reviewed(ctx, attempt) for attempt in ctx.incident.attempts))
    marks = _remaining_marks(ctx)
    if ctx.spec.state is State.REPAIRING:
        progress, leaves_at = attempts.progress(ctx), ctx.incident.attempts[-1].at + _DISRUPTED_FOR
        marks |= progress.platform_marks
        if progress.stage is not Stage.NOT_LAUNCHED and not attempts.current_method(ctx).runs_on_node:
            yield WakeAt(leaves_at)
            if ctx.now >= leaves_at:
                yield UpdateAttempt(left_disruption_budget=True)
    yield UpdateIncident(platform_marks=tuple(sorted(marks)))


def _reviewed(ctx: Context, attempt: Attempt) -> Attempt:
    """Returns an attempt, corrected for what has happened since it was launched and then called off.

    If the machine has restarted after all, as it may after a failed Job, the attempt counts as carried out.
    Otherwise an operator's release exempts the attempt from the cap on repairs, so that gpugate can ask
    again.
    """
    if not (attempt.called_off and attempt.launched):
        return attempt
    allowed = ctx.settings.repair.take_up_timeout + attempts.time_allowed(ctx, attempt.repair)
    has_booted = ctx.boot_id != attempt.boot_id and ctx.now < attempt.at + allowed
    is_latest = attempt is ctx.incident.attempts[-1]
    if has_booted and is_latest and attempts.current_method(ctx).is_done_by_any_boot(attempt):
        return attempt.replace(called_off=False)
    return attempt.replace(exempt_from_cap=True) if ctx.incident.release_ordered else attempt


def _remaining_marks(ctx: Context) -> set[str]:
    """Returns the platform's marks that the Node still has.

    Kubernetes does not record who set a cordon. A cordon that outlasts all other marks of the repair may be
    an operator's, so it no longer counts as the platform's.
    """
    node, known = ctx.node, set(ctx.incident.platform_marks)
    present = {taint["key"] for taint in node.taints} | {mark.source for mark in node.announcements}
    marks = known & present
    if CORDON in known and node.cordoned and marks:
        marks.add(CORDON)
    return marks
