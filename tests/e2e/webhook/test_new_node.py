"""The first pod on a new node, whose runner has yet to pull its image."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from gpugate.api import names
from gpugate.checking import channel
from gpugate.kube.client import NODES, namespaced
from gpugate.kube.events import epoch
from gpugate.kube.pods import annotations_of
from sandbox import images
from sandbox.cluster import NAMESPACE
from sandbox.shell import run, wait_for
from sandbox.workloads import is_running, pod_spec, results

NODE = "h100"
ONLY_NVML = {names.CHECKS_ANNOTATION: "nvml"}
_SAVED_IMAGE = "localhost/saved:sandbox"
# The images are named after `localhost`. This registry takes connections there, and answers none of them.
_SLOW_REGISTRY = """
import socket, sys
listeners = [socket.create_server(("127.0.0.1", port)) for port in (80, 443)]
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def values():
    return {}


def runner_of(cluster):
    return next((pod for pod in cluster.service_pods("runner") if pod["spec"].get("nodeName") == NODE), None)


def runner_is_ready(cluster):
    statuses = (runner_of(cluster) or {}).get("status", {}).get("containerStatuses", [])
    return any(status["ready"] for status in statuses)


@contextmanager
def runner_pulling_its_image(cluster):
    """Leaves the node as a new one is: it offers GPUs and has the small image, and pulls the large one."""
    inside = cluster.nodes[NODE].inside
    ctr = [*inside, "ctr", "--namespace=k8s.io", "images"]
    command = [*map(str, inside), sys.executable, "-c", _SLOW_REGISTRY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as registry:
        registry.stdout.readline()
        run(*ctr, "tag", images.CHECKS, _SAVED_IMAGE)
        run(*ctr, "remove", images.CHECKS)
        try:
            old = runner_of(cluster)["metadata"]
            cluster.api.delete(namespaced(NAMESPACE, "pods", old["name"]))
            wait_for(
                "the old runner to go",
                lambda: all(pod["metadata"]["uid"] != old["uid"] for pod in cluster.service_pods("runner")),
            )
            wait_for("the new runner's pod", lambda: runner_of(cluster))
            yield
        finally:
            run(*ctr, "tag", _SAVED_IMAGE, images.CHECKS)
            run(*ctr, "remove", _SAVED_IMAGE)
    wait_for("the runner", lambda: runner_is_ready(cluster), 120)


def test_the_first_pod_waits_for_the_runner_and_is_tested(cluster, stage, namespace):
    def waited_past_the_usual_timeout():
        pod = stage.pod(namespace, "first")
        assert not is_running(pod), results(pod)
        [status] = pod["status"].get("initContainerStatuses") or [{}]
        started = status.get("state", {}).get("running", {}).get("startedAt")
        return started and cluster.api.now() > epoch(started) + 15

    with runner_pulling_its_image(cluster):
        stage.create_pod(namespace, "first", pod_spec(gpus=1, on=NODE), ONLY_NVML)
        wait_for("the check to wait", waited_past_the_usual_timeout, 60)
        assert not runner_is_ready(cluster)

    pod = wait_for("the pod", lambda: stage.find_pod(namespace, is_running), 90)
    assert (results(pod)["nvml"].verdict, len(results(pod)["nvml"].gpus)) == ("healthy", 1)
    assert "runner is still starting" in stage.log(pod, "gpugate-nvml")


def test_a_node_that_will_have_no_runner_stops_delaying_its_pods(cluster, stage, namespace):
    def label_for_runner(value):
        cluster.api.patch(f"{NODES}/{NODE}", {"metadata": {"labels": {"nvidia.com/gpu.present": value}}})

    def told():
        return annotations_of(stage.pod(namespace, "first")).get(channel.RUNNER_EXPECTED_ANNOTATION)

    with runner_pulling_its_image(cluster):
        stage.create_pod(namespace, "first", pod_spec(gpus=1, on=NODE), ONLY_NVML)
        wait_for("the pod to be told to wait", told)
        label_for_runner("false")
        try:
            pod = wait_for("the pod", lambda: stage.find_pod(namespace, is_running), 60)
        finally:
            label_for_runner("true")

    assert results(pod)["nvml"].code == channel.RUNNER_UNAVAILABLE
    assert not stage.is_held(NODE)
