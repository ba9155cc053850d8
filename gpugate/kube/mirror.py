"""A local copy of a collection, kept up to date by list and watch."""

import logging
import random
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from gpugate.core.record import Json
from gpugate.kube.backoff import Backoff
from gpugate.kube.client import Api, ApiError, Query

log = logging.getLogger(__name__)

T = TypeVar("T")


def key_of(obj: Json) -> str:
    """`name`, or `namespace/name`."""
    metadata = obj["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else str(metadata["name"])


class Mirror(Generic[T]):
    """Keeps `keep(object)` for each object, which should be the few fields that the reader needs.

    `on_change(key, old, new)` runs in the mirror's thread, and only when the kept value changed.
    An object for which `keep` returns None is left out. Outages and expired watches are ridden out.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        *,
        keep: Callable[[Json], T | None],
        on_change: Callable[[str, T | None, T | None], None] = lambda key, old, new: None,
        query: Query | None = None,
        backoff_once_synced: Backoff | None = None,
    ) -> None:
        self._backoff = Backoff(0.1, 5)
        self._backoff_once_synced = backoff_once_synced or self._backoff
        self._api, self._path, self._query = api, path, dict(query or {})
        self._keep, self._on_change = keep, on_change
        self._items: dict[str, T] = {}
        self._stopped = threading.Event()
        self._version = ""
        self.synced = threading.Event()  # set once the first list is complete

    def start(self) -> "Mirror[T]":
        threading.Thread(target=self._run, name=f"mirror {self._path}", daemon=True).start()
        return self

    def stop(self) -> None:
        self._stopped.set()

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    def snapshot(self) -> dict[str, T]:
        return self._items.copy()

    def _run(self) -> None:
        while not self._stopped.is_set():
            asked = 0.0
            try:
                if not self._version:
                    self._list()
                    self._backoff = self._backoff_once_synced
                    self._backoff.reset()
                self._watch()
                self._backoff.reset()
            except ApiError as error:
                if self._stopped.is_set():
                    return
                # 504 is a version from the future, as after etcd was restored.
                if error.status in (410, 504):
                    self._version = ""
                if error.status == 410:  # the server is there, and only wants a new list
                    self._backoff.reset()
                log.warning("watch interrupted", extra={"path": self._path, "error": str(error)})
                asked = error.retry_after
            self._stopped.wait(self._backoff.pause(asked))

    def _list(self) -> None:
        gone = set(self._items)
        for page in self._api.pages(self._path, self._query):
            for obj in page["items"]:
                gone.discard(key_of(obj))
                self._store(key_of(obj), obj)
        for key in gone:
            self._store(key, None)
        self._version = page["metadata"]["resourceVersion"]
        self.synced.set()

    def _watch(self) -> None:
        query = {**self._query, "resourceVersion": self._version}
        for event in self._api.watch(self._path, query, seconds=random.randint(120, 240)):
            if self._stopped.is_set():
                return
            self._backoff.reset()
            obj = event["object"]
            self._version = obj["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._store(key_of(obj), None if event["type"] == "DELETED" else obj)

    def _store(self, key: str, obj: Json | None) -> None:
        try:
            old, new = self._items.get(key), None if obj is None else self._keep(obj)
            if new == old:
                return
            if new is None:
                del self._items[key]
            else:
                self._items[key] = new
            self._on_change(key, old, new)
        except Exception:  # one odd object must not blind the reader to all the others
            log.exception("cannot read an object", extra={"path": self._path, "key": key})
