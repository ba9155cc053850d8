"""The facts about the node that the sources, the watches and the writers share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpugate.api.findings import Finding, Part
from gpugate.api.nvlink import Domain, UnstableLink
from gpugate.api.report import ReportedGpu, ReportedPort, Shape
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.host import Boot


@dataclass
class Facts:
    """What the agent currently knows about its node.

    Each field has one writer, which replaces the value whole. So other threads can read it without a lock.
    """

    boot: Boot = field(default_factory=Boot)
    driver_version: str = ""
    driver_released: bool = False  # the agent has closed NVML, for example for a GPU reset
    driver_absent_at: float = 0  # when NVML last failed or was closed, in epoch seconds; 0 if never
    answering: frozenset[str] = frozenset()  # the PCI addresses of the GPUs that NVML can read now
    gpus: tuple[ReportedGpu, ...] = ()  # the inventory, which includes GPUs that have gone missing
    ports: tuple[ReportedPort, ...] = ()  # the inventory of RDMA ports, including missing ones
    ports_read: bool = False  # `ports` has been brought up to date since the agent started
    # The PCI addresses of the adapters, past or present, that have no data port (a port that jobs use).
    spare_adapters: frozenset[str] = frozenset()
    details: Sequence[Gpu] = ()  # the GPUs as NVML's last detailed snapshot showed them
    parents: Mapping[str, str] = field(default_factory=dict)  # a MIG slice's UUID to its GPU's UUID
    log_readable: bool = True
    # The sequence number of the last kernel log record that was judged. It is -1 if no record of this boot
    # has been judged, and None until the agent's very first reading on this node.
    log_sequence: int | None = None
    # The PCI address and code of each Xid fault that the driver itself reported. DCGM's reports of the same
    # Xids are ignored.
    announced_xids: frozenset[tuple[str | None, str]] = frozenset()
    unknown_dcgm_failures: int = 0  # how many failures in DCGM's latest report gpugate does not know
    engine_ip: str = ""  # the IP address of DCGM's hostengine; empty if it is not known
    earlier_faults: tuple[Finding, ...] = ()  # logged in this boot, long before the agent's first start
    domain: Domain | None = None  # the NVLink domain, if it spans several nodes
    unstable_link: UnstableLink | None = None  # an NVLink that keeps recovering from errors
    # The last two fields come from the cluster, and not from the hardware.
    usual_shape: Shape | None = None  # the numbers of GPUs, links and ports on other nodes of this type
    offers_rdma: bool = False  # the Node's capacity includes an RDMA resource

    def identify(self, part: Part) -> Part:
        """Adds a GPU's UUID and serial number, or an adapter's name, to a part that has only an address."""
        if gpu := next((gpu for gpu in self.gpus if gpu.pci == part.pci), None):
            return Part(uuid=gpu.uuid, pci=gpu.pci, serial=gpu.serial or None)
        if port := next((port for port in self.ports if port.pci == part.pci), None):
            return Part(device=port.device, pci=port.pci)
        return part
