"""The budgets for holds and drains, and who gets a slot first."""

import pytest

from gpugate.api.names import Condition
from gpugate.config.budgets import allowance
from gpugate.config.loading import parse_settings
from gpugate.hardware.nccl.judge import SLOW
from gpugate.util.errors import InputError
from monitor.controller.cache.snapshot import Departure, Onset
from tests.unit.controller.model import HOUR, MINUTE, Model


@pytest.mark.parametrize(
    ("limit", "nodes", "expected"),
    [("50%", 0, 1), ("50%", 1, 1), ("50%", 2, 1), ("50%", 5, 2), ("10%", 19, 1), ("29%", 100, 29), (3, 2, 3)],
)
def test_a_share_is_rounded_down_but_never_to_nothing(limit, nodes, expected):
    assert allowance(limit, nodes) == expected


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("budgets: {held: 0}", "budgets.held"),
        ("budgets: {held: 150%}", "budgets.held"),
        ("budgets: {disrupted: true}", "budgets.disrupted"),
        ("pools: [{name: a, selector: {}}]", "pools.0.selector"),
        ("pools: [{name: a, selector: {x: y}}, {name: a, selector: {x: z}}]", "two pools are named a"),
        ("repair: {reboot: {template: {kind: FooTemplate}}}", "a template needs apiVersion"),
        ("repair: {reboot: {template: {kind: Foo}}}", "repair.reboot.template.kind"),
        ("quarantine: {conditions: [{type: GpuXidFault}]}", "gpugate's own condition"),
    ],
)
def test_a_wrong_setting_is_named(text, named):
    with pytest.raises(InputError, match=named):
        parse_settings(text, source="values.yaml")


@pytest.mark.parametrize(("nodes", "held", "repairs"), [(0, 0, 0), (1, 1, 1), (2, 1, 1), (25, 12, 2)])
def test_a_fault_on_every_node_stops_at_the_budgets(nodes, held, repairs):
    model = Model(nodes, mode="repair")
    for name in model.views:
        model.fail(name, code=f"Only{name}")

    assert (len(model.held()), len(model.repairs())) == (held, repairs)


def test_waiting_nodes_get_room_worst_first():
    model = Model(4, budgets={"held": 1})
    for name, remedy in (("n0", "wait"), ("n1", "wait"), ("n2", "replace"), ("n3", "reset")):
        model.fail(name, remedy)
        model.wait(1)
    order = []

    while held := model.held():
        order += held
        model.release(*held)

    assert order == ["n0", "n2", "n3", "n1"]


def test_a_deferred_node_whose_fault_clears_is_healthy_at_once():
    model = Model(2)
    model.heat("n0")
    model.heat("n1")
    assert model.state("n1") == "Deferred"

    model.recover("n1")

    assert model.state("n1") == "Healthy"


def test_a_pool_has_its_own_share_within_the_fleets():
    model = Model(16, pools=[{"name": "a", "selector": {"pool": "a"}}])
    for index in range(4):
        model.add_node(f"a{index}", "a")
        model.fail(f"a{index}")
    model.fail("n0")

    assert model.held() == {"a0", "a1", "n0"}
    assert model.spec("a3").waiting_for == "room in budgets.held of the pool a"


def test_a_fleet_that_grows_has_room_for_more_and_a_deleted_node_frees_its_place():
    model = Model(3)
    for name in model.views:
        model.fail(name)
    assert model.held() == {"n0"}

    model.add_node("n3")
    assert model.held() == {"n0", "n1"}
    model.add_node("n4")
    model.remove_node("n0")
    assert model.held() == {"n1", "n2"}


def test_the_same_fault_on_several_nodes_blocks_alerts_once_and_neither_drains_nor_repairs():
    model = Model(mode="repair")
    for name in ("n0", "n1", "n2", "n3"):
        model.add_pod(name)
        model.heat(name)
        model.wait(MINUTE)
    model.restart()
    model.wait(5 * HOUR)

    assert len(model.held()) == 4
    assert len(model.told("CorrelatedFault")) == 1
    assert (model.evicted(), model.repairs()) == (set(), [])


@pytest.mark.parametrize("mode", ["drain", "repair"])
def test_the_first_node_to_see_a_failing_switch_is_not_drained_before_the_others_report(mode):
    model = Model(mode=mode)
    for name in ("n0", "n1", "n2"):
        model.add_pod(name)
        model.fail(name, "reset", Condition.LINK)
        model.wait(20)
    model.wait(HOUR)

    assert (len(model.held()), model.evicted(), model.repairs()) == (3, set(), [])


def test_a_drain_stops_once_its_fault_turns_out_to_be_shared():
    model = Model(mode="repair", drain={"policy": "wait"})
    model.add_pod("n0")
    model.fail("n0", "reset", Condition.LINK)
    model.wait(MINUTE + 1)
    assert model.state() == "Draining"

    for name in ("n1", "n2"):
        model.fail(name, "reset", Condition.LINK)
    model.wait(HOUR)

    assert (model.spec().reason, model.repairs()) == ("DrainStopped", [])


def test_the_last_node_of_a_shared_fault_is_drained_only_after_a_further_window():
    model = Model(mode="drain")
    pod = model.add_pod("n0")
    for name in ("n0", "n1", "n2"):
        model.heat(name)
    model.wait(HOUR)
    model.recover("n1")
    model.recover("n2")

    model.wait(5 * MINUTE - 1)
    assert model.evicted() == set()
    model.wait(2)
    assert model.evicted() == {pod.name}


def test_faults_far_apart_in_time_and_a_nodes_own_fault_are_still_acted_on():
    model = Model(mode="repair")
    for name in ("n0", "n1", "n2"):
        model.heat(name)
    model.wait(HOUR)
    late = model.add_pod("n3")

    model.heat("n3")
    model.wait(11 * MINUTE)
    model.end_pods("n3")
    model.fail("n0", "reboot")

    assert (model.evicted(), model.repairs()) == ({late.name}, ["reboot"])


@pytest.mark.parametrize("code", [SLOW, f"Rdma{SLOW}"])
def test_a_fabric_check_that_fails_on_several_nodes_is_one_incident_and_is_retested(code):
    model, nodes = Model(mode="repair", verify={"resources": {"rdma/ib": 1}}), ("n0", "n1", "n2")
    for name in nodes:
        model.edit_node(name, allocatable={**model.node(name).allocatable, "rdma/ib": 1})
        model.add_pod(name)
        model.claim(name, namespace=name, finished=True)
        model.wait(10)
        model.answer(name, "unhealthy", code=code)
    for verdict in ("unhealthy", "unhealthy", "healthy"):
        model.wait(10 * MINUTE)
        assert model.held() == set(nodes)
        for name in nodes:
            model.answer(name, verdict, code=code)

    assert (model.held(), model.evicted(), model.repairs()) == (set(), set(), [])
    assert len(model.told("CorrelatedFault")) == 1


@pytest.mark.parametrize(("age", "wait"), [(MINUTE, "HourlyBudget"), (2 * HOUR, "Pods")])
def test_a_new_leader_counts_the_drains_of_deleted_nodes_before_it_starts_another(age, wait):
    model = Model(mode="drain", budgets={"disruptedPerHour": 2})
    model.planner.fleet.budgets.knows_past_drains = False
    model.add_pod("n0")
    model.fail("n0")
    assert (model.held(), model.evicted()) == ({"n0"}, set())

    model.planner.restore(Departure(f"gone/{n}", drained_at=model.now - age) for n in range(2))

    assert model.spec().wait == wait


def test_a_new_leader_counts_the_faults_of_deleted_nodes_towards_the_breaker():
    model = Model(mode="drain")
    onset = Onset("GpuXidFault/Broken", model.now - MINUTE)
    model.planner.restore(Departure(f"gone/{n}", onsets=(onset,)) for n in range(2))

    model.fail("n0")

    assert model.spec().wait == "Brake"


@pytest.mark.parametrize("how", ["a fault appears", "its check is confirmed"])
def test_a_suspect_that_turns_out_faulty_does_not_take_the_budget_over_its_limit(how):
    model = Model(budgets={"held": 1})
    model.claim("n9", finished=True)
    model.settle()

    model.fail("n0", "replace")
    if how == "a fault appears":
        model.fail("n9")
    else:
        model.answer("n9", "unhealthy")

    assert len(model.held()) == 1
