"""Reads, changes and writes one GpuHistory."""

import logging
from collections.abc import Callable

from gpugate.api import names
from gpugate.api.history import PART_LABEL, History, is_newer, open_history
from gpugate.api.record import Json
from gpugate.kube.client import CONFLICT, HISTORIES, ApiError
from monitor.controller.history import merge
from monitor.controller.reconciler import ControllerContext

log = logging.getLogger(__name__)


class HistoryStore:
    def __init__(self, context: ControllerContext) -> None:
        self._api, self._cache, self._leading = context.api, context.cache, context.leading

    def note_deletion(self, name: str, history: History, now: float) -> None:
        node = self._cache.nodes.get(name)
        merge.note_deletion(history, node.held_since if node else None, now)

    def update(self, name: str, change: Callable[[History, float], None], *, create: bool = False) -> None:
        """Reads a history from the API server, lets `change` edit it, and writes it if it has changed.

        A missing history is created only if `create` is set. A history that a later release wrote is left
        alone.
        """
        found = self._api.find(f"{HISTORIES}/{name}")
        if (found is None and not create) or (found and is_newer(found)):
            return
        if not self._leading():
            raise ApiError(CONFLICT, "this controller no longer leads")
        obj: Json = found or {
            "apiVersion": names.API_VERSION,
            "kind": "GpuHistory",
            "metadata": {"name": name},
        }
        history, whole = open_history(obj)
        if not whole:
            log.warning("the damaged parts of a history are dropped", extra={"node": name})
        change(history, self._api.now())
        labels = {k: v for k, v in obj["metadata"].get("labels", {}).items() if not k.startswith(PART_LABEL)}
        parts = {PART_LABEL + part: "" for stay in history.stays for part in (stay.uuid, stay.name)}
        # `managedFields: [{}]` clears the list of field managers, which would be as long as the history
        # itself.
        metadata = obj["metadata"] | {"labels": labels | parts, "managedFields": [{}]}
        body = obj | {"metadata": metadata, "spec": history.to_json()}
        if found is None:
            self._api.create(HISTORIES, body)
        elif body["spec"] != found.get("spec"):
            self._api.replace(f"{HISTORIES}/{name}", body)
