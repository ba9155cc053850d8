"""What the agent and the controller tell each other through a GpuNode. Times are epoch seconds.

The agent writes a `Report` to the GpuNode's `status`, and reads `AgentInstructions` from its `spec`. A
latched finding is one that the hardware reports only once, such as an Xid.
"""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, field_validator

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.api.names import State
from gpugate.api.nvlink import Domain, Echo, UnstableLink
from gpugate.api.record import Record


class ReportedGpu(Record):
    uuid: str
    model: str = ""
    pci: str = ""
    serial: str = ""
    mig: bool = False


class ReportedPort(Record):
    device: str
    port: int
    pci: str = ""
    model: str = ""
    link_layer: str = ""
    rate_gbps: float = 0
    active: bool = False
    ignored: str = ""  # why jobs do not use this port; empty for a data port, which they do use


class ReportedFinding(Finding):
    """A finding that is active on the node, with its times."""

    since: float
    last_seen: float  # moves when the fault recurs, not at every poll
    watch: str = ""  # the name of the watch that found it
    latched: bool = False  # stays until a reset, a reboot or an acknowledgement, even if no longer seen
    episodic: bool = False  # stays active for a while after each occurrence, so the trouble may be over

    @property
    def is_burst(self) -> bool:
        """Whether the finding is a transient fault of a kind that stays in the report after it has ended."""
        return self.remedy is Remedy.WAIT and (self.episodic or self.latched)

    def was_brief(self, evict_after: float) -> bool:
        """Says whether the finding is a burst that was seen for less than half of `evict_after` seconds."""
        return self.is_burst and self.last_seen - self.since < evict_after / 2


class ReportedWatch(Record):
    """The state of one of the agent's watches."""

    name: str
    armed: bool  # the watch is working
    reason: str = ""  # why the watch is not working
    applicable: bool = True  # False if this node has no such hardware to watch, which needs no attention
    starting: bool = False  # the watch needs only a few more minutes to begin working
    in_doubt: bool = False  # the watch works, but has seen something that it cannot judge

    @property
    def needs_attention(self) -> bool:
        return self.applicable and not (self.armed or self.starting)


class Shape(Record):
    """The most hardware that a node has been seen to have. Nodes of one type should have the same shape."""

    gpus: int = 0
    nvlinks: int = 0  # this field and the next are those of the node's worst GPU; 0 while not known
    pcie_lanes: int = 0
    ports: int = 0  # data ports that have been active
    gbps: float = 0  # the sum of those ports' rates, in Gb/s


class DeviceUser(Record):
    """A pod, and what the kubelet gave it."""

    uid: str
    gpus: tuple[str, ...] = ()  # UUIDs; for a MIG slice or a replica, the UUID of its physical GPU
    adapters: tuple[str, ...] = ()  # PCI addresses, as far as they are known
    ended: float | None = None


# Seconds. A `PodXid` that was traced to no pod also stands for any repeats within this time.
UNTRACED_XID_INTERVAL = 120.0


class PodXid(Record):
    """An Xid that is no fault of the node, but that has most likely ended this pod's work."""

    uid: str  # empty if the agent could not trace the Xid to a pod
    xid: int
    at: float


class Report(Record):
    """The agent's report on its node's hardware and faults."""

    heartbeat: float = 0  # when the agent made this report; 0 if it has never reported
    release: str = ""  # the agent's version of gpugate
    boot_id: str = ""
    driver_version: str = ""
    gpus: tuple[ReportedGpu, ...] = ()
    ports: tuple[ReportedPort, ...] = ()
    findings: tuple[ReportedFinding, ...] = ()
    watches: tuple[ReportedWatch, ...] = ()
    log_sequence: int | None = None  # the number of the last judged record in this boot's kernel log
    driver_released: bool = False  # the agent has closed NVML
    shape: Shape = Shape()
    uneven: bool = False  # some parts are worse than the node's other parts of the same kind
    engine_ip: str = ""  # the IP address of the pod or host in which a DCGM hostengine runs
    # Faults that were logged in this boot, long before the agent first started.
    earlier_faults: tuple[Finding, ...] = ()
    # The next two fields are filled in only while the controller needs them. Otherwise every pod that starts
    # or ends would cause a write.
    users: tuple[DeviceUser, ...] = ()  # leaves out a pod whose GPUs cannot be determined
    resets_alone: bool | None = None  # one GPU can be reset while the others work
    pod_xids: tuple[PodXid, ...] = ()  # those of the last few minutes
    domain: Domain | None = None  # the NVLink domain, if it spans several nodes; remembered during a fault
    echoes: tuple[Echo, ...] = ()  # those of the last hour; empty unless the node is in a domain
    unstable_link: UnstableLink | None = None

    @property
    def has_had_engine(self) -> bool:
        """Whether the agent has found a DCGM hostengine on this node."""
        return any(watch.name == "dcgm" and watch.applicable for watch in self.watches)

    @field_validator("domain", "unstable_link", mode="wrap")
    @classmethod
    def _none_if_unreadable(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):
            return validate(value)
        return None

    @field_validator(
        "gpus", "ports", "findings", "watches", "earlier_faults", "users", "pod_xids", "echoes", mode="wrap"
    )
    @classmethod
    def _keep_readable_items(cls, items: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Validates a list item by item, so that a damaged or newer item does not cost the others."""
        try:
            return validate(items)
        except ValidationError:
            if not isinstance(items, list):
                return ()
            return tuple(kept for item in items for kept in _readable(item, validate))


def _readable(item: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Returns a tuple of the item without its unreadable fields, or an empty tuple.

    An unknown verdict is taken for a fault.
    """
    try:
        return validate([item])
    except ValidationError as error:
        unknown = {problem["loc"][1] for problem in error.errors() if len(problem["loc"]) > 1}
    with suppress(ValidationError, AttributeError):
        return validate(
            [{"verdict": Verdict.UNHEALTHY} | {k: v for k, v in item.items() if k not in unknown}]
        )
    return ()


class Acknowledgement(Record):
    """The agent drops the latched finding with this key, unless it was seen again after `through`."""

    key: str
    through: float  # the finding's own `last_seen`, so that no two clocks are compared
    accepted: bool = False  # the agent is to take the present hardware as normal from now on
    # An operator says that the fault is fixed, so it ends at once if it is no longer seen.
    mended: bool = False
    waived: bool = False  # the node was released in spite of the fault, and seeing it again is no recurrence


class AgentInstructions(Record):
    """The keys of a GpuNode's `spec` that the agent obeys. The controller owns the whole `spec`."""

    state: str = State.HEALTHY
    acknowledged: tuple[Acknowledgement, ...] = ()
    release_driver: bool = False  # close NVML, so that a GPU can be reset
    report_users: bool = False  # say which pod has which GPU, although the node has no incident
    # The shape of other nodes of this instance type; set only if this node falls short of it or is uneven.
    usual_shape: Shape | None = None
