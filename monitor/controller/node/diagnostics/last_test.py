"""Adds a finished run's results, and the speeds that it measured, to the node's record."""

from collections.abc import Iterator
from functools import partial

from gpugate.api import names
from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.result import CheckResult, abbreviated, same_gpu
from gpugate.api.runs import CheckSummary, LastTest, Purpose
from gpugate.api.speeds import Metric, PartSpeeds
from gpugate.api.transitions import NoteReason
from gpugate.fleet import outliers
from gpugate.fleet.outliers import Reading
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Outcome
from monitor.controller.node import release
from monitor.controller.node.causes.base import Proof
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics.result import RunResult
from monitor.controller.node.effects import Effects, Note, Update
from monitor.controller.node.gpus import in_inventory

# Increase this when a change to the CUDA kernels alters their speed, so that old and new figures are not
# compared.
_KERNELS_VERSION = 1


def note(ctx: Context, run: RunResult) -> Effects:
    """Records a run's verdict, the speeds that it measured, and which GPUs have had a deep test."""
    spec, tested = ctx.spec, in_inventory(ctx.view, run.gpus)
    yield Update(last_test=_last_test(ctx, run, tested))
    speeds = spec.speeds
    if run.plan.survey and not run.failure:
        speeds = _with_new_speeds(ctx, run)
        found, known = outliers.outliers(speeds), {outlier.part for outlier in spec.outliers}
        yield Update(speeds=speeds, outliers=found)
        new_outliers = {outlier.part: outlier for outlier in found if outlier.part not in known}
        for part, outlier in new_outliers.items():
            yield Note(NoteReason.SLOW_PART, f"{part} is {outlier.message}", warning=True)
    # Record the time of the deep test, unless a part was slow for the first time: that test is due again at
    # once. The time is recorded even for a test with no verdict, or the same cause would keep the node under
    # test for good.
    again = outliers.awaits_second_look(speeds) and not outliers.awaits_second_look(spec.speeds)
    if run.plan.level is not Level.QUICK and not again:
        times = spec.deep_tests | {abbreviated(gpu): int(ctx.now) for gpu in tested or ctx.inventory}
        yield Update(deep_tests={gpu: times[gpu] for gpu in map(abbreviated, ctx.inventory) if gpu in times})


def _last_test(ctx: Context, run: RunResult, tested: tuple[str, ...]) -> LastTest:
    """Returns the summary of a run.

    A run is healthy if it meets the rule for release on its GPUs, and every check has done its work.
    """
    verdict, missing = Verdict.UNHEALTHY, ""
    if not run.failure:
        judgement = release.judge(ctx, Proof(gpus=tested), run)
        missing = judgement.missing
        verdict = Verdict.HEALTHY if judgement.conclusive and not missing else Verdict.INCONCLUSIVE
    # The boot test takes the GPUs as they come free, and its runs add up.
    earlier = ctx.spec.boot_test.passed if ctx.spec.boot_test and run.plan.purpose is Purpose.BOOT else ()
    covered = {*tested, *in_inventory(ctx.view, earlier)}
    return LastTest(
        at=ctx.now,
        level=run.plan.level,
        purpose=run.plan.purpose,
        verdict=verdict,
        missing=missing,
        checks=tuple(map(_summary, run.outcomes)),
        untested=tuple(index for index, gpu in enumerate(ctx.inventory) if gpu not in covered),
    )


def _summary(outcome: Outcome) -> CheckSummary:
    said = outcome.result.message if outcome.result and outcome.verdict is not Verdict.HEALTHY else ""
    verdict = (outcome.verdict or Verdict.INCONCLUSIVE) if release.applies(outcome) else None
    return CheckSummary(check=outcome.check, verdict=verdict, message=printable(said, 200))


def _with_new_speeds(ctx: Context, run: RunResult) -> dict[str, PartSpeeds]:
    """Returns the node's speeds with this run's added, and without those of parts that were removed."""
    results = (outcome.result for outcome in run.outcomes if outcome.result)
    readings = [reading for result in results for reading in _readings(ctx, result)]
    adapters = {reading.part for reading in readings if reading.metric is Metric.RDMA}
    present = {
        part: speeds
        for part, speeds in ctx.spec.speeds.items()
        if part in ctx.inventory or (Metric.RDMA in speeds.series and (part in adapters or not adapters))
    }
    return outliers.record(present, readings, partial(ctx.fleet.speeds_of_others, ctx.node.name))


def _readings(ctx: Context, result: CheckResult) -> Iterator[Reading]:
    """Yields the speed of each GPU and adapter that one check has measured."""
    if not (result.speeds and ctx.record):
        return
    gpus = [next((gpu for gpu in ctx.inventory if same_gpu(gpu, named)), "") for named in result.gpus]
    model, driver = ctx.record.inventory.model, ctx.record.driver_version
    if result.check == names.COMPUTE:
        for metric, figures in result.speeds.figures.items():
            for gpu, watts, figure in zip(gpus, result.speeds.watts, figures, strict=False):
                if gpu:
                    yield Reading(gpu, f"{model} {watts}W {driver} {_KERNELS_VERSION}", metric, figure)
    # An adapter looks slow when a distant GPU feeds it, so only a run with all of the GPUs counts.
    if len(gpus) == len(ctx.inventory):
        for adapter in result.speeds.adapters:
            through = tuple(gpus[at] for at in (adapter.gpu, adapter.other_gpu) if at < len(gpus))
            kind = f"{model} {adapter.rate_gbps:g}Gb/s {driver}"
            yield Reading(adapter.name, kind, Metric.RDMA, adapter.busbw, through)
