"""The few fields of each object that the controller keeps, because a large fleet has very many objects.

A `NodeSnapshot` gathers them for one node. The code calls it `view`, and calls the node's GpuNode its
`record`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpugate.api.baselines import Baselines, Test
from gpugate.api.causes import Cause
from gpugate.api.findings import Finding, Verdict
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import Span
from gpugate.api.maintenance import MaintenancePhase, NodeProgress
from gpugate.api.migrations import LegacyRequests
from gpugate.api.names import (
    CORDON,
    DRIVER_UPGRADE_LABEL,
    HELD_LABEL,
    HELD_SINCE_LABEL,
    MANAGED_LABEL,
    OWNED_ANNOTATION,
    UNVERIFIED_TAINTS,
    State,
)
from gpugate.api.notice import Notice
from gpugate.api.nvlink import Domain, Echo, UnstableLink
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Json, to_datetime
from gpugate.api.report import DeviceUser, PodXid, ReportedFinding, Shape
from gpugate.api.request import RequestSpec, RequestStatus
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import RunnerReport
from gpugate.api.stored import Damage
from gpugate.config.budgets import Pool
from gpugate.fleet.supply import Inventory, Supply
from gpugate.kube import slinky
from gpugate.kube.announcements import Announcement
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.cache.read_platform import ORDINARY, Platform

# A node waits in `upgrade-required` for the whole roll-out, and nothing is done to it in `upgrade-failed`.
_NOT_UPGRADING = ("", "upgrade-required", "upgrade-done", "upgrade-failed")


class NodeCondition(NamedTuple):
    status: str
    since: float = 0
    reason: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class Node:
    """Of its labels, annotations and conditions, only those that gpugate reads."""

    name: str
    uid: str
    version: str
    pool: Pool | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Json, ...] = ()
    cordoned: bool = False
    conditions: Mapping[str, NodeCondition] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)  # extended resources
    gpu_resource: str = ""  # the one through which it offers the most GPUs
    boot_id: str = ""
    has_gpus: bool = True
    label_sums: bytes = b""
    instance_type: str = ""
    fixed_gpu_count: bool = False  # every healthy node of its instance type has the same number of GPUs
    machine_type: str = ""  # the label of its instance type, as it is
    os_image: str = ""
    switch: str = ""
    control_plane: bool = False
    platform: Platform = ORDINARY
    supply: Supply = field(default_factory=Supply)
    announcements: tuple[Announcement, ...] = ()  # of maintenance

    def has_taint(self, key: str) -> bool:
        return any(taint["key"] == key for taint in self.taints)

    @property
    def unverified(self) -> bool:
        return any(map(self.has_taint, UNVERIFIED_TAINTS))

    @property
    def upgrading(self) -> bool:
        return self.labels.get(DRIVER_UPGRADE_LABEL, "") not in _NOT_UPGRADING

    @property
    def managed(self) -> bool:
        return self.labels.get(MANAGED_LABEL) != "false"

    @property
    def held(self) -> bool:
        return HELD_LABEL in self.labels

    @property
    def owned(self) -> set[str]:
        """What gpugate has set, and so may take away. Whoever changes a cordon's reason takes it over."""
        listed = set(filter(None, self.annotations.get(OWNED_ANNOTATION, "").split(",")))
        if slinky.has_changed_reason(listed, self.annotations):
            return listed - {CORDON, *slinky.reason_entries(listed)}
        return listed

    @property
    def held_since(self) -> float | None:
        label = self.labels.get(HELD_SINCE_LABEL, "")
        return int(label) / 1000 if label.isdecimal() and len(label) <= len("9999999999999") else None


@dataclass(frozen=True, slots=True)
class GpuNode:
    uid: str
    version: str
    node_uid: str
    spec_json: str = "{}"  # parsed when it is needed: as models, the histories would fill the memory
    state: str = State.HEALTHY
    created: float = 0
    deleting: bool = False  # a finalizer keeps it
    pause: OperatorAction | None = None
    # What an earlier release stored, until it has been migrated.
    legacy_requests: LegacyRequests | None = None
    has_window: bool = False
    has_pending_tests: bool = False
    awaits_verdict: bool = False  # a check has failed on it, and nothing has yet shown whose fault that is
    has_unavailable_watch: bool = (
        False  # one of the agent's watches is unavailable, or cannot judge what it reads
    )
    heartbeat: float = 0
    agent_release: str = ""
    boot_id: str = ""
    driver_version: str = ""
    driver_released: bool = False
    gpus: tuple[str, ...] = ()
    serials: str = ""  # in the same order, with a tab between them
    inventory: Inventory = field(default_factory=Inventory)
    adapter_models: str = ""
    findings: tuple[ReportedFinding, ...] = ()  # the unhealthy ones
    runner: RunnerReport | None = None
    shape: Shape | None = None
    uneven: bool = False
    has_engine: bool = False
    engine_ip: str = ""
    earlier_faults: tuple[Finding, ...] = ()
    users: tuple[DeviceUser, ...] = ()
    resets_alone: bool | None = None
    pod_xids: tuple[PodXid, ...] = ()
    domain: Domain | None = None
    echoes: tuple[Echo, ...] = ()
    unstable_link: UnstableLink | None = None

    def is_silent(self, timeout: float, now: float) -> bool:
        """Says whether the agent's heartbeat is too old. This is for the commands.

        The controller goes by `NodeSnapshot.heard`, which needs no two clocks to agree.
        """
        return now - self.heartbeat > timeout

    def belongs_to(self, node: Node) -> bool:
        """Says whether this record is the Node's own, and not that of an earlier Node of the same name."""
        return self.node_uid in ("", node.uid)


class Outcome(NamedTuple):
    """How a check's container last ended."""

    check: str
    finished: float  # by the node's clock
    exit_code: int
    verdict: Verdict | None  # None when it died with no result
    seconds: float = 0
    busbw: float | None = None
    result: CheckResult | None = None  # dropped for a pass in a user's pod
    unanswered: bool = False  # the node's runner did not run it
    not_run: bool = False  # it does not apply
    tests_passed: tuple[Test, ...] = ()

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.HEALTHY or self.not_run


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str
    created: float = 0
    owner: Owner | None = None
    gpus: tuple[tuple[str, int], ...] = ()  # resource and count
    rdma: tuple[tuple[str, int], ...] = ()
    uses_gpus: bool = False  # by those resources, or through a DRA claim that may hold one
    claims: tuple[str, ...] = ()  # the names of its ResourceClaims; empty until all of them are known
    may_use_rdma: bool = True
    keeps_state: bool = False  # it is of a StatefulSet and has a volume, which may tie it to the node
    daemon_or_mirror: bool = False
    tolerant: bool = False  # the taint does not keep it away
    would_return: bool = False  # it names its node or the taint, so its replacement would come back
    grouped: bool = False  # its owner re-creates the whole group of pods when this one goes
    runs_once: bool = False  # a failed check ends it, and it then keeps its logs
    unstarted: bool = False  # it has GPUs or checks, and none of its own work has begun
    unchecked: bool = False  # it has no checks
    scheduled: bool = True
    finished: bool = False
    failed: bool = False
    reads_probation: bool = False  # it requires something of the node's label for that
    gang: str = ""  # the same for the pods that may need each other to go on; it includes the namespace
    needs_gang: bool = False  # its marks or its spec show that it does
    rank: str = ""
    notice: Notice | None = None
    deletion_deadline: float | None = None  # it is terminating, and its grace period ends then
    forced: bool = False  # it was deleted with no grace, and only a finalizer keeps it
    drain_policy: DrainPolicy | None = None
    slurmd: slinky.Slurmd | None = None
    outcomes: tuple[Outcome, ...] = ()
    step: str = ""  # set on gpugate's test pods

    def __hash__(self) -> int:
        """Hashes only the uid. Steps that name a pod are kept in sets, and a check's result has no hash."""
        return hash(self.uid)

    @property
    def has_ended(self) -> bool:
        return self.finished or self.deletion_deadline is not None

    @property
    def failure(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.verdict is Verdict.UNHEALTHY), None)

    def passed_since(self, time: float) -> bool:
        tested = any(outcome.verdict is Verdict.HEALTHY for outcome in self.outcomes) and not self.unstarted
        return tested and all(outcome.passed for outcome in self.outcomes) and self.created >= time

    @property
    def has_running_work(self) -> bool:
        """Whether work may be running in it. A `slurmd` never completes, so its work is Slurm's jobs."""
        return self.slurmd.may_have_jobs if self.slurmd else not (self.finished or self.unstarted)

    @property
    def lends_gpus(self) -> bool:
        """Whether it keeps GPUs on which no work runs, and none can start."""
        return self.uses_gpus and self.slurmd is not None and self.slurmd.lends_gpus

    @property
    def workload(self) -> str:
        return self.owner.uid if self.owner else self.uid


@dataclass(frozen=True, slots=True)
class RepairWork:
    """A Job or a remediation resource that gpugate created."""

    path: str
    uid: str
    node: str
    step: str
    succeeded: bool | None = None  # None until a Job has ended; always None for a resource
    deleting: bool = False
    runs_elsewhere: bool = False  # it is the site's Job, and its pod is running on another node


@dataclass(frozen=True, slots=True)
class NodeMaintenance:
    """What one GpuMaintenance asks of one of its nodes."""

    name: str
    uid: str
    node: str
    created: float = 0
    note: str = ""  # who asked for it, and why
    start: float | None = None
    end: float | None = None
    drain: bool = False
    progress: NodeProgress | None = None  # from its status, unless that is about other times
    rolling: bool = False
    # When its turn in a rolling maintenance began. It then has no `start` and no `end`.
    turn: float | None = None

    @property
    def awaits_turn(self) -> bool:
        return self.rolling and self.turn is None

    def progress_as(self, phase: MaintenancePhase, message: str, now: float) -> NodeProgress:
        """Returns an entry for the GpuMaintenance's status.

        It holds until the start is changed. If the end has come, it holds only until that is changed too.
        """
        return NodeProgress(
            phase=phase,
            message=message,
            observed_uid=self.uid,
            observed_start=to_datetime(self.start) if self.start else None,
            observed_end=to_datetime(self.end) if self.end and now >= self.end else None,
        )

    @property
    def is_done(self) -> bool:
        return self.progress is not None and self.progress.phase is MaintenancePhase.DONE


@dataclass(frozen=True, slots=True)
class Request:
    """A GpuRequest."""

    name: str
    uid: str
    spec: RequestSpec
    created: float = 0
    status: RequestStatus = field(default_factory=RequestStatus)

    @property
    def node(self) -> str:
        return self.spec.node


class Onset(NamedTuple):
    """When a fault began on one node, for the circuit breaker."""

    signature: str
    at: float
    pool: str = ""
    model: str = ""
    driver: str = ""
    resume_order: float = 0  # as in its cause
    correlated: bool = False  # it is active, and of a kind that `quarantine.correlation.conditions` lists
    domain: str = ""  # the UUID of the node's NVLink domain


class Departure(NamedTuple):
    """What a deleted Node still counts for. An autoscaler soon replaces a node that has been drained."""

    key: str  # the same for one Node or incident, and never the name of a node
    pool: str = ""
    drained_at: float | None = None
    onsets: tuple[Onset, ...] = ()  # of its failures that are permanent


@dataclass(frozen=True, slots=True)
class NodeSnapshot:
    """All that a decision knows of one node."""

    node: Node
    record: GpuNode | None = None
    spec: GpuNodeSpec = field(default_factory=GpuNodeSpec)
    damage: Damage | None = None  # if set, `spec` is what could be saved of the record
    pods: tuple[Pod, ...] = ()  # users'
    check_pods: tuple[Pod, ...] = ()
    repairs: tuple[RepairWork, ...] = ()
    maintenances: tuple[NodeMaintenance, ...] = ()
    requests: tuple[Request, ...] = ()
    namespace_policies: Mapping[str, DrainPolicy] = field(default_factory=dict)
    pause: OperatorAction | None = None  # of the node, or of the fleet
    resumed: Mapping[str, OperatorAction] = field(default_factory=dict)  # by `fault_key`
    heard: float = 0  # when the agent's heartbeat last changed, by the controller's clock
    orphan: GpuNode | None = None  # left behind by an earlier Node of this name
    taint_not_tolerated: bool = (
        False  # a DaemonSet that its GPUs or adapters need does not tolerate the taint
    )
    by_dra: bool = False  # it offers its GPUs only through DRA
    pods_known: bool = True  # after a cold start, `pods` and `check_pods` are incomplete for a while
    past: tuple[Span, ...] | None = None  # its own and its GPUs' recent incidents, once they are known
    unresolved: Mapping[str, Cause] | None = None  # by UUID, from any node's history, likewise
    baselines: Baselines = field(default_factory=Baselines)  # of the whole fleet
    retiring: bool = False  # gpugate is being uninstalled

    @property
    def findings(self) -> tuple[ReportedFinding, ...]:
        """The unhealthy findings in the agent's report."""
        return self.record.findings if self.record else ()

    @property
    def platform_marks(self) -> tuple[str, ...]:
        """The cordon and the taints that came with a repair for which gpugate has asked the platform."""
        return self.spec.incident.platform_marks if self.spec.incident else ()

    @property
    def others_work(self) -> str:
        """The mark that shows someone else's work on the node. A repair that gpugate asked for is not."""
        sources = (mark.source for mark in self.node.announcements if mark.when == "underWay")
        return next((source for source in sources if source not in self.platform_marks), "")

    @property
    def domain(self) -> str:
        """The UUID of the node's NVLink domain, or "" if it is in none."""
        return self.record.domain.uuid if self.record and self.record.domain else ""
