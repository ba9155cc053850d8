"""Measures each RDMA adapter's speed, so that the controller can compare it with other adapters.

`nccl-loopback` calls this during a survey, which is a test whose speeds are kept and compared between nodes.
The measurement gives no verdict.
"""

from collections.abc import Sequence
from contextlib import suppress

from gpugate.api.speeds import AdapterSpeed, Speeds, rounded
from gpugate.hardware.nccl.allreduce import all_reduce
from gpugate.hardware.nccl.measurement import MIB
from gpugate.hardware.nvml.readings import Gpu
from gpugate.hardware.rdma.affinity import Affinity
from gpugate.hardware.rdma.reader import Port
from preflight.nccl_paths import RdmaPath, only_port_variables
from preflight.run import CheckRun
from preflight.worker import Worker, WorkerFailed

_MAX_SECONDS_PER_ADAPTER = 20.0
_RESERVED_SECONDS = 2.0  # left unused before the check's deadline, so that the check can finish


def time_adapters(run: CheckRun, ports: Sequence[Port], gpus: Sequence[Gpu]) -> Speeds | None:
    """Times an all-reduce through each adapter, between the two GPUs that are nearest to it.

    An adapter is left out where a neighbour's traffic, or its distance from these GPUs, would slow it.
    """
    if run.request.node.adapters_shared:
        return None
    speeds, size = [], run.request.checks.nccl_loopback.size_mib * MIB
    ports = sorted({port.adapter.name: port for port in ports}.values(), key=lambda port: port.adapter.pci)
    positions = {gpu.pci: position for position, gpu in enumerate(gpus)}
    affinity = Affinity(run.rdma_folder, [port.adapter for port in ports], list(positions))
    for port in ports:
        if not (affinity.is_used(port.adapter) and affinity.is_near(port.adapter, gpu_count=2)):
            continue
        timeout = min(_MAX_SECONDS_PER_ADAPTER, run.seconds_left - _RESERVED_SECONDS)
        if timeout <= 0:
            break
        first, second = sorted(positions[gpu] for gpu in affinity.gpus_for(port.adapter)[:2])
        if busbw := _measure(port, [gpus[first].uuid, gpus[second].uuid], size, timeout):
            speeds.append(AdapterSpeed(port.adapter.name[:32], port.rate_gbps, rounded(busbw), first, second))
    return Speeds(adapters=tuple(speeds)) if speeds else None


def _measure(port: Port, uuids: Sequence[str], size: int, timeout: float) -> float | None:
    """Returns the bus bandwidth through one port, or None if the all-reduce failed or did not use RDMA."""
    variables = {**RdmaPath.variables, **only_port_variables(port.adapter.name, port.number)}
    with suppress(WorkerFailed), Worker(variables) as worker:
        measurement = worker.call(all_reduce, uuids, size, timeout=timeout)
        if "via NET/IB" in worker.log:
            return measurement.busbw
    return None
