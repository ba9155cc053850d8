"""A GpuNode's `spec`: the controller's record of one node. Its times are by the API server's clock."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator

from gpugate.api.baselines import NodeType, PendingTest
from gpugate.api.incident import Attempt, Incident, Obstacle
from gpugate.api.maintenance import Window
from gpugate.api.names import State
from gpugate.api.nvlink import UnstableLink
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Record, Time
from gpugate.api.report import Acknowledgement, Shape
from gpugate.api.request import RequestProgress
from gpugate.api.runs import BootTest, LastTest, Run
from gpugate.api.speeds import Outlier, PartSpeeds
from gpugate.api.transitions import Wait

VERSION = 3
HISTORY_LENGTH = 20


class Transition(Record):
    """One entry of a node's recent history."""

    at: Time
    state: State
    reason: str  # a `Reason`; kept as text, so that it can be read after a release drops that reason
    message: str


class Settlement(StrEnum):
    """How an unconfirmed failure ended."""

    REFUTED = "refuted"  # gpugate's test pod passed
    OBSTRUCTED = "obstructed"  # the tenant kept the GPUs, so they could not be tested
    UNTESTABLE = "untestable"  # gpugate could not test them for reasons of its own, so it does not count


class SettledReport(Record):
    """A failure in a user's pod that gpugate's test pod did not confirm."""

    at: Time
    namespace: str
    workload: str
    settlement: Settlement
    check: str = ""
    code: str = ""
    gpus: tuple[str, ...] = ()


class IntermittentGpu(Record):
    """A GPU that is under suspicion, on a node that stays in service."""

    uuid: str
    since: Time
    runs_left: int
    logged: str = ""  # the fault, if the suspicion comes from an old line of the kernel log
    passed: bool = False  # a deep run has met the rule for release
    whole_node: bool = False  # the other GPUs may be affected too
    free_gpus: int = 0  # how many the latest run had
    next_run: Time = 0  # it runs earlier if more GPUs become free

    def __str__(self) -> str:
        if self.logged:
            return f"before gpugate watched this node, its kernel log had {self.logged} for {self.uuid}"
        return f"pods of several namespaces have failed on {self.uuid}, although each retest passed"


class Relapse(Record):
    """One time that a transient fault cleared. Several for one condition show that it keeps returning."""

    condition: str
    at: Time
    since: float = 0  # the condition's lastTransitionTime, so that one ending is counted once


class Waiver(Record):
    """A fault that was still active when an operator released the node. It is ignored until it changes."""

    condition: str
    since: float  # its lastTransitionTime: the waiver ends when the condition next changes


class Ack(Record):
    """An operator's acknowledgement of the node's present state, which quiets its alerts."""

    order: OperatorAction  # who acknowledged it, and why
    of: tuple[str, ...]  # the node's state and causes at that time
    faults: tuple[str, ...] | None = None  # the identities of its incident's main failures, if they are known


class Offender(Record):
    """The node is a repeat offender: it has had too many hardware incidents lately."""

    until: Time
    why: str


class RmaCandidate(Record):
    """A GPU that meets a criterion for being returned to its vendor."""

    gpu: str
    criterion: str


class GpuNodeSpec(Record):
    """The controller's record of one node: its state, its open incident and its recent past."""

    v: Literal[3] = 3
    state: State = State.HEALTHY
    since: Time = 0  # deadlines count from here, so it moves on by the time spent frozen
    reason: str = ""  # as in `Transition`
    message: str = ""
    wait: Wait | None = None  # what the node waits for before its next state
    waiting_for: str = ""  # the same, in words
    wait_ends: Time | None = None  # in an incident: when that wait is over at the latest, if it has an end
    wait_cause: str = ""  # why it is that long, as a sentence
    next_step: str = ""
    deadline: Time | None = None
    on_deadline: str = ""  # what happens then, in words
    frozen_at: Time | None = None  # when a pause or a driver upgrade stopped its deadlines
    faulty_since: Time | None = None  # when a fault was first seen, while a pause delays its incident
    incident: Incident | None = None
    last_incident: Incident | None = None
    run: Run | None = None
    history: tuple[Transition, ...] = ()  # oldest first
    repairs: tuple[Attempt, ...] = ()  # of earlier incidents
    recoveries: tuple[Time, ...] = ()
    relapses: tuple[Relapse, ...] = ()
    disrupted_at: Time | None = None  # when its latest drain began
    settled_reports: tuple[SettledReport, ...] = ()
    intermittent: IntermittentGpu | None = None
    seen_pods: tuple[str, ...] = ()  # uids of pods whose failed check has been dealt with
    seen_failures: tuple[str, ...] = ()  # ids of the runner's failures that have been dealt with
    waivers: tuple[Waiver, ...] = ()
    waived_causes: tuple[str, ...] = ()  # the identities of other causes that it was released in spite of
    lifted_hold: Time | None = None  # when the hold that was last lifted had begun
    admit: bool = False  # the unverified taint is to be removed
    earlier_faults_of: str = ""  # the boot whose earlier faults have been dealt with
    node_type: NodeType | None = None  # the runner finds the node's baselines by it
    node_type_since: Time | None = None  # when it last changed, by the node's clock
    pending_tests: tuple[PendingTest, ...] = ()
    failed_gpus: tuple[str, ...] = ()  # the starts of the UUIDs that have had a permanent fault here
    requests: tuple[RequestProgress, ...] = ()  # oldest first
    ack: Ack | None = None
    last_test: LastTest | None = None
    boot_test: BootTest | None = None
    deep_tests: dict[str, int] = Field(default_factory=dict)  # by the start of a GPU's UUID, when it had one
    speeds: dict[str, PartSpeeds] = Field(default_factory=dict)  # by UUID or adapter
    outliers: tuple[Outlier, ...] = ()
    probation_until: Time | None = None
    unstable_link: UnstableLink | None = None  # the agent's report for which it was put on probation
    offender: Offender | None = None
    forgiven: Time | None = None  # by `release --accept-hardware`: earlier incidents no longer count
    rma: tuple[RmaCandidate, ...] = ()
    maintenance: tuple[Window, ...] = ()
    withdrawn_since: Time | None = None  # the device plugin has offered too few GPUs, with no active fault
    plugin_restarts: tuple[Time, ...] = ()
    # The agent reads these as `AgentInstructions`.
    acknowledged: tuple[Acknowledgement, ...] = ()
    release_driver: bool = False
    report_users: bool = False
    usual_shape: Shape | None = None

    @property
    def is_distrusted(self) -> bool:
        """Whether the node is on probation or is a repeat offender."""
        return bool(self.probation_until or self.offender)

    @property
    def marked_parts(self) -> set[str]:
        """The parts that have alerts of their own, also while the node has no incident."""
        parts = {outlier.part for outlier in self.outliers} | {candidate.gpu for candidate in self.rma}
        return parts | {self.intermittent.uuid} if self.intermittent else parts

    @property
    def run_under_way(self) -> Run | None:
        return self.run if self.run and self.run.ended is None else None

    @property
    def is_evicting(self) -> bool:
        """Whether a drain has begun, and still asks pods to leave."""
        incident = self.incident
        ongoing = incident and (incident.evicting or incident.overdue or incident.obstacle is Obstacle.DRAIN)
        return self.state in (State.DRAINING, State.REPAIRING) or bool(ongoing)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Refuses a record whose state and incident do not fit together."""
        incident = self.incident
        if (incident is None) != (self.state is State.HEALTHY):
            raise ValueError(f"the state {self.state} does not fit the incident")
        if incident is None or self.state is State.DEFERRED:
            return self
        if incident.held_since is None and incident.needs_hold:
            raise ValueError(f"the state {self.state} needs a hold")
        if self.state is State.SUSPECT and not incident.reports:
            raise ValueError("the state Suspect needs a failed check")
        if self.state is State.REPAIRING and not incident.attempts:
            raise ValueError("the state Repairing needs an attempt")
        return self
