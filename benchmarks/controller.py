"""The controller on a large fleet: its memory, its idle writes, and a burst of faults beside its floor.

The floor is the same number of taints, patched concurrently by a client that has nothing else to do.
"""

import json
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpugate.core import names
from gpugate.core.report import Report, ReportedGpu
from gpugate.kube.client import GPUNODES, NODES, STRATEGIC_PATCH, namespaced
from gpugate.kube.events import timestamp
from sandbox.shell import wait_for
from sandbox.tiers.local import LocalCluster, Service
from sandbox.workloads import pod_spec

FLEET = 5000
PODS_PER_NODE = 4
THREADS = 16
IDLE_SECONDS = 5
VALUES = {"controller": {"leaseDuration": 60}, "logLevel": "warning"}


def _each(work: Callable[[Any], object], items: Iterable[Any]) -> float:
    began = time.monotonic()
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in pool.map(work, items):
            pass
    return time.monotonic() - began


def _total(service: Service, pattern: str) -> float:
    found = re.findall(rf"^{pattern} (\S+)$", service.fetch("/metrics") or "", re.MULTILINE)
    return sum(map(float, found))


def _set_conditions(cluster: LocalCluster, node: str, kinds: Iterable[str], status: str) -> None:
    fields = {"status": status, "reason": "Benchmark", "lastTransitionTime": timestamp(time.time())}
    conditions = [{"type": kind, **fields} for kind in kinds]
    cluster.api.patch(f"{NODES}/{node}/status", {"status": {"conditions": conditions}}, STRATEGIC_PATCH)


def _add(cluster: LocalCluster, namespace: str, node: str) -> None:
    cluster.add_node(node)
    _set_conditions(cluster, node, names.AGENT_CONDITIONS, "False")
    for index in range(PODS_PER_NODE):
        pod = {"metadata": {"name": f"{node}-{index}"}, "spec": {**pod_spec(), "nodeName": node}}
        cluster.api.create(namespaced(namespace, "pods"), pod)


def _report(cluster: LocalCluster, node: str) -> None:
    gpus = tuple(ReportedGpu(uuid=f"GPU-{index}-{node:0>34}", model="H100") for index in range(8))
    cluster.api.patch(
        f"{GPUNODES}/{node}/status", {"status": Report(heartbeat=time.time(), gpus=gpus).to_json()}
    )


def _start(cluster: LocalCluster, nodes: int) -> Service:
    controller = cluster.start_service("controller", VALUES)
    wait_for(
        "the controller to see every node",
        lambda: _total(controller, r"gpugate_nodes\S+") == nodes,
        300,
        every=1,
    )
    return controller


def _burst_seconds(cluster: LocalCluster, controller: Service, nodes: list[str]) -> float:
    """Up to the last taint. The controller is suspended while the faults are written, to get all at once."""
    controller.process.popen.send_signal(signal.SIGSTOP)
    _each(lambda node: _set_conditions(cluster, node, [names.Condition.XID], "True"), nodes)
    version = cluster.api.get(NODES, {"limit": 1})["metadata"]["resourceVersion"]
    began, waiting = time.monotonic(), set(nodes)
    controller.process.popen.send_signal(signal.SIGCONT)
    for event in cluster.api.watch(NODES, {"labelSelector": names.HELD_LABEL, "resourceVersion": version}):
        waiting.discard(event["object"]["metadata"].get("name"))
        if not waiting:
            return time.monotonic() - began
    raise TimeoutError(f"{len(waiting)} nodes were never tainted")


def measure(fleet: int = FLEET) -> dict[str, float]:
    nodes, tenth = [f"n{index}" for index in range(fleet)], fleet // 10
    with LocalCluster() as cluster:
        cluster.apply_chart()
        namespace = cluster.create_namespace()
        for process in cluster.control_plane.controllers:  # a real cluster gives them cores of their own
            process.kill()
        _each(lambda node: _add(cluster, namespace, node), nodes)
        first = _start(cluster, fleet)
        saves = r'gpugate_controller_actions_total\{action="Save",outcome="done"\}'
        wait_for("a record for each node", lambda: _total(first, saves) >= fleet, 600, every=1)
        _each(lambda node: _report(cluster, node), nodes)
        first.process.stop()

        taint = {"spec": {"taints": [{"key": "example.com/floor", "effect": "NoSchedule"}]}}
        floor = _each(lambda node: cluster.api.patch(f"{NODES}/{node}", taint), nodes[-tenth:])
        controller = _start(cluster, fleet)
        start_cpu = _total(controller, "process_cpu_seconds_total")
        time.sleep(IDLE_SECONDS)
        idle_writes = _total(controller, r"gpugate_controller_actions_total\S+")
        burst = _burst_seconds(cluster, controller, nodes[:tenth])
        status = Path(f"/proc/{controller.process.pid}/status").read_text()
        [peak_kib] = re.findall(r"VmHWM:\s+(\d+)", status)
        return {
            "controller_nodes": fleet,
            "controller_rss_mb": int(peak_kib) / 1024,
            "controller_start_cpu_s": start_cpu,
            "controller_cpu_s": _total(controller, "process_cpu_seconds_total"),
            "controller_idle_writes_per_s": idle_writes / IDLE_SECONDS,
            "burst_s": burst,
            "burst_floor_s": floor,
            "burst_ratio": burst / floor,
        }


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=2))
