"""How gpugate repeats a check that has failed in a user's pod."""

import pytest

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.names import Condition
from gpugate.api.report import Shape
from monitor.controller.node import actions
from monitor.controller.node.eviction import Evict
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, Model


def refute(model, node, **pod):
    claimant = model.claim(node, **pod)
    if model.state(node) == "Suspect":
        model.end_pods(node)
        model.settle()
        model.answer(node)
        model.settle()
    return claimant


def test_the_taint_comes_before_the_eviction_and_the_check_after_the_pod_has_gone():
    model = Model()
    pod = model.claim("n0")

    assert model.state() == "Suspect"
    kinds = [type(action) for _, action in model.taken]
    assert kinds.index(actions.PatchNode) < kinds.index(actions.Save) < kinds.index(Evict)
    assert model.evicted() == {pod.name}
    assert model.node().conditions[Condition.PREFLIGHT].status == "Unknown"
    assert not model.done(actions.RunChecks)
    model.end_pods("n0")
    [run] = model.done(actions.RunChecks)
    assert (run.plan.checks, run.gpus) == ((names.NCCL_LOOPBACK,), 4)


def test_a_pass_on_the_same_gpus_gives_the_node_back():
    model = Model()

    refute(model, "n0")

    assert (model.spec().reason, model.held()) == ("Refuted", set())
    assert model.node().conditions[Condition.PREFLIGHT].status == "False"
    assert model.views["n0"].check_pods == ()


def test_a_pass_on_other_gpus_does_not_count_and_a_freed_gpu_is_tested_at_once():
    model = Model(runner={"enabled": False})
    bare = model.claim("n0", workload=None)
    model.settle()

    model.answer("n0", gpus=GPUS[1:])

    assert model.state() == "Suspect"
    assert "GPU-0 was not free" in model.spec().waiting_for
    assert model.evicted() == set()
    assert "Delete it and create it again" in model.told("PreflightFailed")[0].message
    model.edit_pod(bare)
    assert [run.gpus for run in model.done(actions.RunChecks)] == [3, 4]
    model.answer("n0", "unhealthy")
    failed = model.spec().incident.failed_check
    assert failed.confirmed
    assert [pod.name for pod in model.views["n0"].check_pods] == [failed.pod]  # kept for its log


def test_with_no_answer_the_node_is_given_back_once_and_then_needs_a_human():
    model = Model()
    for reason, held in (("Unconfirmed", set()), ("UnconfirmedAgain", {"n0"})):
        model.claim("n0")
        model.wait(1)
        model.end_pods("n0")
        model.settle()
        model.answer("n0", "inconclusive")
        model.wait(15 * MINUTE)

        assert (model.spec().reason, model.held()) == (reason, held)


def test_a_forged_result_evicts_no_other_pod_and_repairs_nothing():
    model = Model(mode="repair")
    model.add_pod("n0", 2, "victim")
    forgers = {model.claim("n0", namespace="forger").name}
    model.wait(HOUR)
    forgers.add(model.claim("n0", namespace="forger").name)
    model.wait(48 * HOUR)

    assert model.state() == "NeedsHuman"
    assert model.evicted() == forgers
    assert model.repairs() == []


def test_one_namespace_holds_only_its_share_and_leaves_room_for_another():
    model = Model(40)
    for index in range(30):
        model.claim(f"n{index}", namespace="forger", workload=f"w{index}")
    assert len(model.held()) == 2
    assert sum(Condition.PREFLIGHT in view.node.conditions for view in model.views.values()) == 2

    for index in range(30, 40):
        model.claim(f"n{index}", namespace=f"team-{index}")

    assert len(model.held()) == 4


def test_a_workload_that_fails_on_healthy_nodes_is_no_longer_bounced():
    model = Model()

    pods = [refute(model, f"n{index}") for index in range(4)]
    model.wait(48 * HOUR)

    assert model.evicted() == {pod.name for pod in pods[:2]}
    assert len(model.told("PreflightFailureIgnored")) == 2
    assert model.held() == set()


def test_a_namespace_is_ignored_after_unconfirmed_failures_until_the_window_has_passed():
    model = Model()
    for index in range(5):
        refute(model, f"n{index}", workload=f"w{index}")
    model.restart()

    model.claim("n6", workload="new")
    assert model.held() == set()
    model.wait(6 * HOUR + 1)
    model.claim("n7", workload="newer")
    assert model.held() == {"n7"}


def test_gpus_that_the_node_does_not_have_and_an_unknown_check_do_not_keep_it_suspect():
    model = Model()

    refute(model, "n0", gpus=("GPU-invented",), check="invented")

    assert model.spec().reason == "Refuted"
    assert model.done(actions.RunChecks)[0].plan.checks == DEFAULT_CHECKS


@pytest.mark.parametrize(
    ("offered", "used", "asked", "state"),
    [
        (8, 2, 6, "Healthy"),
        (1000, 0, 32, "Healthy"),
        (1000, 1, 32, "Suspect"),
        (8, 8, None, "Suspect"),
        (0, 0, None, "Suspect"),
    ],
)
def test_a_failure_of_the_rdma_path_is_repeated_with_the_nodes_free_adapters(offered, used, asked, state):
    model = Model()
    model.edit_node("n0", allocatable={GPU: 4, "rdma/ib": offered})
    model.edit_record("n0", shape=Shape(gpus=4, ports=8))
    model.add_pod("n0", 0, namespace="other", rdma=(("rdma/ib", used),))

    refute(model, "n0", code="RdmaBandwidthLow")

    assert (dict(model.done(actions.RunChecks)[0].rdma).get("rdma/ib"), model.state()) == (asked, state)
    assert model.done(actions.RunChecks)[0].node.adapters_shared == (offered > 8 and used > 0)


def test_a_run_whose_gpus_were_taken_is_replaced_by_a_smaller_one():
    model = Model()
    model.claim("n0", finished=True)
    model.settle()
    model.edit_pod(model.views["n0"].check_pods[0], scheduled=False)

    model.add_pod("n0", 1, tolerant=True)
    model.wait(2 * MINUTE)

    assert [run.gpus for run in model.done(actions.RunChecks)] == [4, 3]
    assert len(model.views["n0"].check_pods) == 1
