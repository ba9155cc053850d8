"""The cause for a manual hold or a maintenance window that is in effect. `windows.py` keeps their list."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpugate.api.causes import Maintenance
from gpugate.api.maintenance import Window
from gpugate.api.names import Mode
from gpugate.api.transitions import Reason
from gpugate.util.text import printable
from monitor.controller.node.causes.base import CauseKind, Policy, Proof, Urgency
from monitor.controller.node.facts import Facts

# When this share of `maintenance.drainAhead` is left before a window starts, even the pods that ask a drain
# to wait are evicted.
_LAST_CALL = 1 / 6


class Maintenances(CauseKind[Maintenance]):
    stored = Maintenance

    def observe(self, facts: Facts) -> Iterator[Maintenance]:
        for window in facts.spec.maintenance:
            if window.near and facts.may_act:
                yield Maintenance(
                    code="HeldByHand" if window.is_manual_hold else "Maintenance",
                    manual=window.is_manual_hold,
                    message=printable(str(window), 300),
                    source=window.source,
                    by_operator=window.by_operator,
                )

    def policy(self, cause: Maintenance, facts: Facts, *, present: bool) -> Policy:
        window = next((window for window in facts.spec.maintenance if window.source == cause.source), None)
        if window is None or not present:
            # A window that was called off before it began has left the machine as it was.
            worked_on = cause.manual or facts.incident.serviced
            # A rolling maintenance goes on only after a test, or a bad firmware would reach all of its nodes.
            in_a_roll = window is not None and window.turn is not None
            return Policy(cause=cause, proof=Proof(unless_full=not in_a_roll) if worked_on else None)
        if window.turn:
            return _of_turn(cause, window)
        return _of_manual_hold(cause, window) if window.is_manual_hold else _of_window(cause, window, facts)


def _of_manual_hold(cause: Maintenance, hold: Window) -> Policy:
    return Policy(
        cause=cause,
        active=True,
        urgency=Urgency.EVEN_IF_PAUSED,
        reason=Reason.HELD_BY_HAND,
        expects_restart=True,
        drain_at=0 if hold.drain else math.inf,
        evicts_unstarted=True,
        forbids_repair=f"it is {hold}",
        needs_operator=True,
    )


def _of_turn(cause: Maintenance, turn: Window) -> Policy:
    """Returns the policy of a node's turn in a rolling maintenance.

    A turn is a manual hold that a reboot ends. A fault that appears during the work is repaired afterwards.
    """
    return replace(
        _of_manual_hold(cause, turn), forbids_repair="", needs_operator=False, postpones_repair=True
    )


def _of_window(cause: Maintenance, window: Window, facts: Facts) -> Policy:
    """Returns the policy of a maintenance window that is near or has begun."""
    start, ahead = window.at or 0, facts.settings.maintenance.drain_ahead
    return Policy(
        cause=cause,
        active=True,
        urgency=Urgency.EVEN_IF_PAUSED if window.by_operator else Urgency.WITHIN_BUDGET,
        reason=Reason.MAINTENANCE_NEAR,
        expects_restart=True,
        drain_at=drain_time(window, facts),
        evict_by=start - ahead * _LAST_CALL,
        postpones_repair=window.has_begun(facts.now),
    )


def drain_time(window: Window, facts: Facts) -> float:
    """Returns when a planned window gets its node drained."""
    if not (window.drain or facts.mode.allows(Mode.DRAIN)):
        return math.inf
    return (window.at or 0) - facts.settings.maintenance.drain_ahead
