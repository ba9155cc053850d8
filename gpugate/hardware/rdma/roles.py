"""Tells the data ports, which jobs use, from the ports that are down, slow or idle by design."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from gpugate.config.agent import RdmaSettings
from gpugate.hardware.rdma.reader import Adapter, Port


def ignored_ports(
    ports: Sequence[Port],
    settings: RdmaSettings,
    *,
    default_route: Collection[str] = (),
    gpu_numa_nodes: Collection[int] = (),
) -> dict[str, str]:
    """Returns, by port key, the reason why each ignored port is not a data port."""
    # Only some PCI functions of the NVSwitches' management adapter are marked, so this goes by the card.
    managing = {_card_of(port.adapter) for port in ports if port.adapter.manages_switches}

    def reason(port: Port) -> str:
        adapter, ethernet = port.adapter, port.link_layer == "Ethernet"
        if excluded := exclusion(adapter.name, adapter.pci, settings):
            return excluded
        if settings.devices:
            return ""
        if adapter.virtual:
            return "a virtual function"
        if _card_of(adapter) in managing:
            return "manages the NVSwitches"
        if ethernet and any(interface in default_route for interface in adapter.interfaces):
            return "carries the default route"
        if ethernet and gpu_numa_nodes and adapter.numa_node not in (None, *gpu_numa_nodes):
            return "on a NUMA node that has no GPU"
        return ""

    return {port.key: why for port in ports if (why := reason(port))}


def exclusion(name: str, pci: str, settings: RdmaSettings) -> str:
    """Returns why `agent.rdma.devices` or `ignoreDevices` leaves an adapter out, or ""."""

    def listed(patterns: list[str]) -> bool:
        return any(
            fnmatchcase(value, pattern.lower()) for pattern in patterns for value in (name.lower(), pci)
        )

    if listed(settings.ignore_devices):
        return "listed in ignoreDevices"
    return "not listed in devices" if settings.devices and not listed(settings.devices) else ""


def _card_of(adapter: Adapter) -> str:
    """Returns a key that is equal for all PCI functions of one card."""
    return adapter.pci.partition(".")[0] or adapter.name
