"""The kind GpuMaintenance, and a node's record of one.

A GpuMaintenance is a manual hold, a maintenance window or rolling maintenance. Rolling maintenance takes a
few nodes out of service at a time. A node's time out of service is called its turn.
"""

from enum import StrEnum
from typing import Annotated

from pydantic import AwareDatetime, Field

from gpugate.api.record import Record, Time, to_datetime

KIND = "GpuMaintenance"
MAX_NODES = 1000
_OBSERVED_UID = "The uid of the GpuMaintenance for which the controller wrote this status."
NodeName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]


class MaintenanceSpec(Record):
    """Keeps nodes out of service. Delete the GpuMaintenance to end the maintenance."""

    nodes: tuple[NodeName, ...] | None = Field(
        None, min_length=1, max_length=MAX_NODES, description="The names of the nodes."
    )
    selector: dict[str, str] | None = Field(
        None,
        min_length=1,
        description="Selects the nodes by their labels, in place of spec.nodes. The nodes are chosen once, "
        "and again only if the selector is changed.",
    )
    skip: tuple[NodeName, ...] | None = Field(
        None,
        max_length=MAX_NODES,
        description="Nodes to leave out, such as one that has stopped rolling maintenance.",
    )
    reason: str = Field(
        max_length=200,
        pattern=r"\S",
        description="Why the nodes are held. gpugate status and gpugate why show it.",
    )
    requested_by: str = Field(
        "", max_length=100, description="Who asks for the maintenance. It is recorded in each node's history."
    )
    start: AwareDatetime | None = Field(
        None,
        description="When the maintenance window begins. The nodes stop taking new work earlier, by the Helm "
        "value maintenance.holdAhead. Without a start, this is a manual hold, which takes effect at once.",
    )
    end: AwareDatetime | None = Field(
        None,
        description="When the maintenance ends. Without an end, a maintenance window lasts until the node "
        "reboots or is released, and a manual hold lasts until the node is released.",
    )
    drain: bool = Field(False, description="Also evict the nodes' GPU pods, even in the mode block.")
    max_unavailable: int | None = Field(
        None,
        ge=1,
        le=MAX_NODES,
        description="Turns on rolling maintenance, which holds this many nodes at a time, idle ones first. "
        "A node is done when it has rebooted or been released, and has passed verification. No node begins "
        "its turn before spec.start, after spec.end, or while another node has failed verification.",
    )


class MaintenancePhase(StrEnum):
    WAITING = "Waiting"  # for its turn in rolling maintenance
    PLANNED = "Planned"  # the node is not yet held for it
    HELD = "Held"
    DRAINING = "Draining"
    DRAINED = "Drained"  # the node has its turn and no GPU pods, so the work on it can begin
    VERIFYING = "Verifying"  # the work of the node's turn is over, but the node is not back in service yet
    FAILED = "Failed"  # the node has not passed verification, which stops rolling maintenance
    DONE = "Done"
    IGNORED = "Ignored"  # gpugate does not know the node, or may not act on it


class NodeProgress(Record):
    """How far the maintenance of one node has come."""

    phase: MaintenancePhase = Field(
        description="The node's phase. Once it is Done, this maintenance no longer holds the node."
    )
    message: str = Field("", description="Explains the phase.")
    observed_uid: str = Field("", description=_OBSERVED_UID)
    observed_start: AwareDatetime | None = Field(
        None,
        description="The spec.start that the phase refers to. A new start plans the maintenance again.",
    )
    observed_end: AwareDatetime | None = Field(
        None,
        description="The spec.end, once it has passed. A new end then plans the maintenance again.",
    )


class Selection(Record):
    """The nodes that the selector has chosen."""

    observed_uid: str = Field(description=_OBSERVED_UID)
    selector: dict[str, str] = Field(description="The selector that chose the nodes.")
    nodes: tuple[str, ...] = Field(description="The names of the chosen nodes.")


class Turn(Record):
    """One node's time out of service in rolling maintenance."""

    began: AwareDatetime = Field(description="When the node was given its turn.")
    ended: AwareDatetime | None = Field(None, description="When the node was back in service.")


class RollPhase(StrEnum):
    WAITING = "Waiting"  # for its start, or for a pause to end
    ROLLING = "Rolling"
    STOPPED = "Stopped"  # an operator must step in
    COMPLETE = "Complete"
    EXPIRED = "Expired"  # `spec.end` came before every node had had its turn


class Roll(Record):
    """The progress of rolling maintenance."""

    observed_uid: str = Field(description=_OBSERVED_UID)
    phase: RollPhase = Field(
        description="The phase of the rolling maintenance. If it is Stopped, status.message says what to do."
    )
    done: str = Field(description="How many of the nodes are done, as in 2/6.")
    stopped_by: tuple[str, ...] = Field(
        (), description="The nodes that have stopped the rolling maintenance."
    )
    turns: dict[str, Turn] = Field(
        default_factory=dict,
        description="The turn of each node. A turn that has not ended counts towards maxUnavailable.",
    )


class MaintenanceStatus(Record):
    message: str = Field(
        "", description="The state of rolling maintenance, or what is wrong with the selector."
    )
    nodes: dict[str, NodeProgress] = Field(default_factory=dict, description="The progress of each node.")
    selection: Selection | None = None
    roll: Roll | None = None


class TurnOutcome(StrEnum):
    FAILED = "failed"  # changes to one of the other outcomes once the node is back in service
    PASSED = "passed"
    UNTESTED = "untested"  # an operator has returned the node to service by force


class Window(Record):
    """A GpuMaintenance, or maintenance that a cloud has announced, as a GpuNode's `spec` records it."""

    source: str  # the name of the GpuMaintenance, or the key of the cloud's mark on the Node
    uid: str = ""  # the GpuMaintenance's uid; empty for maintenance that a cloud announced
    note: str = ""  # who asked for it and why, as in "by alice: firmware"
    # When the maintenance begins; None for a manual hold, or if the time cannot be read.
    at: Time | None = None
    until: Time | None = None
    drain: bool = False  # evict the node's GPU pods, even in the mode `block`
    problem: str = ""  # why gpugate does nothing about this maintenance; empty if it acts on it
    boot_id: str = ""  # the node's boot id, while the maintenance is in effect
    # The maintenance is in effect (it has begun or soon will), so the node takes no new work.
    near: bool = False
    over: bool = False  # the maintenance has ended for this node, although its GpuMaintenance or mark remains
    # When the node's turn began. Only set in rolling maintenance, which sets neither `at` nor `until`.
    turn: Time | None = None
    outcome: TurnOutcome | None = None  # of the verification that follows the turn

    @property
    def by_operator(self) -> bool:
        return bool(self.uid)

    @property
    def is_manual_hold(self) -> bool:
        return self.by_operator and self.at is None

    def has_begun(self, now: float) -> bool:
        """Says whether someone may be working on the machine. `near` becomes true some time earlier."""
        return self.near and now >= (self.at or 0)

    def __str__(self) -> str:
        until = f" until {_words(self.until)}" if self.until else ""
        if self.turn:
            return f"held for its turn in rolling maintenance {self.note}"
        if self.is_manual_hold:
            return f"held{until} {self.note}"
        when = f"at {_words(self.at)}" if self.at else "at some time"
        text = f"maintenance is planned {when}{until} ({self.note or self.source})"
        return text + (f", but {self.problem}, so nothing is done about it" if self.problem else "")


def _words(seconds: float) -> str:
    return f"{to_datetime(seconds):%Y-%m-%dT%H:%M:%SZ}"
