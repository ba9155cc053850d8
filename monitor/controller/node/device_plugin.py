"""Restarts NVIDIA's device plugin where it has withdrawn a healthy GPU.

The plugin withdraws a GPU for good after most Xids, including harmless ones such as 94. Running pods keep
their GPUs through its restart, but the kubelet refuses a GPU pod that arrives while the plugin is down.
"""

import math

from gpugate.api.names import Condition, Mode
from gpugate.api.transitions import NoteReason
from monitor.controller.node.actions import RestartDevicePlugin
from monitor.controller.node.budgets import HOUR, PLUGIN_RESTART_TIME, Budget
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans
from monitor.controller.node.effects import Effects, Note, Update, WakeAt
from monitor.controller.node.gpus import is_starting_on_gpus

# Seconds to wait before a restart. By then the agent has reported any fault behind the Xid, and a plugin that
# was only starting up offers its GPUs again.
_SETTLE_TIME = 30.0
_MAX_AT_ONCE = 2  # restarts in the whole fleet
_RETRY_INTERVAL = 600.0  # seconds between tries on one node
_MAX_TRIES, _WINDOW = 3, 24 * HOUR


def restart_if_needed(ctx: Context) -> Effects:
    """Restarts the device plugin, at most three times a day and on two nodes at once."""
    yield WakeAt(*(at + PLUGIN_RESTART_TIME for at in ctx.spec.plugin_restarts))  # to free the budget's slot
    if not _has_withdrawn_a_healthy_gpu(ctx):
        yield Update(withdrawn_since=None)
        return
    since = ctx.spec.withdrawn_since or ctx.now
    yield Update(withdrawn_since=since)
    if ctx.spec.run_under_way or any(map(is_starting_on_gpus, ctx.view.pods)):
        return
    tries = [at for at in ctx.spec.plugin_restarts if ctx.now < at + _WINDOW]
    last = max(tries, default=-math.inf)
    # A try is recorded first, below. The decisions that follow the record then evict the plugin's pod.
    if ctx.now < last + PLUGIN_RESTART_TIME:
        yield RestartDevicePlugin(created_before=last - _SETTLE_TIME)
    due = max(
        since + _SETTLE_TIME, tries[0] + _WINDOW if len(tries) >= _MAX_TRIES else last + _RETRY_INTERVAL
    )
    if ctx.now < due:
        yield WakeAt(due)
        return
    if ctx.fleet.budgets.used(Budget.PLUGIN_RESTARTS) >= _MAX_AT_ONCE:
        yield WakeAt(ctx.now + PLUGIN_RESTART_TIME)
        return
    yield Update(plugin_restarts=(*tries, ctx.now))
    yield Note(
        NoteReason.PLUGIN_RESTART,
        f"the device plugin has withdrawn {ctx.node.supply.withdrawn} of its GPUs although no fault "
        f"is present, so gpugate tries to restart it (try {len(tries) + 1} of {_MAX_TRIES} in a day)",
    )


def _has_withdrawn_a_healthy_gpu(ctx: Context) -> bool:
    """Says whether the plugin has withdrawn a GPU on a node that has no fault.

    Only an agent that reads the kernel log can tell that the Xid was harmless, so the Xid condition must be
    False. If a node has several GPUs and all are withdrawn, the plugin is down or has failed, and no single
    Xid is the cause.
    """
    xids, supply = ctx.node.conditions.get(Condition.XID), ctx.node.supply
    offers_some = len(ctx.inventory) == 1 or any(offer.allocatable for offer in supply.offers)
    return (
        ctx.mode is Mode.REPAIR
        and supply.withdrawn > 0
        and offers_some
        and plans.may_run_unasked(ctx.view)
        and xids is not None
        and xids.status == "False"
        and ctx.spec.intermittent is None
    )
