"""The loop: one thread decides for the nodes that changed, and a pool of threads acts on that."""

import heapq
import logging
import math
import queue
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from gpugate.core.settings.root import Settings
from gpugate.kube.client import Api
from monitor.controller.apply import Applier
from monitor.controller.metrics import Metrics
from monitor.controller.plan import actions
from monitor.controller.plan.decide import Decision
from monitor.controller.plan.fleet import REPLACEMENT_WINDOW
from monitor.controller.plan.planner import Planner
from monitor.controller.plan.view import View
from monitor.controller.world import World
from monitor.controller.writers import Memory, Task, Writers

log = logging.getLogger(__name__)

# How soon a failed write or a step, such as an eviction that a disruption budget refused, is tried again.
_RETRY = 3.0


class Engine:
    def __init__(
        self, api: Api, settings: Settings, namespace: str, metrics: Metrics, *, leading: Callable[[], bool]
    ) -> None:
        self._new_applier = partial(Applier, api, settings, namespace)
        self._metrics = metrics
        self._dirty: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._writers = Writers(metrics, leading=leading, done=self._dirty.put)
        self._tasks: dict[str, Task] = {}
        self._memory: dict[str, Memory] = {}
        self._timers: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}
        self.world = World(
            api, settings, namespace, changed=self._dirty.put, pod_changed=metrics.count_checks
        )
        self.planner = Planner(settings, self.world.look)
        self.last_turn = time.monotonic()

    def run(self) -> None:
        self.world.start()
        while not self.world.wait_until_synced(1):
            self.last_turn = time.monotonic()
        log.info("watching the fleet")
        self._metrics.report_on(self.planner, self.world)
        while True:
            self._turn(self._changes())
            self.last_turn = time.monotonic()

    def __contains__(self, name: object) -> bool:
        """Whether the node is busy: its last decision is being carried out, or is not yet in the mirrors."""
        task = self._tasks.get(str(name))
        if task is None:
            return False
        node, record = self.world.nodes.get(str(name)), self.world.records.get(str(name))
        lagging = (node is not None and node.version in task.applier.old_nodes) or (
            task.applier.old_record == (record.version if record else "")
        )
        return task.ended is None or (time.time() < task.ended + _RETRY and (lagging or bool(task.left)))

    def _changes(self) -> set[str]:
        """Waits for a change or a timer, then takes all that have piled up."""
        changed = set()
        try:
            next_timer = self._timers[0][0] - time.time() if self._timers else math.inf
            changed.add(self._dirty.get(timeout=min(max(next_timer, 0), 1)))
            while True:
                changed.add(self._dirty.get_nowait())
        except queue.Empty:
            pass
        while self._timers and self._timers[0][0] <= time.time():
            at, name = heapq.heappop(self._timers)
            if self._due.get(name) == at:
                del self._due[name]
                changed.add(name)
        return changed

    def _wake(self, name: str, at: float) -> None:
        if at < self._due.get(name, math.inf):
            self._due[name] = at
            heapq.heappush(self._timers, (at, name))

    def _turn(self, changed: set[str]) -> None:
        now, fleet = time.time(), self.planner.fleet
        counted = {**fleet.replacements, **self.world.state.replacements}
        fleet.replacements = {step: at for step, at in counted.items() if now < at + REPLACEMENT_WINDOW}
        for name in changed:
            if name not in self:
                self._tasks.pop(name, None)
                if self.world.nodes.get(name) is None:
                    self._memory.pop(name, None)
            elif ended := self._tasks[name].ended:
                self._wake(name, ended + _RETRY)
        for view, decision in self.planner.plan(changed, now, busy=self):
            self._submit(view, decision, now)

    def _submit(self, view: View, decision: Decision, now: float) -> None:
        name = view.node.name
        self._wake(name, decision.wake)
        todo = list(decision.actions)
        if steps := [each for each in todo if isinstance(each, actions.Step)]:
            memory = self._memory.setdefault(name, Memory())
            memory.taken = {step: at for step, at in memory.taken.items() if now < at + _RETRY}
            memory.refused.intersection_update(steps)
            todo = [each for each in todo if not isinstance(each, actions.Step) or each not in memory.taken]
            self._wake(name, now + _RETRY)
        else:
            self._memory.pop(name, None)
        if todo:
            applier = self._new_applier(view, partial(self._metrics.count_transitions, view.spec))
            self._tasks[name] = Task(applier, deque(todo), self._memory.get(name) or Memory())
            self._writers.submit(self._tasks[name])
