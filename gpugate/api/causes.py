"""The causes of an incident, as a GpuNode stores them.

A cause is one reason for a node to be out of service. The node is released when all causes have cleared.

The classes here hold a cause's data and its fixed properties. What the controller does about each kind of
cause is in the matching module of `monitor/controller/node/causes/`.
"""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from gpugate.api.checks import Level
from gpugate.api.findings import Part, Remedy
from gpugate.api.names import AGENT_CONDITIONS, NOT_IDLE, Condition
from gpugate.api.nvlink import LINK_XIDS
from gpugate.api.record import Record, Time


class BaseCause(Record):
    """The fields of every cause. By default a cause concerns the whole node, and is not a failure."""

    condition: str = ""  # the NodeCondition that reports the cause; empty if none does
    code: str = ""
    message: str = ""
    remedy: Remedy = Remedy.NONE
    part: Part = Part()
    evidence: str = ""
    # When the controller first saw the cause, by the controller's clock, so that the times of different nodes
    # can be compared.
    noticed: Time = 0
    # The time of the last `gpugate resume --fault` for this code before the cause was noticed; 0 if there was
    # none.
    resume_order: float = 0
    widespread: bool = False  # many nodes had this cause at once, so it does not count against this node
    was_held: bool = False  # the GPU was moved here from a node that was held for this cause

    @property
    def identity(self) -> str:
        """A key that is the same each time that this cause is seen, and unique on the node."""
        return f"{type(self).__name__}/{self.signature}"

    @property
    def signature(self) -> str:
        """A key that is the same on every node that has this problem."""
        return f"{self.condition}/{self.code}"

    @property
    def names_in_requests(self) -> dict[str, float]:
        """The names by which a GpuRequest refers to this cause, each with when it occurred, or else 0."""
        return {self.identity: 0}

    @property
    def is_failure(self) -> bool:
        """Whether the agent, another tool or gpugate's own check has found something wrong."""
        return False

    @property
    def is_report(self) -> bool:
        """Whether the cause is an unconfirmed failure, which only a user's pod has reported."""
        return False

    @property
    def is_planned(self) -> bool:
        """Whether it is maintenance, which pages nobody and counts in no statistic of failures."""
        return False

    @property
    def needs_hold(self) -> bool:
        """Whether the node must be held while it has this cause."""
        return True

    @property
    def uses_hold_budget(self) -> bool:
        """Whether a hold for this cause takes a slot in the budget of held nodes."""
        return True

    @property
    def needs_proof(self) -> bool:
        """Whether the cause ends only once gpugate's own checks have passed, rather than by itself."""
        return True

    @property
    def counts_against_hardware(self) -> bool:
        """Whether the hardware is to blame. A process left behind on a GPU is no hardware failure."""
        return self.is_failure and self.code != NOT_IDLE

    @property
    def severity(self) -> int:
        """Ranks the failures of one GPU. The highest follows the GPU if it is moved to another node."""
        return self.remedy.rank

    @property
    def named_gpus(self) -> tuple[str, ...]:
        """The UUIDs of the GPUs at fault, which may be abbreviated. Empty if it names none."""
        return (self.part.uuid,) if self.part.uuid else ()

    @property
    def concerns_all_gpus(self) -> bool:
        """Whether any of the node's GPUs may be affected, and not only the ones that it names."""
        return not self.named_gpus

    @property
    def concerns_adapters(self) -> bool:
        """Whether the node's RDMA adapters may be affected."""
        return False

    @property
    def is_described(self) -> bool:
        """Whether the cause's details are complete. False while the name of the faulty part is awaited."""
        return True

    @property
    def for_tenants(self) -> str:
        """The cause in words that any user of the cluster may read."""
        return str(self)

    @property
    def symptom(self) -> str:
        """Like `for_tenants`, but for a sentence that has already named the part."""
        return self.for_tenants

    def __str__(self) -> str:
        return self.message


class Fault(BaseCause):
    """A fault that a NodeCondition reported. It clears when the condition is `False` again."""

    kind: Literal["fault"] = "fault"
    condition: str
    since: FiniteFloat  # the condition's lastTransitionTime, by the node's clock
    key: str = ""  # the key of the agent's finding; empty when the condition is all that is known
    # The fault stays active until a reboot or a release, even if the tool that set the condition clears it.
    latched: bool = False

    @property
    def identity(self) -> str:
        return self.key or self.condition

    @property
    def is_failure(self) -> bool:
        return True

    @property
    def needs_proof(self) -> bool:
        return self.remedy is not Remedy.WAIT

    @property
    def concerns_all_gpus(self) -> bool:
        """True for a link's fault, because only an all-reduce among all of the GPUs uses every link."""
        return not self.part.uuid or self.condition == Condition.LINK or self.code in LINK_XIDS

    @property
    def concerns_adapters(self) -> bool:
        return self.condition == Condition.RDMA_PORT

    @property
    def is_described(self) -> bool:
        """False until the agent's report has named the part. The report follows the condition by a moment."""
        return bool(self.key) or self.condition not in AGENT_CONDITIONS

    @property
    def for_tenants(self) -> str:
        """Leaves out another tool's message, which may name other tenants' pods."""
        return str(self) if self.key else f"{self.condition} ({self.code})"

    @property
    def symptom(self) -> str:
        return self.message if self.key else self.for_tenants

    def __str__(self) -> str:
        part = "" if self.part == Part() else f" on {self.part}"
        return f"{self.condition}{part}: {self.message}"


class FailedCheck(BaseCause):
    """A check that failed. It clears when a later run passes that check on the same GPUs and settings.

    Anyone can forge a result, so a failure in a user's pod is unconfirmed until gpugate's own test repeats
    it.
    """

    kind: Literal["check"] = "check"
    condition: str = Condition.PREFLIGHT.value
    check: str
    gpus: tuple[str, ...] = ()  # the GPUs that a pass must cover
    rdma: bool = False  # the check failed over RDMA, so a pass must include RDMA
    level: Level | None = None  # set if the check failed in a burn-in, which a lighter run cannot repeat
    settings_of: str = ""  # the namespace whose overrides the check ran with; empty for the chart's settings
    confirmed: bool = False  # gpugate's own run found the failure, and not only a user's pod
    # The node's runner saw the failure, on the GPUs of the pod named below or on free GPUs.
    by_runner: bool = False
    since: Time = 0  # when the check first failed with this code
    repaired: bool = False  # the node was repaired since, so only a new run can tell if the check still fails
    needs_person: bool = False  # a pass clears the failure only after an operator has run `gpugate release`
    explained: bool = False  # the node also had a proven fault, so a pass does not disprove this failure
    cleared: Time | None = None  # when a later run passed; None while the failure is open
    namespace: str = ""  # this field and the next three identify the pod in which the check failed
    pod: str = ""
    pod_uid: str = ""
    workload: str = ""  # the uid of the pod's owner, or the pod's own uid if it has no owner

    @property
    def identity(self) -> str:
        origin = self.pod_uid if self.confirmed else f"reported-by-{self.pod_uid}"
        return f"{self.check}/{self.code}/{origin}/{self.since:.3f}"

    @property
    def names_in_requests(self) -> dict[str, float]:
        return {f"{self.check}/{self.code}/{gpu}": self.since for gpu in self.gpus or ["node"]}

    @property
    def is_failure(self) -> bool:
        return self.confirmed

    @property
    def is_report(self) -> bool:
        return not self.confirmed

    @property
    def needs_proof(self) -> bool:
        return self.confirmed and self.cleared is None

    @property
    def severity(self) -> int:
        """Ranks a failed check above any fault.

        The agent finds a fault again on the GPU's next node, but only this record remembers a failed check.
        """
        return self.remedy.rank + len(Remedy) * (2 if self.needs_person else 1)

    @property
    def named_gpus(self) -> tuple[str, ...]:
        return self.gpus

    @property
    def concerns_adapters(self) -> bool:
        return self.rdma

    @property
    def is_active(self) -> bool:
        """Whether the check is known to fail now."""
        return self.confirmed and not self.repaired and self.cleared is None

    def __str__(self) -> str:
        return f"the check {self.check} failed" + (f": {self.message}" if self.message else "")


class Maintenance(BaseCause):
    """A manual hold or a maintenance window is in effect. It clears when that ends."""

    kind: Literal["maintenance"] = "maintenance"
    source: str = ""  # the name of the GpuMaintenance, or the key of the cloud's mark on the Node
    manual: bool = False  # True for a manual hold, False for a maintenance window
    by_operator: bool = False  # True if a GpuMaintenance asks for it, False if a cloud announced it

    @property
    def identity(self) -> str:
        return f"Maintenance/{self.source}/{self.manual}"

    @property
    def is_planned(self) -> bool:
        return True

    @property
    def uses_hold_budget(self) -> bool:
        """False for an operator's hold. A budget limits gpugate's mistakes, not an operator's decision."""
        return not self.by_operator

    @property
    def needs_proof(self) -> bool:
        return False

    @property
    def for_tenants(self) -> str:
        """Leaves out the operator's reason, which is only for operators."""
        return "the node is taken out of service as planned"


class NewNode(BaseCause):
    """The node registered with the unverified taint. It clears when the node passes its checks."""

    kind: Literal["newNode"] = "newNode"

    @property
    def needs_hold(self) -> bool:
        """False, because the unverified taint already keeps work away."""
        return False

    @property
    def needs_proof(self) -> bool:
        """False, because nothing is known to be wrong with the node."""
        return False


class LostRecord(BaseCause):
    """The node is held, but the record of why is gone. It clears when all GPUs pass the deep checks."""

    kind: Literal["lostRecord"] = "lostRecord"
    code: str = "RecordLost"


class Unresponsive(BaseCause):
    """The node stopped answering during its incident. It clears when the node answers and passes."""

    kind: Literal["unresponsive"] = "unresponsive"
    condition: str = "Ready"
    code: str = "NodeUnresponsive"
    remedy: Remedy = Remedy.REBOOT

    @property
    def is_failure(self) -> bool:
        return True

    @property
    def needs_proof(self) -> bool:
        """False, because a node that does not answer says nothing about any GPU.

        So this cause does not follow a GPU to another node.
        """
        return False

    @property
    def counts_against_hardware(self) -> bool:
        """False, because the network may be to blame."""
        return False


Cause = Annotated[
    Fault | FailedCheck | Maintenance | NewNode | LostRecord | Unresponsive, Field(discriminator="kind")
]
