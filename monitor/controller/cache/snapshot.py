"""The few fields of each object that the controller keeps, because a large fleet has very many objects.

A `NodeSnapshot` gathers them for one node. The code calls a snapshot `view`, and calls the node's GpuNode its
`record`. Times are epoch seconds.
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

# Values of the GPU Operator's upgrade label under which no driver upgrade is at work on the node. A node
# waits in `upgrade-required` for the whole roll-out, and the operator leaves it alone in `upgrade-failed`.
_NOT_UPGRADING = ("", "upgrade-required", "upgrade-done", "upgrade-failed")


class NodeCondition(NamedTuple):
    status: str
    since: float = 0  # its `lastTransitionTime`
    reason: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class Node:
    """A Node. Only the labels, annotations and conditions that gpugate reads are kept."""

    name: str
    uid: str
    version: str  # the resourceVersion
    pool: Pool | None = None  # the pool in gpugate's settings that the node's labels match
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Json, ...] = ()
    cordoned: bool = False
    conditions: Mapping[str, NodeCondition] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)  # only the extended resources
    gpu_resource: str = ""  # the resource that offers the most GPUs; empty if there is none, as with DRA
    boot_id: str = ""
    has_gpus: bool = True
    label_sums: bytes = b""  # a four-byte checksum of each label, for matching selectors
    instance_type: str = ""  # names the nodes that should have the same hardware; on GKE it includes the pool
    fixed_gpu_count: bool = False  # every healthy node of its instance type has the same number of GPUs
    machine_type: str = ""  # the unchanged value of the label `node.kubernetes.io/instance-type`
    os_image: str = ""
    switch: str = ""  # the network switch, from a label in `checks.ncclPeers.switchLabels`
    control_plane: bool = False
    platform: Platform = ORDINARY
    supply: Supply = field(default_factory=Supply)
    announcements: tuple[Announcement, ...] = ()  # other tools' signs of maintenance on the Node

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
        """The cordon, taints and other marks that gpugate has set on the Node, and so may remove.

        If someone else changes the reason of gpugate's cordon, the cordon becomes theirs.
        """
        listed = set(filter(None, self.annotations.get(OWNED_ANNOTATION, "").split(",")))
        if slinky.has_changed_reason(listed, self.annotations):
            return listed - {CORDON, *slinky.reason_entries(listed)}
        return listed

    @property
    def held_since(self) -> float | None:
        """When the hold began, or None if the label is missing or invalid. The label is in milliseconds."""
        label = self.labels.get(HELD_SINCE_LABEL, "")
        return int(label) / 1000 if label.isdecimal() and len(label) <= len("9999999999999") else None


@dataclass(frozen=True, slots=True)
class GpuNode:
    """A GpuNode: the controller's record in its `spec`, and the agent's report in its `status`.

    Most fields from `heartbeat` on are copied from the report. `gpugate.api.report.Report` describes them.
    """

    uid: str
    version: str  # the resourceVersion
    node_uid: str  # the uid of the Node that owns the GpuNode; empty if it has no owner
    spec_json: str = "{}"  # parsed only when needed, because all specs as models would fill the memory
    state: str = State.HEALTHY
    created: float = 0
    deleting: bool = False  # it has been deleted, but a finalizer still keeps it
    pause: OperatorAction | None = None  # set while an operator has paused gpugate on this node
    # The operators' requests that an earlier release stored on the GpuNode, until they have been migrated.
    legacy_requests: LegacyRequests | None = None
    has_window: bool = False  # the spec lists a maintenance window
    has_pending_tests: bool = False
    awaits_verdict: bool = False  # a check has failed, and it is not yet known whether the node is to blame
    # One of the agent's watches is unavailable, or cannot judge what it reads.
    has_unavailable_watch: bool = False
    heartbeat: float = 0  # when the agent last reported, by the node's clock; 0 if it never has
    agent_release: str = ""
    boot_id: str = ""
    driver_version: str = ""
    driver_released: bool = False  # the agent has closed NVML, so that a GPU can be reset
    gpus: tuple[str, ...] = ()  # UUIDs
    serials: str = ""  # the serial numbers in the order of `gpus`, separated by tabs
    inventory: Inventory = field(default_factory=Inventory)
    adapter_models: str = ""  # the distinct models, joined by "+"
    findings: tuple[ReportedFinding, ...] = ()  # only the unhealthy findings
    runner: RunnerReport | None = None
    shape: Shape | None = None  # the most hardware that the node has been seen to have
    uneven: bool = False  # some GPUs or adapters fall short of the node's others
    has_engine: bool = False  # the agent has found a DCGM hostengine on the node
    engine_ip: str = ""
    earlier_faults: tuple[Finding, ...] = ()
    users: tuple[DeviceUser, ...] = ()  # which pod has which GPUs and adapters
    resets_alone: bool | None = None  # whether one GPU can be reset while the others work; None if unknown
    pod_xids: tuple[PodXid, ...] = ()
    domain: Domain | None = None  # the NVLink domain
    echoes: tuple[Echo, ...] = ()  # NVLink errors that a fault on another node may have caused
    unstable_link: UnstableLink | None = None

    def is_silent(self, timeout: float, now: float) -> bool:
        """Says whether the agent's heartbeat is too old. Only the CLI's commands use this.

        The controller uses `NodeSnapshot.heard`, which does not depend on the node's clock.
        """
        return now - self.heartbeat > timeout

    def belongs_to(self, node: Node) -> bool:
        """Says whether this GpuNode belongs to the Node, and not to an earlier Node of the same name."""
        return self.node_uid in ("", node.uid)


class Outcome(NamedTuple):
    """How a check's container last ended."""

    check: str
    finished: float  # when the container ended, by the node's clock
    exit_code: int
    verdict: Verdict | None  # None if the container died with no result
    seconds: float = 0  # how long the check took
    busbw: float | None = None  # the measured bus bandwidth, in GB/s
    result: CheckResult | None = None  # not kept if `passed` is true in a user's pod
    unanswered: bool = False  # the node's runner was unavailable, and did not run the check
    not_run: bool = False  # the check does not apply to this pod or node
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
    """A user's pod, or one of gpugate's test pods."""

    namespace: str
    name: str
    uid: str
    node: str  # empty for a user's pod that is waiting for a node
    created: float = 0
    owner: Owner | None = None
    gpus: tuple[tuple[str, int], ...] = ()  # each requested GPU resource, with its count
    rdma: tuple[tuple[str, int], ...] = ()  # each requested RDMA resource, with its count
    uses_gpus: bool = False  # it requests a GPU resource, or has a DRA claim that may hold a GPU
    claims: tuple[str, ...] = ()  # the names of its ResourceClaims; empty until all of them are known
    may_use_rdma: bool = True
    keeps_state: bool = False  # it belongs to a StatefulSet and has a volume, which may tie it to the node
    daemon_or_mirror: bool = False
    tolerant: bool = False  # it tolerates gpugate's taint or the taint of a cordon
    would_return: bool = False  # it names its node or gpugate's taint, so its replacement would come back
    grouped: bool = False  # it is in a LeaderWorkerSet, which re-creates the whole group when one pod goes
    runs_once: bool = False  # its restart policy is Never, so a failed check ends the pod and the logs stay
    unstarted: bool = False  # it has GPUs or checks, and none of its own work has begun
    unchecked: bool = False  # it has no checks
    scheduled: bool = True  # False for a test pod that is meant for `node`, but is not yet bound to it
    finished: bool = False  # its phase is Succeeded or Failed
    failed: bool = False
    reads_probation: bool = False  # its required node affinity refers to the probation label
    gang: str = ""  # a key, with the namespace, shared by pods that may need each other; empty if none
    needs_gang: bool = False  # its labels, annotations or spec show that it cannot work without its gang
    rank: str = ""  # its number in the gang; empty if unknown
    notice: Notice | None = None  # what gpugate has told the pod in the annotation `gpugate.io/notice`
    deletion_deadline: float | None = None  # when the grace period ends; None unless the pod is terminating
    forced: bool = False  # it was deleted with no grace period, and only a finalizer keeps it
    drain_policy: DrainPolicy | None = None
    slurmd: slinky.Slurmd | None = None  # set if the pod runs Slurm's node daemon
    outcomes: tuple[Outcome, ...] = ()  # how each of its checks last ended
    step: str = ""  # the name of the test run, on gpugate's test pods; empty on a user's pod

    def __hash__(self) -> int:
        """Hashes only the uid.

        Actions that name a pod are kept in sets, and a check's result in `outcomes` cannot be hashed.
        """
        return hash(self.uid)

    @property
    def has_ended(self) -> bool:
        return self.finished or self.deletion_deadline is not None

    @property
    def failure(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.verdict is Verdict.UNHEALTHY), None)

    def passed_since(self, time: float) -> bool:
        """Says whether the pod was created at `time` or later, passed all its checks, and began its work."""
        tested = any(outcome.verdict is Verdict.HEALTHY for outcome in self.outcomes) and not self.unstarted
        return tested and all(outcome.passed for outcome in self.outcomes) and self.created >= time

    @property
    def has_running_work(self) -> bool:
        """Whether work may be running in the pod. A `slurmd` never ends, so its work is Slurm's jobs."""
        return self.slurmd.may_have_jobs if self.slurmd else not (self.finished or self.unstarted)

    @property
    def lends_gpus(self) -> bool:
        """Whether gpugate may test the pod's GPUs: it is a drained `slurmd`, so no job runs or can start."""
        return self.uses_gpus and self.slurmd is not None and self.slurmd.lends_gpus

    @property
    def workload(self) -> str:
        """The uid of the pod's owner, or the pod's own uid if it has no owner."""
        return self.owner.uid if self.owner else self.uid


@dataclass(frozen=True, slots=True)
class RepairWork:
    """A Job or a remediation resource that gpugate created to repair a node."""

    path: str  # the object's path in the API
    uid: str
    node: str
    step: str  # the name of the repair attempt, from the label `gpugate.io/step`
    succeeded: bool | None = None  # None until a Job has ended; always None for a remediation resource
    deleting: bool = False
    runs_elsewhere: bool = False  # it is the site's own repair Job, and its pod is running on another node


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
    # From the status; None if missing, or recorded for another start or end.
    progress: NodeProgress | None = None
    rolling: bool = False
    # When the node's turn in a rolling maintenance began. A node with a turn has no `start` and no `end`.
    turn: float | None = None

    @property
    def awaits_turn(self) -> bool:
        return self.rolling and self.turn is None

    def progress_as(self, phase: MaintenancePhase, message: str, now: float) -> NodeProgress:
        """Returns this node's entry for the GpuMaintenance's status.

        The entry stays valid until someone changes the start. An entry that is written after the end also
        becomes invalid when someone changes the end.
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

    signature: str  # the fault, as `condition/code`
    at: float
    pool: str = ""
    model: str = ""
    driver: str = ""
    resume_order: float = 0  # identifies the last `gpugate resume --fault` for the code before the fault
    correlated: bool = False  # the fault is active, and `quarantine.correlation.conditions` lists its kind
    domain: str = ""  # the UUID of the node's NVLink domain


class Departure(NamedTuple):
    """The drain and the faults of a deleted Node, which still count towards budgets and the circuit breaker.

    They must outlive the Node, because an autoscaler soon replaces a node that has been drained.
    """

    key: str  # identifies the Node or its incident, and never equals the name of a node
    pool: str = ""
    drained_at: float | None = None  # when its latest drain began
    onsets: tuple[Onset, ...] = ()  # when each of its permanent failures began


@dataclass(frozen=True, slots=True)
class NodeSnapshot:
    """All that a decision knows of one node."""

    node: Node
    record: GpuNode | None = None
    spec: GpuNodeSpec = field(default_factory=GpuNodeSpec)
    damage: Damage | None = None  # set if the record is not fully readable; `spec` is then what was salvaged
    pods: tuple[Pod, ...] = ()  # the users' pods
    check_pods: tuple[Pod, ...] = ()  # gpugate's test pods
    repairs: tuple[RepairWork, ...] = ()
    maintenances: tuple[NodeMaintenance, ...] = ()
    requests: tuple[Request, ...] = ()
    namespace_policies: Mapping[str, DrainPolicy] = field(default_factory=dict)
    pause: OperatorAction | None = None  # the node's own pause, or else the fleet's
    # Each fault's last `gpugate resume --fault`, by `fault_key`.
    resumed: Mapping[str, OperatorAction] = field(default_factory=dict)
    heard: float = 0  # when the agent's heartbeat last changed, by the controller's clock
    orphan: GpuNode | None = None  # the GpuNode that an earlier Node of this name left behind
    # A DaemonSet that the node's GPUs or adapters need does not tolerate gpugate's taint.
    taint_not_tolerated: bool = False
    by_dra: bool = False  # the node offers its GPUs only through DRA
    pods_known: bool = True  # False after a cold start, while `pods` and `check_pods` are incomplete
    past: tuple[Span, ...] | None = None  # the recent incidents of the node and its GPUs; None until known
    # Each GPU's uncleared failure, by UUID, from any node's history; None until known.
    unresolved: Mapping[str, Cause] | None = None
    baselines: Baselines = field(default_factory=Baselines)  # of the whole fleet
    retiring: bool = False  # gpugate is being uninstalled

    @property
    def findings(self) -> tuple[ReportedFinding, ...]:
        """The unhealthy findings in the agent's report."""
        return self.record.findings if self.record else ()

    @property
    def platform_marks(self) -> tuple[str, ...]:
        """The cordon and the taints that the platform has set for a repair that gpugate asked it for."""
        return self.spec.incident.platform_marks if self.spec.incident else ()

    @property
    def others_work(self) -> str:
        """The taint or other mark that shows someone else's work on the node, or "" if there is none.

        The marks of a repair that gpugate asked the platform for do not count.
        """
        sources = (mark.source for mark in self.node.announcements if mark.when == "underWay")
        return next((source for source in sources if source not in self.platform_marks), "")

    @property
    def domain(self) -> str:
        """The UUID of the node's NVLink domain, or "" if it is in none."""
        return self.record.domain.uuid if self.record and self.record.domain else ""
