import json

from gpugate.api import names
from gpugate.kube.client import NAMESPACES, NODES, namespaced
from sandbox.cluster import NAMESPACE
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod
from tests.integration.definitions import definition

GROUP = "remediation.example.com"
CPU_POD = {"nodeName": "a", "containers": [{"name": "web", "image": "127.0.0.1:1/web"}]}


def test_a_drain_honours_disruption_budgets_and_annotations(cluster, rig, new_namespace):
    values = {"mode": "drain", "drain": {"terminatingTimeout": 1, "forceDelete": True}}
    cluster.apply_chart(values)
    team, patient = new_namespace(), new_namespace()
    cluster.api.patch(
        f"{NAMESPACES}/{patient}", {"metadata": {"annotations": {names.DRAIN_ANNOTATION: "Wait"}}}
    )
    budgets = namespaced(team, "poddisruptionbudgets", group="policy/v1")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    cluster.api.create(budgets, {"metadata": {"name": "guard"}, "spec": budget})
    rig.start("a", values=values)
    guarded = rig.create_pod(team, "guarded", gpu_pod(node="a"), labels={"app": "guarded"})
    hung = rig.create_pod(team, "hung", {**gpu_pod(node="a"), "terminationGracePeriodSeconds": 1})
    owner = {"apiVersion": "example.com/v1", "kind": "Trainer", "name": "t", "uid": "1", "controller": True}
    waited_for = rig.create_pod(patient, "long", gpu_pod(node="a"), annotations={}, ownerReferences=[owner])
    web = rig.create_pod(team, "web", CPU_POD)

    rig.fail("a", "reset")

    wait_for("the hung pod to be deleted by force", lambda: not cluster.api.find(rig.path(hung)))
    assert "disruption budget" in rig.events(team, "Pod", "guarded")["EvictionRefused"]
    assert not any(map(rig.is_leaving, (guarded, waited_for, web)))
    cluster.api.delete(f"{budgets}/guard")
    rig.finish_eviction(guarded)
    assert not rig.is_leaving(waited_for)
    cluster.api.patch(f"{rig.path(waited_for)}/status", {"status": {"phase": "Succeeded"}})
    assert rig.reaches("a", "NeedsHuman").reason == "RepairNotAllowed"
    assert not rig.is_leaving(web)


def test_a_template_becomes_a_remediation_named_after_the_node_until_it_has_recovered(
    cluster, rig, namespace
):
    cluster.apply(definition(GROUP, "Fence"), definition(GROUP, "FenceTemplate"))
    fences, templates = (
        namespaced(namespace, plural, group=f"{GROUP}/v1") for plural in ("fences", "fencetemplates")
    )
    wait_for("the resources", lambda: cluster.api.find(fences) and cluster.api.find(templates))
    template = {"apiVersion": f"{GROUP}/v1", "kind": "FenceTemplate", "namespace": namespace, "name": "ipmi"}
    repair = {"reboot": {"template": template}, "replace": {"template": template, "perHour": 1}}
    repair["evidenceTimeout"] = 0
    values = {"mode": "repair", "repair": repair, "budgets": {"held": 3, "disrupted": 3}}
    cluster.apply_chart(values)
    rig.start("a", "b", "c", values=values)

    rig.fail("a", "reboot")
    wait_for(
        "the missing template to be named",
        lambda: "ipmi" in rig.events("default", "Node", "a").get("RepairNotStarted", ""),
    )
    body = {"apiVersion": f"{GROUP}/v1", "kind": "FenceTemplate", "metadata": {"name": "ipmi"}}
    cluster.api.create(templates, {**body, "spec": {"template": {"spec": {"agent": "fence_ipmilan"}}}})
    assert wait_for("the remediation", lambda: cluster.api.find(f"{fences}/a"))["spec"] == {
        "agent": "fence_ipmilan"
    }
    rig.recover("a", boot_id="second-boot")
    wait_for("it to be deleted", lambda: not cluster.api.find(f"{fences}/a"))

    rig.fail("b", "replace")
    wait_for("the replacement", lambda: cluster.api.find(f"{fences}/b"))
    cluster.api.delete(f"{NODES}/b")
    rig.crash_and_restart()
    rig.fail("c", "replace", code="Xid54")  # a third Xid 79 would trip the circuit breaker
    wait_for("the hourly cap", lambda: rig.spec("c").waiting_for == "room in repair.replace.perHour")
    assert rig.jobs() == []


def test_gpugates_own_pod_is_made_from_the_settings_and_never_preempts(cluster, rig):
    verify = {
        "resources": {"rdma/ib": 1, "rdma/absent": 1},
        "podAnnotations": {"k8s.v1.cni.cncf.io/networks": "ib"},
        "env": {"NCCL_IB_HCA": "mlx5"},
    }
    custom = [{"name": "burn", "container": {"image": "127.0.0.1:1/burn"}}]
    rig.start("a", values={"verify": verify, "injection": {"custom": custom}})
    rig.fail("a", "reset")
    rig.reaches("a", "NeedsHuman")
    rig.recover("a")

    pod = rig.own_pod("a")

    nvml, _, nccl, _ = pod["spec"]["initContainers"]
    assert (pod["metadata"]["namespace"], pod["spec"]["preemptionPolicy"]) == (NAMESPACE, "Never")
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "ib"
    assert nvml["resources"]["limits"] == {"nvidia.com/gpu": "8"}
    assert nccl["resources"]["limits"] == {"nvidia.com/gpu": "8", "rdma/ib": "1"}
    env = {variable["name"]: variable.get("value") for variable in nccl["env"]}
    assert (env["NCCL_IB_HCA"], json.loads(env["GPUGATE_REQUEST"])["rdma"]) == ("mlx5", True)
    assert pod["spec"]["containers"][0]["name"] == "gpugate-burn"
