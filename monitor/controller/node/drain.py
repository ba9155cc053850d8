"""Decides which pods must leave a held node, and when.

A *repair* argument is the repair that follows the drain, or None if no repair follows. A *policy* says what
one cause of the node's incident calls for (see `causes/base.py`).
"""

import math
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from gpugate.api.findings import Remedy
from gpugate.api.incident import Obstacle
from gpugate.api.transitions import NoteReason
from gpugate.config.base import format_duration
from gpugate.config.lifecycle import Drain
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node import domain_faults, drain_scope
from monitor.controller.node.actions import ForceDelete
from monitor.controller.node.causes.base import Policy
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, Note, Then, Update, UpdateIncident, WakeAt
from monitor.controller.node.eviction import Evict, Grounds, StatedBy, stated_policy
from monitor.controller.node.gpus import has_any

# How many times one node is drained before gpugate gives up. A pod that tolerates the taint can come straight
# back, and would be evicted for ever.
MAX_DRAINS = 5


class Overdue(NamedTuple):
    """The time at which a pod will have held up a drain for too long."""

    at: float
    pod: Pod
    message: str


class Delay(StrEnum):
    """Why a drain has not yet got rid of a pod."""

    EVICTION_DUE = "evictionDue"  # gpugate keeps asking for the eviction, so something may be refusing it
    NO_OWNER = "noOwner"  # nothing would create the pod again
    SLURM_JOBS = "slurmJobs"  # the pod is a `slurmd` that runs jobs, or in which Slurm may still start one
    POD_ANNOTATION = "podAnnotation"
    NAMESPACE_ANNOTATION = "namespaceAnnotation"
    SETTING = "setting"  # `drain.policy` is `wait`
    GPUS_UNKNOWN = "gpusUnknown"  # the agent may yet report that the pod has only healthy GPUs
    CAME_LATER = "cameLater"  # the pod came after the drain became overdue, so it needs a new drain
    TERMINATING = "terminating"
    HUNG = "hung"  # the pod has been terminating for too long


_STATED_DELAYS = {
    StatedBy.POD: Delay.POD_ANNOTATION,
    StatedBy.NAMESPACE: Delay.NAMESPACE_ANNOTATION,
    StatedBy.SLURM: Delay.SLURM_JOBS,
}


class Blocker(NamedTuple):
    pod: Pod
    delay: Delay
    until: float | None  # when the pod is evicted or, if it is terminating, counts as hung; None if unknown


def _due_at(ctx: Context, policy: Policy) -> float:
    known_at = drain_scope.known_at(ctx, policy), domain_faults.end_of_wait_for_peers(ctx, policy.cause)
    return max(policy.drain_at, *known_at)


def due_at(ctx: Context, policies: Iterable[Policy] | None = None) -> float:
    """Returns when the first of these causes calls for a drain, or infinity if none does.

    By default, the causes are the node's own problems and its maintenance.
    """
    policies = (*ctx.own_problems, *ctx.maintenance) if policies is None else policies
    return min((_due_at(ctx, policy) for policy in policies), default=math.inf)


def is_due(ctx: Context) -> bool:
    return ctx.now >= due_at(ctx)


def is_needed(ctx: Context, repair: Remedy | None) -> bool:
    """Says whether a drain should start. Every repair begins with a drain, even if the node has no pods."""
    return is_due(ctx) and bool(repair or remaining(ctx, None))


def drained_for(ctx: Context) -> list[Policy]:
    """Returns the causes whose drain is due, or else those with a drain to come, or else all active ones."""
    active = [*ctx.own_problems, *ctx.maintenance]
    due = [policy for policy in active if ctx.now >= _due_at(ctx, policy)]
    return due or [policy for policy in active if policy.drain_at < math.inf] or active


def reaches(policy: Policy, pod: Pod) -> bool:
    """Says whether a cause can harm a pod. A faulty adapter harms only the pods that may use RDMA."""
    return pod.may_use_rdma or not policy.cause.concerns_adapters


def in_the_way(pods: Iterable[Pod], repair: Remedy | None, drain_began: float) -> list[Pod]:
    """Returns the pods that must be gone before this repair.

    With no repair or with a reset, those are only the pods that use GPUs.
    """
    everything = repair not in (None, Remedy.RESET)
    began = int(drain_began)  # the API's times are whole seconds
    return [
        pod
        for pod in pods
        if not pod.finished
        and not pod.daemon_or_mirror
        # An evicted pod that tolerates the taint may come straight back. Chasing it would never end.
        and (pod.uses_gpus or (everything and not (pod.tolerant and pod.created >= began)))
    ]


def _hung_at(pod: Pod, settings: Drain) -> float:
    """Returns when a terminating pod counts as hung. A process in a dead GPU's driver never exits."""
    return math.inf if pod.deletion_deadline is None else pod.deletion_deadline + settings.terminating_timeout


def given_up_at(pod: Pod, settings: Drain, repair: Remedy | None, *, from_outside: bool = False) -> float:
    """Returns when a drain stops waiting for a terminating pod, or infinity if it never does.

    A repair may start despite a hung pod in only two cases: gpugate deletes such pods by force, or the node
    does not answer and is repaired from outside.
    """
    return math.inf if repair and not (settings.force_delete or from_outside) else _hung_at(pod, settings)


def needs_outside_repair(ctx: Context) -> bool:
    return any(policy.needs_outside_repair for policy in ctx.own_problems)


def _given_up_at(ctx: Context, pod: Pod, repair: Remedy | None) -> float:
    return given_up_at(pod, ctx.settings.drain, repair, from_outside=needs_outside_repair(ctx))


def _confined_to(ctx: Context, repair: Remedy | None) -> tuple[str, ...]:
    return drain_scope.confined_to(ctx, drained_for(ctx), repair)


def spared(ctx: Context, repair: Remedy | None) -> frozenset[str]:
    """Returns the uids of the pods that may stay, as they are known to have none of the drained GPUs."""
    gpus = _confined_to(ctx, repair)
    return frozenset(pod.uid for pod in ctx.view.pods if gpus and has_any(ctx.view, pod, gpus) is False)


def _in_scope(ctx: Context, repair: Remedy | None) -> list[Pod]:
    """Returns the pods that this drain applies to."""
    left_alone, policies = spared(ctx, repair), drained_for(ctx)
    # Before the drain has begun, `now + 1` makes every pod count as older than the drain.
    pods = in_the_way(ctx.view.pods, repair, ctx.incident.drain_began or ctx.now + 1)
    pods = [pod for pod in pods if pod.uid not in left_alone]
    if repair or not policies:
        return pods
    return [pod for pod in pods if any(reaches(policy, pod) for policy in policies)]


def remaining(ctx: Context, repair: Remedy | None) -> list[Pod]:
    """Returns the pods that the drain must still get rid of."""
    return [pod for pod in _in_scope(ctx, repair) if ctx.now < _given_up_at(ctx, pod, repair)]


def begin(ctx: Context, repair: Remedy | None) -> Effects:
    """Records the start of a drain, for which the budgets have room."""
    yield UpdateIncident(drain_began=ctx.incident.drain_began or ctx.now)
    yield Update(disrupted_at=ctx.now)
    yield from _note_scope(ctx, repair)


def _note_scope(ctx: Context, repair: Remedy | None) -> Effects:
    """Records which GPUs are drained. An empty `drain_gpus` means the whole node.

    When a drain widens to the whole node it starts again, so that the pods it had spared get their full wait.
    """
    gpus = _confined_to(ctx, repair)
    if ctx.incident.drain_gpus and not gpus:
        yield UpdateIncident(drain_began=ctx.now)
        yield Note(NoteReason.DRAIN_WIDENED, "the drain now takes the whole node", warning=True)
    yield UpdateIncident(drain_gpus=gpus)


def delete_hung_pods(ctx: Context, repair: Remedy | None) -> Effects:
    """Force-deletes the pods that hang in Terminating, if the site allows it.

    Their owners wait for them to go before creating replacements. No pod is force-deleted on a node that does
    not answer: the pod may still be running, and its replacement would run beside it.
    """
    may_force = ctx.settings.drain.force_delete and not ctx.node.platform.silent
    for pod in _in_scope(ctx, repair):
        hung_at = _hung_at(pod, ctx.settings.drain)
        yield WakeAt(hung_at)
        if may_force and ctx.now >= hung_at and not pod.forced:
            yield ForceDelete(pod)


def _why_waited_for(ctx: Context, pod: Pod) -> Delay | None:
    """Says why a drain lets a pod run on for a while. None if it is evicted at once."""
    stated = stated_policy(pod, ctx.view.namespace_policies.get(pod.namespace))
    if stated.policy:
        return None if stated.policy == "evict" else _STATED_DELAYS[stated.by]
    has_nothing_to_lose = pod.failure or (pod.unstarted and not pod.unchecked)
    if not (pod.owner or has_nothing_to_lose):
        return Delay.NO_OWNER
    return None if ctx.settings.drain.policy == "evict" else Delay.SETTING


def _evict_at(ctx: Context, pod: Pod, due: float = 0) -> float:
    """Returns when a drain evicts a pod. `due` is the drain's expected start, if it has not begun.

    No annotation delays an eviction beyond `drain.waitTimeout`, or beyond the start of a maintenance window.
    """
    settings, began = ctx.settings.drain, ctx.incident.drain_began or due or ctx.now
    if ctx.incident.drain_gpus and has_any(ctx.view, pod, ()) is None:
        began = max(began, pod.created + drain_scope.AGENT_GRACE)
    if _why_waited_for(ctx, pod) is None:
        return began
    deadline = stated_policy(pod, ctx.view.namespace_policies.get(pod.namespace)).deadline
    wait = settings.wait_timeout if deadline is None else min(deadline, settings.wait_timeout)
    awaited_since = min([began, *(policy.jobs_awaited_since for policy in ctx.own_problems)])
    return max(began, min([awaited_since + wait, *(policy.evict_by for policy in ctx.maintenance)]))


def blockers(ctx: Context, repair: Remedy | None) -> list[Blocker]:
    """Returns every pod that the drain under way still waits for, with the reason."""
    if not (ctx.spec.is_evicting and is_due(ctx)):
        return []
    return [_blocker(ctx, pod) for pod in remaining(ctx, repair)]


def _blocker(ctx: Context, pod: Pod) -> Blocker:
    """Returns why a drain has not yet got rid of one pod, and when that delay ends."""
    if pod.deletion_deadline is not None:
        hung_at = _hung_at(pod, ctx.settings.drain)
        return Blocker(pod, Delay.HUNG if ctx.now >= hung_at else Delay.TERMINATING, hung_at)
    if ctx.incident.obstacle is Obstacle.DRAIN and pod.created >= ctx.spec.since:
        return Blocker(pod, Delay.CAME_LATER, None)
    if ctx.now >= (evict_at := _evict_at(ctx, pod)):
        return Blocker(pod, Delay.EVICTION_DUE, evict_at)
    return Blocker(pod, _why_waited_for(ctx, pod) or Delay.GPUS_UNKNOWN, evict_at)


def evictions_ahead(ctx: Context, repair: Remedy | None) -> dict[str, float]:
    """Returns, by uid, the earliest time at which each pod of a held node is evicted, if nothing changes."""
    due = due_at(ctx)
    # A program may stop as soon as it is warned of an eviction. So no times are given while the agent's
    # report may still show that a pod can stay.
    if due == math.inf or any(ctx.now < drain_scope.known_at(ctx, policy) for policy in ctx.own_problems):
        return {}
    confined = drain_scope.is_by_gpu(ctx) or _confined_to(ctx, repair)
    pods = (
        pod for pod in _in_scope(ctx, repair) if not (confined and drain_scope.may_yet_be_spared(ctx, pod))
    )
    return {pod.uid: _evict_at(ctx, pod, due) for pod in pods}


def evict_due_pods(ctx: Context, repair: Remedy | None, *, created_before: float = math.inf) -> Effects:
    yield from _note_scope(ctx, repair)
    yield Then(delete_hung_pods, repair)
    yield Then(_evict, repair, created_before)


def _evict(ctx: Context, repair: Remedy | None, created_before: float) -> Effects:
    """Evicts each pod whose wait is over, and wakes the node for the others."""
    cause = next((policy.cause for policy in (*ctx.problems, *ctx.maintenance)), None)
    why = cause.for_tenants if cause else "the node is being repaired"
    for pod in remaining(ctx, repair):
        if pod.deletion_deadline is None and pod.created < created_before:
            due = _evict_at(ctx, pod)
            if ctx.now >= due:
                yield Evict(pod, Grounds.DRAIN, why, planned=bool(cause and cause.is_planned))
            else:
                yield WakeAt(due)


def first_overdue(ctx: Context, repair: Remedy | None) -> Overdue | None:
    """Returns the first pod to become overdue, by refusing eviction or by hanging in the way of a repair."""
    settings, began = ctx.settings.drain, max(ctx.spec.since, ctx.spec.disrupted_at or 0)
    refuses = f"a pod has refused eviction for {format_duration(settings.timeout)}"
    hangs = "a pod does not end, and may still be running; if it is not, delete it by force"
    deadlines = [
        Overdue(max(_evict_at(ctx, pod), began) + settings.timeout, pod, refuses)
        if pod.deletion_deadline is None
        else Overdue(_hung_at(pod, settings), pod, hangs)
        for pod in remaining(ctx, repair)
        if _given_up_at(ctx, pod, repair) == math.inf
    ]
    return min(deadlines, key=lambda overdue: overdue.at, default=None)
