import time
from dataclasses import replace
from functools import partial

from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES, NODES, PODS, namespaced
from monitor.controller.cache import read_nodes as read
from monitor.controller.cache import read_pods
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node.eviction import Evict, Grounds
from monitor.controller.node.executor import Executor
from monitor.controller.stream import Stream
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from sandbox.workloads import deployment
from tests.integration.controller.rig import gpu_pod, uuids

FOREIGN = {"key": "example.com/maintenance", "effect": "NoSchedule"}


def test_a_fault_is_held_and_let_go_and_what_others_set_stays(cluster, rig):
    cluster.add_node("cpu", gpus=0)
    rig.start("a", "b", values={"quarantine": {"cordon": True}, "budgets": {"held": 2}})
    cluster.api.patch(f"{NODES}/b", {"spec": {"unschedulable": True, "taints": [FOREIGN]}})

    for node in "ab":
        rig.fail(node, "wait", Condition.THERMAL)
        held_since = rig.reaches(node, "Quarantined").incident.held_since
        found = cluster.node(node)
        assert names.UNHEALTHY_TAINT in cluster.taints(node)
        assert found["spec"]["unschedulable"]
        assert found["metadata"]["labels"][names.HELD_SINCE_LABEL] == str(round(held_since * 1000))
    assert rig.metric('gpugate_nodes{state="Quarantined"}') == 2
    for node in "ab":
        rig.recover(node, Condition.THERMAL)
        rig.reaches(node, "Healthy")

    assert cluster.node("a")["spec"] == {}
    assert cluster.node("b")["spec"] == {"unschedulable": True, "taints": [FOREIGN]}
    assert rig.reasons("a") == ["FaultFound", "FaultCleared", "Recovered"]
    assert set(rig.reasons("a")) <= set(rig.events("default", "Node", "a"))
    assert cluster.api.find(f"{GPUNODES}/cpu") is None
    assert rig.metric("gpugate_time_to_recover_seconds_count") == 2


def test_a_failed_check_evicts_its_pod_tells_the_deployment_and_is_confirmed(cluster, rig, namespace):
    rig.start("a", "b")
    neighbour = rig.create_pod(namespace, "neighbour", gpu_pod(3, node="a"))
    spec = {**gpu_pod(2, checked=True), "nodeSelector": {"kubernetes.io/hostname": "a"}}
    cluster.api.create(namespaced(namespace, "deployments", group="apps/v1"), deployment("train", spec))
    query = {"labelSelector": "app=train", "fieldSelector": "spec.nodeName=a"}
    [pod] = wait_for("the pod", lambda: list(cluster.api.items(namespaced(namespace, "pods"), query)))

    rig.fail_check(pod, uuids("a")[3:5])
    rig.reaches("a", "Suspect")
    rig.finish_eviction(pod)
    assert cluster.condition("a", Condition.PREFLIGHT) == "Unknown"
    [container] = rig.own_pod("a")["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "5", "rdma/ib": "32"}
    rig.answer_checks("a", "unhealthy")

    assert rig.reaches("a", "NeedsHuman").reason == "RepairNotAllowed"
    assert rig.reasons("a")[:2] == ["CheckFailed", "CheckConfirmed"]
    assert not rig.is_leaving(neighbour)
    assert {"PreflightFailed", "Evicted"} <= set(rig.events(namespace, "Deployment", "train"))
    for origin in ("workload", "gpugate"):
        assert (
            rig.metric(f'gpugate_checks_total{{check="nccl-loopback",origin="{origin}",verdict="unhealthy"}}')
            == 1
        )
    assert rig.metric("gpugate_check_bus_bandwidth_bytes_per_second_sum") == 9e9


def test_a_new_node_keeps_its_taint_until_it_has_passed(cluster, rig):
    rig.start()
    cluster.add_node("new", taints=[{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}])

    rig.own_pod("new")
    assert cluster.taints("new") == {names.UNVERIFIED_TAINT}
    rig.answer_checks("new")

    wait_for("the taint to go", lambda: not cluster.taints("new"))
    wait_for("the condition", lambda: cluster.condition("new", Condition.PREFLIGHT) == "False")


def test_a_healthy_fleet_causes_no_writes(cluster, rig):
    rig.start(*(f"n{index}" for index in range(6)))

    def versions():
        return [
            obj["metadata"]["resourceVersion"]
            for path in (NODES, GPUNODES)
            for obj in cluster.api.items(path)
        ]

    before = versions()
    time.sleep(1)

    assert versions() == before
    assert rig.metric('gpugate_controller_actions_total{action="Save",outcome="done"}') == 6


def test_a_hold_turns_back_only_the_unstarted_pods_whose_replacements_would_go_elsewhere(
    cluster, rig, namespace
):
    rig.start("a")
    by_name, blanket = ({"key": key, "operator": "Exists"} for key in (names.UNHEALTHY_TAINT, ""))
    specs = {
        "scheduled": gpu_pod(checked=True),
        "tolerates-all": gpu_pod(checked=True) | {"tolerations": [blanket]},
        "names-the-taint": gpu_pod(checked=True) | {"tolerations": [by_name]},
        "names-the-node": gpu_pod(checked=True, node="a"),
        "unchecked": gpu_pod(),
    }
    pods = {}
    for name, spec in specs.items():
        cluster.api.create(namespaced(namespace, "deployments", group="apps/v1"), deployment(name, spec))
        query = {"labelSelector": f"app={name}", "fieldSelector": "spec.nodeName=a"}
        listed = partial(cluster.api.get, namespaced(namespace, "pods"), query)
        [pods[name]] = wait_for(f"{name} to have a node", lambda listed=listed: listed()["items"])
    job = {"template": {"spec": gpu_pod(checked=True) | {"restartPolicy": "Never"}}}
    cluster.api.create(
        namespaced(namespace, "jobs", group="batch/v1"), {"metadata": {"name": "j"}, "spec": job}
    )
    of_the_job = {"labelSelector": "job-name=j", "fieldSelector": "spec.nodeName=a"}
    [pods["counts-failures"]] = wait_for("its pod", lambda: cluster.api.get(PODS, of_the_job)["items"])

    rig.fail("a", "reset")

    replaceable = {"scheduled", "tolerates-all", "unchecked"}
    for name in replaceable:
        told = wait_for(
            "the Event", lambda name=name: rig.events(namespace, "Deployment", name).get("Evicted")
        )
        assert "had not started" in told
    rig.reaches("a", "NeedsHuman")
    assert {name for name, pod in pods.items() if rig.is_leaving(pod)} == replaceable


def test_a_pod_that_has_started_since_the_controller_last_saw_it_is_not_turned_back(cluster, rig, namespace):
    rig.start("a")
    rig.controller.process.stop()
    owner = {"apiVersion": "example.com/v1", "kind": "Trainer", "name": "t", "uid": "1", "controller": True}
    spec = gpu_pod(node="a", checked=True)
    seen = {
        name: rig.create_pod(namespace, name, spec, running=name == "started", ownerReferences=[owner])
        for name in ("started", "unstarted")
    }
    settings = Settings()
    record = read.read_gpunode(cluster.api.get(f"{GPUNODES}/a"))
    view = NodeSnapshot(read.read_node(cluster.node("a"), settings), record)
    applier = Executor(cluster.api, settings, NAMESPACE, view, Stream(lambda event: None))

    for pod in seen.values():
        stale = replace(read_pods.read_pod(pod, settings, NAMESPACE), unstarted=True)
        applier.apply(Evict(stale, Grounds.UNSTARTED, "it had not started"))

    assert {name for name, pod in seen.items() if rig.is_leaving(pod)} == {"unstarted"}
