"""The boot test: a quick test of a node's free GPUs, once for each boot and driver.

The node's runner does the test, and allocates no GPU. The runner also decides which GPUs and adapters are
free, and ends the test when a pod arrives. So neither depends on the controller's cache. This module decides
when a run is due, and remembers which GPUs have had the test.
"""

import math

from gpugate.api import names
from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.result import abbreviated
from gpugate.api.runner_report import Skip
from gpugate.api.runs import BootTest, Purpose, RunPlan
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node.budgets import HOUR
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans
from monitor.controller.node.diagnostics.result import Diagnostic, RunResult, retest_of
from monitor.controller.node.effects import Effects, EndRun, Then, Update, WakeAt
from monitor.controller.node.gpus import free_whole_gpus, in_inventory

# DCGM's diagnostic is left out. It runs in the hostengine, where the runner cannot stop it at once. The
# hostengine runs one diagnostic at a time, so a pod's own check would have to wait.
_CHECKS = (names.NVML, names.NCCL_LOOPBACK, names.COMPUTE)
MAX_RUNS = 8  # for one boot and driver
_EXTRA_RUNS_FOR_BASELINES = 2  # runs beyond `MAX_RUNS`, to repeat a test that has gained a baseline
# The pause after each run is three times as long as the one before.
_BACKOFF_FACTOR, _MAX_BACKOFF = 3, 6 * HOUR
# After this many reboots in a row during a run, the test is called off: it may be what crashes the node.
_MAX_CRASHES = 2
_MAX_AWAITED_PODS = 16
_SKIP_WORDS = {
    Skip.ALLOCATED: "allocated to a pod",
    Skip.BUSY: "in use by a process",
    Skip.SHARED: "shared or divided",
    Skip.NOT_OFFERED: "not offered to pods",
}


def update(ctx: Context) -> Effects:
    """Starts a new boot test for each boot and driver, once the node has a runner."""
    test, node_type, record = ctx.spec.boot_test, ctx.spec.node_type, ctx.record
    if not (ctx.settings.tests.boot and ctx.settings.runner.enabled):
        yield Update(boot_test=None)
        return
    if not (node_type and record and record.runner and record.runner.kubelet_root):
        return
    new = BootTest(boot_id=ctx.boot_id, driver=node_type.driver, node_type=node_type.id)
    if test and (test.boot_id, test.driver) == (new.boot_id, new.driver):
        if test.node_type == new.node_type or test.called_off:
            # The runner's answer may arrive after the controller has ended the run. It still shows that the
            # run did not crash the node.
            if test.unanswered and ctx.spec.run and retest_of(ctx, ctx.spec.run):
                yield Update(boot_test=test.replace(unanswered=False))
            return
        # Only the node's type has changed, as when the adapters appear after the GPUs. The new type needs
        # baselines too, so the test starts again.
        new = new.replace(runs=test.runs, crashes=test.crashes)
    elif test and test.unanswered and test.boot_id != new.boot_id:
        new = new.replace(crashes=test.crashes + 1)
        if new.crashes >= _MAX_CRASHES:
            note = f"the node rebooted {new.crashes} times before the runner had answered"
            new = new.replace(called_off=True, note=note)
    if plans.is_under_way(ctx, Purpose.BOOT):
        yield EndRun()
    yield _stored(ctx, new)


def _stored(ctx: Context, test: BootTest) -> Update:
    settled = {*test.passed, *test.shared}
    is_complete = all(abbreviated(gpu) in settled for gpu in ctx.inventory)
    return Update(boot_test=test.replace(ended=test.called_off or is_complete or test.runs >= MAX_RUNS))


def _may_test(ctx: Context) -> bool:
    """Says whether the node's state allows a boot test.

    A Healthy node can still have a finding, if an operator has released it by force. It then gets no test.
    """
    record, test = ctx.record, ctx.spec.boot_test
    if not (record and test and ctx.inventory) or test.called_off or record.findings:
        return False
    has_driver = record.driver_version == test.driver and not record.driver_released
    return has_driver and plans.may_run_unasked(ctx.view)


def _gpu_pods(ctx: Context) -> list[Pod]:
    return [pod for pod in (*ctx.view.pods, *ctx.view.check_pods) if pod.uses_gpus and not pod.finished]


def due_at(ctx: Context) -> float:
    """Returns when the next run may start: 0 for at once, and infinity if something must change first."""
    test = ctx.spec.boot_test
    if test is None or (test.ended and not test.no_baseline):
        return math.inf
    if ctx.spec.run_under_way or not (ctx.view.pods_known and _may_test(ctx)):
        return math.inf
    pods = _gpu_pods(ctx)
    # With DRA, only the kubelet knows which GPUs are free.
    may_have_free_gpus = ctx.view.by_dra or free_whole_gpus(ctx.view, ctx.settings)
    if not may_have_free_gpus or any(pod.unstarted or pod.step for pod in pods):
        return math.inf
    if test.no_baseline in ctx.baselines and test.runs < MAX_RUNS + _EXTRA_RUNS_FOR_BASELINES:
        return 0
    has_same_pods = bool(test.waits_for) and {pod.uid for pod in pods}.issuperset(test.waits_for)
    return math.inf if test.ended or has_same_pods else test.next_run


def request(ctx: Context) -> Diagnostic | WakeAt | None:
    """Returns the next run of the boot test if it is due and has a slot, or else when it is due."""
    run, test = ctx.spec.run_under_way, ctx.spec.boot_test
    if run and run.plan.purpose is Purpose.BOOT:
        return Diagnostic(run.plan, grace=0) if _may_test(ctx) else None
    due = due_at(ctx)
    if test is None or ctx.now < due or not ctx.fleet.room_for_boot_tests(besides=ctx.node.name):
        return WakeAt(due)
    pause = min(ctx.settings.verify.retry_after * _BACKOFF_FACTOR**test.runs, _MAX_BACKOFF)
    started = test.replace(
        runs=test.runs + 1, next_run=ctx.now + pause, waits_for=(), no_baseline="", unanswered=True
    )
    return Diagnostic(_plan(ctx), grace=0, on_start=(_stored(ctx, started),))


def _plan(ctx: Context) -> RunPlan:
    wanted = plans.enabled_checks(ctx) | {names.COMPUTE}
    return RunPlan(
        purpose=Purpose.BOOT,
        level=Level.QUICK,
        checks=plans.in_order(ctx, wanted.intersection(_CHECKS)),
        # The kubelet knows only of the adapters that pods have requested. So RDMA is not tested while a pod
        # may be using an adapter without having requested one.
        rdma=not any(pod.may_use_rdma and not pod.rdma for pod in _gpu_pods(ctx)),
        by_dra=ctx.view.by_dra,
    )


def note_result(ctx: Context, run: RunResult) -> Effects:
    """Notes which GPUs have passed a run. A GPU that passes in a test pod needs no boot test either."""
    test, last = ctx.spec.boot_test, ctx.spec.last_test
    if test is None or last is None:
        return
    if run.failure:  # the incident takes over; another run could undo a forced release
        yield _stored(ctx, test.replace(called_off=True, unanswered=False, note=""))
    elif last.verdict is Verdict.HEALTHY and names.COMPUTE in run.plan.checks and not run.plan.settings_of:
        passed = {*test.passed, *map(abbreviated, in_inventory(ctx.view, run.gpus))}
        note = "" if passed.issuperset(map(abbreviated, ctx.inventory)) else test.note
        yield _stored(ctx, test.replace(passed=tuple(sorted(passed)), note=note))


def judge(ctx: Context, run: RunResult) -> Effects:
    """Handles a run that finished with no failure, and plans the next run."""
    test, last = ctx.spec.boot_test, ctx.spec.last_test
    assert test and last
    unjudged = (outcome.result.no_baseline for outcome in run.outcomes if outcome.result)
    yield Update(boot_test=test.replace(no_baseline=next(filter(None, unjudged), "")))
    said = (check.message for check in last.checks if check.verdict is Verdict.INCONCLUSIVE)
    doubt = "" if last.verdict is Verdict.HEALTHY else last.missing or next(said, "it gave no verdict")
    yield Then(end_run, doubt)


def end_run(ctx: Context, doubt: str) -> Effects:
    """Ends a run, and notes what the untested GPUs wait for. `doubt` says why the run was inconclusive."""
    test, run = ctx.spec.boot_test, ctx.spec.run
    assert test and run
    answer = retest_of(ctx, run)
    skipped = {abbreviated(gpu.uuid): gpu.why for gpu in answer.skipped} if answer else {}
    shared = {*test.shared, *(gpu for gpu in skipped if skipped[gpu] is Skip.SHARED)}
    untested = [gpu for gpu in map(abbreviated, ctx.inventory) if gpu not in test.passed]
    only_pods_are_in_the_way = all(skipped.get(gpu) in (Skip.ALLOCATED, Skip.SHARED) for gpu in untested)
    awaited = [pod.uid for pod in _gpu_pods(ctx)] if untested and only_pods_are_in_the_way else []
    yield EndRun()
    yield _stored(
        ctx,
        test.replace(
            shared=tuple(sorted(shared.intersection(untested))),
            waits_for=tuple(awaited[:_MAX_AWAITED_PODS]),
            next_run=max(test.next_run, ctx.now + ctx.settings.verify.retry_after),
            unanswered=answer is None,
            unconfirmed=answer.unconfirmed if answer else "",
            note=printable("; ".join(filter(None, (doubt, *_describe(ctx, skipped, untested)))), 300),
        ),
    )


def _describe(ctx: Context, skipped: dict[str, Skip], untested: list[str]) -> list[str]:
    """Returns one phrase for each reason why untested GPUs were skipped, with those GPUs' indices."""
    indices: dict[Skip, list[str]] = {}
    for index, gpu in enumerate(map(abbreviated, ctx.inventory)):
        if gpu in skipped and gpu in untested:
            indices.setdefault(skipped[gpu], []).append(str(index))
    return [f"{_SKIP_WORDS[why]}: GPU {', '.join(gpus)}" for why, gpus in indices.items()]
