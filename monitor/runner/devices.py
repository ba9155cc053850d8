"""Finds the GPUs, RDMA adapters and device files on which a pod's check is to run."""

from collections.abc import Collection, Iterable
from pathlib import Path

from gpugate.api.record import Record
from gpugate.config.resources import ResourceNames
from gpugate.kube.pod_resources import Device, PodDevices
from gpugate.util.errors import GpugateError
from monitor.agent.device_ids import DriverGpu, gpu_devices, gpu_of, rdma_devices, verbs_of
from monitor.runner.neighbours import share_adapters
from monitor.runner.pods import PendingPod


class Devices(Record):
    """The devices for one check."""

    gpus: tuple[str, ...]  # UUIDs
    slices: tuple[str, ...] = ()  # MIG UUIDs, whose GPUs only NVML knows
    shared: bool = False  # a GPU is a MIG slice or a time-shared replica
    whole: bool = False  # the GPUs come from a device plugin; a DRA claim can share its GPU without saying so
    wants_rdma: bool = False  # RDMA devices were given, even if `adapters` could not identify them
    adapters: tuple[str, ...] = ()  # PCI addresses
    adapters_shared: bool = False  # another pod may be using the adapters' ports
    files: tuple[str, ...] = ()  # the names of the device files under /dev


def devices_of(
    pod: PendingPod,
    containers: Collection[str],
    listed: Collection[PodDevices],
    *,
    host_root: Path,
    gpus: Collection[DriverGpu],
    kinds: ResourceNames,
) -> Devices:
    """Returns the devices that the kubelet lists for these containers of the pod.

    It raises GpugateError rather than guess, since a wrong guess would load a neighbour's GPU.
    """
    entry = _entry_of(pod, listed)
    own = [device for device in entry.devices if device.container in containers]
    given, rdma = gpu_devices(own, kinds), rdma_devices(own, kinds)
    if not given:
        raise GpugateError("the kubelet lists no GPU for this pod")
    uuids, slices, has_replica = _resolve_ids(given, gpus)
    verbs = verbs_of(rdma, pod.uid, containers, host_root)
    others = (other for other in listed if other is not entry)
    return Devices(
        gpus=uuids,
        slices=slices,
        shared=bool(slices) or has_replica or any(kinds.is_partial(device.kind) for device in given),
        whole=not any(device.by_dra for device in given),
        wants_rdma=bool(rdma),
        adapters=tuple(sorted(set(verbs.values()))),
        adapters_shared=bool(verbs) and share_adapters(verbs.values(), others, host_root, kinds),
        # A MIG slice's check gets every GPU's file, because it must search them for its slice. Such a check
        # only reads.
        files=device_files((gpu for gpu in gpus if slices or gpu.uuid in uuids), verbs),
    )


def _entry_of(pod: PendingPod, listed: Collection[PodDevices]) -> PodDevices:
    entries = [entry for entry in listed if (entry.namespace, entry.name) == (pod.namespace, pod.name)]
    if len(entries) != 1:
        raise GpugateError(
            f"the kubelet lists {len(entries)} pods of this name, so the pod's GPUs are unknown"
        )
    return entries[0]


def _resolve_ids(
    given: Iterable[Device], gpus: Collection[DriverGpu]
) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    """Returns the GPUs' UUIDs, the MIG slices' UUIDs, and whether any id names a part of a GPU."""
    resolved = [gpu_of(device.id, gpus) for device in given]
    uuids = sorted({uuid for uuid, _ in resolved})
    return (
        tuple(uuid for uuid in uuids if uuid.startswith("GPU-")),
        tuple(uuid for uuid in uuids if uuid.startswith("MIG-")),
        any(is_part for _, is_part in resolved),
    )


def device_files(gpus: Iterable[DriverGpu], verbs: Collection[str]) -> tuple[str, ...]:
    """Returns the names under /dev of these GPUs and adapters."""
    files = [f"nvidia{gpu.minor}" for gpu in sorted(gpus)]
    if verbs:
        files += [f"infiniband/{name}" for name in (*sorted(verbs), "rdma_cm")]
    return tuple(files)
