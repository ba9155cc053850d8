"""Finds the holds that a scene or a test has left, and removes what the next one would inherit."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import open_history
from gpugate.api.record import Json
from gpugate.api.stored import open_spec
from gpugate.kube.client import GPUNODES, HISTORIES, MAINTENANCES, NODES
from gpugate.kube.informer import Informer
from gpugate.util.errors import GpugateError
from monitor.controller.cache.read_operators import read_maintenance
from sandbox.cluster import Cluster, has_taint
from sandbox.shell import wait_for

# These fields of a GpuNode's spec count towards a budget, the circuit breaker or a stricter treatment.
_PAST = (
    "lastIncident",
    "earlierIncidents",
    "disruptedAt",
    "repairs",
    "recoveries",
    "relapses",
    "settledReports",
)


class LeakedHoldError(GpugateError):
    """A scene or a test has ended with a hold still in place."""


def records(cluster: Cluster) -> dict[str, GpuNodeSpec]:
    """Returns the GpuNode's spec of each of the sandbox's machines that has one."""
    found = {record["metadata"]["name"]: record.get("spec", {}) for record in cluster.api.items(GPUNODES)}
    return {node: open_spec(spec)[0] for node, spec in found.items() if node in cluster.machines}


def has_hold(node: Json) -> bool:
    """Says whether a Node has gpugate's taint or gpugate's cordon."""
    cordoned = "unschedulable" in node["spec"] and names.HELD_LABEL in node["metadata"]["labels"]
    return cordoned or has_taint(node, names.UNHEALTHY_TAINT)


@contextmanager
def watching_holds(cluster: Cluster) -> Iterator[list[set[str]]]:
    """Yields a list that gains the set of held Nodes at each change. A watch misses none, as a poll would."""
    seen: list[set[str]] = []
    informer: Informer[bool] = Informer(
        cluster.api,
        NODES,
        transform=lambda node: has_hold(node) or None,
        on_change=lambda name, old, new: seen.append(set(informer.snapshot())),
    )
    try:
        wait_for("the list of the nodes", informer.start().synced.is_set)
        yield seen
    finally:
        informer.stop()


def open_incidents(cluster: Cluster) -> dict[str, str]:
    """Describes, by node, each incident that has not ended. A Deferred node has one, but no hold yet."""
    return {
        node: f"{node} is {spec.state} ({spec.message})"
        for node, spec in records(cluster).items()
        if spec.incident
    }


def held_nodes(cluster: Cluster) -> list[str]:
    """Describes each Node that is held."""
    return [f"{node['metadata']['name']} is held" for node in cluster.api.items(NODES) if has_hold(node)]


def unfinished_maintenances(cluster: Cluster) -> list[str]:
    """Describes each GpuMaintenance that is in effect, or still to come, on any node."""
    return [
        f"the GpuMaintenance {maintenance['metadata']['name']} has not ended for {node}"
        for maintenance in cluster.api.items(MAINTENANCES)
        for node, part in (read_maintenance(maintenance) or {}).items()
        if not part.is_done
    ]


def forget_incidents(cluster: Cluster) -> None:
    """Removes the nodes' past incidents, which must have ended, from their GpuNodes and GpuHistories."""
    api = cluster.api
    if cluster.installed is not None:
        wait_for("the histories to be written", lambda: _histories_are_written(cluster), 30)
    for node in records(cluster):
        api.patch(f"{GPUNODES}/{node}", {"spec": dict.fromkeys(_PAST)})
    for node in [history["metadata"]["name"] for history in api.items(HISTORIES)]:
        if node in cluster.machines:
            api.patch(f"{HISTORIES}/{node}", {"spec": {"episodes": []}})
        else:
            api.delete(f"{HISTORIES}/{node}")


def _histories_are_written(cluster: Cluster) -> bool:
    """Says whether each GpuHistory has its node's latest transition, which it gets a moment later."""
    for node, spec in records(cluster).items():
        stored = cluster.api.find(f"{HISTORIES}/{node}")
        if stored and spec.history and open_history(stored)[0].through < spec.history[-1].at:
            return False
    return True
