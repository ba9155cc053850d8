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
    needed: bool = False  # the node has NVSwitches, and no process even has the Fabric Manager's name


@dataclass(frozen=True)
class LogReading:
    """One batch of new records from the kernel log."""

    records: Sequence[Record] = ()
    sequence: int | None = None  # of the last record, whether or not it is to be judged
    overruns: int = 0  # since the log was opened
    replaying: bool = False  # more of what the log held when it was opened is to come
    error: str = ""
    earlier: Sequence[Record] = ()  # logged long before the agent's very first start


@dataclass(frozen=True)
class PortReading:
    """The node's RDMA ports, with the counters of those that carry data."""

    ports: Sequence[Port]
    ignored: Mapping[str, str] = field(default_factory=dict)  # by a port's key, why it is no data port
    # The driver of each known adapter that is on the PCI bus but shows no port.
    idle_functions: Mapping[str, str] = field(default_factory=dict)
    in_pods: frozenset[str] = frozenset()  # addresses of adapters that exclusive mode has moved into a pod
