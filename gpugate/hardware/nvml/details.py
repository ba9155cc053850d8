"""Reads the parts of a GPU's state that cost more and change less often: memory, links and fabric.

`reader.py` calls this module for a detailed snapshot.
"""

from ctypes import byref
from typing import Any
from uuid import UUID

import pynvml

from gpugate.hardware.nvml.calls import ask, fields, raw_field
from gpugate.hardware.nvml.readings import ClockReason, Fabric, Gpu, Link

# NVML's field ids.
_RETIRED_SINGLE_BIT, _RETIRED_DOUBLE_BIT, _LINK_COUNT, _LINK_STATE = 29, 30, 91, 165
# The field id of each counter of a link. NVLink 5 has other fields, which count receive errors, failed
# recoveries and all recoveries.
_COUNTERS = {"replays": 161, "recoveries": 162, "crc_errors": 163}
_NVLINK5_COUNTERS = {"crc_errors": 208, "recoveries": 214, "recovery_events": 215}
_BLACKWELL = 10  # NVML's number for the architecture
_REMOTE_KINDS = {0: "gpu", 2: "switch"}


def pci_address(info: Any) -> str:
    """Formats NVML's PCI information as sysfs spells the address."""
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0"


def read_details(handle: Any, gpu: Gpu) -> None:
    """Fills in the fields of `gpu` that only a detailed snapshot has."""
    gpu.mig = (ask(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0] == 1
    gpu.slices = _slices(handle) if gpu.mig else []
    gpu.architecture = ask(pynvml.nvmlDeviceGetArchitecture, handle) or 0
    _read_memory(handle, gpu)
    gpu.pcie_width = ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth, handle)
    gpu.pcie_generation = ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, handle)
    if gpu.pcie_generation and (gpu.clock_reasons or 0) & ClockReason.IDLE.value:
        current = ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration, handle)
        gpu.pcie_resting = current is not None and current < gpu.pcie_generation
    gpu.pcie_replays = ask(pynvml.nvmlDeviceGetPcieReplayCounter, handle)
    gpu.fabric = _fabric(handle)
    gpu.links = _links(handle, gpu.architecture)


def read_topology(handle: Any, gpu: Gpu) -> None:
    """Fills in the far end of each NVLink, and the GPU's compute processes."""
    for link in gpu.links:
        if link.up:
            kind = ask(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link.index)
            remote = ask(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link.index)
            link.remote_kind = _REMOTE_KINDS.get(kind, "")
            link.remote_pci = pci_address(remote) if remote else ""
    gpu.processes = _process_ids(handle, mig=gpu.mig)


def _process_ids(handle: Any, *, mig: bool) -> list[int] | None:
    processes = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    if processes is None and mig:  # without privileges, only the slices answer
        processes = []
        for part in slice_handles(handle):
            processes += ask(pynvml.nvmlDeviceGetComputeRunningProcesses, part) or []
    return None if processes is None else [process.pid for process in processes]


def slice_handles(handle: Any) -> list[Any]:
    """Returns the handles of those of a GPU's MIG slices that this process may use."""
    indices = range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    found = (ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index) for index in indices)
    return [part for part in found if part]


def _slices(handle: Any) -> list[str]:
    return [uuid for part in slice_handles(handle) if (uuid := ask(pynvml.nvmlDeviceGetUUID, part))]


def _read_memory(handle: Any, gpu: Gpu) -> None:
    gpu.uncorrected_errors = ask(
        pynvml.nvmlDeviceGetTotalEccErrors,
        handle,
        pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
        pynvml.NVML_VOLATILE_ECC,
    )
    if rows := ask(pynvml.nvmlDeviceGetRemappedRows, handle):
        _corrected, _uncorrected, remap_pending, remap_failed = rows
        gpu.remap_pending, gpu.remap_failed = bool(remap_pending), bool(remap_failed)
    if repairs := ask(pynvml.nvmlDeviceGetRepairStatus, handle):
        gpu.repair_pending = any(repairs)
    sram = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    if ask(pynvml.nvmlDeviceGetSramEccErrorStatus, handle, byref(sram)) is not None:
        gpu.sram_exceeded = bool(sram.bThresholdExceeded)
    if (pending := ask(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)) is not None:
        gpu.retirement_pending = bool(pending)
        retired = fields(handle, [_RETIRED_SINGLE_BIT, _RETIRED_DOUBLE_BIT])
        gpu.retired_pages = sum(count or 0 for count in retired)


def _fabric(handle: Any) -> Fabric | None:
    """Reads the GPU's state in the NVLink fabric with the newest call that the driver has."""
    for version in (pynvml.c_nvmlGpuFabricInfo_v3_t, pynvml.c_nvmlGpuFabricInfo_v2_t):
        info = version()
        if ask(pynvml.nvmlDeviceGetGpuFabricInfoV, handle, byref(info)) is not None:
            return _fabric_of(handle, info)
    first = pynvml.c_nvmlGpuFabricInfo_t()  # all that older drivers offer
    ask(pynvml.nvmlDeviceGetGpuFabricInfo, handle, byref(first))
    return _fabric_of(handle, first)


def _fabric_of(handle: Any, info: Any) -> Fabric | None:
    if not info.state:
        return None
    mask, summary = getattr(info, "healthMask", 0), getattr(info, "healthSummary", 0)
    fabric = Fabric(info.state, info.status, mask, summary)
    if any(info.clusterUuid):
        fabric.cluster_uuid, fabric.clique = str(UUID(bytes=bytes(info.clusterUuid))), info.cliqueId
        place = pynvml.c_nvmlPlatformInfo_v2_t()
        if ask(pynvml.nvmlDeviceGetPlatformInfo, handle, byref(place)) is not None:
            fabric.chassis = raw_field(place, "chassisSerialNumber").decode(errors="replace")
            fabric.slot, fabric.tray = ord(raw_field(place, "slotNumber")), ord(raw_field(place, "trayIndex"))
    return fabric


def _links(handle: Any, architecture: int) -> list[Link]:
    """Reads the state and the counters of all NVLinks in one call.

    A link that does not answer is left out.
    """
    indices = range(min(fields(handle, [_LINK_COUNT])[0] or 0, pynvml.NVML_NVLINK_MAX_LINKS))
    counters = _NVLINK5_COUNTERS if architecture >= _BLACKWELL else _COUNTERS
    ids = (_LINK_STATE, *counters.values())
    values = iter(fields(handle, [(field_id, index) for index in indices for field_id in ids]))
    links = []
    for index in indices:
        state = next(values)
        counts: dict[str, Any] = {name: next(values) or 0 for name in counters}
        counts.setdefault("recovery_events", counts["recoveries"])
        # Older drivers lack the field, which is tried first because only it can tell that a link sleeps.
        if state is None:
            state = ask(pynvml.nvmlDeviceGetNvLinkState, handle, index)
        if state is not None:
            links.append(Link(index, up=state != 0, **counts))
    return links
