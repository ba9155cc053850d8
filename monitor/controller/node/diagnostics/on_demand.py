"""The runs that `gpugate verify` asks for, and their answers. A node serves its requests one at a time."""

from gpugate.api import names
from gpugate.api.causes import Cause
from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.names import State
from gpugate.api.record import to_datetime
from gpugate.api.request import RequestPhase, RequestProgress
from gpugate.api.runs import LastTest, Purpose, RunPlan
from gpugate.api.speeds import unless_slow
from gpugate.api.transitions import NoteReason
from gpugate.fleet.outliers import awaits_second_look
from gpugate.util.text import printable
from monitor.controller.node import release
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import domain_limit, plans
from monitor.controller.node.diagnostics.result import Diagnostic, RunResult
from monitor.controller.node.effects import Effects, EndRun, Note, Then, Update, UpdateCause, WakeAt
from monitor.controller.node.facts import within
from monitor.controller.node.gpus import free_gpus, has_withdrawn_gpus, why_unavailable

# The states in which gpugate is not testing, draining or repairing the node itself.
_AT_REST = (State.HEALTHY, State.QUARANTINED, State.NEEDS_HUMAN, State.MAINTENANCE)


def _is_at_rest(ctx: Context) -> bool:
    """Says whether the node's state allows a test.

    Deferred does only where gpugate may not act, as in the mode `observe`. There the node is not waiting for
    a hold.
    """
    return ctx.spec.state in _AT_REST or (ctx.spec.state is State.DEFERRED and not ctx.may_act)


def current(ctx: Context) -> RequestProgress | None:
    """Returns the verification whose turn it is."""
    return next((progress for progress in ctx.spec.requests if not progress.status.is_final), None)


def _changed(ctx: Context, new: RequestProgress) -> Update:
    return Update(requests=tuple(new if old.uid == new.uid else old for old in ctx.spec.requests))


def _is_running(ctx: Context, asked: RequestProgress) -> bool:
    return ctx.spec.run_under_way is not None and ctx.spec.run_under_way.plan.request == asked.uid


def _finished_test(ctx: Context, asked: RequestProgress) -> LastTest | None:
    """Returns the request's result. None if there is none yet, or if a slow part must be measured again."""
    test, surveyed = asked.status.test, ctx.spec.run is not None and ctx.spec.run.plan.survey
    passed = test is not None and test.verdict is Verdict.HEALTHY
    again = passed and surveyed and asked.runs == 1 and awaits_second_look(ctx.spec.speeds)
    return None if again or _is_running(ctx, asked) else test


def request(ctx: Context) -> Diagnostic | None:
    """Returns the run for the request whose turn it is. `verification.py` serves a Verifying node."""
    asked, spec = current(ctx), ctx.spec
    leaving = spec.state is State.HEALTHY and spec.incident is not None
    if asked is None or not _is_at_rest(ctx) or leaving or _finished_test(ctx, asked):
        return None
    plan = plans.full_plan(ctx, Purpose.ON_DEMAND, asked.level)
    if asked.peers:
        plan = RunPlan(
            purpose=Purpose.ON_DEMAND,
            level=Level.QUICK,
            checks=(names.NVML, names.NCCL_PEERS),
            rdma=plan.rdma,
            gang=asked.peers.name,
            gang_size=asked.peers.size,
        )
    return Diagnostic(plan.replace(request=asked.uid), ctx.settings.verify.timeout)


def note_test(ctx: Context, run: RunResult) -> Effects:
    """Gives a run's result to the request that asked for the run, and to no other request."""
    if (asked := current(ctx)) and asked.uid == run.plan.request:
        status = asked.status.replace(test=ctx.spec.last_test)
        yield _changed(ctx, asked.replace(runs=asked.runs + 1, status=status))


def judge(ctx: Context, run: RunResult) -> Effects:
    """Clears the failed checks that this run has passed, and ends the run."""
    if ctx.spec.incident:
        for check in release.split_checks(ctx, ctx.incident.clearable, run)[0]:
            yield UpdateCause(check, cleared=ctx.now)
    yield EndRun()


def answer(ctx: Context) -> Effects:
    """Answers the request whose turn it is, as soon as that is possible."""
    if (asked := current(ctx)) is None:
        return
    run, timeout = ctx.spec.run, ctx.settings.verify.timeout
    deadline = asked.since + timeout + ((1 + asked.runs) * plans.longest(ctx, run.plan) if run else 0)
    if ctx.view.domain and not asked.peers:
        deadline += domain_limit.longest_wait(ctx, plans.full_plan(ctx, Purpose.ON_DEMAND, asked.level))
    found = _answer(ctx, asked)
    if found is None and ctx.now >= deadline:
        found = Verdict.INCONCLUSIVE, f"there was no answer {within(timeout)}"
    if found:
        yield from _finish(ctx, asked, *found)
        return
    yield WakeAt(deadline)
    progress = f"waiting for {ctx.spec.waiting_for}" if ctx.spec.waiting_for else "starting"
    if run and _is_running(ctx, asked):
        place = "the node's runner" if run.by_runner else f"gpugate's test pod {run.step}"
        progress = f"running in {place}"
    yield _changed(ctx, asked.replace(status=asked.status.replace(message=progress)))


def _answer(ctx: Context, asked: RequestProgress) -> tuple[Verdict, str] | None:
    """Returns the verdict and its explanation, or None if the request must go on waiting."""
    if why := _why_untestable(ctx) or domain_limit.why_never(ctx):
        return Verdict.INCONCLUSIVE, f"not tested, as {why}"
    if ctx.spec.state is State.DEFERRED and ctx.problems and ctx.may_act:
        return Verdict.UNHEALTHY, str(ctx.problems[0].cause)
    if not _is_at_rest(ctx) or ctx.node.upgrading:
        return None
    if test := _finished_test(ctx, asked):
        return _verdict_of(ctx, test)
    if ctx.recorded.state is State.VERIFYING and ctx.observed_problems:  # the fault has outlasted its repair
        return Verdict.UNHEALTHY, str(ctx.observed_problems[0].cause)
    if not (free_gpus(ctx.view, ctx.settings) or _is_running(ctx, asked)):
        withdrawn = " and offered by the device plugin" if has_withdrawn_gpus(ctx.view) else ""
        return Verdict.INCONCLUSIVE, f"not tested, as no GPU is free{withdrawn}"
    return None


def _why_untestable(ctx: Context) -> str:
    if not ctx.managed:
        return "gpugate does not manage this node"
    if ctx.view.pause:
        return "gpugate is paused"
    return "someone else is working on the node" if ctx.others_work else ""


def _verdict_of(ctx: Context, test: LastTest) -> tuple[Verdict, str]:
    """Returns a request's verdict and message, from the run's result and what else is known of the node."""
    verdict, notes, outliers = test.verdict, _notes_of(test), ctx.spec.outliers
    if verdict is not Verdict.UNHEALTHY and (fault := _unlatched_fault(ctx)):
        verdict, notes = Verdict.UNHEALTHY, [str(fault)]
    if test.untested and verdict is not Verdict.UNHEALTHY:
        verdict = Verdict.INCONCLUSIVE
        notes.append(f"{why_unavailable(ctx.view)}: GPU {', '.join(map(str, test.untested))}")
    if outliers and ctx.settings.tests.hold_slow_nodes and verdict is Verdict.HEALTHY:
        verdict = Verdict.UNHEALTHY
    if outliers:
        notes.append(f"{outliers[0].part} is {outliers[0].message}")
    if ctx.awaits_release and verdict is Verdict.HEALTHY:
        notes.append(f"it stays {'held' if ctx.may_act else 'faulty'} until `gpugate release`")
    return unless_slow(verdict, outliers), "; ".join(filter(None, notes))


def _notes_of(test: LastTest) -> list[str]:
    """Returns the messages that explain a run's verdict."""
    notes = [check.message for check in test.checks if check.verdict is test.verdict and check.message]
    if test.verdict is Verdict.INCONCLUSIVE and not notes:
        return [test.missing]
    return notes


def _unlatched_fault(ctx: Context) -> Cause | None:
    """Returns the worst fault that is present now, and not merely remembered until a reboot or a release."""
    latched = {finding.key for finding in ctx.view.findings if finding.latched}
    causes = (policy.cause for policy in ctx.observed_problems)
    return next((cause for cause in causes if cause.identity not in latched), None)


def _finish(ctx: Context, asked: RequestProgress, verdict: Verdict, note: str) -> Effects:
    """Records a request's final answer, and gives the next request its turn."""
    status = asked.status.replace(
        phase=RequestPhase.DONE,
        verdict=verdict,
        message=printable(note, 400),
        finished_at=to_datetime(ctx.now),
    )
    yield _changed(ctx, asked.replace(status=status))
    if plans.is_under_way(ctx, Purpose.ON_DEMAND):
        yield EndRun()
    message = f"its {asked.level} test is {verdict}" + (f": {note}" if note else "")
    yield Note(NoteReason.TEST_ENDED, message, warning=verdict is Verdict.UNHEALTHY)
    yield Then(_start_next_turn)


def _start_next_turn(ctx: Context) -> Effects:
    if asked := current(ctx):
        yield _changed(ctx, asked.replace(since=ctx.now))
