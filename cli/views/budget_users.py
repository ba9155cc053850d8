"""Names the nodes that use up a budget for which another node waits. `status` and `why` show them.

A budget limits how many nodes may be held or disrupted at once, and each such node uses one of its slots. The
controller does not record these names, because each change would then cost a write for every node that waits.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from cli.views.fleet import FleetNode, read_once, sources
from cli.views.terminal import describe_future_time, some
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.transitions import Wait
from gpugate.config.root import Settings
from gpugate.kube.client import Api
from monitor.controller.node.budgets import FLEET, HOUR, Budget, Claim, claims_of

_BUDGETS = {
    Wait.DISRUPTED_BUDGET: Budget.DISRUPTED,
    Wait.HOURLY_BUDGET: Budget.DISRUPTED_PER_HOUR,
    Wait.HELD_BUDGET: Budget.HELD,
    Wait.POOL_HELD_BUDGET: Budget.HELD,
}


def budget_users(fleet: Sequence[FleetNode], now: float) -> dict[str, str]:
    """Returns, by the name of each node that waits for a slot, a sentence about who uses the slots."""
    waiting = {member.node.name: claim for member in fleet if (claim := _wanted_slot(member))}
    if not waiting:
        return {}
    users: defaultdict[Claim, dict[str, FleetNode]] = defaultdict(dict)
    for member in fleet:
        if member.spec.incident or member.spec.disrupted_at:
            for claim in claims_of(member.view, member.spec, now):
                users[claim][member.node.name] = member

    @cache  # the nodes that wait for one budget share a sentence, unless they use that budget themselves
    def describe(claim: Claim, besides: str) -> str:
        others = [member for name, member in users[claim].items() if name != besides]
        return _describe_users(claim[0], others, now) if others else ""

    return {
        name: sentence
        for name, claim in waiting.items()
        if (sentence := describe(claim, name if name in users[claim] else ""))
    }


def _describe_users(budget: Budget, users: Sequence[FleetNode], now: float) -> str:
    """Names the users of a budget.

    The hourly budget also counts the drains of deleted Nodes, which are not known here. So its sentence
    claims neither to name all users nor to give the end of the wait.
    """
    if budget is not Budget.DISRUPTED_PER_HOUR:
        return f"That budget is used by {some([member.node.name for member in users])}."
    drains = sorted((member.spec.disrupted_at or now, member.node.name) for member in users)
    began, first = drains[0]
    return (
        f"The drains of the last hour include those of {some([name for _, name in drains])}. "
        f"The drain of {first} stops counting {describe_future_time(began + HOUR, now)}."
    )


def read_budget_users(api: Api, settings: Settings, now: float) -> dict[str, str]:
    """Reads the whole fleet, and returns its `budget_users`."""
    return budget_users(read_once(api, sources(api, settings, usage=False)), now)


def waits_for_budget(spec: GpuNodeSpec) -> bool:
    """Says whether the node waits for a slot in the budget for holds or for disruptions."""
    return spec.wait in _BUDGETS


def _wanted_slot(member: FleetNode) -> Claim | None:
    """Returns the budget that a node waits for with its scope, a pool's name or `FLEET`, or else None."""
    spec, pool = member.spec, member.node.pool
    if spec.wait is None or not waits_for_budget(spec):
        return None
    # Only the controller's message says whose budget it is. A unit test checks that the words still match.
    scope = pool.name if pool and spec.waiting_for.endswith(f" pool {pool.name}") else FLEET
    return _BUDGETS[spec.wait], scope
