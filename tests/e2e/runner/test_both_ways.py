"""The same faults, with the checks on the node and in the pod."""

import json

import pytest

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from sandbox.boot_tests import NO_BOOT_TEST
from sandbox.incidents import History, baselines, give_new_driver, lifecycle
from sandbox.scenes.gate import slow_nvlink
from sandbox.scenes.runner import restart_kubelet, run_checked
from sandbox.scenes.verification import silent_corruption
from sandbox.shell import wait_for
from sandbox.workloads import is_running, pod_spec, results, running_in, workload_has_started

both_ways = pytest.mark.parametrize("place", ["node", "pod"])
NCCL = names.CONTAINER_PREFIX + names.NCCL_LOOPBACK


def result_of(stage, team, name, check):
    return wait_for(f"the result of {check}", lambda: results(stage.pod(team, name)).get(check), 90)


@both_ways
def test_wrong_sums_under_a_bare_pod_are_confirmed_and_no_restart_passes_over_them(
    cluster, stage, namespace, place
):
    history, bad = History(cluster, "h100"), cluster.machines["h100"].uuids()[3]
    stage.inject("wrong-sums", "h100", 3)

    stage.create_pod(namespace, "train", pod_spec(gpus=8, on="h100"), running_in(place))

    first = result_of(stage, namespace, "train", names.NCCL_LOOPBACK)
    assert (first.code, first.failed) == ("WrongSums", (bad,))
    wait_for("the confirmation", lambda: history.find("CheckConfirmed"), 90)
    spec = lifecycle(cluster, "h100")
    assert (spec.incident.failed_check.by_runner, spec.incident.failed_check.gpus) == (True, (bad,))
    # The runner's own result needs no second run. A pod's is tested again, where the GPUs are.
    assert place == "node" or spec.run.holder == stage.pod(namespace, "train")["metadata"]["uid"]
    assert cluster.service_pods("check") == []

    stage.clear("wrong-sums", "h100", 3)
    stage.gpugate("release", "h100", "--force")
    wait_for("the release", lambda: not stage.is_held("h100"))
    before = stage.pod(namespace, "train")["status"]["initContainerStatuses"][-1]["restartCount"]

    def tried_again():
        status = stage.pod(namespace, "train")["status"]["initContainerStatuses"][-1]
        return status["restartCount"] > before and "running" not in status["state"]

    wait_for("another try", tried_again, 90)
    pod = stage.pod(namespace, "train")
    assert "have already failed this check" in stage.log(pod, NCCL)
    assert not workload_has_started(pod)


def test_a_slow_link_stops_a_pod_whose_checks_run_in_it_once_the_type_has_passed(cluster, stage, namespace):
    first = run_checked(stage, namespace, "first", pod_spec(gpus=4, on="h100"), running_in("pod"))
    passed = set(results(first)[names.NCCL_LOOPBACK].passed)
    wait_for("the baselines", lambda: passed <= baselines(cluster, "h100"), 90)
    stage.delete_namespaces()

    slow_nvlink(stage, running_in("pod"))


@pytest.mark.parametrize("values", [NO_BOOT_TEST])
def test_a_collapse_in_a_pod_with_no_baseline_is_found_by_gpugates_own_test(cluster, stage, namespace):
    give_new_driver(cluster, "h100")
    history = History(cluster, "h100")
    stage.inject("nvlink-slow", "h100")

    stage.create_pod(namespace, "train", pod_spec(gpus=4, on="h100"), running_in("pod"))

    assert result_of(stage, namespace, "train", names.NCCL_LOOPBACK).verdict == "inconclusive"
    wait_for("the hold", lambda: stage.is_held("h100"), 90)
    assert wait_for("its reason", history.reasons)[0] == "CheckConfirmed"
    stage.force_release("h100")


@both_ways
def test_a_result_that_the_tenant_forges_in_a_real_checks_place_is_refuted(cluster, stage, namespace, place):
    """The pod is a copy of an admitted one, in a namespace where the webhook does not rebuild its checks."""
    history = History(cluster, "a100")
    real = stage.create_pod(namespace, "real", pod_spec(on="nowhere"), running_in(place))["spec"]
    forged = {"check": names.NCCL_LOOPBACK, "verdict": "unhealthy", "code": "WrongSums", "remedy": "replace"}
    script = f"echo '{json.dumps(forged)}' > /dev/termination-log; exit 86"
    real["initContainers"][-1] |= {"command": ["sh", "-c", script]}
    rogue = stage.namespace(opted_in=False)

    stage.create_pod(rogue, "forger", real | {"nodeSelector": {"kubernetes.io/hostname": "a100"}})

    assert "gpugate's runner passed" in wait_for("the retest", lambda: history.find("Refuted"), 90).message
    assert history.reasons() == ["CheckFailed", "Refuted"]


@pytest.mark.parametrize(
    ("variable", "reasons"),
    [("NCCL_IB_TC=106", ["CheckConfirmed"]), ("NCCL_P2P_LEVEL=SYS", ["CheckFailed", "CheckConfirmed"])],
)
def test_wrong_sums_need_a_second_run_only_on_a_path_that_the_tenant_forced(
    cluster, stage, namespace, variable, reasons
):
    history, spec = History(cluster, "h100"), pod_spec(gpus=8, on="h100")
    spec["containers"][0]["env"] = [dict(zip(("name", "value"), variable.split("="), strict=True))]
    stage.inject("wrong-sums", "h100", 1)

    stage.create_pod(namespace, "train", spec)

    wait_for("the confirmation", lambda: history.find("CheckConfirmed"), 90)
    assert history.reasons()[: len(reasons)] == reasons
    stage.force_release("h100")


@both_ways
def test_a_standing_fault_fails_the_checks_of_its_own_gpus_on_a_node_that_is_not_held(
    cluster, stage, namespace, place
):
    stage.inject("xid-119", "a100")
    wait_for("the budget to be spent", lambda: stage.is_held("a100"))
    stage.inject("xid-119", "h100", 5)
    wait_for("h100 to wait for room", lambda: lifecycle(cluster, "h100").state == "Deferred")

    for name in "ab":
        stage.create_pod(namespace, name, pod_spec(gpus=4, on="h100"), running_in(place))

    bad = cluster.machines["h100"].uuids()[5]
    ended = [result_of(stage, namespace, name, names.NVML) for name in "ab"]
    assert sorted((bad in result.gpus, result.code, result.failed) for result in ended) == [
        (False, "", ()),
        (True, "Xid119", (bad,)),
    ]
    assert lifecycle(cluster, "h100").incident.checks == []
    stage.force_release("h100", "a100")


def test_a_kubelet_restart_kills_a_pod_whose_checks_ran_in_it(stage, namespace):
    run_checked(stage, namespace, "train", pod_spec(gpus=8, rdma=True, on="a100"), running_in("pod"))

    for _ in range(5):
        restart_kubelet(stage, "a100")
        if not is_running(pod := stage.pod(namespace, "train")):
            break

    assert (pod["status"]["phase"], pod["status"].get("reason")) == ("Failed", "UnexpectedAdmissionError")


def test_eight_pods_that_start_together_are_each_checked_on_their_own_gpu(stage, namespace):
    spec = pod_spec(gpus=1, on="h100")
    spec["containers"][0]["resources"]["limits"] |= {"cpu": "100m", "memory": "64Mi"}

    for index in range(8):
        stage.create_pod(namespace, f"pod-{index}", spec)

    for index in range(8):
        wait_for("each pod", lambda name=f"pod-{index}": is_running(stage.pod(namespace, name)), 120)
        pod = stage.pod(namespace, f"pod-{index}")
        own = wait_for("its log", lambda pod=pod: stage.log(pod, "train")).strip()
        assert {
            check: (result.verdict, result.gpus) for check, result in results(pod).items()
        } == dict.fromkeys(DEFAULT_CHECKS, ("healthy", (own,)))
        assert pod["status"]["qosClass"] == "Guaranteed"


def test_a_wrong_answer_is_found_by_compute_in_the_pod_too(stage):
    silent_corruption(stage, running_in("pod"))
