"""The runs that repeat the checks which failed in users' pods, on a Suspect node.

Such a failure is a *report* until a run confirms it or clears it. A *holder* is a failed pod that still keeps
its GPUs, so that only the node's runner can test them.
"""

from gpugate.api.causes import FailedCheck
from gpugate.api.checks import Level
from gpugate.api.gpunode import Settlement
from gpugate.api.names import State
from gpugate.api.runs import Purpose, RunPlan
from gpugate.api.transitions import Reason
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node import release, reports
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans, suspected_gpu
from monitor.controller.node.diagnostics.result import Diagnostic, RunResult
from monitor.controller.node.effects import Close, Effects, EndRun, Then, UpdateCause
from monitor.controller.node.gpus import free_gpus


def request(ctx: Context) -> Diagnostic | None:
    """Returns the run that repeats a Suspect node's failed checks."""
    if ctx.spec.state is not State.SUSPECT or ctx.problems or ctx.maintenance:
        return None
    holder = _next_holder(ctx)
    to_repeat = [report for report in ctx.incident.reports if not holder or report.pod_uid == holder.uid]
    return Diagnostic(_plan(ctx, to_repeat), ctx.settings.confirm.timeout, holder)


def _next_holder(ctx: Context) -> Pod | None:
    """Returns the holder whose GPUs the next run tests, or None for a test pod on the free GPUs.

    The holders take turns. A test pod gets a turn too if it has anything to test.
    """
    turns: list[Pod | None] = [*reports.holders(ctx)] if ctx.settings.runner.enabled else []
    if not turns or (len(turns) < len(ctx.incident.reports) and free_gpus(ctx.view, ctx.settings)):
        turns.append(None)
    return turns[(ctx.spec.run.number if ctx.spec.run else 0) % len(turns)]


def _plan(ctx: Context, to_repeat: list[FailedCheck]) -> RunPlan:
    """Plans a run for the reports that share one namespace's settings.

    Reports with different settings take turns, so that a report which cannot be settled delays no other.
    """
    last = ctx.spec.run
    turns = list(dict.fromkeys(report.settings_of for report in to_repeat))
    previous = turns.index(last.plan.settings_of) if last and last.plan.settings_of in turns else -1
    settings_of = turns[(previous + 1) % len(turns)]
    checks = plans.in_order(ctx, (report.check for report in to_repeat if report.settings_of == settings_of))
    return RunPlan(
        purpose=Purpose.CONFIRM, level=Level.QUICK, checks=checks, settings_of=settings_of, rdma=True
    )


def judge(ctx: Context, run: RunResult) -> Effects:
    """Clears the reports whose check has passed, and returns the node to service once all have."""
    passed, doubts = release.split_checks(ctx, ctx.incident.reports, run)
    for report in passed:
        yield UpdateCause(report, cleared=ctx.now)
    if refuted := [report for report in passed if not report.explained]:
        yield reports.settle(ctx, dict.fromkeys(refuted, Settlement.REFUTED))
        yield Then(suspected_gpu.look_for_intermittent)
    if len(passed) < len(ctx.incident.reports):
        yield EndRun(doubts[0] if doubts else "")
        return
    checks = ", ".join(dict.fromkeys(report.check for report in passed))
    yield Close(Reason.REFUTED, f"{run.origin.tester} passed {checks} on the same GPUs", passed=True)
