"""The watches, which turn a source's readings into findings.

To add one, write its module and list it here.
"""

from typing import Any

from monitor.agent.watches.base import Watch
from monitor.agent.watches.dcgm import DcgmWatch
from monitor.agent.watches.device import DeviceWatch
from monitor.agent.watches.driver import DriverWatch
from monitor.agent.watches.fabric_manager import FabricManagerWatch
from monitor.agent.watches.kernel_log import KernelLogWatch, XidEventWatch
from monitor.agent.watches.nvlink import NvLinkWatch
from monitor.agent.watches.pcie import PcieWatch
from monitor.agent.watches.rdma import PortWatch
from monitor.agent.watches.rdma_counters import PortCounterWatch
from monitor.agent.watches.vitals import MemoryWatch, PowerWatch, ThermalWatch

WATCHES: tuple[type[Watch[Any]], ...] = (
    DeviceWatch,  # first, as it keeps the inventory
    DriverWatch,
    MemoryWatch,
    ThermalWatch,
    PowerWatch,
    NvLinkWatch,
    PcieWatch,
    FabricManagerWatch,
    KernelLogWatch,
    XidEventWatch,
    DcgmWatch,
    PortWatch,
    PortCounterWatch,
)
