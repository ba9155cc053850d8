import re
from collections import Counter

import pytest
import yaml

from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.kube.client import namespaced
from sandbox.paths import PROJECT
from sandbox.shell import wait_for
from sandbox.stage import Stage
from sandbox.workloads import is_running, node_of, pod_spec, results


def documented_job():
    job = yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (PROJECT / "docs/jobs.md").read_text(), re.DOTALL)[1]
    )
    workload = pod_spec(gpus=4, prefer="h100")
    workload["containers"][0]["command"] = ["true"]
    job["spec"]["template"]["spec"] |= workload
    return job


@pytest.mark.parametrize(
    ("case", "ending", "pods"),
    [
        ("one bad node", "CompletionsReached", {("h100", "Failed"): 1, ("a100", "Succeeded"): 1}),
        ("a bug", "BackoffLimitExceeded", {("h100", "Failed"): 2}),
        ("no way out", "BackoffLimitExceeded", {("h100", "Failed"): 2}),
    ],
)
def test_the_documented_policy_retries_a_failed_check_or_a_crash_but_not_for_ever(
    cluster, stage, namespace, case, ending, pods
):
    job = documented_job()
    spec = job["spec"]["template"]["spec"]
    if case == "a bug":
        spec["containers"][0]["command"] = ["false"]
    else:
        stage.inject("nvlink-slow", "h100")
    if ending == "BackoffLimitExceeded":
        spec["nodeName"] = "h100"
        job["spec"]["backoffLimit"] = 1  # each further retry would double the wait
    jobs = namespaced(namespace, "jobs", group="batch/v1")
    cluster.api.create(jobs, job)

    def ended():
        conditions = cluster.api.get(f"{jobs}/train")["status"].get("conditions", [])
        return {
            condition["reason"] for condition in conditions if condition["type"] in ("Complete", "Failed")
        }

    assert wait_for("the Job to end", ended, 150) == {ending}
    found = cluster.api.items(namespaced(namespace, "pods"))
    assert Counter((node_of(pod), pod["status"]["phase"]) for pod in found) == pods
    if case != "a bug":
        stage.force_release("h100")


def test_a_pod_starts_when_dcgm_is_down_and_rdma_cannot_be_tested_and_its_logs_say_why(cluster, namespace):
    stage = Stage(cluster)
    stage.inject("dcgm-down", "a100")
    stage.inject("rdma-no-memlock", "a100")
    stage.create_pod(namespace, "train", pod_spec(rdma=True, on="a100"))
    pod = wait_for("the workload", lambda: stage.find_pod(namespace, is_running), 90)
    assert [results(pod)[check].code for check in DEFAULT_CHECKS] == ["", "DcgmUnreachable", "RdmaNotTested"]
    assert "dcgm.enabled=true" in stage.log(pod, "gpugate-dcgm-diag")
    assert "IPC_LOCK" in stage.log(pod, "gpugate-nccl-loopback")
    assert not stage.is_held("a100")


def test_a_pod_whose_interface_the_runner_lacks_is_not_told_that_its_setting_is_wrong(stage, namespace):
    spec = pod_spec(on="a100")
    spec["containers"][0]["env"] = [{"name": "NCCL_SOCKET_IFNAME", "value": "bond0"}]
    stage.create_pod(namespace, "train", spec)
    pod = wait_for("the workload", lambda: stage.find_pod(namespace, is_running), 90)
    log = stage.log(pod, "gpugate-nccl-loopback")
    assert ("every sum is right" in log, "your settings" in log) == (True, False)
