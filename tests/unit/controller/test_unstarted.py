"""Pods that already had the node when it was held, but have not begun their work."""

import pytest

from gpugate.api.names import Condition
from gpugate.config.root import Settings
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.cache import read_pods
from monitor.controller.cache.snapshot import Owner
from monitor.controller.node.actions import PatchNode, Save
from monitor.controller.node.eviction import Evict
from tests.unit.controller.model import GPU, MINUTE, Model


@pytest.mark.parametrize("mode", ["block", "drain", "repair"])
def test_a_hold_turns_back_a_pod_that_has_not_started_even_where_no_drain_is_due(mode):
    model = Model(mode=mode)
    model.add_pod("n0")
    unstarted = model.add_pod("n0", unstarted=True)

    model.fail("n0", "none", Condition.LINK, "PcieNeverWide")

    [eviction] = model.done(Evict)
    assert eviction.pod.name == unstarted.name
    assert "had not started" in eviction.why
    assert "it broke" in eviction.why


@pytest.mark.parametrize("mode", ["block", "drain", "repair"])
def test_the_decision_that_holds_a_node_also_evicts_once_the_hold_is_recorded(mode):
    model = Model(mode=mode)
    model.add_pod("n0", unstarted=True)
    model.settle()
    model.taken.clear()

    model.fail("n0")
    model.turn()

    kinds = [type(action) for _, action in model.taken]
    assert [kind for kind in kinds if kind in (PatchNode, Save, Evict)] == [PatchNode, Save, Evict]


@pytest.mark.parametrize(
    "pod",
    [
        {"workload": None},
        {"daemon_or_mirror": True},
        {"would_return": True},
        {"drain_policy": DrainPolicy("wait")},
    ],
)
def test_a_pod_stays_if_it_asks_to_or_no_replacement_would_go_elsewhere(pod):
    model = Model()
    model.add_pod("n0", unstarted=True, **pod)

    model.fail("n0")

    assert (model.held(), model.evicted()) == ({"n0"}, set())


@pytest.mark.parametrize(
    "values",
    [
        {"mode": "observe"},
        {"quarantine": {"evictUnstarted": False}},
        {"drain": {"policy": "wait"}},
        {"budgets": {"held": 1}},
    ],
)
def test_a_pod_stays_if_the_settings_say_so_or_the_node_is_not_held(values):
    model = Model(**values)
    model.fail("n1")
    model.settle()
    model.add_pod("n0", unstarted=True)

    model.fail("n0")

    assert model.evicted() == set()


@pytest.mark.parametrize(
    ("api_version", "kind", "drain_policy", "asked"),
    [
        ("apps/v1", "StatefulSet", None, True),
        ("batch/v1", "Job", None, True),
        ("batch/v1", "Job", DrainPolicy("evict"), True),
        ("batch.volcano.sh/v1alpha1", "Job", None, False),
        ("argoproj.io/v1alpha1", "Workflow", None, False),
        ("argoproj.io/v1alpha1", "Workflow", DrainPolicy("evict"), True),
    ],
)
def test_an_owner_that_may_take_it_for_a_failure_must_agree(api_version, kind, drain_policy, asked):
    model = Model()
    model.edit_pod(
        model.add_pod("n0", unstarted=True, drain_policy=drain_policy),
        owner=Owner(api_version, kind, "o", "o"),
    )

    model.fail("n0")

    assert [eviction.grounds for eviction in model.done(Evict)] == (["unstarted"] if asked else [])


def test_a_drain_does_not_ask_a_job():
    model = Model(mode="drain")
    model.fail("n0")
    model.protected.add(model.add_pod("n0").uid)
    model.settle()
    pod = model.add_pod("n0", unstarted=True)
    model.edit_pod(pod, owner=Owner("batch/v1", "Job", "o", "o"))

    [eviction] = [eviction for eviction in model.done(Evict) if eviction.pod.uid == pod.uid]
    assert eviction.grounds == "drain"


@pytest.mark.parametrize("mode", ["block", "repair"])
def test_a_fault_that_many_nodes_share_turns_back_nothing(mode):
    model = Model(mode=mode)
    for node in ("n0", "n1", "n2"):
        model.add_pod(node, unstarted=True)
        model.fail(node)
    assert (len(model.held()), model.evicted()) == (3, set())

    model.add_pod("n3", unstarted=True)
    model.fail("n3")
    assert (len(model.held()), model.evicted()) == (4, set())


ON_EVICTION = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
ON_EXIT = {"onExitCodes": {"operator": "NotIn", "values": [86]}}


@pytest.mark.parametrize(
    ("rules", "ignores"),
    [
        ([], False),
        ([("Ignore", ON_EXIT)], False),
        ([("Ignore", ON_EXIT), ("Ignore", ON_EVICTION), ("FailJob", ON_EXIT)], True),
        ([("FailJob", ON_EXIT), ("Ignore", ON_EVICTION)], False),
        ([("FailJob", ON_EVICTION)], False),
    ],
)
def test_a_job_ignores_an_eviction_if_no_earlier_rule_could_count_it(rules, ignores):
    policy = {"podFailurePolicy": {"rules": [{"action": action, **on} for action, on in rules]}}

    assert read_pods.ignores_eviction({"spec": policy if rules else {}}) is ignores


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

    assert len(model.done(Evict)) == 1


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
            "initContainerStatuses": [{"name": container["name"], **status} for container, status in init],
            "containerStatuses": [{"name": "train", **app}],
        },
    }

    assert read_pods.read_pod(pod, Settings(), "gpugate").unstarted is unstarted


@pytest.mark.parametrize(("workload", "evicted"), [("train", True), (None, False)])
@pytest.mark.parametrize("mode", ["block", "drain"])
def test_a_pod_with_no_checks_that_has_yet_to_start_leaves_only_if_it_is_replaced(mode, workload, evicted):
    model = Model(mode=mode)
    model.add_pod("n0", workload=workload, unstarted=True, unchecked=True)

    model.fail("n0")
    model.wait(MINUTE)

    assert bool(model.evicted()) == evicted
