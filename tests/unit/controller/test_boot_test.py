"""When the controller asks a node's runner for the boot test, and what it makes of the answers."""

import pytest

from gpugate.api import names
from gpugate.api.baselines import Baselines, never_passed
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import Retest, RunnerReport, SkippedGpu
from gpugate.api.speeds import Metric, Speeds
from gpugate.fleet.supply import Inventory
from gpugate.kube.announcements import Announcement
from monitor.controller.cache.read_nodes import read_gpunode
from monitor.controller.node import actions
from monitor.controller.node.diagnostics.boot import MAX_RUNS
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, UNVERIFIED, Model

RUNNER = RunnerReport(kubelet_root="/var/lib/kubelet")
COMPUTE_TEST = "compute.quick.1gpu.local.runner"
WRONG = {"verdict": "unhealthy", "code": "WrongAnswer", "failed": GPUS[3:]}
UNJUDGED = {"verdict": "inconclusive", "code": "WrongAnswer", "no_baseline": COMPUTE_TEST}
WEEK = 168 * HOUR


def fleet(nodes=1, **values):
    model = Model(nodes, **values)
    for name in model.views:
        describe(model, name)
    return model


def describe(model, name, gpu="H100"):
    inventory = Inventory(4, model=gpu)
    model.edit_record(name, inventory=inventory, driver_version="570.1", driver_released=False, runner=RUNNER)


def under_test(model):
    model.settle()
    runs = {name: view.spec.run_under_way for name, view in model.views.items()}
    return [name for name, run in runs.items() if run and run.plan.purpose == "boot"]


def answer(model, name="n0", gpus=GPUS, skipped="allocated", doubt="", **compute):
    """The runner has tested `gpus`. All checks have passed, unless `compute` gives that one's result."""
    spec = model.spec(name)
    assert name in under_test(model)
    of_check = {names.COMPUTE: compute or {"passed": (COMPUTE_TEST,)}}
    results = [
        CheckResult(check=check, gpus=gpus, **{"verdict": "healthy", **of_check.get(check, {})})
        for check in (() if doubt else spec.run.plan.checks)
    ]
    others = [SkippedGpu(uuid=gpu, why=skipped) for gpu in GPUS if gpu not in gpus]
    retest = Retest(step=spec.run.step, results=results, doubt=doubt, skipped=others)
    passed = tuple(test for result in results for test in result.passed or ())
    model.edit_record(name, runner=RUNNER.replace(retest=retest, node_type=spec.node_type.id, passed=passed))
    model.settle()


def runs_in(model, seconds, **answered):
    """Answers every run of n0 alike, and counts them."""
    count, end = 0, model.now + seconds
    while model.now < end:
        if under_test(model):
            answer(model, **answered)
            count += 1
        model.wait(min(end, *model.wakes.values()) - model.now)
    return count


@pytest.mark.parametrize("mode", ["observe", "block"])
def test_a_node_is_tested_once_with_no_pod_and_no_mark_and_gives_its_type_baselines(mode):
    model = fleet(mode=mode)
    plan = model.spec().run.plan
    assert (plan.checks, plan.level, plan.rdma) == (("nvml", "nccl-loopback", "compute"), "quick", True)

    answer(model)
    model.restart()

    spec = model.spec()
    assert (spec.last_test.purpose, spec.last_test.node_verdict, spec.wait) == ("boot", "healthy", None)
    assert Baselines.read({"data": model.baselines}).of(spec.node_type) == {COMPUTE_TEST}
    assert runs_in(model, WEEK) == 0
    assert model.done(actions.RunChecks | actions.PatchNode | actions.Publish) == []
    assert len(model.done(actions.Save)) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.reboot("n0"),
        lambda model: model.edit_record("n0", driver_version="580.2"),
        lambda model: model.edit_record("n0", adapter_models="MT4131"),
    ],
)
def test_a_reboot_a_new_driver_or_a_new_type_brings_another_test(change):
    model = fleet()
    answer(model)

    change(model)

    assert runs_in(model, WEEK) == 1


@pytest.mark.parametrize("values", [{"tests": {"boot": False}}, {"runner": {"enabled": False}}])
def test_a_site_can_turn_it_off(values):
    model = fleet()
    assert under_test(model) == ["n0"]

    model.configure(**values)

    assert (runs_in(model, HOUR), model.spec().boot_test) == (0, None)


def work_on(model, is_on):
    marks = [Announcement(source="medik8s.io/drain", when="underWay", value="", at=None)] if is_on else []
    model.edit_node("n0", announcements=tuple(marks))


@pytest.mark.parametrize("mode", ["observe", "block"])
@pytest.mark.parametrize(
    "obstacle",
    [
        lambda model, is_on: model.pause(is_on),
        lambda model, is_on: model.label("n0", names.MANAGED_LABEL, "false" if is_on else None),
        lambda model, is_on: model.label(
            "n0", names.DRIVER_UPGRADE_LABEL, "drain-required" if is_on else None
        ),
        lambda model, is_on: model.edit_node("n0", cordoned=is_on),
        lambda model, is_on: model.edit_record("n0", driver_released=is_on),
        work_on,
    ],
)
def test_it_ends_at_an_obstacle_with_no_verdict_and_goes_on_afterwards(mode, obstacle):
    model = fleet(mode=mode)
    assert under_test(model) == ["n0"]

    obstacle(model, True)
    assert (runs_in(model, HOUR), model.spec().last_test) == (0, None)

    obstacle(model, False)
    assert runs_in(model, HOUR) == 1


def test_a_wrong_answer_of_an_idle_gpu_holds_the_node_and_its_jobs_run_on():
    model = fleet(mode="repair")
    model.place(model.add_pod("n0", gpus=2), *GPUS[:2])

    answer(model, gpus=GPUS[2:], **WRONG)
    model.wait(48 * HOUR)

    [failed] = model.spec().incident.confirmed
    assert (model.held(), failed.gpus, failed.by_runner) == ({"n0"}, GPUS[3:], True)
    assert (model.evicted(), model.repairs(), model.spec().last_test.verdict) == (set(), [], "unhealthy")


def test_in_observe_a_failure_is_only_reported():
    model = fleet(mode="observe")

    answer(model, **WRONG)

    assert (model.state(), model.spec().reason, model.held()) == ("Deferred", "Observing", set())


def test_a_release_by_force_is_not_undone_by_another_run():
    model = fleet()
    answer(model, **WRONG)

    model.release("n0")

    assert (runs_in(model, WEEK), model.held()) == (0, set())


def test_a_fault_that_an_operator_has_waived_is_not_found_again_after_a_reboot():
    model = fleet()
    answer(model)
    model.fail("n0", "replace", names.Condition.MEMORY, "RowRemapFailed")
    model.settle()
    model.release("n0", accept=False)
    assert model.state() == "Healthy"

    model.reboot("n0")

    assert runs_in(model, HOUR) == 0


def test_a_lone_gpu_that_fails_with_no_baseline_is_tested_again_once_its_type_has_one():
    model = fleet(2)
    model.add_pod("n0", gpus=3)

    answer(model, gpus=GPUS[3:], **UNJUDGED)
    assert (model.held(), model.spec().last_test.verdict) == (set(), "inconclusive")
    assert [entry.test for entry in never_passed(model.spec().pending_tests)] == [COMPUTE_TEST]

    answer(model, "n1")
    answer(model, gpus=GPUS[3:], **WRONG)
    assert (model.held(), model.done(actions.RunChecks)) == ({"n0"}, [])


def test_a_failure_with_no_baseline_that_does_not_repeat_leaves_nothing_open():
    model = fleet()
    answer(model, **UNJUDGED)

    assert runs_in(model, HOUR) == 1

    assert [(entry.refuted, entry.answered) for entry in model.spec().pending_tests] == [(True, True)]
    assert (never_passed(model.spec().pending_tests), model.done(actions.RunChecks)) == ([], [])


def test_a_check_that_never_passes_on_a_type_holds_nothing_and_is_given_up():
    model = fleet()

    assert runs_in(model, WEEK, **UNJUDGED) == MAX_RUNS

    assert (model.held(), model.spec().boot_test.ended, model.done(actions.RunChecks)) == (set(), True, [])


def test_gpus_that_jobs_had_are_tested_when_a_job_ends_and_the_runs_add_up():
    model = fleet()
    job = model.add_pod("n0", gpus=2)
    answer(model, gpus=GPUS[2:])
    spec = model.spec()
    assert (spec.last_test.untested, spec.last_test.node_verdict) == ((0, 1), "inconclusive")
    assert spec.boot_test.note == "allocated to a pod: GPU 0, 1"
    model.add_pod("n0", gpus=1)
    assert runs_in(model, WEEK) == 0

    model.edit_pod(job)
    answer(model, gpus=GPUS[:3])

    spec = model.spec()
    assert (spec.last_test.node_verdict, spec.boot_test.ended, spec.boot_test.note) == ("healthy", True, "")


@pytest.mark.parametrize("pod", [{"gpus": 4}, {"gpus": 1, "unstarted": True}])
def test_no_run_is_spent_on_a_full_node_or_while_a_gpu_pod_starts(pod):
    model = fleet()
    job = model.add_pod("n0", **pod)
    assert runs_in(model, WEEK) == 0

    model.edit_pod(job)

    assert under_test(model) == ["n0"]


def test_an_interrupted_run_is_no_result_and_is_repeated_less_and_less_often():
    model = fleet()

    counts = [runs_in(model, seconds, doubt="a pod arrived") for seconds in (HOUR, WEEK)]

    spec = model.spec()
    assert (counts, spec.last_test, spec.state) == ([5, MAX_RUNS - 5], None, "Healthy")
    assert (spec.boot_test.ended, spec.boot_test.note) == (True, "a pod arrived")


@pytest.mark.parametrize(("why", "runs"), [("shared", 1), ("busy", MAX_RUNS), ("notOffered", MAX_RUNS)])
def test_only_a_gpu_that_may_come_free_is_waited_for(why, runs):
    model = fleet()

    assert runs_in(model, WEEK, gpus=GPUS[1:], skipped=why) == runs

    assert model.spec().last_test.untested == (0,)


def test_whole_gpus_beside_mig_slices_are_tested_and_replicas_are_not():
    model = fleet(2)
    slices, replicas = "nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared"
    model.edit_node("n0", allocatable={GPU: 2, slices: 14}, gpu_resource=slices)
    model.edit_node("n1", allocatable={replicas: 16}, gpu_resource=replicas)

    assert under_test(model) == ["n0"]


def test_with_dra_the_runner_finds_the_free_gpus():
    model = fleet()
    model.edit_node("n0", allocatable={}, gpu_resource="")
    model.edit("n0", by_dra=True)
    model.add_pod("n0", gpus=0, uses_gpus=True)

    assert model.spec().run_under_way.plan.by_dra


@pytest.mark.parametrize(
    ("pod", "rdma"), [({"may_use_rdma": False}, True), ({"rdma": (("rdma/ib", 1),)}, True), ({}, False)]
)
def test_adapters_are_left_alone_where_a_job_can_reach_them_without_the_kubelet_knowing(pod, rdma):
    model = fleet()
    model.add_pod("n0", **pod)

    assert model.spec().run.plan.rdma == rdma


def test_a_silent_runner_is_given_up_on():
    model = fleet()

    model.wait(WEEK)

    test = model.spec().boot_test
    assert (test.runs, test.ended, test.note) == (MAX_RUNS, True, "the node's runner did not answer")


def test_a_node_that_keeps_going_down_during_the_test_is_spared_it_for_a_boot():
    model, tested = fleet(), []
    for _ in range(4):
        tested.append(bool(under_test(model)))
        model.reboot("n0")

    assert tested == [True, True, False, True]


def test_a_reboot_after_a_run_that_a_cordon_ended_is_no_crash():
    model = fleet()
    for _ in range(4):
        assert under_test(model) == ["n0"]
        model.edit_node("n0", cordoned=True)
        model.edit_record(
            "n0", runner=RUNNER.replace(retest=Retest(step=model.spec().run.step, doubt="ended"))
        )
        model.settle()
        model.reboot("n0")
        model.edit_node("n0", cordoned=False)


def test_the_test_of_a_node_with_the_start_up_taint_stands_in_for_it():
    model = fleet(tests={"compute": True})
    model.edit_node("n0", taints=(UNVERIFIED,))
    model.wait(MINUTE)

    model.answer("n0")

    assert (runs_in(model, HOUR), model.spec().last_test.purpose) == (0, "newNode")


def test_an_operators_request_goes_first():
    model = fleet()
    assert under_test(model) == ["n0"]

    model.request("n0", "verify")

    assert model.spec().run.plan.purpose == "onDemand"


@pytest.mark.parametrize(("nodes", "at_once"), [(10, 4), (200, 10)])
def test_a_fleet_is_tested_a_part_at_a_time(nodes, at_once):
    model, tested = fleet(nodes), []

    while testing := under_test(model):
        assert len(testing) == min(at_once, nodes - len(tested))
        answer(model, testing[0])
        tested.append(testing[0])

    assert sorted(tested) == sorted(model.views)
    assert len(model.done(actions.RecordBaselines)) == 1
    assert len(model.done(actions.Save)) <= 3 * nodes


def test_a_failure_on_many_nodes_trips_the_breaker_which_starts_no_more_tests():
    model = fleet(100)
    while testing := under_test(model):
        answer(model, testing[0], **WRONG)

    waiting = [name for name, view in model.views.items() if view.spec.boot_test.runs == 0]
    assert (len(model.held()), len(waiting)) == (7, 93)  # it trips at three, with four more under way

    model.resume("WrongAnswer")
    assert len({*under_test(model)} & {*waiting}) == 5


def test_an_answer_with_speeds_can_be_read():
    speeds = Speeds(figures={next(iter(Metric)): (1.0,)}, watts=(700,))
    retest = Retest(step="step", results=(CheckResult(check="compute", verdict="healthy", speeds=speeds),))
    metadata = {"uid": "uid", "resourceVersion": "1"}

    record = read_gpunode(
        {"metadata": metadata, "status": {"runner": RUNNER.replace(retest=retest).to_json()}}
    )

    assert record.runner.retest == retest
