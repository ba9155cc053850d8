"""Asks the planner for a decision on each node that has changed, and hands the decision to the writer.

This also runs in a standby. There it only keeps the fleet's counts, on which the budgets and the circuit
breaker rest, so that a new leader can act at once. A "task" is the writer's work on one decision.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

from gpugate.api.names import State
from gpugate.kube.client import CONFLICT, ApiError
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.metrics import Metrics
from monitor.controller.node import actions
from monitor.controller.node.budgets import HOUR
from monitor.controller.node.executor import Executor
from monitor.controller.node.planner import Planner
from monitor.controller.node.reconcile import Decision
from monitor.controller.reconciler import ControllerContext, Reconciler
from monitor.controller.stream import Stream
from monitor.controller.writer import STEP_INTERVAL, TakenSteps, Task, Writer

log = logging.getLogger(__name__)

_FLEET = ""  # the queue's key for changes that concern no single node
# A node's next decision waits at most this many seconds for the cache to show the node's last write.
_MAX_CACHE_LAG = 3.0
# Seconds that the reconciler sleeps after a batch that led to writes. The writers and the informer then have
# the interpreter, and the next batch is larger. That takes a third off the time to taint a burst of faulty
# nodes.
_BATCH_PAUSE = 0.01


class NodeReconciler(Reconciler[str]):
    """Decides for nodes, whose names are its keys. It never calls the API server.

    It has one worker, because the nodes share budgets.
    """

    name = "nodes"
    batch = 200  # within a batch, the node with the worst fault is decided first
    longest_pause = 3.0
    hangs_after = 120.0
    runs_in_standby = True

    def __init__(self, context: ControllerContext, metrics: Metrics, writer: Writer, stream: Stream) -> None:
        super().__init__(context)
        self._metrics, self._writer, self._stream = metrics, writer, stream
        self._at_rest: set[str] = set()  # healthy nodes, which a routine change does not queue again
        self._tasks: dict[str, Task] = {}  # by node, its latest task
        self._taken_steps: dict[str, TakenSteps] = {}
        self._leads = self._knows_pods = self._has_submitted = False
        self._demand_ends = -math.inf  # until when pods count as waiting for GPUs; infinite while a pod waits
        self.planner = Planner(context.settings, context.cache.snapshot)
        self.planner.fleet.budgets.knows_past_drains = False
        self.counted = threading.Event()  # set once every node is in the fleet's counts
        context.cache.on_node.append(self._on_node)
        context.cache.on_fleet.append(self._on_fleet)

    def needs(self) -> Sequence[threading.Event]:
        return [self._cache.nodes_synced]

    def initial_keys(self) -> Iterable[str]:
        return [_FLEET]

    def on_elected(self) -> None:
        self._on_fleet()

    def _on_fleet(self) -> None:
        self.enqueue(_FLEET, Priority.URGENT)

    def _on_node(self, name: str, priority: Priority) -> None:
        if (task := self._tasks.get(name)) and task.ended is None:
            self.enqueue(name)  # only updates the counts; the node is decided when its task ends
        elif priority is not Priority.BACKGROUND:
            self.enqueue(name, priority)
        elif self._leads and name not in self._at_rest and self._cache.has_gpus(name):
            self.enqueue(name)

    def process(self, keys: Sequence[str]) -> None:
        """Decides for several nodes at once. A node's back-off ends only once its writes have succeeded."""
        try:
            self._has_submitted = False
            self._decide({*keys} - {_FLEET})
            if self._has_submitted:
                time.sleep(_BATCH_PAUSE)
        except Exception as error:  # the planner catches each node's own errors, so this error is the batch's
            for key in keys:
                self.retry(key, error)

    def reconcile(self, key: str) -> None:
        self.process([key])

    def _decide(self, names: set[str]) -> None:
        """Decides for these nodes if this controller leads. A standby only updates the fleet's counts."""
        now = self._api.now()
        if not self.counted.is_set():
            self._count_all(now)
        names |= self._follow_fleet(now)
        if self._leads:
            self._at_rest -= names  # before deciding, so that a change during the decision is not lost
            for name in names:
                self._release_task(name, now)
            for view, decision in self.planner.plan(names, now, is_busy=self._is_busy):
                try:
                    self._submit(view, decision, now)
                except Exception as error:
                    self.retry(view.node.name, error)
        else:
            self.planner.observe(names, now)
            for name in names - self.planner.errors.keys():
                self.forget(name)
        self._retry_errors()
        if self.planner.fleet.take_affects_all():
            self._enqueue_all()

    def _count_all(self, now: float) -> None:
        self.planner.observe(self._cache.nodes.snapshot(), now)
        self.planner.fleet.take_affects_all()  # every node is looked at again once the pods are known
        self._retry_errors()
        self.counted.set()
        log.info("watching the fleet")

    def _retry_errors(self) -> None:
        for name, error in self.planner.errors.items():
            self.retry(name, error)

    def _follow_fleet(self, now: float) -> set[str]:
        """Applies the changes that concern no single node. Returns the nodes that must now be decided too."""
        cache, fleet = self._cache, self.planner.fleet
        leads, knows_pods = self._leads or self._leading(), cache.pods_synced.is_set()
        if (leads, knows_pods) != (self._leads, self._knows_pods):
            self._leads, self._knows_pods = leads, knows_pods
            self._enqueue_all()
            if leads:
                self._metrics.report_on(self.planner, cache)
        if not fleet.budgets.knows_past_drains and cache.histories.informer.synced.is_set():
            self.planner.restore(cache.histories.departures(self._record_created))
            cache.wake_with_history()
        counted = {**fleet.replacements, **cache.state.replacements}
        fleet.replacements = {step: at for step, at in counted.items() if now < at + HOUR}
        return fleet.set_demand(self._has_demand(now))

    def _has_demand(self, now: float) -> bool:
        """Says whether a pod waits for GPUs, or has done so within `verify.retryAfter`.

        An idle test that began in the short gap between two such pods would be wasted.
        """
        if self._cache.has_demand:
            self._demand_ends = math.inf
        else:
            self._demand_ends = min(self._demand_ends, now + self._settings.verify.retry_after)
            if now < self._demand_ends:
                self.enqueue_after(_FLEET, self._demand_ends - now)
        return now < self._demand_ends

    def _enqueue_all(self) -> None:
        """Queues every node. Nodes with trouble are urgent, so that they do not wait behind healthy nodes."""
        for name in self.planner.troubled_nodes():
            self.enqueue(name, Priority.URGENT)
        for name in self._cache.nodes.snapshot():
            self.enqueue(name, Priority.BACKGROUND)

    def _record_created(self, name: str) -> float | None:
        node, record = self._cache.nodes.get(name), self._cache.records.get(name)
        return record.created if node and record and record.belongs_to(node) else None

    def _busy_until(self, name: str) -> float:
        """Returns when the node may be decided again, unless the cache shows its last writes before then."""
        if (task := self._tasks.get(name)) is None:
            return -math.inf
        if task.ended is None:
            return math.inf
        node, record = self._cache.nodes.get(name), self._cache.records.get(name)
        # The cache lags if it still has a version of the Node or the GpuNode that the task knows to be old.
        lagging = (node is not None and node.version in task.executor.old_nodes) or (
            task.executor.old_record == (record.version if record else "")
        )
        pause = max(task.retry_after, _MAX_CACHE_LAG if lagging else 0)
        return task.ended + pause if pause else -math.inf

    def _is_busy(self, name: str) -> bool:
        return self._api.now() < self._busy_until(name)

    def _release_task(self, name: str, now: float) -> None:
        """Forgets a node's last task if the node may be decided again. If not, queues the node for later."""
        if now < (until := self._busy_until(name)):
            self.enqueue_after(name, until - now)
            return
        self._tasks.pop(name, None)
        if self._cache.nodes.get(name) is None:
            self._taken_steps.pop(name, None)
            self.forget(name)

    def _submit(self, view: NodeSnapshot, decision: Decision, now: float) -> None:
        """Hands a decision's actions to the writer, and sets the node's next wake-up."""
        name = view.node.name
        self.enqueue_after(name, decision.wake - now)
        at_rest = (
            not decision.actions and decision.spec.state is State.HEALTHY and not decision.spec.maintenance
        )
        if at_rest and not view.node.held:
            self._at_rest.add(name)
        else:
            self._at_rest.discard(name)
        if not (todo := self._not_yet_taken(name, decision.actions, now)):
            self.forget(name)
            return
        executor = Executor(self._api, self._settings, self._namespace, view, self._stream, self._leading)
        on_end = partial(self._on_task_end, name, executor)
        self._tasks[name] = Task(executor, deque(todo), self._taken_steps.get(name) or TakenSteps(), on_end)
        self._writer.submit(self._tasks[name])
        self._has_submitted = True

    def _not_yet_taken(self, name: str, wanted: Sequence[actions.Action], now: float) -> list[actions.Action]:
        """Returns the wanted actions, without the steps that were taken a moment ago.

        A step is an action that can be repeated, such as an eviction. It is taken again at intervals for as
        long as decisions ask for it.
        """
        if not (steps := [action for action in wanted if isinstance(action, actions.Step)]):
            self._taken_steps.pop(name, None)
            return list(wanted)
        taken = self._taken_steps.setdefault(name, TakenSteps())
        taken.not_before = {step: at for step, at in taken.not_before.items() if now < at}
        taken.refused.intersection_update(steps)
        self.enqueue_after(name, min(taken.not_before.values(), default=now + STEP_INTERVAL) - now)
        return [a for a in wanted if not (isinstance(a, actions.Step) and a in taken.not_before)]

    def _on_task_end(self, name: str, executor: Executor, error: Exception | None) -> None:
        """Queues the node again: at once after a success or a conflict, and otherwise after a back-off."""
        conflict = isinstance(error, ApiError) and error.status == CONFLICT
        if error is None:
            self.forget(name)
        if error is None or (conflict and (executor.old_nodes or executor.old_record is not None)):
            self.enqueue(name, Priority.URGENT)  # the decision still waits for the cache to catch up
        else:
            self.retry(name, error)
