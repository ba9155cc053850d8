"""What the kubelet's ids for a pod's devices stand for: which GPUs, and which RDMA adapters."""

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
# HAMi's ids only begin like this, and its scheduler gives the pod other GPUs than they name.
_UUID = re.compile(r"(GPU|MIG)-[0-9a-f-]{36}")
_PCI = re.compile(r"([0-9a-f]{4})[:-]([0-9a-f]{2})[:-]([0-9a-f]{2})[.-]([0-7])")
_VERBS = re.compile(rb"/dev/infiniband/(uverbs\d+)")
_DRANET = "dra.net"
# It stays here whatever the kubelet's root is.
_CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


class DriverGpu(NamedTuple):
    uuid: str
    pci: str
    minor: int


def driver_gpus(host_root: Path, known: dict[str, str]) -> list[DriverGpu]:
    """`known` has UUIDs by address, for a GPU that is lost and no longer tells its own."""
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
    return [each for each in devices if (each.kind == DRA_DRIVER if each.by_dra else kinds.is_gpu(each.kind))]


def rdma_devices(devices: Iterable[Device], kinds: ResourceNames) -> list[Device]:
    return [each for each in devices if (_is_rdma_driver if each.by_dra else kinds.is_rdma)(each.kind)]


def _is_rdma_driver(name: str) -> bool:
    return name == _DRANET or looks_like_rdma(name)


def gpu_of(device_id: str, gpus: Collection[DriverGpu]) -> tuple[str, bool]:
    """The UUID, and whether the id is only a part of that GPU."""
    name, replica, _ = device_id.partition("::")
    if _UUID.fullmatch(name):
        return name, bool(replica)
    if by_minor := _BY_MINOR.fullmatch(name):
        for gpu in gpus:
            if gpu.minor == int(by_minor[1]) and gpu.uuid:
                return gpu.uuid, bool(replica or by_minor[2])
    raise GpugateError(f"the device {device_id[:64]!r} is not a GPU that the driver lists; try runIn: pod")


def verbs_of(rdma: list[Device], uid: str, containers: Collection[str], host_root: Path) -> dict[str, str]:
    """By the name of its device file, the PCI address of each adapter that these ids stand for."""
    if not rdma:
        return {}
    ids = {each.id for each in rdma}
    addresses = {"{}:{}:{}.{}".format(*found.groups()) for each in ids if (found := _PCI.search(each))}
    granted = _granted_files(uid, containers, host_root)
    return {
        file: pci
        for file, (pci, name) in all_verbs(host_root).items()
        if file in granted or pci in addresses or name in ids
    }


def all_verbs(host_root: Path) -> dict[str, tuple[str, str]]:
    """By the name of its device file, the PCI address and the name of each of the node's adapters."""
    verbs = {}
    for folder in host_root.glob("sys/class/infiniband_verbs/uverbs*"):
        with suppress(OSError):
            verbs[folder.name] = (folder / "device").resolve().name, (folder / "ibdev").read_text().strip()
    return verbs


def _granted_files(uid: str, containers: Collection[str], host_root: Path) -> set[str]:
    """A plugin that shares adapters has mere tokens for ids. The kubelet saves its answer, which has more."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        entries = json.loads(resolve(host_root, _CHECKPOINT).read_bytes())["Data"]["PodDeviceEntries"]
        own = (each for each in entries if each["PodUID"] == uid and each["ContainerName"] in containers)
        return {name.decode() for each in own for name in _VERBS.findall(b64decode(each["AllocResp"]))}
    return set()
