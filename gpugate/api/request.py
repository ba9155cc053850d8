"""The kind GpuRequest: one release, verification or acknowledgement, with its own answer."""

from enum import StrEnum
from typing import Annotated

from pydantic import AwareDatetime, Field

from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.maintenance import NodeName
from gpugate.api.record import Record, Time
from gpugate.api.runs import LastTest

KIND = "GpuRequest"


class RequestAction(StrEnum):
    RELEASE = "release"
    VERIFY = "verify"
    ACKNOWLEDGE = "acknowledge"


class SeenFault(Record):
    """A fault that the operator knew of when they made the request."""

    name: str = Field(
        min_length=1,
        max_length=512,
        description="The fault's name. A request that leaves one out is refused, with the missing name.",
    )
    last_seen: float | None = Field(
        None,
        description="When the fault had last occurred, in epoch seconds. A later occurrence is not covered.",
    )


class PeerGroup(Record):
    """Nodes that test the network between each other."""

    name: str = Field(
        pattern=r"^[a-z0-9][a-z0-9.-]{0,62}$",
        description="The group's name, which is the same in each node's request.",
    )
    size: int = Field(ge=2, le=10_000, description="How many nodes are in the group.")


class RequestSpec(Record):
    """What an operator asks for on one node."""

    node: NodeName = Field(description="The name of the node.")
    action: RequestAction = Field(
        description="What to do. The action release tests the node and returns it to service, verify only "
        "tests the node, and acknowledge quiets its alerts."
    )
    reason: str = Field(
        "", max_length=200, description="Why the operator asks. It is recorded in the node's history."
    )
    requested_by: str = Field(
        "", max_length=100, description="Who asks. It is recorded in the node's history."
    )
    incident: str = Field(
        "",
        max_length=32,
        description="The GpuNode's spec.incident.id as the operator saw it, or empty if it had none. The "
        "request does nothing to any other incident.",
    )
    faults: tuple[SeenFault, ...] = Field(
        (),
        max_length=512,
        description="The faults that the operator saw. The request does not cover later faults.",
    )
    maintenance: tuple[Annotated[str, Field(max_length=320)], ...] = Field(
        (),
        max_length=128,
        description="For a release: the holds and windows to end on this node, by the name of the "
        "GpuMaintenance or the key of the cloud's mark. A GpuMaintenance that has not begun is never ended.",
    )
    force: bool = Field(False, description="For a release: return the node to service untested.")
    accept_hardware: bool = Field(
        False,
        description="For a release: accept the node's present hardware as normal, and end its probation.",
    )
    level: Level = Field(Level.DEEP, description="For a verification: how deep the test is.")
    peers: PeerGroup | None = Field(
        None, description="For a verification: test only the network between the nodes of this group."
    )


class RequestPhase(StrEnum):
    PENDING = "Pending"  # no controller has taken the request yet
    RUNNING = "Running"
    DONE = "Done"
    REFUSED = "Refused"


class RequestStatus(Record):
    """The controller's answer."""

    phase: RequestPhase = Field(
        RequestPhase.PENDING, description="The request's phase. Done and Refused are final."
    )
    message: str = Field("", description="What was done, or why the request was refused.")
    finished_at: AwareDatetime | None = Field(None, description="When the phase became final.")
    ended: tuple[str, ...] = Field(
        (), description="For a release: the holds and maintenance windows that ended."
    )
    verdict: Verdict | None = Field(None, description="For a verification: its verdict.")
    test: LastTest | None = Field(None, description="For a verification: the test and its results.")

    @property
    def is_final(self) -> bool:
        return self.phase in (RequestPhase.DONE, RequestPhase.REFUSED)


class RequestProgress(Record):
    """A request that the controller has taken. A GpuNode's `spec` keeps it until its own status is final."""

    uid: str
    name: str
    since: Time  # when the request was taken or, for a verification, when its turn came
    status: RequestStatus
    level: Level = Level.DEEP  # this field and the rest are only for a verification
    peers: PeerGroup | None = None
    runs: int = 0  # how many test runs for this request have ended
