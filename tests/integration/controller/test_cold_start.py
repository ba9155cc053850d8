"""A controller whose API server is slow to list the pods, or throttles it."""

import json
from contextlib import closing

import pytest

from gpugate.api import names
from gpugate.kube.client import PODS
from sandbox.shell import wait_for
from tests.integration.controller.gateway import Gateway
from tests.integration.controller.rig import gpu_pod, unready


@pytest.fixture
def gateway(cluster):
    with closing(Gateway(cluster.control_plane)) as gateway:
        yield gateway


def start_behind(gateway, cluster, rig, *nodes, **values):
    kubeconfig = cluster.account_kubeconfig("controller", server=gateway.url)
    return rig.start(*nodes, values=values, kubeconfig=kubeconfig, wait=False)


def test_a_node_is_held_before_the_pods_are_listed_and_drained_after(
    cluster, rig, gateway, namespace, gpugate
):
    cluster.apply_chart({"mode": "drain"})
    rig.start("a", values={"mode": "drain"}).process.stop()
    pod = rig.create_pod(namespace, "busy", gpu_pod(node="a"))
    rig.fail("a", "reboot")
    gateway.refuses = lambda method, path: path.startswith(f"{PODS}?") and 429

    controller = start_behind(gateway, cluster, rig)

    rig.reaches("a", "Quarantined")
    wait_for("it to say what it lacks", lambda: unready(controller) == "it is still listing pods\n")
    wait_for(
        "doctor to say so",
        lambda: (
            "still reading pods"
            in json.loads(gpugate("doctor", "-ojson")[1])["checks"]["controller"]["message"]
        ),
    )
    assert not rig.is_leaving(pod)
    gateway.refuses = lambda method, path: None
    controller.wait_until_ready()
    wait_for("the eviction", lambda: rig.is_leaving(pod))


@pytest.mark.dra
def test_claims_that_cannot_be_listed_are_a_problem_and_stop_no_release(cluster, rig, gateway):
    gateway.refuses = lambda method, path: "/resourceclaims" in path and 403
    controller = start_behind(gateway, cluster, rig, "a")

    rig.fail("a", "wait", names.Condition.THERMAL)
    rig.reaches("a", "Quarantined")
    rig.recover("a", names.Condition.THERMAL)

    assert rig.reaches("a", "Healthy").reason == "Recovered"
    assert "the watch on resourceclaims is stale" in unready(controller)


def test_a_standby_takes_over_with_no_new_list_and_has_written_nothing_before(cluster, rig, gateway):
    leader = rig.start("a", "b")
    standby = start_behind(gateway, cluster, rig)
    standby.wait_until_ready()
    rig.fail("a", "none")
    rig.reaches("a", "NeedsHuman")
    writes = {path for method, path in gateway.requests if method != "GET"}
    assert writes == {"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"}
    gateway.requests.clear()

    leader.process.stop()
    rig.manage("a", False)
    rig.fail("b", "none")

    rig.reaches("b", "NeedsHuman")
    assert [path for _, path in gateway.requests if "limit=" in path and "/gpugate/" not in path] == []


def test_commands_and_the_controller_finish_their_work_when_every_fifth_request_is_throttled(
    cluster, rig, gateway, gpugate
):
    gateway.refuses = lambda method, path: len(gateway.requests) % 5 == 0 and 429
    start_behind(gateway, cluster, rig, "a", "b", "c", controller={"leaseDuration": 60}).wait_until_ready()
    operator = cluster.account_kubeconfig("controller", server=gateway.url)

    for node in "abc":
        assert gpugate("hold", node, "--reason=fans", kubeconfig=operator)[0] == 0
        assert cluster.taints(node) == {names.UNHEALTHY_TAINT}
        wait_for("its Event", lambda node=node: rig.events("default", "Node", node))
