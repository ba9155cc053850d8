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
    incident: str  # its id
    own: tuple[Cause, ...]  # the `worsenings` that are this node's own
    shared: tuple[Cause, ...]  # the failures that many nodes have, which are one page for all of them
    entered: dict[State, Transition]  # the first entry into each state that may call someone for this node
    shared_codes: frozenset[str] = frozenset()  # the names of those pages, as `resume --fault` takes them

    @property
    def needs_human(self) -> bool:
        """Whether it has needed one. A test or a release that fails then calls nobody a second time."""
        return State.NEEDS_HUMAN in self.entered

    @property
    def only_shared(self) -> bool:
        return bool(self.shared) and not self.own


def attention_of(spec: GpuNodeSpec) -> Attention | None:
    """Returns None for a node with no open incident."""
    if (incident := spec.incident) is None:
        return None
    covered = [
        (m, cause) for cause in incident.failures for m in incident.shared if m.covers(cause.signature)
    ]
    shared, codes = tuple(cause for _, cause in covered), frozenset(mark.code for mark, _ in covered)
    # One failure of a GPU often has several codes, and not every node shows them all.
    # A fabric's fault reaches every GPU, so there it means nothing that two failures name the same one.
    related = [cause for mark, cause in covered if not mark.is_fabric_fault]
    own = tuple(
        cause
        for cause in worsenings(incident)
        if cause not in shared and not (related and _is_within(cause, related))
    )
    is_quiet = spec.ack is not None or (bool(shared) and not own)
    return Attention(incident.id, own, shared, {} if is_quiet else _entered(spec, incident), codes)


def worsenings(incident: Incident) -> list[Cause]:
    """Returns the incident's first failure, and each later one that has made it worse.

    That is a fault on another part or with a more drastic remedy, or the first failure that is
    permanent. Any other failed check only repeats what is known, as when an operator tests the node.
    The failures that are put down to an NVLink fabric are judged apart, so that they hide no other.
    """
    described = [cause for cause in incident.failures if cause.is_described] or incident.failures
    of_fabric = [cause for cause in described if incident.puts_down_to_fabric(cause)]
    others = [cause for cause in described if cause not in of_fabric]
    found = (*_worsenings_among(of_fabric, incident), *_worsenings_among(others, incident))
    return sorted(found, key=lambda cause: cause.noticed)


def _worsenings_among(described: Sequence[Cause], incident: Incident) -> list[Cause]:
    """Returns the first of these failures, and each later one that adds to those before it."""
    # Of the codes that come together, the most drastic one names the failure, by preference the Xid.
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
    """Says whether the other causes already name the parts that this one names."""
    if not cause.named_gpus:
        return any(not other.named_gpus and other.part == cause.part for other in others)
    named = [gpu for other in others for gpu in other.named_gpus]
    return all(any(same_gpu(gpu, other) for other in named) for gpu in cause.named_gpus)


def _entered(spec: GpuNodeSpec, incident: Incident) -> dict[State, Transition]:
    """Returns the incident's first entry into each state, unless an operator caused that entry."""
    changes = [Transition(at=spec.since, state=spec.state, reason=spec.reason, message=spec.message)]
    # The states that a shared fault led to were part of its page. They call nobody once that has ended.
    if not any(cause.widespread for cause in incident.failures):
        earlier = (change for change in spec.history if change.at >= incident.opened)
        changes = [*_entries_into_states(list(earlier)), *changes]
    entered: dict[State, Transition] = {}
    for change in changes:
        if change.state is not State.HEALTHY and not _is_operators_doing(change, incident):
            entered.setdefault(change.state, change)
    return entered


def _entries_into_states(changes: Sequence[Transition]) -> list[Transition]:
    """Keeps the real transitions. A note only repeats the state that the node is in."""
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
