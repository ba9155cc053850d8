"""The controller on a large fleet: its memory, its idle writes, and a burst of faults beside its floor.

The floor is the same number of taints, patched concurrently by a client that has nothing else to do.
"""

import json
import os
import re
import signal
import statistics
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.idle import FLEET, writes_per_second
from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.api.report import Report, ReportedGpu
from gpugate.api.result import CheckResult
from gpugate.checking.policy import Policies
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES, NODES, PODS, STRATEGIC_PATCH, namespaced
from gpugate.kube.events import timestamp
from gpugate.kube.pods import check_containers
from gpugate.util.errors import GpugateError
from sandbox.shell import wait_for
from sandbox.tiers.local import LocalCluster, Service
from sandbox.workloads import pod_spec
from webhook.mutation import Facts, mutate

PODS_PER_NODE = 4
THREADS = 16
IDLE_SECONDS = 10
BURSTS = 7  # the API server's garbage collection can double the time of any one, or of its floor
VALUES = {"logLevel": "warning", "budgets": {"held": "100%"}}
_SUSPENDABLE = {**VALUES, "controller": {"leaseDuration": 120}}  # the lease must outlast each suspension


def _time_in_parallel(work: Callable[[Any], object], items: Iterable[Any]) -> float:
    began = time.monotonic()
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in pool.map(work, items):
            pass
    return time.monotonic() - began


def _total(service: Service, pattern: str) -> float:
    found = re.findall(rf"^{pattern} (\S+)$", wait_for("a scrape", lambda: service.fetch("/metrics")), re.M)
    return sum(map(float, found))


def set_conditions(cluster: LocalCluster, node: str, kinds: Iterable[str], status: str) -> None:
    fields = {"status": status, "reason": "Benchmark", "lastTransitionTime": timestamp(time.time())}
    conditions = [{"type": kind, **fields} for kind in kinds]
    cluster.api.patch(f"{NODES}/{node}/status", {"status": {"conditions": conditions}}, STRATEGIC_PATCH)


@cache
def checked_pod() -> tuple[Json, Json]:
    """Returns a pod as the webhook leaves it, and its status once its checks have passed."""
    pod = mutate({"spec": pod_spec()}, Policies(Settings()).of(""), Facts(now=time.time())).pod
    gpus, now = (f"GPU-{uuid.uuid4()}", f"GPU-{uuid.uuid4()}"), timestamp(time.time())
    statuses = []
    for name, check in check_containers(pod).items():
        result = CheckResult(check=check, verdict=Verdict.HEALTHY, gpus=gpus, message="passed")
        ended = {"exitCode": 0, "message": result.encode(), "startedAt": now, "finishedAt": now}
        statuses.append({"name": name, "ready": True, "state": {"terminated": ended}})
    return pod, {"phase": "Running", "initContainerStatuses": statuses}


@contextmanager
def _suspended(service: Service) -> Iterator[None]:
    service.process.popen.send_signal(signal.SIGSTOP)
    yield
    service.process.popen.send_signal(signal.SIGCONT)


def peak_mb(service: Service) -> float:
    [kib] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())
    return int(kib) * 1024 / 1e6


def _add(cluster: LocalCluster, namespace: str, node: str) -> None:
    cluster.add_node(node)
    set_conditions(cluster, node, names.AGENT_CONDITIONS, "False")
    pod, status = checked_pod()
    for name in (f"{node}-{index}" for index in range(PODS_PER_NODE)):
        own = {"metadata": {**pod["metadata"], "name": name}, "spec": {**pod["spec"], "nodeName": node}}
        cluster.api.create(namespaced(namespace, "pods"), own)
        cluster.api.patch(f"{namespaced(namespace, 'pods', name)}/status", {"status": status})


def _report(cluster: LocalCluster, node: str) -> None:
    gpus = tuple(ReportedGpu(uuid=f"GPU-{index}-{node:0>34}", model="H100") for index in range(8))
    cluster.api.patch(
        f"{GPUNODES}/{node}/status", {"status": Report(heartbeat=time.time(), gpus=gpus).to_json()}
    )


def start(cluster: LocalCluster, nodes: int, values: Json) -> Service:
    controller = cluster.start_service("controller", values, wait=False)
    wait_for(
        "the controller to see every node and pod",
        lambda: controller.fetch("/readyz") and _total(controller, r"gpugate_nodes\S+") == nodes,
        600,
        every=1,
    )
    return controller


def _burst_seconds(cluster: LocalCluster, controller: Service, nodes: list[str]) -> float:
    """Returns the seconds until the last node is tainted.

    The controller is suspended while the faults are written, so that it gets all of them at once.
    """
    with _suspended(controller):
        _time_in_parallel(lambda node: set_conditions(cluster, node, [names.Condition.XID], "True"), nodes)
        version = cluster.api.get(NODES, {"limit": 1})["metadata"]["resourceVersion"]
    began, waiting = time.monotonic(), set(nodes)
    for event in cluster.api.watch(NODES, {"labelSelector": names.HELD_LABEL, "resourceVersion": version}):
        waiting.discard(event["object"]["metadata"].get("name"))
        if not waiting:
            return time.monotonic() - began
    raise GpugateError(f"{len(waiting)} nodes were never tainted")


def _floor_seconds(cluster: LocalCluster, controller: Service, nodes: list[str], turn: int) -> float:
    patch = {"spec": {"taints": [{"key": f"example.com/floor-{turn}", "effect": "NoSchedule"}]}}
    with _suspended(controller):  # so that the floor has the cores to itself
        return _time_in_parallel(lambda node: cluster.api.patch(f"{NODES}/{node}", patch), nodes)


def cpu_seconds(service: Service) -> float:
    fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(controller: Service) -> None:
    """Waits until the controller uses no CPU, so that one step's work is not timed with the next."""

    def idle() -> bool:
        before = cpu_seconds(controller)
        time.sleep(1)
        return cpu_seconds(controller) - before < 0.05

    wait_for("the controller to fall idle", idle, 300, every=0)


def _force_relist(cluster: LocalCluster, controller: Service, node: str) -> None:
    """Makes the controller list everything again.

    It restarts the API server, which then has no earlier history, so the watches that are behind expire.
    """
    with _suspended(controller):
        namespace = cluster.api.get(PODS, {"limit": 1})["items"][0]["metadata"]["namespace"]
        cluster.control_plane.apiserver.restart()
        cluster.control_plane.wait_until_ready()
        set_conditions(cluster, node, [names.Condition.XID], "True")
        pods = namespaced(namespace, "pods", f"{node}-0")
        wait_for(
            "a pod to be deleted", lambda: cluster.api.request("DELETE", pods, {"gracePeriodSeconds": 0})
        )

    def caught_up() -> bool:
        allocated = _total(controller, rf'gpugate_node_gpus_allocated\{{\S*node="{node}"\S*')
        return names.UNHEALTHY_TAINT in cluster.taints(node) and allocated == 2 * (PODS_PER_NODE - 1)

    wait_for("the controller to catch up", caught_up, 300, every=3)
    lines = controller.process.log().splitlines()
    if not any("too old resource version" in line and f'"{PODS}"' in line for line in lines):
        raise GpugateError("the watch on pods did not expire, so the re-list was not measured")


def measure(fleet: int = FLEET) -> dict[str, float]:
    nodes, tenth = [f"n{index}" for index in range(fleet)], fleet // 10
    with LocalCluster() as cluster:
        cluster.apply_chart()
        namespace = cluster.create_namespace()
        for process in cluster.control_plane.controllers:  # a real cluster gives them cores of their own
            process.kill()
        _time_in_parallel(lambda node: _add(cluster, namespace, node), nodes)
        first = start(cluster, fleet, VALUES)
        saves = r'gpugate_controller_actions_total\{action="Save",outcome="done"\}'
        wait_for("a record for each node", lambda: _total(first, saves) >= fleet, 600, every=1)
        _time_in_parallel(lambda node: _report(cluster, node), nodes)
        wait_until_idle(first)
        idle_writes = writes_per_second(cluster, IDLE_SECONDS)
        if not _total(first, "gpugate_controller_leader"):
            raise GpugateError("the controller lost its lease")
        first_peak = peak_mb(first)
        first.process.stop()

        controller = start(cluster, fleet, _SUSPENDABLE)
        bursts, floors, cpu = [], [], []
        for turn in range(BURSTS):
            wait_until_idle(controller)
            bursts.append(_burst_seconds(cluster, controller, nodes[turn * tenth :][:tenth]))
            wait_until_idle(controller)
            cpu.append(cpu_seconds(controller))
            floors.append(_floor_seconds(cluster, controller, nodes[BURSTS * tenth :][:tenth], turn))
        _time_in_parallel(lambda node: _report(cluster, node), nodes)  # a round of heartbeats
        _force_relist(cluster, controller, nodes[-1])
        floor = statistics.median(floors)
        return {
            "controller_nodes": fleet,
            "controller_rss_mb": max(first_peak, peak_mb(controller)),
            "controller_cpu_s": cpu[0],
            "controller_idle_writes_per_s": idle_writes,
            "burst_s": statistics.median(bursts),
            "burst_floor_s": floor,
            "burst_ratio": statistics.median(bursts) / floor,
            "burst_worst_ratio": max(bursts) / floor,
        }


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=2))
