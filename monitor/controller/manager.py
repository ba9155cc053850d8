"""Starts, supervises and probes the reconcilers. They share one cache and one work queue."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpugate.kube.workqueue import WorkQueue
from monitor.controller.reconciler import Reconciler

log = logging.getLogger(__name__)


class Manager:
    def __init__(
        self,
        queue: WorkQueue,
        reconcilers: Sequence[Reconciler[Any]],
        leading: Callable[[], bool],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._queue, self._leading, self._clock = queue, leading, clock
        self._reconcilers = {reconciler.lane: reconciler for reconciler in reconcilers}
        self._threads: list[threading.Thread] = []
        # By thread: its reconciler, and when the present work began.
        self._working: dict[int, tuple[Reconciler[Any], float]] = {}
        self._failures: list[str] = []

    def start(self) -> None:
        """Starts the workers, and the reconcilers that a standby runs too."""
        self._threads = [
            _spawn("timers", self._queue.run_timers),
            *(_spawn("worker", self._work) for lane in self._reconcilers for _ in range(lane.workers)),
        ]
        self._start_reconcilers(in_standby=True)

    def lead(self) -> None:
        """Starts the reconcilers that only the leader runs."""
        for reconciler in self._reconcilers.values():
            reconciler.on_elected()
        self._start_reconcilers(in_standby=False)

    def _start_reconcilers(self, *, in_standby: bool) -> None:
        """Starts the reconcilers of the standby or of the leader.

        Reconcilers that wait for nothing start first, because the others hand keys to them.
        """
        chosen = [r for r in self._reconcilers.values() if r.runs_in_standby == in_standby]
        for reconciler in sorted(chosen, key=lambda reconciler: bool(reconciler.needs())):
            if reconciler.needs():
                _spawn(f"start of {reconciler.name}", partial(self._start_when_ready, reconciler))
            else:
                self._start_when_ready(reconciler)

    def _start_when_ready(self, reconciler: Reconciler[Any]) -> None:
        """Starts a reconciler once its lists are complete. An error fails the liveness probe."""
        try:
            for event in reconciler.needs():
                event.wait()
            reconciler.start()
        except Exception:
            log.exception("a reconciler did not start", extra={"reconciler": reconciler.name})
            self._failures.append(f"the reconciler of {reconciler.name} did not start")

    def _work(self) -> None:
        while self.process_next():
            pass

    def process_next(self, *, block: bool = True) -> bool:
        """Takes the most urgent keys from the queue and reconciles them. Returns False if there were none."""
        if (taken := self._queue.take(block=block)) is None:
            return False
        lane, keys = taken
        reconciler, thread = self._reconcilers[lane], threading.get_ident()
        self._working[thread] = reconciler, self._clock()
        if reconciler.runs_in_standby or self._leading():
            reconciler.process(keys)
        del self._working[thread]
        self._queue.done(lane, keys)
        return True

    def failures(self) -> list[str]:
        """Returns what only a restart can repair: a dead worker, or a reconciler that is stuck."""
        now = self._clock()
        hung = (r.name for r, since in self._working.copy().values() if now > since + r.hangs_after)
        return [
            *self._failures,
            *(f"the reconciler of {name} hangs" for name in hung),
            *(f"the thread {thread.name} has died" for thread in self._threads if not thread.is_alive()),
        ]

    def problems(self) -> list[str]:
        return [problem for reconciler in self._reconcilers.values() for problem in reconciler.problems()]


def _spawn(name: str, target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread
