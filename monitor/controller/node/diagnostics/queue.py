"""A node's queue of diagnostic runs. It starts, follows and ends every run, whatever its purpose.

A *run* is one execution of gpugate's own checks, in a test pod or in the node's runner. A *source* is a
module that asks for runs for one purpose. The first source in `_SOURCES` that asks for a run gets it, and any
other source's run is ended.

A failure in a run becomes a confirmed cause at once (see `failures.py`). The source judges any other result.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpugate.api.runs import Purpose, Run
from gpugate.api.transitions import Wait
from gpugate.checking.request import NodeFacts
from gpugate.util.text import printable
from monitor.controller.node import reports
from monitor.controller.node.actions import RunChecks, StopChecks
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import (
    baseline,
    boot,
    confirm,
    domain_limit,
    idle,
    last_test,
    on_demand,
    plans,
    suspected_gpu,
    verification,
)
from monitor.controller.node.diagnostics.result import Diagnostic, RunResult, pod_of, result_of, retest_of
from monitor.controller.node.effects import (
    Effects,
    EndRun,
    Then,
    Update,
    UpdateRun,
    WaitFor,
    WaitForRoom,
    WakeAt,
)
from monitor.controller.node.gpus import (
    adapters_are_shared,
    are_whole,
    free_gpus,
    free_rdma,
    has_gpu_pods,
    lender,
)

_RUNNER_GRACE = 30.0  # seconds that the runner has to answer, beyond the checks' own timeouts


def _end_run(ctx: Context, result: RunResult) -> Effects:
    yield EndRun()


def _give_up(ctx: Context, doubt: str) -> Effects:
    yield EndRun(doubt)


class _Source(NamedTuple):
    purposes: tuple[Purpose, ...]
    # Returns the run that the source wants now, and keeps returning it while the run is under way. Otherwise
    # it returns when to ask again, or None.
    request: Callable[[Context], Diagnostic | WakeAt | None]
    # Handles the result of a run that found no failure.
    judge: Callable[[Context, RunResult], Effects] = _end_run
    # Ends a run for which the runner has no result. The second argument says why.
    give_up: Callable[[Context, str], Effects] = _give_up


# Highest priority first.
_SOURCES = (
    _Source((Purpose.CONFIRM,), confirm.request, confirm.judge),
    _Source((Purpose.VERIFY, Purpose.NEW_NODE), verification.request, verification.judge),
    _Source((Purpose.ON_DEMAND,), on_demand.request, on_demand.judge),
    _Source((Purpose.INTERMITTENT,), suspected_gpu.request, suspected_gpu.judge),
    _Source((Purpose.BOOT,), boot.request, boot.judge, boot.end_run),
    _Source((Purpose.BASELINE,), baseline.request),
    _Source((Purpose.IDLE,), idle.request),
)


def note_result(ctx: Context) -> Effects:
    """Records the result of a finished run, whatever the run's purpose was."""
    run, result = ctx.spec.run, result_of(ctx)
    if run is None or result is None or run.noted:
        return
    yield UpdateRun(noted=True)
    yield from baseline.note_answers(ctx, result)
    if result.plan.purpose is not Purpose.CONFIRM:
        yield from last_test.note(ctx, result)
        yield from suspected_gpu.note_pass(ctx, result)
        yield Then(on_demand.note_test, result)
        yield Then(boot.note_result, result)


def advance(ctx: Context) -> Effects:
    """Serves the first source that wants a run. If no source wants one, any run under way is ended."""
    sources = _SOURCES if ctx.may_test else ()
    for source in sources:
        wanted = source.request(ctx)
        if isinstance(wanted, Diagnostic):
            yield from _serve(ctx, source, wanted)
            return
        if wanted:
            yield wanted
    if ctx.spec.run_under_way:
        yield EndRun()


def _serve(ctx: Context, source: _Source, wanted: Diagnostic) -> Effects:
    """Starts, follows or judges the run that a source wants."""
    run = ctx.spec.run
    if run and not _is_for(run, source, wanted):
        yield EndRun()
        yield from _start(ctx, wanted, None)
    elif run is None or run.ended is not None:
        yield from _start(ctx, wanted, run)
    elif result := result_of(ctx):
        yield from source.judge(ctx, result)
    elif run.by_runner:
        yield from _follow_runner(ctx, source, run)
    else:
        yield from _follow_pod(ctx, run, wanted)


def _is_for(run: Run, source: _Source, wanted: Diagnostic) -> bool:
    """Says whether a run serves this request. Each `gpugate verify` has runs of its own."""
    same_request = run.plan.purpose is not Purpose.ON_DEMAND or run.plan.request == wanted.plan.request
    return run.plan.purpose in source.purposes and same_request


def _start(ctx: Context, wanted: Diagnostic, previous: Run | None) -> Effects:
    """Records a new run, or what it waits for. The next decision reads the record and creates the pod."""
    holder = wanted.holder
    gpus = max(1, sum(count for _, count in holder.gpus)) if holder else free_gpus(ctx.view, ctx.settings)
    if ctx.spec.incident and reports.stuck_pods(ctx):
        yield WaitFor(Wait.FAILED_POD)
    elif not (gpus or wanted.plan.purpose is Purpose.BOOT):  # for a boot test, the runner finds the GPUs
        yield WaitFor(Wait.FREE_GPU)
    elif previous and ctx.now < (retry_at := _retry_time(ctx, previous, wanted, gpus)):
        yield WaitFor(Wait.NEXT_RUN, previous.doubt, until=retry_at)
    elif shortage := domain_limit.shortage(ctx, wanted.plan):
        yield WaitForRoom(shortage)
    else:
        number = ctx.spec.run.number + 1 if ctx.spec.run else 1
        plan = wanted.plan
        if holder is None and (holder := lender(ctx.view, ctx.settings)):
            plan = plan.replace(by_dra=ctx.view.by_dra)
        step, uid = ctx.step_name("check", number, ctx.now), holder.uid if holder else ""
        yield Update(run=Run(plan=plan, number=number, step=step, gpus=gpus, holder=uid, started=ctx.now))
        yield from wanted.on_start
        if wanted.plan.purpose is Purpose.BOOT:  # no pod is needed, so recording the wait now saves a write
            yield WaitFor(Wait.BOOT_TEST)


def _retry_time(ctx: Context, previous: Run, wanted: Diagnostic, gpus: int) -> float:
    """Returns when an inconclusive run may be repeated. 0 means at once, as when more GPUs are free."""
    if previous.holder:
        more_are_free = all(pod.uid != previous.holder for pod in ctx.view.pods)
    else:
        more_are_free = wanted.holder is None and gpus > previous.gpus
    if more_are_free or not previous.doubt:
        return 0
    return (previous.ended or 0) + ctx.settings.verify.retry_after


def _follow_runner(ctx: Context, source: _Source, run: Run) -> Effects:
    """Waits for the runner's answer, and ends the run if none can come."""
    deadline = run.started + plans.longest(ctx, run.plan) + _RUNNER_GRACE
    holder = next((pod for pod in ctx.view.pods if pod.uid == run.holder and not pod.finished), None)
    if retest := retest_of(ctx, run):
        yield from source.give_up(ctx, printable(retest.doubt, 200))
    elif run.holder and holder is None:
        yield EndRun()
    elif ctx.now >= deadline:
        yield from source.give_up(ctx, plans.NO_RUNNER)
    elif holder:
        yield WaitFor(Wait.RUNNER, f"{holder.namespace}/{holder.name}", until=deadline)
    else:
        yield WaitFor(Wait.BOOT_TEST, until=deadline)


def _follow_pod(ctx: Context, run: Run, wanted: Diagnostic) -> Effects:
    """Creates the run's test pod and waits for it. The run is ended if the pod cannot finish."""
    pod = pod_of(ctx, run)
    scheduled = pod is not None and pod.scheduled
    deadline = run.started + wanted.grace
    if scheduled or not run.plan.gives_way:
        deadline += plans.longest(ctx, run.plan)
    # The test pod asks for its GPUs through DRA, but a device plugin has registered since. So the node does
    # not offer its GPUs through DRA after all.
    claims_in_vain = pod is not None and pod.uses_gpus and not pod.gpus and bool(ctx.node.gpu_resource)
    # A preemptible pod has been preempted if it is terminating, or if it was seen earlier and is now gone.
    if run.plan.gives_way and (pod.deletion_deadline is not None if pod else run.launched):
        yield EndRun("a job has preempted it")
    elif not scheduled and (claims_in_vain or run.gpus > free_gpus(ctx.view, ctx.settings)):
        yield EndRun("its GPUs were taken before it started")
    elif ctx.now >= deadline:
        yield EndRun(f"gpugate's test pod {run.step} did not end in time")
    else:
        yield WaitFor(Wait.CHECK_POD, run.step, until=deadline)
        if pod is None:
            rdma = free_rdma(ctx.view, ctx.settings) if run.plan.rdma else ()
            yield RunChecks(run.step, run.plan, run.gpus, rdma, _node_facts(ctx))
        elif run.plan.gives_way:
            yield UpdateRun(launched=True)


def _node_facts(ctx: Context) -> NodeFacts:
    """Returns what the checks in a test pod need to know of their node."""
    return NodeFacts(
        baselines=tuple(sorted(ctx.baselines)),
        counted_codes=_counted_codes(ctx),
        adapters_shared=adapters_are_shared(ctx.view),
        whole=are_whole(ctx.view),
        empty=not has_gpu_pods(ctx.view),
        has_engine=ctx.record is not None and ctx.record.has_engine,
        engine_ip=ctx.record.engine_ip if ctx.record else "",
    )


def _counted_codes(ctx: Context) -> tuple[str, ...]:
    """Returns the codes of this incident's failures that gpugate's runner or test pod has already counted.

    Each of these failures had a baseline. The test pod that repeats one may have no baseline, because a
    baseline is specific to the runner or a pod, and to the number of GPUs.
    """
    if (incident := ctx.spec.incident) is None:
        return ()
    seen_by_runner = ctx.record.runner.counted_codes if ctx.record and ctx.record.runner else ()
    reported = (report.code for report in incident.reports if report.code in seen_by_runner)
    return tuple(sorted({*reported, *(failed.code for failed in incident.confirmed)}))


def stop_leftover_pods(ctx: Context) -> Effects:
    """Deletes the test pods that no run needs. A pod that confirmed a failure is kept for its log."""
    incident, run = ctx.spec.incident, ctx.spec.run_under_way
    kept = {failed.pod for failed in incident.confirmed} if incident else set()
    for pod in ctx.view.check_pods:
        needed = pod.step in kept or (run is not None and pod.step == run.step)
        if not (needed or pod.deletion_deadline or (ctx.paused and pod.finished)):
            yield StopChecks(pod)
