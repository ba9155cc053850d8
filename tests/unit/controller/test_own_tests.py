"""What gpugate's own tests include, and what they do in the mode observe."""

import pytest

from gpugate.api import names
from monitor.controller.node import actions
from monitor.controller.node.eviction import Evict
from tests.unit.controller.model import GPU, GPUS, HOUR, Model

WITH_ADAPTERS = {"allocatable": {GPU: len(GPUS), "rdma/ib": 4}}
UNVERIFIED = ({"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"},)


def after_a_reboot(model):
    model.add_node("new", **WITH_ADAPTERS)
    model.fail("new")
    model.settle()
    model.recover("new")
    model.reboot("new")


def with_the_startup_taint(model):
    model.add_node("new", taints=UNVERIFIED, **WITH_ADAPTERS)


def on_request(model):
    model.add_node("new", **WITH_ADAPTERS)
    model.request("new", "verify", level="quick")


def first_run(model):
    for _ in range(20):
        model.wait(30)
        if runs := model.done(actions.RunChecks):
            return runs[0]
    raise AssertionError("no run has started")


@pytest.mark.parametrize("occasion", [after_a_reboot, with_the_startup_taint, on_request])
def test_by_default_a_test_does_arithmetic_and_crosses_the_adapters(occasion):
    model = Model()

    occasion(model)

    run = first_run(model)
    assert (names.COMPUTE in run.plan.checks, run.rdma) == (True, (("rdma/ib", 4),))
    assert not model.settings.checks.compute.enabled


@pytest.mark.parametrize(
    ("occasion", "computes"), [(after_a_reboot, True), (with_the_startup_taint, False), (on_request, True)]
)
def test_a_site_can_leave_compute_out_only_where_no_fault_and_no_operator_asks(occasion, computes):
    model = Model(tests={"compute": False})

    occasion(model)

    assert (names.COMPUTE in first_run(model).plan.checks) == computes


def verify(model, verdict="healthy", **fields):
    model.request("n0", "verify")
    model.wait(1)
    model.answer("n0", verdict, **fields)
    return model.status().verdict


@pytest.mark.parametrize(("verdict", "state"), [("healthy", "Healthy"), ("unhealthy", "Deferred")])
def test_in_observe_verify_runs_and_only_reports(verdict, state):
    model = Model(mode="observe")
    model.add_pod("n1", unstarted=True)

    assert verify(model, verdict) == verdict

    model.wait(HOUR)
    assert (model.state(), model.node().taints, model.node().cordoned) == (state, (), False)
    assert model.done(Evict) == []


def test_in_observe_the_runner_is_told_to_stop_no_pod_for_a_failed_test():
    model = Model(mode="observe")
    verify(model, "unhealthy")
    assert model.spec().incident.opted_out

    model.configure(mode="block")
    assert not model.spec().incident.opted_out


def test_in_observe_a_later_pass_clears_a_failed_test():
    model = Model(mode="observe")
    verify(model, "unhealthy", only=names.NCCL_LOOPBACK)

    assert (verify(model), model.state()) == ("healthy", "Healthy")


def test_in_observe_a_pass_does_not_hide_a_fault_that_still_shows():
    model = Model(mode="observe")
    model.heat("n0")
    model.settle()

    assert (verify(model), model.state()) == ("unhealthy", "Deferred")


def test_in_observe_a_wrong_answer_needs_a_release_and_a_pass():
    model = Model(mode="observe")
    verify(model, "unhealthy", only=names.COMPUTE, code="WrongAnswer")

    verify(model)
    assert (model.state(), "until `gpugate release`" in model.status().message) == ("Deferred", True)

    model.release("n0", force=False, accept=False)
    assert (model.state(), verify(model), model.state()) == ("Deferred", "healthy", "Healthy")


def test_what_observe_has_found_is_held_once_the_mode_is_block():
    model = Model(mode="observe")
    verify(model, "unhealthy", only=names.COMPUTE, code="WrongAnswer")

    model.configure(mode="block")

    assert model.held() == {"n0"}
