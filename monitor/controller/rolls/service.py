"""Chooses the nodes of a GpuMaintenance that has a selector, and gives the nodes of a roll their turns."""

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

# A start, a pause, a mode or a node's labels can let a roll go on with no change to its own object.
_INTERVAL = 10.0
_BAD_REQUEST = 400


def _version(obj: Json) -> str | None:
    """Keeps only the GpuMaintenances that this reconciler has work for."""
    has_work = "selector" in obj["spec"] or "maxUnavailable" in obj["spec"]
    return obj["metadata"]["resourceVersion"] if has_work else None


class Rolls(Reconciler[str]):
    """Its keys are the names of GpuMaintenances. It reads each from the API server, never from the cache."""

    name = "rolls"

    def __init__(
        self, context: ControllerContext, record_event: RecordEvent, fleet: Fleet | None = None
    ) -> None:
        """`fleet` has the counts of the NVLink domains. Another thread keeps them up to date."""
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
        except ValueError:  # the cache names it as unreadable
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
        """Returns the status with the selector's nodes, and what is wrong with the selector.

        After a change to a selector that is wrong, the nodes stay those that were chosen before.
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
        """Asks the API server, as the cache keeps few of a Node's labels."""
        query = ",".join(f"{key}={value}" for key, value in selector.items())
        try:
            found = [node["metadata"] for node in self._api.items(NODES, {"labelSelector": query})]
        except ApiError as error:
            if error.status != _BAD_REQUEST:
                raise
            return (), printable(f"the selector is not valid: {error}", 400)
        # A comma or a `!` in a label would have changed what the query means.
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
        """Records an Event on the GpuMaintenance when a roll changes its phase, or a selector is wrong."""
        about = {"apiVersion": names.API_VERSION, "kind": KIND, "name": before.name, "uid": before.uid}
        was, roll = before.status.roll, status.roll
        if problem and problem != before.status.message:
            self._record_event(Event(about, "SelectorFailed", problem))
        elif roll and roll.phase is not (was and was.phase):
            warning = roll.phase in (RollPhase.STOPPED, RollPhase.EXPIRED)
            reason = "Rolling" if roll.phase is RollPhase.ROLLING else f"Roll{roll.phase}"
            self._record_event(Event(about, reason, f"{roll.done} done: {status.message}", warning))
