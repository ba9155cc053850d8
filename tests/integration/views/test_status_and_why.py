import json
import signal
import subprocess
import time
from itertools import takewhile

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpugate.api import names
from gpugate.api.result import CheckResult
from gpugate.kube.client import GPUNODES, NODES, namespaced
from gpugate.kube.events import timestamp
from sandbox.cluster import GPU
from sandbox.processes import python
from sandbox.shell import wait_for
from tests.integration.dra import DRA, GROUP, served
from tests.integration.views.commands import as_json, gpugate, user_with
from tests.unit.views import objects

SMALL = "nvidia.com/mig-1g.10gb"


def add_node(cluster, name, offers, report, labels=None):
    """As a device plugin and an agent would leave it."""
    cluster.add_node(name, gpus=0, labels={"nvidia.com/gpu.present": "true", **(labels or {})})
    room = {key: str(count) for key, count in offers.items()}
    conditions = [{"type": "Ready", "status": "True"}, {"type": "GpuDeviceFault", "status": "False"}]
    cluster.api.patch(
        f"{NODES}/{name}/status",
        {"status": {"capacity": room, "allocatable": room, "conditions": conditions}},
    )
    wait_for(
        "its GpuNode", lambda: cluster.api.patch(f"{GPUNODES}/{name}/status", {"status": report.to_json()})
    )


def gauges(service):
    families = text_string_to_metric_families(service.fetch("/metrics"))
    return {
        (sample.name, *(sample.labels.get(key) for key in ("node", "model"))): sample.value
        for family in families
        if family.name.startswith(("gpugate_node_gpus", "gpugate_fleet_gpus"))
        for sample in family.samples
    }


def as_gauges(status):
    def name(scope, field):
        return f"gpugate_{scope}_gpus_{field}".removesuffix("_total")

    by_node = ("total", "healthy", "held", "allocated", "free")
    return {
        (name("node", field), node["name"], node["model"]): node["gpus"][field]
        for node in status["nodes"]
        for field in by_node
    } | {
        (name("fleet", field), None, model["model"]): value
        for model in status["models"]
        for field, value in model["gpus"].items()
    }


@pytest.mark.dra
def test_metrics_and_status_give_the_same_counts(cluster, stage):
    controller, team = cluster.start_service("controller"), stage.namespace(opted_in=False)
    assert set(wait_for("the gauges of an empty fleet", lambda: gauges(controller)).values()) == {0}
    assert "No GPU node was found" in gpugate(cluster.kubeconfig, "status").output

    add_node(cluster, "whole", {GPU: 8}, objects.report())
    add_node(cluster, "shared", {GPU: 32}, objects.report(), {"nvidia.com/gpu.replicas": "4"})
    add_node(cluster, "mig", {SMALL: 14}, objects.report(2, mig=2, model="NVIDIA A100"))
    add_node(cluster, "dra", {}, objects.report(4))
    cluster.add_node("cpu", gpus=0)
    cluster.add_node("tainted", taints=[{"key": names.UNHEALTHY_TAINT, "effect": "NoSchedule"}])
    for node, requests in {"whole": {GPU: 3}, "shared": {GPU: 6}, "mig": {SMALL: 7}}.items():
        stage.create_pod(
            team, node, objects.pod(requests, node, init=[objects.container("first", requests)])["spec"]
        )
    devices = [objects.device(f"gpu-{index}", index) for index in range(4)]
    cluster.api.create(f"{DRA}/resourceslices", served(objects.resource_slice(devices, "dra")))
    cluster.apply(
        {"apiVersion": GROUP, "kind": "DeviceClass", "metadata": {"name": "gpu.nvidia.com"}, "spec": {}}
    )
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    claim = {"metadata": {"name": "one"}, "spec": {"devices": {"requests": [request]}}}
    cluster.api.create(namespaced(team, "resourceclaims", group=GROUP), served(claim))
    for name in ("first-user", "second-user"):  # the real scheduler allocates the claim that they share
        spec = objects.pod({}, None)["spec"] | {
            "resourceClaims": [{"name": "gpu", "resourceClaimName": "one"}]
        }
        stage.create_pod(team, name, spec)
        wait_for("the pod to be scheduled", lambda name=name: stage.pod(team, name)["spec"].get("nodeName"))

    try:
        status = as_json(cluster.kubeconfig, "status")
        assert {
            node["name"]: [node["gpus"][key] for key in ("total", "held", "allocated", "free")]
            for node in status["nodes"]
        } == {
            "whole": [8, 0, 3, 5],
            "shared": [8, 0, 1.5, 6.5],
            "mig": [2, 0, 1, 1],
            "dra": [4, 0, 1, 3],
            "tainted": [8, 8, 0, 0],
        }
        wait_for("the gauges to agree", lambda: gauges(controller) == as_gauges(status), 20)
        assert 'gpugate_node_state{node="whole",state="Healthy"} 1' in controller.fetch("/metrics")
        assert "30 GPUs on 5 nodes" in gpugate(cluster.kubeconfig, "status").output
        assert as_json(cluster.kubeconfig, "status", "-l", "nvidia.com/gpu.replicas")["gpus"]["total"] == 8
    finally:
        cluster.api.delete(f"{DRA}/resourceslices")
        cluster.api.delete(f"{DRA}/deviceclasses/gpu.nvidia.com")


def test_watch_prints_each_change_and_ends_quietly(cluster):
    command = python("cli", "status", "--watch", "-ojson", f"--kubeconfig={cluster.kubeconfig}")
    # A shell starts a job in the background with SIGINT ignored.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:

        def next_status():
            return json.loads("".join(takewhile(str.strip, process.stdout)))

        try:
            first = next_status()
            cluster.add_node("late")
            second = next_status()
        finally:
            process.send_signal(signal.SIGINT)
        assert (first["nodes"], second["nodes"][0]["reason"]) == ([], "NoAgent")
        assert "No controller is leading" in first["warnings"][0]
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_a_namespace_user_learns_why_a_pod_left_a_job(cluster, stage):
    cluster.add_node("n1")
    cluster.start_service("controller")
    team = stage.namespace(opted_in=False)
    check = objects.container("gpugate-nvml", {GPU: 1}, env=[{"name": "GPUGATE_CHECK", "value": "nvml"}])
    spec = objects.pod({GPU: 1}, None, init=[check])["spec"] | {"restartPolicy": "OnFailure"}
    job = {"metadata": {"name": "train"}, "spec": {"template": {"spec": spec}}}
    cluster.api.create(namespaced(team, "jobs", group="batch/v1"), job)
    name = wait_for("its pod", lambda: stage.find_pod(team, lambda pod: pod["spec"].get("nodeName")))[
        "metadata"
    ]["name"]
    result = CheckResult(check="nvml", verdict="unhealthy", code="GpuLost", message="a GPU is lost")
    ended = {
        "exitCode": names.EXIT_UNHEALTHY,
        "message": result.encode(),
        "finishedAt": timestamp(time.time()),
    }
    status = {
        "name": "gpugate-nvml",
        "image": "x",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": {"terminated": ended},
    }
    cluster.api.patch(
        namespaced(team, "pods", name) + "/status", {"status": {"initContainerStatuses": [status]}}
    )
    user = user_with(cluster, "view", team)

    wait_for(
        "the eviction",
        lambda: "Evicted" in [entry["reason"] for entry in as_json(user, "why", "job/train")["timeline"]],
    )
    assert "nvml failed: a GPU is lost" in gpugate(user, "why", "job/train").output
    assert "did not start: a GPU check failed on node n1" in gpugate(user, "why", "pod", name).output
    cluster.api.delete(namespaced(team, "pods", name), {"gracePeriodSeconds": 0})
    wait_for("the pod to go", lambda: not cluster.api.find(namespaced(team, "pods", name)))
    assert "is gone" in gpugate(user, "why", f"pod/{name}").output
    assert "The timeline shows a hardware fault" in gpugate(user, "why", "job/train").output
    for arguments in (["why", "n1"], ["status"], ["history"]):
        refused = gpugate(user, *arguments)
        assert (refused.exit_code, "forbidden" in refused.output) == (1, False)
        assert "you do not have the right to" in refused.output
        assert "bind the ClusterRole gpugate-viewer" in refused.output
    assert f"the pod {team}/{name}, unconfirmed" in gpugate(cluster.kubeconfig, "why", "n1").output


def test_what_is_not_there_is_named(cluster):
    for arguments, message in [
        (["why", "n1"], "there is no node 'n1'"),
        (["why", "pod/train", "-n", "kube-public"], "no pod 'train' in the namespace 'kube-public'"),
        (["why", "nonsense/x"], "no kind 'nonsense'"),
        (["why", "pod/a/b"], "no kind 'pod/a'"),
        (["status", "-n", "default"], "not installed in the namespace 'default'"),
        (["doctor", "--context", "other"], "other"),
    ]:
        result = gpugate(cluster.kubeconfig, *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True)
