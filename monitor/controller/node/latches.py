"""Ends and renews the latched faults that come from other tools' NodeConditions.

A *latched* fault stays active until a reboot or a release, as a fault from the kernel log does.
`quarantine.conditions` says which conditions are latched. They need it because node-problem-detector sets its
conditions to `False` whenever it restarts, and gpugate's checks test no disk.
"""

from gpugate.api.causes import Fault
from gpugate.api.names import State
from monitor.controller.node.causes.fault import latched_conditions, raised_conditions
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, UpdateCause


def update(ctx: Context) -> Effects:
    """Ends a latch after a reboot or a release, and sets it again if its condition is raised anew.

    A condition that has merely stayed raised does not set the latch again, because its tool may not have
    restarted yet.
    """
    incident, latching = ctx.spec.incident, latched_conditions(ctx.settings)
    if incident is None:
        return
    for fault in (fault for fault in incident.faults if fault.condition in latching):
        condition = raised_conditions(ctx.view, ctx.settings).get(fault.condition)
        if ctx.has_rebooted or _is_released(ctx, fault):
            yield UpdateCause(fault, latched=False)
        elif condition and condition.since != fault.since:
            yield UpdateCause(fault, latched=True, since=condition.since)


def _is_released(ctx: Context, fault: Fault) -> bool:
    """Says whether an operator's release covers this fault. It covers no fault that appeared later."""
    came_later = ctx.spec.state is State.VERIFYING and fault.noticed > ctx.spec.since
    return ctx.incident.release_ordered and not came_later
