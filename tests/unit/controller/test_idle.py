"""Deep tests of GPUs that no pod is using."""

import pytest

from gpugate.api.runs import RunPlan
from gpugate.config.root import Settings
from gpugate.fleet.supply import Offer, Supply
from monitor.controller.cache.read_pods import waits_without_preempting
from monitor.controller.cache.snapshot import Node
from monitor.controller.check_pod import check_pod
from monitor.controller.node import actions
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, Model

DAY = 24 * HOUR


def fleet(nodes=1, enabled=True, **values):
    model = Model(nodes, tests={"idle": {"enabled": enabled}}, **values)
    model.now += 100 * DAY
    for name in model.views:
        model.edit_node(name, supply=Supply(offers=(Offer(GPU, 4, 4),)))
    return model


def under_test(model):
    model.settle()
    return [name for name in model.views if model.unfinished_checks(name)]


def test_a_few_nodes_at_a_time_are_tested_oldest_first_and_again_when_they_are_due():
    model, order = fleet(5), []
    for name, days in zip(model.views, (8, 30, 1, 20, 10), strict=True):
        model.damage(name, deepTests=dict.fromkeys(GPUS, int(model.now - days * DAY)))

    while testing := under_test(model):
        assert len(testing) <= 2
        order += [name for name in testing if name not in order]
        model.answer(testing[0])
    model.wait(6 * DAY + MINUTE)

    assert (order, under_test(model), model.held()) == (["n1", "n3", "n4", "n0"], ["n2"], set())


@pytest.mark.parametrize("why", ["off", "paused", "busy", "cordoned", "leaving", "shared", "wanted"])
@pytest.mark.parametrize("mode", ["observe", "block"])
def test_none_starts_where_it_could_do_harm(mode, why):
    model = fleet(enabled=why != "off", mode=mode)
    model.pause(why == "paused")
    model.add_pod("n0", 4 * (why == "busy"))
    model.demand = why == "wanted"
    taints = ({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"},) * (why == "leaving")
    model.edit_node("n0", cordoned=why == "cordoned", taints=taints)
    if why == "shared":
        model.edit_node("n0", supply=Supply(offers=(Offer(GPU, 16, 16),)))

    model.wait(DAY)

    assert model.done(actions.RunChecks) == []


@pytest.mark.parametrize("how", ["preempted", "deleted", "wanted"])
def test_one_that_is_cut_short_has_no_verdict_and_is_tried_later(how):
    model = fleet()
    assert under_test(model)
    [pod] = model.views["n0"].check_pods

    if how == "preempted":
        model.answer("n0", "unhealthy")
        model.edit_pod(pod, deletion_deadline=model.now + 2)
        model.settle()
    if how == "wanted":
        model.demand = True
    else:
        model.edit_pod(pod)
    assert (under_test(model), model.spec().last_test, model.held()) == ([], None, set())

    model.demand = False
    model.wait(11 * MINUTE)
    assert under_test(model) == ["n0"]


def test_its_failure_holds_the_node():
    model = fleet()
    model.settle()

    model.answer("n0", "unhealthy")

    assert (model.held(), model.spec().last_test.purpose) == ({"n0"}, "idle")


def test_gpus_that_a_job_keeps_do_not_have_the_others_tested_over_and_over():
    model = fleet()
    pod = model.add_pod("n0", 2)
    model.settle()
    model.answer("n0", gpus=GPUS[2:])

    model.wait(DAY)
    assert len(model.done(actions.RunChecks)) == 1

    model.edit_pod(pod)
    assert under_test(model) == ["n0"]


def test_its_pod_is_one_that_schedulers_autoscalers_and_kueue_disregard():
    run = actions.RunChecks("step", RunPlan(purpose="idle", level="deep", checks=("nvml",)), 8)

    pod = check_pod(run, Node("a", "uid", "1", gpu_resource=GPU), Settings())

    assert (pod["spec"]["priorityClassName"], pod["spec"]["terminationGracePeriodSeconds"]) == (
        "gpugate-idle",
        2,
    )
    assert pod["metadata"]["annotations"]["kueue.x-k8s.io/podset-unconstrained-topology"] == "true"


@pytest.mark.parametrize(
    ("spec", "waits"),
    [
        ({}, False),
        ({"schedulerName": "volcano"}, True),
        ({"preemptionPolicy": "Never"}, True),
        ({"preemptionPolicy": "Never", "nodeName": "a"}, False),
        ({"preemptionPolicy": "Never", "containers": [{"name": "cpu"}]}, False),
    ],
)
def test_the_controller_makes_room_for_pods_that_cannot_preempt(spec, waits):
    usual = {"schedulerName": "default-scheduler", "containers": [{"resources": {"limits": {GPU: 1}}}]}
    pod = {"metadata": {"namespace": "team"}, "spec": usual | spec}

    assert waits_without_preempting(pod, Settings(), "gpugate") == waits
