"""The one rule for release, on each of the ways back into service."""

import pytest

from gpugate.api import names
from gpugate.api.baselines import new_entries
from gpugate.api.findings import Finding, Part
from gpugate.api.names import Condition
from monitor.controller.node import actions
from monitor.controller.node.release import CUDA_CHECKS
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, UNVERIFIED, Model
from tests.unit.controller.test_baselines import describe

LOOPBACK = names.NCCL_LOOPBACK
LOCAL, OVER_RDMA = (f"{LOOPBACK}.256mib.4gpu.{path}.pod" for path in ("local", "rdma"))
DCGM = "dcgm-diag.level-1.4gpu.local.runner"
WITH_ADAPTERS = {GPU: 4, "rdma/ib": 4}
ALL_PASS = {"passed": (LOCAL, OVER_RDMA)}
# Results that prove less than they must, although nothing has failed.
NO_PROOF = {
    "no CUDA work": {"only": LOOPBACK, "code": names.SHARED_GPU, "not_run": True},
    "no traffic": {"only": LOOPBACK, "code": "RdmaNotTested", "passed": (LOCAL,)},
    "a check hangs": {"only": names.DCGM_DIAG, "code": "TimedOut", **ALL_PASS},
}


def fleet(*baselines, driver="570.1", **values):
    """Returns nodes with adapters, whose type has passed these tests under that driver."""
    model = Model(**values)
    model.edit_node("n0", allocatable=WITH_ADAPTERS)
    describe(model, "n0", driver="570.1")
    node_type = model.spec().node_type.replace(driver=driver)
    model.apply("n0", actions.RecordBaselines(node_type, baselines))
    assert model.baselines.keys() == new_entries(node_type, baselines, 0).keys()
    model.wait(MINUTE)
    return model


def after_a_repair(model):
    model.fail("n0", condition=Condition.LINK)
    model.settle()
    model.recover("n0")
    model.reboot("n0")


def with_a_lost_record(model):
    model.heat("n0")
    model.settle()
    model.recover("n0")
    model.delete_record("n0")


def as_a_new_node(model):
    model.edit_node("n0", taints=(UNVERIFIED,))


def with_an_earlier_fault(model):
    logged = Finding(code="Xid74", verdict="unhealthy", message="", part=Part(uuid=GPUS[1]), remedy="reset")
    model.edit_record("n0", earlier_faults=(logged,))


def by_gpugate_verify(model):
    model.fail("n0", condition=Condition.LINK)
    model.settle()
    model.request("n0", "verify", level="quick")
    model.settle()
    model.recover("n0")


@pytest.mark.parametrize("lack", NO_PROOF)
@pytest.mark.parametrize(
    "way", [after_a_repair, with_a_lost_record, as_a_new_node, with_an_earlier_fault, by_gpugate_verify]
)
def test_no_way_back_accepts_less_than_the_rule(way, lack):
    model = fleet(LOCAL, OVER_RDMA, DCGM)
    way(model)
    model.wait(3 * MINUTE)
    assert model.done(actions.RunChecks)[-1].rdma == (("rdma/ib", 4),)
    answer = NO_PROOF[lack]
    if way is by_gpugate_verify and lack == "no CUDA work":  # its run has `compute` as well
        answer = {"code": names.SHARED_GPU, "not_run": True}

    model.answer("n0", "inconclusive", **answer)
    model.wait(2 * MINUTE)
    assert model.node().taints
    model.answer("n0", **ALL_PASS)

    assert (model.state(), model.held(), model.node().unverified) == ("Healthy", set(), False)
    assert model.spec().intermittent is None


@pytest.mark.parametrize(("driver", "released"), [("560.35", False), ("570.1", False), ("580.2", True)])
@pytest.mark.parametrize("lack", ["no traffic", "a check hangs"])
def test_a_baseline_counts_under_this_driver_or_an_earlier_one(driver, lack, released):
    model = fleet(LOCAL, OVER_RDMA, DCGM, driver=driver)
    after_a_repair(model)
    model.wait(3 * MINUTE)

    model.answer("n0", "inconclusive", **NO_PROOF[lack])

    assert (model.state() == "Healthy") == released


@pytest.mark.parametrize(("condition", "released"), [(Condition.LINK, True), (Condition.RDMA_PORT, False)])
def test_a_node_of_slices_needs_the_rdma_path_only_for_an_adapters_fault(condition, released):
    model = fleet(LOCAL, OVER_RDMA)
    model.label("n0", names.MPS_LABEL, "true")
    model.fail("n0", condition=condition, gpu=None)
    model.settle()
    model.recover("n0")
    model.wait(3 * MINUTE)

    model.answer("n0", passed=(LOCAL,))

    assert (model.state() == "Healthy") == released


def test_cuda_work_is_needed_even_where_it_has_never_passed():
    model = fleet()
    after_a_repair(model)
    model.wait(3 * MINUTE)

    model.answer("n0", "inconclusive", **NO_PROOF["no CUDA work"] | {"only": CUDA_CHECKS})

    assert model.held() == {"n0"}


def test_the_message_lists_what_was_tested_and_what_was_not():
    model = fleet(LOCAL)
    after_a_repair(model)
    model.wait(3 * MINUTE)

    model.answer("n0", "inconclusive", only=names.DCGM_DIAG, code="NoEngine", not_run=True, passed=(LOCAL,))

    assert model.spec().message == (
        "gpugate's test pod passed nvml, nccl-loopback, compute; dcgm-diag does not apply here; "
        "the RDMA path was not tested"
    )


def test_a_site_that_has_turned_the_loopback_off_gets_its_cuda_work_from_compute():
    model = Model(checks={"ncclLoopback": {"enabled": False}})
    after_a_repair(model)
    model.wait(3 * MINUTE)

    assert names.COMPUTE in model.done(actions.RunChecks)[0].plan.checks


def test_an_adapters_fault_waits_for_the_pod_that_has_an_adapter():
    model = fleet(LOCAL, OVER_RDMA)
    model.add_pod("n0", 0, rdma=(("rdma/ib", 1),))
    model.fail("n0", condition=Condition.RDMA_PORT, gpu=None)
    model.settle()
    model.recover("n0")
    model.wait(3 * MINUTE)

    model.answer("n0", passed=(LOCAL,))

    assert (model.held(), model.spec().run.doubt) == (
        {"n0"},
        "the RDMA path was not tested, as no adapter was free",
    )


def test_an_earlier_fault_waits_for_its_own_gpu_and_the_node_is_scheduled_last_meanwhile():
    model = Model()
    job = model.add_pod("n0")
    logged = Finding(code="Xid119", verdict="unhealthy", message="", part=Part(uuid=GPUS[1]), remedy="reset")
    model.edit_record("n0", earlier_faults=(logged,))
    for _ in range(5):
        model.settle()
        model.answer("n0", gpus=(GPUS[0], *GPUS[2:]))
        model.wait(HOUR)
    assert (len(model.done(actions.RunChecks)), model.held()) == (6, set())
    assert model.node().has_taint(names.PROBATION_TAINT)
    model.answer("n0", gpus=(GPUS[0], *GPUS[2:]))
    model.settle()

    model.edit_pod(job)
    model.settle()
    model.answer("n0")

    assert (model.node().taints, len(model.told("DeepRunPassed"))) == ((), 1)


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        (Condition.THERMAL, "KeepsOverheating"),
        (Condition.POWER, "KeepsRelapsing"),
        (Condition.RDMA_PORT, "KeepsRelapsing"),
    ],
)
def test_a_passing_fault_is_tested_the_second_time_and_needs_a_human_the_third(condition, reason):
    model = Model()

    def come_and_go():
        model.fail("n0", "wait", condition)
        model.wait(MINUTE)
        model.recover("n0")
        model.wait(10 * MINUTE)

    come_and_go()
    assert (model.held(), model.done(actions.RunChecks)) == (set(), [])
    come_and_go()
    assert names.COMPUTE in model.done(actions.RunChecks)[0].plan.checks
    model.answer("n0")
    assert model.held() == set()
    come_and_go()

    assert (model.state(), model.spec().reason) == ("NeedsHuman", reason)


def test_an_uninstall_leaves_a_node_cordoned_that_could_not_be_verified():
    model = Model()
    after_a_repair(model)
    model.wait(3 * HOUR)
    assert model.spec().reason == "VerifyOverdue"

    model.edit("n0", retiring=True)

    assert (model.node().cordoned, model.node().taints) == (True, ())


@pytest.mark.parametrize(("remedy", "repairs"), [("reset", ["reset", "reset"]), ("none", ["reset"])])
def test_a_second_gpus_fault_is_not_charged_to_the_first_ones_repair(remedy, repairs):
    model = Model(mode="repair")
    model.fail("n0", "reset", gpu=GPUS[2])
    model.settle()
    model.end_job("n0")
    model.recover("n0")
    assert model.state() == "Verifying"

    model.fail("n0", remedy, Condition.MEMORY, gpu=GPUS[3])
    model.wait(5 * MINUTE)

    first = model.spec().incident.attempts[0]
    assert (model.repairs(), first.for_gpus, first.worked) == (repairs, (GPUS[2],), True)


def test_a_repair_has_not_worked_if_its_own_gpus_fault_returns():
    model = Model(mode="repair")
    model.fail("n0", "reset")
    model.settle()
    model.end_job("n0")
    model.settle()
    model.fail("n0", "reset")
    model.wait(5 * MINUTE)

    assert (model.repairs(), model.spec().incident.attempts[0].worked) == (["reset", "reboot"], False)
