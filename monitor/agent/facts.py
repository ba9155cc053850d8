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
    driver_released: bool = False  # the agent has closed NVML, as for a GPU reset or a driver upgrade
    driver_absent_at: float = 0  # when the driver was last found absent
    answering: frozenset[str] = frozenset()  # the addresses of the GPUs that NVML can read now
    gpus: tuple[ReportedGpu, ...] = ()  # the inventory, which includes GPUs that have gone missing
    ports: tuple[ReportedPort, ...] = ()  # the same for RDMA ports
    ports_read: bool = False  # `ports` has been brought up to date since the agent started
    spare_adapters: frozenset[str] = frozenset()  # addresses of adapters, past or present, with no data port
    details: Sequence[Gpu] = ()  # from the last detailed snapshot
    parents: Mapping[str, str] = field(default_factory=dict)  # a MIG slice's UUID to its GPU's UUID
    log_readable: bool = True
    log_sequence: int | None = None  # of the last kernel log record that was judged
    # The address and code of each Xid fault that the driver itself reported, so that DCGM's copy is ignored.
    announced_xids: frozenset[tuple[str | None, str]] = frozenset()
    unknown_dcgm_failures: int = 0
    engine_ip: str = ""  # of DCGM's hostengine
    earlier_faults: tuple[Finding, ...] = ()  # logged in this boot, long before the agent's first start
    domain: Domain | None = None  # the NVLink domain, if it spans several nodes
    unstable_link: UnstableLink | None = None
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
