"""Decides whether a replica should get traffic. These functions are pure.

A replica is a pod with the label `gpugate.io/serving`. It is "out" while gpugate has set that label to
"false", which takes the pod out of its Service. Its status is the annotation that records why.
"""

from typing import NamedTuple

from gpugate.api.causes import Cause
from gpugate.api.serving import Reason, ServingStatus
from gpugate.hardware.unusable import MAY_BE_SURVIVED, makes_gpu_unusable, needs_program_restart
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node.causes import kind_of
from monitor.controller.node.context import Context
from monitor.controller.node.gpus import gpus_named
from monitor.controller.serving.replica import FALSE, TRUE, Replica


class Plan(NamedTuple):
    status: ServingStatus | None  # None if gpugate has nothing to say about the replica
    fault: Cause | None = None  # what makes its GPU unusable now


def plan_for(ctx: Context, pod: Pod, replica: Replica) -> Plan:
    """Returns the status that a replica should have. `guards.py` may still keep it in its Service."""
    old = replica.status
    is_out = old is not None and old.is_out and replica.label == FALSE
    # Leave the label alone unless it is "true", or is a "false" that gpugate set. The pod's owner has set any
    # other value.
    if not (ctx.may_act and (is_out or replica.label == TRUE)):
        return Plan(None)
    if faults := _faults_of(ctx, pod):
        fault = min(faults, key=lambda cause: (cause.code in MAY_BE_SURVIVED, _onset(ctx, cause), cause.code))
        own = [policy.cause for policy in ctx.own_problems]
        is_widespread = any(cause not in own for cause in faults)
        return Plan(_during_fault(ctx, pod, old, fault, is_out=is_out, is_widespread=is_widespread), fault)
    return Plan(_after_fault(ctx, pod, replica, is_out=is_out))


def _during_fault(
    ctx: Context, pod: Pod, old: ServingStatus | None, fault: Cause, *, is_out: bool, is_widespread: bool
) -> ServingStatus | None:
    """Returns the status of a replica whose GPU is unusable. `is_out` says that gpugate has set "false"."""
    # Someone has set the label back after gpugate took the replica out. That decision outranks gpugate's.
    if old and not is_out and (old.is_out or old.reason is Reason.SET_BY_OWNER):
        return old.replace(reason=Reason.SET_BY_OWNER)
    if is_widespread:
        return _status(ctx, pod, fault, Reason.WIDESPREAD)
    new = _status(ctx, pod, fault, Reason.GPU_UNUSABLE)
    if not (old and is_out):
        return new if _may_take_out(ctx, fault) else old
    if old.reason is Reason.GPU_UNUSABLE and (old.needs_restart or not new.needs_restart):
        return old
    return new.replace(needs_restart=old.needs_restart or new.needs_restart)


def _after_fault(ctx: Context, pod: Pod, replica: Replica, *, is_out: bool) -> ServingStatus | None:
    """Returns the status of a replica none of whose GPUs is known to be unusable now."""
    if (old := replica.status) is None:
        return None
    if _may_still_be_unusable(ctx, pod):
        owner_has_put_it_back = old.is_out and not is_out
        return old.replace(reason=Reason.SET_BY_OWNER) if owner_has_put_it_back else old
    if is_out and _awaits_restart(ctx, replica, old):
        return old.replace(reason=Reason.AWAITS_RESTART)
    return None


def _is_unusable(ctx: Context, cause: Cause) -> bool:
    """Says whether a cause makes a known GPU unusable. A cause that names no GPU takes out no replica."""
    named = cause.is_failure and cause.is_described and gpus_named(ctx.view, cause)
    return bool(named) and makes_gpu_unusable(cause.code, cause.remedy, cause.message)


def _faults_of(ctx: Context, pod: Pod) -> list[Cause]:
    """Returns the faults that are known to make one of the pod's GPUs unusable now."""
    causes = (policy.cause for policy in ctx.observed_problems)
    return [cause for cause in causes if _is_unusable(ctx, cause) and kind_of(cause).touches(cause, pod, ctx)]


def _may_still_be_unusable(ctx: Context, pod: Pod) -> bool:
    """Says whether a fault may still affect the pod: the agent cannot read the GPU, or has yet to name it."""
    causes = (policy.cause for policy in ctx.policies if policy.may_be_present)
    return any(
        (_is_unusable(ctx, cause) or not cause.is_described)
        and kind_of(cause).touches(cause, pod, ctx) is not False
        for cause in causes
    )


def _may_take_out(ctx: Context, fault: Cause) -> bool:
    """Says whether the replica may be taken out for this fault now.

    The node's incident must list the fault first, because only then has the circuit breaker judged whether
    many nodes share it. A pause, someone else's work or a driver upgrade also defers the change.
    """
    recorded = ctx.spec.incident.causes if ctx.spec.incident else ()
    is_recorded = any(cause.signature == fault.signature for cause in recorded)
    return is_recorded and not (ctx.frozen or ctx.node.upgrading)


def _awaits_restart(ctx: Context, replica: Replica, status: ServingStatus) -> bool:
    """Says whether the replica must stay out because its program from before the fault still runs.

    No repair gives such a program its GPU back. The exception is a node that an operator has released by
    force, which declares that the fault was not real.
    """
    last = None if ctx.spec.incident else ctx.spec.last_incident
    forced = last and not last.passed and any(cause.code == status.code for cause in last.causes)
    # A container's start time is in whole seconds, so the fault's time is rounded down.
    return status.needs_restart and not forced and replica.running_since < int(status.since)


def _onset(ctx: Context, fault: Cause) -> float:
    """Returns when the agent first saw a fault, or else when the controller did."""
    onsets = (finding.since for finding in ctx.view.findings if finding.key == fault.identity)
    return next(onsets, fault.noticed)


def _status(ctx: Context, pod: Pod, fault: Cause, reason: Reason) -> ServingStatus:
    needs_restart = needs_program_restart(fault.code, fault.remedy, fault.message)
    return ServingStatus(
        uid=pod.uid, reason=reason, code=fault.code, since=_onset(ctx, fault), needs_restart=needs_restart
    )
