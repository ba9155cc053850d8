"""Chooses the nodes of a GpuMaintenance that has a selector, and gives out a rolling maintenance's turns.

A node's "turn" is its time out of service. The API calls a rolling maintenance a `roll`.
"""

from collections.abc import Iterable
from dataclasses import replace

from gpugate.api import names
from gpugate.api.maintenance import KIND, MAX_NODES, MaintenanceStatus, RollPhase, Selection
from gpugate.api.record import Json
from gpugate.kube.client import MAINTENANCES, NODES, ApiError
from gpugate.util.text import printable
from monitor.controller import statuses
from monitor.controller.cache.read_operators import Maintenance
from monitor.controller.events import Event, RecordEvent
from monitor.controller.node.facts import Facts
from monitor.controller.node.fleet import Fleet
from monitor.controller.reconciler import ControllerContext, Reconciler
from monitor.controller.rolls import plan

# Seconds between reconciles. A waiting maintenance may be able to go on although its own object has not
# changed: its start has come, or a pause, a mode or a node's labels have changed.
_INTERVAL = 10.0
_BAD_REQUEST = 400


def _version(obj: Json) -> str | None:
    """Returns the resourceVersion of a GpuMaintenance that has a selector or is rolling, or else None."""
    has_work = "selector" in obj["spec"] or "maxUnavailable" in obj["spec"]
    return obj["metadata"]["resourceVersion"] if has_work else None


class Rolls(Reconciler[str]):
    """Updates the status of GpuMaintenances, whose names are its keys.

    It reads each GpuMaintenance from the API server, never from the cache.
    """

    name = "rolls"

    def __init__(
        self, context: ControllerContext, record_event: RecordEvent, fleet: Fleet | None = None
    ) -> None:
        """`fleet` counts the nodes that are out in each NVLink domain. Another thread keeps it up to date."""
        super().__init__(context)
        self._record_event = record_event
        self._fleet = fleet or Fleet(context.settings)
        self._versions = context.cache.maintenances.add_store(
            _version, lambda name, old, new: self.enqueue(name)
        )

    def initial_keys(self) -> Iterable[str]:
        return self._versions.snapshot()

    def reconcile(self, key: str) -> None:
        """Brings the status of one GpuMaintenance up to date: its selected nodes, and their turns."""
        live = self._api.find(f"{MAINTENANCES}/{key}")
        if live is None or "deletionTimestamp" in live["metadata"]:
            return
        try:
            before = Maintenance.read(live)
        except ValueError:  # the cache reports the object as unreadable
            return
        status, problem = self._with_selection(before)
        if before.spec.max_unavailable:
            selected = replace(before, status=status)
            now = self._api.now()
            status = plan.advance(selected, now, look=self._look, is_held=self._is_held, problem=problem)
        if problem or (status.roll and status.roll.phase not in (RollPhase.COMPLETE, RollPhase.EXPIRED)):
            self.enqueue_after(key, _INTERVAL)
        if status != before.status:
            statuses.replace_maintenance_status(self._api, key, live["metadata"]["resourceVersion"], status)
            self._tell(before, status, problem)

    def _with_selection(self, maintenance: Maintenance) -> tuple[MaintenanceStatus, str]:
        """Returns the status with the selector's nodes, and what is wrong with the selector, or "".

        If the selector is changed to an invalid one, the nodes that were chosen before stay chosen.
        """
        selector, status = maintenance.spec.selector, maintenance.status
        if selector is None or (status.selection and status.selection.selector == selector):
            return status.replace(message=""), ""
        nodes, problem = self._select(selector)
        if problem:
            return status.replace(message=problem), problem
        selection = Selection(observed_uid=maintenance.uid, selector=selector, nodes=nodes)
        return status.replace(message="", selection=selection), ""

    def _select(self, selector: dict[str, str]) -> tuple[tuple[str, ...], str]:
        """Returns the GPU nodes that a selector matches, and what is wrong with the selector, or "".

        It asks the API server, because the cache keeps few of a Node's labels.
        """
        query = ",".join(f"{key}={value}" for key, value in selector.items())
        try:
            found = [node["metadata"] for node in self._api.items(NODES, {"labelSelector": query})]
        except ApiError as error:
            if error.status != _BAD_REQUEST:
                raise
            return (), printable(f"the selector is not valid: {error}", 400)
        # Check the labels again, because a comma or a `!` in the selector would change what the query means.
        matching = (node["name"] for node in found if selector.items() <= node.get("labels", {}).items())
        nodes = tuple(sorted(filter(self._cache.has_gpus, matching)))
        if len(nodes) > MAX_NODES:
            return (
                (),
                f"the selector matches {len(nodes):,} nodes, and the limit is {MAX_NODES:,}",
            )
        return nodes, "" if nodes else printable(f"no GPU node has the labels {query}", 400)

    def _look(self, name: str) -> Facts | None:
        view = self._cache.snapshot(name)
        return Facts(view, view.spec, self._fleet, self._settings, self._api.now()) if view else None

    def _is_held(self, name: str) -> bool:
        node = self._api.find(f"{NODES}/{name}")
        return node is not None and names.HELD_LABEL in node["metadata"].get("labels", {})

    def _tell(self, before: Maintenance, status: MaintenanceStatus, problem: str) -> None:
        """Records an Event on the GpuMaintenance when its rolling phase changes, or its selector is wrong."""
        about = {"apiVersion": names.API_VERSION, "kind": KIND, "name": before.name, "uid": before.uid}
        was, roll = before.status.roll, status.roll
        if problem and problem != before.status.message:
            self._record_event(Event(about, "SelectorFailed", problem))
        elif roll and roll.phase is not (was and was.phase):
            warning = roll.phase in (RollPhase.STOPPED, RollPhase.EXPIRED)
            reason = "Rolling" if roll.phase is RollPhase.ROLLING else f"Roll{roll.phase}"
            self._record_event(Event(about, reason, f"{roll.done} done: {status.message}", warning))
