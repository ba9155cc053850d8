"""The restart of a device plugin that has withdrawn a healthy GPU."""

from unittest.mock import Mock

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.fleet.supply import Offer, Standing, Supply
from gpugate.kube.events import timestamp
from gpugate.kube.stack import is_gpu_device_plugin
from monitor.controller.node.actions import RestartDevicePlugin
from monitor.controller.node.executor import Executor
from tests.unit.controller.model import GPU, HOUR, MINUTE, Model


def offer(model, gpus, node="n0"):
    model.edit_node(node, supply=Supply(Standing.HEALTHY, offers=(Offer(GPU, 4, gpus),)))


def restarts(model):
    return len(set(model.done(RestartDevicePlugin)))


def test_in_repair_the_plugin_is_restarted_under_running_jobs_and_nothing_is_held():
    model = Model(mode="repair")
    model.add_pod("n0")
    offer(model, 3)
    withdrawn_at = model.now

    model.wait(20)
    assert restarts(model) == 0
    model.wait(20)

    assert set(model.done(RestartDevicePlugin)) == {RestartDevicePlugin(created_before=withdrawn_at)}
    assert (model.held(), model.evicted()) == (set(), set())
    assert model.spec().history[-1].reason == "PluginRestart"


REASONS_NOT_TO = {
    "the mode is drain": lambda model: model.configure(mode="drain"),
    "the plugin is down": lambda model: offer(model, 0),
    "a pod is starting": lambda model: model.add_pod("n0", unstarted=True),
    "the node has a fault": lambda model: model.heat("n0"),
    "the kernel log is unseen": lambda model: model.set_condition("n0", Condition.XID, "Unknown"),
    "gpugate is paused": lambda model: model.pause(),
    "the node is opted out": lambda model: model.label("n0", names.MANAGED_LABEL, "false"),
    "someone has cordoned it": lambda model: model.edit_node("n0", cordoned=True),
    "a test is under way": lambda model: model.request("n0", "verify"),
}


@pytest.mark.parametrize("reason", REASONS_NOT_TO)
def test_the_plugin_is_left_alone(reason):
    model = Model(mode="repair")
    offer(model, 3)
    REASONS_NOT_TO[reason](model)

    model.wait(2 * MINUTE)

    assert restarts(model) == 0


def test_the_restart_follows_once_the_pod_has_started():
    model = Model(mode="repair")
    pod = model.add_pod("n0", unstarted=True)
    offer(model, 3)
    model.wait(HOUR)

    model.edit_pod(pod, unstarted=False)

    assert restarts(model) == 1


def test_two_nodes_of_a_fleet_have_their_plugins_restarted_at_a_time():
    model = Model(6, mode="repair")
    for node in model.views:
        offer(model, 3, node)

    counts = []
    for _ in range(3):
        model.wait(MINUTE + 1)
        counts.append(sum(bool(view.spec.plugin_restarts) for view in model.views.values()))

    assert counts == [2, 4, 6]


def test_a_plugin_that_keeps_withdrawing_the_gpu_is_restarted_three_times_a_day_even_across_restarts():
    model = Model(mode="repair")
    for _ in range(20):
        offer(model, 3)
        model.wait(HOUR)
        offer(model, 4)
        model.settle()
        model.restart()

    assert restarts(model) == 3


@pytest.mark.parametrize(
    ("owner", "kind", "mounts_the_host", "expected"),
    [
        ("nvidia-device-plugin-daemonset", "DaemonSet", True, True),
        ("nvdp-nvidia-device-plugin", "DaemonSet", True, True),
        ("nvidia-device-plugin-mps-control-daemon", "DaemonSet", True, False),
        ("nvidia-sandbox-device-plugin-daemonset", "DaemonSet", True, False),
        ("nvidia-driver-daemonset", "DaemonSet", True, False),
        ("nvidia-device-plugin", "ReplicaSet", True, False),
        ("nvidia-device-plugin", "DaemonSet", False, False),
    ],
)
def test_only_the_plugins_own_pod_is_taken_for_it(owner, kind, mounts_the_host, expected):
    pod = {
        "metadata": {"ownerReferences": [{"kind": kind, "name": owner}]},
        "spec": {"containers": [], "volumes": [{"hostPath": {}}] * mounts_the_host},
    }

    assert is_gpu_device_plugin(pod) == expected


def plugin_pod(created):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "nvidia-device-plugin", "uid": "set"}
    metadata = {"namespace": "operator", "name": "plugin", "uid": "plugin"}
    metadata |= {"ownerReferences": [owner | {"controller": True}], "creationTimestamp": timestamp(created)}
    return {"metadata": metadata, "spec": {"nodeName": "n0", "containers": [], "volumes": [{"hostPath": {}}]}}


JUST_BOUND = {
    "metadata": {"namespace": "team", "name": "new", "uid": "new"},
    "spec": {"nodeName": "n0", "containers": [{"name": "app", "resources": {"limits": {GPU: "1"}}}]},
    "status": {"phase": "Pending"},
}


@pytest.mark.parametrize(
    ("pods", "evicts"),
    [([plugin_pod(900)], True), ([plugin_pod(1030)], False), ([plugin_pod(900), JUST_BOUND], False)],
    ids=["the old pod", "its replacement", "a pod that the cache lacks is starting"],
)
def test_the_executor_goes_by_the_pods_that_the_api_server_lists(pods, evicts):
    model = Model(mode="repair")
    view = model.views["n0"]
    api = Mock(**{"items.return_value": pods, "find.return_value": None})
    api.get.return_value = {"metadata": {"resourceVersion": view.node.version}}

    Executor(api, model.settings, "gpugate", view, Mock()).apply(RestartDevicePlugin(created_before=1000))

    created = [call.args[0] for call in api.create.call_args_list]
    assert created == ["/api/v1/namespaces/operator/pods/plugin/eviction"] * evicts
