"""A dead CUDA is still caught where the checks run in users' pods, which cannot create baselines."""

from contextlib import ExitStack

import pytest

from gpugate.fleet.supply import DRA_DRIVER
from gpugate.kube.client import namespaced
from sandbox.boot_tests import NO_BOOT_TEST
from sandbox.incidents import History, baselines, give_new_driver
from sandbox.nodes.dra_driver import API
from sandbox.scenes.workloads import by_claim
from sandbox.shell import wait_for
from sandbox.workloads import is_running, pod_spec, results, running_in, workload_has_started


def has_failed(pod):
    return pod["status"].get("phase") == "Failed"


@pytest.mark.parametrize("values", [NO_BOOT_TEST])
@pytest.mark.parametrize("node", ["a100", "dra"])
def test_the_only_node_of_a_type_gets_its_baseline_and_is_then_held_for_a_cuda_error(cluster, stage, node):
    team, spec = stage.namespace(), pod_spec(gpus=1, on=node)
    with ExitStack() as stack:
        if node == "dra":
            request = {"name": "gpu", "exactly": {"deviceClassName": DRA_DRIVER}}
            template = {"metadata": {"name": "gpu"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
            cluster.api.create(namespaced(team, "resourceclaimtemplates", group=API), template)
            stack.enter_context(cluster.more_nodes([node], dra=True))
            stack.callback(stage.delete_namespaces)
            spec = by_claim(pod_spec(gpus=0, on=node))
        give_new_driver(cluster, node)
        history, spec = History(cluster, node), spec | {"restartPolicy": "Never"}

        stage.create_pod(team, "first", spec, running_in("pod"))
        first = wait_for("the first pod", lambda: stage.find_pod(team, is_running), 90)
        [test] = results(first)["nccl-loopback"].passed
        wait_for("gpugate's own pod to give the baseline", lambda: test in baselines(cluster, node), 90)
        assert (test.endswith(".1gpu.local.pod"), history.entries()) == (True, [])

        stage.inject("cuda-unknown-error", node)
        stage.create_pod(team, "second", spec, running_in("pod"))
        second = wait_for("the second pod to fail", lambda: stage.find_pod(team, has_failed), 90)
        wait_for("the confirmation", lambda: history.find("CheckConfirmed"), 90)

        assert (results(second)["nccl-loopback"].code, workload_has_started(second)) == ("CudaFailed", False)
        assert stage.is_held(node)
        stage.force_release(node)
