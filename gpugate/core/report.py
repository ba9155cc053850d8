"""What the agent and the controller tell each other through a GpuNode. Times are epoch seconds."""

from gpugate.core.findings import Finding
from gpugate.core.record import Record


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
    link_layer: str = ""
    rate_gbps: float = 0
    active: bool = False


class ReportedFinding(Finding):
    since: float
    last_seen: float  # moves when the fault recurs, not at every poll


class ReportedWatch(Record):
    name: str
    armed: bool
    reason: str = ""


class Report(Record):
    """A GpuNode's `status`, owned by the agent."""

    heartbeat: float = 0
    boot_id: str = ""
    driver_version: str = ""
    gpus: tuple[ReportedGpu, ...] = ()
    ports: tuple[ReportedPort, ...] = ()
    findings: tuple[ReportedFinding, ...] = ()
    watches: tuple[ReportedWatch, ...] = ()


class Acknowledgement(Record):
    """The agent drops the latched finding with this key, unless it was seen again after `through`."""

    key: str
    through: float  # the finding's own `last_seen`, so that no two clocks are compared


class AgentOrders(Record):
    """The keys of a GpuNode's `spec` that the agent obeys. The controller owns the whole `spec`."""

    acknowledged: tuple[Acknowledgement, ...] = ()
    release_driver: bool = False  # let go of NVML, so that a GPU can be reset
