"""Measures how soon the controller taints a node in a large, busy cluster, also as a new leader."""

import json
import math
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

from benchmarks.busy_cluster import BusyCluster
from benchmarks.controller import cpu_seconds, peak_mb, set_conditions
from benchmarks.idle import FLEET
from benchmarks.throttle import Throttle
from gpugate.api import names
from gpugate.kube.client import GPUNODES, NODES, Api, namespaced, with_retries
from gpugate.kube.informer import Informer
from gpugate.util.errors import GpugateError
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from sandbox.tiers.local import LocalCluster, Service

CHURN, FAULTS, COLD_STARTS = 100, 150, 3
VALUES = {"logLevel": "warning", "tests": {"idle": {"enabled": True}}, "controller": {"leaseDuration": 15}}
_SCRAPE, _BETWEEN_FAULTS = 30, 0.5
_FLOOR = "gpugate.io/floor"  # the floor writes as the controller, which may set only gpugate's own labels
_LEASE = namespaced(NAMESPACE, "leases", names.LEASE, group="coordination.k8s.io/v1")
# The API server and etcd may each use 40% of the memory, and so spend less of the cores on collecting it.
_SPARE_THE_CORES = {
    "GOGC": "400",
    "GOMEMLIMIT": str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 4 // 10),
}


class Stopwatch:
    """Times how long it takes until a node has a label."""

    def __init__(self, api: Api, label: str) -> None:
        self._label, self._changed = label, threading.Condition()
        self.informer = Informer(
            api, NODES, transform=bool, on_change=self._notify, query={"labelSelector": label}
        )
        self.informer.start().synced.wait()

    def _notify(self, *change: object) -> None:
        with self._changed:
            self._changed.notify()

    def seconds(self, node: str, *actions: Callable[[], object]) -> float:
        time.sleep(_BETWEEN_FAULTS)
        began = time.monotonic()
        for action in actions:
            action()
        with self._changed:
            if not self._changed.wait_for(lambda: self.informer.get(node), 300):
                raise GpugateError(f"{node} did not get the label {self._label}")
        return time.monotonic() - began


class Measurements:
    """Takes the measurements. The controllers and the floors both go through the throttle."""

    def __init__(self, cluster: LocalCluster, busy: BusyCluster) -> None:
        self._cluster, self._busy, self._unused = cluster, busy, iter(busy.nodes)
        self._throttle = Throttle(cluster)
        self._floor_api = Api.connect(
            cluster.account_kubeconfig("controller", server=self._throttle.second_url)
        )
        self._to_hold, self._to_floor = (
            Stopwatch(cluster.api, names.HELD_LABEL),
            Stopwatch(cluster.api, _FLOOR),
        )
        self._controllers: list[Service] = []  # the leader is the first

    def run(self, churn: int) -> dict[str, float]:
        try:
            with self._busy.under_load(churn, (self._scrape, 1 / _SCRAPE)):
                figures = self._cold_starts() | self._warm_up() | self._faults() | self._changes_of_leader()
        finally:
            self._to_hold.informer.stop()
            self._to_floor.informer.stop()
        return figures | {"busy_throttled_percent": self._throttle.refused_percent()}

    def _scrape(self, turn: int) -> None:
        for controller in self._controllers.copy():
            controller.fetch("/metrics")

    def _start_controller(self) -> None:
        kubeconfig = self._cluster.account_kubeconfig("controller", server=self._throttle.url)
        self._controllers.append(
            self._cluster.start_service("controller", VALUES, kubeconfig=kubeconfig, wait=False)
        )

    def _wait_until_ready(self) -> None:
        wait_for("the controller's caches", lambda: self._controllers[-1].fetch("/readyz"), 1200, every=1)

    def _fail(self, node: str) -> None:
        set_conditions(self._cluster, node, [names.Condition.XID], "True")

    def _cold_starts(self) -> dict[str, float]:
        """Times from the start of the only controller to the taint of a node that is already faulty."""
        ours, floors = [], []
        for _ in range(COLD_STARTS):
            began = time.monotonic()
            for path in (NODES, GPUNODES):
                if sum(1 for _ in self._floor_api.items(path)) != len(self._busy.nodes):
                    raise GpugateError(f"the list of {path} is incomplete")
            floors.append(time.monotonic() - began)
            self._fail(node := next(self._unused))
            ours.append(self._to_hold.seconds(node, self._start_controller))
            self._controllers.pop().process.kill()
            self._cluster.api.delete(_LEASE)
        first_hold, floor = statistics.median(ours), statistics.median(floors)
        return {
            "busy_first_hold_s": first_hold,
            "busy_first_hold_floor_s": floor,
            "busy_first_hold_ratio": first_hold / floor,
        }

    def _warm_up(self) -> dict[str, float]:
        """Starts a leader and then a standby."""
        began = time.monotonic()
        self._start_controller()
        self._wait_until_ready()
        seconds = time.monotonic() - began
        self._start_controller()
        self._wait_until_ready()
        return {"busy_start_s": seconds}

    def _bare_taint(self, node: str) -> None:
        set_conditions(self._cluster, node, ["Floor"], "True")
        body = {
            "metadata": {"labels": {_FLOOR: ""}},
            "spec": {"taints": [{"key": _FLOOR, "effect": "NoSchedule"}]},
        }
        with_retries(lambda: self._floor_api.patch(f"{NODES}/{node}", body))

    def _faults(self) -> dict[str, float]:
        ours, floor = [], []
        began, changes, cpu = time.monotonic(), self._busy.changes, list(map(cpu_seconds, self._controllers))
        for _ in range(FAULTS):
            faulty, other = next(self._unused), next(self._unused)
            ours.append(1000 * self._to_hold.seconds(faulty, partial(self._fail, faulty)))
            floor.append(1000 * self._to_floor.seconds(other, partial(self._bare_taint, other)))
        seconds, (leader, standby) = time.monotonic() - began, self._controllers
        return {
            "busy_churn_per_s": (self._busy.changes - changes) / seconds,
            "busy_taint_median_ms": _quantile(ours, 0.5),
            "busy_taint_p99_ms": _quantile(ours, 0.99),
            "busy_taint_slowest_ms": max(ours),
            "busy_taint_floor_median_ms": _quantile(floor, 0.5),
            "busy_taint_floor_p99_ms": _quantile(floor, 0.99),
            "busy_taint_floor_slowest_ms": max(floor),
            "busy_taint_p99_ratio": _quantile(ours, 0.99) / _quantile(floor, 0.99),
            "busy_controller_cpu_percent": 100 * (cpu_seconds(leader) - cpu[0]) / seconds,
            "busy_standby_cpu_percent": 100 * (cpu_seconds(standby) - cpu[1]) / seconds,
            "busy_leader_rss_mb": peak_mb(leader),
            "busy_standby_rss_mb": peak_mb(standby),
            "busy_controller_rss_mb": max(peak_mb(leader), peak_mb(standby)),
        }

    def _changes_of_leader(self) -> dict[str, float]:
        """Kills the leader as a fault appears. Then it stops the next one cleanly, as an upgrade does."""
        leader, node = self._controllers.pop(0).process, next(self._unused)
        failover = self._to_hold.seconds(node, leader.kill, partial(self._fail, node))
        self._start_controller()
        self._wait_until_ready()
        leader, node = self._controllers.pop(0).process, next(self._unused)
        handover = self._to_hold.seconds(node, leader.stop, partial(self._fail, node))
        return {"busy_failover_s": failover, "busy_handover_s": handover}


def _quantile(figures: list[float], share: float) -> float:
    return sorted(figures)[math.ceil(share * len(figures)) - 1]


def measure(fleet: int = FLEET, churn: int = CHURN) -> dict[str, float]:
    with patch.dict(os.environ, _SPARE_THE_CORES), LocalCluster() as cluster:
        cluster.apply_chart()
        busy = BusyCluster(cluster, fleet)
        size = busy.fill()
        return {"busy_nodes": fleet, **size, **Measurements(cluster, busy).run(churn)}


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=2))
