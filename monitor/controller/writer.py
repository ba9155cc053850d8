"""Carries out the decisions about nodes. A new hold is urgent, so that nothing else delays its taint.

A decision is a list of actions. A "step" is an action that can be repeated and that no other action depends
on, such as an eviction.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpugate.api.names import UNHEALTHY_TAINT
from gpugate.kube.client import CONFLICT, ApiError
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.snapshot import Node
from monitor.controller.metrics import Metrics
from monitor.controller.node import actions
from monitor.controller.node.eviction import Evict
from monitor.controller.node.executor import Executor
from monitor.controller.reconciler import ControllerContext, Reconciler

log = logging.getLogger(__name__)

# Seconds before a step is taken again, such as an eviction that a disruption budget has refused.
STEP_INTERVAL = 3.0


@dataclass
class TakenSteps:
    """Remembers one node's recent steps, so that a step is not repeated too soon or reported twice."""

    not_before: dict[actions.Step, float] = field(default_factory=dict)  # when each step may be taken again
    refused: set[actions.Step] = field(default_factory=set)  # the steps whose refusal has been reported


@dataclass(eq=False)
class Task:
    """The actions of one decision that have yet to be taken."""

    executor: Executor
    left: deque[actions.Action]
    taken: TakenSteps
    on_end: Callable[[Exception | None], None]  # gets the error if a write has failed, and otherwise None
    ended: float | None = None  # when the task ended; None while it is under way
    retry_after: float = 0  # the seconds that the API server has asked the controller to wait

    def __str__(self) -> str:
        return self.executor.view.node.name


class Writer(Reconciler[Task]):
    """Takes one action of a task at a time, so that other nodes' taints can go ahead of the task's rest.

    A write that fails ends its task. The node is then decided again, since the write may no longer be right.
    """

    name = "writes"
    workers = 16
    runs_in_standby = True  # only a leader submits tasks, but a new leader's first tasks must not be dropped

    def __init__(self, context: ControllerContext, metrics: Metrics, on_denied: Callable[[], None]) -> None:
        super().__init__(context)
        self._metrics, self._on_denied = metrics, on_denied

    def needs(self) -> Sequence[threading.Event]:
        return ()

    def submit(self, task: Task) -> None:
        """Queues a task, with the priority of its next action."""
        action = task.left[0]
        if _begins_hold(action, task.executor.view.node):
            self.enqueue(task, Priority.URGENT)
        elif isinstance(action, actions.Save) and not action.spec.history:
            self.enqueue(task, Priority.BACKGROUND)  # a new installation creates a GpuNode for every node
        else:
            self.enqueue(task)

    def reconcile(self, key: Task) -> None:
        """Takes a task's next action, and queues the task again if more are left."""
        if not self._leading():
            return
        try:
            self._take(key, key.left.popleft())
        except Exception as error:
            self._end(key, error)
            return
        if key.left:
            self.submit(key)
        else:
            self._end(key, None)

    def _end(self, task: Task, error: Exception | None) -> None:
        task.retry_after = error.retry_after if isinstance(error, ApiError) else 0
        task.ended = self._api.now()
        task.on_end(error)

    def _take(self, task: Task, action: actions.Action) -> None:
        """Takes one action, and raises an error if the task must end.

        A conflict always ends the task. Any other failure of a step does not, as no action depends on a step.
        """
        pause = STEP_INTERVAL
        try:
            task.executor.apply(action)
            self._metrics.count_action(action, failed=False)
        except Exception as error:
            known = error if isinstance(error, ApiError) else None
            if known and known.status == CONFLICT:
                raise
            self._metrics.count_action(action, failed=True)
            if known and known.denied:
                self._on_denied()
            if not isinstance(action, actions.Step):
                raise
            self._report_refusal(task, action, error)
            pause = max(pause, known.retry_after if known else 0)
        if isinstance(action, actions.Step):
            task.taken.not_before[action] = self._api.now() + pause

    def _report_refusal(self, task: Task, step: actions.Step, error: Exception) -> None:
        """Logs a failed step. If the API server has refused the step, it also queues an Event.

        A refusal is reported only once. No answer, or an answer with Retry-After, is not a refusal.
        """
        if isinstance(error, ApiError) and error.status and not error.retry_after:
            if step in task.taken.refused:
                return
            task.taken.refused.add(step)
            task.left.extend(_refusal_events(step, str(task), error))
        extra = {"node": str(task), "action": type(step).__name__, "error": str(error)}
        log.warning("action failed", extra=extra, exc_info=not isinstance(error, ApiError))


def _begins_hold(action: actions.Action, node: Node) -> bool:
    """Says whether an action taints or cordons a node, which is urgent.

    Lifting a taint is not urgent, because many releases at once would delay all other work.
    """
    spec = action.patch.get("spec", {}) if isinstance(action, actions.PatchNode) else {}
    tainted = any(taint["key"] == UNHEALTHY_TAINT for taint in spec.get("taints", ()))
    return bool(spec.get("unschedulable")) or (tainted and not node.has_taint(UNHEALTHY_TAINT))


def _refusal_events(step: actions.Step, node: str, error: ApiError) -> list[actions.EmitEvent]:
    """Returns the Event that tells of a refused step, if that step has one."""
    match step:
        case Evict(pod):
            # Drops the URL, which would not help the pod's owner.
            answer = str(error).rpartition("/eviction: ")[2]
            message = f"Pod {pod.name} must leave {node}, but its eviction was refused: {answer}"
            return [actions.EmitEvent("EvictionRefused", message, pod=pod)]
        case actions.RunChecks():
            return [actions.EmitEvent("ChecksNotStarted", str(error))]
        case actions.StartRepair():
            return [actions.EmitEvent("RepairNotStarted", str(error))]
    return []
