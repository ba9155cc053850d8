"""`why NODE` and `status` against a real API server, with the rights of the role gpugate-viewer."""

import pytest

from gpugate.api import names
from gpugate.api.report import DeviceUser
from gpugate.kube.client import MAINTENANCES, NAMESPACES, namespaced
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod, uuids
from tests.integration.dra import GROUP, served
from tests.integration.views.commands import as_json, gpugate, user_with

OWNER = {"apiVersion": "example.com/v1", "kind": "Trainer", "name": "llm", "uid": "1", "controller": True}


def by_name(account):
    return {pod["name"]: pod for pod in account["pods"]}


def test_a_stuck_drain_names_each_pod_and_its_budget_and_remembers_those_that_left(
    cluster, rig, new_namespace, request
):
    team, patient = new_namespace(), new_namespace()
    cluster.api.patch(
        f"{NAMESPACES}/{patient}", {"metadata": {"annotations": {names.DRAIN_ANNOTATION: "wait"}}}
    )
    budgets = namespaced(team, "poddisruptionbudgets", group="policy/v1")
    for name in ("web", "unrelated"):
        spec = {"minAvailable": 4, "selector": {"matchLabels": {"app": name}}}
        cluster.api.create(budgets, {"metadata": {"name": name}, "spec": spec})
    values = {"mode": "drain", "drain": {"timeout": 1, "scope": "node"}}
    cluster.apply_chart(values)
    request.addfinalizer(cluster.apply_chart)
    rig.start("a", values=values)
    replicas = [rig.create_pod(team, f"web-{n}", gpu_pod(node="a"), labels={"app": "web"}) for n in range(4)]
    notebook = rig.create_pod(team, "zz-notebook", gpu_pod(node="a"), annotations={})
    trainer = rig.create_pod(patient, "llm-0", gpu_pod(node="a"), annotations={}, ownerReferences=[OWNER])
    pods = [*replicas, notebook, trainer]
    rig.users = [
        DeviceUser(uid=pod["metadata"]["uid"], gpus=(gpu,))
        for pod, gpu in zip(pods, uuids("a"), strict=False)
    ]
    viewer = user_with(cluster, "gpugate-viewer")

    rig.fail("a", "reboot")
    rig.reaches("a", "NeedsHuman")

    found = by_name(as_json(viewer, "why", "a"))
    assert {name: (pod["blocksDrain"], pod["disruptionBudgets"]) for name, pod in found.items()} == {
        **{f"web-{n}": ("evictionDue", ["web"]) for n in range(4)},
        "zz-notebook": ("noOwner", []),
        "llm-0": ("namespaceAnnotation", []),
    }
    assert [name for name, pod in found.items() if pod["hasFault"]] == ["web-0"]
    assert found["llm-0"]["workload"] == "Trainer/llm"
    assert "leaves out" not in gpugate(viewer, "why", "a").output
    wait_for("the wait", lambda: "a waits for pods to leave" in gpugate(viewer, "status").output)
    assert "✗■■■■■··" in gpugate(viewer, "status").output
    assert list(by_name(as_json(viewer, "why", uuids("a")[0]))) == ["web-0"]

    cluster.api.delete(f"{budgets}/web")
    for pod in replicas:
        rig.finish_eviction(pod)

    assert by_name(as_json(viewer, "why", "a")).keys() == {"zz-notebook", "llm-0"}
    gone = f"Pod/web-0 in the namespace {team}: it had the faulty part"
    wait_for("the history", lambda: gone in gpugate(viewer, "why", uuids("a")[0]).output)
    unknown = gpugate(viewer, "why", "GPU-ffffffff-0000")
    assert (unknown.exit_code, "knows no node or GPU" in unknown.output) == (2, True)


def test_a_node_that_waits_for_its_turn_in_a_roll_says_so(cluster, rig):
    rig.start("a", "b")
    rig.set_condition("b", names.Condition.DEVICE, "False")
    rig.create(MAINTENANCES, "firmware", {"nodes": ["a", "b"], "reason": "firmware", "maxUnavailable": 1})
    rig.reaches("a", "Maintenance")
    viewer = user_with(cluster, "gpugate-viewer")

    waiting = next(node for node in as_json(viewer, "status")["nodes"] if node["name"] == "b")

    assert (waiting["reason"], waiting["planned"]) == ("AwaitsTurn", True)
    for text in (waiting["message"], gpugate(viewer, "why", "b").output):
        assert "in the rolling maintenance firmware" in text
        assert "it waits for its turn" in text


@pytest.mark.dra
def test_a_pod_whose_claim_holds_only_an_adapter_is_no_gpu_pod(cluster, rig, namespace):
    rig.start("a")
    claims = namespaced(namespace, "resourceclaims", group=GROUP)
    for name, driver in (("nic", "dra.net"), ("gpu", "gpu.nvidia.com")):
        spec = {"devices": {"requests": [{"name": name, "exactly": {"deviceClassName": driver}}]}}
        cluster.api.create(claims, served({"metadata": {"name": name}, "spec": spec}))
        results = [{"request": name, "driver": driver, "pool": "a", "device": "first"}]
        cluster.api.patch(
            f"{claims}/{name}/status", {"status": {"allocation": {"devices": {"results": results}}}}
        )
        container = {"name": "app", "image": "127.0.0.1:1/app"}
        own = [{"name": name, "resourceClaimName": name}]
        rig.create_pod(namespace, name, {"nodeName": "a", "containers": [container], "resourceClaims": own})

    rig.fail("a", "reboot")
    rig.reaches("a", "NeedsHuman")

    assert list(by_name(as_json(user_with(cluster, "gpugate-viewer"), "why", "a"))) == ["gpu"]


def test_the_pods_of_a_node_that_fails_during_a_pause_are_shown_with_their_workloads(cluster, rig, namespace):
    rig.start("a")
    rig.create_pod(namespace, "llm-0", gpu_pod(node="a"), annotations={}, ownerReferences=[OWNER])
    viewer = user_with(cluster, "gpugate-viewer")
    assert gpugate(cluster.kubeconfig, "pause", "a").exit_code == 0

    rig.fail("a", "reboot")

    pods = wait_for("the pods", lambda: as_json(viewer, "why", "a").get("pods"))
    assert [pod["workload"] for pod in pods] == ["Trainer/llm"]
