"""Passes a hold on to Slurm, by a cordon with a reason.

Slurm ignores taints. But Slinky, which runs Slurm on Kubernetes, drains the Slurm nodes of a cordoned Node.
"""

from gpugate.kube import slinky
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.context import Context


def needs_cordon(ctx: Context) -> bool:
    """Says whether the node runs `slurmd`, or did so earlier in this hold, before a drain evicted the pod.

    A tenant can make a pod look like `slurmd`, but that only adds a cordon to a node that is already held.
    """
    runs_slurmd = any(pod.slurmd for pod in ctx.view.pods)
    return runs_slurmd or bool(slinky.reason_entries(ctx.node.owned))


def has_anothers_reason(node: Node) -> bool:
    """Says whether someone other than gpugate has written the reason for the Node's cordon."""
    present = node.annotations.get(slinky.CORDON_REASON_ANNOTATION)
    return present is not None and slinky.without_own_reason(present) == present


def cordon_reason(ctx: Context) -> str | None:
    """Returns the reason that gpugate's cordon should have, or None if Slurm needs no reason.

    The reason follows the worst present cause. Changing it is safe, as Slinky leaves a drained Slurm node
    drained.
    """
    present, owned = ctx.node.annotations.get(slinky.CORDON_REASON_ANNOTATION), ctx.node.owned
    policies = (*ctx.problems, *ctx.maintenance)
    if present is not None and slinky.reason_entries(owned):
        is_own = slinky.entry_for(present) in owned
        if not (is_own and policies):
            return present
    if not needs_cordon(ctx):
        return None
    # Every user of Slurm can read the reason, with `sinfo -R`.
    causes = (policy.cause.for_tenants for policy in policies)
    return slinky.own_reason(next(causes, "the node is out of service until it has passed a test"), present)


def reason_annotation(node: Node, reason: str | None) -> dict[str, str | None]:
    """Returns the change of annotations that sets gpugate's reason. A reason of None removes it."""
    key = slinky.CORDON_REASON_ANNOTATION
    if reason is not None:
        return {key: reason}
    if slinky.reason_entries(node.owned):
        return {key: slinky.without_own_reason(node.annotations.get(key))}
    return {}
