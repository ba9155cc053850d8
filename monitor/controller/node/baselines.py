"""Records the baselines of a node's type, and the node's results that have no baseline yet.

A *baseline* is a recorded pass, which shows that a test can pass on this type of node. A result without a
baseline is kept as a *pending test*, until a run from `diagnostics/baseline.py` can judge the result. A
pending test with a `code` is a failure, and one without a code is a pass in a user's pod.
"""

from collections.abc import Iterator

from gpugate.api.baselines import IDLE, NodeType, PendingTest, Test
from gpugate.api.checks import BUILT_IN
from gpugate.api.findings import Verdict
from gpugate.api.names import COMPUTE, NCCL_LOOPBACK, NVML
from gpugate.api.runs import Purpose
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Outcome, Pod
from monitor.controller.node import reports
from monitor.controller.node.actions import RecordBaselines
from monitor.controller.node.budgets import HOUR
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics.result import result_of
from monitor.controller.node.effects import Effects, Then, Update, WakeAt

# A pending test is forgotten once no pod has shown it for this long.
_PENDING_FOR = 24 * HOUR
# A ConfigMap holds 1 MiB, and a baseline takes under 100 bytes of it.
_MAX_BASELINES = 4000


def update(ctx: Context) -> Effects:
    """Brings the node's type, that type's baselines and the node's pending tests up to date."""
    yield from _update_type(ctx)
    yield Then(_record_passes)
    yield Then(_update_pending)


def _tests_of(ctx: Context, check: str) -> list[Test]:
    """Returns those tests of one check that have passed on this node's type."""
    return [test for test in map(Test.parse, ctx.baselines) if test and test.check == check]


def _update_type(ctx: Context) -> Effects:
    """Records the node's type. The recorded type is kept while the agent cannot read the driver."""
    spec, record = ctx.spec, ctx.view.record
    if not (record and record.inventory.model and record.driver_version):
        return
    shapes = filter(None, (record.shape, spec.usual_shape))
    found = NodeType(
        model=record.inventory.model,
        gpus=max([len(record.gpus), *(shape.gpus for shape in shapes)]),
        driver=printable(record.driver_version, 32),
        instance_type=ctx.node.machine_type,
        os_image=ctx.node.os_image,
        # Adapters vanish from the host while pods have them in their own networks.
        adapters=record.adapter_models or (spec.node_type.adapters if spec.node_type else ""),
    )
    if spec.node_type and found != spec.node_type:
        # By the node's clock and in whole seconds, like the times at which checks end.
        yield Update(node_type_since=int(record.heartbeat), pending_tests=())
    yield Update(node_type=found)


def _outcomes(ctx: Context, pods: tuple[Pod, ...]) -> Iterator[tuple[Pod, Outcome]]:
    """Yields the recent results of built-in checks that ran while the node was of its present type."""
    for pod in pods:
        for outcome in pod.outcomes:
            of_this_type = outcome.finished >= (ctx.spec.node_type_since or 0)
            if outcome.check in BUILT_IN and of_this_type and ctx.now < outcome.finished + _PENDING_FOR:
                yield pod, outcome


def _record_passes(ctx: Context) -> Effects:
    """Records a baseline for each new test that the runner or a test pod has passed.

    A pass in a user's pod creates no baseline. Otherwise a tenant could forge a pass, and so put a wrong
    minimum bandwidth into force.
    """
    if (node_type := ctx.spec.node_type) is None or ctx.view.retiring:
        return
    passed = {test for _, outcome in _outcomes(ctx, ctx.view.check_pods) for test in outcome.tests_passed}
    runner = ctx.view.record.runner if ctx.view.record else None
    if runner and runner.node_type == node_type.id:
        passed.update(filter(None, map(Test.parse, runner.passed)))
    if new := set(map(str, passed)) - ctx.baselines:
        yield RecordBaselines(node_type, tuple(sorted(new)), _keys_to_forget(ctx))


def _keys_to_forget(ctx: Context) -> tuple[str, ...]:
    """Returns the keys to drop if the ConfigMap is full: those of the oldest type that no node has."""
    baselines = ctx.view.baselines
    if sum(map(len, baselines.tests.values())) < _MAX_BASELINES:
        return ()
    unused = baselines.tests.keys() - {summary.type_id for summary in ctx.fleet.summaries.values()}
    oldest = min(unused, key=lambda type_id: baselines.last_gain.get(type_id, 0), default=None)
    return tuple(baselines.keys_of(oldest)) if oldest else ()


def _update_pending(ctx: Context) -> Effects:
    """Adds the recent results that have no baseline to the pending tests, and drops the old ones."""
    if ctx.spec.node_type is None or ctx.view.retiring:
        return
    recent = (entry for entry in ctx.spec.pending_tests if ctx.now < entry.seen + _PENDING_FOR)
    pending = {entry.subject: entry for entry in recent}
    outcomes: list[tuple[Pod | None, Outcome]] = [*_outcomes(ctx, (*ctx.view.pods, *ctx.view.check_pods))]
    if (run := result_of(ctx)) and run.plan.purpose is Purpose.BOOT:
        outcomes += [(None, outcome) for outcome in run.outcomes]
    for pod, outcome in outcomes:
        for new in _pending_from(ctx, pod, outcome):
            old = pending.get(new.subject)
            pending[new.subject] = _merged(old, new) if old else new
    passed_here = {outcome.check for _, outcome in outcomes if outcome.verdict is Verdict.HEALTHY}
    yield Update(pending_tests=tuple(_with_baseline(ctx, entry, passed_here) for entry in pending.values()))
    yield WakeAt(*(entry.seen + _PENDING_FOR for entry in pending.values()))


def _with_baseline(ctx: Context, entry: PendingTest, passed_here: set[str]) -> PendingTest:
    """Returns the pending test, with `has_baseline` set if its test has gained a baseline."""
    if entry.has_baseline:
        return entry
    if not entry.test:  # the check could not run at all, and any pass shows that it can
        return entry.replace(has_baseline=entry.check in passed_here or bool(_tests_of(ctx, entry.check)))
    if entry.test not in ctx.baselines and not _has_passed_with_other_gpus(ctx, entry):
        return entry
    if entry.refuted:
        return entry.replace(has_baseline=True)
    return entry.replace(has_baseline=True, answered=False, next_run=0)  # retest now, for a verdict


def _has_passed_with_other_gpus(ctx: Context, entry: PendingTest) -> bool:
    """Says whether a retest has refuted the failure, and its test has a baseline with some GPU count."""
    failed = Test.parse(entry.test)
    tests = _tests_of(ctx, entry.check)
    return (
        entry.refuted
        and failed is not None
        and any(test._replace(gpus=failed.gpus) == failed for test in tests)
    )


def _merged(old: PendingTest, new: PendingTest) -> PendingTest:
    """Merges two pending tests with the same subject into one. A failure outranks a pass."""
    if not new.code:
        return new if old.has_baseline and not old.code else old
    if not old.code:
        return new.replace(runs=old.runs if new.in_own_pod else 0)
    # Both are failures. The later failure wins. At the same time, a failure in a test pod beats any other.
    if (new.seen, new.in_own_pod) <= (old.seen, old.in_own_pod):
        return old
    if old.in_own_pod and not (new.in_own_pod or old.has_baseline or old.refuted):
        return old.replace(seen=new.seen)  # gpugate's test pod has already failed in this way
    # Keep the old entry's back-off. While the old failure is unanswered, its GPUs must still be tested too.
    gpus = new.gpus if old.answered else tuple(dict.fromkeys((*old.gpus, *new.gpus)))
    same_test = new.test == old.test and not old.refuted
    kept = {
        "gpus": new.gpus if new.in_own_pod else gpus,
        "has_baseline": old.has_baseline if same_test else new.has_baseline,
        "runs": old.runs,
        "free_gpus": old.free_gpus,
        "next_run": old.next_run,
    }
    return new.replace(**kept)


def _pending_from(ctx: Context, pod: Pod | None, outcome: Outcome) -> Iterator[PendingTest]:
    """Yields the pending tests that one check's result leaves open.

    A result from a user's pod may be forged. `pod` is None for a result of the boot test.
    """
    entry = PendingTest(check=outcome.check, seen=outcome.finished, settings_of=_settings_of(ctx, pod))
    by_user = pod is not None and not pod.step
    if by_user:
        yield from _passes_to_repeat(ctx, outcome, entry)
    result = outcome.result
    if outcome.verdict is not Verdict.INCONCLUSIVE or outcome.not_run or not (result and result.code):
        return
    gpus = tuple(gpu for gpu in ctx.inventory if result.covers(gpu))
    entry = entry.replace(code=result.code, message=printable(result.message, 300), gpus=gpus)
    if not (failed := Test.parse(result.no_baseline or "")):
        if not (_tests_of(ctx, outcome.check) or outcome.tests_passed):
            yield entry
    elif not by_user or _is_genuine(ctx, failed, entry):
        own, known = bool(pod and pod.step), str(failed) in ctx.baselines
        yield entry.replace(test=str(failed), in_own_pod=own, has_baseline=known, answered=own and not known)


def _passes_to_repeat(ctx: Context, outcome: Outcome, entry: PendingTest) -> Iterator[PendingTest]:
    """Yields the tests that a user's pod has passed, and that a test pod could turn into baselines."""
    for test in outcome.tests_passed:
        # The test pod uses the RDMA path only with all of the node's GPUs.
        can_be_repeated = test.in_pod and not (test.rdma and test.gpus < len(ctx.inventory))
        if can_be_repeated and str(test) not in ctx.baselines and _is_genuine(ctx, test, entry):
            yield entry.replace(check=test.check, test=str(test))


def _settings_of(ctx: Context, pod: Pod | None) -> str:
    """Returns the namespace whose own settings a check ran with, or "" for the chart's settings."""
    if pod is None or pod.step:
        return ctx.spec.run.plan.settings_of if ctx.spec.run else ""
    return reports.settings_of(ctx, pod.namespace)


def _is_genuine(ctx: Context, test: Test, entry: PendingTest) -> bool:
    """Says whether a test that a user's pod has named is plausible.

    The entry's check must have this test under its settings, and the test must be one whose failure needs a
    baseline. The node must also have that many GPUs.
    """
    checks = ctx.fleet.policies.of(entry.settings_of).checks
    levels = {NCCL_LOOPBACK: f"{checks.nccl_loopback.size_mib}mib", COMPUTE: checks.compute.level}
    of_the_check = test.check == entry.check and test.level.partition("-")[0] == levels.get(test.check)
    return (of_the_check or (test.check, test.level) == (NVML, IDLE)) and 0 < test.gpus <= len(ctx.inventory)
