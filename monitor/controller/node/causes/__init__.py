"""The kinds of cause. Each has a class in `gpugate/api/causes.py`, a module here, and an entry in `KINDS`.

A *cause* is one reason for a node to be out of service. Its *policy* says what the cause calls for now.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from gpugate.api.causes import Cause
from monitor.controller.cache.snapshot import Onset
from monitor.controller.node.causes.base import CauseKind, Policy, dated
from monitor.controller.node.causes.failed_check import FailedChecks
from monitor.controller.node.causes.fault import Faults
from monitor.controller.node.causes.lost_record import LostRecords
from monitor.controller.node.causes.maintenance import Maintenances
from monitor.controller.node.causes.new_node import NewNodes
from monitor.controller.node.causes.unresponsive import UnresponsiveNodes
from monitor.controller.node.facts import Facts

KINDS: tuple[CauseKind[Any], ...] = (
    Faults(),
    FailedChecks(),
    Maintenances(),
    NewNodes(),
    LostRecords(),
    UnresponsiveNodes(),
)
_BY_CLASS = {kind.stored: kind for kind in KINDS}


def kind_of(cause: Cause) -> CauseKind[Any]:
    return _BY_CLASS[type(cause)]


def observed(facts: Facts) -> list[Cause]:
    return [cause for kind in KINDS for cause in kind.observe(facts)]


def onsets_without_cause(facts: Facts) -> dict[str, Onset]:
    """Returns, by signature, what the circuit breaker counts on a node besides its incident's failures."""
    return {onset.signature: onset for kind in KINDS for onset in kind.onsets_without_cause(facts)}


def present(facts: Facts) -> tuple[Cause, ...]:
    """Returns the causes that can be observed on the node now, less those that an operator has waived."""
    found = (cause for cause in observed(facts) if cause.identity not in facts.spec.waived_causes)
    return tuple(cause if cause.noticed else dated(cause, facts.view, facts.now) for cause in found)


def policies_of(facts: Facts) -> list[Policy]:
    """Returns the policy of each cause that is present, and then of the incident's other causes."""
    now = present(facts)
    identities = {cause.identity for cause in now}
    stored = facts.spec.incident.causes if facts.spec.incident else ()
    past = (cause for cause in stored if cause.identity not in identities)
    return [
        *(kind_of(cause).policy(cause, facts, present=True) for cause in now),
        *(kind_of(cause).policy(cause, facts, present=False) for cause in past),
    ]


def merge(stored: Sequence[Cause], new: Iterable[Cause]) -> tuple[Cause, ...]:
    """Returns the stored causes with the new ones added. A cause seen again keeps its first evidence."""
    merged = {cause.identity: cause for cause in stored}
    for cause in new:
        merged.setdefault(cause.identity, cause)
    return tuple(
        cause
        for kind in KINDS
        for cause in kind.worth_keeping([cause for cause in merged.values() if kind_of(cause) is kind])
    )
