"""A large cluster whose pods come and go."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks import seed
from benchmarks.controller import checked_pod, set_conditions
from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.record import Json
from gpugate.api.report import Report
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES, NODES, PODS, STRATEGIC_PATCH, namespaced
from gpugate.kube.events import timestamp
from monitor.agent.host import Host
from monitor.agent.once import look_once
from sandbox.shell import wait_for
from sandbox.tiers.local import LocalCluster

PODS_PER_NODE, GPU_PODS_PER_NODE = 20, 4
_HEARTBEAT = 162


class BusyCluster:
    def __init__(self, cluster: LocalCluster, fleet: int) -> None:
        self.cluster, self.api, self.nodes = cluster, cluster.api, [f"n{index}" for index in range(fleet)]
        self.namespace = cluster.create_namespace(labels={names.PREFLIGHT_LABEL: names.PREFLIGHT_ENABLED})
        for process in cluster.control_plane.controllers:  # a real cluster gives them cores of their own
            process.kill()
        self.kinds = [checked_pod(), seed.service_pod("web")]
        self._serial, self._over = itertools.count(), threading.Event()
        self._pending: deque[tuple[str, Json]] = deque()
        self._running: deque[str] = deque()
        self._waiting: list[str] = []
        self.changes = 0

    def fill(self) -> dict[str, float]:
        """Stores the nodes, their pods and their histories, and returns figures about their size."""
        cluster, machine = self.cluster, self.cluster.add_machine("model")
        settings = Settings.model_validate({"dcgm": {"addresses": []}})
        self.report: Report = look_once(settings, Host(machine.root))[1]
        cluster.add_node("model", machine=machine)
        set_conditions(cluster, "model", names.AGENT_CONDITIONS, "False")
        images = [
            {"names": [f"example.com/team/image-{n}@sha256:{'c' * 64}"], "sizeBytes": n} for n in range(50)
        ]
        node = self.api.patch(f"{NODES}/model/status", {"status": {"images": images}})
        gpu_pod, other = (self._start(*self._create(kind, "model")) for kind in range(2))
        self.api.delete(f"{NODES}/model")
        self.api.delete(namespaced(self.namespace, "pods"), {"gracePeriodSeconds": 0})
        seed.store(cluster, "minions", (seed.copy_of(node, name) for name in self.nodes))
        seed.store(cluster, "gpugate.io/gpunodes", map(self._gpunode, self.nodes))
        pods = (
            seed.copy_of(pod, f"pod-{at}-{name}", ownerReferences=seed.owned_by(f"app-{at}-{name[-3:]}"))
            | {"spec": pod["spec"] | {"nodeName": name}}
            for name in self.nodes
            for at, pod in enumerate(
                [gpu_pod] * GPU_PODS_PER_NODE + [other] * (PODS_PER_NODE - GPU_PODS_PER_NODE)
            )
        )
        megabytes, count = seed.store(cluster, "pods", pods), len(self.nodes) * PODS_PER_NODE
        histories = (
            seed.a_year_of_history(n, seed.report_of(self.report, n), at) for at, n in enumerate(self.nodes)
        )
        history = seed.store(cluster, "gpugate.io/gpuhistories", histories)
        last = {"fieldSelector": f"spec.nodeName={self.nodes[-1]}", "resourceVersion": "0"}
        wait_for(
            "the API server to read them",
            lambda: len(self.api.get(PODS, last)["items"]) == PODS_PER_NODE,
            900,
            every=2,
        )
        return {"busy_pods": count, "busy_pod_kb": 1000 * megabytes / count, "history_etcd_mb": history}

    def _gpunode(self, name: str) -> Json:
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": seed.uid_of("Node", name)}
        metadata = {"ownerReferences": [owner], "creationTimestamp": timestamp(time.time())}
        body = {"spec": GpuNodeSpec().to_json(), "status": seed.report_of(self.report, name).to_json()}
        return seed.copy_of(
            {"apiVersion": names.API_VERSION, "kind": "GpuNode", "metadata": metadata} | body, name
        )

    def _create(self, kind: int, node: str) -> tuple[str, Json]:
        (pod, status), name = self.kinds[kind], f"new-{next(self._serial)}"
        own = {"metadata": pod["metadata"] | {"name": name}, "spec": pod["spec"] | {"nodeName": node}}
        self.api.create(namespaced(self.namespace, "pods"), own)
        return namespaced(self.namespace, "pods", name), status

    def _start(self, path: str, status: Json) -> Json:
        return self.api.patch(f"{path}/status", {"status": status})

    def churn(self, turn: int) -> None:
        """Creates, starts or deletes a pod, in turns. Every fifth pod has GPUs."""
        if turn % 3 == 1 and self._pending:
            path, status = self._pending.popleft()
            self._start(path, status)
            self._running.append(path)
        elif turn % 3 == 2 and self._running:
            self.api.delete(self._running.popleft(), {"gracePeriodSeconds": 0})
        else:
            self._pending.append(self._create(min(1, turn % 5), self.nodes[turn * 7 % len(self.nodes)]))
        self.changes += 1

    def beat(self, turn: int) -> None:
        """Writes one agent's heartbeat."""
        node, now = self.nodes[-1 - turn % len(self.nodes)], time.time()
        conditions = [{"type": kind, "lastHeartbeatTime": timestamp(now)} for kind in names.AGENT_CONDITIONS]
        self.api.patch(f"{NODES}/{node}/status", {"status": {"conditions": conditions}}, STRATEGIC_PATCH)
        self.api.patch(f"{GPUNODES}/{node}/status", {"status": {"heartbeat": now}})

    def schedule_elsewhere(self, turn: int) -> None:
        """Plays a second scheduler. In turns, it creates a GPU pod that waits, and binds that pod."""
        pods = namespaced(self.namespace, "pods")
        if self._waiting:
            name, node = self._waiting.pop(), {"name": self.nodes[turn * 11 % len(self.nodes)]}
            self.api.create(f"{pods}/{name}/binding", {"metadata": {"name": name}, "target": node})
            self._running.append(f"{pods}/{name}")
        else:
            pod, name = self.kinds[0][0], f"waits-{turn}"
            spec = pod["spec"] | {"schedulerName": "volcano"}
            self.api.create(pods, {"metadata": pod["metadata"] | {"name": name}, "spec": spec})
            self._waiting.append(name)

    @contextmanager
    def under_load(self, churn: int, *more: tuple[Callable[[int], object], float]) -> Iterator[None]:
        """Keeps the cluster busy during the block.

        `more` has further steps, each with its rate per second.
        """
        loads = [
            (self.churn, churn),
            (self.beat, len(self.nodes) / _HEARTBEAT),
            (self.schedule_elsewhere, 1),
            *more,
        ]
        with ThreadPoolExecutor(len(loads)) as pool:
            try:
                for load in loads:
                    pool.submit(self.repeat, *load)
                yield
            finally:
                self._over.set()

    def repeat(self, step: Callable[[int], object], per_second: float) -> None:
        """Calls a step at a steady rate. It skips a turn if the API server is too slow to keep up."""
        began, room = time.monotonic(), threading.Semaphore(12)
        with ThreadPoolExecutor(12) as pool:
            for turn in itertools.count():
                if self._over.wait(max(0, began + turn / per_second - time.monotonic())):
                    return
                if room.acquire(blocking=False):
                    pool.submit(step, turn).add_done_callback(lambda _: room.release())
