"""The controller's Prometheus metrics. A standby reports only that it does not lead."""

from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpugate.api.baselines import NodeType, PendingTest, never_passed
from gpugate.api.checks import CHECKS
from gpugate.api.findings import REPAIRS, Verdict
from gpugate.api.names import State
from gpugate.config.root import Settings
from gpugate.hardware.failures import is_known
from gpugate.hardware.nccl.judge import SLOW
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.cache.snapshot import Pod
from monitor.controller.node.actions import Action, Publish
from monitor.controller.node.breaker import distinct, in_common
from monitor.controller.node.budgets import CONFIGURED, Budget, scope_of
from monitor.controller.node.fleet import Fleet, NodeSummary
from monitor.controller.node.planner import Planner
from monitor.controller.node.summary import FLAGS
from monitor.controller.paging.details import as_label

NO_RESULT, NOT_RUN = "no_result", "not_run"
_OTHER_CHECK = "other"  # the label for unknown checks, because a pod can give its check any name


def set_aside(planner: Planner, cache: ClusterCache) -> dict[tuple[str, str], str]:
    """Returns why the controller cannot read or handle each such object, by resource and name."""
    records = {("gpunodes", name): why for name, why in planner.set_aside.copy().items()}
    return cache.unreadable() | records


class Metrics(Collector):
    def __init__(self, settings: Settings, registry: CollectorRegistry) -> None:
        self._settings = settings
        self._source: tuple[Planner, ClusterCache] | None = None  # None until this controller leads
        self._checks = {*CHECKS, *(check.name for check in settings.injection.custom)}
        self.leader = Gauge("gpugate_controller_leader", "1 on the elected controller.", registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"gpugate_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"gpugate_{name}", text, labels, buckets=buckets, registry=registry)

        self._verdicts = counter("checks_total", "Checks that ended.", "check", "verdict", "origin")
        self._unanswered = counter("runner_unavailable_total", "Checks that no node's runner ran.")
        self._transitions = counter("transitions_total", "Times that a node has entered a state.", "state")
        self._repairs = counter("repairs_total", "Repairs that were started.", "rung")
        self._actions = counter(
            "controller_actions_total",
            "Actions that the controller has taken, such as writes and evictions.",
            "action",
            "outcome",
        )
        self._durations = histogram(
            "check_duration_seconds",
            "How long a check took.",
            (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900),
            "check",
        )
        self._bandwidth = histogram(
            "check_bus_bandwidth_bytes_per_second",
            "Bus bandwidth that checks measured.",
            tuple(gb * 1e9 for gb in (5, 10, 25, 50, 100, 150, 200, 250, 300, 400, 500, 700, 900)),
        )
        self._to_block = histogram(
            "time_to_block_seconds",
            "Time from a condition's change, in whole seconds, to the hold.",
            (1, 2, 5, 10, 30, 60, 300, 3600),
        )
        self._to_recover = histogram(
            "time_to_recover_seconds",
            "Time from the hold to the release.",
            (10, 60, 300, 900, 1800, 3600, 4 * 3600, 86400, 7 * 86400),
        )
        self._start_at_zero()
        registry.register(self)

    def _start_at_zero(self) -> None:
        """Creates every series, so that Prometheus sees the first increase too."""
        for check in (*self._checks, _OTHER_CHECK):
            self._durations.labels(check)
            for verdict in (*Verdict, NO_RESULT, NOT_RUN):
                for origin in ("workload", "gpugate"):
                    self._verdicts.labels(check, verdict, origin)
        for state in State:
            self._transitions.labels(state)
        for repair in REPAIRS:
            self._repairs.labels(repair)
        for action in get_args(Action):
            for outcome in ("done", "failed"):
                self._actions.labels(action.__name__, outcome)

    def count_checks(self, old: Pod | None, new: Pod) -> None:
        """Counts the checks that have ended in a pod since it was last seen."""
        if self._source is None:  # only the leader counts checks
            return
        earlier = old.outcomes if old and old.uid == new.uid else ()
        for outcome in new.outcomes:
            if outcome in earlier:
                continue
            check = outcome.check if outcome.check in self._checks else _OTHER_CHECK
            self._verdicts.labels(
                check,
                NOT_RUN if outcome.not_run else outcome.verdict or NO_RESULT,
                "gpugate" if new.step else "workload",
            ).inc()
            self._unanswered.inc(outcome.unanswered)
            if outcome.verdict:
                self._durations.labels(check).observe(outcome.seconds)
            if outcome.busbw is not None:
                self._bandwidth.observe(outcome.busbw * 1e9)

    def count_action(self, action: Action, *, failed: bool) -> None:
        self._actions.labels(type(action).__name__, "failed" if failed else "done").inc()

    def count_transition(self, node: str, news: Publish) -> None:
        """Counts a change of state, and measures the time to a hold or to a release."""
        old, new = news.before, news.after
        if news.is_note or new.state is old.state:
            return
        self._transitions.labels(new.state).inc()
        was_held = old.incident.held_since if old.incident else None
        if new.incident is None:
            if was_held is not None and old.incident and not old.incident.only_planned:
                self._to_recover.observe(new.since - was_held)
        elif new.state is State.REPAIRING:
            self._repairs.labels(new.incident.attempts[-1].repair).inc()
        elif was_held is None and new.incident.held_since is not None and not new.incident.only_planned:
            onset = min(
                (fault.since for fault in new.incident.faults if fault.since), default=new.incident.opened
            )
            self._to_block.observe(max(0, new.incident.held_since - onset))

    def report_on(self, planner: Planner, cache: ClusterCache) -> None:
        self._source = planner, cache

    def collect(self) -> Iterator[Metric]:
        if self._source is None:
            return
        planner, cache = self._source
        fleet, summaries = planner.fleet, planner.fleet.summaries.copy()
        states = GaugeMetricFamily("gpugate_nodes", "GPU nodes in each state.", labels=["state"])
        tally = Tally(summary.state for summary in summaries.values())
        for state in State:
            states.add_metric([state], tally[state])
        yield states
        yield from _budgets(fleet, self._settings)
        yield from _shared_faults(fleet, summaries)
        yield from _of_each_node(summaries)
        yield from _never_passed(summaries)
        aside = GaugeMetricFamily(
            "gpugate_set_aside_objects",
            "Objects that the controller cannot read or handle.",
            labels=["resource"],
        )
        resources = Tally(resource for resource, _ in set_aside(planner, cache))
        for resource in {"nodes", "gpunodes", "pods", *resources}:
            aside.add_metric([resource], resources[resource])
        yield aside
        yield GaugeMetricFamily(
            "gpugate_silent_agents", "GPU nodes with no heartbeat.", cache.silent_agents()
        )
        yield GaugeMetricFamily(
            "gpugate_paused", "1 while the fleet is paused.", cache.state.pause is not None
        )


def _budgets(fleet: Fleet, settings: Settings) -> Iterator[Metric]:
    """Yields the limit of each budget, how much of it is used, and how many nodes wait for it."""
    budgets = fleet.budgets
    labels = ["budget", "pool"]
    limits = GaugeMetricFamily(
        "gpugate_budget_limit_nodes",
        "Nodes that a budget allows. The fleet's budget has no pool.",
        labels=labels,
    )
    used = GaugeMetricFamily(
        "gpugate_budget_used_nodes", "Nodes that take a slot in a budget.", labels=labels
    )
    for pool in (None, *settings.pools):
        for budget in CONFIGURED:
            limits.add_metric([budget, scope_of(pool)], budgets.limit(budget, pool))
            used.add_metric([budget, scope_of(pool)], budgets.used(budget, scope_of(pool)))
    waiting = GaugeMetricFamily(
        "gpugate_budget_waiting_nodes", "Nodes that wait for a slot in a budget.", labels=["budget"]
    )
    waits = budgets.waiting.copy().items()
    tally = Tally(budget for node, budget in waits if _wait_deserves_alert(fleet.summary(node)))
    for budget in (*CONFIGURED, Budget.SUSPECT):
        waiting.add_metric([budget], tally[budget])
    yield from (limits, used, waiting)


def _wait_deserves_alert(summary: NodeSummary) -> bool:
    """Says whether a node's wait for a budget should count towards the alert.

    Two kinds of wait do not count. Maintenance drains its nodes one after another, so waiting is normal. A
    fault of an NVLink fabric has an alert of its own.
    """
    return summary.state is not State.MAINTENANCE and not any(mark.is_fabric_fault for mark in summary.shared)


def _of_each_node(summaries: Mapping[str, NodeSummary]) -> Iterable[Metric]:
    """Returns the gauges that have a series for each node."""
    flags = {
        flag: GaugeMetricFamily(f"gpugate_node_{flag}", f"1 while {meaning}.", labels=["node"])
        for flag, (meaning, _) in FLAGS.items()
    }
    tested = GaugeMetricFamily(
        "gpugate_node_last_test_timestamp_seconds",
        "When gpugate last tested the node.",
        labels=["node", "level", "verdict"],
    )
    for node, summary in summaries.items():
        for flag in summary.flags:
            flags[flag].add_metric([node], 1)
        if summary.last_test:
            at, level, verdict = summary.last_test
            tested.add_metric([node, level, verdict], at)
    return (*flags.values(), tested)


def _never_passed(summaries: Mapping[str, NodeSummary]) -> Iterator[Metric]:
    """Yields the gauges of the nodes that fail a check which has never passed on their type.

    The code of the last error is a label. A user's pod can report any code, so unknown codes become "other".
    """
    nodes: dict[tuple[NodeType, str], dict[str, PendingTest]] = {}
    below_minimum = set()
    for name, summary in summaries.items():
        for node_type, entry in summary.pending_tests:
            if never_passed([entry]):
                nodes.setdefault((node_type, entry.check), {})[name] = entry
                if entry.code.endswith(SLOW):
                    below_minimum.add(name)
    family = GaugeMetricFamily(
        "gpugate_never_passed_nodes",
        "Nodes that have failed a check that has never passed on their type.",
        labels=["type", "check", "last_error"],
    )
    for (node_type, check), failures in nodes.items():
        code = max(failures.values(), key=lambda entry: entry.seen).code
        last_error = code if is_known(code) else _OTHER_CHECK
        family.add_metric([as_label(str(node_type)), check, last_error], len(failures))
    yield family
    yield GaugeMetricFamily(
        "gpugate_nodes_under_floor",
        "Nodes below a built-in minimum bandwidth that no node of their type has met.",
        len(below_minimum),
    )


def _shared_faults(fleet: Fleet, summaries: Mapping[str, NodeSummary]) -> Iterator[Metric]:
    """Yields the gauges of the faults that have tripped the circuit breaker."""
    by_fault: dict[str, set[str]] = {}
    for name, summary in summaries.items():
        for mark in summary.shared:
            by_fault.setdefault(mark.signature, set()).add(name)
    nodes = set[str]().union(*by_fault.values())
    yield GaugeMetricFamily("gpugate_correlated_nodes", "Nodes with a fault that others share.", len(nodes))
    tripped = GaugeMetricFamily(
        "gpugate_braked_nodes",
        "Nodes with a fault that has tripped the circuit breaker.",
        labels=["fault", "shared"],
    )
    for signature, group in distinct(by_fault).items():
        onsets = [onset for name, onset in fleet.breaker.onsets(signature).copy().items() if name in group]
        tripped.add_metric([as_label(signature.rpartition("/")[2]), as_label(in_common(onsets))], len(group))
    yield tripped
