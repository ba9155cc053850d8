"""Tells whether anything but the pod itself is using a GPU."""

import re
from typing import Any, NamedTuple

import pynvml

from gpugate.checking.request import CheckRequest
from gpugate.hardware.nvml.calls import ask
from gpugate.hardware.nvml.details import slice_handles
from gpugate.hardware.nvml.readings import Gpu
from preflight.partitions import uses_mps

_IDLE_BYTES = 2 << 30  # an idle GPU uses less; the driver keeps some hundreds of MiB for itself
# Matches superchips such as the GH200, whose GPU memory is a NUMA node of the kernel by default. The name is
# needed because drivers before 550 have no call that says so.
_SUPERCHIP = re.compile(r"\bG[HB]\d{3}\b")


class Memory(NamedTuple):
    """A GPU's memory, as NVML reports it."""

    used: int  # bytes
    is_numa_node: bool  # if so, the kernel's page cache counts as used memory


def read_memory(indices: set[int]) -> dict[int, Memory]:
    """Reads each GPU's memory. Call it in a worker."""
    pynvml.nvmlInit()
    found = {}
    for index in indices:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        # Without privileges, a GPU in MIG mode answers only for each slice.
        used = max(map(_used_bytes, [handle, *slice_handles(handle)]))
        numa_node = ask(pynvml.nvmlDeviceGetNumaNodeId, handle)
        found[index] = Memory(used, numa_node is not None)
    return found


def _used_bytes(handle: Any) -> int:
    # The first version of this call counts what the driver reserves, which is gigabytes on a large GPU.
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2) or ask(
        pynvml.nvmlDeviceGetMemoryInfo, handle
    )
    return int(memory.used) if memory else 0


def occupant(gpu: Gpu, memory: Memory, request: CheckRequest) -> str:
    """Describes what else is using the GPU. Returns "" if nothing is, or if it may be the pod's sidecar."""
    own_pids = request.node.sidecar_pids
    if own_pids and request.node.whole and not request.in_runner:
        return ""  # in a container, NVML's process ids cannot be matched with the sidecar's
    # The MPS server stays on the GPU between clients. A container cannot read process names, so one process
    # is assumed to be the server.
    servers = 1 if request.has_whole_node and uses_mps() else 0
    if gpu.processes and len(set(gpu.processes)) > servers:
        return "another process is using the GPU" if set(gpu.processes).difference(own_pids) else ""
    # NVML may hide the processes of other containers, but not the memory that they hold.
    if memory.used > _IDLE_BYTES and not (memory.is_numa_node or _SUPERCHIP.search(gpu.name)):
        return f"{memory.used >> 30} GiB of the GPU's memory is in use"
    return ""
