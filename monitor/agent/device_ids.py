"""Translates the kubelet's device ids into GPUs and RDMA adapters, for the agent and the runner.

Each device plugin and DRA driver has its own form of id.
"""

import json
import re
from base64 import b64decode
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpugate.config.resources import ResourceNames, looks_like_rdma
from gpugate.fleet.supply import DRA_DRIVER
from gpugate.kube.pod_resources import Device
from gpugate.util.errors import GpugateError
from gpugate.util.paths import resolve

# GKE's ids are nvidia3, nvidia3/gi1 and nvidia3/vgpu0. DRA's are gpu-3 and gpu-3-mig-1g.10gb-19-0.
_BY_MINOR = re.compile(r"(?:nvidia|gpu-)(\d+)(/.+|-mig-.+)?")
# The whole id must match. HAMi's ids only begin with a UUID, and HAMi may give the pod other GPUs than its
# ids name.
_UUID = re.compile(r"(GPU|MIG)-[0-9a-f-]{36}")
_PCI = re.compile(r"([0-9a-f]{4})[:-]([0-9a-f]{2})[:-]([0-9a-f]{2})[.-]([0-7])")
_VERBS = re.compile(rb"/dev/infiniband/(uverbs\d+)")
_DRANET = "dra.net"
# The kubelet keeps its checkpoint at this path, whatever its root directory is.
_CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


class DriverGpu(NamedTuple):
    """A GPU as the driver lists it in /proc. `minor` is the N of /dev/nvidiaN."""

    uuid: str
    pci: str
    minor: int


def driver_gpus(host_root: Path, known: dict[str, str]) -> list[DriverGpu]:
    """Lists the GPUs in /proc/driver/nvidia, which needs no call to NVML.

    `known` maps PCI addresses to UUIDs. It names a lost GPU, for which the driver no longer shows a UUID.
    """
    found = []
    for path in host_root.glob("proc/driver/nvidia/gpus/*/information"):
        with suppress(OSError, KeyError, ValueError):
            fields = dict(re.findall(r"^([\w ]+):\s+(.*)$", path.read_text(), re.MULTILINE))
            pci, uuid = path.parent.name.lower(), fields.get("GPU UUID", "?")
            found.append(
                DriverGpu(known.get(pci, "") if "?" in uuid else uuid, pci, int(fields["Device Minor"]))
            )
    return found


def gpu_devices(devices: Iterable[Device], kinds: ResourceNames) -> list[Device]:
    """Returns the devices that are NVIDIA GPUs, or parts of one."""

    def is_gpu(device: Device) -> bool:
        return device.kind == DRA_DRIVER if device.by_dra else kinds.is_gpu(device.kind)

    return [device for device in devices if is_gpu(device)]


def rdma_devices(devices: Iterable[Device], kinds: ResourceNames) -> list[Device]:
    """Returns the devices that are RDMA adapters."""

    def is_rdma(device: Device) -> bool:
        if device.by_dra:
            return device.kind == _DRANET or looks_like_rdma(device.kind)
        return kinds.is_rdma(device.kind)

    return [device for device in devices if is_rdma(device)]


def gpu_of(device_id: str, gpus: Collection[DriverGpu]) -> tuple[str, bool]:
    """Returns the UUID that a device id stands for, and whether the id is a share or a slice of that GPU."""
    name, replica, _ = device_id.partition("::")
    if _UUID.fullmatch(name):
        return name, bool(replica)
    if by_minor := _BY_MINOR.fullmatch(name):
        for gpu in gpus:
            if gpu.minor == int(by_minor[1]) and gpu.uuid:
                return gpu.uuid, bool(replica or by_minor[2])
    raise GpugateError(f"the device {device_id[:64]!r} is not a GPU that the driver lists; try runIn: pod")


def verbs_of(rdma: list[Device], uid: str, containers: Collection[str], host_root: Path) -> dict[str, str]:
    """Finds a pod's RDMA adapters. Returns their PCI addresses by device file, such as `uverbs0`.

    `rdma` has the RDMA devices that the kubelet lists for the pod, and `uid` is the pod's uid.
    """
    if not rdma:
        return {}
    ids = {device.id for device in rdma}
    addresses = {"{}:{}:{}.{}".format(*match.groups()) for match in map(_PCI.search, ids) if match}
    granted = _granted_files(uid, containers, host_root)
    return {
        file: pci
        for file, (pci, name) in all_verbs(host_root).items()
        if file in granted or pci in addresses or name in ids
    }


def all_verbs(host_root: Path) -> dict[str, tuple[str, str]]:
    """Returns the PCI address and the name of each of the node's adapters, by device file."""
    verbs = {}
    for folder in host_root.glob("sys/class/infiniband_verbs/uverbs*"):
        with suppress(OSError):
            verbs[folder.name] = (folder / "device").resolve().name, (folder / "ibdev").read_text().strip()
    return verbs


def _granted_files(uid: str, containers: Collection[str], host_root: Path) -> set[str]:
    """Returns the device files that a device plugin gave to a pod, from the kubelet's checkpoint.

    A plugin that shares adapters uses ids that name no adapter. The checkpoint has the plugin's whole
    response, which names the device files.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        entries = json.loads(resolve(host_root, _CHECKPOINT).read_bytes())["Data"]["PodDeviceEntries"]
        own = (entry for entry in entries if entry["PodUID"] == uid and entry["ContainerName"] in containers)
        return {name.decode() for entry in own for name in _VERBS.findall(b64decode(entry["AllocResp"]))}
    return set()
