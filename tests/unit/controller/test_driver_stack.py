"""A broken driver stack stops only new jobs. So the node is held, and its running jobs may finish."""

import pytest

from gpugate.api.names import Condition, State
from gpugate.api.transitions import Reason, Wait
from monitor.controller.node.context import Context
from monitor.controller.notices.content import news_for
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model

CONDITIONS = {"FabricManagerDown": Condition.LINK, "DriverMismatch": Condition.DEVICE}
both_faults = pytest.mark.parametrize("code", CONDITIONS)


def fail(model, code, remedy, node="n0"):
    model.fail(node, remedy, CONDITIONS[code], code, gpu=None)


def blames_hardware(model):
    view = model.views["n0"]
    ctx = Context.of(view, model.planner.fleet, model.settings, model.now)
    return any(news.notice.fault for news in news_for(ctx, view.pods))


@both_faults
@pytest.mark.parametrize(("mode", "remedy"), [("repair", "none"), ("drain", "reboot"), ("block", "reboot")])
def test_with_no_reboot_to_come_the_node_is_only_held(code, mode, remedy):
    model = Model(mode=mode)
    model.add_pod("n0")
    fail(model, code, remedy)

    model.wait(72 * HOUR)

    assert (model.held(), model.evicted(), model.repairs()) == ({"n0"}, set(), [])
    assert model.state() is State.NEEDS_HUMAN
    assert not blames_hardware(model)


@both_faults
def test_a_node_that_a_person_has_fixed_returns_after_a_test(code):
    model = Model()
    fail(model, code, "none")
    model.wait(HOUR)

    model.recover("n0")
    model.wait(2 * MINUTE)
    assert (model.state(), model.held()) == (State.VERIFYING, {"n0"})
    model.answer("n0")

    assert (model.state(), model.held()) == (State.HEALTHY, set())


@both_faults
def test_the_reboot_waits_for_the_jobs_outside_of_a_drain(code):
    model = Model(mode="repair")
    job = model.add_pod("n0")
    fail(model, code, "reboot")

    model.wait(20 * HOUR)
    assert (model.state(), model.spec().wait, model.evicted()) == (State.QUARANTINED, Wait.PODS, set())
    assert not blames_hardware(model)
    model.edit_pod(job, finished=True)

    assert (model.repairs(), model.evicted()) == (["reboot"], set())


@both_faults
@pytest.mark.parametrize("policy", ["evict", "wait"])
def test_the_wait_for_the_jobs_has_an_end(code, policy):
    model = Model(mode="repair", drain={"waitTimeout": "2h", "policy": policy})
    server = model.add_pod("n0")
    fail(model, code, "reboot")

    model.wait(2 * HOUR - 1)
    assert model.evicted() == set()
    model.wait(2)
    model.end_pods("n0")

    assert (model.evicted(), model.repairs()) == ({server.name}, ["reboot"])


@both_faults
def test_a_bad_package_on_many_idle_nodes_reboots_none(code):
    model = Model(mode="repair")
    for node in ("n0", "n1", "n2"):
        fail(model, code, "reboot", node)
        model.wait(10)

    model.wait(HOUR)

    assert (model.held(), model.repairs(), model.spec().wait) == ({"n0", "n1", "n2"}, [], Wait.BREAKER)


def test_a_fault_of_the_hardware_does_not_wait_for_the_jobs():
    model = Model(mode="repair")
    job = model.add_pod("n0")
    fail(model, "DriverMismatch", "reboot")
    model.fail("n0", "reboot", code="Xid79", gpu=None)

    model.wait(2 * MINUTE)

    assert model.evicted() == {job.name}
    assert blames_hardware(model)


def test_a_check_that_fails_for_want_of_the_fabric_manager_starts_no_drain_or_reset():
    model = Model(mode="repair")
    job = model.add_pod("n0")
    model.claim("n0", code="CudaFailed", finished=True)
    model.wait(1)
    model.answer("n0", "unhealthy", GPUS[:1], code="CudaFailed")
    model.wait(50)
    assert model.spec().reason == Reason.CHECK_CONFIRMED

    fail(model, "FabricManagerDown", "none")
    model.wait(72 * HOUR)

    assert (model.held(), model.repairs()) == ({"n0"}, [])
    assert job.name not in model.evicted()
