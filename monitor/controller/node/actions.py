"""The actions that a decision can ask for. `executor.py` carries them out.

A *decision* is one reconcile of one node. Its actions are taken in order, and a failed write drops the
actions after it. A field named `step` holds the name of one test run or repair attempt, which is also the
name of its pod or Job.
"""

from dataclasses import dataclass, field

from gpugate.api.baselines import NodeType
from gpugate.api.causes import Cause
from gpugate.api.gpunode import GpuNodeSpec, Transition
from gpugate.api.incident import Attempt
from gpugate.api.maintenance import MaintenanceSpec, NodeProgress
from gpugate.api.record import Json
from gpugate.api.request import RequestStatus
from gpugate.api.runs import RunPlan
from gpugate.api.transitions import NoteReason
from gpugate.checking.request import NodeFacts
from monitor.controller.cache.snapshot import NodeCondition, Pod
from monitor.controller.node.eviction import Evict


@dataclass(frozen=True)
class PatchNode:
    """Applies a merge patch to the Node. It fails if the Node has changed since the decision read it."""

    patch: Json


@dataclass(frozen=True)
class SetConditions:
    conditions: dict[str, NodeCondition]


@dataclass(frozen=True)
class Save:
    """Writes the GpuNode's spec, or creates the GpuNode. It fails if the GpuNode has changed meanwhile."""

    spec: GpuNodeSpec


@dataclass(frozen=True)
class CountReplacement:
    """Counts a replacement towards the fleet's hourly cap. The count must outlive the replaced node."""

    step: str
    at: float


@dataclass(frozen=True)
class Publish:
    """Publishes a recorded transition or note on the controller's stream (see `stream.py`).

    A *note* is an entry in the node's history that changes no state.
    """

    entry: Transition
    warning: bool
    before: GpuNodeSpec
    after: GpuNodeSpec
    public: str = ""  # the message without tenants' names; empty if the message names no tenant

    @property
    def is_note(self) -> bool:
        return self.entry.reason in set(NoteReason)

    @property
    def text(self) -> str:
        message = self.public or self.entry.message
        return message if self.is_note else f"{self.entry.state}: {message}"


@dataclass(frozen=True)
class EmitEvent:
    """An Event on the node or, given a pod, on that pod and on its top-level owner."""

    reason: str
    message: str
    warning: bool = True
    pod: Pod | None = None


@dataclass(frozen=True)
class ForceDelete:
    pod: Pod


@dataclass(frozen=True)
class RunChecks:
    """Creates a test pod."""

    step: str
    plan: RunPlan
    gpus: int
    rdma: tuple[tuple[str, int], ...] = ()  # each RDMA resource to request, with its count
    node: NodeFacts = field(default_factory=NodeFacts)


@dataclass(frozen=True)
class StopChecks:
    """Deletes a test pod."""

    pod: Pod


@dataclass(frozen=True)
class StartRepair:
    step: str
    attempt: Attempt = field(compare=False)
    drain_began: float = 0  # this time and the kind of repair decide which pods must be gone
    spared: frozenset[str] = frozenset()  # the uids of pods on other GPUs, which may stay
    only_evidence: bool = False  # only run the Job that captures evidence, and repair nothing
    causes: tuple[Cause, ...] = field(default=(), compare=False)  # what the repair is to fix, worst first
    from_outside: bool = False  # the node does not answer, so its evicted pods cannot end before the repair


@dataclass(frozen=True)
class WithdrawRepair:
    """Removes from the Node the request that a repair attempt made to the platform."""

    step: str
    method: str  # the name of the repair method that made the request


@dataclass(frozen=True)
class RestartDevicePlugin:
    created_before: float  # a newer plugin pod is spared: it is the replacement, or is too new to be at fault


@dataclass(frozen=True)
class Delete:
    """Deletes the object at an API path, if the object still has this uid."""

    path: str
    uid: str


@dataclass(frozen=True)
class RecordBaselines:
    node_type: NodeType
    tests: tuple[str, ...]
    forget: tuple[str, ...] = ()  # the keys to remove from the ConfigMap, to make room


@dataclass(frozen=True)
class SetRequestStatus:
    name: str
    uid: str
    status: RequestStatus


@dataclass(frozen=True)
class SetMaintenanceProgress:
    """Writes this node's entry in the status of a GpuMaintenance."""

    name: str
    progress: NodeProgress


@dataclass(frozen=True)
class CreateMaintenance:
    """Creates a GpuMaintenance for a hold or a maintenance window that an older gpugate stored."""

    name: str
    spec: MaintenanceSpec


# These actions are taken only after the spec that calls for them has been written. Each is safe to repeat,
# and none depends on another.
Step = (Evict | ForceDelete | RunChecks | StopChecks | StartRepair | Delete | RecordBaselines) | (
    SetRequestStatus | SetMaintenanceProgress | CreateMaintenance | RestartDevicePlugin | WithdrawRepair
)
Action = PatchNode | SetConditions | Save | CountReplacement | Publish | EmitEvent | Step
