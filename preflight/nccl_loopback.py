"""The `nccl-loopback` check: an all-reduce among the pod's GPUs, then again through its RDMA adapters."""

import os
import resource
from collections.abc import Sequence

# numpy would start a thread for each core of the node, which takes time and makes forking unsafe.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from gpugate.api.findings import Verdict
from gpugate.api.result import RDMA_NOT_TESTED
from gpugate.hardware.nccl.topology import usable_nvlinks
from gpugate.hardware.nvml.readings import Gpu
from gpugate.hardware.rdma.reader import read_ports
from preflight.adapter_speeds import time_adapters
from preflight.gpus import describe, gpus_to_load
from preflight.nccl_partitions import run_on_each_device
from preflight.nccl_pass import LoopbackPass
from preflight.nccl_paths import LocalPath, RdmaPath
from preflight.partitions import are_partitioned
from preflight.run import CheckRun
from preflight.worker import Worker


def check(run: CheckRun) -> None:
    settings = run.request.checks.nccl_loopback
    if not (gpus := gpus_to_load(run)):
        return
    if are_partitioned(gpus):
        run_on_each_device(run, gpus)
        if run.request.rdma and settings.rdma.enabled:
            run.note(RDMA_NOT_TESTED, "RDMA not tested: a loopback needs two whole GPUs")
        return
    links = ""
    if len(gpus) > 1:
        links = ", joined by NVLink" if usable_nvlinks(gpus) else ", joined by PCIe"
    run.say(f"Testing: an all-reduce of {settings.size_mib} MiB on {describe(gpus)}{links}")
    local = LoopbackPass(run, LocalPath(settings), gpus)
    if not local.run():
        return
    if run.request.rdma and settings.rdma.enabled:
        _test_rdma(run, gpus)
    if run.request.is_own_run and run.outcome().verdict is not Verdict.UNHEALTHY:
        local.try_fewer_gpus()


def _test_rdma(run: CheckRun, gpus: Sequence[Gpu]) -> None:
    """Repeats the all-reduce through the RDMA adapters. In a survey, it also times each adapter."""
    if len(gpus) == 1:
        run.note(RDMA_NOT_TESTED, "RDMA not tested: a loopback needs two GPUs")
        return
    run.say("Testing: the same through the pod's RDMA adapters")
    # RDMA pins memory, so raise the memlock limit as far as is allowed.
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    with Worker() as worker:
        ports = worker.call(read_ports, run.rdma_folder, timeout=run.seconds_left)
    path = RdmaPath(run.request.checks.nccl_loopback, ports, shared=run.request.node.adapters_shared)
    if LoopbackPass(run, path, gpus).run() and run.request.survey:
        run.say("Timing each adapter by itself")
        run.speeds = time_adapters(run, [port for port in ports if port.adapter.name in path.listed], gpus)
