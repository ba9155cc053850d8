"""The shipped examples against a real API server, under the rights that the chart gives for them."""

import json

import pytest
import yaml

from gpugate.api import names, repair_request
from gpugate.api.history import open_history
from gpugate.kube.client import HISTORIES, NODES, Api, ApiError, namespaced
from gpugate.util.errors import GpugateError
from sandbox import gke
from sandbox.cluster import NAMESPACE, merged
from sandbox.paths import PROJECT
from sandbox.shell import wait_for

HEALTH = "sagemaker.amazonaws.com/node-health-status"
FINALIZER = "karpenter.sh/termination"
AS_CONTROLLER = f"--as=system:serviceaccount:{NAMESPACE}:gpugate-controller"


def example(name, **repair):
    values = yaml.safe_load((PROJECT / f"examples/repair/{name}.yaml").read_text())
    return merged(values, {"repair": {"evidenceTimeout": 0, **repair}, "budgets": {"held": 2}})


def label(cluster, node, labels):
    cluster.api.patch(f"{NODES}/{node}", {"metadata": {"labels": labels}})


def refusal(cluster, *arguments):
    """What the API server says against a dry run under the controller's account, if anything."""
    try:
        cluster.kubectl(*arguments, AS_CONTROLLER, "--dry-run=server")
    except GpugateError as error:
        return str(error)
    return ""


def install(cluster, values):
    """Returns once the API server enforces the new policy, which it does within a moment."""
    probe = {"reset": {"pauseLabels": ["example.com/probe"]}}
    cluster.add_node("probe", gpus=0)
    for wanted, refused in ((merged(values, {"repair": probe}), False), (values, True)):
        cluster.apply_chart(wanted)
        wait_for(
            "the policy",
            lambda refused=refused: (
                bool(refusal(cluster, "label", "node/probe", "example.com/probe=a")) == refused
            ),
        )


def test_hyperpods_label_is_set_once_and_put_back_if_nobody_takes_it_up(cluster, rig):
    values = example("hyperpod", takeUpTimeout=10)
    install(cluster, values)
    rig.start("a", values=values)
    label(cluster, "a", {HEALTH: "Schedulable"})

    rig.fail("a", "reboot")
    wait_for(
        "the label", lambda: cluster.node("a")["metadata"]["labels"][HEALTH] == "UnschedulablePendingReboot"
    )
    rig.crash_and_restart()

    assert rig.reaches("a", "NeedsHuman", 60).reason == "RepairNotTakenUp"
    wait_for("the withdrawal", lambda: cluster.node("a")["metadata"]["labels"][HEALTH] == "Schedulable")
    assert repair_request.ANNOTATION not in cluster.node("a")["metadata"].get("annotations", {})
    assert rig.reasons("a").count("RebootStarted") == 1


def test_cluster_apis_condition_is_raised_with_its_note_and_removed_if_the_node_only_reboots(cluster, rig):
    values = example("cluster-api", takeUpTimeout=10)
    install(cluster, values)
    rig.start("a", values=values)

    rig.fail("a", "replace")
    wait_for("the condition", lambda: cluster.condition("a", "GpuReplacementRequested") == "True")
    assert repair_request.ANNOTATION in cluster.node("a")["metadata"]["annotations"]
    wait_for("the wait", lambda: "to take up" in rig.spec("a").waiting_for)
    rig.recover("a", boot_id="second-boot")

    wait_for("its removal", lambda: cluster.condition("a", "GpuReplacementRequested") is None, 60)
    rig.reaches("a", "Verifying")
    assert ("RepairNotTakenUp" in rig.reasons("a"), cluster.condition("a", "Ready")) == (True, "True")


def test_gkes_cordon_and_taint_are_its_own_and_it_refuses_a_second_request(cluster, rig):
    values = example("gke")
    install(cluster, values)
    rig.start("a", values=values)
    handler = gke.FaultyHostHandler(cluster.api, "a")

    rig.fail("a", "replace")
    wait_for("the report", handler.report)
    handler.begin()

    wait_for("the take-up", lambda: "OperationRUNNING" in rig.spec("a").waiting_for)
    assert set(rig.spec("a").incident.platform_marks) == {names.CORDON, gke.TAINT}
    with pytest.raises(GpugateError, match="second request"):
        handler.begin()
    handler.finish()
    rig.recover("a", boot_id="second-boot")
    rig.reaches("a", "Verifying")
    assert "Frozen" not in rig.reasons("a")


def test_karpenters_node_is_deleted_once_its_history_has_the_request(cluster, rig):
    values = example("karpenter")
    install(cluster, values)
    rig.start("a", "b", values=values)
    cluster.api.patch(f"{NODES}/a", {"metadata": {"finalizers": [FINALIZER]}})
    try:
        assert "only a held Node" in refusal(cluster, "delete", "node/a")
        rig.fail("a", "replace")
        rig.fail("b", "replace")

        wait_for("the deletion", lambda: "deletionTimestamp" in cluster.node("a")["metadata"], every=0.02)
        episode = open_history(cluster.api.get(f"{HISTORIES}/a"))[0].episodes[-1]
        assert [repair.repair for repair in episode.repairs] == ["replace"]
        wait_for(
            "gpugate to let Karpenter go on",
            lambda: "karpenter.sh/do-not-disrupt" not in cluster.node("a")["metadata"].get("annotations", {}),
        )
        assert "lacks the finalizer" in rig.reaches("b", "NeedsHuman").message
        assert "has a finalizer" in refusal(cluster, "delete", "node/b")
        patch = json.dumps({"metadata": {"finalizers": [FINALIZER]}})
        assert "may not change a Node's finalizers" in refusal(cluster, "patch", "node/b", "-p", patch)
    finally:
        cluster.api.patch(f"{NODES}/a", {"metadata": {"finalizers": None}})


def test_the_sites_job_runs_on_another_node_and_gets_its_values_as_text(cluster, rig):
    values = example("redfish")
    cluster.apply_chart(values)
    rig.start("a", "b", values=values)
    cluster.api.patch(f"{NODES}/a", {"spec": {"providerID": "metal://$(HOME); reboot"}})

    rig.fail("a", "powerCycle")

    def scheduled():
        pods = cluster.api.items(namespaced(NAMESPACE, "pods"), {"labelSelector": "job-name"})
        return next((pod for pod in pods if pod["spec"].get("nodeName")), None)

    spec = wait_for("the Job's pod", scheduled)["spec"]
    env = {variable["name"]: variable.get("value") for variable in spec["containers"][0]["env"]}
    assert (spec["nodeName"], spec["volumes"][0]["secret"]["secretName"]) == ("b", "bmc")
    assert (env["GPUGATE_NODE"], env["GPUGATE_FAULT"]) == ("a", "Xid79")
    assert env["GPUGATE_PROVIDER_ID"] == "metal://$$(HOME); reboot"


def test_a_node_that_does_not_answer_is_power_cycled_and_keeps_its_pods(cluster, rig, namespace):
    values = example("redfish", unresponsive={"after": 1})
    values["drain"] = {"forceDelete": True, "terminatingTimeout": 1}
    cluster.apply_chart(values)
    rig.start("a", values=values)
    container = {"name": "db", "image": "127.0.0.1:1/db"}
    pod = rig.create_pod(
        namespace, "db", {"nodeName": "a", "terminationGracePeriodSeconds": 1, "containers": [container]}
    )

    rig.set_condition("a", "Ready", "Unknown", "NodeStatusUnknown")
    rig.fail("a", "reboot")

    [job] = wait_for("the Job", rig.jobs)
    assert job["metadata"]["name"].startswith("gpugate-powercycle-")
    assert "deletionTimestamp" in cluster.api.get(rig.path(pod))["metadata"]


@pytest.mark.parametrize("name", [None, "gke"])
def test_the_controller_may_set_a_platforms_label_only_if_the_values_name_it(cluster, name):
    install(cluster, example(name) if name else {"mode": "repair"})
    report = "cloud.google.com/fault-behavior=XID"

    assert bool(refusal(cluster, "label", "node/probe", report)) == (name is None)
    assert "only gpugate's own labels" in refusal(cluster, "label", "node/probe", "kubernetes.io/hostname-")
    with pytest.raises(ApiError, match="only gpugate's own labels"):
        controller = Api.connect(cluster.account_kubeconfig("controller"))
        controller.patch(f"{NODES}/probe/status", {"metadata": {"labels": {"team": "a"}}})
    assert refusal(cluster, "label", "node/probe", f"{names.PROBATION_LABEL}=repaired") == ""
    assert "cannot delete" in refusal(cluster, "delete", "node/probe")
