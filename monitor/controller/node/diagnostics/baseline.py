"""Requests test runs for results that had no baseline. The node stays in service during these runs.

A *baseline* is a recorded pass, which shows that a test can pass on this type of node. A result without a
baseline is kept as a *pending test*. It is *answered* once another run would add nothing.

A run is due for one of three reasons:

1. A check failed here without a baseline. gpugate's test pod may be able to judge the failure, either at once
   or because the node's type has since gained the baseline.
2. A check passed here in a user's pod, and only gpugate's test pod can turn the pass into a baseline.
3. gpugate's test pod failed on another node of this type. A pass here would give that node its baseline.
"""

from gpugate.api.baselines import PendingTest, Test
from gpugate.api.checks import Level
from gpugate.api.names import NVML
from gpugate.api.runs import Purpose, RunPlan
from monitor.controller.node import release
from monitor.controller.node.budgets import HOUR, Budget
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import idle, plans
from monitor.controller.node.diagnostics.result import Diagnostic, RunResult
from monitor.controller.node.effects import Effects, Update, WakeAt
from monitor.controller.node.gpus import adapters_in_use, free_gpus

# Once this many nodes of a type have failed to produce a baseline, no further node tries.
_MAX_TRYING_NODES = 4
# Each run for the same pending test waits four times as long as the one before.
_BACKOFF_FACTOR, _MAX_BACKOFF_STEPS, _MAX_BACKOFF = 4, 8, 6 * HOUR


def request(ctx: Context) -> Diagnostic | WakeAt | None:
    """Returns the run that the pending tests call for, or else when to look again."""
    if not _may_run(ctx) or idle.is_under_way(ctx):  # an idle test runs the same checks
        return None
    run, grace = ctx.spec.run_under_way, ctx.settings.verify.timeout
    if run and run.plan.purpose is Purpose.BASELINE:
        return None if ctx.fleet.has_demand else Diagnostic(run.plan, grace)
    free = free_gpus(ctx.view, ctx.settings)
    if not (due := _due(ctx, free)):
        return WakeAt(*(entry.next_run for entry in _answerable(ctx, free)))
    # Only one node of a type tries for a baseline at a time. A retest of the node's own failure is exempt.
    others = ctx.fleet.budgets.used(Budget.BASELINE_RUNS, _type_id(ctx), besides=ctx.node.name)
    if ctx.fleet.has_demand or (others and not any(entry.code for entry in due)):
        return WakeAt(ctx.now + ctx.settings.verify.retry_after)
    due = [_tried(ctx, entry, free) for entry in due if entry.settings_of == due[0].settings_of]
    pending = {entry.subject: entry for entry in (*ctx.spec.pending_tests, *due)}
    return Diagnostic(_plan(ctx, due), grace, on_start=(Update(pending_tests=tuple(pending.values())),))


def needs_users(ctx: Context) -> bool:
    """Says whether the agent must report which pod has which GPU. With DRA, only the agent knows."""
    if not (ctx.view.by_dra and _may_run(ctx)):
        return False
    return plans.is_under_way(ctx, Purpose.BASELINE) or bool(_due(ctx, len(ctx.inventory)))


def _may_run(ctx: Context) -> bool:
    return bool(ctx.spec.node_type) and plans.may_run_unasked(ctx.view)


def _type_id(ctx: Context) -> str:
    assert ctx.spec.node_type
    return ctx.spec.node_type.id


def _tried(ctx: Context, entry: PendingTest, free: int) -> PendingTest:
    """Returns the pending test with one more run counted, and its next run backed off."""
    pause = ctx.settings.verify.retry_after * _BACKOFF_FACTOR ** min(entry.runs, _MAX_BACKOFF_STEPS)
    return entry.replace(runs=entry.runs + 1, free_gpus=free, next_run=ctx.now + min(pause, _MAX_BACKOFF))


def _answerable(ctx: Context, free: int) -> list[PendingTest]:
    entries = (*ctx.spec.pending_tests, *_wanted_by_other_nodes(ctx))
    return [entry for entry in entries if free and not entry.answered and _can_be_answered(ctx, entry, free)]


def _due(ctx: Context, free: int) -> list[PendingTest]:
    """Returns the pending tests for which a run on `free` GPUs should start now."""
    # The back-off ends if more GPUs are free than last time, as they may include the GPUs that failed.
    return [entry for entry in _answerable(ctx, free) if ctx.now >= entry.next_run or free > entry.free_gpus]


def _can_be_answered(ctx: Context, entry: PendingTest, free: int) -> bool:
    """Says whether gpugate's test pod could judge this failure, or give this test its baseline."""
    if (test := Test.parse(entry.test)) is None:
        return False
    if entry.code:
        # A test that failed in the runner would get no verdict in a pod either, unless it has passed
        # somewhere.
        return test.in_pod or test.has_passed_anywhere(ctx.baselines)
    if entry.has_baseline or free < test.gpus:
        return False
    tries = ctx.fleet.count_tries_for_baseline(_type_id(ctx), entry.subject, besides=ctx.node.name)
    return tries < _MAX_TRYING_NODES


def _wanted_by_other_nodes(ctx: Context) -> list[PendingTest]:
    """Returns the tests that other nodes of this type need a baseline for."""
    wanted = [
        PendingTest(check=test.check, test=name, settings_of=settings_of, seen=ctx.now)
        for name, settings_of in ctx.fleet.wanted_baselines(_type_id(ctx))
        if name not in ctx.baselines and (test := Test.parse(name))
    ]
    own = {entry.subject for entry in ctx.spec.pending_tests if entry.code or not entry.has_baseline}
    return [entry for entry in wanted if entry.subject not in own]


def _plan(ctx: Context, due: list[PendingTest]) -> RunPlan:
    """Plans one run that covers these pending tests."""
    tests = [test for entry in due if (test := Test.parse(entry.test))]
    return RunPlan(
        purpose=Purpose.BASELINE,
        level=Level.DEEP if any(test.level == Level.DEEP for test in tests) else Level.QUICK,
        checks=plans.in_order(ctx, [NVML, *(test.check for test in tests)]),
        settings_of=due[0].settings_of,
        rdma=any(test.rdma for test in tests) and not adapters_in_use(ctx.view),
    )


def note_answers(ctx: Context, run: RunResult) -> Effects:
    """Marks the pending tests that a run has answered, whatever its purpose was."""
    yield Update(pending_tests=tuple(_after_run(ctx, entry, run) for entry in ctx.spec.pending_tests))


def _after_run(ctx: Context, entry: PendingTest, run: RunResult) -> PendingTest:
    """Returns a pending test, marked as answered if this run has repeated it on the same GPUs."""
    if (test := Test.parse(entry.test)) is None:
        return entry
    subject = test.subject if run.origin.by_runner else test._replace(in_pod=True).subject
    for outcome in run.outcomes:
        if release.not_covered(ctx, entry.gpus, outcome):
            continue
        unjudged = Test.parse((outcome.result and outcome.result.no_baseline) or "")
        if any(passed.subject == subject for passed in outcome.tests_passed):
            entry = entry.replace(answered=True, refuted=True)
        elif unjudged and unjudged.subject == subject and str(unjudged) not in ctx.baselines:
            entry = entry.replace(answered=True)  # the run failed too, and that failure is now pending
    return entry
