import json
import os
import sys
from pathlib import Path

from gpugate.kube.client import namespaced
from sandbox.paths import run_dir
from sandbox.programs import tool
from sandbox.shell import run, wait_for
from sandbox.workloads import pod_spec, results
from tests.integration.views.commands import as_json, gpugate, user_with


def test_doctor_passes_on_the_installed_chart_as_a_kubectl_plugin(cluster, namespace):
    wait_for("every check to pass", lambda: as_json(cluster.kubeconfig, "doctor")["ok"], 60)
    env = {
        **os.environ,
        "PATH": str(Path(sys.executable).parent),
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": str(run_dir() / "kubectl"),
    }
    checks = json.loads(run(tool("kubectl"), "gpugate", "doctor", "-n", "gpugate", "-o", "json", env=env))[
        "checks"
    ]
    others = {name: check["outcome"] for name, check in checks.items() if check["outcome"] != "ok"}
    assert others.keys() == {"autoscaler", "dra", "remediation", "monitors", "scraping"}
    assert checks["gpus"]["message"] == "16 seen, 16 advertised"


def test_doctor_creates_no_pod_when_it_is_to_change_nothing(cluster, namespace):
    def pod_events():
        return cluster.api.get(namespaced(namespace, "events"))["items"]

    told = gpugate(cluster.kubeconfig, "doctor", "--read-only").output

    assert ("--read-only creates no pod" in told, "gpugate works" in told, pod_events()) == (True, False, [])
    told = gpugate(cluster.kubeconfig, "doctor").output
    assert "gpugate works" in told
    assert "passed its checks: nvml" in told
    assert pod_events()


def test_a_real_failure_is_told_to_the_researcher_and_to_the_operator(cluster, stage, namespace):
    stage.inject("wrong-sums", "h100", 3)
    stage.create_pod(namespace, "train", pod_spec(gpus=8, on="h100"))
    wait_for("the check to end", lambda: results(stage.pod(namespace, "train")).get("nccl-loopback"), 90)
    wait_for("the hold", lambda: stage.is_held("h100"))

    told = gpugate(user_with(cluster, "view", namespace), "why", "pod/train").output
    assert "did not start: a GPU check failed on node h100" in told
    assert f"at fault: {cluster.machines['h100'].uuids()[3]}" in told
    assert f"kubectl delete pod train -n {namespace}" in told
    assert "h100  ■■■✗■■■■" in gpugate(cluster.kubeconfig, "status").output
    assert "GPU 3: nccl-loopback failed" in gpugate(cluster.kubeconfig, "why", "h100").output
    stage.force_release("h100")


def test_why_and_status_show_which_pod_has_the_faulty_gpu(cluster, stage, namespace):
    stage.create_pod(namespace, "small", pod_spec(gpus=2, on="a100"))
    wait_for("the pod to run", lambda: stage.pod(namespace, "small")["status"]["phase"] == "Running", 90)
    stage.inject("overheat", "a100", 7)

    def placed():
        pods = as_json(cluster.kubeconfig, "why", "a100")["pods"]
        return pods[0].get("gpus") if pods else None

    gpus = wait_for("the agent to say which GPUs the pod has", placed, 90)
    told = gpugate(cluster.kubeconfig, "why", cluster.machines["a100"].uuids()[7]).output
    grid = "".join("✗" if index == 7 else "■" if index in gpus else "·" for index in range(8))

    assert "is GPU 7 of node a100, and has a fault" in told
    assert (f"{namespace}/small" in told) is (7 in gpus)
    assert f"a100  {grid}" in gpugate(cluster.kubeconfig, "status").output
    stage.clear("overheat", "a100", 7)
    stage.force_release("a100")
