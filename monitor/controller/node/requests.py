"""Carries out GpuRequests, oldest first.

A GpuRequest is how an operator asks for a release, a test or an acknowledgement. The answer is recorded in
the GpuNode first, and is then copied into the request's status.
"""

from gpugate.api.gpunode import Ack, Waiver
from gpugate.api.maintenance import Window
from gpugate.api.names import State
from gpugate.api.operator_action import OperatorAction, signed
from gpugate.api.record import to_datetime
from gpugate.api.request import RequestAction, RequestPhase, RequestProgress, RequestStatus
from gpugate.api.transitions import NoteReason, Reason
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Request
from monitor.controller.node import (
    acknowledgements,
    attempts,
    causes,
    failures,
    release,
    seen,
    windows,
)
from monitor.controller.node.actions import SetRequestStatus
from monitor.controller.node.attention import attention_of, worsenings
from monitor.controller.node.causes.fault import raised_conditions
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Close, Effects, Note, Stop, Then, Update, UpdateIncident, WakeAt
from monitor.controller.node.gpus import free_gpus
from monitor.controller.node.states import moves

_MAX_VERIFICATIONS = 16  # further requests for a test stay Pending until there is room in the record
# The watch on GpuMaintenances may be this many seconds behind the watch on GpuRequests.
_WATCH_LAG = 10.0


def take(ctx: Context) -> Effects:
    """Carries out the oldest request that is new."""
    if not ctx.view.requests or ctx.view.retiring:
        return
    taken = {progress.uid for progress in ctx.spec.requests}
    for request in sorted(ctx.view.requests, key=lambda request: (request.created, request.name)):
        action = request.spec.action
        is_full = action is RequestAction.VERIFY and len(taken) >= _MAX_VERIFICATIONS
        if request.status.is_final or request.uid in taken or is_full:
            continue
        if _unknown_maintenance(ctx, request) and ctx.now < request.created + _WATCH_LAG:
            yield WakeAt(request.created + _WATCH_LAG)
            return
        yield Stop()
        yield from _HANDLERS[action](ctx, request)
        return


def _unknown_maintenance(ctx: Context, request: Request) -> set[str]:
    """Returns the manual holds and maintenance windows that a request names but the node does not have."""
    known = {window.source for window in ctx.spec.maintenance}
    known.update(m.name for m in ctx.view.maintenances if not m.awaits_turn)
    return set(request.spec.maintenance) - known


def _signature(request: Request) -> str:
    """Returns who made the request and why, in words for a message."""
    return printable(signed(request.spec.requested_by, request.spec.reason), 300)


def _record(ctx: Context, request: Request, status: RequestStatus) -> Update:
    spec = request.spec
    progress = RequestProgress(
        uid=request.uid, name=request.name, since=ctx.now, status=status, level=spec.level, peers=spec.peers
    )
    return Update(requests=(*ctx.spec.requests, progress))


def final_status(phase: RequestPhase, message: str, now: float, ended: tuple[str, ...] = ()) -> RequestStatus:
    return RequestStatus(
        phase=phase, message=printable(message, 400), finished_at=to_datetime(now), ended=ended
    )


def _why_outdated(ctx: Context, request: Request) -> str:
    """Says what has happened to the node that the request's author cannot have seen. Else empty."""
    if why := seen.why_outdated(request.spec, ctx.view, ctx.settings):
        return why
    last = ctx.spec.last_incident
    if ctx.spec.incident is None and last and last.failures and ctx.spec.since > request.created + 1:
        return f"the node has had the incident {last.id} since"
    return "one of gpugate's own checks has just failed" if failures.has_new_failure(ctx) else ""


def why_not_releasable(ctx: Context) -> str:
    """Says why any release of the node would be refused, or "". `gpugate release --dry-run` uses this too."""
    if attempts.has_deleted_node(ctx):
        return "gpugate has deleted the Node, and its machine goes away in any case"
    if ctx.node.held and (by_hand := attempts.why_not_withdrawable(ctx)):
        return f"a request for a repair is still on the Node: {by_hand}"
    return ""


def _release(ctx: Context, request: Request) -> Effects:
    """Carries out `gpugate release`, or refuses it."""
    if why := why_not_releasable(ctx) or _why_outdated(ctx, request):
        yield _record(ctx, request, final_status(RequestPhase.REFUSED, why, ctx.now))
        yield Note(
            NoteReason.RELEASE_REFUSED,
            f"the release {_signature(request)} is refused, as {why}",
            warning=True,
        )
        return
    ended = windows.ended_by(ctx, request)
    yield from windows.end(ctx, ended, _signature(request))
    if request.spec.accept_hardware:
        yield Update(speeds={}, outliers=(), probation_until=None, forgiven=ctx.now)
    if ctx.spec.incident:
        yield Then(_end_incident, request)
    yield Then(_answer_release, request, ended)


def _end_incident(ctx: Context, request: Request) -> Effects:
    """Ends the incident at once if the release is forced, and otherwise has the node verified."""
    force, accept = request.spec.force, request.spec.accept_hardware
    if ctx.maintenance and ctx.incident.only_planned and not ctx.problems:
        return
    yield Update(
        acknowledged=acknowledgements.after_release(ctx.view, request.spec, force=force, accept=accept)
    )
    if not force:
        yield from _have_verified(ctx, request)
        return
    raised = raised_conditions(ctx.view, ctx.settings).items()
    recorded = {cause.identity for cause in ctx.incident.causes}
    shown = (policy.cause for policy in ctx.observed_problems if policy.cause.identity in recorded)
    waived = (cause.identity for cause in shown if not causes.kind_of(cause).has_own_waivers)
    yield Update(
        waived_causes=(*ctx.spec.waived_causes, *waived),
        waivers=tuple(Waiver(condition=name, since=condition.since) for name, condition in raised),
        admit=ctx.node.unverified,
    )
    yield Close(Reason.RELEASED, f"released {_signature(request)}")


def _have_verified(ctx: Context, request: Request) -> Effects:
    """Has a released node verified. A node that is not held only has its latched faults cleared."""
    yield UpdateIncident(release_ordered=True)
    if ctx.spec.state is State.DEFERRED:
        yield from moves.mark_repaired(ctx.incident.confirmed)
        yield Note(NoteReason.LATCHES_CLEARED, f"its latched faults were cleared {_signature(request)}")
        return
    if ctx.spec.state is State.REPAIRING:
        yield attempts.call_off(ctx)
    message = (
        f"to be released once it passes any checks that are due, {_signature(request)}{_skipped_wait(ctx)}"
    )
    yield Then(moves.begin_verifying, Reason.RELEASE_REQUESTED, message, repaired=True)


def _skipped_wait(ctx: Context) -> str:
    skipped = release.skipped_by_release(ctx.recorded, ctx.now)
    return f"; the release skips {skipped}" if skipped else ""


def _answer_release(ctx: Context, request: Request, ended: list[Window]) -> Effects:
    """Records the answer to a release, which says what has become of the node."""
    if ctx.maintenance:
        window = next(window for window in ctx.spec.maintenance if window.near)
        message = f"it stays out of service for {window.source}: {window}"
    elif ctx.spec.state is State.VERIFYING and ctx.frozen:
        until = (
            f"the pause is ended with `{ctx.resume_command}`" if ctx.paused else "the work on it has ended"
        )
        message = f"it stays held, and is verified only after {until}"
    elif ctx.spec.state is State.VERIFYING:
        message = f"it is being verified, and returns to service if it passes{_skipped_wait(ctx)}"
    elif ctx.spec.state is State.DEFERRED:
        message = "it is not held, and its latched faults are cleared"
    elif ctx.problems:
        message = f"it stays out of service for a fault that was not waived: {ctx.problems[0].cause}"
    else:
        message = "it is released" if ctx.recorded.incident else "it is not held"
    if unknown := _unknown_maintenance(ctx, request):
        message += f"; the node has no hold or maintenance window named {min(unknown)}"
    descriptions = tuple(printable(f"{window.source} for {ctx.node.name}: {window}", 400) for window in ended)
    yield _record(ctx, request, final_status(RequestPhase.DONE, message, ctx.now, descriptions))


def _verify(ctx: Context, request: Request) -> Effects:
    """Queues a test. On a node in NeedsHuman, a pass can also return the node to service."""
    spec = request.spec
    yield _record(ctx, request, RequestStatus(phase=RequestPhase.RUNNING, message="waiting for its turn"))
    yield Note(NoteReason.TEST_REQUESTED, f"a {spec.level} test was requested {_signature(request)}")
    testable = ctx.may_act and not ctx.frozen and free_gpus(ctx.view, ctx.settings)
    may_release = not (ctx.awaits_release or ctx.maintenance or spec.peers or _why_outdated(ctx, request))
    if ctx.spec.state is State.NEEDS_HUMAN and testable and may_release:
        yield Update(acknowledged=acknowledgements.after_release(ctx.view, spec, force=False, accept=False))
        yield from _have_verified(ctx, request)


def _acknowledge(ctx: Context, request: Request) -> Effects:
    """Carries out `gpugate ack`, which silences the pages for what is wrong with the node now."""
    if why := _why_outdated(ctx, request):
        yield _record(ctx, request, final_status(RequestPhase.REFUSED, why, ctx.now))
        return
    by, reason = printable(request.spec.requested_by or "unknown"), printable(request.spec.reason)
    action = OperatorAction(at=ctx.now, by=by, reason=reason)
    troubles = _state_and_problems(ctx)
    if _has_needed_human(ctx) and State.NEEDS_HUMAN not in troubles:
        troubles += (State.NEEDS_HUMAN,)
    yield Update(ack=Ack(order=action, of=troubles, faults=_worsenings(ctx)))
    yield Note(NoteReason.ACKNOWLEDGED, f"acknowledged {_signature(request)}")
    yield _record(ctx, request, final_status(RequestPhase.DONE, "it is acknowledged", ctx.now))


_HANDLERS = {
    RequestAction.RELEASE: _release,
    RequestAction.VERIFY: _verify,
    RequestAction.ACKNOWLEDGE: _acknowledge,
}


def _state_and_problems(ctx: Context) -> tuple[str, ...]:
    """Returns the node's state, then its problems' signatures and the parts that have their own alerts."""
    problems = {policy.cause.signature for policy in ctx.problems}
    return (ctx.spec.state, *sorted(problems | ctx.spec.marked_parts))


def _worsenings(ctx: Context) -> tuple[str, ...]:
    return tuple(cause.identity for cause in worsenings(ctx.incident)) if ctx.spec.incident else ()


def _has_needed_human(ctx: Context) -> bool:
    """Says whether the open incident would page someone if it were not acknowledged."""
    attention = attention_of(ctx.spec.replace(ack=None))
    return attention is not None and attention.needs_human


def _still_applies(ctx: Context, ack: Ack) -> bool:
    """Says whether an acknowledgement still covers all that is wrong with the node.

    An acknowledgement of an incident outlasts an operator's own tests, holds, drains and releases.
    """
    incident = ctx.spec.incident
    if ack.faults is None:
        return ack.of == _state_and_problems(ctx)
    if not set(_worsenings(ctx)) <= set(ack.faults):
        return False
    if incident and incident.opened <= ack.order.at:
        newly_needs_human = State.NEEDS_HUMAN not in ack.of and _has_needed_human(ctx)
        return not newly_needs_human and ctx.spec.marked_parts <= set(ack.of)
    return ack.of == _state_and_problems(ctx)


def expire_acknowledgement(ctx: Context) -> Effects:
    """Ends an acknowledgement once it no longer covers what is wrong with the node."""
    if ctx.spec.ack and (ctx.view.retiring or not _still_applies(ctx, ctx.spec.ack)):
        yield Update(ack=None)


def expire_waivers(ctx: Context) -> Effects:
    """Forgets a waived cause once it has gone, so that it counts if it returns."""
    if ctx.spec.waived_causes:
        observed = {cause.identity for cause in causes.observed(ctx)}
        yield Update(waived_causes=tuple(name for name in ctx.spec.waived_causes if name in observed))


def publish(ctx: Context) -> Effects:
    """Copies each answer into its GpuRequest, and forgets the requests that are finished or deleted."""
    unanswered = {request.uid: request for request in ctx.view.requests if not request.status.is_final}
    kept = tuple(progress for progress in ctx.spec.requests if progress.uid in unanswered)
    yield Update(requests=kept)
    for progress in kept:
        if progress.status != unanswered[progress.uid].status:
            yield SetRequestStatus(progress.name, progress.uid, progress.status)
