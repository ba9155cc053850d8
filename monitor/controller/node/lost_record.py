"""Rebuilds a node's record, its GpuNode, after the record was deleted or damaged.

An unreadable record is no evidence of health, so a held node stays held.
"""

from gpugate.api import names
from gpugate.api.causes import Cause, FailedCheck, LostRecord
from gpugate.api.incident import Obstacle
from gpugate.api.names import Condition, State
from gpugate.api.transitions import NoteReason, Reason
from monitor.controller.node import causes, failures
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics.result import Origin
from monitor.controller.node.effects import AddCauses, Effects, Hold, Move, Note, Stop, Then
from monitor.controller.node.states import healthy

# The states in which a hold can begin.
_FIRST_STATES = (State.SUSPECT, State.QUARANTINED, State.MAINTENANCE, State.VERIFYING)


def recover(ctx: Context) -> Effects:
    """Writes a new record with all that is still known. The node's next decision starts from that record."""
    damage = ctx.view.damage
    if not (damage or _has_unexplained_hold(ctx) or has_unexplained_failure(ctx)):
        return
    yield Stop()
    problem = damage.problem if damage else "its record was deleted or reset"
    readable = damage.causes if damage else ()
    saved = [cause for cause in readable if cause.is_failure or cause.is_report]
    known = {(cause.signature, cause.named_gpus) for cause in saved if cause.needs_proof}
    saved += [check for check in _evidence(ctx) if (check.signature, check.gpus) not in known]
    lost = LostRecord(message=problem, noticed=ctx.now)
    if ctx.node.held:
        yield AddCauses((*saved, *causes.present(ctx), lost))
        yield Hold()
        yield Then(_keep_hold, problem)
        return
    yield Note(NoteReason.RECORD_REPLACED, f"{problem}, and the node was not held", warning=True)
    permanent: list[Cause] = [cause for cause in saved if cause.needs_proof]
    if permanent or has_unexplained_failure(ctx):
        yield AddCauses((*(permanent or [lost]), *causes.present(ctx)))
        yield Then(healthy.reconcile)


def _has_unexplained_hold(ctx: Context) -> bool:
    """Says whether the Node is held although its record has no incident."""
    node, record = ctx.node, ctx.record
    if ctx.spec.incident or not node.held or ctx.is_being_released:
        return False
    # A new hold is written to the Node before the record. Between the two writes nothing is lost: the record
    # is older than the hold, and the hold's cause is still present.
    older = record is not None and node.held_since is not None and record.created <= node.held_since
    reported = any(pod.failure and pod.uid not in ctx.spec.seen_pods for pod in ctx.view.pods)
    unrecorded = ctx.problems or ctx.maintenance or reported or failures.has_new_failure(ctx)
    just_begun = older and unrecorded and node.labels[names.HELD_LABEL] in _FIRST_STATES
    return not just_begun or bool(_evidence(ctx))


def has_unexplained_failure(ctx: Context) -> bool:
    """Says whether an unheld Node's condition shows a confirmed failure, although its record is new."""
    condition = ctx.node.conditions.get(Condition.PREFLIGHT)
    return bool(condition and condition.status == "True") and not (ctx.spec.history or ctx.node.held)


def _evidence(ctx: Context) -> list[FailedCheck]:
    """Returns the failures that gpugate's test pods still show. Such a pod stays until its incident ends."""
    return [
        failures.confirmed_failure(ctx, pod.failure.check, pod.failure.result, Origin.of(pod), "")
        for pod in ctx.view.check_pods
        if pod.failure and pod.deletion_deadline is None
    ]


def _keep_hold(ctx: Context, problem: str) -> Effects:
    """Moves a held node to Verifying, or to NeedsHuman if it was in that state or may be under repair.

    The node's earlier repairs are no longer known, so gpugate must not risk repeating one.
    """
    state = ctx.node.labels[names.HELD_LABEL]
    repairing = any(work.succeeded is None for work in ctx.view.repairs) or (
        state == State.REPAIRING and ctx.problems
    )
    if state == State.NEEDS_HUMAN or repairing:
        message = f"the hold stays, although {problem}"
        yield Move(State.NEEDS_HUMAN, Reason.RECORD_LOST, message, obstacle=Obstacle.RECORD)
    else:
        yield Move(State.VERIFYING, Reason.RECORD_LOST, f"the hold stays until a test, as {problem}")
