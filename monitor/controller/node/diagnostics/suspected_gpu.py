"""The runs for a GPU that is under suspicion, on a node that stays in service. Only a failure holds the node.

A GPU comes under suspicion in one of two ways:

1. Pods of several namespaces fail on it, although each retest passes. That is no proof, since one tenant can
   forge failures in several namespaces.
2. Its fault was logged before the agent first started, and a reset may have cured it since. The node is then
   scheduled last, until it meets the rule for release or reboots.
"""

from gpugate.api.causes import Fault
from gpugate.api.checks import Level
from gpugate.api.gpunode import IntermittentGpu, Settlement
from gpugate.api.runs import Purpose
from gpugate.api.transitions import NoteReason
from monitor.controller.node import release, reports
from monitor.controller.node.budgets import HOUR
from monitor.controller.node.causes.base import Proof
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans
from monitor.controller.node.diagnostics.result import Diagnostic, RunResult
from monitor.controller.node.effects import Effects, EndRun, Note, Update, WakeAt
from monitor.controller.node.gpus import free_gpus, has_gpu_pods, in_inventory

_MIN_NAMESPACES = 3
_MAX_RUNS = 3  # a run that turns out to have had other GPUs does not count


def look_for_intermittent(ctx: Context) -> Effects:
    """Suspects a GPU on which pods of several namespaces have failed, although it passed each retest."""
    refuted = [report for report in reports.recently_settled(ctx) if report.settlement is Settlement.REFUTED]
    for gpu in ctx.inventory:
        namespaces = {report.namespace for report in refuted if gpu in report.gpus}
        if len(namespaces) >= _MIN_NAMESPACES and ctx.spec.intermittent is None:
            suspicion = IntermittentGpu(uuid=gpu, since=ctx.now, runs_left=_MAX_RUNS)
            yield Update(intermittent=suspicion)
            yield Note(NoteReason.INTERMITTENT_GPU, str(suspicion), warning=True)
            return


def note_earlier_faults(ctx: Context) -> Effects:
    """Suspects a GPU whose fault was logged before the agent first started."""
    spec, findings = ctx.spec, ctx.record.earlier_faults if ctx.record else ()
    if not findings or spec.earlier_faults_of == ctx.boot_id or spec.intermittent or spec.incident:
        return
    faults = [
        Fault(condition=f.condition or "", code=f.code, part=f.part, remedy=f.remedy, since=0)
        for f in findings
    ]
    worst = max(faults, key=lambda fault: fault.remedy.rank)
    on_one_gpu = all(not fault.concerns_all_gpus and fault.part.uuid == worst.part.uuid for fault in faults)
    suspicion = IntermittentGpu(
        uuid=worst.part.uuid or next(iter(ctx.inventory), ""),
        since=ctx.now,
        runs_left=_MAX_RUNS,
        logged=worst.code,
        whole_node=not on_one_gpu,
    )
    yield Update(intermittent=suspicion, earlier_faults_of=ctx.boot_id)
    yield Note(NoteReason.EARLIER_FAULT, str(suspicion), warning=True)


def lapse(ctx: Context) -> Effects:
    """Ends a suspicion from the kernel log at a reboot, and any other suspicion after `confirm.window`."""
    if (suspicion := ctx.spec.intermittent) is None:
        return
    end = suspicion.since + ctx.settings.confirm.window
    has_rebooted = ctx.spec.earlier_faults_of != ctx.boot_id
    has_lapsed = has_rebooted if suspicion.logged else ctx.now >= end
    if has_lapsed:
        yield Update(intermittent=None)
    elif not suspicion.logged:
        yield WakeAt(end)


def _proof(suspicion: IntermittentGpu) -> Proof:
    return Proof(gpus=(suspicion.uuid,), whole_node=suspicion.whole_node)


def request(ctx: Context) -> Diagnostic | WakeAt | None:
    """Returns a deep run on the free GPUs, or else when to try again.

    After a run that missed the suspected GPU, the next run waits for an hour, or until more GPUs are free.
    """
    suspicion = ctx.spec.intermittent
    if suspicion is None or ctx.spec.incident:
        return None
    plan = plans.full_plan(ctx, Purpose.INTERMITTENT, Level.DEEP)
    diagnostic = Diagnostic(plan, ctx.settings.verify.timeout)
    if plans.is_under_way(ctx, Purpose.INTERMITTENT):
        return diagnostic
    free = free_gpus(ctx.view, ctx.settings)
    if not (suspicion.runs_left and free) or (suspicion.whole_node and has_gpu_pods(ctx.view)):
        return None
    if free <= suspicion.free_gpus and ctx.now < suspicion.next_run:
        return WakeAt(suspicion.next_run)
    started = Update(
        intermittent=suspicion.replace(
            runs_left=suspicion.runs_left - 1, free_gpus=free, next_run=ctx.now + HOUR
        )
    )
    return Diagnostic(plan, diagnostic.grace, on_start=(started,))


def note_pass(ctx: Context, run: RunResult) -> Effects:
    """Settles the suspicion if a deep run of any purpose has met the rule for release."""
    suspicion = ctx.spec.intermittent
    if suspicion is None or run.failure or run.plan.level is Level.QUICK or run.plan.settings_of:
        return
    judgement = release.judge(ctx, _proof(suspicion), run)
    if not (judgement.missing or suspicion.passed):
        yield Update(intermittent=None if suspicion.logged else suspicion.replace(runs_left=0, passed=True))
        yield Note(NoteReason.DEEP_RUN_PASSED, f"in a {run.plan.level} run, {suspicion.uuid} {judgement}")


def judge(ctx: Context, run: RunResult) -> Effects:
    """Plans the next try after an inconclusive run. `note_pass` has already handled a run that passed."""
    suspicion = ctx.spec.intermittent
    if suspicion is None or suspicion.passed:
        yield EndRun()
        return
    missing = release.judge(ctx, _proof(suspicion), run).missing
    yield EndRun(missing)
    if run.gpus and suspicion.uuid not in in_inventory(ctx.view, run.gpus):
        yield Update(intermittent=suspicion.replace(runs_left=suspicion.runs_left + 1))
    elif suspicion.runs_left:
        yield Update(intermittent=suspicion.replace(next_run=0))
    else:
        message = f"{suspicion.uuid} could not be tested, and stays under suspicion: {missing}"
        yield Note(NoteReason.TEST_ENDED, message, warning=True)
