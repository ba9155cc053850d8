"""Scenes in which neither a tenant's odd pod nor a fault on every node costs the fleet its work."""

import time
from functools import partial

from gpugate.api.names import DRAIN_ANNOTATION
from gpugate.api.record import Json
from gpugate.kube.client import namespaced
from sandbox.cluster import MODE_LABEL
from sandbox.incidents import History, in_mode, lifecycle, running_on
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.tiers.local import LocalCluster
from sandbox.workloads import create_nested_pod, pod_spec

_FLEET = [f"gpu-{index}" for index in range(8)]
# These budgets leave room for every node, so that only the circuit breaker can stop the drains.
_ROOM_FOR_ALL = {"budgets": {"held": "100%", "disrupted": "100%", "disruptedPerHour": "100%"}}
_LONGER_THAN_A_DRAIN_TAKES = 5.0


def odd_pod(stage: Stage) -> None:
    cluster, team, tenant = stage.cluster, stage.namespace(opted_in=False), stage.namespace(opted_in=False)
    with in_mode(cluster, "repair", "h100"):
        stage.act("As a tenant, create a pod with no GPU whose managedFields are 1,200 levels deep")
        plain = {**pod_spec()["containers"][0], "resources": {}}
        create_nested_pod(cluster.api, tenant, "odd", {"containers": [plain], "nodeSelector": {"no": "node"}})
        stored = cluster.api.text(namespaced(tenant, "pods", "odd"))
        stage.check("the API server has stored it whole", stored.count('"f:a"') == 1200)
        stage.deploy(team, "train", pod_spec(prefer="h100"))
        name = wait_for("a workload on h100", lambda: running_on(stage, team, "h100"))["metadata"]["name"]
        history = History(cluster, "h100")
        stage.act("In the mode repair, let a GPU of h100 fall off the bus under a running pod")
        stage.inject("xid-79", "h100", 2)
        stage.expect("a Job is to reboot h100", lambda: history.find("RebootStarted"))
        stage.check("the pod had left by then", cluster.api.find(namespaced(team, "pods", name)) is None)
        stage.expect("its replacement runs on a100", lambda: running_on(stage, team, "a100"))
        stage.expect("h100 is verified and released", lambda: history.find("Verified"), 180)
        stage.quote(str(history))


def _add_busy_nodes(stage: Stage, team: str) -> None:
    cluster = stage.cluster
    assert isinstance(cluster, LocalCluster)
    agents = []
    for node in _FLEET:
        cluster.add_node(node, machine=cluster.add_machine(node), labels={MODE_LABEL: "drain"})
        agents.append(cluster.start_service("agent", node=node, wait=False))
        stage.create_pod(team, node, pod_spec(gpus=8) | {"nodeName": node}, {DRAIN_ANNOTATION: "evict"})
        cluster.api.patch(f"{namespaced(team, 'pods', node)}/status", {"status": {"phase": "Running"}})
    for agent in agents:
        agent.wait_until_ready()


def bad_driver(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace(opted_in=False)

    def evicted() -> list[str]:
        return [node for node in _FLEET if "deletionTimestamp" in stage.pod(team, node)["metadata"]]

    def is_settled(node: str) -> bool:
        incident = lifecycle(cluster, node).incident
        return stage.is_held(node) and (node in evicted() or bool(incident and incident.shared))

    def announcements() -> list[Json]:
        events = cluster.api.items("/api/v1/events", {"fieldSelector": "reason=CorrelatedFault"})
        return [event for event in events if event["involvedObject"]["name"] in _FLEET]

    _add_busy_nodes(stage, team)
    stage.act(f"In the mode drain, let Xid 119 reach {len(_FLEET)} busy nodes, one after another")
    for node in _FLEET:
        stage.inject("xid-119", node)
        wait_for(f"gpugate to deal with {node}", partial(is_settled, node), every=0.1)
    stage.quote(stage.expect("the circuit breaker has tripped", announcements)[0]["message"])
    time.sleep(_LONGER_THAN_A_DRAIN_TAKES)
    first = evicted()
    stage.check(f"{len(first)} of {len(_FLEET)} nodes were drained first: {', '.join(first)}", len(first) < 3)
    stage.check("the others keep their work, and take no more", all(map(stage.is_held, _FLEET)))
    stage.check("one Event says so", len(announcements()) == 1)
    stage.act("Run `gpugate resume --fault Xid119`")
    stage.quote(stage.gpugate("resume", "--fault", "Xid119"))
    stage.expect("the others are drained too", lambda: evicted() == _FLEET)
    stage.force_release(*_FLEET)


SCENES = [
    Scene("odd-pod", "A pod that JSON parsers choke on does not stop the controller", odd_pod),
    Scene(
        "bad-driver",
        "One Xid on many nodes trips the circuit breaker",
        bad_driver,
        _ROOM_FOR_ALL,
        needs_kubelets=False,
        needs_many_nodes=True,
    ),
]
