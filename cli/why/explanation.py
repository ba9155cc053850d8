"""Defines the answer of `gpugate why`, and builds its timeline.

These records are also the command's JSON output, so keys may only be added.
"""

from collections.abc import Iterable
from typing import Literal

from gpugate.api.findings import Verdict
from gpugate.api.history import Hit
from gpugate.api.record import Json, Record
from gpugate.kube.events import epoch

MAX_TIMELINE_ENTRIES = 20
_DUPLICATE_WITHIN = 2  # seconds


class ShownFinding(Record):
    """One line under "Findings": something that is faulty, is unknown, or was found healthy."""

    verdict: Verdict
    text: str
    evidence: tuple[str, ...] = ()
    note: bool = False  # worth knowing, but neither a fault nor a gap in what gpugate knows


class TimelineEntry(Record):
    """One line under "Timeline"."""

    at: float  # epoch seconds
    reason: str
    message: str


class Advice(Record):
    """One step under "What you can do", with the command that takes the step if there is one."""

    text: str
    command: str = ""


class Blame(Record):
    """The cause of a workload's latest failure."""

    cause: Literal["hardware", "application", "eviction", "notice", "noFault", "unknown"]
    text: str
    # These three identify the pod that failed first, if it is still known.
    pod: str | None = None
    node: str | None = None
    rank: int | None = None  # the pod's rank in its distributed job


class Waiting(Record):
    """What a node waits for before its next state, as the controller has recorded it."""

    what: str  # a value of `Wait`
    text: str  # the same, in words
    ends: float | None = None  # when the wait ends at the latest, in epoch seconds
    cause: str = ""  # why the wait lasts as long as it does
    deadline: float | None = None  # for leaving the present state, in epoch seconds
    on_deadline: str = ""  # in words, what happens at the deadline


class NodePod(Record):
    """A pod on a node that has an incident or a fault."""

    namespace: str
    name: str
    workload: str = ""  # as in `Job/train`; empty for a pod with no owner
    gpus: tuple[int, ...] | None = None  # their indices, where the agent has reported them
    has_fault: bool | None = None  # whether a present fault affects its devices; None if unknown
    blocks_drain: str | None = None  # a value of `Delay`, which says why the drain waits for the pod
    until: float | None = None  # when the pod is evicted; for a terminating pod, when it counts as hung
    disruption_budgets: tuple[str, ...] = ()  # the PodDisruptionBudgets that refuse its eviction
    text: str


class Hits(Record):
    """The workloads that an incident has affected, according to the history. Their pods may be gone."""

    opened: float  # when the incident opened, in epoch seconds
    closed: float | None = None  # None while the incident is open
    workloads: tuple[Hit, ...]


class Explanation(Record):
    """All that `gpugate why` says about its subject."""

    v: Literal[1] = 1
    subject: str  # kind/name
    verdict: Verdict
    summary: str
    failure: Blame | None = None
    findings: tuple[ShownFinding, ...] = ()
    timeline: tuple[TimelineEntry, ...] = ()  # oldest first
    next: tuple[str, ...] = ()  # the lines under "What happens next"
    advice: tuple[Advice, ...] = ()
    # The rest is set only for a node or a GPU.
    wait: Waiting | None = None
    pods: tuple[NodePod, ...] | None = None
    hits: Hits | None = None


def event_time(event: Json) -> float:
    """Returns when an Event last occurred, in epoch seconds."""
    return epoch(
        event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    )


def entries_from_events(events: Iterable[Json]) -> list[TimelineEntry]:
    """Turns Events into timeline entries, in the order in which the API server stored them.

    An Event's own time has whole seconds only, which is too coarse to sort by.
    """
    stored = sorted(events, key=lambda event: event.get("metadata", {}).get("resourceVersion", "").zfill(20))
    return [
        TimelineEntry(at=event_time(event), reason=event.get("reason", ""), message=event.get("message", ""))
        for event in stored
    ]


def build_timeline(*entries: TimelineEntry) -> tuple[TimelineEntry, ...]:
    """Returns the newest entries in order of time, without duplicates.

    Duplicates arise because a pod and its owner get the same Event, perhaps a second apart.
    """
    kept: list[TimelineEntry] = []
    for entry in sorted(entries, key=lambda entry: entry.at):
        recent = (other for other in kept[-MAX_TIMELINE_ENTRIES:] if entry.at - other.at <= _DUPLICATE_WITHIN)
        if all((other.reason, other.message) != (entry.reason, entry.message) for other in recent):
            kept.append(entry)
    return tuple(kept[-MAX_TIMELINE_ENTRIES:])
