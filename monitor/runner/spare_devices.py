"""Finds the GPUs and adapters that no pod has, for a test. A device that may be in use is left alone."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpugate.api.report import Report
from gpugate.api.runner_report import Skip
from gpugate.config.resources import ResourceNames
from gpugate.hardware.rdma.reader import Reader
from gpugate.kube.pod_resources import Device, PodDevices
from gpugate.util.errors import GpugateError
from monitor.agent.device_ids import DriverGpu, all_verbs, gpu_devices, gpu_of
from monitor.runner.devices import Devices, device_files
from monitor.runner.neighbours import share_adapters
from monitor.runner.pods import BoundPod

# InfiniBand and RoCE count in words of four bytes, and EFA in bytes.
_BYTES_PER_COUNT = {"port_xmit_data": 4, "port_rcv_data": 4, "tx_bytes": 1, "rx_bytes": 1}


class Allocations(NamedTuple):
    """What the API server and the kubelet say of the node."""

    pods: Collection[BoundPod]
    listed: Collection[PodDevices]  # the devices that the kubelet has given to each pod
    # The devices that device plugins offer. It is None with DRA, whose devices the kubelet does not list.
    offered: Collection[Device] | None


def gpus_to_skip(
    report: Report, allocations: Allocations, gpus: Collection[DriverGpu], kinds: ResourceNames
) -> dict[str, Skip]:
    """Returns the GPUs that a test must skip, by UUID, each with its reason.

    It raises GpugateError if the pods' GPUs cannot be told from the others.
    """
    whole, shared = _offered(allocations.offered, gpus, kinds)
    shared |= {gpu.uuid for gpu in report.gpus if gpu.mig}
    if all(gpu.uuid in shared for gpu in report.gpus):
        return dict.fromkeys((gpu.uuid for gpu in report.gpus), Skip.SHARED)
    allocated = _allocated(allocations, gpus, kinds)
    skipped = {}
    for gpu in report.gpus:
        if gpu.uuid in shared:
            skipped[gpu.uuid] = Skip.SHARED
        elif gpu.uuid in allocated:
            skipped[gpu.uuid] = Skip.ALLOCATED
        elif gpu.uuid not in whole:
            skipped[gpu.uuid] = Skip.NOT_OFFERED
    return skipped


def _offered(
    offered: Collection[Device] | None, gpus: Collection[DriverGpu], kinds: ResourceNames
) -> tuple[set[str], set[str]]:
    """Returns the GPUs that a pod could get whole, and those that are offered in parts."""
    everything = {gpu.uuid for gpu in gpus}
    if offered is None:
        return everything, set()
    whole, shared = set(), set()
    for device in gpu_devices(offered, kinds):
        try:
            uuid, is_part = gpu_of(device.id, gpus)
        except GpugateError:  # HAMi uses such ids, and its scheduler can put any pod on any GPU
            return set(), everything
        if is_part or kinds.is_partial(device.kind):
            shared.add(uuid)
        else:
            whole.add(uuid)
    return whole & everything, shared


def _allocated(allocations: Allocations, gpus: Collection[DriverGpu], kinds: ResourceNames) -> set[str]:
    """Returns the UUIDs of the GPUs that pods have."""
    for pod in allocations.pods:
        _require_fully_listed(pod, allocations.listed, kinds)
    given = gpu_devices((device for pod in allocations.listed for device in pod.devices), kinds)
    return {gpu_of(device.id, gpus)[0] for device in given}


def _require_fully_listed(pod: BoundPod, listed: Collection[PodDevices], kinds: ResourceNames) -> None:
    """Raises GpugateError if the pod may have a GPU that the kubelet does not list."""
    if pod.is_starting:
        raise GpugateError("a pod with devices was starting on the node")
    if pod.shares_gpus:
        raise GpugateError("a pod has a share of a GPU, and the kubelet does not say of which")
    entries = (entry for entry in listed if (entry.namespace, entry.name) == (pod.namespace, pod.name))
    devices = [device for entry in entries for device in entry.devices]
    # The kubelet does not list an init container's GPUs. Before 1.34, it lists no claims by default.
    lacks_claims = pod.has_claims and not any(device.by_dra for device in devices)
    if lacks_claims or len(gpu_devices(devices, kinds)) < pod.gpus:
        raise GpugateError("the kubelet does not list all of a pod's devices")


def unallocated_adapters(
    report: Report, listed: Collection[PodDevices], host_root: Path, kinds: ResourceNames
) -> set[str]:
    """Returns the PCI addresses of the adapters that carry data, and whose ports no pod was given."""
    adapters = {port.pci for port in report.ports if port.pci and port.active and not port.ignored}
    return {adapter for adapter in adapters if not share_adapters([adapter], listed, host_root, kinds)}


def bytes_carried(rdma_folder: Path) -> dict[str, int]:
    """Returns the bytes that each adapter has carried so far, by PCI address.

    Traffic reveals users that allocate no adapter, such as storage and pods in the host's network. A virtual
    function gets the count of its whole physical adapter, because they share a cable.
    """
    reader = Reader(rdma_folder)
    carried: Counter[str] = Counter()
    physical_of = {}
    with suppress(OSError):
        for port in reader.ports():
            reader.read_counters(port, _BYTES_PER_COUNT)
            total = sum(port.counters.get(name, 0) * size for name, size in _BYTES_PER_COUNT.items())
            carried[port.adapter.physical_pci] += total
            physical_of[port.adapter.pci] = port.adapter.physical_pci
    return {address: carried[physical] for address, physical in physical_of.items()}


def spare_devices(
    uuids: Collection[str],
    adapters: Iterable[str],
    *,
    gpus: Collection[DriverGpu],
    host_root: Path,
) -> Devices:
    """Describes these devices for a check.

    They are not marked as `whole`. So if a process is on one of the GPUs, a check skips its test, and
    reports no fault.
    """
    wanted = set(adapters) if len(uuids) > 1 else set()  # a loopback needs two GPUs
    verbs = {name: adapter for name, (adapter, _) in all_verbs(host_root).items() if adapter in wanted}
    return Devices(
        gpus=tuple(sorted(uuids)),
        wants_rdma=bool(verbs),
        adapters=tuple(sorted(set(verbs.values()))),
        # Marking the adapters as shared keeps their speed from being judged. They may be adapters that no job
        # uses, such as those for storage.
        adapters_shared=True,
        files=device_files((gpu for gpu in gpus if gpu.uuid in uuids), verbs),
    )
