"""Tells data ports from those that are down, slow or idle by design."""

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
    """Why each port that is not a data port is not, by the port's key."""
    # Only some functions of the switches' management adapter carry the mark.
    managing = {_card(port.adapter) for port in ports if port.adapter.manages_switches}

    def reason(port: Port) -> str:
        adapter, ethernet = port.adapter, port.link_layer == "Ethernet"
        if excluded := exclusion(adapter.name, adapter.pci, settings):
            return excluded
        if settings.devices:
            return ""
        if adapter.virtual:
            return "a virtual function"
        if _card(adapter) in managing:
            return "manages the NVSwitches"
        if ethernet and any(interface in default_route for interface in adapter.interfaces):
            return "carries the default route"
        if ethernet and gpu_numa_nodes and adapter.numa_node not in (None, *gpu_numa_nodes):
            return "on a NUMA node that has no GPU"
        return ""

    return {port.key: why for port in ports if (why := reason(port))}


def exclusion(name: str, pci: str, settings: RdmaSettings) -> str:
    """Why the settings leave this adapter out, if they do."""

    def listed(patterns: list[str]) -> bool:
        return any(fnmatchcase(each, pattern.lower()) for pattern in patterns for each in (name.lower(), pci))

    if listed(settings.ignore_devices):
        return "listed in ignoreDevices"
    return "not listed in devices" if settings.devices and not listed(settings.devices) else ""


def _card(adapter: Adapter) -> str:
    return adapter.pci.partition(".")[0] or adapter.name
