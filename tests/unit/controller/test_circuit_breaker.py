"""One fault on many nodes, and the hourly budget."""

import pytest

from gpugate.api.names import Condition
from gpugate.fleet.supply import Inventory
from monitor.controller.node.eviction import Evict
from tests.unit.controller.model import HOUR, MINUTE, Model

ROOMY = {"held": "100%", "disrupted": "100%", "disruptedPerHour": "100%"}


def spread(model, names, every=MINUTE, **fault):
    pods = {}
    for name in names:
        pods[name] = model.add_pod(name)
        model.fail(name, code="Xid79", **fault)
        model.wait(every)
    return pods


def drained(model):
    return {eviction.pod.node for eviction in model.done(Evict)}


@pytest.mark.parametrize(("fleet", "first"), [(10, 2), (150, 2), (151, 3), (400, 7)])
def test_the_breaker_trips_at_two_percent_and_at_least_three_nodes_until_it_is_resumed(fleet, first):
    model, names = Model(fleet, mode="drain", budgets=ROOMY), [f"n{index}" for index in range(10)]
    for name in names:
        model.edit_record(name, driver_version="595.1", inventory=Inventory(4, 0, "H100"))
    spread(model, names[:9])
    model.restart()
    model.wait(30 * HOUR)
    spread(model, names[9:])

    assert (drained(model), model.held()) == (set(names[:first]), set(names))
    [event] = model.told("CorrelatedFault")
    assert "share driver 595.1, model H100" in event.message
    assert model.spec("n9").waiting_for.startswith("`gpugate resume --fault Xid79`")
    model.resume("Xid79")
    model.restart()
    assert (drained(model), len(model.told("CorrelatedFault"))) == (set(names), 1)


def test_faults_that_are_further_apart_than_an_hour_and_other_faults_are_handled_as_usual():
    model = Model(20, mode="drain", budgets=ROOMY)
    spread(model, ["n0", "n1", "n2", "n3"], every=31 * MINUTE)
    assert len(drained(model)) == 4
    model.wait(HOUR)
    spread(model, ["n4", "n5", "n6", "n7"])

    model.add_pod("n8")
    for name in ("n7", "n8"):
        model.fail(name, code="Xid48")

    assert drained(model) & {"n6", "n7", "n8"} == {"n7", "n8"}


def test_a_pool_has_its_own_share():
    model = Model(400, mode="drain", budgets=ROOMY, pools=[{"name": "new", "selector": {"pool": "new"}}])
    pooled = [f"p{index}" for index in range(4)]
    for name in pooled:
        model.add_node(name, "new")

    spread(model, [*pooled, "n0"])

    assert drained(model) == {"p0", "p1", "n0"}
    assert "pool new" in model.told("CorrelatedFault")[0].message


def test_nodes_that_were_repaired_meanwhile_still_count():
    model = Model(mode="repair")
    for name in ("n0", "n1"):
        model.fail(name, code="Xid79")
        model.settle()
        model.reboot(name)
        model.recover(name)
        model.wait(3 * MINUTE)
        model.answer(name)
    assert model.held() == set()

    spread(model, ["n2"])

    assert (drained(model), model.repairs()) == (set(), ["reboot"] * 2)


def test_the_circuit_breaker_stops_a_drain_and_calls_off_a_repair_that_has_not_been_launched():
    model = Model(mode="repair", budgets=ROOMY)
    pod = model.add_pod("n0")
    model.protected.add(pod.uid)
    model.edit_record("n1", driver_released=False)
    for name in ("n0", "n1"):
        model.fail(name, "reset", code="Xid119")
    assert (model.state("n0"), model.state("n1")) == ("Draining", "Repairing")
    model.set_condition("n1", Condition.XID, "Unknown")

    model.fail("n2", "reset", code="Xid119")
    model.settle()
    model.protected.clear()
    model.wait(HOUR)

    assert (model.spec("n0").reason, model.spec("n1").reason) == ("DrainStopped", "RepairCalledOff")
    assert (model.views["n0"].pods, model.repairs()) == ((pod,), [])


def test_after_a_resume_only_new_nodes_count_towards_the_next_trip():
    model = Model(mode="drain", budgets=ROOMY)
    spread(model, ["n0", "n1", "n2"])
    model.resume("Xid79")

    spread(model, ["n3", "n4", "n5"])

    assert (len(drained(model)), len(model.told("CorrelatedFault"))) == (5, 2)


def test_one_failure_with_several_codes_makes_one_event():
    model = Model(mode="drain")
    for name in ("n0", "n1", "n2"):
        model.fail(name, code="Xid79")
        model.wait(1)
        model.fail(name, condition=Condition.DEVICE, code="GpuLost")
        model.wait(MINUTE)

    assert len(model.told("CorrelatedFault")) == 1


def test_a_confirmed_check_trips_it_too_but_reports_alone_do_not():
    model = Model(60, mode="repair", budgets=ROOMY)
    for name in ("n0", "n1", "n2"):
        model.claim(name, code="WrongSums", namespace=name, finished=True)
    assert not model.told("CorrelatedFault")

    for name in ("n0", "n1", "n2"):
        model.answer(name, "unhealthy", code="WrongSums")
        model.wait(MINUTE)

    assert (model.repairs(), len(model.told("CorrelatedFault"))) == (["reset"] * 2, 1)


@pytest.mark.parametrize(("fleet", "hourly"), [(10, 3), (30, 6)])
def test_disruptions_have_a_budget_for_each_hour_that_outlives_a_restart(fleet, hourly):
    model = Model(fleet, mode="drain", budgets={"held": "100%"})
    for name in model.views:
        model.add_pod(name)
        model.fail(name, code=f"Only{name}")
    for hour in (1, 2):
        for _ in range(60):
            model.wait(MINUTE - 0.1)
            for name in model.views:
                model.end_pods(name)
        model.restart()

        assert len(drained(model)) == hour * hourly
        model.wait(10)


def replace_drained(model):
    for name in [name for name in model.views if model.state(name) != "Healthy"]:
        model.end_pods(name)
        if not model.views[name].pods:
            model.remove_node(name)
            model.add_node(f"new-{name}")
    model.wait(2 * MINUTE)


@pytest.mark.parametrize(("alike", "drained"), [(True, 2), (False, 4)])
def test_nodes_that_an_autoscaler_has_replaced_still_count(alike, drained):
    model = Model(20, mode="drain")
    for index in range(8):
        model.add_pod(f"n{index}")
        model.fail(f"n{index}", code="Xid79" if alike else f"Only{index}")
        replace_drained(model)

    assert len(model.evicted()) == drained
    model.resume("Xid79")
    model.wait(HOUR)
    replace_drained(model)
    assert len(model.evicted()) > drained


def test_in_block_a_past_trip_does_not_shield_a_lone_fault_and_opted_out_nodes_trip_nothing():
    block, drain = Model(), Model(mode="drain")
    for name in ("n0", "n1", "n2"):
        block.fail(name)
        drain.label(name, "gpugate.io/managed", "false")
        drain.fail(name)
    block.wait(48 * HOUR)

    for model in (block, drain):
        pod = model.add_pod("n3", unstarted=True)
        model.fail("n3")
        assert model.evicted() == {pod.name}


def test_a_check_that_tripped_the_breaker_is_not_run_again_and_again_and_one_with_no_code_goes_by_its_name():
    model = Model(100, mode="drain")
    for name in ("n0", "n1", "n2"):
        model.claim(name, namespace=name, finished=True)
        model.settle()
        model.answer(name, "unhealthy")

    model.wait(2 * HOUR)

    assert (model.spec("n2").run.number, model.held()) == (1, {"n0", "n1", "n2"})
    assert "--fault nccl-loopback" in model.spec("n2").waiting_for


@pytest.mark.parametrize("mode", ["block", "drain"])
def test_one_more_node_with_a_widespread_fault_has_no_other_decided_again(mode):
    model = Model(20, mode=mode, budgets=ROOMY)
    spread(model, [f"n{index}" for index in range(10)], every=1)
    model.fail("n10", code="Xid79")

    assert [view.node.name for view, _ in model.planner.plan(["n10"], model.now)] == ["n10"]
