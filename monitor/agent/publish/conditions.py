"""The one writer of the agent's NodeConditions.

- It patches by condition type, and so never touches anyone else's.
- It writes when the Node differs from what the watches say, whoever changed it, and at the heartbeat.
- `lastTransitionTime` moves only with the status, also across restarts.
- A condition for which the watches have no answer yet is left as it is.
"""

import time

from gpugate.api.names import AGENT_CONDITIONS
from gpugate.api.record import Json
from gpugate.kube.client import NODES, STRATEGIC_PATCH, Api
from gpugate.kube.events import timestamp
from monitor.agent.monitor import Monitor
from monitor.agent.publish.loop import Allowance, Writer

_COMPARED = ("status", "reason", "message")


def own_conditions(node: Json) -> dict[str, Json]:
    """Returns the agent's conditions on a Node, by type, without their heartbeat times."""
    return {
        condition["type"]: {key: condition.get(key) for key in (*_COMPARED, "lastTransitionTime")}
        for condition in node.get("status", {}).get("conditions", [])
        if condition["type"] in AGENT_CONDITIONS
    }


class ConditionWriter(Writer):
    name = "conditions"

    def __init__(self, api: Api, node: str, monitor: Monitor, *, heartbeat: float) -> None:
        super().__init__(heartbeat=heartbeat, allowance=Allowance(burst=20, interval=1))
        self._api, self._path, self._monitor = api, f"{NODES}/{node}/status", monitor
        # Both hold the Node's conditions by type, or None while there is no Node. `_observed` is the
        # informer's latest view. `_published` is that view, or the result of a later patch by this writer.
        self._published: dict[str, Json] | None = None
        self._observed: dict[str, Json] | None = None

    def update_observed(self, conditions: dict[str, Json] | None) -> None:
        """Takes the conditions that the informer shows on the Node, or None if there is no such Node."""
        if conditions is not self._observed:  # a view that was seen before may be older than the last patch
            self._published = self._observed = conditions
            self.wake.set()

    def write(self, *, beat: bool) -> bool:
        if (published := self._published) is None:
            return False
        now, changed, conditions = timestamp(time.time()), False, []
        for name, reading in self._monitor.conditions().items():
            old, new = published.get(name, {}), {key: getattr(reading, key) for key in _COMPARED}
            changed |= any(old.get(key) != value for key, value in new.items())
            since = old.get("lastTransitionTime") if old.get("status") == reading.status else None
            conditions.append(
                {"type": name, **new, "lastHeartbeatTime": now, "lastTransitionTime": since or now}
            )
        if not conditions or not (changed or beat):
            return False
        node = self._api.patch(self._path, {"status": {"conditions": conditions}}, STRATEGIC_PATCH)
        if self._published is published:  # else the informer already has this patch, or a newer one
            self._published = own_conditions(node)
        return True
