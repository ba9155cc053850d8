"""A node returns on proof that fits its fault, and no test harms a job beside it."""

import pytest

from cli.verify.report import report_latest_test
from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.api.speeds import Speeds
from monitor.controller.node import actions
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, UNVERIFIED, Model
from tests.unit.controller.test_by_hand import ONE_SLOW, verify
from tests.unit.controller.test_idle import DAY, fleet
from tests.unit.runner.test_node_state import OWN, node_state

RDMA = "rdma/ib"


def plans(model):
    return [run.plan for run in model.done(actions.RunChecks)]


def beyond_the_budget():
    model = Model(2)
    model.fail("n1", code="Xid79")
    model.settle()
    model.fail("n0", "reset", code="Xid74")
    model.settle()
    return model


def test_a_node_that_no_budget_held_is_still_verified_after_its_reboot():
    model = beyond_the_budget()
    model.reboot("n0")
    model.recover("n0")
    assert (model.state(), model.node().has_taint(names.PROBATION_TAINT)) == ("Deferred", True)

    model.release("n1")
    model.wait(10 * MINUTE)
    model.answer("n0")

    assert (model.state(), model.spec().reason) == ("Healthy", "Verified")


def test_uninstalling_cordons_a_faulty_node_that_no_budget_held():
    model = beyond_the_budget()

    model.edit("n0", retiring=True)

    assert model.node().cordoned


def test_a_node_that_keeps_overheating_keeps_its_place_in_the_budget():
    model = Model(2)
    for _ in range(3):
        model.heat("n0")
        model.wait(MINUTE)
        model.recover("n0")
        model.wait(10 * MINUTE)
        if model.unfinished_checks("n0"):
            model.answer("n0")

    model.fail("n1")
    model.wait(MINUTE)

    assert (model.spec().reason, model.held()) == ("KeepsOverheating", {"n0"})


def test_a_process_that_was_left_behind_evicts_nobody_and_is_looked_for_again():
    model = Model(mode="drain")
    model.add_pod("n0", 2, namespace="other", workload="other")
    model.claim("n0", code="GpuNotIdle", finished=True)
    model.settle()
    model.answer("n0", "unhealthy", GPUS[:1], code="GpuNotIdle", remedy="reset")

    model.wait(10 * MINUTE)
    model.answer("n0")

    assert (model.state(), model.evicted()) == ("Healthy", set())


def test_a_hung_driver_fails_every_pod_and_an_opted_out_nodes_old_failure_none():
    model = Model()
    model.fail("n0", "reboot", Condition.DEVICE, "NvmlHung", None)
    assert [finding.code for finding in node_state(model).faults_of(OWN, evict_after=600, now=0)] == [
        "NvmlHung"
    ]

    model = Model()
    verify(model, "unhealthy", code="BandwidthLow")
    model.label("n0", names.MANAGED_LABEL, "false")
    assert node_state(model).faults_of(OWN, evict_after=600, now=0) == []


@pytest.mark.parametrize("beside_a_job", [False, True])
def test_a_test_takes_the_adapters_only_where_no_job_has_them(beside_a_job):
    model = Model()
    model.edit_node("n0", allocatable={GPU: 4, RDMA: 1000})
    model.add_pod("n0", 2, rdma=((RDMA, 1),) * beside_a_job)

    model.request("n0", "verify")
    model.settle()

    assert [bool(run.rdma) for run in model.done(actions.RunChecks)] == [not beside_a_job]


def test_a_failed_burn_in_is_cleared_only_by_a_burn_in():
    model = Model()
    verify(model, "unhealthy", level="burn-in", only=names.DCGM_DIAG, code="DcgmOtherError")
    model.wait(10 * MINUTE)

    verify(model, level="quick")

    assert ([plan.level for plan in plans(model)], model.state()) == (["burn-in"] * 2, "Healthy")


def test_a_lost_record_repeats_no_old_request_and_a_test_of_nothing_clears_no_latch():
    model = Model()
    verify(model)
    model.wait(DAY)
    model.damage("n0", state="Bogus")
    model.wait(MINUTE)
    assert len(plans(model)) == 1

    model.add_pod("n0", 4)
    model.fail("n0", "replace")
    model.wait(10 * MINUTE)
    model.request("n0", "verify")
    assert (model.state(), model.spec().acknowledged) == ("NeedsHuman", ())


def test_the_latest_report_shows_no_old_pass_for_a_node_that_is_untested_or_faulty():
    model = Model()
    verify(model)
    model.wait(DAY)
    model.add_pod("n0", 4)
    verdicts = [report_latest_test("n0", model.spec()).verdict]

    model.request("n0", "verify")
    verdicts.append(report_latest_test("n0", model.spec(), model.views["n0"].requests[-1]).verdict)
    model.fail("n0")
    verdicts.append(report_latest_test("n0", model.spec()).verdict)

    assert verdicts == ["healthy", "inconclusive", "unhealthy"]


def test_a_new_nodes_burn_in_looks_twice_at_a_slow_gpu():
    model = Model(tests={"newNodes": "burn-in"})
    model.add_node("new", taints=(UNVERIFIED,))

    for _ in range(2):
        model.settle()
        model.answer("new", speeds=ONE_SLOW)

    assert (model.state("new"), len(model.spec("new").outliers)) == ("Healthy", 1)


def test_a_slow_gpu_that_a_job_has_taken_does_not_keep_the_others_under_test():
    model = fleet()
    model.configure(tests={"idle": {"enabled": True}, "compute": True})
    model.settle()
    model.answer("n0", speeds=ONE_SLOW)
    model.add_pod("n0", 3)

    for _ in range(24):
        model.wait(HOUR / 6)
        if model.unfinished_checks("n0"):
            model.answer("n0", gpus=GPUS[:1], speeds=Speeds(figures={"tensor": (100,)}, watts=(700,)))

    assert len(plans(model)) <= 2


def test_a_pause_stops_a_test_that_was_requested():
    model = Model()
    model.request("n0", "verify", level="burn-in")
    model.settle()
    assert model.unfinished_checks("n0")

    model.pause()
    model.settle()

    assert (model.unfinished_checks("n0"), model.status().verdict) == ([], "inconclusive")


def test_a_pod_that_its_failed_check_is_about_to_end_keeps_its_logs():
    model = Model()
    model.claim("n0", runs_once=True, unstarted=True)
    model.fail("n0", "reset")

    model.wait(MINUTE)

    assert (model.held(), model.evicted()) == ({"n0"}, set())


@pytest.mark.parametrize(("mode", "yields"), [("block", False), ("repair", True)])
def test_the_runner_stops_testing_only_for_a_reset_that_is_under_way(mode, yields):
    model = Model(mode=mode)

    verify(model, "unhealthy", only=names.NCCL_LOOPBACK, code="WrongSums", remedy="reset")
    model.wait(MINUTE)

    assert (model.spec().release_driver, node_state(model).driver_must_be_free) == (True, yields)
