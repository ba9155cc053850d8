"""Works out whether an open incident needs a person. Alerts, pages in Slack and acknowledgements use this."""

from collections.abc import Sequence
from typing import NamedTuple

from gpugate.api.causes import Cause, Maintenance
from gpugate.api.findings import Remedy
from gpugate.api.gpunode import GpuNodeSpec, Transition
from gpugate.api.incident import Incident
from gpugate.api.names import State
from gpugate.api.result import same_gpu
from gpugate.api.transitions import Reason


class Attention(NamedTuple):
    """What alerts and pages need to know about one open incident."""

    incident: str  # the incident's id
    own: tuple[Cause, ...]  # the failures from `worsenings` that other nodes do not share
    shared: tuple[Cause, ...]  # the failures that many nodes have; one page covers all of those nodes
    # The first transition into each state; empty if nobody is to be paged for this node.
    entered: dict[State, Transition]
    shared_codes: frozenset[str] = frozenset()  # the shared faults' codes, as `resume --fault` takes them

    @property
    def needs_human(self) -> bool:
        """Whether the incident has ever entered NeedsHuman.

        This stays true, so a test or a release that fails later does not page anyone a second time.
        """
        return State.NEEDS_HUMAN in self.entered

    @property
    def only_shared(self) -> bool:
        return bool(self.shared) and not self.own


def attention_of(spec: GpuNodeSpec) -> Attention | None:
    """Returns what alerts need to know about the node's open incident, or None if there is none."""
    if (incident := spec.incident) is None:
        return None
    covered = [
        (m, cause) for cause in incident.failures for m in incident.shared if m.covers(cause.signature)
    ]
    shared, codes = tuple(cause for _, cause in covered), frozenset(mark.code for mark, _ in covered)
    # One failure of a GPU often has several codes, and not every node shows them all. So a failure on the
    # same GPU as a shared fault is not counted as the node's own. The exception is a fault of the NVLink
    # fabric: it reaches every GPU, so naming the same GPU proves nothing.
    related = [cause for mark, cause in covered if not mark.is_fabric_fault]
    own = tuple(
        cause
        for cause in worsenings(incident)
        if cause not in shared and not (related and _is_within(cause, related))
    )
    is_quiet = spec.ack is not None or (bool(shared) and not own)
    return Attention(incident.id, own, shared, {} if is_quiet else _entered(spec, incident), codes)


def worsenings(incident: Incident) -> list[Cause]:
    """Returns the incident's first failure, and each later failure that has made the incident worse.

    A later failure makes it worse if it is the first permanent failure, or a permanent fault on another part
    or with a more drastic remedy. Any other failed check only repeats what is known, as when an operator
    tests the node.

    Failures that are attributed to the NVLink fabric are judged separately, so that they hide no other
    failure.
    """
    described = [cause for cause in incident.failures if cause.is_described] or incident.failures
    of_fabric = [cause for cause in described if incident.puts_down_to_fabric(cause)]
    others = [cause for cause in described if cause not in of_fabric]
    found = (*_worsenings_among(of_fabric, incident), *_worsenings_among(others, incident))
    return sorted(found, key=lambda cause: cause.noticed)


def _worsenings_among(described: Sequence[Cause], incident: Incident) -> list[Cause]:
    """Returns the first of these failures, and each later failure that is worse than the earlier ones."""
    # When several codes are noticed at once, the most drastic code names the failure. The reverse sort by
    # signature makes an Xid win a tie.
    by_code = sorted(described, key=lambda cause: cause.signature, reverse=True)
    found: list[Cause] = []
    for cause in sorted(by_code, key=lambda cause: (cause.noticed, -cause.remedy.rank)):
        is_permanent = cause.remedy is not Remedy.WAIT
        if not found or (is_permanent and all(earlier.remedy is Remedy.WAIT for earlier in found)):
            found.append(cause)
        elif is_permanent and cause in incident.faults:
            is_more_drastic = all(cause.remedy.rank > earlier.remedy.rank for earlier in found)
            if is_more_drastic or not _is_within(cause, found):
                found.append(cause)
    return found


def _is_within(cause: Cause, others: Sequence[Cause]) -> bool:
    """Says whether `others` already name every part that `cause` names."""
    if not cause.named_gpus:
        return any(not other.named_gpus and other.part == cause.part for other in others)
    named = [gpu for other in others for gpu in other.named_gpus]
    return all(any(same_gpu(gpu, other) for other in named) for gpu in cause.named_gpus)


def _entered(spec: GpuNodeSpec, incident: Incident) -> dict[State, Transition]:
    """Returns the incident's first transition into each state, apart from those that an operator caused."""
    changes = [Transition(at=spec.since, state=spec.state, reason=spec.reason, message=spec.message)]
    # The page for a shared fault has covered the states that the fault led to. Those earlier states are left
    # out, so that they page nobody once the fault is no longer shared.
    if not any(cause.widespread for cause in incident.failures):
        earlier = (change for change in spec.history if change.at >= incident.opened)
        changes = [*_entries_into_states(list(earlier)), *changes]
    entered: dict[State, Transition] = {}
    for change in changes:
        if change.state is not State.HEALTHY and not _is_operators_doing(change, incident):
            entered.setdefault(change.state, change)
    return entered


def _entries_into_states(changes: Sequence[Transition]) -> list[Transition]:
    """Drops the notes from a history, and keeps the transitions. A note only repeats the current state."""
    return [change for change in changes if change.reason in set(Reason)]


def _is_operators_doing(change: Transition, incident: Incident) -> bool:
    """Says whether the node entered a state only because of maintenance, or of a hold on a known fault."""
    if all(cause.is_planned for cause in incident.causes if cause.noticed <= change.at):
        return change.state not in (State.NEEDS_HUMAN, State.MAINTENANCE)
    worst_since = max((cause.noticed for cause in worsenings(incident)), default=0)
    holds = (cause for cause in incident.causes if isinstance(cause, Maintenance) and cause.manual)
    return change.reason == Reason.AWAITS_RELEASE and any(
        worst_since < hold.noticed <= change.at for hold in holds
    )
