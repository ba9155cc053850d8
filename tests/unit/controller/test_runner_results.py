"""The runner's own failures, and its retests of GPUs that a pod keeps."""

import pytest

from gpugate.api import names
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import ProvenFailure, Retest, RunnerReport
from monitor.controller.node import actions
from monitor.controller.node.eviction import Evict
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model, outcome


def result(verdict, **fields):
    return CheckResult(check=names.NCCL_LOOPBACK, verdict=verdict, gpus=GPUS[:1], **fields)


WRONG = result("unhealthy", code="WrongSums", remedy="reset")


def prove(model, pod, boot_id="boot-0"):
    failure = ProvenFailure(
        id="1", boot_id=boot_id, namespace=pod.namespace, pod=pod.name, pod_uid=pod.uid, result=WRONG
    )
    model.edit_record("n0", runner=RunnerReport(failures=(failure,)))


def retest(model, *results, doubt=""):
    model.edit_record(
        "n0", runner=RunnerReport(retest=Retest(step=model.spec().run.step, results=results, doubt=doubt))
    )


@pytest.mark.parametrize("first", ["runner", "pod", "both"])
def test_its_own_failure_needs_no_run_whichever_word_arrives_first(first):
    model = Model()
    pod = model.add_pod("n0")
    steps = [
        lambda: prove(model, pod),
        lambda: model.edit_pod(pod, outcomes=(outcome(names.NCCL_LOOPBACK, "unhealthy", model.now),)),
    ]
    for step in reversed(steps) if first == "pod" else steps:
        step()
        if first != "both":
            model.settle()

    [failed] = model.spec().incident.checks
    assert (failed.confirmed, failed.by_runner, model.held(), model.evicted()) == (
        True,
        True,
        {"n0"},
        {pod.name},
    )
    assert (len(model.told("PreflightFailed")), model.done(actions.RunChecks)) == (1, [])


def test_it_counts_once_and_is_repaired_and_verified_like_any_other():
    model = Model(mode="repair")
    prove(model, model.add_pod("n0", finished=True))
    assert model.repairs() == ["reset"]
    model.end_job("n0")
    model.wait(5 * MINUTE)
    model.answer("n0")
    model.settle()

    model.restart()

    assert (model.spec().reason, model.held()) == ("Verified", set())


@pytest.mark.parametrize(("mode", "boot_id"), [("observe", "boot-0"), ("block", "an earlier boot")])
def test_it_is_passed_over_where_no_run_could_clear_it_or_the_node_has_rebooted(mode, boot_id):
    model = Model(mode=mode)

    prove(model, model.add_pod("n0"), boot_id)

    assert (model.state(), model.spec().seen_failures) == ("Healthy", ("1",))


@pytest.mark.parametrize(("answer", "reason"), [(WRONG, "CheckConfirmed"), (result("healthy"), "Refuted")])
@pytest.mark.parametrize("named", [GPUS[:1], ()])
def test_the_gpus_that_a_bare_pod_keeps_are_tested_where_they_are(answer, reason, named):
    model = Model()
    pod = model.claim("n0", named, workload=None)
    assert (model.spec().run.holder, model.spec().wait) == (pod.uid, "Runner")

    retest(model, answer)

    assert len(model.told(reason)) == 1
    assert model.done(actions.RunChecks | actions.StopChecks | Evict) == []


def test_a_retest_that_the_pod_may_have_disturbed_proves_nothing_and_is_repeated():
    model = Model()
    model.claim("n0", workload=None)

    retest(model, doubt="the pod may have used the GPUs too")
    model.wait(2 * MINUTE)

    assert (model.state(), model.spec().run.number) == ("Suspect", 2)


def test_gpugates_own_pod_takes_over_when_the_bare_pod_goes():
    model = Model()
    pod = model.claim("n0", workload=None)
    model.settle()

    model.edit_pod(pod)

    assert [run.gpus for run in model.done(actions.RunChecks)] == [len(GPUS)]


def test_a_silent_runner_keeps_no_node_for_longer_than_a_report_could():
    model = Model()
    model.claim("n0", workload=None)

    model.wait(16 * MINUTE)

    assert (model.spec().reason, "runner did not answer" in model.spec().message) == ("Unconfirmed", True)


def test_a_check_that_failed_on_a_known_fault_does_not_outlast_that_fault():
    model = Model()
    model.heat("n0")
    model.add_pod("n0", workload=None, outcomes=(outcome(names.NVML, "unhealthy", model.now, known=True),))
    model.settle()

    model.recover("n0")
    model.wait(HOUR)

    assert (model.spec().reason, len(model.told("PreflightFailed"))) == ("Recovered", 1)


def test_wrong_sums_that_the_runner_saw_outlast_a_later_pass_and_cost_no_trust():
    model = Model()
    prove(model, model.claim("n0", code="WrongSums"))
    model.settle()
    model.end_pods("n0")
    model.add_pod("n0", outcomes=(outcome(names.NCCL_LOOPBACK, "healthy", model.now),), created=model.now)
    model.wait(48 * HOUR)

    assert (model.held(), model.spec().settled_reports) == ({"n0"}, ())


@pytest.mark.parametrize(("code", "evicted"), [("WrongSums", True), ("BandwidthLow", False)])
def test_a_pod_that_replays_its_failure_leaves_even_when_its_reports_are_ignored(code, evicted):
    model = Model()
    for _ in range(2):
        model.claim("n0", code=code, finished=True)
        model.settle()
        model.answer("n0")
        model.wait(MINUTE)
    pod = model.claim("n0", code=code)
    model.wait(HOUR)

    assert (model.held(), pod.name in model.evicted()) == (set(), evicted)
