"""The interface of a kind of cause. The state machine knows a cause only through this interface.

A *cause* is one reason for a node to be out of service. Its *policy* says what the cause calls for now.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, TypeVar

from gpugate.api.causes import BaseCause, Cause
from gpugate.api.checks import Level
from gpugate.api.findings import REPAIRS, Remedy
from gpugate.api.names import NOT_IDLE, Mode
from gpugate.api.transitions import Reason, Wait
from gpugate.hardware.codes import UNLIKE_PEERS, is_hold_only
from monitor.controller.cache.snapshot import NodeSnapshot, Onset, Pod
from monitor.controller.node.breaker import last_resume_time
from monitor.controller.node.facts import Facts
from monitor.controller.node.gpus import devices_of, gpus_named, has_any

C = TypeVar("C", bound=BaseCause)

MAX_CAUSES = 16  # of one kind in one incident


class Urgency(IntEnum):
    """Which limits a cause's hold may override."""

    WITHIN_BUDGET = 0
    BEYOND_BUDGET = 1
    EVEN_IF_PAUSED = 2  # a pause stops gpugate's own steps, not an operator's


@dataclass(frozen=True, kw_only=True)
class Proof:
    """What gpugate's own checks must cover before the node returns to service. See `release.py`."""

    gpus: tuple[str, ...] = ()
    whole_node: bool = False  # every GPU, and the adapters
    adapters: bool = False
    level: Level = Level.DEEP
    unless_full: bool = False  # the test is skipped while jobs have all of the GPUs
    no_fault_known: bool = False  # only this very type's baselines count, and not those under earlier drivers

    @classmethod
    def of(cls, cause: BaseCause) -> "Proof":
        """Returns a proof that covers the parts at fault, or all parts if the cause names none."""
        return cls(
            gpus=cause.named_gpus,
            whole_node=cause.concerns_all_gpus,
            adapters=cause.concerns_adapters,
        )


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What one cause calls for now. The defaults call for nothing. In the comments, "it" is the cause."""

    cause: Cause
    # The hold.
    active: bool = False  # it keeps the node out of service now
    urgency: Urgency = Urgency.WITHIN_BUDGET
    reason: Reason | None = None  # the reason for the transition that it causes; None for the usual reason
    expects_restart: bool = False  # a repair or a reboot is likely, which restarts the GPU stack's pods
    # The circuit breaker.
    may_be_shared: bool = False  # it may lie outside the node, as in a switch
    may_be_symptom: bool = False  # any fault that the node shares with others would explain it
    # Pods. These fields count only while the cause is active.
    drain_at: float = math.inf  # when its drain is due; infinite for never
    drain_waits_for: Wait = Wait.OTHER_NODES  # why the drain for a permanent problem is not due yet
    jobs_awaited_since: float = math.inf  # if finite, `drain.waitTimeout` counts from this earlier time
    evict_by: float = math.inf  # no annotation delays an eviction beyond this time
    evicts_unstarted: bool = False  # pods that have not started are evicted at once, with no drain
    harms_jobs: bool = False  # the pods that it affects are notified
    # Repairs.
    repair: Remedy | None = None  # the mildest repair that may fix it, while it is active
    forbids_repair: str = ""  # if set, why the node gets no repair, even for other causes
    why_no_repair: str = ""  # says why `repair` is None, where a setting could change that
    postpones_repair: bool = False  # repairs for other causes wait until it has ended
    needs_outside_repair: bool = False  # nothing can run on the node, and no pod on it can end
    # The release.
    unobservable: bool = False  # it is not active, but nothing can see whether it has gone
    proof: Proof | None = None  # what a test must cover; None if it needs no test
    only_a_test_clears: bool = False  # only a test can tell that it has gone
    retest: bool = False  # while it is active, a run now and then may show that it has cleared
    needs_operator: bool = False  # only `gpugate release` ends it

    @property
    def is_observed(self) -> bool:
        """Whether the cause is a problem that is present now, and whose end can be seen without a test."""
        return self.active and not (self.only_a_test_clears or self.cause.is_planned)

    @property
    def may_be_present(self) -> bool:
        return self.is_observed or self.unobservable


class CauseKind(ABC, Generic[C]):
    """The behaviour of one class in `gpugate.api.causes`. Add each new kind to `KINDS`."""

    stored: type[C]  # the class that the record stores
    # A forced release waives a cause for as long as `observe` keeps returning the cause. A kind that handles
    # waivers in its own way sets this to True.
    has_own_waivers = False

    def observe(self, facts: Facts) -> Iterable[C]:
        """Returns the causes of this kind that are present now. New ones are added to the incident."""
        return ()

    @abstractmethod
    def policy(self, cause: C, facts: Facts, *, present: bool) -> Policy:
        """Returns what a cause calls for. `present` is True if `observe` has just returned the cause."""

    def onsets_without_cause(self, facts: Facts) -> Iterable[Onset]:
        """Returns the onsets that the circuit breaker should count even if the node has no such cause."""
        return ()

    def worth_keeping(self, causes: list[C]) -> list[C]:
        """Given an incident's causes of this kind, oldest first, returns those that the record keeps."""
        return causes[:MAX_CAUSES]

    def inherit(self, cause: C) -> C:
        """Returns the cause in the form in which another record takes it over, along with its GPU."""
        return cause

    def touches(self, cause: C, pod: Pod, facts: Facts) -> bool | None:
        """Says whether an active cause has reached a GPU pod's devices. None where that is not known."""
        return not pod.finished and has_its_parts(cause, pod, facts)


def has_its_parts(cause: BaseCause, pod: Pod, facts: Facts) -> bool | None:
    """Says whether a pod has the faulty parts, or None if that is not known.

    If the cause names no part, every pod counts, except a pod that is known to have no GPU.
    """
    user, gpus = devices_of(facts.view, pod), gpus_named(facts.view, cause)
    if cause.concerns_adapters:
        address = cause.part.pci
        return address in user.adapters if address and user and user.adapters else bool(pod.rdma)
    return has_any(facts.view, pod, gpus) if gpus or (user and not user.gpus) else True


def dated(cause: C, view: NodeSnapshot, now: float) -> C:
    """Returns a cause that was just observed, with the time of its first sighting in this incident."""
    known = view.spec.incident.causes if view.spec.incident else ()
    first = next((other for other in known if other.signature == cause.signature), None)
    if first:
        return cause.replace(noticed=first.noticed, resume_order=first.resume_order)
    return cause.replace(noticed=now, resume_order=last_resume_time(view.resumed, cause.code))


def is_listed(cause: BaseCause, names: Collection[str]) -> bool:
    """Says whether a setting names the cause by its condition, its code, or both."""
    return any(name in names for name in (cause.condition, cause.code, cause.signature))


def harms_jobs(cause: BaseCause) -> bool:
    """Says whether a failure can harm the jobs that are running."""
    return cause.code not in UNLIKE_PEERS and (cause.code, cause.remedy) != (NOT_IDLE, Remedy.WAIT)


def waiting_since(cause: BaseCause, facts: Facts) -> float:
    """Returns since when the node has been held with this cause."""
    return max(facts.spec.incident.waiting_since if facts.spec.incident else 0, cause.noticed)


def usual_drain_time(cause: BaseCause, facts: Facts, *, shared_since: float | None = None) -> float:
    """Returns when a failure gets its node drained, or infinity for never.

    Pass `shared_since` for a failure that other nodes may share. Its drain is then delayed from that time, so
    that the circuit breaker can trip first.
    """
    start, settings = waiting_since(cause, facts), facts.settings
    if not facts.mode.allows(Mode.DRAIN) or not harms_jobs(cause) or is_hold_only(cause.code, cause.remedy):
        return math.inf
    if cause.remedy is Remedy.WAIT:
        return start + settings.drain.evict_after
    return start if shared_since is None else shared_since + settings.quarantine.correlation.delay


def usual_repair(cause: BaseCause, facts: Facts) -> Remedy | None:
    """Returns the repair that a failure's remedy names, unless the site forbids it or it is of no use."""
    if cause.remedy not in REPAIRS or is_listed(cause, facts.settings.repair.never):
        return None
    # No reset or reboot fixes a GPU that is to be returned to its vendor, whatever else it shows.
    gpus = set(gpus_named(facts.view, cause))
    to_be_returned = bool(gpus) and gpus <= {candidate.gpu for candidate in facts.spec.rma}
    return None if to_be_returned and cause.remedy is not Remedy.REPLACE else cause.remedy
