"""A GpuHistory: what has happened on the nodes of one name, and to the GPUs that those nodes have had.

A GpuHistory has no owner reference, so it outlives the Node. It has a label for each GPU, so a label selector
finds every history in which that GPU appears. An episode is the stored summary of one incident.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, ValidationError

from gpugate.api import names
from gpugate.api.causes import Cause
from gpugate.api.findings import Remedy
from gpugate.api.record import REPAIR_KEY, Editable, Json, Record, Time

VERSION = 1
PART_LABEL = f"gpu.{names.GROUP}/"  # the prefix of each GPU's label
DELETED = "Deleted"  # the state of the entry that ends an incident because its Node is gone
MAX_EPISODES = 30
# An autoscaler makes new names without end, so only this many histories of departed nodes are kept.
MAX_DEPARTED = 10_000
_PART_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{3,61}[A-Za-z0-9]")


def is_part_name(text: str) -> bool:
    """Says whether a UUID or serial number is valid in a label. A serial of zeros means "none"."""
    return _PART_NAME.fullmatch(text) is not None and bool(text.strip("0"))


class Span(NamedTuple):
    """The start and the end of a hardware incident."""

    began: float
    ended: float  # infinite while the incident is open
    node: str = ""
    gpus: tuple[str, ...] = ()  # the UUIDs of the GPUs at fault; empty if some other part was at fault


class Entry(Record):
    """One event in a node's life, such as a change of state. Each entry becomes a notification."""

    n: int  # the entry's number, which is part of a notification's id
    at: Time
    state: str
    reason: str
    message: str
    planned: bool | None = None  # True if the node was out of service only for maintenance

    @property
    def in_incident(self) -> bool:
        return self.state not in (names.State.HEALTHY, DELETED)


class Stay(Editable):
    """The time during which a GPU was installed in the node."""

    uuid: str
    serial: str = ""
    since: Time
    until: Time | None = None  # None while the GPU is still installed

    @property
    def name(self) -> str:
        return self.serial or self.uuid


class Tenure(Record):
    """A node's time in the fleet: from the creation of one GpuNode until its deletion."""

    since: Time
    until: Time
    gpus: int
    model: str = ""


class Nature(StrEnum):
    """The category of an incident."""

    HARDWARE = "hardware"
    WIDESPREAD = "widespread"  # many nodes had the fault at once
    PLANNED = "planned"  # maintenance, or a manual hold
    OTHER = "other"  # an unconfirmed failure, a new node, a process that was left behind


class PastFault(Record):
    at: Time
    condition: str
    code: str
    message: str
    evidence: str = ""
    gpus: tuple[str, ...] = ()
    pci: str = ""
    remedy: Remedy | None = None  # None in a record that an older release wrote
    resume_order: float = 0  # see `BaseCause.resume_order`


class PastRepair(Record):
    at: Time
    repair: Annotated[Remedy, REPAIR_KEY]
    worked: bool | None = None  # whether the repair fixed the faults; None until that is known
    gpus: tuple[str, ...] = ()  # the GPUs that the repair was meant to fix; empty if they are not known


class Service(StrEnum):
    """Whether a node that has an incident takes new work."""

    NOT_HELD = "notHeld"  # the node takes new work, because of the mode, an opt-out or a full budget
    HELD = "held"
    MAINTENANCE = "maintenance"  # the node is held, but has no active fault


class Phase(Record):
    """A part of an incident. It lasts until the next one begins."""

    at: Time  # when the phase began
    service: Service


class Hit(Record):
    """A workload that had a faulty part, or that a drain moved. It is never shown to a vendor."""

    at: Time
    namespace: str
    workload: str  # the top-level owner of the pod, as in `Job/train`, or else the pod
    drained: bool | None = None  # True if a drain moved the workload although its own parts were healthy


class Episode(Record):
    """One incident, as the node's history remembers it."""

    opened: Time
    closed: Time | None = None  # None while the incident is open
    held_since: Time | None = None
    nature: Nature
    model: str = ""
    gpus: int = 0  # how many GPUs the node had
    driver: str = ""
    pool: str = ""
    faults: tuple[PastFault, ...] = ()
    repairs: tuple[PastRepair, ...] = ()
    drained_at: Time | None = None  # when the incident's latest drain began
    # When the first fault was seen, if that differs from `opened`. The incident then opened earlier, as
    # maintenance, or later, because of a pause.
    failed_at: Time | None = None
    # Set if the incident's GpuNode was lost: when the new GpuNode that continued the incident was created.
    reopened: Time | None = None
    node_deleted: bool | None = None  # True if the incident ended because the Node was deleted
    phases: tuple[Phase, ...] = ()  # oldest first; empty in a record that an older release wrote
    hits: tuple[Hit, ...] = ()

    @property
    def began(self) -> float:
        """When the trouble began. Maintenance that came before a fault is not part of it."""
        return self.failed_at or self.opened

    @property
    def start(self) -> float:
        """When the incident opened, or when its fault was seen if a pause delayed the opening."""
        return min(self.opened, self.began)

    @property
    def known_phases(self) -> tuple[Phase, ...]:
        """The incident's phases.

        An older release stored no phases. For its records, only the start of the last hold is known.
        """
        if self.phases:
            return self.phases
        opening = Phase(at=self.opened, service=Service.NOT_HELD)
        if self.held_since is None:
            return (opening,)
        return opening, Phase(at=max(self.opened, self.held_since), service=Service.HELD)

    @property
    def workloads_with_a_fault(self) -> list[str]:
        """The workloads that had a faulty part, each as `team/job/train`."""
        named = ((hit.namespace, *hit.workload.partition("/")) for hit in self.hits if not hit.drained)
        return sorted({f"{namespace}/{kind.lower()}/{name}" for namespace, kind, _, name in named})

    def span(self, node: str) -> Span:
        """Returns the incident's times and its faulty GPUs. It lists no GPU if any fault names none."""
        named = all(fault.gpus for fault in self.faults)
        gpus = {gpu for fault in self.faults for gpu in fault.gpus if named}
        return Span(self.began, self.closed or float("inf"), node, tuple(sorted(gpus)))

    def about(self, gpus: Collection[str]) -> "Episode":
        """Returns the incident without the faults and repairs that concern only other GPUs.

        A repair that names no GPU is kept if it came after the first of the remaining faults.
        """
        wanted = set(gpus)
        faults = tuple(fault for fault in self.faults if not fault.gpus or wanted.intersection(fault.gpus))
        if len(faults) == len(self.faults):
            return self
        first = min((fault.at for fault in faults), default=self.opened)
        repairs = tuple(
            repair
            for repair in self.repairs
            if wanted.intersection(repair.gpus) or (not repair.gpus and repair.at >= first)
        )
        return self.replace(opened=first, failed_at=None, faults=faults, repairs=repairs)


class PastRun(Record):
    """The verdict and the speeds of one of gpugate's tests."""

    at: Time
    level: str
    verdict: str
    untested: tuple[int, ...] = ()  # the indices of the GPUs that the test left out
    # By GPU UUID or adapter name, and then by metric.
    speeds: dict[str, dict[str, float]] = Field(default_factory=dict)


class GpuFault(Record):
    """The latest news that one node has of a GPU with a permanent fault."""

    uuid: str
    at: Time
    failure: Cause | None = None  # None once the fault has cleared


class Paged(Record):
    """What a Slack receiver has been told of a node's open incident."""

    incident: str  # the incident's id
    # The states for which a page was sent; empty if the node has had no page of its own.
    states: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()  # the identities of the causes that those pages named
    shared: tuple[str, ...] = ()  # the codes of the shared faults whose page covers this node


class History(Editable):
    """What has happened on the nodes of one name. It outlives the Node."""

    v: Literal[1] = 1
    model: str = ""
    digest: int = 0  # a checksum of what was last copied from the GpuNode
    through: Time = 0  # the time of the last transition that was copied
    stays: tuple[Stay, ...] = ()
    entries: tuple[Entry, ...] = ()  # this list and the following ones are oldest first
    episodes: tuple[Episode, ...] = ()
    runs: tuple[PastRun, ...] = ()
    gpu_faults: tuple[GpuFault, ...] = ()
    tenures: tuple[Tenure, ...] = ()  # only those that have ended
    label_sums: str = ""  # the CRC-32 of each of the Node's last labels, as `key=value`, joined in hex
    dropped_until: Time | None = None  # incidents or tenures up to this time were dropped for lack of room
    last: int = 0  # the number of the latest entry
    # By receiver, the number of the last entry that was sent to it.
    delivered: dict[str, int] = Field(default_factory=dict)
    paged: dict[str, Paged] = Field(default_factory=dict)  # by receiver

    @property
    def ends_in_incident(self) -> bool:
        """Whether the node was still in an incident at the latest entry."""
        return bool(self.entries) and self.entries[-1].in_incident

    def spans(self, node: str) -> list[Span]:
        return [episode.span(node) for episode in self.episodes if episode.nature is Nature.HARDWARE]


def is_newer(obj: Json) -> bool:
    """Says whether a later release wrote this GpuHistory, which must then not be overwritten."""
    version = obj.get("spec", {}).get("v")
    return isinstance(version, int) and version > VERSION


def open_history(obj: Json) -> tuple[History, bool]:
    """Returns as much of a GpuHistory as can be read, and whether that is all of it."""
    spec = obj.get("spec", {})
    with suppress(ValidationError):
        return History.model_validate(spec), True
    kept: Json = {}
    for key, value in spec.items():
        if isinstance(value, list):
            value = [item for item in value if _is_valid(key, [item])]
        if _is_valid(key, value):
            kept[key] = value
    history = History.model_validate(kept)
    history.last = max([history.last, *(entry.n for entry in history.entries)])
    return history, False


def _is_valid(key: str, value: Any) -> bool:
    try:
        History.model_validate({key: value})
    except ValidationError:
        return False
    return True
