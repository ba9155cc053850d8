"""How the controller keeps baselines, and what it does about a result that has none."""

import pytest

from gpugate.api import names
from gpugate.api.baselines import Baselines, NodeType, never_passed, new_entries
from gpugate.api.runner_report import RunnerReport
from gpugate.fleet.supply import Inventory
from monitor.controller.node import actions
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, UNVERIFIED, Model, outcome

LOOPBACK = names.NCCL_LOOPBACK
IN_RUNNER, IN_POD, ALL_IN_POD = (
    f"{LOOPBACK}.256mib.{gpus}gpu.local.{place}" for gpus, place in ((2, "runner"), (2, "pod"), (4, "pod"))
)
PASSES_ALL = {"passed": (ALL_IN_POD,), "also_passed": {"256mib": (1, 2, 3)}}


def fleet(nodes=3, **values):
    model = Model(nodes, **values)
    for name in model.views:
        describe(model, name)
    model.wait(MINUTE)
    return model


def describe(model, name, gpu="H100", driver="570.1"):
    model.edit_record(name, inventory=Inventory(4, model=gpu), driver_version=driver)


def baselines(model, name="n0"):
    node_type = model.spec(name).node_type
    return Baselines.read({"data": model.baselines}).of(node_type)


def runner_passes(model, name, test=IN_RUNNER):
    model.edit_record(name, runner=RunnerReport(node_type=model.spec(name).node_type.id, passed=(test,)))


def fails_without_baseline(model, name, test, code="CudaFailed", **pod):
    failure = outcome(
        LOOPBACK, "inconclusive", model.now, GPUS[:2], code=code, message="999", no_baseline=test
    )
    return model.add_pod(name, 2, outcomes=(failure,), **{"finished": True, **pod})


def passes_in_pod(model, name, **pod):
    return model.add_pod(
        name, 2, outcomes=(outcome(LOOPBACK, "healthy", model.now, passed=(IN_POD,)),), **pod
    )


def answer_as_the_check_would(model, name):
    """gpugate's test pod meets a CUDA error on every GPU."""
    [pod] = model.unfinished_checks(name)
    facts = model.runs[pod.step].node
    if ALL_IN_POD in facts.baselines or "CudaFailed" in facts.counted_codes:
        model.answer(name, "unhealthy", only=LOOPBACK, code="CudaFailed", remedy="reboot")
    else:
        model.answer(name, "inconclusive", only=LOOPBACK, code="CudaFailed", no_baseline=ALL_IN_POD)


def running(model):
    model.settle()
    return [name for name in model.views if model.unfinished_checks(name)]


def test_a_baseline_is_kept_once_for_a_type_and_outlives_its_nodes_and_the_controller():
    model = fleet()
    describe(model, "n2", gpu="A100")
    runner_passes(model, "n1")
    saves = len(model.done(actions.Save))
    model.remove_node("n0")
    model.remove_node("n1")
    model.restart()
    model.add_node("new")
    describe(model, "new")

    assert (baselines(model, "new"), baselines(model, "n2")) == ({IN_RUNNER}, set())
    assert len(model.baselines) == 2  # the type and the test
    assert len(model.done(actions.Save)) == saves + 1


@pytest.mark.parametrize(
    "change",
    [
        lambda model: describe(model, "n0", driver="580.2"),
        lambda model: describe(model, "n0", gpu="H200"),
        lambda model: model.edit_node("n0", machine_type="p5.48xlarge"),
        lambda model: model.edit_node("n0", os_image="Bottlerocket OS 1.40"),
        lambda model: model.edit_record("n0", adapter_models="MT4131"),
        lambda model: model.edit_record("n0", gpus=GPUS[:2]),
    ],
)
def test_a_node_that_changes_its_type_takes_no_baseline_along(change):
    model = fleet()
    runner_passes(model, "n0")
    assert baselines(model) == {IN_RUNNER}

    change(model)

    assert (baselines(model), baselines(model, "n1")) == (set(), {IN_RUNNER})


def test_a_result_belongs_to_the_type_that_the_node_had_when_the_check_ran():
    model = fleet()
    fails_without_baseline(model, "n0", IN_RUNNER, code="BandwidthLow")
    model.wait(MINUTE)
    describe(model, "n0", driver="580.2")
    assert model.spec().pending_tests == ()

    fails_without_baseline(model, "n0", IN_RUNNER, created=model.now - 48 * HOUR)  # it was long in a queue

    assert [entry.code for entry in model.spec().pending_tests] == ["CudaFailed"]


def test_a_node_keeps_its_type_while_its_driver_cannot_be_seen():
    model = fleet()
    runner_passes(model, "n0")
    model.edit_record("n0", driver_version="", inventory=Inventory(), gpus=())

    assert baselines(model) == {IN_RUNNER}


def test_a_full_store_drops_only_a_type_that_no_node_has():
    model = fleet()
    many = [f"compute.l{level}.1gpu.local.pod" for level in range(2000)]
    gone = NodeType(model="V100", gpus=8, driver="470")
    model.baselines = new_entries(gone, many, 5) | new_entries(model.spec().node_type, many, 1)
    model.edit("n0", baselines=Baselines.read({"data": model.baselines}))
    runner_passes(model, "n0")

    assert len(baselines(model)) == 2001
    assert not any(key.startswith(gone.id) for key in model.baselines)


def test_a_damaged_key_costs_no_other_baseline():
    kind = NodeType(model="H100", gpus=8, driver="570")
    data = new_entries(kind, [IN_POD], 1) | {"x": "{", f"{kind.id}.nonsense": "1", f"y.{IN_POD}": "soon"}

    assert Baselines.read({"data": data}).of(kind) == {IN_POD}


def test_a_failure_without_a_baseline_holds_nothing_and_is_shown_until_the_type_passes():
    model = fleet()
    fails_without_baseline(model, "n0", IN_RUNNER)
    model.wait(HOUR)
    [shown] = never_passed(model.spec().pending_tests)
    assert (shown.code, shown.message, model.held(), running(model)) == ("CudaFailed", "999", set(), [])

    runner_passes(model, "n1")

    assert never_passed(model.spec().pending_tests) == []


def test_the_node_is_tested_again_once_its_type_gains_a_baseline_and_a_real_fault_is_held():
    model = fleet()
    fails_without_baseline(model, "n0", IN_RUNNER)
    runner_passes(model, "n1")
    assert (running(model), model.held()) == (["n0"], set())

    answer_as_the_check_would(model, "n0")  # in a pod, the test has no baseline yet
    [helper] = running(model)
    model.answer(helper, **PASSES_ALL)
    model.wait(2 * MINUTE)
    answer_as_the_check_would(model, "n0")

    assert (helper != "n0", model.held()) == (True, {"n0"})


def test_a_mistake_of_ours_on_a_whole_type_holds_no_node_and_soon_stops_testing():
    model = fleet(20)
    fails_without_baseline(model, "n0", IN_POD)
    for _ in range(300):
        for name in running(model):
            answer_as_the_check_would(model, name)
        model.wait(2 * MINUTE)

    assert (model.held(), running(model)) == (set(), [])
    assert 1 < len(model.runs) <= 4


def test_one_node_that_checks_in_pods_gets_its_baseline_once_its_gpus_are_free():
    model = fleet(1)
    job = passes_in_pod(model, "n0")
    other = model.add_pod("n0", 2)
    assert (running(model), baselines(model)) == ([], set())

    model.edit_pod(job)
    model.edit_pod(other)
    assert (running(model), model.held()) == (["n0"], set())
    model.answer("n0", **PASSES_ALL)
    passes_in_pod(model, "n0", finished=True)
    model.wait(HOUR)

    assert IN_POD in baselines(model)
    assert len(model.runs) == 1


def test_with_dra_the_agent_is_asked_which_gpus_are_free_until_the_baseline_exists():
    model = fleet(1)
    model.edit_node("n0", allocatable={}, gpu_resource="")
    model.edit("n0", by_dra=True)
    job = passes_in_pod(model, "n0")
    assert (model.spec().report_users, running(model)) == (True, [])

    model.place(job, *GPUS[:2])
    model.settle()
    model.answer("n0", passed=(IN_POD,))

    assert (baselines(model), model.spec().report_users) == ({IN_POD}, False)


def test_only_one_node_of_a_type_seeks_a_baseline_at_a_time():
    model = fleet(10)
    for name in model.views:
        passes_in_pod(model, name, finished=True)
    [first] = running(model)
    model.answer(first, **PASSES_ALL)
    model.wait(HOUR)

    assert len(model.runs) == 1


def test_a_run_that_a_job_preempts_is_repeated_later():
    model = fleet(1)
    passes_in_pod(model, "n0", finished=True)
    model.settle()
    model.edit_pod(model.unfinished_checks("n0")[0])
    job = model.add_pod("n0", 4)
    model.wait(HOUR)
    assert running(model) == []

    model.edit_pod(job)

    assert running(model) == ["n0"]


def test_a_pod_that_could_not_learn_the_baselines_gets_gpugates_own_test_with_no_hold():
    model = fleet(1)
    passes_in_pod(model, "n0", finished=True)
    model.settle()
    model.answer("n0", **PASSES_ALL)
    model.wait(HOUR)

    fails_without_baseline(model, "n0", IN_POD)
    assert (running(model), model.held()) == (["n0"], set())
    answer_as_the_check_would(model, "n0")

    assert model.held() == {"n0"}


def test_a_pass_by_gpugates_own_pod_ends_the_matter():
    model = fleet(1)
    fails_without_baseline(model, "n0", IN_POD)
    model.settle()
    model.answer("n0", **PASSES_ALL)
    model.wait(2 * 24 * HOUR)

    assert (len(model.runs), model.spec().pending_tests) == (1, ())


def with_baselines(nodes=1):
    model = fleet(nodes)
    model.apply("n0", actions.RecordBaselines(model.spec().node_type, (IN_POD, ALL_IN_POD)))
    return model


def test_a_run_that_missed_the_gpus_or_gave_no_verdict_is_repeated_until_it_has_one():
    model = with_baselines()
    holder = fails_without_baseline(model, "n0", IN_POD, finished=False)
    model.settle()
    model.answer("n0", gpus=GPUS[2:], passed=(IN_POD,))
    model.settle()
    model.edit_pod(holder)
    model.add_pod("n0", 2)
    model.wait(10 * MINUTE)
    model.answer("n0", "inconclusive", only=LOOPBACK, code="TimedOut")
    model.wait(10 * MINUTE)
    assert model.held() == set()

    answer_as_the_check_would(model, "n0")

    assert (len(model.runs), model.held()) == (3, {"n0"})


def test_the_waits_grow_while_pods_keep_failing_what_gpugates_own_pod_passes():
    model = with_baselines()
    for _ in range(60):
        fails_without_baseline(model, "n0", IN_POD)
        if running(model):
            model.answer("n0", **PASSES_ALL)
        model.wait(2 * MINUTE)

    assert 1 < len(model.runs) <= 6


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("compute.deep.1gpu.local.pod", 0),
        ("nccl-peers.x.1gpu.local.pod", 0),
        (f"{LOOPBACK}.9mib.1gpu.local.pod", 0),
        (f"{LOOPBACK}.256mib.71gpu.local.pod", 0),
        (f"{LOOPBACK}.256mib-999gbps.2gpu.local.pod", 1),
    ],
)
def test_a_forged_result_gets_at_most_its_own_check_repeated_on_its_own_node(name, runs):
    model = fleet(10)
    fails_without_baseline(model, "n0", name)
    for _ in range(30):
        for node in running(model):
            model.answer(node, passed=(ALL_IN_POD, f"{LOOPBACK}.256mib-243gbps.4gpu.local.pod"))
        model.wait(10 * MINUTE)

    assert [run.plan.checks for run in model.runs.values()] == [("nvml", LOOPBACK)] * runs


def test_a_check_that_users_pods_have_passed_is_not_said_to_have_never_passed():
    model = fleet(1, mode="observe")
    passes_in_pod(model, "n0", finished=True)
    fails_without_baseline(model, "n0", None, code="TimedOut")

    assert never_passed(model.spec().pending_tests) == []


@pytest.mark.parametrize("runner_works", [True, False])
def test_a_passed_verification_ends_a_failure_unless_the_runner_has_never_passed(runner_works):
    model = fleet(1)
    model.add_pod("n0", 4)
    fails_without_baseline(model, "n0", IN_RUNNER)
    if runner_works:
        runner_passes(model, "n0", IN_RUNNER.replace("2gpu", "4gpu"))
    model.settle()
    model.request("n0", "verify")
    model.edit("n0", pods=())
    model.settle()
    model.answer("n0", **PASSES_ALL)

    assert (never_passed(model.spec().pending_tests) == []) == runner_works


def test_observe_seeks_a_baseline_as_any_mode_does():
    models = [fleet(mode=mode) for mode in ("observe", "block")]
    for model in models:
        fails_without_baseline(model, "n0", IN_POD)

    assert running(models[0]) == running(models[1]) != []


@pytest.mark.parametrize(("seen_by_runner", "state"), [(("CudaFailed",), "NeedsHuman"), ((), "Suspect")])
def test_gpugates_own_pod_confirms_what_the_runner_counted_but_not_a_forgery(seen_by_runner, state):
    model = fleet()
    model.edit_record("n0", runner=RunnerReport(counted_codes=seen_by_runner))
    model.claim("n0", code="CudaFailed", finished=True)
    model.settle()
    answer_as_the_check_would(model, "n0")

    assert model.state() == state


@pytest.mark.parametrize(
    "failure", [{"code": "CudaFailed", "no_baseline": ALL_IN_POD}, {"code": "NcclFailed"}]
)
def test_a_new_node_of_a_type_that_has_never_passed_enters_service_and_is_shown(failure):
    model = fleet(0)
    model.add_node("n0", taints=(UNVERIFIED,))
    describe(model, "n0")
    model.settle()
    model.answer("n0", "inconclusive", only=LOOPBACK, **failure)

    assert (model.state(), model.node().unverified) == ("Healthy", False)
    assert "nccl-loopback has never passed on this type of node" in model.spec().message
    assert len(never_passed(model.spec().pending_tests)) == 1


def repaired(model, **node):
    model.edit_node("n0", **node)
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.reboot("n0")
    model.wait(10 * MINUTE)


@pytest.mark.parametrize(("code", "released"), [("CudaFailed", False), ("BandwidthLow", True)])
def test_after_a_fault_cuda_must_work_but_a_minimum_bandwidth_with_no_baseline_need_not_be_met(
    code, released
):
    model = fleet()
    repaired(model)
    model.answer("n0", "inconclusive", only=(LOOPBACK, "compute"), code=code, no_baseline=ALL_IN_POD)

    assert (model.state() == "Healthy") == released


def test_after_a_fault_a_minimum_bandwidth_that_the_runner_has_met_must_be_met():
    model, speed = fleet(), f"{LOOPBACK}.256mib-243gbps"
    runner_passes(model, "n1", f"{speed}.2gpu.local.runner")
    repaired(model)
    model.answer(
        "n0", "inconclusive", only=LOOPBACK, code="BandwidthLow", no_baseline=f"{speed}.4gpu.local.pod"
    )

    assert model.state() == "Verifying"


@pytest.mark.parametrize("has_passed", [True, False])
def test_rdma_not_tested_is_no_pass_where_the_type_has_passed_it(has_passed):
    model = fleet()
    if has_passed:
        model.apply(
            "n1", actions.RecordBaselines(model.spec().node_type, (IN_RUNNER.replace("local", "rdma"),))
        )
    repaired(model, allocatable={GPU: 4, "rdma/ib": 4})
    model.answer("n0", "inconclusive", only=LOOPBACK, code="RdmaNotTested")

    assert (model.state() == "Healthy") != has_passed


def test_a_check_that_cannot_run_is_shown_only_on_a_type_where_it_has_never_passed():
    model = fleet()
    describe(model, "n1", gpu="A100")
    runner_passes(model, "n1")
    for name in ("n0", "n1"):
        fails_without_baseline(model, name, None, code="RunnerFailed")

    assert [len(never_passed(model.spec(name).pending_tests)) for name in ("n0", "n1")] == [1, 0]
    assert running(model) == []
