"""What a new leader does while it knows the nodes, but not yet the pods."""

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from monitor.controller.node import actions
from tests.unit.controller.model import HOUR, MINUTE, Model
from tests.unit.controller.test_runner_results import prove


def cold(model):
    model.settle()
    model.taken.clear()
    model.start_cold()
    return model


def test_a_faulty_node_is_held_within_the_budget_worst_first_and_drained_only_once_the_pods_are_known():
    model = Model(mode="repair", budgets={"held": 1}, drain={"evictAfter": 0})
    pod = model.add_pod("n1")
    cold(model).heat("n0")
    model.fail("n1")

    model.wait(10 * MINUTE)
    assert (model.held(), model.state("n0"), model.state("n1")) == ({"n1"}, "Deferred", "Quarantined")
    assert model.done(actions.Step) == []

    model.list_pods()
    assert (model.evicted(), model.repairs()) == ({pod.name}, [])


def test_a_manual_hold_and_a_window_that_begins_take_effect():
    model = cold(Model(maintenance={"holdAhead": 0}))
    model.hold("n0")
    model.hold("n1", start=model.now + HOUR)
    assert model.held() == {"n0"}

    model.wait(HOUR)

    assert model.held() == {"n0", "n1"}


@pytest.mark.parametrize("held_again", [False, True])
def test_a_hold_that_was_released_while_no_controller_ran_is_not_taken_but_a_later_one_is(held_again):
    model = cold(Model())
    model.hold("n0", drain=True)
    model.release("n0", force=False)
    if held_again:
        model.hold("n0")
    assert bool(model.held()) == held_again

    model.list_pods()

    assert model.state() == ("Maintenance" if held_again else "Healthy")


@pytest.mark.parametrize("state", ["Draining", "Verifying", "Suspect"])
def test_a_held_node_stays_exactly_as_it_is(state):
    model = Model(mode="repair", drain={"evictAfter": 0}, runner={"enabled": False})
    if state == "Suspect":
        model.claim("n0")
    else:
        model.protected.add(model.add_pod("n0", int(state == "Draining")).uid)
        model.fail("n0", "reset" if state == "Draining" else "none")
    if state == "Verifying":
        model.settle()
        model.recover("n0")
        model.wait(3 * MINUTE)
    assert model.state() == state

    cold(model).wait(2 * MINUTE)

    assert (model.taken, model.state()) == ([], state)


def test_a_failure_that_only_a_test_pod_shows_is_not_lost_to_an_early_hold():
    model = Model()
    model.request("n0", "verify")
    model.settle()
    model.answer("n0", "unhealthy", only=names.COMPUTE, code="WrongAnswer")
    model.start_cold()
    model.heat("n0")
    assert model.held() == {"n0"}

    model.list_pods()
    model.recover("n0")
    model.wait(HOUR)

    assert (model.held(), model.spec().incident.failed_check.code) == ({"n0"}, "WrongAnswer")


def test_a_failure_that_the_runner_has_proved_holds_the_node():
    model = Model()
    pod = model.add_pod("n0")

    prove(cold(model), pod)

    assert (model.held(), model.spec().incident.failed_check.code) == ({"n0"}, "WrongSums")


def test_a_taint_that_someone_has_removed_is_put_back():
    model = Model()
    model.fail("n0", "none")

    cold(model).edit_node("n0", taints=())

    assert model.held() == {"n0"}


def test_the_probation_label_that_a_running_pod_may_read_is_left_alone():
    model = Model()
    model.add_pod("n0", reads_probation=True)
    model.label("n0", names.PROBATION_LABEL, names.REPAIRED)

    cold(model).fail("n0", "wait", Condition.THERMAL)

    assert (model.held(), model.node().labels[names.PROBATION_LABEL]) == ({"n0"}, names.REPAIRED)
