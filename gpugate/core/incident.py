"""A GpuNode's `spec`, which the controller owns, and the operator's orders. Times are epoch seconds."""

from typing import Literal

from pydantic import ValidationError

from gpugate.core.findings import Part, Remedy
from gpugate.core.names import State
from gpugate.core.record import Record
from gpugate.core.report import AgentOrders

HISTORY_LENGTH = 20


class Fault(Record):
    """A fault that a NodeCondition showed, with the evidence that its finding gave."""

    condition: str
    code: str
    message: str
    remedy: Remedy
    since: float
    key: str = ""  # the finding's; empty when the condition is all that is known
    part: Part = Part()
    evidence: str = ""


class FailedCheck(Record):
    """A check that failed. Until it is `confirmed` by gpugate's own pod, it is only a user's claim."""

    check: str
    code: str = ""
    message: str = ""
    remedy: Remedy = Remedy.NONE
    gpus: tuple[str, ...] = ()  # those that a pass must cover
    confirmed: bool = False
    since: float = 0  # when it first failed with this code
    repaired: bool = False  # since it failed, so only another run can tell whether it still does
    namespace: str = ""
    pod: str = ""
    pod_uid: str = ""
    workload: str = ""  # the uid of the pod's owner, or else its own

    @property
    def stands(self) -> bool:
        return self.confirmed and not self.repaired


class CheckRun(Record):
    """The latest run of gpugate's own check pod."""

    number: int
    gpus: int  # how many it asked for
    ended: float | None = None
    outcome: str = ""  # why it settled nothing


class Attempt(Record):
    """One rung of the repair ladder. It is recorded before anything is done."""

    rung: Remedy
    at: float
    boot_id: str = ""
    gpus: tuple[str, ...] = ()  # those to reset; empty for all
    launched: bool = False  # its Job or resource has been seen, and is never created again
    called_off: bool = False  # before it was launched


class Shared(Record):
    """The node's part in a fault that several nodes have."""

    signature: str  # condition/code
    lapsed: float | None = None  # when too few of them still had it


class Incident(Record):
    opened: float
    held_since: float | None = None  # None while the node is not tainted
    faults: tuple[Fault, ...] = ()  # all that were seen, cleared ones included
    failed_check: FailedCheck | None = None
    new_node: bool = False  # it registered with the unverified taint
    boot_id: str = ""
    driver_version: str = ""
    shared: Shared | None = None
    drain_began: float | None = None
    drains: int = 0  # that left no GPU pod behind, since the node was last verified
    attempts: tuple[Attempt, ...] = ()
    run: CheckRun | None = None
    sound_since: float | None = None  # None while a condition shows a fault, or has not yet cleared one
    settling: bool = False  # just repaired or rebooted: the old fault may still show
    stalled: bool = False  # a deadline was missed: nothing more is tried until something changes
    free_gpus: int | None = None  # how many were free when checks last gave no answer

    @property
    def made(self) -> tuple[Attempt, ...]:
        return tuple(attempt for attempt in self.attempts if not attempt.called_off)


class Transition(Record):
    at: float
    state: State
    reason: str  # CamelCase, and the reason of the Event too
    message: str


class Strike(Record):
    """A failure in a user's pod that gpugate's own pod did not confirm."""

    at: float
    namespace: str
    workload: str
    answered: bool  # the node passed; otherwise it could not be tested


class Waiver(Record):
    """A condition that an operator released the node in spite of."""

    condition: str
    since: float  # its lastTransitionTime: the waiver ends when the condition next changes


class Lifecycle(AgentOrders):
    v: Literal[1] = 1
    state: State = State.HEALTHY
    since: float = 0  # deadlines count from here, so it moves on by the time spent frozen
    reason: str = ""
    message: str = ""
    waiting_for: str = ""  # what stands between the node and its next state, in words
    frozen_at: float | None = None  # by a pause or a driver upgrade
    incident: Incident | None = None
    last_incident: Incident | None = None
    history: tuple[Transition, ...] = ()  # oldest first
    repairs: tuple[Attempt, ...] = ()  # of earlier incidents
    recoveries: tuple[float, ...] = ()
    strikes: tuple[Strike, ...] = ()
    seen_pods: tuple[str, ...] = ()  # uids of pods whose failed check has been dealt with
    waivers: tuple[Waiver, ...] = ()
    released: float | None = None  # the `at` of the last release that was carried out
    admit: bool = False  # the unverified taint is to be removed


class Order(Record):
    """A release, pause or resume, as an operator's command stores it."""

    v: Literal[1] = 1
    at: float = 0
    by: str = "unknown"
    reason: str = ""

    @classmethod
    def decode(cls, text: str | None) -> "Order | None":
        """An order that was written by hand, as in `gpugate.io/pause=true`, counts too."""
        if text is None:
            return None
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return cls(reason=text[:200])

    def __str__(self) -> str:
        return f"by {self.by}" + (f": {self.reason}" if self.reason else "")
