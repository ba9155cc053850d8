"""gpugate finds out by itself what a cluster's GPU stack needs."""

import pytest

from gpugate.api import names
from gpugate.kube.client import NODES, namespaced
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from tests.integration.dra import DRA, served


@pytest.fixture
def create(cluster):
    paths = []

    def one(collection, name, **fields):
        cluster.api.create(collection, {"metadata": {"name": name}, **fields})
        paths.append(f"{collection}/{name}")

    yield one
    for path in paths:
        cluster.api.delete(path)


def test_only_the_nodes_of_a_daemon_set_that_lacks_the_toleration_are_cordoned(cluster, rig, create, gpugate):
    rig.start("a", "b", values={"budgets": {"held": 2}})
    pod = {
        "nodeSelector": {"kubernetes.io/hostname": "a"},
        "containers": [{"name": "c", "image": "127.0.0.1:1/x"}],
        "volumes": [{"name": "run", "hostPath": {"path": "/run/nvidia"}}],
    }
    template = {"metadata": {"labels": {"app": "x"}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": template}
    create(namespaced(NAMESPACE, "daemonsets", group="apps/v1"), "nvidia-driver-daemonset", spec=spec)

    rig.fail("a", "wait", names.Condition.THERMAL, "Hot")
    rig.reaches("a", "Quarantined")
    assert cluster.taints("a") == {names.UNHEALTHY_TAINT}  # no repair is to be expected
    rig.recover("a", names.Condition.THERMAL)
    rig.reaches("a", "Healthy")

    for node in "ab":
        rig.fail(node, "reset")
        rig.reaches(node, "NeedsHuman")

    wait_for("the cordon", lambda: cluster.node("a")["spec"] == {"unschedulable": True})
    assert cluster.taints("b") == {names.UNHEALTHY_TAINT}
    assert "it takes no new pods" in gpugate("why", "a")[1].splitlines()[0]
    wait_for("the gauge", lambda: rig.metric('gpugate_fleet_gpus_held{model="unknown"}') == 16)
    rig.recover("a")
    rig.answer_checks("a")
    rig.reaches("a", "Healthy")
    wait_for("the cordon to go", lambda: "unschedulable" not in cluster.node("a")["spec"], 15)
    assert cluster.taints("a") <= {names.PROBATION_TAINT, names.CORDON_TAINT}


@pytest.mark.dra
def test_its_own_pod_finds_the_runtime_class_and_the_dra_class(cluster, rig, create):
    create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
    create(f"{DRA}/deviceclasses", "gpu.nvidia.com", spec={})
    cluster.add_node("dra", gpus=0, labels={"nvidia.com/gpu.present": "true"})
    devices = [{"name": f"gpu-{index}", "attributes": {"type": {"string": "gpu"}}} for index in range(8)]
    pool = {"name": "dra", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "dra", "pool": pool, "devices": devices}
    create(f"{DRA}/resourceslices", "dra", spec=served(spec))
    rig.start()

    taints = [{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}]
    cluster.api.patch(f"{NODES}/dra", {"spec": {"taints": taints}})

    pod = rig.own_pod("dra")
    [claim] = pod["status"]["resourceClaimStatuses"]
    given = cluster.api.get(f"{DRA}/namespaces/{NAMESPACE}/resourceclaims/{claim['resourceClaimName']}")
    assert (pod["spec"]["runtimeClassName"], len(given["status"]["allocation"]["devices"]["results"])) == (
        "nvidia",
        8,
    )
