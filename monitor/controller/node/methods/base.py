"""The interface of a repair method, which is one way to carry out a repair step such as a reboot.

The state machine and the executor know a method only through this interface. An *attempt* is one try of a
repair step on one node.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.incident import Attempt
from gpugate.api.record import Json
from gpugate.config.repair import RepairStep
from gpugate.config.root import Settings
from gpugate.kube.access import Right
from gpugate.kube.client import CONFLICT, Api, ApiError
from gpugate.kube.pods import annotations_of
from monitor.controller.cache.snapshot import Node, NodeSnapshot, RepairWork
from monitor.controller.manifests import jobs_path
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.facts import Facts


class Stage(Enum):
    """How far an attempt has come. A new boot id also ends an attempt; see `Method.is_done_by_any_boot`."""

    NOT_LAUNCHED = auto()
    REQUESTED = auto()  # the repair was asked for, but there is no sign yet that it has begun
    UNDER_WAY = auto()
    DONE = auto()  # only for a reset; any other repair ends with a new boot id or a new Node
    FAILED = auto()  # the repair was tried, so a harsher repair may follow
    REFUSED = auto()  # the repair was not tried, so a human is needed


class Progress(NamedTuple):
    stage: Stage
    detail: str = ""  # for people: what is awaited, or what went wrong
    platform_marks: frozenset[str] = frozenset()  # the cordon and the taints that came with this repair
    platform_has_yet_to_finish: bool = False  # the request and the platform's marks are still on the Node


@dataclass(frozen=True)
class Target:
    """The node that a method acts on, and the executor's means of writing."""

    api: Api
    settings: Settings
    namespace: str
    view: NodeSnapshot
    create: Callable[[str, Json], None]  # takes a path and a body; does nothing if the object exists
    # These two fail if the Node has changed since the decision.
    patch_node: Callable[[Json], None]
    delete_node: Callable[[], None]


class Method(ABC):
    """One way to carry out a repair step. A method keeps no state. Add each new method to `METHODS`."""

    name: str  # stored in `Attempt.method`
    runs_on_node = False  # the method needs a node that answers, and captures the evidence by itself
    replaces_machine = False  # it counts towards `repair.replace.perHour`, whichever step it carries out
    # On a node that does not answer, the method waits for `repair.unresponsive` and the circuit breaker.
    guards_silent_nodes = True

    @abstractmethod
    def is_set_up(self, step: RepairStep) -> bool:
        """Says whether the settings of a step choose this method."""

    def why_unfit(self, node: Node, step: RepairStep) -> str:
        """Says why this method cannot repair this node. Empty if it can."""
        return ""

    @abstractmethod
    def rights(self, step: RepairStep, namespace: str) -> Iterable[Right]:
        """Returns the rights that `launch` needs, besides those that the controller always has."""

    @abstractmethod
    def launch(self, target: Target, start: StartRepair, step: RepairStep) -> None:
        """Begins the repair, on a node that has just been seen to be drained.

        `launch` may be called again until `progress` sees the launch, so it must be idempotent.
        """

    @abstractmethod
    def progress(self, facts: Facts, attempt: Attempt, name: str) -> Progress:
        """Says how far the attempt with this name has come. The settings may have changed since it began."""

    def is_done_by_any_boot(self, attempt: Attempt) -> bool:
        """Says whether a new boot id means that the repair was carried out, even with no other sign of it."""
        return True

    def why_not_withdrawable(self, facts: Facts) -> str:
        """Describes a request on the Node that only a person can remove. Empty if there is none."""
        return ""

    def open_request(self, node: Node) -> str:
        """Returns the name of the attempt whose request is on the Node itself, or "" if there is none.

        A method that creates a Job or a resource with the step's label need not override this. `attempts.py`
        deletes such objects for every method.
        """
        return ""

    def withdraw(self, target: Target) -> None:
        """Removes from the Node the request that `open_request` has found."""
        raise NotImplementedError


def find_work(view: NodeSnapshot, name: str) -> RepairWork | None:
    """Returns the Job or the resource that has been created for an attempt."""
    return next((work for work in view.repairs if work.step == name), None)


def create_job(target: Target, job: Json) -> None:
    """Creates a repair's Job. Raises a conflict if the cache lacks one of the node's existing Jobs.

    While the watch on Jobs is behind, a repair that did start looks like one that did not.
    """
    path, known = jobs_path(target.namespace), {work.uid for work in target.view.repairs}
    for found in target.api.items(path, {"labelSelector": names.STEP_LABEL}):
        is_own = annotations_of(found).get(names.NODE_ANNOTATION) == target.view.node.name
        if is_own and found["metadata"]["uid"] not in known:
            raise ApiError(CONFLICT, f"the Job {found['metadata']['name']} is not yet in the cache")
    target.create(path, job)
