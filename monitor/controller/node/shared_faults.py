"""Marks those faults of one node for which the circuit breaker has tripped.

A marked fault starts no drain and no repair. A mark is *latched* if its fault needs a repair, and then stays
until an operator runs `gpugate resume --fault`. Any other mark *lapses* once too few nodes have the fault. A
while later, the fault counts as the node's own again.
"""

from gpugate.api.causes import Cause
from gpugate.api.findings import Remedy
from gpugate.api.incident import SharedFault
from gpugate.api.names import Mode
from gpugate.api.transitions import NoteReason
from monitor.controller.node import domain_faults
from monitor.controller.node.breaker import fault_key, in_common, last_resume_time
from monitor.controller.node.budgets import FLEET, scope_of
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Note, UpdateIncident, WakeAt


def update(ctx: Context) -> Effects:
    """Brings `incident.shared` up to date."""
    marks: dict[str, SharedFault] = {}
    for mark in ctx.incident.shared:
        resume = ctx.view.resumed.get(fault_key(mark.code))
        if resume and resume.at != mark.resume_order:
            yield Note(NoteReason.BREAKER_RESUMED, f"{mark.code} was resumed {resume}")
        else:
            marks[mark.signature] = mark
    current = _current_marks(ctx)
    if current and not marks and not any(_is_marked_elsewhere(ctx, signature) for signature in current):
        # One failure of a GPU often has several codes, and one Event is enough for them.
        yield Note(NoteReason.CORRELATED_FAULT, _announcement(ctx, current[max(current)]), warning=True)
    yield from _store(ctx, marks, current)


def _store(ctx: Context, recorded: dict[str, SharedFault], current: dict[str, SharedFault]) -> Effects:
    """Records the current marks, and the earlier marks that are latched or have only just lapsed."""
    kept = []
    for signature, mark in (current | recorded).items():
        if mark.latched or signature in current:
            kept.append(mark if mark.latched else current[signature])
            continue
        # The last nodes to recover from a common cause get one more `window` before the fault counts as their
        # own.
        lapsed = mark.lapsed or ctx.now
        end = lapsed + ctx.settings.quarantine.correlation.window
        yield WakeAt(end)
        if ctx.now < end:
            kept.append(mark.replace(lapsed=lapsed))
    if fabric := next((mark for mark in kept if mark.is_fabric_fault), None):
        kept = [fabric, *(mark for mark in kept if not fabric.covers(mark.signature))]
    yield UpdateIncident(shared=tuple(sorted(kept, key=lambda mark: mark.signature)))


def _current_marks(ctx: Context) -> dict[str, SharedFault]:
    """Returns, by signature, the node's faults for which the circuit breaker is tripped now."""
    # A fault still counts while its condition is Unknown, as when the agent has released the driver.
    causes = [policy.cause for policy in ctx.policies if policy.active or policy.may_be_present]
    failures = [cause for cause in causes if cause.is_failure]
    fabric = domain_faults.fabric_fault(ctx, failures)
    of_fabric = (_mark_for(ctx, fabric) or _mark_for_latecomer(ctx, fabric)) if fabric else None
    others = (cause for cause in failures if not (of_fabric and of_fabric.covers(cause.signature)))
    marks = (of_fabric, *(_mark_for(ctx, cause) for cause in others))
    return {mark.signature: mark for mark in marks if mark}


def _mark_for_latecomer(ctx: Context, fabric: Cause) -> SharedFault | None:
    """Returns the mark for a node that notices its NVLink domain's fault after the other nodes have."""
    breaker = ctx.fleet.breaker
    goes_on = not breaker.marks(fabric.signature).keys().isdisjoint(breaker.trips(fabric.signature))
    return SharedFault(signature=fabric.signature, resume_order=fabric.resume_order) if goes_on else None


def _is_marked_elsewhere(ctx: Context, signature: str) -> bool:
    return any(node != ctx.node.name for node in ctx.fleet.breaker.marks(signature))


def _mark_for(ctx: Context, cause: Cause) -> SharedFault | None:
    """Returns the mark for one failure if the circuit breaker has tripped for it, and else None."""
    breaker, resume = ctx.fleet.breaker, last_resume_time(ctx.view.resumed, cause.code)
    if cause.resume_order != resume:  # an operator has resumed this code since the failure was noticed
        return None
    mark = SharedFault(signature=cause.signature, resume_order=resume)
    # Where nothing would be drained, there is nothing for an operator to resume.
    latches = cause.remedy is not Remedy.WAIT and ctx.managed and ctx.mode.allows(Mode.DRAIN)
    trip = breaker.trips(cause.signature).get(ctx.node.name)
    if trip and trip.by_share:
        return mark.replace(pool=trip.scope, domain=trip.domain, latched=latches)
    if latches:
        # Join a latch that other nodes still have in the fleet, in this node's pool or in its NVLink domain.
        others = breaker.marks(cause.signature).values()
        latched = {(o.pool, o.domain) for o in others if o.latched and o.resume_order == resume}
        for pool, domain in ((FLEET, ""), (scope_of(ctx.node.pool), ""), (FLEET, ctx.view.domain)):
            if (pool, domain) in latched:
                return mark.replace(pool=pool, domain=domain, latched=True)
    return mark if trip else None


def _announcement(ctx: Context, mark: SharedFault) -> str:
    """Returns the message of the Event that tells of a new trip."""
    breaker = ctx.fleet.breaker
    onsets = [breaker.onsets(mark.signature)[node] for node in breaker.trips(mark.signature)]
    if mark.is_fabric_fault:
        return (
            f"{len(onsets)} nodes of the NVLink domain {ctx.view.domain} have NVLink faults at once. They "
            "are not drained or repaired for these faults. Look at the domain's switches and its fabric "
            f"manager; `gpugate resume --fault {mark.code}` resets the circuit breaker."
        )
    return (
        f"{mark.signature} has appeared on {len(onsets)} nodes, which share {in_common(onsets)}. The "
        "circuit breaker stops drains and repairs for this fault. Look for a common cause, such as a driver "
        f"or a switch; `gpugate resume --fault {mark.code}` resets the circuit breaker."
    )
