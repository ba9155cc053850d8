"""Tracks what counts against a node even in service: probation, repeated incidents, and GPUs to return.

A node is on *probation* for a while after a repair or an unstable NVLink, and is then scheduled last. A
*widespread* fault is one that many nodes had at once.
"""

from collections.abc import Callable

from gpugate.api.causes import Cause
from gpugate.api.gpunode import RESUMABLE_FOR, Offender, RmaCandidate
from gpugate.api.incident import Incident
from gpugate.api.transitions import NoteReason
from gpugate.config.base import DAY
from gpugate.fleet.offenders import offences
from gpugate.hardware.codes import RMA_CRITERIA
from monitor.controller.node.breaker import last_resume_time
from monitor.controller.node.causes.fault import active_faults
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Note, Then, Update, UpdateCause, UpdateIncident, WakeAt
from monitor.controller.node.gpus import gpus_named


def update(ctx: Context) -> Effects:
    """Brings the node's probation, its mark as a repeat offender and its RMA candidates up to date."""
    yield from _note_widespread(ctx)
    yield Then(_note_resumed)
    yield Then(_forget_old_incidents)
    yield Then(_note_fault_during_pause)
    yield Then(_update_probation)
    yield Then(_note_unstable_link)
    yield from _update_offender(ctx)
    yield from _update_rma(ctx)


def _edit_closed_incidents(ctx: Context, edit: Callable[[Incident], Incident]) -> Effects:
    if ctx.spec.closed_incidents:
        *earlier, last = map(edit, ctx.spec.closed_incidents)
        yield Update(earlier_incidents=tuple(earlier), last_incident=last)


def _note_widespread(ctx: Context) -> Effects:
    """Marks the causes that many nodes had at once.

    Closed incidents are marked too, as the first node can be back in service before the circuit breaker
    trips.
    """

    def marked(closed: Incident) -> Incident:
        causes = (c.replace(widespread=True) if _has_spread(ctx, c) else c for c in closed.causes)
        return closed.replace(causes=tuple(causes))

    if incident := ctx.spec.incident:
        for cause in incident.failures:
            if any(mark.covers(cause.signature) for mark in incident.shared):
                yield UpdateCause(cause, widespread=True)
    yield from _edit_closed_incidents(ctx, marked)


def _has_spread(ctx: Context, cause: Cause) -> bool:
    recent = ctx.now < cause.noticed + ctx.settings.quarantine.correlation.share_window
    return cause.is_failure and recent and ctx.node.name in ctx.fleet.breaker.trips(cause.signature)


def _note_resumed(ctx: Context) -> Effects:
    """Counts a widespread fault against the node once an operator has run `gpugate resume --fault` for it."""
    if ctx.spec.incident and _has_resumed_fault(ctx, ctx.spec.incident):
        yield UpdateIncident(resumed=True)
    yield from _edit_closed_incidents(
        ctx, lambda closed: closed.replace(resumed=True) if _has_resumed_fault(ctx, closed) else closed
    )


def _has_resumed_fault(ctx: Context, incident: Incident) -> bool:
    return any(
        last_resume_time(ctx.view.resumed, cause.code) not in (0, cause.resume_order)
        for cause in ctx.spec.resumable_failures(incident, ctx.now)
    )


def _forget_old_incidents(ctx: Context) -> Effects:
    """Drops the earlier incidents that the circuit breaker no longer counts, and that nobody can resume."""
    span = max(RESUMABLE_FOR, ctx.settings.quarantine.correlation.share_window)
    kept = []
    for incident in ctx.spec.earlier_incidents:
        end = max((cause.noticed for cause in incident.failures), default=0) + span
        if ctx.now < end:
            kept.append(incident)
            yield WakeAt(end)
    yield Update(earlier_incidents=tuple(kept))


def _note_fault_during_pause(ctx: Context) -> Effects:
    """Remembers when a paused node's fault was first seen, and copies the time to the incident later."""
    incident, since = ctx.spec.incident, ctx.spec.faulty_since
    if incident is None:
        is_faulty = any(policy.cause.is_failure for policy in ctx.problems)
        yield Update(faulty_since=(since or ctx.now) if is_faulty and (since or ctx.paused) else None)
    elif since:
        if incident.failures and since < incident.opened:
            yield UpdateIncident(faulty_since=since)
        yield Update(faulty_since=None)


def _newly_ended(ctx: Context) -> list[Incident]:
    """Returns the incident that this decision has closed, and the closed ones that it has marked resumed."""
    known = {(closed.opened, closed.resumed) for closed in ctx.recorded.closed_incidents}
    return [closed for closed in ctx.spec.closed_incidents if (closed.opened, closed.resumed) not in known]


def _update_probation(ctx: Context) -> Effects:
    """Begins a probation after a repair, and ends one whose time is up."""
    spec, until = ctx.spec, ctx.spec.probation_until
    for ended in _newly_ended(ctx):
        # `release --accept-hardware` forgives an incident, so that no probation follows.
        is_forgiven = spec.forgiven and all(cause.noticed <= spec.forgiven for cause in ended.failures)
        if not is_forgiven and (ended.effective_attempts or _was_repaired_by_hand(ended)):
            until = max(until or 0, (ended.closed or spec.since) + ctx.settings.history.probation)
    yield Update(probation_until=until if until and ctx.now < until else None)
    yield WakeAt(until or 0)


def _was_repaired_by_hand(ended: Incident) -> bool:
    """Says whether a person has repaired the hardware of a closed incident.

    A node that passes its tests after a permanent fault must have been repaired. A failed check can also pass
    by itself, so it counts only if a reboot or a release came first.
    """
    had_permanent_cause = ended.needs_proof or any(check.repaired for check in ended.checks)
    return ended.passed and had_permanent_cause and bool(ended.hardware_failures)


def _note_unstable_link(ctx: Context) -> Effects:
    """Begins a probation when the agent reports an unstable NVLink. Each new report prolongs it."""
    reported, known = ctx.record.unstable_link if ctx.record else None, ctx.spec.unstable_link
    probation = ctx.settings.history.probation
    if reported and reported != known and probation:
        yield Update(unstable_link=reported, probation_until=ctx.now + probation)
        yield WakeAt(ctx.now + probation)
        if not (known and ctx.spec.probation_until):
            follows = "is scheduled last" if ctx.may_act else "would be scheduled last"
            yield Note(NoteReason.UNSTABLE_LINK, f"{reported}, so the node {follows}", warning=True)
    elif not (reported or ctx.spec.probation_until):
        yield Update(unstable_link=None)


def _offender(ctx: Context) -> Offender | None:
    """Returns the node's mark as a repeat offender, if it has had enough recent incidents."""
    settings, was = ctx.settings.history, ctx.spec.offender
    if ctx.view.past is None:
        return was if was and ctx.now < was.until else None
    found = offences(
        (span for span in ctx.view.past if span.began > (ctx.spec.forgiven or 0)), settings, ctx.now
    )
    if not found:
        return None
    why = f"{len(found)} hardware incidents in {settings.offender_window / DAY:g} days"
    if others := sorted({span.node for span in found} - {ctx.node.name}):
        why += f", counting those that its GPUs had in {', '.join(others[:3])}"
    return Offender(until=found[-settings.offender_incidents].began + settings.offender_window, why=why)


def _update_offender(ctx: Context) -> Effects:
    """Records whether the node is a repeat offender, and adds a note to its history when that changes."""
    was, offender = ctx.spec.offender, _offender(ctx)
    yield Update(offender=offender)
    if offender:
        yield WakeAt(offender.until)
    if offender and not was:
        follows = "is scheduled last" if ctx.may_act else "would be scheduled last"
        yield Note(NoteReason.REPEAT_OFFENDER, f"it has had {offender.why}, and {follows}", warning=True)
    elif was and not offender:
        yield Note(NoteReason.OFFENDER_LAPSED, "it is no longer a repeat offender")


def _update_rma(ctx: Context) -> Effects:
    """Lists the GPUs that meet NVIDIA's criteria for a return (an RMA).

    The list needs no history, as the agent finds a GPU's flags again in whichever node has the GPU.
    """
    waived = active_faults(ctx.view, ctx.settings, ctx.now, waived_too=True) if ctx.spec.waivers else ()
    causes = [
        cause for cause in (*(policy.cause for policy in ctx.problems), *waived) if cause.code in RMA_CRITERIA
    ]
    found = {(gpu, RMA_CRITERIA[cause.code]) for cause in causes for gpu in gpus_named(ctx.view, cause)}
    candidates = tuple(RmaCandidate(gpu=gpu, criterion=criterion) for gpu, criterion in sorted(found))
    yield Update(rma=candidates)
    for candidate in candidates:
        if candidate not in ctx.spec.rma:
            message = f"{candidate.gpu} is an RMA candidate: {candidate.criterion}."
            advice = f"`gpugate report {ctx.node.name}` collects the evidence"
            yield Note(NoteReason.RMA_CANDIDATE, f"{message} {advice}", warning=True)
