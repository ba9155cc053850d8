"""Sums up one node for the rest of the fleet and for the metrics."""

import sys
from collections.abc import Callable

from gpugate.api.causes import Cause
from gpugate.api.findings import Remedy
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import State
from gpugate.fleet.outliers import medians
from monitor.controller.cache.snapshot import Onset
from monitor.controller.node import causes, domain_faults
from monitor.controller.node.budgets import Budget, claims_of, scope_of
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import boot, idle
from monitor.controller.node.fleet import NodeSummary
from monitor.controller.node.shapes import shape_of


def _is_acknowledged(spec: GpuNodeSpec) -> bool:
    """Says whether nobody need be paged: a person has seen the node, or its maintenance is on course."""
    planned = spec.incident is not None and spec.incident.only_planned
    return spec.ack is not None or (planned and spec.state is not State.NEEDS_HUMAN)


# The gauges `gpugate_node_NAME`, each with its description and a function that says whether it is set.
FLAGS: dict[str, tuple[str, Callable[[GpuNodeSpec], object]]] = {
    "intermittent_gpu": (
        "a GPU fails pods but passes its retests",
        lambda spec: spec.intermittent and not spec.intermittent.logged,
    ),
    "slow": ("a GPU or an adapter is slower than its peers", lambda spec: spec.outliers),
    "probation": (
        "the node is on probation, after a repair or for an unstable NVLink",
        lambda spec: spec.probation_until,
    ),
    "repeat_offender": ("the node is a repeat offender", lambda spec: spec.offender),
    "rma_candidate": ("a GPU meets NVIDIA's criteria for a return", lambda spec: spec.rma),
    "acknowledged": ("a person has seen the node as it is, or it is in maintenance", _is_acknowledged),
}


def summarise(ctx: Context) -> NodeSummary:
    """Returns what the other nodes' decisions and the metrics need to know of this node."""
    spec, last, due = ctx.spec, ctx.spec.last_test, idle.due_at(ctx)
    claims = claims_of(ctx.view, spec, ctx.now)
    # The node's next decision records these, and until then it must not be made to give up its slot.
    if ctx.problems:
        claims = frozenset(claim for claim in claims if claim[0] is not Budget.HELD_ON_REPORTS)
    return NodeSummary(
        claims=claims,
        onsets=_onsets(ctx),
        shared=spec.incident.shared if spec.incident else (),
        settled_reports=spec.settled_reports,
        shape=shape_of(ctx.view),
        speeds=medians(spec.speeds.values()) or None,
        idle_due=due if due <= ctx.now and not idle.is_under_way(ctx) else None,
        boot_test_due=boot.due_at(ctx) <= ctx.now,
        type_id=sys.intern(spec.node_type.id) if spec.node_type else "",
        pending_tests=tuple((spec.node_type, entry) for entry in spec.pending_tests if spec.node_type),
        drained_at=spec.disrupted_at,
        uid=ctx.node.uid,
        pool=scope_of(ctx.node.pool),
        domain=ctx.view.domain,
        state=State.NEEDS_HUMAN if ctx.view.damage else spec.state,
        flags=tuple(name for name, (_, applies) in FLAGS.items() if applies(spec)),
        last_test=(last.at, last.level, last.node_verdict) if last else None,
    )


def _onsets(ctx: Context) -> tuple[Onset, ...]:
    """Returns when each of the node's failures began.

    A failure that needs a repair still counts after it is gone, as a bad driver may break nodes one by one.
    """
    if not ctx.node.managed:
        return ()
    record = ctx.record
    model, driver = (record.inventory.model, record.driver_version) if record else ("", "")
    pool = scope_of(ctx.node.pool)
    onsets = {
        cause.signature: Onset(
            cause.signature, cause.noticed, pool, model, driver, cause.resume_order, listed, ctx.view.domain
        )
        for cause, listed in _counted_failures(ctx)
        if not domain_faults.is_resumed(ctx, cause)
    }
    return tuple((onsets | causes.onsets_without_cause(ctx)).values())


def _counted_failures(ctx: Context) -> list[tuple[Cause, bool]]:
    """Returns the failures that the circuit breaker counts, each with its `Onset.correlated`."""
    failures = [(cause, False) for cause in _recent_failures(ctx) if cause.remedy is not Remedy.WAIT]
    failures += [(policy.cause, policy.may_be_shared) for policy in ctx.problems if policy.cause.is_failure]
    fabric = domain_faults.fabric_fault(ctx, [cause for cause, _ in failures])
    if fabric is None:
        return failures
    is_active = domain_faults.fabric_fault(ctx, [policy.cause for policy in ctx.problems]) is not None
    # Leave out the failures that are attributed to the fabric. They would make a single fault in another
    # domain look widespread.
    others = [
        (cause, listed)
        for cause, listed in failures
        if not domain_faults.is_put_down_to_fabric(ctx.spec.incident, cause)
    ]
    return [*others, (fabric, is_active)]


def _recent_failures(ctx: Context) -> list[Cause]:
    """Returns the failures of closed incidents within `shareWindow`, and all of the open incident."""
    start = ctx.now - ctx.settings.quarantine.correlation.share_window
    past = [
        cause
        for closed in ctx.spec.closed_incidents
        for cause in closed.failures
        if cause.noticed >= start and not closed.puts_down_to_fabric(cause)
    ]
    return past + (ctx.spec.incident.failures if ctx.spec.incident else [])
