"""Keeps what one node's decision needs to know of the other nodes. `planner.py` keeps it up to date.

A *report* is a failed check in a user's pod that gpugate has not confirmed. A *shape* is a node's hardware,
such as its number of GPUs and of ports.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from gpugate.api.baselines import NodeType, PendingTest
from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.gpunode import SettledReport, Settlement
from gpugate.api.incident import SharedFault
from gpugate.api.names import Condition, State
from gpugate.api.report import Shape
from gpugate.api.speeds import Metric
from gpugate.checking.policy import Policies
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import Onset
from monitor.controller.node.breaker import Breaker
from monitor.controller.node.budgets import FLEET, HOUR, Budget, Budgets, Claim

# The share of the fleet that may have a boot test at once, with a lower and an upper limit in nodes. The
# limit spreads out the writes of an install on a large fleet. It also lets the circuit breaker trip before a
# mistake in gpugate has reached many nodes.
_BOOT_TEST_SHARE, _MIN_BOOT_TESTS, _MAX_BOOT_TESTS = 0.05, 4, 64


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeSummary:
    """What the fleet keeps of one node. `summary.py` builds it."""

    claims: frozenset[Claim] = frozenset()
    onsets: tuple[Onset, ...] = ()
    shared: tuple[SharedFault, ...] = ()
    settled_reports: tuple[SettledReport, ...] = ()
    shape: tuple[str, Shape] | None = None  # the name of its group of similar nodes, and its shape
    speeds: dict[tuple[str, Metric], float] | None = None  # the median speed, by kind of part and metric
    idle_due: float | None = None  # when its idle test became due; None if it is not waiting for one
    boot_test_due: bool = False
    type_id: str = ""
    pending_tests: tuple[tuple[NodeType, PendingTest], ...] = ()
    drained_at: float | None = None  # when its latest drain began
    uid: str = ""
    pool: str = FLEET
    domain: str = ""  # the UUID of its NVLink domain
    # Only the metrics read these.
    state: State | None = None  # None for a Node that has been deleted
    flags: tuple[str, ...] = ()  # the keys of `summary.FLAGS` that apply
    last_test: tuple[float, Level, Verdict] | None = None


_NOTHING = NodeSummary()


class Fleet:
    """Indexes the summaries as nodes change, so that no frequent query has to scan the fleet."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.budgets = Budgets(settings)
        self.breaker = Breaker(
            settings.quarantine.correlation, lambda scope: self.budgets.used(Budget.NODES, scope)
        )
        self.summaries: dict[str, NodeSummary] = {}
        self.replacements: dict[str, float] = {}  # when each replacement began, by the attempt's name
        self._with_reports: set[str] = set()
        self._with_pending_tests: set[str] = set()
        self._wanted_baselines: set[tuple[str, str, str]] = set()  # as `_wanted_by` yields them
        self._shapes: defaultdict[str, Counter[Shape]] = defaultdict(Counter)
        self._usual_shapes: dict[str, Shape | None] = {}
        self._idle_queue: list[str] | None = None  # None when it must be sorted again
        self._boot_test_queue: dict[str, None] = {}  # the nodes that are due, in the order of their arrival
        self._affects_all = False
        self.has_demand = False  # a GPU pod that cannot preempt a test has recently waited for a node

    @cached_property
    def policies(self) -> Policies:
        """The checks and their settings, for each namespace."""
        return Policies(self._settings)

    def summary(self, node: str) -> NodeSummary:
        return self.summaries.get(node, _NOTHING)

    def put(self, node: str, summary: NodeSummary | None) -> None:
        """Replaces a node's summary. None forgets the node."""
        old, new = self.summary(node), summary or _NOTHING
        if summary:
            self.summaries[node] = summary
        else:
            self.summaries.pop(node, None)
        self.budgets.replace_claims(node, old.claims, new.claims)
        if (old.uid, old.pool, old.domain) != (new.uid, new.pool, new.domain):
            self.breaker.note_fleet_resized()
        if old.onsets != new.onsets:
            self.breaker.replace_onsets(node, old.onsets, new.onsets)
        self.breaker.replace_marks(node, old.shared, new.shared)
        if old.shape != new.shape:
            self._count_shape(old.shape, -1)
            self._count_shape(new.shape, 1)
        if old.idle_due != new.idle_due:
            self._idle_queue = None
        if new.boot_test_due:
            self._boot_test_queue[node] = None
        else:
            self._boot_test_queue.pop(node, None)
        _set_member(self._with_reports, node, bool(new.settled_reports))
        _set_member(self._with_pending_tests, node, bool(new.pending_tests))
        if set(_wanted_by(old)) != set(_wanted_by(new)):
            self._update_wanted_baselines()

    def take_affected(self) -> set[str]:
        """Returns the nodes to reconcile again, because of changes to other nodes since the last call."""
        affected = self.budgets.take_affected() | self.breaker.take_affected()
        if self._settings.tests.idle.enabled:
            affected.update(self.next_for_idle_test())
        if self._boot_test_queue:
            testing = self.budgets.holders(Budget.BOOT_TESTS)
            waiting = (node for node in self._boot_test_queue if node not in testing)
            affected.update(islice(waiting, self.room_for_boot_tests()))
        return affected

    def take_affects_all(self) -> bool:
        """Says whether something has changed since the last call that may matter to any node's decision."""
        affects_all, self._affects_all = self._affects_all, False
        return affects_all

    def set_demand(self, has_demand: bool) -> set[str]:
        """Notes whether pods wait for GPUs. Returns the nodes whose test must now give way to them."""
        begins, self.has_demand = has_demand and not self.has_demand, has_demand
        if not begins:
            return set()
        return self.budgets.all_holders(Budget.IDLE_TESTS) | self.budgets.all_holders(Budget.BASELINE_RUNS)

    def _update_wanted_baselines(self) -> None:
        """Collects the baselines that nodes wait for.

        When another baseline becomes wanted, all nodes are reconciled again, as any node may be able to pass
        that test.
        """
        wanted = {test for node in self._with_pending_tests for test in _wanted_by(self.summaries[node])}
        self._affects_all |= not wanted <= self._wanted_baselines
        self._wanted_baselines = wanted

    def wanted_baselines(self, type_id: str) -> list[tuple[str, str]]:
        """Returns the tests for which nodes of this type wait for a baseline.

        Each test comes with the namespace whose settings it ran with, or "" for the chart's settings.
        """
        return [
            (test, owner) for of_type, test, owner in sorted(self._wanted_baselines) if of_type == type_id
        ]

    def count_tries_for_baseline(self, type_id: str, subject: str, *, besides: str) -> int:
        """Counts the other nodes of a type on which gpugate's test pod has failed to give a baseline."""
        others = (self.summaries[node] for node in self._with_pending_tests if node != besides)
        entries = (entry for other in others if other.type_id == type_id for _, entry in other.pending_tests)
        return sum(
            entry.subject == subject and not entry.has_baseline and (entry.runs > 0 or entry.in_own_pod)
            for entry in entries
        )

    def _count_shape(self, typed: tuple[str, Shape] | None, change: int) -> None:
        if typed:
            kind, shape = typed
            self._shapes[kind] += Counter({shape: change})
            usual = _median(self._shapes[kind])
            self._affects_all |= usual != self._usual_shapes.get(kind)
            self._usual_shapes[kind] = usual

    def usual_shape(self, kind: str) -> Shape | None:
        return self._usual_shapes.get(kind)

    def speeds_of_others(self, node: str, kind: str, metric: Metric) -> list[float]:
        """Returns the other nodes' speeds. This scans the fleet, but is called only when a long run ends."""
        others = (summary.speeds for name, summary in self.summaries.items() if name != node)
        return [speeds[kind, metric] for speeds in others if speeds and (kind, metric) in speeds]

    def next_for_idle_test(self) -> list[str]:
        """Returns the nodes that have waited longest for an idle test, as far as there is room."""
        if self.has_demand:
            return []
        if self._idle_queue is None:
            due = {name: s.idle_due for name, s in self.summaries.items() if s.idle_due is not None}
            self._idle_queue = sorted(due, key=lambda name: (due[name], name))
        testing = self.budgets.holders(Budget.IDLE_TESTS)
        waiting = (
            name
            for name in self._idle_queue
            if name not in testing and not self.budgets.domain_shortage(self.summary(name).domain, name)
        )
        return list(islice(waiting, self.budgets.room_for_idle_tests()))

    def room_for_boot_tests(self, *, besides: str = "") -> int:
        """Returns how many more boot tests may start.

        None may start while many nodes fail a check, because the check itself may be at fault.
        """
        if self.breaker.has_tripped_for(Condition.PREFLIGHT):
            return 0
        share = int(_BOOT_TEST_SHARE * self.budgets.used(Budget.NODES))
        limit = min(max(share, _MIN_BOOT_TESTS), _MAX_BOOT_TESTS)
        return max(0, limit - self.budgets.used(Budget.BOOT_TESTS, besides=besides))

    def _recent_reports(self, namespace: str, now: float) -> list[SettledReport]:
        start = now - self._settings.confirm.window
        settled = (report for node in self._with_reports for report in self.summaries[node].settled_reports)
        return [report for report in settled if report.namespace == namespace and report.at > start]

    def trusts(self, namespace: str, workload: str, now: float) -> bool:
        """Says whether a workload's reports are still believed.

        They are not once too many recent reports from the workload, or from its namespace, have gone
        unconfirmed.
        """
        confirm, recent = self._settings.confirm, self._recent_reports(namespace, now)
        unconfirmed = [report for report in recent if report.settlement is not Settlement.UNTESTABLE]
        own = sum(report.workload == workload for report in unconfirmed)
        return len(unconfirmed) < confirm.namespace_strikes and own < confirm.workload_strikes

    def is_worth_a_hold(self, namespace: str, check: str, now: float) -> bool:
        """Says whether a namespace's report may hold a node.

        A report that gpugate could not test does not count in `trusts`. It does count here, or a forger could
        use such reports to get nodes held without end.
        """
        confirm, recent = self._settings.confirm, self._recent_reports(namespace, now)
        futile = sum(
            report.settlement is Settlement.UNTESTABLE and report.check == check for report in recent
        )
        return futile < confirm.workload_strikes and len(recent) < confirm.namespace_strikes

    def next_replacement(self, step: str) -> float:
        """Returns when the hourly cap allows the replacement named `step` to begin. 0 means at once."""
        others = sorted(at for name, at in self.replacements.items() if name != step)
        cap = self._settings.repair.replace.per_hour
        return others[-cap] + HOUR if len(others) >= cap else 0


def _set_member(nodes: set[str], node: str, is_member: bool) -> None:
    if is_member:
        nodes.add(node)
    else:
        nodes.discard(node)


def _wanted_by(summary: NodeSummary) -> Iterator[tuple[str, str, str]]:
    """Yields the type, test and settings of each failure of the node's test pod that waits for a baseline."""
    for _, entry in summary.pending_tests:
        if entry.in_own_pod and not (entry.has_baseline or entry.refuted):
            yield summary.type_id, entry.test, entry.settings_of


def _median(shapes: Counter[Shape]) -> Shape | None:
    """Returns the usual shape: for each field, the highest value that at least half of the nodes reach.

    A single node sets no standard, so the result is None for fewer than two.
    """
    total = shapes.total()
    if total < 2:
        return None

    def reached_by_half(name: str) -> float:
        def nodes_reaching(value: float) -> int:
            return sum(count for shape, count in shapes.items() if getattr(shape, name) >= value)

        values = {getattr(shape, name) for shape in shapes}
        return float(max(value for value in values if 2 * nodes_reaching(value) >= total))

    return Shape.model_validate({name: reached_by_half(name) for name in Shape.model_fields})
