"""The names of the sources, and the readings that they pass to their watches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpugate.api.findings import Finding
from gpugate.hardware.kernel_log.formats import Record
from gpugate.hardware.nvml.readings import Snapshot
from gpugate.hardware.rdma.reader import Port
from monitor.agent.host import BusGpu, DriverVersions

NVML, KERNEL_LOG, RDMA, DCGM = "nvml", "kernel-log", "rdma", "dcgm"
FABRIC_MANAGER = "fabric-manager"
NVML_HUNG, DRIVER_RELEASED = "NvmlHung", "DriverReleased"


@dataclass(frozen=True)
class GpuReading:
    """What NVML said, and which GPUs the PCI bus has."""

    snapshot: Snapshot = field(default_factory=Snapshot)
    bus: Sequence[BusGpu] = ()
    failure: Finding | None = None  # why NVML gave no snapshot
    versions: DriverVersions = field(default_factory=DriverVersions)  # read only while NVML does not work


@dataclass(frozen=True)
class FabricManagerReading:
    """Whether NVIDIA's Fabric Manager runs on the node."""

    running: bool
    needed: bool = False  # the node has NVSwitches, and no process has the Fabric Manager's name


@dataclass(frozen=True)
class LogReading:
    """One batch of new records from the kernel log."""

    records: Sequence[Record] = ()
    sequence: int | None = None  # of the last record that was read, even if that record is not to be judged
    overruns: int = 0  # how often the kernel has overwritten unread records since the log was opened
    replaying: bool = False  # records that were already in the log when it was opened remain to be read
    error: str = ""  # why the log cannot be read; empty if it can
    earlier: Sequence[Record] = ()  # logged long before the agent's very first start


@dataclass(frozen=True)
class PortReading:
    """The node's RDMA ports, with the counters of the data ports, which are the ports that jobs use."""

    ports: Sequence[Port]
    ignored: Mapping[str, str] = field(default_factory=dict)  # why a port is not a data port, by its key
    # By PCI address, the driver of each known adapter that is on the bus but shows no port.
    idle_functions: Mapping[str, str] = field(default_factory=dict)
    in_pods: frozenset[str] = frozenset()  # PCI addresses of adapters that are in a pod's network namespace
