"""The budgets, which limit how many nodes gpugate may hold, drain or test at once.

A node *claims* a slot in each budget that it counts for. A budget is full when its claims reach its limit.
Claims are counted separately in each *scope*: the fleet, a pool, a namespace, a type of node or an NVLink
domain. A *report* is a failed check in a user's pod that gpugate has not confirmed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

from gpugate.api.gpunode import GpuNodeSpec, Settlement
from gpugate.api.incident import Incident, Obstacle
from gpugate.api.names import HELD_LABEL, State
from gpugate.api.runs import Purpose
from gpugate.api.transitions import Wait
from gpugate.config.budgets import Pool, allowance
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import Node, NodeSnapshot
from monitor.controller.node.gpus import has_gpu_pods

HOUR = 3600.0  # in seconds
FLEET = ""  # the scope of the whole fleet
# The least that `disruptedPerHour` allows when it is given as a percentage. With less, unrelated faults in a
# small fleet would queue for an hour each.
_MIN_PER_HOUR = 3
PLUGIN_RESTART_TIME = 60.0  # for this many seconds, gpugate tries to evict the device plugin's pod
_DOWN_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Budget(StrEnum):
    """The kinds of budget. Unless a comment says otherwise, each is counted for the fleet and per pool."""

    NODES = "nodes"  # all GPU nodes, which percentages refer to; also counted per NVLink domain
    HELD = "held"
    HELD_ON_REPORTS = "heldOnReports"  # the held nodes that have only users' reports against them
    DISRUPTED = "disrupted"  # the nodes that are being drained or repaired
    DISRUPTED_PER_HOUR = "disruptedPerHour"
    SUSPECT = "suspect"  # a report is being tested; counted for the fleet and per namespace
    UNSETTLED = "unsettled"  # a report has led to NeedsHuman; counted for the fleet and per namespace
    IDLE_TESTS = "idleTests"
    BOOT_TESTS = "bootTests"
    PLUGIN_RESTARTS = "pluginRestarts"
    BASELINE_RUNS = "baselineRuns"  # counted per type of node
    # These three are counted only per NVLink domain.
    UNAVAILABLE = "unavailable"  # no new job can have the node, for whatever reason
    UNAVAILABLE_WITHOUT_JOBS = "unavailableWithoutJobs"  # unavailable, and its jobs are gone or are ending
    ONLY_TESTED = "onlyTested"  # unavailable only until a test ends


Claim = tuple[Budget, str]  # a budget and a scope

# The budgets that have a setting under `budgets`, each with the name of its field there.
CONFIGURED = {
    Budget.HELD: "held",
    Budget.DISRUPTED: "disrupted",
    Budget.DISRUPTED_PER_HOUR: "disrupted_per_hour",
}
_WAITS = {
    Budget.HELD: Wait.HELD_BUDGET,
    Budget.DISRUPTED: Wait.DISRUPTED_BUDGET,
    Budget.DISRUPTED_PER_HOUR: Wait.HOURLY_BUDGET,
}
WAITS_FOR_A_HOLD = (Wait.HELD_BUDGET, Wait.POOL_HELD_BUDGET, Wait.SUSPECT_BUDGET)


class Shortage(NamedTuple):
    """A budget that has no room."""

    budget: Budget
    wait: Wait  # the wait to record for a node that this budget blocks
    name: str  # the setting and its scope, in words for a message
    taken_by: tuple[str, ...] = ()  # the nodes that have its slots; only for an NVLink domain


def scope_of(pool: Pool | None) -> str:
    return pool.name if pool else FLEET


def domain_scope(uuid: str) -> str:
    """Returns the scope of an NVLink domain. No pool's name has a slash."""
    return f"domain/{uuid}"


def _pools_of(node: Node) -> tuple[Pool | None, ...]:
    return (node.pool, None) if node.pool else (None,)


def claims_of(view: NodeSnapshot, spec: GpuNodeSpec, now: float) -> frozenset[Claim]:
    """Returns the slots that a node takes up if it has this spec."""
    incident, run = spec.incident, spec.run_under_way
    scopes = [scope_of(pool) for pool in _pools_of(view.node)]
    claims = {(budget, scope) for budget in _budgets_in_pool(view.node, spec, now) for scope in scopes}
    if run and run.plan.purpose is Purpose.BASELINE and spec.node_type:
        claims.add((Budget.BASELINE_RUNS, spec.node_type.id))
    if incident and incident.held_since is not None:
        claims.update(_claims_of_reports(spec, incident))
    if view.domain:
        claims.update((budget, domain_scope(view.domain)) for budget in slots_in_domain(view, spec))
    return frozenset(claims)


def _budgets_in_pool(node: Node, spec: GpuNodeSpec, now: float) -> list[Budget]:
    """Returns the budgets that a node counts for, both in its pool and in the fleet."""
    incident, run = spec.incident, spec.run_under_way
    takes_a_slot = {
        Budget.NODES: True,
        Budget.HELD: _counts_as_held(node, spec),
        Budget.HELD_ON_REPORTS: incident and incident.held_since is not None and incident.only_reported,
        Budget.DISRUPTED: _counts_as_disrupted(spec),
        Budget.DISRUPTED_PER_HOUR: spec.disrupted_at is not None and now < spec.disrupted_at + HOUR,
        Budget.IDLE_TESTS: run and run.plan.purpose is Purpose.IDLE,
        Budget.BOOT_TESTS: run and run.plan.purpose is Purpose.BOOT,
        Budget.PLUGIN_RESTARTS: any(now < at + PLUGIN_RESTART_TIME for at in spec.plugin_restarts),
    }
    return [budget for budget, is_taken in takes_a_slot.items() if is_taken]


def _counts_as_held(node: Node, spec: GpuNodeSpec) -> bool:
    """Says whether a node takes a slot of `budgets.held`. An operator's own maintenance takes none."""
    incident = spec.incident
    if incident is None or incident.held_since is None:
        # Go by the Node's label. It is set before the record shows the hold, and removed after the hold ends.
        return node.labels.get(HELD_LABEL, State.MAINTENANCE) != State.MAINTENANCE
    by_operator = any(window.near and window.by_operator for window in spec.maintenance)
    if spec.state is State.MAINTENANCE and by_operator:
        return False
    return any(cause.uses_hold_budget for cause in incident.causes)


def _counts_as_disrupted(spec: GpuNodeSpec) -> bool:
    """Says whether a node takes a slot of `budgets.disrupted`, because it is being drained or repaired."""
    incident = spec.incident
    if spec.state is State.DRAINING:
        return True
    if incident is None:
        return False
    # A platform may take days over a repair, and other nodes' repairs must not wait for that.
    is_repairing = spec.state is State.REPAIRING and not incident.attempts[-1].left_disruption_budget
    return is_repairing or incident.evicting


def slots_in_domain(view: NodeSnapshot, spec: GpuNodeSpec) -> Iterator[Budget]:
    """Yields the budgets that a node counts for in its NVLink domain."""
    node, incident, run = view.node, spec.incident, spec.run_under_way
    yield Budget.NODES
    is_failing = bool(incident and not incident.only_planned) or any(map(node.has_taint, _DOWN_TAINTS))
    is_tested = run is not None and run.plan.purpose is not Purpose.BOOT  # the boot test allocates no GPU
    is_out = is_failing or bool(incident or node.held or node.cordoned or view.others_work)
    if not (is_out or is_tested):
        return
    yield Budget.UNAVAILABLE
    if is_failing or spec.is_evicting or (incident and incident.drains) or not has_gpu_pods(view):
        yield Budget.UNAVAILABLE_WITHOUT_JOBS
    if not is_out:
        yield Budget.ONLY_TESTED


def _claims_of_reports(spec: GpuNodeSpec, incident: Incident) -> Iterator[Claim]:
    """Yields the slots of a node that is held only because pods have reported a failed check."""
    if not (incident.only_reported or incident.obstacle is Obstacle.REPORTS):
        return
    budget = Budget.UNSETTLED if spec.state is State.NEEDS_HUMAN else Budget.SUSPECT
    for scope in (FLEET, *(report.namespace for report in incident.reports)):
        yield budget, scope
    # If the tenant kept its GPUs from being tested, the node also keeps its SUSPECT slot in that namespace.
    # That stops the tenant from getting a second node held in its place.
    last = spec.settled_reports[-1] if spec.settled_reports else None
    if budget is Budget.UNSETTLED and last and last.settlement is Settlement.OBSTRUCTED:
        yield Budget.SUSPECT, last.namespace


class Budgets:
    """Counts the claims. The counts are updated as nodes change, so that no query has to scan the fleet."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._holders: defaultdict[Claim, set[str]] = defaultdict(set)
        self._freed: set[Budget] = set()  # the budgets that have gained room since `take_affected`
        self.waiting: dict[str, Budget] = {}  # by node, the budget that the node waits for
        # False until the GpuHistories have been read. Until then, the counts lack the drains of deleted
        # nodes.
        self.knows_past_drains = True

    def replace_claims(self, node: str, old: frozenset[Claim], new: frozenset[Claim]) -> None:
        """Replaces one node's claims, and notes which budgets have gained room."""
        for claim in old - new:
            self._holders[claim].discard(node)
            self._freed.add(claim[0])
            if not self._holders[claim]:
                del self._holders[claim]
        for claim in new - old:
            self._holders[claim].add(node)
            if claim[0] is Budget.NODES:  # a larger fleet raises every limit that is a percentage
                self._freed.update(Budget)
            elif claim[0] is Budget.UNAVAILABLE:  # the whole domain may now be out, which lifts its limit
                self._freed.add(Budget.UNAVAILABLE_WITHOUT_JOBS)

    def learn_past_drains(self) -> None:
        self.knows_past_drains = True
        self._freed.add(Budget.DISRUPTED_PER_HOUR)

    def take_affected(self) -> set[str]:
        """Returns the nodes whose budget has gained room since the last call, or that must make room."""
        freed, self._freed = self._freed, set()
        waiting = {node for node, budget in self.waiting.items() if budget in freed} if freed else set()
        return waiting.union(*(self._in_excess(pool) for pool in (None, *self._settings.pools)))

    def holders(self, budget: Budget, scope: str = FLEET) -> set[str]:
        return self._holders.get((budget, scope), set())

    def all_holders(self, budget: Budget) -> set[str]:
        """Returns the nodes that have a slot in any scope of a budget."""
        return {node for claim, nodes in self._holders.items() if claim[0] is budget for node in nodes}

    def used(self, budget: Budget, scope: str = FLEET, *, besides: str = "") -> int:
        """Counts the slots in use, not counting the node named by `besides`."""
        holders = self.holders(budget, scope)
        return len(holders) - (besides in holders)

    def limit(self, budget: Budget, pool: Pool | None) -> int:
        """Returns the limit of one of the `CONFIGURED` budgets."""
        field = CONFIGURED[budget]
        stated = (pool and getattr(pool.budgets, field)) or getattr(self._settings.budgets, field)
        nodes = allowance(stated, self.used(Budget.NODES, scope_of(pool)))
        if budget is Budget.DISRUPTED_PER_HOUR and isinstance(stated, str):
            return max(nodes, _MIN_PER_HOUR)
        return nodes

    def _shortage(self, budget: Budget, node: Node, *, ignoring: Budget | None = None) -> Shortage | None:
        """Returns the shortage if this budget has no slot for the node, in its pool or in the fleet.

        The nodes that count for the budget `ignoring` are subtracted from the slots in use.
        """
        for pool in _pools_of(node):
            used = self.used(budget, scope_of(pool), besides=node.name)
            if ignoring:
                used -= self.used(ignoring, scope_of(pool), besides=node.name)
            if used >= self.limit(budget, pool):
                wait = Wait.POOL_HELD_BUDGET if pool and budget is Budget.HELD else _WAITS[budget]
                whose = f"the pool {pool.name}" if pool else "the fleet"
                return Shortage(budget, wait, f"budgets.{budget} of {whose}")
        return None

    def hold_shortage(self, node: Node, *, on_reports: bool) -> Shortage | None:
        """Returns the budget that keeps a node from being held.

        Anyone can forge a report. So when a node is to be held for a real failure, the nodes that are held
        only for reports do not count.
        """
        if not on_reports:
            return self._shortage(Budget.HELD, node, ignoring=Budget.HELD_ON_REPORTS)
        shortage = self._shortage(Budget.HELD, node)
        return shortage and shortage._replace(wait=Wait.SUSPECT_BUDGET)

    def must_make_room(self, node: Node) -> bool:
        """Says whether a node that is held only for reports must give its slot up to a real failure."""
        return any(node.name in self._in_excess(pool) for pool in _pools_of(node))

    def _in_excess(self, pool: Pool | None) -> list[str]:
        """Returns the nodes that are held on reports alone and no longer fit into the budget."""
        if not (reported := self.holders(Budget.HELD_ON_REPORTS, scope_of(pool))):
            return []
        excess = self.used(Budget.HELD, scope_of(pool)) - self.limit(Budget.HELD, pool)
        return sorted(reported)[: max(0, excess)]

    def drain_shortage(self, node: Node) -> Shortage | None:
        """Returns the budget that keeps a node's drain from starting."""
        if not self.knows_past_drains:
            name = "budgets.disruptedPerHour, which is not known until the histories have been read"
            return Shortage(Budget.DISRUPTED_PER_HOUR, Wait.HOURLY_BUDGET, name)
        return self._shortage(Budget.DISRUPTED, node) or self._shortage(Budget.DISRUPTED_PER_HOUR, node)

    def domain_limit(self, domain: str) -> int:
        return allowance(self._settings.budgets.per_domain, self.used(Budget.NODES, domain_scope(domain)))

    def domain_shortage(
        self, domain: str, node: str, *, budget: Budget = Budget.UNAVAILABLE, promised: Collection[str] = ()
    ) -> Shortage | None:
        """Returns the limit that keeps a test or planned work from taking a node out of its NVLink domain.

        A node that is already out of service takes no further slot. `promised` names the nodes that are about
        to take a slot. This limit never applies to a hold, a drain or a repair for a fault.
        """
        if not domain:
            return None
        out = self.holders(budget, domain_scope(domain)).union(promised)
        if node in out or len(out) < self.domain_limit(domain):
            return None
        name = f"budgets.perDomain of the NVLink domain {domain}"
        return Shortage(budget, Wait.DOMAIN_BUDGET, name, tuple(sorted(out)))

    def planned_drain_shortage(self, view: NodeSnapshot) -> Shortage | None:
        """Returns the limit that keeps a drain for maintenance from emptying a node of an NVLink domain.

        The nodes that still wait for such a drain do not count, or none of the drains could begin. Once the
        whole domain is out of service the limit is lifted, because no job is left for it to protect.
        """
        scope = domain_scope(view.domain)
        if self.used(Budget.UNAVAILABLE, scope) >= self.used(Budget.NODES, scope):
            return None
        return self.domain_shortage(view.domain, view.node.name, budget=Budget.UNAVAILABLE_WITHOUT_JOBS)

    def report_shortage(self, budget: Budget, node: Node, namespace: str) -> Shortage | None:
        """Returns the limit on `SUSPECT` or `UNSETTLED` nodes that a namespace's report would exceed."""
        confirm = self._settings.confirm
        for scope, name, stated in (
            (FLEET, "confirm.maxSuspect", confirm.max_suspect),
            (namespace, "confirm.maxSuspectPerNamespace", confirm.max_suspect_per_namespace),
        ):
            if self.used(budget, scope, besides=node.name) >= allowance(stated, self.used(Budget.NODES)):
                return Shortage(budget, Wait.SUSPECT_BUDGET, name)
        return None

    def room_for_idle_tests(self) -> int:
        limit = allowance(self._settings.tests.idle.nodes, self.used(Budget.NODES))
        return max(0, limit - self.used(Budget.IDLE_TESTS))
