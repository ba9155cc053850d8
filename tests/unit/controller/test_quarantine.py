"""How a node with a fault is held, and how it returns."""

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from monitor.controller.node import actions
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, UNVERIFIED, Model


def test_a_condition_alone_taints_the_node_and_the_finding_becomes_its_evidence():
    model = Model()
    model.set_condition("n0", Condition.XID, "True")
    assert (model.state(), model.held()) == ("Quarantined", {"n0"})

    model.fail("n0")

    [fault] = model.spec().incident.faults
    assert (fault.evidence, fault.part.uuid) == ("the log line", GPUS[0])
    assert (model.state(), model.spec().reason) == ("NeedsHuman", "RepairNotAllowed")


def test_a_fault_that_clears_by_itself_needs_the_hold_time_and_no_check():
    model = Model()
    model.add_pod("n0")
    model.heat("n0")
    since = model.node().labels[names.HELD_SINCE_LABEL]
    model.wait(HOUR)
    model.recover("n0")
    model.wait(2 * MINUTE - 1)
    assert model.node().labels == {names.HELD_LABEL: "Verifying", names.HELD_SINCE_LABEL: since}

    model.wait(2)

    assert (model.held(), model.node().labels) == (set(), {})
    assert not model.done(actions.RunChecks)
    assert model.evicted() == set()
    assert model.spec().last_incident.faults[0].code == "Hot"


def test_the_hold_time_doubles_for_a_node_that_comes_back():
    model = Model()
    for minutes, condition in ((2, Condition.POWER), (4, Condition.THERMAL), (8, Condition.RDMA_PORT)):
        model.fail("n0", "wait", condition)
        model.wait(1)
        model.recover("n0")
        model.wait(minutes * MINUTE - 1)
        assert model.held() == {"n0"}
        model.wait(2)
        assert model.held() == set()


def test_a_condition_that_cannot_see_neither_holds_nor_clears():
    model = Model()
    model.heat("n0")
    model.settle()

    for node in ("n0", "n1"):
        model.set_condition(node, Condition.THERMAL, "Unknown")
    model.wait(25 * HOUR)

    assert (model.held(), model.spec().reason) == ({"n0"}, "HeldTooLong")


def test_a_silent_agent_turns_only_healthy_conditions_unknown():
    model = Model()
    model.heat("n0")
    model.silent.add("n0")

    model.wait(16 * MINUTE)

    statuses = {name: state.status for name, state in model.node().conditions.items()}
    assert statuses.pop(Condition.THERMAL) == "True"
    assert set(statuses.values()) == {"Unknown"}


def test_another_tools_condition_is_acted_on_only_when_it_is_named():
    rule = {"type": "KernelDeadlock", "remedy": "reboot"}
    model = Model(mode="repair", quarantine={"conditions": [rule]})

    model.set_condition("n0", "KernelDeadlock", "True")
    model.set_condition("n1", "ReadonlyFilesystem", "True")

    assert (model.held(), model.repairs()) == ({"n0"}, ["reboot"])


def test_observe_records_what_it_would_do_and_does_nothing():
    model = Model(mode="observe")
    model.add_pod("n0")
    model.fail("n0")
    model.claim("n1")
    model.wait(HOUR)

    assert model.spec().message.startswith("would taint the node")
    assert model.node("n1").conditions[Condition.PREFLIGHT].status == "Unknown"
    assert not model.done((actions.PatchNode, actions.Step))


def test_a_pool_has_its_own_mode():
    model = Model(mode="observe", pools=[{"name": "a", "selector": {"pool": "a"}, "mode": "repair"}])
    model.add_node("pooled", "a")

    model.fail("n0")
    model.fail("pooled")

    assert (model.held(), model.repairs()) == ({"pooled"}, ["reboot"])


def test_opting_a_node_out_lifts_its_hold_and_stops_its_repair():
    model = Model(mode="repair", quarantine={"cordon": True})
    model.fail("n0")
    assert model.state() == "Repairing"

    model.label("n0", names.MANAGED_LABEL, "false")

    node = model.node()
    assert (node.taints, node.cordoned, node.annotations) == ((), False, {})
    assert model.views["n0"].repairs == ()


def test_a_confirmed_failure_is_forgotten_after_a_reboot_once_the_mode_is_observe():
    model = Model()
    model.claim("n0", finished=True)
    model.settle()
    model.answer("n0", "unhealthy")
    model.settle()
    model.configure(mode="observe")
    assert (model.state(), model.held()) == ("Deferred", set())

    model.reboot("n0")

    assert model.state() == "Healthy"


def test_a_taint_that_someone_set_by_hand_stays():
    model = Model()
    model.edit_node("n0", taints=({"key": names.UNHEALTHY_TAINT, "effect": "NoSchedule"},))

    assert model.held() == {"n0"}


def test_a_release_acknowledges_the_fault_until_it_recurs():
    model = Model()
    model.fail("n0")
    model.settle()

    model.release("n0")

    assert (model.held(), model.spec().message) == (set(), "released by ops: cable swapped")
    [acknowledged] = model.spec().acknowledged
    assert acknowledged.accepted
    findings = model.views["n0"].record.findings
    model.edit_record("n0", findings=())  # the agent has dropped it, and its condition is yet to follow
    assert model.held() == set()
    model.edit_record("n0", findings=findings)
    model.fail("n0")
    assert model.held() == {"n0"}


def test_a_pause_freezes_holds_and_deadlines_but_not_a_release():
    model = Model(20)
    model.claim("n0")
    model.heat("n1")
    model.heat("n2")
    model.settle()

    model.pause()
    model.recover("n1")
    model.fail("n3")
    model.release("n2")
    model.wait(5 * HOUR)

    assert model.held() == {"n0", "n1"}
    model.pause(False)
    model.wait(3 * MINUTE)
    assert model.held() == {"n0", "n3"}
    assert model.state() == "Suspect"


def test_new_nodes_get_quick_checks_once_they_offer_gpus_and_use_no_budget():
    model = Model(0)
    for name in ("n0", "n1", "n2"):
        model.add_node(name, taints=(UNVERIFIED,), allocatable={}, gpu_resource="")
    model.wait(HOUR)
    assert model.state() == "NeedsHuman"

    for name in model.views:
        model.edit_node(name, allocatable={GPU: 4}, gpu_resource=GPU)
    assert [run.plan.level for run in model.done(actions.RunChecks)] == ["quick"] * 3
    model.answer("n0")
    model.answer("n1", "unhealthy")
    model.answer("n2", "inconclusive")

    assert [len(model.node(name).taints) for name in model.views] == [0, 2, 1]


@pytest.mark.parametrize(("mode", "labels"), [("observe", {}), ("block", {names.MANAGED_LABEL: "false"})])
def test_a_new_node_that_gpugate_may_not_check_is_not_left_idle(mode, labels):
    model = Model(0, mode=mode)
    model.add_node("n0", taints=(UNVERIFIED,), labels=labels)

    assert model.node().taints == ()
    assert not model.done(actions.RunChecks)


@pytest.mark.parametrize("effect", ["NoSchedule", "PreferNoSchedule"])
def test_a_taint_that_was_set_by_hand_outlasts_a_hold(effect):
    model, theirs = Model(), {"key": names.UNHEALTHY_TAINT, "effect": effect, "value": "mine"}
    model.edit_node("n0", taints=(theirs,))
    model.heat("n0")
    assert "NoSchedule" in {taint["effect"] for taint in model.node().taints}

    model.recover("n0")
    model.wait(3 * MINUTE)

    assert (model.state(), model.node().taints, model.node().annotations) == ("Healthy", (theirs,), {})


def test_a_holds_taint_that_was_weakened_is_put_back():
    model = Model()
    model.heat("n0")
    taints = model.node().taints

    model.edit_node("n0", taints=({"key": names.UNHEALTHY_TAINT, "effect": "PreferNoSchedule"},))

    assert model.node().taints == taints
