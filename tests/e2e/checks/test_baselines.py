"""A dead CUDA is still caught where the checks run in users' pods, which cannot create baselines."""

import pytest

from sandbox.boot_tests import NO_BOOT_TEST
from sandbox.incidents import History, baselines, give_new_driver
from sandbox.shell import wait_for
from sandbox.workloads import is_running, results, running_in, workload_has_started


def has_failed(pod):
    return pod["status"].get("phase") == "Failed"


@pytest.mark.parametrize("values", [NO_BOOT_TEST])
@pytest.mark.parametrize("node", ["a100", "dra"])
def test_the_only_node_of_a_type_gets_its_baseline_and_is_then_held_for_a_cuda_error(
    cluster, stage, node, gpu_pod
):
    team, spec = gpu_pod(gpus=1)
    give_new_driver(cluster, node)
    history, spec = History(cluster, node), spec | {"restartPolicy": "Never"}

    stage.create_pod(team, "first", spec, running_in("pod"))
    first = wait_for("the first pod", lambda: stage.find_pod(team, is_running), 90)
    [test] = results(first)["nccl-loopback"].passed
    wait_for("the test pod to give the baseline", lambda: test in baselines(cluster, node), 90)
    assert (test.endswith(".1gpu.local.pod"), history.entries()) == (True, [])

    stage.inject("cuda-unknown-error", node)
    stage.create_pod(team, "second", spec, running_in("pod"))
    second = wait_for("the second pod to fail", lambda: stage.find_pod(team, has_failed), 90)
    wait_for("the confirmation", lambda: history.find("CheckConfirmed"), 90)

    assert (results(second)["nccl-loopback"].code, workload_has_started(second)) == ("CudaFailed", False)
    assert stage.is_held(node)
    stage.force_release(node)
