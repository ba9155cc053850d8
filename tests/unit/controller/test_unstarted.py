"""Pods that already had the node when it was held, but have not begun their work."""

import pytest

from gpugate.core.settings.root import Settings
from monitor.controller import read
from monitor.controller.plan import actions
from monitor.controller.plan.view import DrainWish
from tests.unit.controller.model import GPU, Model


@pytest.mark.parametrize("mode", ["block", "drain", "repair"])
def test_a_hold_turns_back_a_pod_that_has_not_started_even_where_no_drain_is_due(mode):
    model = Model(mode=mode)
    model.add_pod("n0")
    unstarted = model.add_pod("n0", unstarted=True, wish=DrainWish("wait"))

    model.heat("n0")

    [eviction] = model.done(actions.Evict)
    assert eviction.pod.name == unstarted.name
    assert "had not started" in eviction.why
    assert "it broke" in eviction.why


@pytest.mark.parametrize("pod", [{"workload": None}, {"pinned": True}, {"insists": True}])
def test_a_pod_stays_if_no_replacement_would_go_elsewhere(pod):
    model = Model()
    model.add_pod("n0", unstarted=True, **pod)

    model.fail("n0")

    assert (model.held(), model.evicted()) == ({"n0"}, set())


@pytest.mark.parametrize(
    "values", [{"mode": "observe"}, {"quarantine": {"evictUnstarted": False}}, {"budgets": {"held": 1}}]
)
def test_a_pod_stays_if_the_settings_say_so_or_the_node_is_not_held(values):
    model = Model(**values)
    model.fail("n1")
    model.settle()
    model.add_pod("n0", unstarted=True)

    model.fail("n0")

    assert model.evicted() == set()


def test_a_users_claim_turns_back_no_other_pod_until_it_is_confirmed():
    model = Model()
    other = model.add_pod("n0", unstarted=True, workload="other")
    claimant = model.claim("n0", unstarted=True)
    assert (model.state(), model.evicted()) == ("Suspect", {claimant.name})

    model.end_pods("n0")
    model.settle()
    model.answer("n0", "unhealthy")

    assert model.evicted() == {claimant.name, other.name}


def test_a_pod_with_several_reasons_to_leave_is_evicted_once():
    model = Model(mode="drain")
    model.fail("n0")
    model.settle()

    model.claim("n0", unstarted=True)

    assert len(model.done(actions.Evict)) == 1


def test_a_scheduler_that_ignores_the_taint_is_not_fought_for_ever():
    model = Model()
    model.fail("n0")
    for _ in range(10):
        model.add_pod("n0", unstarted=True, created=model.now)
        model.wait(10)

    assert len(model.evicted()) == 3


CHECK = {"name": "gpugate-nvml", "env": [{"name": "GPUGATE_CHECK", "value": "nvml"}]}
WITH_GPU = {"name": "warm-up", "resources": {"limits": {GPU: "1"}}}
WITH_CLAIM = {"name": "warm-up", "resources": {"claims": [{"name": "gpus"}]}}
RUNS = {"containerID": "containerd://1", "state": {"running": {}}}
WAITS = {"state": {"waiting": {"reason": "PodInitializing"}}, "lastState": {}}
RAN_BEFORE = {**WAITS, "lastState": {"terminated": {"exitCode": 255}}}


@pytest.mark.parametrize(
    ("init", "app", "phase", "unstarted"),
    [
        ([(CHECK, RUNS)], WAITS, "Pending", True),
        ([({"name": "download"}, RUNS), (CHECK, WAITS)], WAITS, "Pending", True),
        ([(WITH_GPU, WAITS), (CHECK, WAITS)], WAITS, "Pending", True),
        ([(WITH_GPU, RUNS), (CHECK, WAITS)], WAITS, "Pending", False),
        ([(WITH_CLAIM, RUNS), (CHECK, WAITS)], WAITS, "Pending", False),
        ([(CHECK, RUNS)], RAN_BEFORE, "Pending", False),  # as after a reboot
        ([(CHECK, WAITS)], RUNS, "Pending", False),  # another app container is still being pulled
        ([(CHECK, WAITS)], WAITS, "Running", False),
        ([({"name": "download"}, RUNS)], WAITS, "Pending", False),  # its namespace has not opted in
    ],
)
def test_a_pod_is_unstarted_until_an_app_container_or_one_of_its_own_with_gpus_has_run(
    init, app, phase, unstarted
):
    pod = {
        "metadata": {"namespace": "team", "name": "p", "uid": "u"},
        "spec": {"nodeName": "a", "initContainers": [c for c, _ in init], "containers": [{"name": "train"}]},
        "status": {
            "phase": phase,
            "initContainerStatuses": [{"name": each["name"], **status} for each, status in init],
            "containerStatuses": [{"name": "train", **app}],
        },
    }

    assert read.read_pod(pod, Settings(), "gpugate").unstarted is unstarted
