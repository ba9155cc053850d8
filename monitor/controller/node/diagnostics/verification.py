"""The runs that a Verifying node must pass before it returns to service."""

from gpugate.api.names import State
from gpugate.api.runs import Purpose, RunPlan
from gpugate.fleet.outliers import awaits_second_look
from monitor.controller.node import release
from monitor.controller.node.causes.base import Proof
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import on_demand, plans
from monitor.controller.node.diagnostics.result import Diagnostic, RunResult
from monitor.controller.node.effects import Effects, EndRun, Then, UpdateCause
from monitor.controller.node.states import verifying


def request(ctx: Context) -> Diagnostic | None:
    """Returns the run that the node's causes call for, once it has stayed healthy for long enough."""
    if ctx.spec.state is not State.VERIFYING or (ctx.maintenance and not ctx.problems):
        return None
    proof = release.required_proof(ctx) if ctx.now >= release.testable_at(ctx) else None
    return Diagnostic(_plan(ctx, proof), ctx.settings.verify.timeout) if proof else None


def _plan(ctx: Context, proof: Proof) -> RunPlan:
    """Plans the verification run, which also answers the current `gpugate verify` request.

    A check that failed with a namespace's own settings is repeated with those settings, in a separate run
    that comes first.
    """
    incident, tests, asked = ctx.incident, ctx.settings.tests, on_demand.current(ctx)
    asked = None if asked and asked.peers else asked
    settings_of = max((failed.settings_of for failed in incident.clearable), default="")
    failed = [check for check in (*incident.clearable, *incident.reports) if check.settings_of == settings_of]
    levels = [proof.level, *(check.level for check in failed if check.level)]
    if asked:
        levels.append(asked.level)
    if ctx.node.unverified:
        levels.append(tests.new_nodes)
    repeated = {check.check for check in failed}
    is_new = incident.held_since is None
    plan = plans.full_plan(
        ctx,
        Purpose.NEW_NODE if is_new else Purpose.VERIFY,
        max(levels, key=lambda level: level.rank),
        compute=tests.compute or asked is not None or not is_new,
    )
    plan = plan.replace(rdma=plan.rdma or any(check.rdma for check in failed))
    if settings_of:
        return plan.replace(checks=plans.in_order(ctx, repeated), settings_of=settings_of, survey=False)
    return plan.replace(
        checks=plans.in_order(ctx, {*plan.checks, *repeated}), request=asked.uid if asked else ""
    )


def judge(ctx: Context, run: RunResult) -> Effects:
    """Clears the failed checks that have passed, and ends the verification if nothing is missing."""
    incident = ctx.incident
    cleared, doubts = release.split_checks(ctx, incident.clearable, run)
    for check in (*cleared, *release.split_checks(ctx, incident.reports, run)[0]):
        yield UpdateCause(check, cleared=ctx.now)
    if run.plan.settings_of:
        yield EndRun(doubts[0] if doubts else "")
        return
    judgement = release.judge(ctx, release.required_proof(ctx) or Proof(), run)
    if judgement.missing or doubts:
        yield EndRun(judgement.missing or doubts[0])
    elif len(cleared) < len(incident.clearable) or _needs_second_look(ctx, run):
        yield EndRun()
    else:
        yield Then(verifying.finish, f"{run.origin.tester} {judgement}", passed=True)


def _needs_second_look(ctx: Context, run: RunResult) -> bool:
    """Says whether a part was slow for the first time, and must be measured again.

    In a new node's test, or at a site that holds slow nodes, one slow measurement is not enough to decide.
    """
    strict = ctx.settings.tests.hold_slow_nodes or run.plan.purpose is Purpose.NEW_NODE
    first = ctx.spec.run is not None and ctx.spec.run.number == 1
    return strict and first and run.plan.survey and awaits_second_look(ctx.spec.speeds)
