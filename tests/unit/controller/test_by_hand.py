"""`gpugate verify`, `hold` and `ack`, and the wrong answers that only a person clears."""

import pytest

from cli.verify.report import report_latest_test
from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.names import Condition
from gpugate.api.speeds import Speeds
from monitor.controller.node import actions
from tests.unit.controller.model import GPUS, HOUR, MINUTE, UNVERIFIED, Model

WRONG = {"only": names.COMPUTE, "code": "WrongAnswer"}
ONE_SLOW = Speeds(figures={"tensor": (100, 100, 85, 100)}, watts=(700,) * 4)


def verify(model, *answer, level="deep", **more):
    model.request("n0", "verify", level=level)
    model.settle()
    model.answer("n0", *answer, **more)
    return model.status()


def test_a_healthy_node_is_tested_in_service_with_compute_at_the_level_asked_for():
    model = Model()

    request = verify(model, level="burn-in")

    [run] = model.done(actions.RunChecks)
    assert (run.plan.level, run.plan.checks) == ("burn-in", (*DEFAULT_CHECKS, names.COMPUTE))
    assert (request.verdict, model.spec().last_test.level) == ("healthy", "burn-in")
    assert (model.done(actions.PatchNode), model.views["n0"].check_pods) == ([], ())


def test_on_a_busy_node_it_tests_the_free_gpus_and_says_which_it_could_not():
    model = Model()
    model.add_pod("n0", 2)

    request = verify(model, gpus=GPUS[2:])

    assert (request.verdict, request.message, model.evicted()) == (
        "inconclusive",
        "not free to be tested: GPU 0, 1",
        set(),
    )
    assert model.spec().last_test.node_verdict == "inconclusive"


@pytest.mark.parametrize("mode", ["observe", "block"])
@pytest.mark.parametrize(("busy", "why"), [(4, "no GPU is free"), (0, "gpugate is paused")])
def test_what_cannot_be_tested_is_answered_at_once(mode, busy, why):
    model = Model(mode=mode)
    model.add_pod("n0", busy)
    model.pause("paused" in why)

    model.request("n0", "verify")

    assert (model.status().verdict, model.status().message) == (
        "inconclusive",
        f"not tested, as {why}",
    )


def test_a_pod_that_never_ends_does_not_keep_the_person_waiting_for_ever():
    model = Model()
    model.request("n0", "verify")

    model.wait(2 * HOUR)

    assert (model.status().verdict, model.views["n0"].check_pods) == ("inconclusive", ())


@pytest.mark.parametrize(("verdict", "held"), [("healthy", set()), ("unhealthy", {"n0"})])
def test_a_pass_releases_a_node_that_waits_for_a_repair_by_hand(verdict, held):
    model = Model()
    model.fail("n0", "reset")
    model.settle()

    model.request("n0", "verify")
    assert model.spec().acknowledged
    model.recover("n0")
    model.settle()
    model.answer("n0", verdict)

    assert (model.status().verdict, model.held(), len(model.done(actions.RunChecks))) == (
        verdict,
        held,
        1,
    )


def test_a_fault_that_is_still_there_is_the_answer():
    model = Model()
    model.fail("n0", "reset", Condition.LINK)
    model.settle()

    model.request("n0", "verify")
    model.wait(10 * MINUTE)

    assert (model.status().verdict, model.held()) == ("unhealthy", {"n0"})


def test_a_wrong_answer_holds_and_only_a_release_that_passes_ends_it():
    model = Model(mode="repair")
    model.add_pod("n0", 0)
    assert verify(model, "unhealthy", **WRONG).verdict == "unhealthy"
    model.add_pod("n0")

    assert (verify(model).verdict, model.held()) == ("healthy", {"n0"})
    model.reboot("n0")
    model.wait(5 * MINUTE)
    model.answer("n0")
    model.wait(30 * HOUR)
    assert (model.spec().reason, model.evicted(), model.repairs()) == ("AwaitsRelease", set(), [])

    for verdict in ("unhealthy", "healthy"):
        assert model.held() == {"n0"}
        model.release("n0", force=False, accept=False)
        model.settle()
        model.answer("n0", verdict, **WRONG)
    assert model.held() == set()


def test_a_site_can_let_a_wrong_answer_drain():
    model = Model(mode="repair", checks={"compute": {"drain": True}})
    pod = model.add_pod("n0")

    verify(model, "unhealthy", **WRONG)
    model.wait(MINUTE)
    model.end_pods("n0")

    assert (model.evicted(), model.repairs()) == ({pod.name}, [])


@pytest.mark.parametrize("enabled", [False, True])
def test_the_verification_after_a_repair_has_compute_whether_or_not_pods_get_it(enabled):
    model = Model(checks={"compute": {"enabled": enabled}})
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.wait(5 * MINUTE)

    assert names.COMPUTE in model.done(actions.RunChecks)[0].plan.checks


def test_a_new_node_is_burnt_in_at_the_chosen_level():
    model = Model(tests={"newNodes": "burn-in"})
    model.add_node("new", taints=(UNVERIFIED,))

    model.wait(1.5 * HOUR)
    assert model.node("new").unverified
    model.answer("new")

    assert (model.node("new").unverified, model.spec("new").last_test.level) == (False, "burn-in")


@pytest.mark.parametrize("hold", [False, True])
def test_a_slow_gpu_is_looked_at_twice_and_holds_only_where_the_site_says_so(hold):
    model = Model(tests={"holdSlowNodes": hold})

    assert (verify(model, speeds=ONE_SLOW).verdict, model.spec().outliers) == (None, ())
    model.answer("n0", speeds=ONE_SLOW)

    assert ([outlier.part for outlier in model.spec().outliers], bool(model.held())) == ([GPUS[2]], hold)
    verdict = "unhealthy" if hold else "inconclusive"
    assert (model.status().verdict, len(model.told("SlowPart"))) == (verdict, 1)
    assert report_latest_test("n0", model.spec()).verdict == verdict


def test_a_whole_node_that_is_slow_is_found_by_the_fleet():
    model = Model(5)
    for name, figure in [*((f"n{index}", 100) for index in range(1, 5)), ("n0", 45)]:
        model.request(name, "verify")
        while model.status(name=name).verdict is None:
            model.answer(name, speeds=Speeds(figures={"fp32": (figure,) * 4}, watts=(400,) * 4))

    assert [len(model.spec(name).outliers) for name in model.views] == [4, 0, 0, 0, 0]


@pytest.mark.parametrize("drain", [False, True])
def test_a_persons_hold_needs_no_budget_trips_no_circuit_breaker_and_outlasts_all_but_a_release(drain):
    model = Model(4, budgets={"disrupted": 4, "disruptedPerHour": 4})
    pod = model.add_pod("n0")
    for name in model.views:
        model.hold(name, drain=drain)
    assert (len(model.held()), model.evicted(), model.told("CorrelatedFault")) == (
        4,
        {pod.name} if drain else set(),
        [],
    )
    model.end_pods("n0")

    model.reboot("n0")
    model.wait(48 * HOUR)
    assert (verify(model).verdict, "n0" in model.held()) == ("healthy", True)
    assert "held by ops: a hunch" in model.spec().message

    model.release("n0", force=False, accept=False)
    model.settle()
    model.answer("n0")
    assert "n0" not in model.held()


def test_no_repair_starts_on_a_node_that_a_person_holds():
    model = Model(mode="repair")
    model.hold("n0")
    assert model.state() == "Maintenance"

    model.fail("n0")
    model.wait(HOUR)

    assert (model.repairs(), model.state(), model.spec().ack) == ([], "NeedsHuman", None)


@pytest.mark.parametrize("loss", ["deleted", "damaged", "paused"])
def test_a_persons_hold_survives_a_lost_record_and_a_pause(loss):
    model = Model()
    model.pause(loss == "paused")
    model.hold("n0")
    model.settle()

    if loss != "paused":
        model.delete_record("n0") if loss == "deleted" else model.damage("n0", state="Bogus")
    model.wait(HOUR)

    assert (model.held(), model.done(actions.RunChecks)) == ({"n0"}, [])


def test_an_ack_lasts_until_something_changes():
    model = Model()
    model.fail("n0")
    model.settle()

    model.request("n0", "acknowledge")
    model.wait(48 * HOUR)
    assert model.spec().ack.order.by == "ops"

    model.fail("n0", "replace", Condition.MEMORY)
    assert model.spec().ack is None
