"""Keeps the drains and faults of deleted Nodes in the fleet's counts, until they expire."""

from collections.abc import Mapping

from gpugate.api.operator_action import OperatorAction
from monitor.controller.cache.snapshot import Departure
from monitor.controller.node.breaker import last_resume_time
from monitor.controller.node.budgets import FLEET, HOUR, Budget
from monitor.controller.node.fleet import Fleet, NodeSummary


class Departed:
    def __init__(self, fleet: Fleet, share_window: float) -> None:
        self._fleet, self._share_window = fleet, share_window
        self._departures: dict[str, Departure] = {}

    def add(self, departure: Departure) -> None:
        self._departures[departure.key] = departure

    def add_node(self, summary: NodeSummary) -> None:
        if summary.onsets or summary.drained_at:
            self.add(Departure(f"departed/{summary.uid}", summary.pool, summary.drained_at, summary.onsets))

    def update(self, now: float, resumed: Mapping[str, OperatorAction]) -> None:
        """Updates the fleet with what each deleted Node still counts for, and forgets what has expired.

        A deleted Node's fault stops counting once an operator has run `gpugate resume --fault` for its code.
        """
        for key, departure in list(self._departures.items()):
            recent = departure.drained_at is not None and now < departure.drained_at + HOUR
            claims = {(Budget.DISRUPTED_PER_HOUR, scope) for scope in (FLEET, departure.pool) if recent}
            onsets = {
                onset.signature: onset._replace(correlated=False)
                for onset in departure.onsets
                if now <= onset.at + self._share_window
                and onset.resume_order == last_resume_time(resumed, onset.signature.rpartition("/")[2])
            }
            if claims or onsets:
                self._fleet.put(key, NodeSummary(claims=frozenset(claims), onsets=tuple(onsets.values())))
            else:
                self._fleet.put(key, None)
                del self._departures[key]
