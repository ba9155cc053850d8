"""The GPUs, RDMA adapters and device files on which a pod's check is to run."""

from collections.abc import Collection, Iterable
from pathlib import Path

from gpugate.api.record import Record
from gpugate.config.resources import ResourceNames
from gpugate.kube.pod_resources import PodDevices
from gpugate.util.errors import GpugateError
from monitor.agent.device_ids import DriverGpu, gpu_devices, gpu_of, rdma_devices, verbs_of
from monitor.runner.neighbours import share_adapters
from monitor.runner.pods import PendingPod


class Devices(Record):
    gpus: tuple[str, ...]  # UUIDs
    slices: tuple[str, ...] = ()  # MIG UUIDs, whose GPUs only NVML knows
    shared: bool = False
    whole: bool = False  # a claim can share its GPU without saying so, so only a device plugin's are
    wants_rdma: bool = False
    adapters: tuple[str, ...] = ()  # PCI addresses
    adapters_shared: bool = False  # another pod may be using their ports
    files: tuple[str, ...] = ()  # under /dev


def devices_of(
    pod: PendingPod,
    containers: Collection[str],
    listed: Collection[PodDevices],
    *,
    host_root: Path,
    gpus: Collection[DriverGpu],
    kinds: ResourceNames,
) -> Devices:
    """Raises GpugateError rather than guess, since a wrong guess would load a neighbour's GPU."""
    entries = [each for each in listed if (each.namespace, each.name) == (pod.namespace, pod.name)]
    if len(entries) != 1:
        raise GpugateError(f"the kubelet lists {len(entries)} pods of this name, so its GPUs cannot be told")
    own = [each for each in entries[0].devices if each.container in containers]
    given, rdma = gpu_devices(own, kinds), rdma_devices(own, kinds)
    if not given:
        raise GpugateError("the kubelet lists no GPU for this pod")
    ids = [gpu_of(each.id, gpus) for each in given]
    uuids, slices = (sorted({uuid for uuid, _ in ids if uuid.startswith(kind)}) for kind in ("GPU-", "MIG-"))
    verbs = verbs_of(rdma, pod.uid, containers, host_root)
    others = (other for other in listed if other is not entries[0])
    return Devices(
        gpus=tuple(uuids),
        slices=tuple(slices),
        shared=bool(slices)
        or any(part for _, part in ids)
        or any(kinds.is_partial(each.kind) for each in given),
        whole=not any(each.by_dra for each in given),
        wants_rdma=bool(rdma),
        adapters=tuple(sorted(set(verbs.values()))),
        adapters_shared=bool(verbs) and share_adapters(verbs.values(), others, host_root, kinds),
        # A slice's check only reads, and needs to see the GPUs in order to find its own.
        files=device_files((gpu for gpu in gpus if slices or gpu.uuid in uuids), verbs),
    )


def device_files(gpus: Iterable[DriverGpu], verbs: Collection[str]) -> tuple[str, ...]:
    """Returns the names under /dev of these GPUs and adapters."""
    return (
        *(f"nvidia{gpu.minor}" for gpu in sorted(gpus)),
        *(f"infiniband/{name}" for name in ([*sorted(verbs), "rdma_cm"] if verbs else ())),
    )
