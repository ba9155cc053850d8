"""A GpuNode's `spec`: the controller's record of one node.

Times are epoch seconds by the API server's clock, unless a comment says otherwise. An incident lasts from a
node's first cause (a reason to be out of service) until the node is back in service. A hold is a taint or a
cordon that keeps new pods away.
"""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator

from gpugate.api.baselines import NodeType, PendingTest
from gpugate.api.causes import Cause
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

VERSION = 3  # of the stored format; `migrations.py` converts older ones
HISTORY_LENGTH = 20  # how many transitions `GpuNodeSpec.history` keeps
RESUMABLE_FOR = 24 * 3600  # for how many seconds the fault of a closed incident can still be resumed


class Transition(Record):
    """One entry of a node's recent history."""

    at: Time
    state: State
    reason: str  # a `Reason`; kept as text, so that a later version without that reason can read it
    message: str


class Settlement(StrEnum):
    """How an unconfirmed failure ended."""

    REFUTED = "refuted"  # gpugate's test pod passed
    OBSTRUCTED = "obstructed"  # the tenant kept the GPUs, so they could not be tested
    UNTESTABLE = "untestable"  # gpugate could not test the GPUs, and the tenant is not to blame for that


class SettledReport(Record):
    """A failure in a user's pod that gpugate's test pod did not confirm."""

    at: Time  # when the failure was settled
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
    runs_left: int  # how many more times gpugate may test the GPU
    logged: str = ""  # the fault's code, if the suspicion comes from an old line of the kernel log
    # A deep run has passed all that the rule for release asks (see docs/reference/lifecycle.md).
    passed: bool = False
    whole_node: bool = False  # the other GPUs may be affected too
    free_gpus: int = 0  # how many GPUs were free for the latest run
    next_run: Time = 0  # when the next run is due; it starts earlier if more GPUs become free

    def __str__(self) -> str:
        if self.logged:
            return f"before gpugate watched this node, its kernel log had {self.logged} for {self.uuid}"
        return f"pods of several namespaces have failed on {self.uuid}, although each retest passed"


class Relapse(Record):
    """One time that a transient fault cleared. Several for one condition show that it keeps returning."""

    condition: str
    at: Time  # when the fault cleared
    since: float = 0  # the condition's lastTransitionTime, so that the same clearing is not counted twice


class Waiver(Record):
    """A fault that was still active when an operator released the node. It is ignored until it changes."""

    condition: str
    since: float  # the condition's lastTransitionTime; the waiver ends when the condition next changes


class Ack(Record):
    """An operator's acknowledgement of the node's present state, which quiets its alerts."""

    order: OperatorAction  # who acknowledged the state, and why
    of: tuple[str, ...]  # the node's state and causes at that time
    faults: tuple[str, ...] | None = None  # the identities of the incident's main failures; None if unknown


class Offender(Record):
    """The node is a repeat offender: it has had too many hardware incidents lately."""

    until: Time  # when the node stops being a repeat offender
    why: str


class RmaCandidate(Record):
    """A GPU that meets a criterion for being returned to its vendor."""

    gpu: str
    criterion: str


class GpuNodeSpec(Record):
    """The controller's record of one node: its state, its open incident and its recent past."""

    v: Literal[3] = 3
    state: State = State.HEALTHY
    # When the node entered its state. Deadlines count from here, so this time is moved forward by the time
    # for which they were frozen.
    since: Time = 0
    reason: str = ""  # the `Reason` of the last transition, as text
    message: str = ""
    wait: Wait | None = None  # what the node waits for before its next state
    waiting_for: str = ""  # `wait`, in words
    # The latest time at which `wait` ends; None if it has no end, or outside an incident.
    wait_ends: Time | None = None
    wait_cause: str = ""  # a sentence that explains the length of the wait
    next_step: str = ""  # what gpugate will do next, in words
    deadline: Time | None = None
    on_deadline: str = ""  # what happens at `deadline`, in words
    frozen_at: Time | None = None  # when a pause or a driver upgrade froze the node's deadlines
    # When a fault was first seen; set while a pause keeps its incident from opening.
    faulty_since: Time | None = None
    incident: Incident | None = None
    last_incident: Incident | None = None
    # Incidents before the last one whose faults may yet be found widespread, or be resumed; oldest first.
    earlier_incidents: tuple[Incident, ...] = ()
    run: Run | None = None
    history: tuple[Transition, ...] = ()  # oldest first
    repairs: tuple[Attempt, ...] = ()  # the repair attempts of earlier incidents
    recoveries: tuple[Time, ...] = ()  # when the node lately returned to service after a hold for a fault
    relapses: tuple[Relapse, ...] = ()
    disrupted_at: Time | None = None  # when the node's latest drain began
    settled_reports: tuple[SettledReport, ...] = ()
    intermittent: IntermittentGpu | None = None
    seen_pods: tuple[str, ...] = ()  # uids of pods whose failed check has been dealt with
    seen_failures: tuple[str, ...] = ()  # ids of the runner's failures that have been dealt with
    waivers: tuple[Waiver, ...] = ()
    # The identities of other causes that the node was released in spite of.
    waived_causes: tuple[str, ...] = ()
    lifted_hold: Time | None = None  # the start time of the hold that was lifted last
    admit: bool = False  # the unverified taint is to be removed
    earlier_faults_of: str = ""  # the id of the boot whose `Report.earlier_faults` have been dealt with
    node_type: NodeType | None = None  # the runner looks up the node's baselines by this type
    node_type_since: Time | None = None  # when `node_type` last changed, by the node's clock
    pending_tests: tuple[PendingTest, ...] = ()
    failed_gpus: tuple[str, ...] = ()  # abbreviated UUIDs of the GPUs that have had a permanent fault here
    requests: tuple[RequestProgress, ...] = ()  # oldest first
    ack: Ack | None = None
    last_test: LastTest | None = None
    boot_test: BootTest | None = None
    # When each GPU last had a deep test, by its abbreviated UUID.
    deep_tests: dict[str, int] = Field(default_factory=dict)
    speeds: dict[str, PartSpeeds] = Field(default_factory=dict)  # by GPU UUID or adapter name
    outliers: tuple[Outlier, ...] = ()
    probation_until: Time | None = None  # until then, the scheduler prefers other nodes
    unstable_link: UnstableLink | None = None  # the link for which the node was put on probation
    offender: Offender | None = None
    # When an operator ran `release --accept-hardware`; incidents before that no longer count.
    forgiven: Time | None = None
    rma: tuple[RmaCandidate, ...] = ()  # GPUs that may be returned to their vendor
    maintenance: tuple[Window, ...] = ()
    # Since when the device plugin has offered too few GPUs although no fault is active.
    withdrawn_since: Time | None = None
    plugin_restarts: tuple[Time, ...] = ()  # when gpugate restarted the device plugin
    # The agent reads the next four fields. `AgentInstructions` in report.py explains them.
    acknowledged: tuple[Acknowledgement, ...] = ()
    release_driver: bool = False
    report_users: bool = False
    usual_shape: Shape | None = None

    @property
    def closed_incidents(self) -> tuple[Incident, ...]:
        """The incidents that have ended and are still recorded, oldest first."""
        return (*self.earlier_incidents, self.last_incident) if self.last_incident else ()

    def resumable_failures(self, incident: Incident, now: float) -> list[Cause]:
        """Returns the failures of an incident that `gpugate resume --fault` would count against the node.

        The incident must have had a widespread fault. If it has ended, the failure must be recent, as an old
        one is unlikely to be what the operator means. A fault of the NVLink fabric is never the node's own.
        """
        if incident.resumed or not any(cause.widespread for cause in incident.failures):
            return []
        since = 0 if incident is self.incident else now - RESUMABLE_FOR
        recent = (cause for cause in incident.failures if cause.noticed > since)
        return [c for c in recent if c.counts_against_hardware and not incident.puts_down_to_fabric(c)]

    def resumable_codes(self, now: float) -> set[str]:
        """Returns the codes of the widespread faults that can still be counted against the node."""
        incidents = filter(None, (*self.closed_incidents, self.incident))
        failures = (cause for incident in incidents for cause in self.resumable_failures(incident, now))
        return {cause.code for cause in failures if cause.widespread}

    @property
    def is_distrusted(self) -> bool:
        """Whether the node is on probation or is a repeat offender."""
        return bool(self.probation_until or self.offender)

    @property
    def marked_parts(self) -> set[str]:
        """The parts that have alerts of their own, even while the node has no incident."""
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
