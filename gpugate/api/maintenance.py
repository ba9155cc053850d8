"""The kind GpuMaintenance, which is an operator's hold, window or roll, and a node's record of one."""

from enum import StrEnum
from typing import Annotated

from pydantic import AwareDatetime, Field

from gpugate.api.record import Record, Time, to_datetime

KIND = "GpuMaintenance"
MAX_NODES = 1000
NodeName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]


class MaintenanceSpec(Record):
    """Keeps nodes out of service. Deleting the GpuMaintenance ends that."""

    nodes: tuple[NodeName, ...] | None = Field(
        None, min_length=1, max_length=MAX_NODES, description="The names of the nodes."
    )
    selector: dict[str, str] | None = Field(
        None,
        min_length=1,
        description="In place of nodes: the labels that the nodes have. The nodes are chosen once, and "
        "again only if the selector is changed.",
    )
    skip: tuple[NodeName, ...] | None = Field(
        None, max_length=MAX_NODES, description="Nodes to leave out, such as one that has stopped a roll."
    )
    reason: str = Field(max_length=200, pattern=r"\S", description="Why, for whoever finds a node held.")
    requested_by: str = Field("", max_length=100, description="Who asks for it, for the nodes' history.")
    start: AwareDatetime | None = Field(
        None,
        description="When the window begins. The nodes take no new work from maintenance.holdAhead before "
        "then. Without a start, this is a manual hold, which is in effect at once.",
    )
    end: AwareDatetime | None = Field(
        None,
        description="When it ends. Without an end, a window lasts until the node reboots or is released, "
        "and a manual hold until the node is released.",
    )
    drain: bool = Field(False, description="Also evict the nodes' GPU pods, even in the mode block.")
    max_unavailable: int | None = Field(
        None,
        ge=1,
        le=MAX_NODES,
        description="Makes it a roll, which holds this many nodes at a time, idle ones first. A node is done "
        "when it has rebooted or been released, and has passed verification. No node begins before start, "
        "after end, or while another has failed.",
    )


class MaintenancePhase(StrEnum):
    WAITING = "Waiting"  # for its turn in a roll
    PLANNED = "Planned"  # the node is not yet held for it
    HELD = "Held"
    DRAINING = "Draining"
    DRAINED = "Drained"  # it has its turn in a roll and no GPU pods, so the work on it can begin
    VERIFYING = "Verifying"  # the work of its turn is over, but it is not back in service yet
    FAILED = "Failed"  # it has not passed verification, which stops the roll
    DONE = "Done"
    IGNORED = "Ignored"  # gpugate does not know the node, or may not act on it


class NodeProgress(Record):
    """How far the maintenance of one node has come."""

    phase: MaintenancePhase = Field(description="Once this is Done, the node is no longer held for it.")
    message: str = Field("", description="The same in words.")
    observed_uid: str = Field("", description="The uid of the GpuMaintenance that this is about.")
    observed_start: AwareDatetime | None = Field(
        None, description="The start that this is about. Changing spec.start plans the maintenance again."
    )
    observed_end: AwareDatetime | None = Field(
        None, description="The end that has passed, if one has. Changing spec.end then plans it again too."
    )


class Selection(Record):
    """The nodes that the selector has chosen."""

    observed_uid: str = Field(description="The uid of the GpuMaintenance that this is about.")
    selector: dict[str, str] = Field(description="The selector that chose them.")
    nodes: tuple[str, ...] = Field(description="Their names.")


class Turn(Record):
    """One node's time out of service in a roll."""

    began: AwareDatetime = Field(description="When the node was given its turn.")
    ended: AwareDatetime | None = Field(None, description="When the node was back in service.")


class RollPhase(StrEnum):
    WAITING = "Waiting"  # for its start, or for a pause to end
    ROLLING = "Rolling"
    STOPPED = "Stopped"  # it needs an operator
    COMPLETE = "Complete"
    EXPIRED = "Expired"  # its end came before every node had had its turn


class Roll(Record):
    """How far a roll has come."""

    observed_uid: str = Field(description="The uid of the GpuMaintenance that this is about.")
    phase: RollPhase = Field(description="Stopped needs an operator, and status.message says what for.")
    done: str = Field(description="How many of the nodes are done, as in 2/6.")
    stopped_by: tuple[str, ...] = Field((), description="The nodes that keep a stopped roll from going on.")
    turns: dict[str, Turn] = Field(
        default_factory=dict, description="By node. Each turn that has not ended counts for maxUnavailable."
    )


class MaintenanceStatus(Record):
    message: str = Field("", description="How a roll stands, or what is wrong with the selector.")
    nodes: dict[str, NodeProgress] = Field(default_factory=dict, description="The progress of each node.")
    selection: Selection | None = None
    roll: Roll | None = None


class TurnOutcome(StrEnum):
    FAILED = "failed"  # this one gives way to another once the node is back in service
    PASSED = "passed"
    UNTESTED = "untested"  # an operator has returned it to service by force


class Window(Record):
    """A GpuMaintenance, or maintenance that a cloud has announced, as a GpuNode's `spec` records it."""

    source: str  # the name of the GpuMaintenance, or the key of the cloud's mark on the Node
    uid: str = ""  # of the GpuMaintenance; empty for a cloud's
    note: str = ""  # who asked for it and why, as in "by alice: firmware"
    at: Time | None = None  # when it begins; None for a manual hold, or if its time cannot be read
    until: Time | None = None
    drain: bool = False  # whatever the mode
    problem: str = ""  # why nothing is done about it
    boot_id: str = ""  # the node's, for as long as it is in effect
    near: bool = False  # it is in effect, so the node takes no new work
    over: bool = False  # it has ended for this node, although its object or its mark is still there
    turn: Time | None = None  # in a roll: when the node's turn began. It has no `at` and no `until` then
    outcome: TurnOutcome | None = None  # of the verification that follows the turn

    @property
    def by_operator(self) -> bool:
        return bool(self.uid)

    @property
    def is_manual_hold(self) -> bool:
        return self.by_operator and self.at is None

    def has_begun(self, now: float) -> bool:
        """Says whether someone may be working on the machine. A window is in effect some time before that."""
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
