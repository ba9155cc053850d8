"""A local copy of a collection, kept up to date by list and watch."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from gpugate.api.record import Json
from gpugate.kube.backoff import Backoff
from gpugate.kube.client import PODS, Api, ApiError, Query
from gpugate.kube.store import Listener, Store
from gpugate.util.text import printable

log = logging.getLogger(__name__)

T = TypeVar("T")
V = TypeVar("V")

# Seconds for which a watch may fail before the copy counts as out of date. An API server that restarts, or a
# load balancer that fails over, takes less than this.
STALE_AFTER = 30.0
# A watch that has stayed open for this many seconds works. When the server refuses a watch, it ends the watch
# at once.
_STEADY = 2.0
_WATCH_SECONDS_WHILE_LISTING = 30


class _Failure(NamedTuple):
    message: str
    tolerated_until: float  # on the monotonic clock


def key_of(obj: Json) -> str:
    """Returns `name`, or `namespace/name`."""
    metadata = obj["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else str(metadata["name"])


class Informer(Store[T]):
    """Fills itself, and any further stores, from one list and one watch.

    No error ends its thread. A broken watch goes on from the last event or bookmark, and the collection is
    listed again only if the server no longer has that version. While the copy may be out of date, `problem`
    says so.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        *,
        transform: Callable[[Json], T | None],
        salvage: Callable[[Json], T | None] | None = None,
        on_change: Listener[T] | None = None,
        query: Query | None = None,
        backoff_once_synced: Backoff | None = None,
    ) -> None:
        super().__init__(transform, salvage=salvage, on_change=on_change)
        self._backoff = Backoff(0.1, 5)
        self._backoff_once_synced = backoff_once_synced or self._backoff
        self._api, self._path, self._query = api, path, dict(query or {})
        self._stores: list[Store[Any]] = [self]
        self._stopped = threading.Event()
        self._lock = threading.Lock()  # a long list is watched from a second thread
        # The last resourceVersion seen. In a list request, "0" means any version, and "" means the latest.
        self._version = "0"
        self._must_list = True
        self._has_watched = False  # a watch has worked since the last list
        self._failure: _Failure | None = None
        self._open_since = math.inf  # since when the watch has been open; infinity while it is not
        self.resource = path.rpartition("/")[2]
        self.synced = threading.Event()  # set once the first list is complete

    def add_store(
        self, transform: Callable[[Json], V | None], on_change: Listener[V] | None = None
    ) -> Store[V]:
        """Keeps other fields of the same objects, for another reader. Call it before `start`."""
        store = Store(transform, on_change=on_change)
        self._stores.append(store)
        return store

    def start(self) -> "Informer[T]":
        threading.Thread(target=self._run, name=f"informer {self._path}", daemon=True).start()
        return self

    def stop(self) -> None:
        self._stopped.set()

    @property
    def is_current(self) -> bool:
        """Whether the list is complete, and the watch that follows it is open."""
        return not self._must_list and self._open_since < math.inf

    @property
    def problem(self) -> str | None:
        """Why the copy is out of date, once the watch has been failing for long enough to matter."""
        failure, now = self._failure, time.monotonic()
        if failure is None or now > self._open_since + _STEADY or now < failure.tolerated_until:
            return None
        return f"the watch on {self.resource} is stale: {failure.message}"

    def _run(self) -> None:
        while not self._stopped.is_set():
            asked = 0.0
            try:
                if self._must_list:
                    self._list()
                    self._backoff = self._backoff_once_synced
                self._watch()
            except Exception as error:
                if self._stopped.is_set():
                    return
                asked = self._recover_from(error)
            self._stopped.wait(self._backoff.pause(asked))

    def _recover_from(self, error: Exception) -> float:
        """Notes a failure, and whether it calls for a new list. Returns the pause that was asked for."""
        known = error if isinstance(error, ApiError) else None
        self._note_failure(error, denied=known is not None and known.denied)
        log.warning("watch interrupted", extra={"path": self._path, "error": str(error)}, exc_info=not known)
        if known and known.expired:
            if self._must_list:  # not even a list can begin at this version
                self._version = ""
            elif self._has_watched:  # the server is up, and only wants a new list
                self._backoff.reset()
        if known is None or known.expired:
            self._must_list = True
        return known.retry_after if known else 0

    def _note_failure(self, error: Exception, *, denied: bool) -> None:
        """Records a failure. It becomes a `problem` at once if access was denied, or else if it lasts."""
        now = time.monotonic()
        earlier = self._failure if now <= self._open_since + _STEADY else None
        if denied:
            until = now
        elif earlier:
            until = earlier.tolerated_until
        else:
            until = now + STALE_AFTER
        self._failure, self._open_since = _Failure(printable(str(error), 300), until), math.inf

    def _list(self) -> None:
        """Lists the collection into the stores, and drops the objects that no longer exist."""
        gone = set[str]().union(*(store.known_keys() for store in self._stores))
        pages = self._api.pages(self._path, self._list_query())
        first = next(pages)
        self._version = first["metadata"]["resourceVersion"]
        self._put_page(first, gone, set())
        if first["metadata"].get("continue"):
            with self._watching_meanwhile() as changed:
                for page in pages:
                    self._put_page(page, gone, changed)
            gone -= changed
        for key in gone:
            self._put_all(key, None)
        self._must_list = self._has_watched = False
        self.synced.set()

    def _list_query(self) -> Query:
        """Returns the query for a list.

        Pods that a selector chooses are read from the server's cache, as the kubelet does, to spare etcd a
        scan. The cache of another API server may be behind, so the query asks for a version no older than the
        last one seen. It sets no limit, because with a limit the server would return exactly that version.
        """
        if self._version and self._query and self._path == PODS:
            return {**self._query, "resourceVersion": self._version, "limit": 0}
        return self._query

    def _put_page(self, page: Json, gone: set[str], changed: set[str]) -> None:
        for obj in page.pop("items"):  # so that it is freed before the next page comes
            key = key_of(obj)
            gone.discard(key)
            with self._lock:
                if key not in changed:
                    self._put_all(key, obj)

    @contextmanager
    def _watching_meanwhile(self) -> Iterator[set[str]]:
        """Watches the collection while a long list is read.

        Yields the set of keys that have changed meanwhile. The list's pages are out of date for those keys.

        The server keeps events for little more than a minute. After a longer list, a watch could no longer
        begin at the list's version, and the informer would list again for ever.
        """
        changed: set[str] = set()
        ended = threading.Event()

        def follow() -> None:
            while not ended.is_set():
                pause = _STEADY
                try:
                    for event in self._events(_WATCH_SECONDS_WHILE_LISTING):
                        with self._lock:
                            if ended.is_set():
                                return
                            if key := self._apply(event):
                                changed.add(key)
                except ApiError as error:  # the watch after the list continues where this one stopped
                    log.warning("watch interrupted", extra={"path": self._path, "error": str(error)})
                    pause = max(pause, error.retry_after)
                ended.wait(pause)

        threading.Thread(target=follow, name=f"watch {self._path}", daemon=True).start()
        try:
            yield changed
        finally:
            with self._lock:
                ended.set()

    def _watch(self) -> None:
        """Follows one watch to its end. It has worked if it brought an event, or stayed open for a while."""
        opened_at, has_events = math.inf, False

        def opened() -> None:
            nonlocal opened_at
            opened_at = time.monotonic()
            self._open_since = min(self._open_since, opened_at)

        try:
            for event in self._events(random.randint(120, 240), opened):
                if self._stopped.is_set():
                    return
                has_events = True
                self._apply(event)
        finally:
            if worked := has_events or time.monotonic() > opened_at + _STEADY:
                self._has_watched = True
                self._backoff.reset()
        if not worked:
            raise ApiError(0, "the server ended the watch at once")

    def _events(self, seconds: int, opened: Callable[[], None] = lambda: None) -> Iterator[Json]:
        query = {**self._query, "resourceVersion": self._version}
        return self._api.watch(self._path, query, seconds=seconds, opened=opened)

    def _apply(self, event: Json) -> str | None:
        """Takes in a watch event. Returns the key of its object, or None for a bookmark."""
        obj = event["object"]
        self._version = obj["metadata"]["resourceVersion"]
        if event["type"] == "BOOKMARK":
            return None
        key = key_of(obj)
        self._put_all(key, None if event["type"] == "DELETED" else obj)
        return key

    def _put_all(self, key: str, obj: Json | None) -> None:
        for store in self._stores:
            store.put(key, obj)
