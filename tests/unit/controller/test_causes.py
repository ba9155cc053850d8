"""An incident with several causes, and what a report from a user's pod can and cannot do."""

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from monitor.controller.node import actions
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model
from tests.unit.controller.test_confirm import refute

STRICT = {"injection": {"namespaces": {"strict": {"checks": {"ncclLoopback": {"minBusbw": 400}}}}}}


def hot_with_a_failed_check(model, **pod):
    model.heat("n0")
    model.settle()
    model.claim("n0", GPUS[3:], names.DCGM_DIAG, **pod)
    model.settle()
    model.end_pods("n0")
    model.recover("n0")
    model.wait(3 * MINUTE)


def test_a_check_that_fails_during_another_hold_must_pass_on_its_gpu_before_the_release():
    model = Model()
    hot_with_a_failed_check(model)

    model.answer("n0", gpus=GPUS[:3])
    model.wait(2 * MINUTE)
    assert model.held() == {"n0"}
    model.answer("n0")

    assert model.held() == set()
    assert {run.plan.checks for run in model.done(actions.RunChecks)} == {(names.DCGM_DIAG,)}
    assert model.spec().settled_reports == ()  # the heat may have caused it, so it costs no trust


def test_such_a_check_that_cannot_be_repeated_keeps_the_node_until_it_can():
    model = Model()
    hot_with_a_failed_check(model, workload=None)
    model.wait(48 * HOUR)
    assert (model.state(), model.held()) == ("NeedsHuman", {"n0"})

    model.edit("n0", pods=())
    model.wait(3 * MINUTE)
    model.answer("n0", "unhealthy")

    assert model.spec().incident.failed_check.confirmed


def test_a_report_that_comes_while_a_run_is_under_way_gets_a_run_of_its_own():
    model = Model()
    model.claim("n0", finished=True)
    model.wait(5)
    model.claim("n0", GPUS[1:2], names.NVML, namespace="other", finished=True)
    model.settle()

    model.answer("n0")
    assert model.state() == "Suspect"
    model.answer("n0", "unhealthy")

    assert [run.plan.checks for run in model.done(actions.RunChecks)] == [("nccl-loopback",), ("nvml",)]
    assert model.state() == "NeedsHuman"


def test_a_failure_with_a_namespaces_own_settings_is_confirmed_and_cleared_only_with_those():
    model = Model(**STRICT)
    model.claim("n0", namespace="strict", finished=True)
    model.settle()
    model.answer("n0", "unhealthy")
    model.settle()
    model.reboot("n0")
    model.wait(3 * MINUTE)
    model.answer("n0")
    assert model.state() == "Verifying"
    model.answer("n0")

    assert [run.plan.settings_of for run in model.done(actions.RunChecks)] == ["strict", "strict", ""]
    assert model.spec().reason == "Verified"


def test_reports_with_different_settings_take_turns():
    model = Model(**STRICT)
    model.claim("n0", namespace="strict", finished=True)
    model.claim("n0", finished=True)
    for _ in range(2):
        model.wait(2 * MINUTE)
        model.answer("n0", "inconclusive")

    assert {run.plan.settings_of for run in model.done(actions.RunChecks)} == {"strict", ""}


def test_a_namespaces_long_diagnostic_has_time_to_finish():
    model = Model(injection={"namespaces": {"team": {"checks": {"dcgmDiag": {"level": 3}}}}})
    model.claim("n0", check=names.DCGM_DIAG, finished=True)

    model.wait(40 * MINUTE)
    model.answer("n0", "unhealthy")

    assert model.spec().incident.failed_check.confirmed


@pytest.mark.parametrize("lapses", [0, 2])
def test_a_proven_fault_takes_the_place_of_a_report_which_is_then_tested_in_its_turn(lapses):
    model = Model(3)
    for _ in range(lapses):
        model.claim("n0", workload=None)
        model.wait(HOUR)
    model.claim("n0", workload=None)
    assert model.held() == {"n0"}

    model.fail("n1")
    assert (model.held(), model.spec().reason) == ({"n1"}, "BudgetSpent")
    assert model.node().conditions[Condition.PREFLIGHT].status == "Unknown"
    model.edit("n0", pods=())
    model.release("n1")

    assert (model.held(), model.state()) == ({"n0"}, "Suspect")


def test_one_fault_displaces_one_report_and_only_where_that_helps():
    model = Model(6, budgets={"held": 3}, confirm={"maxSuspect": 3}, pools=[POOL])
    for name in ("a0", "a1"):
        model.add_node(name, "a")
    model.fail("a0")
    for name in ("n0", "n1"):
        model.claim(name, namespace=name)
    model.settle()

    model.fail("a1", code="Another")
    assert model.held() == {"a0", "n0", "n1"}
    model.fail("n2", code="Third")

    assert len(model.held() & {"n0", "n1"}) == 1
    assert "n2" in model.held()


POOL = {"name": "a", "selector": {"pool": "a"}, "budgets": {"held": 1}}


def test_what_gpugate_could_not_test_costs_no_trust_and_blocks_no_other_report():
    model = Model()
    for _ in range(2):
        model.claim("n0", code="RdmaBandwidthLow", finished=True)
        model.wait(HOUR)
    assert model.spec().reason == "UnconfirmedAgain"

    pod = model.claim("n1", check=names.DCGM_DIAG)

    assert (model.state("n1"), model.evicted()) == ("Suspect", {pod.name})


@pytest.mark.parametrize(
    "pod", [{"finished": True}, {"workload": None}, {"workload": None, "finished": True}]
)
def test_a_forger_gets_no_more_holds_than_the_limit_whatever_it_makes_up(pod):
    model = Model(40)
    for index in range(30):
        model.claim(f"n{index}", check=f"made-up-{index}", namespace="forger", **pod)
        model.wait(16 * MINUTE * (index < 20))

    assert len(model.told("CheckFailed")) == model.settings.confirm.namespace_strikes
    assert model.held() == set()


def test_a_flood_of_reports_is_bounded_and_none_of_them_is_dropped():
    model = Model()
    model.heat("n0")
    pods = {model.claim("n0", namespace=f"t{index}", finished=True).uid for index in range(40)}
    model.wait(1)
    assert len(model.spec().incident.causes) == 17

    model.recover("n0")
    model.wait(3 * MINUTE)
    while model.held():
        model.wait(1)
        model.answer("n0")

    assert {event.pod.uid for event in model.told("PreflightFailed")} == pods


def intermittent(model):
    for namespace in "abc":
        assert model.spec().intermittent is None
        refute(model, "n0", namespace=namespace)


def test_a_gpu_that_fails_several_namespaces_gets_one_deep_run_but_no_hold_and_the_suspicion_lapses():
    model = Model(mode="repair")
    neighbour = model.add_pod("n0", namespace="other")
    intermittent(model)

    assert (model.spec().intermittent.uuid, model.held()) == (GPUS[0], set())
    model.answer("n0")
    model.wait(6 * HOUR + 1)

    assert [run.plan.level for run in model.done(actions.RunChecks)].count("deep") == 1
    assert (len(model.told("DeepRunPassed")), model.spec().intermittent) == (1, None)
    assert neighbour.name not in model.evicted()


def test_a_deep_run_that_fails_is_proof():
    model = Model()
    intermittent(model)

    model.answer("n0", "unhealthy")

    assert (model.held(), model.spec().incident.failed_check.confirmed) == ({"n0"}, True)


def test_deep_runs_that_hang_do_not_keep_the_gpus_for_good():
    model = Model()
    intermittent(model)

    model.wait(3 * HOUR)

    assert [run.plan.level for run in model.done(actions.RunChecks)].count("deep") == 3
    assert model.views["n0"].check_pods == ()


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_confirmed_failure_holds_the_node_again_when_it_is_opted_back_in(rebooted):
    model = Model()
    model.claim("n0", finished=True)
    model.settle()
    model.answer("n0", "unhealthy")
    model.settle()
    model.label("n0", names.MANAGED_LABEL, "false")
    assert model.held() == set()
    if rebooted:
        model.reboot("n0")
    model.wait(48 * HOUR)

    model.label("n0", names.MANAGED_LABEL, None)

    assert (model.held(), model.state()) == ({"n0"}, "Verifying" if rebooted else "NeedsHuman")


@pytest.mark.parametrize("skew", [-7 * HOUR, -10 * MINUTE, 10 * MINUTE])
def test_a_nodes_clock_changes_no_decision(skew):
    model = Model(mode="repair")
    model.skew = {"n0": skew, "n1": skew, "n2": skew}
    model.fail("n0", "reset")
    model.claim("n1")
    for name in ("n2", "n3", "n4"):
        model.heat(name)
    model.settle()
    model.end_job("n0")
    model.fail("n0", "reset")
    model.wait(4 * MINUTE)

    assert (model.repairs(), model.state("n1")) == (["reset", "reboot"], "Suspect")
    assert len(model.told("CorrelatedFault")) == 1


def test_the_record_says_what_comes_next_and_when():
    model = Model(mode="drain")
    model.protected.add(model.add_pod("n0").uid)
    model.heat("n0")
    for wait, outcome, state in (
        ("Fault", "its GPU pods are evicted", "Draining"),
        ("Pods", "it needs a human", "NeedsHuman"),
    ):
        spec = model.spec()
        assert (spec.wait, spec.on_deadline, bool(spec.next_step)) == (wait, outcome, True)
        model.wait(spec.deadline - model.now - 1)
        assert model.state() == spec.state
        model.wait(1.001)
        assert model.state() == state
