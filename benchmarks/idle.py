"""The writes of an idle fleet, as the API server counts them.

Two cores cannot run 5,000 agents. A few real ones are counted twice: between heartbeats, and with a
heartbeat short enough to count many.
"""

import json
import time

from prometheus_client.parser import text_string_to_metric_families

from gpugate.api.names import Condition
from gpugate.config.agent import AgentSettings
from gpugate.kube.client import GPUNODES
from gpugate.util.errors import GpugateError
from sandbox.shell import wait_for
from sandbox.tiers.local import LocalCluster

FLEET = 5000
AGENTS, SECONDS, SPEED_UP = 8, 40, 60
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION")


def _writes(cluster: LocalCluster, *, leases: bool) -> float:
    lines = cluster.api.text("/metrics").splitlines()
    counted = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
    return sum(
        sample.value
        for family in text_string_to_metric_families(counted)
        for sample in family.samples
        if sample.labels["verb"] in _WRITES and (leases or sample.labels["resource"] != "leases")
    )


def writes_per_second(cluster: LocalCluster, seconds: float, *, leases: bool = True) -> float:
    """Counts the API server's writes, refused ones too. It renews a Lease of its own every ten seconds."""
    before, began = _writes(cluster, leases=leases), time.monotonic()
    time.sleep(seconds)
    return (_writes(cluster, leases=leases) - before) / (time.monotonic() - began)


def _rate_of_a_node(cluster: LocalCluster, heartbeat: float) -> float:
    """Returns one node's writes per second, with those that the controller makes in answer."""
    cluster.reset()
    values = {"agent": AgentSettings().model_dump(mode="json") | {"heartbeat": heartbeat}}
    nodes = [f"n{index}" for index in range(AGENTS)]
    cluster.start_service("controller", values)
    for node in nodes:
        cluster.add_node(node, machine=cluster.add_machine(node))
        cluster.start_service("agent", values, node=node)

    def reported(node: str) -> bool:
        record = cluster.api.get(f"{GPUNODES}/{node}")
        return "status" in record and cluster.condition(node, Condition.LINK) == "False"

    wait_for("every agent's report", lambda: all(map(reported, nodes)))
    time.sleep(5)
    rate = writes_per_second(cluster, SECONDS, leases=False)
    if not all(service.process.running() for service in cluster.services):
        raise GpugateError("a service ended while its writes were being counted")
    return rate / AGENTS


def measure() -> dict[str, float]:
    heartbeat = AgentSettings().heartbeat
    with LocalCluster() as cluster:
        cluster.apply_chart()
        for process in cluster.control_plane.controllers:
            process.kill()
        between, hurried = (_rate_of_a_node(cluster, period) for period in (heartbeat, heartbeat / SPEED_UP))
    return {
        "idle_writes_between_heartbeats_per_s": FLEET * between,
        "idle_writes_per_s": FLEET * (between + (hurried - between) / SPEED_UP),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
