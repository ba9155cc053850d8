"""Reads the RDMA ports, and the counters of the data ports, which are the ports that jobs use."""

from functools import cached_property

from gpugate.config.agent import AgentSettings
from gpugate.hardware.rdma.reader import Port, Reader
from gpugate.hardware.rdma.roles import ignored_ports
from monitor.agent.facts import Facts
from monitor.agent.host import Host
from monitor.agent.readings import RDMA, PortReading
from monitor.agent.sources.base import Source


class RdmaSource(Source):
    name = RDMA

    def __init__(self, settings: AgentSettings, host: Host, facts: Facts) -> None:
        super().__init__(interval=settings.rdma.interval, deadline=settings.read_deadline)
        self._settings, self._host, self._facts = settings.rdma, host, facts
        self._reader = Reader(host.infiniband)
        self._default_route: set[str] = set()

    def read(self) -> PortReading:
        ports = self._reader.ports()
        if any(port.link_layer == "Ethernet" for port in ports):
            # A port whose interface has had the default route is never a data port. The set only grows,
            # because an interface that goes down loses its routes.
            self._default_route |= self._host.default_route_interfaces()
        ignored = ignored_ports(
            ports, self._settings, default_route=self._default_route, gpu_numa_nodes=self._gpu_numa_nodes
        )
        for port in ports:
            if port.key not in ignored:
                self._reader.read_counters(port, ("link_downed", *self._settings.max_errors))
        drivers = self._idle_functions(ports)
        return PortReading(ports, ignored, drivers, self._adapters_in_pods(drivers))

    def _idle_functions(self, ports: list[Port]) -> dict[str, str]:
        """Returns the driver of each known adapter that is still on the PCI bus, but shows no port."""
        without_port = {port.pci for port in self._facts.ports} - {port.adapter.pci for port in ports}
        if not without_port:
            return {}
        return {pci: self._host.pci_driver(pci) for pci in without_port & self._host.pci_addresses()}

    def _adapters_in_pods(self, idle_drivers: dict[str, str]) -> frozenset[str]:
        """Returns the addresses of the RoCE adapters that have moved into a pod's network namespace.

        A pod takes the network interface too. If only the RDMA driver is unloaded, the interface stays.
        """
        return frozenset(
            port.pci
            for port in self._facts.ports
            if port.link_layer == "Ethernet"
            and idle_drivers.get(port.pci) not in (None, "", "vfio-pci")
            and not self._host.pci_has_interface(port.pci)
        )

    @cached_property
    def _gpu_numa_nodes(self) -> set[int]:
        return {gpu.numa_node for gpu in self._host.bus_gpus() if gpu.numa_node is not None}
