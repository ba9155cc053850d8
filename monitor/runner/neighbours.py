"""Finds other users of a pod's devices that a check must not take for a fault: sidecars, and other pods."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from gpugate.config.resources import ResourceNames
from gpugate.kube.pod_resources import PodDevices
from monitor.agent.device_ids import rdma_devices, verbs_of


def pids_of(pod_uid: str, proc: Path = Path("/proc")) -> tuple[int, ...]:
    """Returns the ids of the pod's processes. The name of each one's cgroup has the pod's uid."""
    pids = []
    for path in proc.glob("[0-9]*/cgroup"):
        with suppress(OSError):  # the process has ended
            if f"pod{pod_uid}" in path.read_text().replace("_", "-"):  # systemd writes underscores
                pids.append(int(path.parent.name))
    return tuple(sorted(pids))


def share_adapters(
    adapters: Collection[str], other_pods: Iterable[PodDevices], host_root: Path, kinds: ResourceNames
) -> bool:
    """Says whether another pod may send traffic through the ports of these adapters (PCI addresses)."""
    own_ports = {_physical_function(adapter, host_root) for adapter in adapters}
    for pod in other_pods:
        if devices := rdma_devices(pod.devices, kinds):
            theirs = verbs_of(devices, "", (), host_root).values()
            # A plugin that shares adapters has mere tokens for ids, which name no adapter.
            if not theirs or own_ports & {_physical_function(adapter, host_root) for adapter in theirs}:
                return True
    return False


def _physical_function(address: str, host_root: Path) -> str:
    """Returns the address of the adapter whose port a virtual function uses, or else the address itself."""
    parent = host_root / "sys/bus/pci/devices" / address / "physfn"
    return parent.readlink().name if parent.is_symlink() else address
