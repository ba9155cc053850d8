"""Finds the janitor's chores every few seconds, and carries them out."""

import threading
from collections.abc import Iterable, Sequence

from gpugate.api import names
from gpugate.api.request import RequestPhase
from gpugate.kube.client import MAINTENANCES, REQUESTS
from monitor.controller import statuses
from monitor.controller.cache.read_operators import read_maintenance
from monitor.controller.janitor import chores
from monitor.controller.node.requests import final_status
from monitor.controller.reconciler import ControllerContext, Reconciler

_SEARCH_INTERVAL = 5.0


class Janitor(Reconciler[chores.Chore | None]):
    """Carries out chores. Its keys are the chores, and None for the search that finds them.

    The delays are not stored, so a new leader counts each delay from its own start.
    """

    name = "chores"

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        self._wanted_since: dict[chores.Chore, float] = {}

    def needs(self) -> Sequence[threading.Event]:
        return [self._cache.nodes_synced]

    def initial_keys(self) -> Iterable[None]:
        return [None]

    def reconcile(self, key: chores.Chore | None) -> None:
        if key is None:
            self.enqueue_after(None, _SEARCH_INTERVAL)
            for chore in self.due_chores(self._api.now()):
                self.enqueue(chore)
        elif key in self._wanted_since:
            self._carry_out(key, self._api.now())
            del self._wanted_since[key]

    def due_chores(self, now: float) -> list[chores.Chore]:
        """Returns the chores that have been needed throughout their delay."""
        cache = self._cache
        if cache.nodes.problem or cache.records.problem:  # with a stale cache, a node may only seem unknown
            self._wanted_since = {}
            return []
        requests, maintenances = cache.requests.snapshot().values(), cache.maintenances.snapshot().values()
        wanted = [
            *chores.request_chores(requests, now, is_known=cache.has_gpus, has_incident=self._has_incident),
            *chores.maintenance_chores(maintenances, now, is_known=cache.has_gpus),
        ]
        due, self._wanted_since = chores.due_chores(wanted, self._wanted_since, now)
        return due

    def _has_incident(self, node: str, incident: str) -> bool:
        """Says whether the node has this incident, or may have it in a record that cannot be read."""
        snapshot = self._cache.snapshot(node)
        if snapshot is None:
            return False
        current = snapshot.spec.incident
        return snapshot.damage is not None or (current is not None and current.id == incident)

    def _carry_out(self, chore: chores.Chore, now: float) -> None:
        match chore:
            case chores.RefuseRequest():
                status = final_status(RequestPhase.REFUSED, f"{chores.UNKNOWN_NODE}: {chore.node}", now)
                statuses.set_request_status(self._api, chore.name, chore.uid, status)
            case chores.DeleteRequest():
                self._api.delete(f"{REQUESTS}/{chore.name}", {"preconditions": {"uid": chore.uid}})
            case chores.MarkUnknownNodes():
                statuses.set_maintenance_progress(self._api, chore.name, chore.nodes, chore.progress)
            case chores.DeleteMaintenance():
                self._delete_maintenance(chore)

    def _delete_maintenance(self, chore: chores.DeleteMaintenance) -> None:
        """Deletes a GpuMaintenance that gpugate created, if the live object is still done on all nodes.

        Someone may just have planned it again, and deleting it would then cancel the new plan.
        """
        path = f"{MAINTENANCES}/{chore.name}"
        live = self._api.find(path)
        if live is None or live["metadata"].get("labels", {}).get(names.MANAGED_BY_LABEL) != names.MANAGED_BY:
            return
        try:
            by_node = read_maintenance(live)
        except ValueError:  # the cache reports the object as unreadable
            return
        if by_node and chores.is_done(by_node):
            preconditions = {"uid": chore.uid, "resourceVersion": live["metadata"]["resourceVersion"]}
            self._api.delete(path, {"preconditions": preconditions})
