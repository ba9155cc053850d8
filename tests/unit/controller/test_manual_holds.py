"""GpuMaintenances: an operator's manual holds and windows."""

import pytest

from gpugate.api import names
from monitor.controller.cache.read_operators import read_maintenance
from monitor.controller.node import actions
from monitor.controller.node.budgets import Budget
from tests.unit.controller.model import HOUR, MINUTE, Model

DAY = 24 * HOUR


def pass_verification(model, name="n0"):
    model.wait(5 * MINUTE)
    model.answer(name)


def test_a_manual_hold_is_maintenance_for_as_long_as_it_lasts_and_uses_no_budget():
    model = Model(2)
    hold = model.hold("n0", drain=True)
    model.wait(30 * DAY)
    model.fail("n1")

    assert (model.state(), model.phase(hold), model.held()) == ("Maintenance", "Held", {"n0", "n1"})
    assert model.planner.fleet.budgets.holders(Budget.HELD) == {"n1"}
    assert "acknowledged" in model.planner.fleet.summary("n0").flags
    assert not any(
        news.warning for node, news in model.taken if node == "n0" and type(news) is actions.Publish
    )


def test_a_node_is_not_draining_while_its_drain_waits_for_a_budget():
    model = Model(budgets={"disrupted": 1})
    for name in ("n0", "n1"):
        model.add_pod(name)
    first, second = model.hold("n0", drain=True), model.hold("n1", drain=True)

    assert (model.phase(first), model.phase(second, "n1")) == ("Draining", "Held")
    assert "waits for room in budgets.disrupted" in model.views["n1"].maintenances[0].progress.message
    model.end_pods("n0")
    assert (model.phase(first), model.phase(second, "n1")) == ("Held", "Draining")


def test_a_node_can_have_several_windows_and_each_holds_it_in_turn():
    model = Model()
    soon = model.hold("n0", start=model.now + 3 * HOUR, end=model.now + 4 * HOUR)
    later = model.hold("n0", start=model.now + 7 * DAY)
    assert (model.held(), model.phase(soon)) == (set(), "Planned")

    model.wait(3 * HOUR)
    model.reboot("n0")  # a window with an end may have several
    model.wait(HOUR - MINUTE)
    assert model.state() == "Maintenance"
    pass_verification(model)
    assert (model.held(), model.phase(soon), model.phase(later)) == (set(), "Done", "Planned")

    model.wait(7 * DAY)
    assert model.state() == "Maintenance"
    model.reboot("n0")
    pass_verification(model)
    assert (model.held(), model.phase(later), model.spec().maintenance) == (set(), "Done", ())


def test_the_node_returns_only_when_the_last_of_its_holds_is_cancelled():
    model = Model()
    first, second = model.hold("n0"), model.hold("n0")
    model.settle()

    model.cancel("n0", first)
    assert model.state() == "Maintenance"
    model.cancel("n0", second)
    pass_verification(model)

    assert (model.held(), model.spec().recoveries, model.spec().probation_until) == (set(), (), None)


def test_a_release_ends_a_hold_that_the_controller_has_not_seen_and_says_so():
    model = Model()
    model.add_pod("n0")
    hold = model.hold("n0", drain=True)
    model.release("n0", force=False, accept=False)

    assert (model.done(actions.PatchNode), model.evicted(), model.phase(hold)) == ([], set(), "Done")
    assert model.status().ended == (f"{hold} for n0: held by ops: a hunch",)


def test_a_release_waits_for_a_hold_that_its_cache_does_not_have_yet():
    model = Model()
    hold = model.hold("n0")
    model.release("n0")
    late = model.views["n0"].maintenances
    model.edit("n0", maintenances=())
    model.wait(2)

    model.edit("n0", maintenances=late)

    assert (model.held(), model.phase(hold)) == (set(), "Done")


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(("ahead", "state"), [(HOUR, "Maintenance"), (3 * DAY, "Healthy")])
def test_a_release_never_cancels_a_future_window_even_if_it_names_it(ahead, state, force):
    model = Model()
    window = model.hold("n0", start=model.now + ahead)
    model.settle()

    model.release("n0", force=force, maintenance=(window,))

    assert (model.state(), model.status().ended) == (state, ())
    model.wait(ahead)
    assert model.held() == {"n0"}


def test_a_released_hold_stays_done_when_the_record_is_lost():
    model = Model()
    model.hold("n0")
    model.settle()
    model.release("n0")
    model.settle()

    model.delete_record("n0")

    assert model.held() == set()


def test_a_hold_outlives_its_node():
    model = Model()
    model.hold("n0")
    model.settle()

    model.remove_node("n0")
    model.add_node("n0")

    assert model.state() == "Maintenance"


def test_a_fault_during_a_hold_is_recorded_and_must_be_cleared_before_the_node_returns():
    model = Model()
    hold = model.hold("n0")
    model.settle()
    model.fail("n0", gpu="GPU-2")
    assert model.state() == "NeedsHuman"
    model.recover("n0")
    assert (model.state(), model.spec().incident.faults[0].code) == ("Maintenance", "Broken")

    model.cancel("n0", hold)
    model.wait(5 * MINUTE)
    model.answer("n0", gpus=("GPU-0",))
    model.wait(2 * MINUTE)
    assert model.held() == {"n0"}
    model.answer("n0")

    assert model.held() == set()


def test_a_node_that_is_still_full_of_work_returns_from_a_hold_untested():
    model = Model()
    model.add_pod("n0", 4)
    model.hold("n0")
    model.settle()

    model.release("n0", force=False, accept=False)

    assert (model.held(), model.done(actions.RunChecks)) == (set(), [])
    assert model.spec().message.endswith("it is not tested, as jobs have all of its GPUs")


def test_a_drain_that_a_pod_refuses_pages_nobody_and_gives_its_place_to_the_next_node():
    model = Model(mode="drain")
    stubborn, waiting = model.add_pod("n0"), model.add_pod("n1")
    model.protected.add(stubborn.uid)
    hold = model.hold("n0", drain=True)
    model.wait(MINUTE)
    model.fail("n1")
    assert (model.phase(hold), model.spec("n1").wait) == ("Draining", "DisruptedBudget")

    model.wait(HOUR)
    assert (model.state(), waiting.name in model.evicted()) == ("Maintenance", True)

    model.protected.clear()
    model.wait(2 * MINUTE)
    model.end_pods("n0")
    assert model.phase(hold) == "Held"


def test_a_hold_drains_a_node_that_gpugate_has_given_up_on():
    model = Model()
    pod = model.add_pod("n0", 4)
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.wait(2 * HOUR)
    assert model.spec().reason == "VerifyOverdue"

    model.hold("n0", drain=True)

    assert model.evicted() == {pod.name}


@pytest.mark.parametrize("why", ["the mode is observe", "gpugate does not manage this node"])
def test_where_gpugate_may_not_act_a_hold_says_that_it_is_ignored(why):
    model = Model(mode="observe" if "observe" in why else "block")
    model.label("n0", names.MANAGED_LABEL, None if "observe" in why else "false")

    hold = model.hold("n0")

    assert (model.phase(hold), model.state()) == ("Ignored", "Healthy")
    assert model.views["n0"].maintenances[0].progress.message == why


def test_heat_during_a_long_hold_gets_its_usual_time_to_pass():
    model = Model(mode="drain", drain={"scope": "node"})
    model.add_pod("n0")
    model.hold("n0")
    for _ in range(2):
        model.wait(2 * DAY)
        model.heat("n0")
        model.wait(9 * MINUTE)
        assert (model.state(), model.evicted()) == ("Quarantined", set())
        model.recover("n0")


@pytest.mark.parametrize("trouble", ["heat", "a report"])
def test_trouble_that_has_passed_neither_uses_the_budget_nor_pages_at_the_release(trouble):
    model = Model(budgets={"held": 1})
    model.add_pod("n0", 4)
    model.hold("n0")
    model.settle()
    if trouble == "heat":
        model.heat("n0")
        model.settle()
        model.recover("n0")
    else:
        model.claim("n0", finished=True)
    model.wait(HOUR)
    model.fail("n1")
    assert model.held() == {"n0", "n1"}

    model.release("n0", force=False, accept=False)
    model.wait(2 * HOUR)

    assert "NeedsHuman" not in {entry.state for entry in model.spec().history}
    assert model.held() == {"n1"}


def test_a_fault_that_comes_and_goes_during_a_pause_must_still_be_cleared():
    model = Model()
    model.add_pod("n0", 4)
    hold = model.hold("n0")
    model.pause()
    model.settle()
    model.fail("n0")
    model.settle()
    model.recover("n0")

    model.pause(False)
    model.cancel("n0", hold)
    model.wait(10 * MINUTE)

    assert (model.held(), model.spec().wait) == ({"n0"}, "FreeGpu")


def test_a_failed_check_that_passes_again_during_a_hold_no_longer_needs_a_human():
    model = Model()
    model.hold("n0")
    for verdict, state in (("unhealthy", "NeedsHuman"), ("healthy", "Maintenance")):
        model.request("n0", "verify")
        model.settle()
        model.answer("n0", verdict, only=names.NCCL_LOOPBACK, code="WrongSums")
        assert model.state() == state


def test_a_node_with_very_many_holds_comes_to_rest():
    model = Model()
    for _ in range(40):
        model.hold("n0")

    assert (model.state(), len(model.spec().maintenance)) == ("Maintenance", 40)


@pytest.mark.parametrize(("done_at", "stays_done"), [(0, True), (2e9, False)])
def test_a_later_end_holds_a_node_again_unless_it_had_been_released(done_at, stays_done):
    spec = {"nodes": ["n0"], "reason": "firmware", "end": "2027-01-01T00:00:00Z"}
    obj = {"metadata": {"name": "m", "uid": "m"}, "spec": spec}
    obj["status"] = {"nodes": {"n0": read_maintenance(obj)["n0"].progress_as("Done", "", done_at).to_json()}}
    assert read_maintenance(obj)["n0"].is_done

    spec["end"] = "2027-01-01T02:00:00Z"

    assert read_maintenance(obj)["n0"].is_done == stays_done


def test_a_window_says_when_its_hold_and_its_drain_begin():
    model = Model()
    model.now = 1_800_000_000  # 2027-01-15T08:00:00Z
    model.hold("n0", start=model.now + 10 * HOUR, drain=True)
    model.settle()

    assert model.views["n0"].maintenances[0].progress.message == (
        "the node takes no new work from 2027-01-15T16:00:00Z, "
        "and its GPU pods are evicted from 2027-01-15T17:30:00Z"
    )


def test_a_release_with_a_mistyped_hold_names_the_mistake_and_the_hold_that_stays():
    model = Model()
    hold = model.hold("n0")
    model.release("n0", maintenance=("typo",))
    model.wait(MINUTE)

    assert model.status().message == (
        f"it stays out of service for {hold}: held by ops: a hunch; "
        "the node has no hold or maintenance window named typo"
    )
