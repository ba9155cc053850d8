"""The interface of a repair method. The state machine and the executor read nothing else about a method."""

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
    """How far an attempt has come. A new boot id ends it; see `Method.is_done_by_any_boot`."""

    NOT_LAUNCHED = auto()
    REQUESTED = auto()  # nobody shows any sign of carrying it out
    UNDER_WAY = auto()
    DONE = auto()  # only a reset ends so; any other repair ends with a new boot id or a new Node
    FAILED = auto()  # it was tried, so a harsher repair may follow
    REFUSED = auto()  # it was not tried, so a human is needed


class Progress(NamedTuple):
    stage: Stage
    detail: str = ""  # for people: what is awaited, or what went wrong
    platform_marks: frozenset[str] = frozenset()  # the cordon and the taints that are this repair's doing
    platform_has_yet_to_finish: bool = False


@dataclass(frozen=True)
class Target:
    """The node that a method acts on, and the executor's means of writing."""

    api: Api
    settings: Settings
    namespace: str
    view: NodeSnapshot
    create: Callable[[str, Json], None]  # it does nothing if the object exists
    # These two fail if the Node has changed since the decision.
    patch_node: Callable[[Json], None]
    delete_node: Callable[[], None]


class Method(ABC):
    """One way to carry out a repair step. It keeps no state. List a new one in `METHODS`."""

    name: str  # an attempt stores it
    runs_on_node = False  # it needs a node that answers, and captures the evidence by itself
    replaces_machine = False  # whatever its step, it counts towards `repair.replace.perHour`
    # On a node that does not answer, it waits for `repair.unresponsive` and the circuit breaker.
    guards_silent_nodes = True

    @abstractmethod
    def is_set_up(self, step: RepairStep) -> bool:
        """Says whether the settings of a step choose this method."""

    def why_unfit(self, node: Node, step: RepairStep) -> str:
        """Says why this node cannot be repaired so, or nothing if it can."""
        return ""

    @abstractmethod
    def rights(self, step: RepairStep, namespace: str) -> Iterable[Right]:
        """Returns the rights that `launch` needs, besides those that the controller always has."""

    @abstractmethod
    def launch(self, target: Target, start: StartRepair, step: RepairStep) -> None:
        """Begins the repair, on a node that has just been seen to be drained.

        It may be called again until `progress` sees the launch, and must then do nothing twice.
        """

    @abstractmethod
    def progress(self, facts: Facts, attempt: Attempt, name: str) -> Progress:
        """Says how far the attempt of this name has come. The settings may have changed since its launch."""

    def is_done_by_any_boot(self, attempt: Attempt) -> bool:
        """Says whether a new boot id means that the repair was carried out, even with no other sign of it."""
        return True

    def why_not_withdrawable(self, facts: Facts) -> str:
        """Says which request on the Node a person must remove, or nothing if there is none."""
        return ""

    def open_request(self, node: Node) -> str:
        """Returns the name of the attempt whose request is on the Node itself, if there is one.

        A Job or a resource that has the step's label needs none of this. It is deleted for every method.
        """
        return ""

    def withdraw(self, target: Target) -> None:
        """Takes that request off the Node."""
        raise NotImplementedError


def find_work(view: NodeSnapshot, name: str) -> RepairWork | None:
    """Returns the Job or the resource that has been created for an attempt."""
    return next((work for work in view.repairs if work.step == name), None)


def create_job(target: Target, job: Json) -> None:
    """Creates a repair's Job, unless the cache lacks one of the node's Jobs.

    While the watch on Jobs is behind, a repair that did start looks like one that did not.
    """
    path, known = jobs_path(target.namespace), {work.uid for work in target.view.repairs}
    for found in target.api.items(path, {"labelSelector": names.STEP_LABEL}):
        is_own = annotations_of(found).get(names.NODE_ANNOTATION) == target.view.node.name
        if is_own and found["metadata"]["uid"] not in known:
            raise ApiError(CONFLICT, f"the Job {found['metadata']['name']} is not yet in the cache")
    target.create(path, job)
