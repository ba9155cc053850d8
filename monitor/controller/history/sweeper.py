"""Removes what is older than `history.keepFor`, and closes the incidents of nodes that are gone."""

import threading
from collections.abc import Iterable, Sequence
from functools import partial

from gpugate.api.history import MAX_DEPARTED
from gpugate.kube.client import HISTORIES
from monitor.controller.history import merge
from monitor.controller.history.index import Summary
from monitor.controller.history.store import HistoryStore
from monitor.controller.reconciler import ControllerContext, Reconciler

_INTERVAL = 3600.0


class Sweeper(Reconciler[str | None]):
    """Trims, closes and deletes histories. Its keys are their names, and None for the hourly search."""

    name = "old histories"

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        self._summaries, self._store = context.cache.histories.informer, HistoryStore(context)
        self._surplus: set[str] = set()  # the histories of departed nodes that exceed `MAX_DEPARTED`

    def needs(self) -> Sequence[threading.Event]:
        return [self._cache.nodes_synced, self._summaries.synced]

    def initial_keys(self) -> Iterable[None]:
        return [None]

    def reconcile(self, key: str | None) -> None:
        if key is None:
            self.enqueue_after(None, _INTERVAL)
            self._search()
        elif summary := self._summaries.get(key):
            self._sweep(key, summary)

    def _has_departed(self, name: str) -> bool:
        return self._cache.records.get(name) is None

    def _search(self) -> None:
        """Queues the histories of nodes that are gone, and the histories that contain anything too old."""
        summaries, start = self._summaries.snapshot(), self._api.now() - self._settings.history.keep_for
        departed = sorted(
            filter(self._has_departed, summaries),
            key=lambda name: (summaries[name].troubled, summaries[name].updated),
        )
        self._surplus = set(departed[:-MAX_DEPARTED])  # histories with a hardware incident are the last to go
        for name in {*departed, *(name for name, summary in summaries.items() if summary.oldest < start)}:
            self.enqueue(name)

    def _sweep(self, name: str, summary: Summary) -> None:
        """Deletes, closes or trims one history."""
        start, departed = self._api.now() - self._settings.history.keep_for, self._has_departed(name)
        if departed and (summary.updated < start or name in self._surplus):
            self._api.delete(f"{HISTORIES}/{name}")
        elif departed and summary.open:
            self._store.update(name, partial(self._store.note_deletion, name))
        elif summary.oldest < start:
            self._store.update(name, lambda history, now: merge.trim(history, start))
