"""With default values, nothing gives a bad node back, and none goes on taking work unnoticed."""

from dataclasses import replace

import pytest

from gpugate.api import names
from gpugate.api.findings import Finding, Part
from gpugate.api.names import Condition
from monitor.controller.node import actions
from tests.unit.controller.model import GPUS, HOUR, MINUTE, UNVERIFIED, Model, outcome

VERIFY = {"force": False, "accept": False}


def rebooted_after(code, condition=Condition.XID, gpu=GPUS[0]):
    model = Model()
    model.fail("n0", "reboot", condition, code, gpu)
    model.settle()
    model.recover("n0")
    model.reboot("n0")
    model.wait(5 * MINUTE)
    return model


@pytest.mark.parametrize("check", [names.NCCL_LOOPBACK, names.DCGM_DIAG])
def test_a_check_that_hung_verifies_nothing(check):
    model = rebooted_after("Xid74")

    model.answer("n0", "inconclusive", only=check)
    model.wait(HOUR)

    assert (model.state(), model.held()) == ("NeedsHuman", {"n0"})


def test_a_check_that_is_not_installed_does_not_apply():
    model = rebooted_after("Xid74")

    model.answer("n0", "inconclusive", only=names.DCGM_DIAG, not_run=True)

    assert (model.spec().reason, model.held()) == ("Verified", set())


@pytest.mark.parametrize(
    ("fault", "verified"),
    [
        (["Xid79"], True),
        (["Xid74"], False),
        (["NvLinkDown", Condition.LINK], False),
        (["X", Condition.XID, None], False),
    ],
)
def test_a_links_fault_or_one_that_names_no_gpu_needs_all_gpus(fault, verified):
    model = rebooted_after(*fault)

    model.answer("n0", gpus=GPUS[:2])

    assert (model.state() == "Healthy") == verified


def test_a_new_node_on_which_nccl_hangs_stays_unverified():
    model = Model()
    model.add_node("new", taints=(UNVERIFIED,))
    model.settle()

    model.answer("new", "inconclusive", only=names.NCCL_LOOPBACK)
    model.wait(HOUR)

    assert model.node("new").unverified


@pytest.mark.parametrize(("last", "status"), [("healthy", "False"), ("inconclusive", None)])
def test_the_condition_is_false_only_if_all_of_a_pods_checks_passed(last, status):
    model = Model()
    ended = (outcome(names.NVML, "healthy", model.now), outcome(names.NCCL_LOOPBACK, last, model.now))

    model.add_pod("n0", outcomes=ended)

    assert getattr(model.node().conditions.get(Condition.PREFLIGHT), "status", None) == status


def test_cuda_that_fails_on_many_nodes_trips_the_circuit_breaker():
    model = Model(60, mode="repair")
    nodes = ["n0", "n1", "n2"]
    for name in nodes:
        model.claim(name, code="CudaFailed", namespace=name, finished=True)
        model.settle()
        model.answer(name, "unhealthy", code="CudaFailed", remedy="reboot")

    model.wait(10 * MINUTE)

    assert (model.held(), model.repairs(), len(model.told("CorrelatedFault"))) == (set(nodes), [], 1)


@pytest.mark.parametrize(("code", "held"), [("Xid79", True), ("GpuLost", True), ("Xid74", False)])
def test_beyond_the_budget_a_lost_gpu_is_held_and_any_other_fault_is_scheduled_last(code, held):
    model = Model(4)
    model.heat("n0")
    model.heat("n1")
    model.settle()

    model.fail("n2", code=code)

    assert model.held() == ({"n0", "n1", "n2"} if held else {"n0", "n1"})
    assert model.node("n2").has_taint(names.PROBATION_TAINT) != held


def test_a_pod_that_is_stuck_on_a_node_beyond_the_budget_is_replaced_but_not_in_a_tight_loop():
    model = Model(2)
    model.fail("n1")
    model.settle()
    model.fail("n0")
    failed = outcome(names.NVML, "unhealthy", model.now, known=True)
    running, stuck = model.add_pod("n0"), model.add_pod("n0", outcomes=(failed,), created=model.now)
    assert (model.state(), model.evicted()) == ("Deferred", set())

    model.wait(15)

    assert (stuck.name in model.evicted(), running.name in model.evicted()) == (True, False)


def test_heat_that_returns_is_tested_under_load_and_then_needs_a_person():
    model, runs = Model(), []
    for _ in range(3):
        model.heat("n0")
        model.wait(MINUTE)
        model.recover("n0")
        model.wait(10 * MINUTE)
        if model.unfinished_checks("n0"):
            model.answer("n0")
        runs.append([run.plan.level for run in model.done(actions.RunChecks)])
    model.wait(10 * HOUR)

    assert runs == [[], ["deep"], ["deep"]]
    assert (model.spec().reason, model.held()) == ("KeepsOverheating", {"n0"})


def test_a_fault_from_before_the_agents_first_start_gets_a_test_and_only_that_holds_the_node():
    model = Model()
    logged = Finding(code="Xid74", verdict="unhealthy", message="", remedy="reset", part=Part(uuid=GPUS[1]))

    model.edit_record("n0", earlier_faults=(logged,))
    assert (model.held(), len(model.told("EarlierFault"))) == (set(), 1)
    model.answer("n0", "unhealthy")

    assert model.held() == {"n0"}


def test_a_release_verifies_and_keeps_the_nodes_history():
    model = Model(mode="repair", repair={"reboot": {"cap": 0}})
    model.fail("n0", "reset")
    assert model.repairs() == ["reset"]
    model.end_job("n0")
    model.settle()
    model.fail("n0", "reset")
    model.wait(HOUR)
    assert model.state() == "NeedsHuman"

    model.release("n0", **VERIFY)
    [ack] = model.spec().acknowledged
    model.recover("n0")
    assert (model.state(), model.held(), ack.accepted) == ("Verifying", {"n0"}, False)
    model.answer("n0")

    assert (model.spec().reason, [attempt.repair for attempt in model.spec().repairs]) == (
        "Verified",
        ["reset"],
    )


def test_a_release_with_the_link_still_down_gives_nothing_back():
    model = Model()
    model.fail("n0", "reset", Condition.LINK, "NvLinkDown")
    model.settle()

    model.release("n0", **VERIFY)
    model.wait(HOUR)

    assert (model.state(), model.held(), model.told("Released")) == ("NeedsHuman", {"n0"}, [])


@pytest.mark.parametrize(("force", "accept"), [(True, False), (False, True), (True, True)])
def test_force_and_accepting_the_hardware_are_separate(force, accept):
    model = Model()
    model.fail("n0")
    model.settle()

    model.release("n0", force=force, accept=accept)

    assert (model.held() == set(), model.spec().acknowledged[0].accepted) == (force, accept)
    assert model.spec().history[0].reason == "FaultFound"


@pytest.mark.parametrize(
    ("latched", "busy", "released"), [(True, 0, True), (True, 1, False), (False, 0, False)]
)
def test_the_agent_lets_go_of_the_driver_for_a_reset_by_hand(latched, busy, released):
    model = Model()
    model.add_pod("n0", busy)
    model.fail("n0", "reset")
    [finding] = model.views["n0"].record.findings

    model.edit_record("n0", findings=(finding.model_copy(update={"latched": latched}),))

    assert (model.state(), model.spec().release_driver) == ("NeedsHuman", released)


def test_uninstalling_leaves_a_faulty_node_cordoned_and_a_new_installation_takes_that_over():
    model = Model()
    model.fail("n0", "replace", code="RowRemapFailed")
    model.claim("n1")
    assert model.held() == {"n0", "n1"}

    for name, view in model.views.items():
        model.views[name] = replace(view, retiring=True)
    model.restart()
    assert (model.held(), model.node().cordoned, model.node("n1").cordoned) == (set(), True, False)
    assert "it broke" in model.node().annotations[names.LEFT_CORDONED_ANNOTATION]

    model.edit("n0", retiring=False)
    model.settle()
    model.release("n0", force=True)
    assert (model.node().cordoned, model.node().annotations) == (False, {})
