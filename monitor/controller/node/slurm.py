"""Passes a hold on to Slurm. Slurm ignores taints, but Slinky drains the Slurm nodes of a cordoned Node."""

from gpugate.kube import slinky
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.context import Context


def needs_cordon(ctx: Context) -> bool:
    """Says whether the node runs `slurmd`, or did earlier in this hold. A drain evicts that pod.

    A tenant can forge the pod's owner, but that only adds a cordon to a node that is held already.
    """
    runs_slurmd = any(pod.slurmd for pod in ctx.view.pods)
    return runs_slurmd or bool(slinky.reason_entries(ctx.node.owned))


def has_anothers_reason(node: Node) -> bool:
    """Says whether the Node has a reason for a cordon that gpugate did not write."""
    present = node.annotations.get(slinky.CORDON_REASON_ANNOTATION)
    return present is not None and slinky.without_own_reason(present) == present


def cordon_reason(ctx: Context) -> str | None:
    """Returns the reason that gpugate's own cordon should have. It follows the worst present cause.

    Slinky leaves a drained Slurm node drained when the reason changes.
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
    """Returns the change that sets gpugate's reason or, with None, takes it away."""
    key = slinky.CORDON_REASON_ANNOTATION
    if reason is not None:
        return {key: reason}
    if slinky.reason_entries(node.owned):
        return {key: slinky.without_own_reason(node.annotations.get(key))}
    return {}
