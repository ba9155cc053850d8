"""An incident: the time from a node's first cause until it is back in service.

A cause is one reason for the node to be out of service, such as a fault or a failed check.
"""

from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field, computed_field

from gpugate.api.causes import Cause, FailedCheck, Fault
from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.nvlink import DOMAIN_FAULT_PREFIX, may_come_from_fabric
from gpugate.api.record import REPAIR_KEY, Record, Time
from gpugate.api.result import same_gpu


def _is_repair(remedy: Remedy) -> Remedy:
    if remedy not in REPAIRS:
        raise ValueError(f"{remedy} is not a repair")
    return remedy


class Attempt(Record):
    """One attempt to repair the node. It is recorded before anything is done."""

    repair: Annotated[Remedy, AfterValidator(_is_repair), REPAIR_KEY]
    at: Time  # when the attempt was recorded
    # The name of the way to repair, such as `command` or `job`; see `monitor/controller/node/methods/`. Empty
    # in a record that an earlier release wrote.
    method: str = ""
    boot_id: str = ""  # the node's boot id before the repair
    gpus: tuple[str, ...] = ()  # the GPUs to reset; empty for all
    for_gpus: tuple[str, ...] = ()  # the GPUs that the repair is meant to fix; empty if a fault named no GPU
    # The key and `lastSeen` (by the agent's clock) of each finding that needed a repair when the attempt
    # began.
    seen: tuple[tuple[str, float], ...] = ()
    launched: bool = False  # the repair's Job or resource has been seen, so it is never created again
    called_off: bool = False  # cancelled before the launch, or before the platform began the repair
    # The attempt was called off, and gpugate withdrew its request or an operator released the node.
    exempt_from_cap: bool = False
    # Since when the request has waited for the platform to begin; None if it is not waiting.
    awaiting_take_up_since: Time | None = None
    taken_up_at: Time | None = None  # when the platform first began; the repair's time-out counts from then
    returned_at: Time | None = None  # when the node came back, if the platform was still working on it
    # The platform has taken so long that the node no longer uses a slot in the disruption budget.
    left_disruption_budget: bool = False
    worked: bool | None = None  # whether the repair fixed the faults; None until that is known

    @property
    def counts_towards_cap(self) -> bool:
        """Whether the attempt counts towards the cap on repairs.

        A launched attempt counts even if it was called off, because it may have reached the machine.
        """
        return not self.called_off or (self.launched and not self.exempt_from_cap)

    def concerns(self, cause: Cause) -> bool:
        """Says whether the attempt was meant for this cause's GPUs. Faults on other GPUs are separate."""
        if not (self.for_gpus and cause.named_gpus):
            return True
        return any(same_gpu(gpu, named) for gpu in self.for_gpus for named in cause.named_gpus)


class SharedFault(Record):
    """The node's part in a fault that several nodes have. No drain or repair is started for that fault."""

    signature: str  # condition/code
    pool: str = ""  # set if the fault is widespread in that pool only
    domain: str = ""  # the UUID of an NVLink domain, if the fault is widespread in that domain only
    # The circuit breaker has tripped, so this record stays until `gpugate resume --fault`.
    latched: bool = False
    resume_order: float = 0  # see `BaseCause.resume_order`
    lapsed: Time | None = None  # when the fault stopped being widespread; only set if `latched` is False

    @property
    def condition(self) -> str:
        return self.signature.rpartition("/")[0]

    @property
    def code(self) -> str:
        return self.signature.rpartition("/")[2]

    @property
    def is_fabric_fault(self) -> bool:
        """Whether it is the fault of an NVLink domain's fabric, which shows under many codes."""
        return self.code.startswith(DOMAIN_FAULT_PREFIX)

    def covers(self, signature: str) -> bool:
        """Says whether this shared fault explains the node's failures with this signature."""
        return may_come_from_fabric(signature) if self.is_fabric_fault else signature == self.signature


class Obstacle(StrEnum):
    """What gpugate has given up on. While a node has an obstacle, no new drain or repair starts."""

    DRAIN = "drain"  # a pod does not leave
    REPAIR = "repair"  # the repair cannot be launched, or pods keep returning
    TEST = "test"  # the checks give no answer
    REPORTS = "reports"  # a failure in a user's pod can be neither confirmed nor refuted
    UPGRADE = "upgrade"  # a driver upgrade does not end
    RELAPSES = "relapses"  # a transient fault keeps returning
    RECORD = "record"  # the repairs so far are not known


class Incident(Record):
    """The time from a node's first cause until it is back in service, with all that was done about it."""

    opened: Time
    closed: Time | None = None  # None while the incident is open, and if an older release closed it
    causes: tuple[Cause, ...] = Field(min_length=1)  # cleared ones included
    # When the fault was first seen, if a pause delayed the incident's opening.
    faulty_since: Time | None = None
    held_since: Time | None = None  # None while the node is not held
    left_maintenance: Time | None = None  # when the node last left the state Maintenance
    boot_id: str = ""
    driver_version: str = ""
    shared: tuple[SharedFault, ...] = ()
    # After `gpugate resume --fault`, a fault that many nodes had counts as this node's own.
    resumed: bool = False
    drain_began: Time | None = None
    # The GPUs whose pods the drain evicts; empty for the whole node.
    drain_gpus: tuple[str, ...] | None = None
    drains: int = 0  # how many drains have emptied the node since it was last verified
    attempts: tuple[Attempt, ...] = ()
    platform_marks: tuple[str, ...] = ()  # the cordon and the taints that came with a repair by the platform
    # Since when the node's conditions have been healthy; None while a fault has not cleared.
    healthy_since: Time | None = None
    # The identities of the failures that were known when the latest verification began.
    earlier_failures: tuple[str, ...] | None = None
    release_ordered: bool = False  # an operator has asked to release the node, so it is tested with no wait
    serviced: bool = False  # maintenance or other work on the node has begun, so its parts may come and go
    free_gpus: int | None = None  # how many GPUs were free when the checks last gave no verdict
    opted_out: bool = False  # gpugate may not act on the node, so a past failure stops no pod there
    passed: bool = False  # the incident has ended with a pass of gpugate's own checks
    # The remaining fields describe the node's present state, and each transition resets them.
    obstacle: Obstacle | None = None  # only in the state NeedsHuman
    # In the state Verifying: the node has just been repaired, so its old fault may still be reported.
    settling: bool = False
    evicting: bool = False  # a drain for maintenance is under way, and counts against the budgets
    # The drain for maintenance has taken too long, and has given up its slot in the budgets.
    overdue: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        """Names the incident in a GpuRequest."""
        return incident_id(self.opened)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def faults(self) -> tuple[Fault, ...]:
        """The causes that NodeConditions reported."""
        return tuple(cause for cause in self.causes if isinstance(cause, Fault))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def failed_check(self) -> FailedCheck | None:
        """The failed check that matters most: open before cleared, and confirmed before reported."""
        return min(self.checks, key=lambda check: (check.cleared is not None, check.is_report), default=None)

    @property
    def checks(self) -> list[FailedCheck]:
        return [cause for cause in self.causes if isinstance(cause, FailedCheck)]

    @property
    def reports(self) -> list[FailedCheck]:
        """The unconfirmed failures from users' pods that are still open."""
        return [check for check in self.checks if check.is_report and check.cleared is None]

    @property
    def confirmed(self) -> list[FailedCheck]:
        """The failures of gpugate's own checks that no later run has cleared."""
        return [check for check in self.checks if check.confirmed and check.cleared is None]

    @property
    def clearable(self) -> list[FailedCheck]:
        """The confirmed failures that a pass would clear."""
        return [check for check in self.confirmed if self.release_ordered or not check.needs_person]

    @property
    def failures(self) -> list[Cause]:
        """What the agent, another tool or gpugate's own check has found, whether or not it has cleared."""
        return [cause for cause in self.causes if cause.is_failure]

    @property
    def hardware_failures(self) -> list[Cause]:
        """The failures that count against the hardware.

        No failure counts during maintenance, when parts come and go. If one failure is widespread, none
        counts until an operator resumes that fault, because one problem can show under several codes. A fault
        of the NVLink fabric excuses only the failures that it explains.
        """
        counted = (cause for cause in self.causes if cause.counts_against_hardware)
        failures = [cause for cause in counted if not self.puts_down_to_fabric(cause)]
        is_excused = not self.resumed and any(cause.widespread for cause in failures)
        return [] if self.serviced or is_excused else failures

    def puts_down_to_fabric(self, cause: Cause) -> bool:
        """Says whether a fault of the node's NVLink domain explains this cause."""
        return any(mark.is_fabric_fault and mark.covers(cause.signature) for mark in self.shared)

    @property
    def waiting_since(self) -> float:
        """When the waits for a fault to clear began. The time in Maintenance does not count."""
        return max(self.held_since or 0, self.left_maintenance or 0)

    @property
    def needs_hold(self) -> bool:
        """Whether the node must be held. A new node need not be, as its unverified taint keeps work away."""
        return all(cause.needs_hold for cause in self.causes)

    @property
    def needs_proof(self) -> bool:
        """Whether the node must pass a test, and not only have healthy conditions again."""
        return any(cause.needs_proof for cause in self.causes)

    @property
    def only_reported(self) -> bool:
        """Whether all of its causes are unconfirmed failures from users' pods."""
        return all(cause.is_report for cause in self.causes)

    @property
    def has_own_trouble(self) -> bool:
        """Whether the incident has a cause other than unconfirmed failures and maintenance."""
        return not all(cause.is_report or cause.is_planned for cause in self.causes)

    @property
    def failed_at(self) -> float | None:
        """When the first failure was seen, if that differs from `opened`.

        It is earlier if a pause delayed the opening, and later if the incident opened as maintenance.
        """
        unplanned = min((cause.noticed for cause in self.causes if not cause.is_planned), default=0)
        opened_as_maintenance = self.failures and any(cause.noticed < unplanned for cause in self.causes)
        return self.faulty_since or (unplanned if opened_as_maintenance else None)

    @property
    def only_planned(self) -> bool:
        """Whether the node is out of service only for maintenance."""
        return all(cause.is_planned for cause in self.causes)

    @property
    def effective_attempts(self) -> tuple[Attempt, ...]:
        """The attempts that were not called off."""
        return tuple(attempt for attempt in self.attempts if not attempt.called_off)


def incident_id(opened: float) -> str:
    return str(round(opened * 1000))
