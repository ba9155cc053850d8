"""What the agent and the controller tell each other through a GpuNode. Times are epoch seconds."""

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
    ignored: str = ""  # why it is not a data port, if it is not


class ReportedFinding(Finding):
    """A finding that is active on the node, with its times."""

    since: float
    last_seen: float  # moves when the fault recurs, not at every poll
    watch: str = ""
    latched: bool = False  # it stays until a reset, a reboot or an acknowledgement, seen or not
    episodic: bool = False  # it stays active for a while after each occurrence, so it may be over already

    @property
    def is_burst(self) -> bool:
        """Whether it is a transient fault that is still reported long after it has ended."""
        return self.remedy is Remedy.WAIT and (self.episodic or self.latched)

    def was_brief(self, evict_after: float) -> bool:
        """Says whether it is a burst that has neither gone on nor come back for long enough to matter."""
        return self.is_burst and self.last_seen - self.since < evict_after / 2


class ReportedWatch(Record):
    """The state of one of the agent's watches."""

    name: str
    armed: bool  # the watch is working
    reason: str = ""  # why it is not
    applicable: bool = True  # False if this node has nothing for it to watch, which needs no attention
    starting: bool = False  # it needs nothing but a few more minutes to begin working
    in_doubt: bool = False  # it works, and has seen something that it cannot judge

    @property
    def needs_attention(self) -> bool:
        return self.applicable and not (self.armed or self.starting)


class Shape(Record):
    """The most hardware that a node has been seen to have. Nodes of one type should have the same shape."""

    gpus: int = 0
    nvlinks: int = 0  # this and the next are of its worst GPU; 0 while that is not known
    pcie_lanes: int = 0
    ports: int = 0  # data ports that have been active
    gbps: float = 0  # the sum of their rates


class DeviceUser(Record):
    """A pod, and what the kubelet gave it."""

    uid: str
    gpus: tuple[str, ...] = ()  # UUIDs; for a slice or a replica, that of its GPU
    adapters: tuple[str, ...] = ()  # PCI addresses, as far as they are known
    ended: float | None = None


class PodXid(Record):
    """An Xid that is no fault of the node, but that has most likely ended this pod's work."""

    uid: str
    xid: int
    at: float


class Report(Record):
    """The agent's report on its node's hardware and faults."""

    heartbeat: float = 0
    release: str = ""  # the agent's version of gpugate
    boot_id: str = ""
    driver_version: str = ""
    gpus: tuple[ReportedGpu, ...] = ()
    ports: tuple[ReportedPort, ...] = ()
    findings: tuple[ReportedFinding, ...] = ()
    watches: tuple[ReportedWatch, ...] = ()
    log_sequence: int | None = None  # the kernel log of this boot is judged up to this record
    driver_released: bool = False  # the agent has closed NVML
    shape: Shape = Shape()
    uneven: bool = False  # some of its parts fall short of their siblings
    engine_ip: str = ""  # of the pod or host in which a DCGM hostengine runs
    earlier_faults: tuple[Finding, ...] = ()  # logged in this boot, long before the agent's first start
    # These two are filled in only while the controller needs them, so that pods come and go with no write.
    users: tuple[DeviceUser, ...] = ()  # a pod whose GPUs cannot be told is left out
    resets_alone: bool | None = None  # one GPU can be reset while the others work
    pod_xids: tuple[PodXid, ...] = ()  # of the last minutes
    domain: Domain | None = None  # of NVLink, if it spans nodes. It is remembered through a fault
    echoes: tuple[Echo, ...] = ()  # of the last hour, and only in a domain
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
    accepted: bool = False  # the hardware as it is now becomes what the agent expects
    mended: bool = False  # an operator says that it is fixed, so it ends at once if it is no longer seen
    waived: bool = False  # the node was released in spite of it, and seeing it again is no recurrence


class AgentInstructions(Record):
    """The keys of a GpuNode's `spec` that the agent obeys. The controller owns the whole `spec`."""

    state: str = State.HEALTHY
    acknowledged: tuple[Acknowledgement, ...] = ()
    release_driver: bool = False  # close NVML, so that a GPU can be reset
    report_users: bool = False  # say which pod has which GPU, although the node has no incident
    usual_shape: Shape | None = None  # of its instance type; set only where that makes a difference
