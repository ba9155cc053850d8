import json
import time

from gpugate.api import names
from gpugate.api.notice import fault_condition, notice_of
from gpugate.api.report import DeviceUser
from gpugate.kube.client import MAINTENANCES, Api, ApiError, namespaced
from sandbox.shell import wait_for
from tests.integration.controller.rig import gpu_pod, uuids
from tests.integration.views.commands import as_json, user_with


def test_the_controller_can_change_nothing_of_a_pod_but_what_it_tells_it(cluster, rig, namespace):
    path = f"{rig.path(rig.create_pod(namespace, 'train', gpu_pod(node='a')))}/status"
    controller = Api.connect(str(cluster.account_kubeconfig("controller")), None)

    def is_refused(change):
        try:
            controller.patch(path, change)
        except ApiError as error:
            return "may change nothing" in str(error)
        return False

    wait_for("the policy to be in force", lambda: is_refused({"status": {"message": str(cluster.api.now())}}))
    assert is_refused({"metadata": {"annotations": {"a": "b"}}})
    assert is_refused({"metadata": {"labels": {"a": "b"}}})
    assert is_refused({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    written = controller.patch(path, {"metadata": {"annotations": {names.PEERS_ANNOTATION: "{}"}}})
    assert written["metadata"]["annotations"][names.PEERS_ANNOTATION] == "{}"


def test_a_gang_learns_of_a_fault_that_killed_a_pod_which_is_already_gone(cluster, rig, namespace):
    rig.start("a", values={"mode": "observe"})
    template = {"spec": gpu_pod(node="a") | {"restartPolicy": "Never"}}
    job = {"template": template, "completionMode": "Indexed", "completions": 8, "parallelism": 8}
    cron = {"schedule": "@yearly", "jobTemplate": {"spec": job}}
    rig.api.create(
        namespaced(namespace, "cronjobs", group="batch/v1"), {"metadata": {"name": "nightly"}, "spec": cron}
    )
    cluster.kubectl("create", "job", "train", "--from=cronjob/nightly", f"--namespace={namespace}")
    pods = wait_for(
        "its pods", lambda: len(found := list(rig.api.items(namespaced(namespace, "pods")))) == 8 and found
    )
    healthy, *unlucky, dead = pods
    rig.api.patch(f"{rig.path(dead)}/status", {"status": {"phase": "Failed"}})
    rig.api.delete(rig.path(dead), {"gracePeriodSeconds": 0})
    wait_for("the pod to go", lambda: not rig.api.find(rig.path(dead)))

    def user(pod, gpu, **fields):
        return DeviceUser(uid=pod["metadata"]["uid"], gpus=(uuids("a")[gpu],), **fields)

    rig.users = (user(dead, 0, ended=time.time()), user(healthy, 1))
    rig.fail("a", "reset")
    wait_for("the owner's Event", lambda: "HardwareFault" in rig.events(namespace, "CronJob", "nightly"))
    tenant = user_with(cluster, "view", namespace)
    for subject in ("cj/nightly", "job/train"):
        failure = as_json(tenant, "why", subject)["failure"]
        assert (failure["cause"], failure["rank"], failure["node"]) == ("hardware", 7, "a")
    sample = f'gpugate_interruptions_total{{cause="GpuXidFault",workload_namespace="{namespace}"}}'
    assert rig.metric(sample) == 1

    rig.users += tuple(user(pod, 0) for pod in unlucky)
    rig.fail("a", "reset")
    for pod in unlucky:
        wait_for(
            "each pod's Event",
            lambda pod=pod: rig.events(namespace, "Pod", pod["metadata"]["name"]).get("HardwareFault"),
        )
        assert fault_condition(rig.api.get(rig.path(pod)))["status"] == "True"
    query = {"fieldSelector": "reason=HardwareFault,involvedObject.kind=CronJob"}
    assert len(list(rig.api.items(namespaced(namespace, "events"), query))) == 5
    assert fault_condition(rig.api.get(rig.path(healthy))) is None

    rig.crash_and_restart()
    rig.recover("a")
    wait_for(
        "it to be taken back", lambda: fault_condition(rig.api.get(rig.path(unlucky[0])))["status"] == "False"
    )
    assert len(list(rig.api.items(namespaced(namespace, "events"), query))) == 5


def test_a_member_on_another_node_is_told_of_a_planned_drain_until_that_is_cancelled(rig, namespace):
    rig.start("a", "b")
    marks = {names.GANG_ANNOTATION: "train", names.DRAIN_ANNOTATION: "wait"}
    _, bystander = (rig.create_pod(namespace, node, gpu_pod(node=node), annotations=marks) for node in "ab")

    def has_condition(status):
        pod = rig.api.get(rig.path(bystander))
        conditions = {condition["type"]: condition["status"] for condition in pod["status"]["conditions"]}
        return conditions.get(names.PEER_DISRUPTION) == status and pod

    rig.create(MAINTENANCES, "firmware", {"nodes": ["a"], "reason": "firmware", "drain": True})
    told = wait_for("the other member to be told", lambda: has_condition("True"))
    assert "evictAfter" in json.loads(told["metadata"]["annotations"][names.NOTICE_ANNOTATION])
    assert (notice_of(told).evict_after, fault_condition(told)) == (None, None)

    rig.api.delete(f"{MAINTENANCES}/firmware")
    assert notice_of(wait_for("it to be taken back", lambda: has_condition("False"))).elsewhere is None
