"""Remembers since when each of a node's conditions has shown no fault.

A condition stores only the time of its last change. That time does not tell whether a fault ended then, or
only a period in which the condition was Unknown.
"""

import math
from collections.abc import Mapping

from gpugate.api import names
from monitor.controller.cache.snapshot import Node
from monitor.controller.explanations.watched import may_show_fault


class FaultFree:
    def __init__(self) -> None:
        self._since: dict[str, dict[str, float]] = {}  # by node and condition; infinity during a fault

    def note(self, name: str, node: Node | None, now: float) -> None:
        """Updates the times of one node from its conditions. None forgets the node."""
        if node is None:
            self._since.pop(name, None)
            return
        known = self._since.setdefault(name, {})
        for kind in names.AGENT_CONDITIONS:
            condition = node.conditions.get(kind)
            if condition and may_show_fault(kind, condition):
                known[kind] = math.inf
            elif kind not in known:
                known[kind] = condition.since if condition else 0
            elif known[kind] == math.inf:
                known[kind] = now

    def of(self, name: str) -> Mapping[str, float]:
        return self._since.get(name, {})
