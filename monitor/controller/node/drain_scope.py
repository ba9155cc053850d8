"""Decides whether a drain can be confined to the pods on the faulty GPUs, as `drain.scope` allows."""

from collections.abc import Sequence

from gpugate.api import names
from gpugate.api.causes import Cause
from gpugate.api.findings import Remedy
from gpugate.api.names import Mode
from gpugate.config.budgets import Scope
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node.causes.base import Policy
from monitor.controller.node.context import Context
from monitor.controller.node.gpus import devices_of, gpus_named

# Seconds to wait for the agent to report which part is at fault, and which pod has that part. The agent needs
# well under a second.
AGENT_GRACE = 10.0


def _scope(ctx: Context) -> Scope:
    return (ctx.node.pool and ctx.node.pool.drain.scope) or ctx.settings.drain.scope


def is_by_gpu(ctx: Context) -> bool:
    """Says whether the site has asked to spare the pods on other GPUs wherever that is possible."""
    return _scope(ctx) == "gpu"


def known_at(ctx: Context, policy: Policy) -> float:
    """Returns until when a drain waits for the agent's report, or 0 if it need not wait.

    Without the report, the drain would have to take the whole node.
    """
    cause, told = policy.cause, ctx.record is not None and ctx.record.resets_alone is not None
    repair_follows = policy.repair is not None and ctx.mode is Mode.REPAIR
    by_default = _scope(ctx) == "auto" and _is_confined(cause) and not repair_follows
    may_be_confined = cause.is_failure and (is_by_gpu(ctx) or by_default)
    return cause.noticed + AGENT_GRACE if may_be_confined and not (told and cause.is_described) else 0


def may_yet_be_spared(ctx: Context, pod: Pod) -> bool:
    """Says whether a pod is so new that the agent may yet report that the pod has only healthy GPUs."""
    return devices_of(ctx.view, pod) is None and ctx.now < pod.created + AGENT_GRACE


def confined_to(ctx: Context, policies: Sequence[Policy], repair: Remedy | None) -> tuple[str, ...]:
    """Returns the GPUs whose pods must leave. An empty tuple means the whole node.

    A drain of the whole node never narrows again. A confined drain widens to the whole node as soon as
    another GPU is at fault.
    """
    so_far = ctx.incident.drain_gpus  # None before the first drain, and empty for the whole node
    if _scope(ctx) == "node" or so_far == () or (repair and not _spares_the_others(ctx, repair)):
        return ()
    named = [gpus_named(ctx.view, policy.cause) if _is_confined(policy.cause) else () for policy in policies]
    gpus = {gpu for of_one_cause in named for gpu in of_one_cause}
    if not all(named) or (so_far and not gpus <= set(so_far)):
        return ()
    return so_far or tuple(sorted(gpus))


def _is_confined(cause: Cause) -> bool:
    """Says whether a cause concerns only the GPUs that it names, and needs at most a reset."""
    return cause.remedy.rank <= Remedy.RESET.rank and not (cause.concerns_all_gpus or cause.concerns_adapters)


def _spares_the_others(ctx: Context, repair: Remedy) -> bool:
    """Says whether a repair leaves the pods on the other GPUs running.

    A reset stops the device plugin, and with it the MPS daemon that serves the other GPUs' pods.
    """
    return (
        is_by_gpu(ctx)
        and repair is Remedy.RESET
        and bool(ctx.record and ctx.record.resets_alone)
        and any("{gpus}" in word for word in ctx.settings.repair_step(repair, ctx.node.pool).command)
        and ctx.node.labels.get(names.MPS_LABEL) != "true"
    )
