"""Reads a node's incident from the cluster, for the scenes and the tests."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from gpugate.api.baselines import Baselines
from gpugate.api.gpunode import GpuNodeSpec, Transition
from gpugate.api.names import BASELINES_CONFIGMAP
from gpugate.api.record import Json
from gpugate.api.stored import open_spec
from gpugate.kube.client import GPUNODES, NODES, namespaced
from sandbox.cluster import MODE_LABEL, NAMESPACE, Cluster
from sandbox.shell import wait_for
from sandbox.stage import Stage
from sandbox.workloads import is_running, node_of

_DRIVER_NUMBERS = itertools.count(10)


def lifecycle(cluster: Cluster, node: str) -> GpuNodeSpec:
    """Returns the spec of the node's GpuNode, which has its state, its incident and its history."""
    return open_spec(cluster.api.get(f"{GPUNODES}/{node}")["spec"])[0]


def baselines(cluster: Cluster, node: str) -> frozenset[str]:
    """Returns the tests that have passed on the node's type."""
    stored = cluster.api.find(namespaced(NAMESPACE, "configmaps", BASELINES_CONFIGMAP)) or {}
    return Baselines.read(stored).of(lifecycle(cluster, node).node_type)


def give_new_driver(cluster: Cluster, node: str) -> None:
    """Gives the node a driver version that no node has had, and so a type that has no baselines."""
    version = f"590.{next(_DRIVER_NUMBERS)}.01"
    cluster.machines[node].set({"driver.version": version})

    def is_seen() -> bool:
        node_type = lifecycle(cluster, node).node_type
        return node_type is not None and node_type.driver == version

    wait_for(f"gpugate to see the new driver on {node}", is_seen)


class History:
    """Reads a node's transitions since this object was made. A state may be too brief to be polled."""

    def __init__(self, cluster: Cluster, node: str) -> None:
        self._cluster, self._node = cluster, node
        self._after = max((entry.at for entry in lifecycle(cluster, node).history), default=0)

    def entries(self) -> list[Transition]:
        return [entry for entry in lifecycle(self._cluster, self._node).history if entry.at > self._after]

    def reasons(self) -> list[str]:
        return [entry.reason for entry in self.entries()]

    def find(self, reason: str) -> Transition | None:
        return next((entry for entry in self.entries() if entry.reason == reason), None)

    def __str__(self) -> str:
        return "\n".join(f"{entry.state:<12}{entry.message}" for entry in self.entries())


@contextmanager
def in_mode(cluster: Cluster, mode: str, *nodes: str) -> Iterator[None]:
    """Puts nodes into the sandbox's pool for that mode."""

    def label(value: str | None) -> None:
        for node in nodes:
            cluster.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {MODE_LABEL: value}}})

    label(mode)
    try:
        yield
    finally:
        label(None)


def running_on(stage: Stage, namespace: str, node: str, app: str = "train") -> Json | None:
    """Returns a running pod of the app on the node, if there is one."""

    def wanted(pod: Json) -> bool:
        return is_running(pod) and node_of(pod) == node and pod["metadata"]["labels"]["app"] == app

    return stage.find_pod(namespace, wanted)
