"""What a decision can ask for. Actions are taken in order, and a failed write drops those after it."""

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
    """A merge patch, which applies only to the Node as it was seen."""

    patch: Json


@dataclass(frozen=True)
class SetConditions:
    conditions: dict[str, NodeCondition]


@dataclass(frozen=True)
class Save:
    """Writes the spec, only to the GpuNode as it was seen, or creates the GpuNode."""

    spec: GpuNodeSpec


@dataclass(frozen=True)
class CountReplacement:
    """Adds to the fleet's hourly count, which must outlive the node that is replaced."""

    step: str
    at: float


@dataclass(frozen=True)
class Publish:
    """Puts a recorded transition or note on the stream."""

    entry: Transition
    warning: bool
    before: GpuNodeSpec
    after: GpuNodeSpec
    public: str = ""  # the message without a tenant's names, if it has any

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
    step: str
    plan: RunPlan
    gpus: int
    rdma: tuple[tuple[str, int], ...] = ()  # resource and count
    node: NodeFacts = field(default_factory=NodeFacts)


@dataclass(frozen=True)
class StopChecks:
    pod: Pod


@dataclass(frozen=True)
class StartRepair:
    step: str
    attempt: Attempt = field(compare=False)
    drain_began: float = 0  # with the kind of repair, this says which pods must be gone
    spared: frozenset[str] = frozenset()  # the uids of pods on other GPUs, which may stay
    only_evidence: bool = False
    causes: tuple[Cause, ...] = field(default=(), compare=False)  # those that it is to cure, worst first
    from_outside: bool = False  # the node does not answer, so its evicted pods cannot end before the repair


@dataclass(frozen=True)
class WithdrawRepair:
    """Takes an attempt's request off the Node."""

    step: str
    method: str


@dataclass(frozen=True)
class RestartDevicePlugin:
    created_before: float  # a younger pod has not had the time to be at fault, or is the replacement


@dataclass(frozen=True)
class Delete:
    path: str
    uid: str


@dataclass(frozen=True)
class RecordBaselines:
    node_type: NodeType
    tests: tuple[str, ...]
    forget: tuple[str, ...] = ()  # keys of the ConfigMap that make room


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
    """Turns a hold or a window that an earlier release stored into a GpuMaintenance."""

    name: str
    spec: MaintenanceSpec


# Steps come after their spec has been recorded. Each may be repeated, and none depends on another.
Step = (Evict | ForceDelete | RunChecks | StopChecks | StartRepair | Delete | RecordBaselines) | (
    SetRequestStatus | SetMaintenanceProgress | CreateMaintenance | RestartDevicePlugin | WithdrawRepair
)
Action = PatchNode | SetConditions | Save | CountReplacement | Publish | EmitEvent | Step
