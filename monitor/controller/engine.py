"""The loop: one thread decides for the nodes that changed, and a pool of threads acts on that."""

import heapq
import itertools
import logging
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from gpugate.core.settings.root import Settings
from gpugate.kube.client import Api, ApiError
from monitor.controller.apply import CONFLICT, Applier
from monitor.controller.metrics import Metrics
from monitor.controller.plan import actions
from monitor.controller.plan.decide import Decision
from monitor.controller.plan.fleet import REPLACEMENT_WINDOW
from monitor.controller.plan.planner import Planner
from monitor.controller.plan.view import View
from monitor.controller.world import World

log = logging.getLogger(__name__)

_WORKERS = 16
# How soon a failed write or a step, such as an eviction that a disruption budget refused, is tried again.
_RETRY = 3.0
_FAILURE_REASONS = {actions.RunChecks: "ChecksNotStarted", actions.StartRepair: "RepairNotStarted"}


@dataclass
class _Task:
    applier: Applier
    left: deque[actions.Action]
    done: bool = False
    not_before: float = 0


@dataclass
class _Memory:
    """What keeps one node's steps from being repeated while the mirrors catch up."""

    taken: dict[actions.Step, float] = field(default_factory=dict)
    complained: set[actions.Step] = field(default_factory=set)


class Engine:
    def __init__(
        self, api: Api, settings: Settings, namespace: str, metrics: Metrics, *, leading: Callable[[], bool]
    ) -> None:
        self._new_applier = partial(Applier, api, settings, namespace)
        self._metrics, self._leading = metrics, leading
        self._dirty: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._work: queue.PriorityQueue[tuple[int, int, _Task]] = queue.PriorityQueue()
        self._serial = itertools.count()
        self._tasks: dict[str, _Task] = {}
        self._memory: dict[str, _Memory] = {}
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
        for number in range(_WORKERS):
            threading.Thread(target=self._work_off, name=f"writer {number}", daemon=True).start()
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
        return not task.done or (time.time() < task.not_before and (lagging or bool(task.left)))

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
            elif (task := self._tasks[name]).done:
                self._wake(name, task.not_before)
        for view, decision in self.planner.plan(changed, now, busy=self):
            self._submit(view, decision, now)

    def _submit(self, view: View, decision: Decision, now: float) -> None:
        name = view.node.name
        self._wake(name, decision.wake)
        todo = list(decision.actions)
        if steps := [each for each in todo if isinstance(each, actions.Step)]:
            memory = self._memory.setdefault(name, _Memory())
            memory.taken = {step: at for step, at in memory.taken.items() if now < at + _RETRY}
            memory.complained.intersection_update(steps)
            todo = [each for each in todo if not isinstance(each, actions.Step) or each not in memory.taken]
            self._wake(name, now + _RETRY)
        else:
            self._memory.pop(name, None)
        if todo:
            applier = self._new_applier(view, partial(self._metrics.count_transitions, view.spec))
            self._tasks[name] = _Task(applier, deque(todo))
            self._enqueue(self._tasks[name])

    def _enqueue(self, task: _Task) -> None:
        """In a burst, every node's taint goes before any node's paperwork."""
        action = task.left[0]
        if isinstance(action, actions.PatchNode) and "taints" in action.patch.get("spec", {}):
            urgency = 0
        else:
            urgency = 2 if isinstance(action, actions.Save) and not action.spec.history else 1
        self._work.put((urgency, next(self._serial), task))

    def _work_off(self) -> None:
        while True:
            task = self._work.get()[-1]
            if not self._leading():
                return
            if self._take(task, task.left[0]):
                task.left.popleft()
                if task.left:
                    self._enqueue(task)
                    continue
            task.not_before = time.time() + _RETRY
            task.done = True
            self._dirty.put(task.applier.view.node.name)

    def _take(self, task: _Task, action: actions.Action) -> bool:
        """Says whether the task may go on. One that ends with actions left is tried again after a pause."""
        name = task.applier.view.node.name
        try:
            task.applier.apply(action)
        except Exception as error:  # a writer must outlive whatever one node's objects hold
            status = error.status if isinstance(error, ApiError) else -1
            if status == CONFLICT:
                task.left.clear()  # the mirrors will bring the newer object, and with it a new decision
                return False
            self._failed(task, action, error, status)
            if not isinstance(action, actions.Step):
                return False
        else:
            self._metrics.count_action(action, failed=False)
        if isinstance(action, actions.Step):
            self._memory[name].taken[action] = time.time()
        return True

    def _failed(self, task: _Task, action: actions.Action, error: Exception, status: int) -> None:
        name = task.applier.view.node.name
        self._metrics.count_action(action, failed=True)
        if isinstance(action, actions.Step) and status > 0:
            if action in self._memory[name].complained:
                return
            self._memory[name].complained.add(action)
            if isinstance(action, actions.Evict):
                task.left.append(
                    actions.Tell(
                        "EvictionRefused", f"{action.pod.name} must leave {name}: {error}", pod=action.pod
                    )
                )
            elif reason := _FAILURE_REASONS.get(type(action)):
                task.left.append(actions.Tell(reason, str(error)))
        extra = {"node": name, "action": type(action).__name__, "error": str(error)}
        log.warning("action failed", extra=extra, exc_info=status < 0)
