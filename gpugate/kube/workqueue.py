"""A keyed work queue with back-off, after the one in client-go."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum

from gpugate.kube.backoff import Backoff

_FIRST_PAUSE = 0.1  # seconds
_MAX_URGENT_ONLY_SECONDS = 5.0


class Priority(IntEnum):
    URGENT = 0  # a delay could let work onto a faulty node, or lose a race with a pod's exit
    NORMAL = 1
    BACKGROUND = 2  # one of very many keys, none of which is known to need anything


@dataclass(eq=False)
class Lane:
    """The keys of one reconciler. Each lane has its own workers, which no other lane can use up."""

    workers: int = 1  # only urgent keys may use more than half of the workers
    batch: int = 1  # how many keys of one priority a worker takes at once
    longest_pause: float = 30.0  # the longest back-off, in seconds
    is_open: bool = False
    # By priority, the keys that can be taken, oldest first. A dict serves as an ordered set.
    ready: dict[Priority, dict[Hashable, None]] = field(default_factory=lambda: {p: {} for p in Priority})
    # The priority of each key that is ready, or that was added again while a worker had it.
    wanted: dict[Hashable, Priority] = field(default_factory=dict)
    taken: set[Hashable] = field(default_factory=set)  # the keys that workers have now
    busy_workers: int = 0
    due: dict[Hashable, float] = field(default_factory=dict)  # when each key's timer fires
    backoffs: dict[Hashable, Backoff] = field(default_factory=dict)

    def has_work(self, priority: Priority) -> bool:
        limit = self.workers if priority is Priority.URGENT else max(1, self.workers // 2)
        return self.busy_workers < limit and bool(self.ready[priority])


class WorkQueue:
    """Hands keys to workers. It is safe to share among threads.

    1. A key that is added several times before it is taken is handed out once, at its highest priority.
    2. No two workers have the same key. One that is added while it is taken is handed out again afterwards.
    3. While urgent keys wait for a worker, no other key is handed out, so that a burst of faults has the
       processor and the API server to itself. That lasts for at most five seconds.
    4. A lane drops every key until it is opened, so that nothing piles up in a standby.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lanes: list[Lane] = []
        self._timers: list[tuple[float, int, Lane, Hashable]] = []
        self._urgent_since: float | None = None  # since when urgent keys have been waiting
        self._serial = itertools.count()
        self._lock = threading.RLock()
        self._idle_workers: list[threading.Condition] = []  # in the order in which they fell idle
        self._timer_added = threading.Condition(self._lock)

    def open(self, lane: Lane) -> None:
        with self._lock:
            lane.is_open = True
            self._lanes.append(lane)

    def add(self, lane: Lane, key: Hashable, priority: Priority = Priority.NORMAL) -> None:
        with self._lock:
            earlier = lane.wanted.get(key)
            if not lane.is_open or (earlier is not None and earlier <= priority):
                return
            lane.wanted[key] = priority
            if key in lane.taken:
                return
            if earlier is not None:
                del lane.ready[earlier][key]
            lane.ready[priority][key] = None
            if lane.has_work(priority):
                self._wake_a_worker()

    def add_after(self, lane: Lane, key: Hashable, delay: float) -> None:
        """Adds a key later. A key has one timer, and the earliest one wins."""
        with self._lock:
            at = self._clock() + delay
            if lane.is_open and at < lane.due.get(key, float("inf")):
                lane.due[key] = at
                if not self._timers or at < self._timers[0][0]:
                    self._timer_added.notify()
                heapq.heappush(self._timers, (at, next(self._serial), lane, key))

    def retry(self, lane: Lane, key: Hashable, *, at_least: float = 0) -> None:
        """Adds a key after a pause that doubles with each failure, until `forget` is called."""
        with self._lock:
            backoff = lane.backoffs.setdefault(key, Backoff(_FIRST_PAUSE, lane.longest_pause))
            self.add_after(lane, key, backoff.pause(at_least))

    def forget(self, lane: Lane, key: Hashable) -> None:
        """Notes that a key has succeeded, so that its next failure gets the shortest pause."""
        with self._lock:
            lane.backoffs.pop(key, None)

    def take(self, *, block: bool = True) -> tuple[Lane, list[Hashable]] | None:
        """Returns the most urgent keys whose lane has a free worker. The caller must hand them to `done`."""
        with self._lock:
            while (found := self._next()) is None:
                if not block:
                    return None
                self._wait_for_work(self._longest_wait())
            lane, priority = found
            keys = list(itertools.islice(lane.ready[priority], lane.batch))
            for key in keys:
                del lane.ready[priority][key], lane.wanted[key]
            lane.taken.update(keys)
            lane.busy_workers += 1
            if self._next():
                self._wake_a_worker()
            return lane, keys

    def _longest_wait(self) -> float | None:
        """Returns the seconds that an idle worker may sleep, or None if no urgent key is waiting."""
        if self._urgent_since is None:
            return None
        left = self._urgent_since + _MAX_URGENT_ONLY_SECONDS - self._clock()
        return left if left > 0 else _MAX_URGENT_ONLY_SECONDS

    def _wait_for_work(self, timeout: float | None) -> None:
        wake_up = threading.Condition(self._lock)
        self._idle_workers.append(wake_up)
        if not wake_up.wait(timeout) and wake_up in self._idle_workers:
            self._idle_workers.remove(wake_up)

    def _wake_a_worker(self) -> None:
        """Wakes the worker that fell idle last.

        A thread keeps all the stack memory that it has ever used. In this order, a few threads do all the
        work of a quiet cluster, and the stacks of the others stay small.
        """
        if self._idle_workers:
            self._idle_workers.pop().notify()

    def _next(self) -> tuple[Lane, Priority] | None:
        """Returns the lane and the priority from which to take keys next, or None if no worker may start."""
        waiting, priorities = [lane for lane in self._lanes if lane.wanted], list(Priority)
        if not any(lane.ready[Priority.URGENT] for lane in waiting):
            self._urgent_since = None
        elif self._urgent_since is None:
            self._urgent_since = self._clock()
        if self._urgent_since is not None and self._clock() < self._urgent_since + _MAX_URGENT_ONLY_SECONDS:
            priorities = [Priority.URGENT]
        for priority in priorities:
            for lane in waiting:
                if lane.has_work(priority):
                    return lane, priority
        return None

    def done(self, lane: Lane, keys: list[Hashable]) -> None:
        """Hands keys back. The same worker is expected to call `take` next."""
        with self._lock:
            lane.taken.difference_update(keys)
            lane.busy_workers -= 1
            for key in keys:
                if (priority := lane.wanted.get(key)) is not None:
                    lane.ready[priority][key] = None

    def add_due_keys(self) -> float | None:
        """Adds the keys whose time has come. Returns the seconds until the next timer, if there is one."""
        with self._lock:
            now = self._clock()
            while self._timers and self._timers[0][0] <= now:
                at, _, lane, key = heapq.heappop(self._timers)
                if lane.due.get(key) == at:
                    del lane.due[key]
                    self.add(lane, key)
            return self._timers[0][0] - now if self._timers else None

    def run_timers(self) -> None:
        """Adds each key when its time comes. It never returns."""
        with self._lock:
            while True:
                wait = self.add_due_keys()
                self._timer_added.wait(wait and min(wait, threading.TIMEOUT_MAX))
