"""Evicts the pods that were bound to a node before its taint, but have not started. This needs no drain."""

from monitor.controller.cache.snapshot import Pod
from monitor.controller.node import drain, drain_scope
from monitor.controller.node.causes.base import Policy
from monitor.controller.node.context import Context
from monitor.controller.node.effects import Effects, WakeAt
from monitor.controller.node.eviction import Circumstances, Evict, Grounds, objection

# A scheduler may learn of the taint this many seconds late. A pod that arrives even later ignores the taint,
# and so would each of its replacements.
_SCHEDULER_LAG = 30.0


def evict_unstarted(ctx: Context) -> Effects:
    """Evicts the pods of a held node that have not started, so that they start on another node.

    A transient fault evicts none, because such a pod may have spent a long time fetching its model.
    """
    is_held = ctx.spec.incident is not None and ctx.spec.incident.held_since is not None
    if not is_held or ctx.frozen or not ctx.settings.quarantine.evict_unstarted:
        return
    policies = [policy for policy in (*ctx.own_problems, *ctx.maintenance) if policy.evicts_unstarted]
    pods = [pod for pod in ctx.view.pods if pod.unstarted and _would_start_elsewhere(ctx, pod)]
    if pods and drain_scope.is_by_gpu(ctx):
        known_at = max((drain_scope.known_at(ctx, policy) for policy in policies), default=0)
        yield WakeAt(known_at, *(pod.created + drain_scope.AGENT_GRACE for pod in pods))
        if ctx.now < known_at:
            return
        pods = _without_spared(ctx, pods)
    for pod in pods:
        yield from _evict(ctx, pod, policies)


def _without_spared(ctx: Context, pods: list[Pod]) -> list[Pod]:
    """Leaves out the pods that have none of the faulty GPUs, or whose GPUs are not known yet."""
    spared = drain.spared(ctx, None)
    return [pod for pod in pods if pod.uid not in spared and not drain_scope.may_yet_be_spared(ctx, pod)]


def _evict(ctx: Context, pod: Pod, policies: list[Policy]) -> Effects:
    """Evicts a pod for the first cause that can harm the pod, unless the eviction policy objects."""
    cause = next((policy.cause for policy in policies if drain.reaches(policy, pod)), None)
    if cause is None:
        return
    why = cause.for_tenants if cause.is_planned else f"the node is faulty: {cause.for_tenants}"
    eviction = Evict(pod, Grounds.UNSTARTED, f"it had not started yet, and {why}", cause.is_planned)
    if not objection(eviction, Circumstances.of(ctx.view, pod, ctx.settings), ctx.settings):
        yield eviction


def _would_start_elsewhere(ctx: Context, pod: Pod) -> bool:
    """Says whether an eviction would help: the pod will not fail by itself, or be put back here."""
    late = pod.created >= (ctx.incident.held_since or 0) + _SCHEDULER_LAG
    found_the_fault = any(check.pod_uid == pod.uid for check in ctx.incident.confirmed)
    fails_by_itself = pod.runs_once and (pod.failure.exit_code != 0 if pod.failure else found_the_fault)
    return not (late or pod.would_return or fails_by_itself)
