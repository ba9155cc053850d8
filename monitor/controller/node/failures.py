"""Records the failed checks and faults that need no confirmation.

They come from gpugate's test pod, from the node's runner, or from the history of one of the node's GPUs.
`reports.py` handles the failures in users' pods, which do need confirmation.
"""

from collections.abc import Sequence

from gpugate.api import names
from gpugate.api.causes import Cause, FailedCheck
from gpugate.api.checks import Level
from gpugate.api.findings import Remedy, Verdict
from gpugate.api.names import Mode, State
from gpugate.api.result import CheckResult, abbreviated, same_gpu
from gpugate.api.runner_report import ProvenFailure
from gpugate.api.transitions import Reason
from gpugate.hardware.codes import ENDED_BY_A_PERSON, SLOW_PART
from monitor.controller.history.gpu_faults import permanent_failures
from monitor.controller.node import causes, release, reports
from monitor.controller.node.breaker import last_resume_time
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics.result import Origin, RunResult, result_of
from monitor.controller.node.effects import (
    AddCauses,
    Effects,
    EndRun,
    Stop,
    Then,
    Update,
    UpdateCause,
    UpdateIncident,
)
from monitor.controller.node.states import healthy, moves

_MAX_CONFIRMED = 16  # the runner adds no failure to an incident that has this many active ones
# The states that a node leaves when a failure is confirmed, each with the transition's reason. In any other
# state, the node is already held or deferred for a problem.
_REASONS = {
    State.HEALTHY: Reason.CHECK_CONFIRMED,
    State.SUSPECT: Reason.CHECK_CONFIRMED,
    State.MAINTENANCE: Reason.CHECK_CONFIRMED,
    State.VERIFYING: Reason.VERIFY_FAILED,
}


def confirmed_failure(
    ctx: Context, check: str, result: CheckResult | None, origin: Origin, settings_of: str
) -> FailedCheck:
    """Returns the cause for a check that has failed in gpugate's test pod or runner."""
    failed = reports.failed_check(ctx, check, result, origin, settings_of)
    code, remedy = failed.code or check, failed.remedy  # a custom check may give only an exit status
    # This check has not run on enough real GPUs to be trusted with starting a repair.
    if check == names.COMPUTE:
        remedy = Remedy.NONE
    elif code == names.NOT_IDLE and ctx.mode is not Mode.REPAIR:  # the process may yet end
        remedy = Remedy.WAIT
    return failed.replace(
        confirmed=True,
        code=code,
        remedy=remedy,
        needs_person=check == names.COMPUTE and code in ENDED_BY_A_PERSON,
        resume_order=last_resume_time(ctx.view.resumed, code),
    )


def has_new_failure(ctx: Context) -> bool:
    """Says whether a check of gpugate's has failed on the node's GPUs, and is not yet on record."""
    result = result_of(ctx)
    # The runner's failures do not count on a frozen node. They are recorded only once the freeze ends, so
    # until then no operator could see them.
    return bool(
        (result and result.failure) or _inherited(ctx) or (_new_runner_failures(ctx) and not ctx.frozen)
    )


def _add(ctx: Context, new: Sequence[Cause], replacing: Sequence[Cause] = ()) -> Effects:
    if new:
        yield AddCauses((*causes.present(ctx), *new), tuple(replacing))
        yield UpdateIncident(release_ordered=False)  # an earlier release does not cover these failures
        yield Then(_leave_state)


def _leave_state(ctx: Context) -> Effects:
    """Moves a node on from a state that does not fit its new failure."""
    reason = _REASONS.get(ctx.spec.state)
    if reason and ctx.problems != ctx.observed_problems:  # a check is known to fail
        yield from moves.quarantine(ctx, reason)
    elif ctx.spec.state is State.SUSPECT:
        yield from moves.begin_verifying(ctx, Reason.RETESTING, "one of its GPUs has had a fault")
    elif ctx.spec.state is State.HEALTHY:
        yield from healthy.reconcile(ctx)


def take_from_run(ctx: Context) -> Effects:
    """Records the failure of a run that has ended.

    The new failure replaces the earlier failures that the run repeated on the same GPUs.
    """
    run = result_of(ctx)
    if run is None or (new := _failure_of(ctx, run)) is None:
        return
    open_checks = [*ctx.incident.confirmed, *ctx.incident.reports] if ctx.spec.incident else []
    repeated = [old for old in open_checks if _repeats(ctx, old, new, run)]
    for old in repeated:
        if old.confirmed and old.code == new.code:
            new = new.replace(since=old.since, noticed=old.noticed, resume_order=old.resume_order)
    covered = [old for old in repeated if _is_covered(old, new)]
    # A check stops at its first fault, so it may have said nothing about the other GPUs or the adapters. The
    # earlier failures on those parts stay open, and a later run must clear them.
    for old in repeated:
        if old not in covered:
            yield UpdateCause(old, repaired=old.confirmed and not old.needs_person)
    yield EndRun()
    yield Stop()
    yield from _add(ctx, [new], covered)


def _failure_of(ctx: Context, run: RunResult) -> FailedCheck | None:
    """Returns the failure that a run has found. A slow part counts as one if the site holds slow nodes."""
    outliers = ctx.spec.outliers
    if run.failure:
        check, result = run.failure.check, run.failure.result
    elif outliers and ctx.settings.tests.hold_slow_nodes and run.plan.survey:
        check = names.COMPUTE
        result = CheckResult(
            check=check,
            verdict=Verdict.UNHEALTHY,
            code=SLOW_PART,
            message=f"{outliers[0].part} is {outliers[0].message}",
            failed=tuple(
                dict.fromkeys(outlier.part for outlier in outliers if outlier.part in ctx.inventory)
            ),
        )
    else:
        return None
    failed = confirmed_failure(ctx, check, result, run.origin, run.plan.settings_of)
    return failed.replace(level=Level.BURN_IN) if run.plan.level is Level.BURN_IN else failed


def _repeats(ctx: Context, old: FailedCheck, new: FailedCheck, run: RunResult) -> bool:
    """Says whether the run that found `new` repeated the check of `old`, and had all of the GPUs of `old`."""
    failure = run.failure
    missed = (
        failure and failure.result and failure.result.gpus and release.not_covered(ctx, old.gpus, failure)
    )
    return old.check == new.check and release.was_repeated(ctx, old, run) and not missed


def _is_covered(old: FailedCheck, new: FailedCheck) -> bool:
    """Says whether the pass that clears the new failure is bound to clear the old one as well."""
    if old.needs_person and not new.needs_person:
        return False
    on_its_gpus = all(any(same_gpu(gpu, other) for other in new.gpus) for gpu in old.gpus)
    return on_its_gpus and (new.rdma or not old.rdma)


def _published_by_runner(ctx: Context) -> tuple[ProvenFailure, ...]:
    return ctx.record.runner.failures if ctx.record and ctx.record.runner else ()


def _new_runner_failures(ctx: Context) -> list[ProvenFailure]:
    """Returns the failures that the runner has published, and that the controller has not yet dealt with."""
    return [failure for failure in _published_by_runner(ctx) if failure.id not in ctx.spec.seen_failures]


def take_from_runner(ctx: Context) -> Effects:
    """Records the checks that failed in the node's runner in a way that no tenant could have influenced."""
    if not (unseen := _new_runner_failures(ctx)):
        return
    yield Update(seen_failures=tuple(failure.id for failure in _published_by_runner(ctx)))
    # Where gpugate only observes, the failure is not recorded as confirmed. The pod's own report shows it,
    # and that report ends when the pod goes.
    if not ctx.may_act or ctx.node.upgrading:
        return
    incident = ctx.spec.incident
    known, open_reports = (incident.confirmed, incident.reports) if incident else ([], [])
    active = {_test_of(check) for check in known if check.is_active}
    found = (_from_runner(ctx, failure) for failure in unseen if failure.boot_id == ctx.boot_id)
    distinct = {_test_of(check): check for check in found if _test_of(check) not in active}
    new = list(distinct.values())[: max(0, _MAX_CONFIRMED - len(active))]
    # The pod's own report of the same failure may have come first.
    confirmed = {(check.pod_uid, check.check) for check in new}
    superseded = [report for report in open_reports if (report.pod_uid, report.check) in confirmed]
    yield from _add(ctx, new, superseded)


def _test_of(failed: FailedCheck) -> tuple[object, ...]:
    return failed.check, failed.code, failed.gpus, failed.settings_of


def _from_runner(ctx: Context, failure: ProvenFailure) -> FailedCheck:
    origin = Origin(failure.namespace, failure.pod, failure.pod_uid, failure.pod_uid, by_runner=True)
    settings_of = reports.settings_of(ctx, failure.namespace)
    return confirmed_failure(ctx, failure.result.check, failure.result, origin, settings_of)


def _inherited(ctx: Context) -> list[Cause]:
    """Returns the unresolved failures in the histories of the node's GPUs that this record does not know."""
    known = _failed_gpus(ctx)
    unresolved = (ctx.view.unresolved or {}).items()
    return [
        causes.kind_of(cause).inherit(cause) for gpu, cause in unresolved if abbreviated(gpu) not in known
    ]


def take_inherited(ctx: Context) -> Effects:
    """Records the permanent failures that the node's GPUs have had under an earlier record, or elsewhere."""
    yield from _add(ctx, _inherited(ctx))


def _failed_gpus(ctx: Context) -> tuple[str, ...]:
    known, incident = ctx.spec.failed_gpus, ctx.spec.incident
    failed = (gpu for gpu in ctx.inventory if abbreviated(gpu) in known or permanent_failures(gpu, incident))
    return tuple(map(abbreviated, failed))


def remember_gpus(ctx: Context) -> Effects:
    """Notes which GPUs have had a permanent failure in this record.

    For those GPUs the record is authoritative, so no failure is inherited from their history.
    """
    if ctx.inventory:
        yield Update(failed_gpus=_failed_gpus(ctx))
