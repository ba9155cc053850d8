"""The base class of all reconcilers. A reconciler queues keys, and brings each key's object up to date."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from gpugate.config.root import Settings
from gpugate.kube.client import CONFLICT, Api, ApiError
from gpugate.kube.workqueue import Lane, Priority, WorkQueue
from monitor.controller.cache.cluster import ClusterCache

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


@dataclass(frozen=True)
class ControllerContext:
    """What the manager shares among all reconcilers."""

    api: Api
    settings: Settings
    namespace: str  # gpugate's own
    cache: ClusterCache
    queue: WorkQueue
    leading: Callable[[], bool]


class Reconciler(ABC, Generic[K]):
    """Works on one key at a time. An error affects only that key, which is retried with back-off.

    A subclass listens to the cache and calls `enqueue`. Keys are dropped until the manager starts the
    reconciler, so `initial_keys` must find whatever has happened before.
    """

    name: str
    workers: ClassVar[int] = 1
    batch: ClassVar[int] = 1  # the most keys that a worker takes at once
    longest_pause: ClassVar[float] = 30.0  # the longest back-off, in seconds
    # The liveness probe fails if one key takes more seconds than this. A slow API server causes far less.
    hangs_after: ClassVar[float] = 1800.0
    runs_in_standby: ClassVar[bool] = False

    def __init__(self, context: ControllerContext) -> None:
        self._api, self._settings, self._namespace = context.api, context.settings, context.namespace
        self._cache, self._queue, self._leading = context.cache, context.queue, context.leading
        self.lane = Lane(self.workers, self.batch, self.longest_pause)

    @abstractmethod
    def reconcile(self, key: K) -> None:
        """Does what the present state of this key calls for. If it raises an error, the key is retried."""

    def initial_keys(self) -> Iterable[K]:
        return ()

    def needs(self) -> Sequence[threading.Event]:
        """Returns what must have happened before the reconciler starts: by default, the list of all pods."""
        return [self._cache.pods_synced]

    def problems(self) -> list[str]:
        """Returns what keeps the reconciler from seeing or acting, for the readiness probe."""
        return []

    def start(self) -> None:
        self._queue.open(self.lane)
        for key in self.initial_keys():
            self.enqueue(key, Priority.BACKGROUND)

    def on_elected(self) -> None:
        """Tells the reconciler that this controller now leads. Only one that runs in a standby needs this."""
        return

    def enqueue(self, key: K, priority: Priority = Priority.NORMAL) -> None:
        self._queue.add(self.lane, key, priority)

    def enqueue_after(self, key: K, delay: float) -> None:
        self._queue.add_after(self.lane, key, delay)

    def process(self, keys: Sequence[K]) -> None:
        """Reconciles each of these keys, and schedules a retry for each key that fails."""
        for key in keys:
            try:
                self.reconcile(key)
            except Exception as error:
                self.retry(key, error)
            else:
                self.forget(key)

    def retry(self, key: K, error: Exception) -> None:
        """Logs an error, and queues the key again after its back-off or a longer Retry-After."""
        known = error if isinstance(error, ApiError) else None
        log.log(
            logging.DEBUG if known and known.status == CONFLICT else logging.WARNING,
            "reconcile failed, and will be retried",
            extra={"reconciler": self.name, "key": str(key), "error": str(error)},
            exc_info=None if known else error,
        )
        self._queue.retry(self.lane, key, at_least=known.retry_after if known else 0)

    def is_backing_off(self, key: K) -> bool:
        """Says whether a key has failed, and waits for its retry."""
        return key in self.lane.backoffs and key in self.lane.due

    def forget(self, key: K) -> None:
        self._queue.forget(self.lane, key)


def for_each(items: Iterable[T], write: Callable[[T], None]) -> None:
    """Writes every item even if the API server refuses some, and then raises the first refusal."""
    refusals = []
    for item in items:
        try:
            write(item)
        except ApiError as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]
