"""Limits the tests of nodes in service, so that an NVLink domain stays within `budgets.perDomain`."""

from gpugate.api.runs import Purpose, RunPlan
from gpugate.api.transitions import Wait
from monitor.controller.node.budgets import Budget, Shortage, domain_scope
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics import plans

_RUNS_PER_REQUEST = 2  # a part that is slow is measured a second time


def shortage(ctx: Context, plan: RunPlan) -> Shortage | None:
    """Returns the limit that keeps a run from starting.

    Two kinds of run are exempt. The boot test takes no GPU from any job, and the runs of a gang can only
    start together.
    """
    if plan.purpose is Purpose.BOOT or plan.gang or ctx.spec.incident:
        return None
    return ctx.fleet.budgets.domain_shortage(ctx.view.domain, ctx.node.name)


def why_never(ctx: Context) -> str:
    """Says why it is futile for a run to wait for the limit, or "" if waiting may help.

    Waiting is futile if nodes that are out of service for other reasons than a test fill all of the slots.
    """
    budgets, scope = ctx.fleet.budgets, domain_scope(ctx.view.domain)
    out = budgets.used(Budget.UNAVAILABLE, scope) - budgets.used(Budget.ONLY_TESTED, scope)
    if ctx.spec.wait is not Wait.DOMAIN_BUDGET or out < budgets.domain_limit(ctx.view.domain):
        return ""
    return (
        f"{out} nodes of its NVLink domain are out of service, which is all that budgets.perDomain allows; "
        f"`gpugate hold {ctx.node.name}` takes this node out anyway, and it can then be tested"
    )


def longest_wait(ctx: Context, plan: RunPlan) -> float:
    """Returns how many seconds a run may have to wait while the domain's other nodes are tested in turn."""
    others = ctx.fleet.budgets.used(Budget.NODES, domain_scope(ctx.view.domain), besides=ctx.node.name)
    return 0 if plan.gang else others * _RUNS_PER_REQUEST * plans.longest(ctx, plan)
