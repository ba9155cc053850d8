"""Calculates the fleet's report of `gpugate history`: availability, incidents, repairs and who was affected.

In a node's stored history, an `Episode` is one incident or maintenance, a `Tenure` is the node's time in the
fleet, and a `Hit` is a workload that had a faulty part or that a drain moved.

These records are also the command's JSON output, so keys may only be added.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Annotated, Literal

from cli.history.coverage import Coverage
from cli.history.downtime import Downtime, ended_by, hours_down, hours_to_repair, is_by_maintenance
from cli.history.period import Period, round_hours
from cli.history.roster import NodePast
from gpugate.api.history import Episode, Nature, Tenure
from gpugate.api.record import REPAIR_KEY, Record
from gpugate.fleet.offenders import joined

_MAX_WORST_NODES = 10
_HELD_OTHERWISE = (Downtime.WIDESPREAD, Downtime.OTHER, Downtime.PLANNED)


class Figures(Record):
    """The headline figures of the fleet, or of one model of GPU. docs/reports.md defines each of them."""

    gpu_hours: float
    availability_percent: float | None
    availability_without_maintenance_percent: float | None
    hardware_incidents: int  # one node's incidents within a day of each other count once
    hours_between_incidents: float | None
    node_hours_between_incidents: float | None
    median_hours_to_repair: float | None
    mean_hours_to_repair: float | None
    open_incidents: int
    gpu_hours_lost: float
    gpu_hours_faulty_not_held: float
    gpu_hours_widespread: float
    gpu_hours_under_test: float
    gpu_hours_planned: float
    gpu_hours_held_otherwise: float  # the sum of the three fields above


class ModelFigures(Figures):
    model: str


class FaultCount(Record):
    """How often one fault code occurred on one model of GPU, and what it cost."""

    code: str
    model: str
    incidents: int
    gpu_hours_lost: float


class RepairCount(Record):
    """How often one repair step was tried, and how often it worked."""

    repair: Annotated[str, REPAIR_KEY]
    tried: int
    worked: int


class NodeCount(Record):
    """One node's hardware incidents, and what they cost."""

    node: str
    incidents: int
    gpu_hours_lost: float


class TeamCount(Record):
    """How many incidents and maintenances hit one namespace."""

    namespace: str
    incidents: int
    maintenances: int


class WorkloadCount(TeamCount):
    workload: str


class FleetHistory(Figures):
    """The whole report."""

    v: Literal[1] = 1
    since: float  # `since` and `until` bound the covered part of the period, in epoch seconds
    until: float
    days: float
    warnings: tuple[str, ...]  # empty if the stored history covers all of the period
    nodes: int
    nodes_left: int  # how many of those nodes left the fleet during the period
    models: tuple[ModelFigures, ...]
    faults: tuple[FaultCount, ...]
    widespread_faults: tuple[FaultCount, ...]
    repairs: tuple[RepairCount, ...]
    worst_nodes: tuple[NodeCount, ...]
    teams: tuple[TeamCount, ...]
    workloads: tuple[WorkloadCount, ...]


def group_failures(node: NodePast) -> dict[float, list[Episode]]:
    """Groups a node's hardware incidents into failures. Repeats within a day count as one failure.

    The key of each group is the time at which its first incident opened.
    """
    hardware = [episode for episode in node.episodes if episode.nature is Nature.HARDWARE]
    hardware.sort(key=lambda episode: episode.began)
    groups = (
        [episode for episode in hardware if span.began <= episode.began <= span.ended]
        for span in joined(episode.span(node.name) for episode in hardware)
    )
    return {group[0].opened: group for group in groups if group}


@dataclass
class _Tally:
    """The running sums from which `Figures` are calculated."""

    period: Period
    gpu_hours: float = 0
    node_hours_up: float = 0
    down: dict[Downtime, float] = field(default_factory=lambda: dict.fromkeys(Downtime, 0.0))  # GPU-hours
    failures: int = 0
    still_open: int = 0
    repair_hours: list[float] = field(default_factory=list)

    def add_tenure(self, tenure: Tenure) -> None:
        """Adds a node's time in the fleet. All of it counts as up, until `add_episode` subtracts from it."""
        hours = self.period.hours_of(tenure.since, tenure.until)
        self.gpu_hours += hours * tenure.gpus
        self.node_hours_up += hours

    def add_episode(self, episode: Episode, hours: Mapping[Downtime, float], *, is_first: bool) -> None:
        """Adds an incident, with the `hours` that `hours_down` returned for it.

        `is_first` says that the incident is the first of its group in `group_failures`. Only the first counts
        as a failure.
        """
        for downtime, amount in hours.items():
            self.down[downtime] += amount * episode.gpus
            self.node_hours_up -= amount
        if episode.nature is Nature.HARDWARE and episode.began < self.period.until:
            if is_first and self.period.includes(episode.began):
                self.failures += 1
            if not ended_by(episode, self.period.until):
                self.still_open += 1
            repair = hours_to_repair(episode, self.period)
            if repair is not None:
                self.repair_hours.append(repair)

    def figures(self) -> Figures:
        down, repairs = self.down, self.repair_hours
        available = self.gpu_hours - sum(down.values())
        return Figures(
            gpu_hours=round_hours(self.gpu_hours),
            availability_percent=_percent(available, self.gpu_hours),
            availability_without_maintenance_percent=_percent(
                available, self.gpu_hours - down[Downtime.PLANNED]
            ),
            hardware_incidents=self.failures,
            hours_between_incidents=_hours_between(self.period.hours_of(*self.period), self.failures),
            node_hours_between_incidents=_hours_between(self.node_hours_up, self.failures),
            median_hours_to_repair=round_hours(median(repairs)) if repairs else None,
            mean_hours_to_repair=round_hours(fmean(repairs)) if repairs else None,
            open_incidents=self.still_open,
            gpu_hours_lost=round_hours(down[Downtime.HARDWARE]),
            gpu_hours_faulty_not_held=round_hours(down[Downtime.NOT_HELD]),
            gpu_hours_widespread=round_hours(down[Downtime.WIDESPREAD]),
            gpu_hours_under_test=round_hours(down[Downtime.OTHER]),
            gpu_hours_planned=round_hours(down[Downtime.PLANNED]),
            gpu_hours_held_otherwise=round_hours(sum(down[downtime] for downtime in _HELD_OTHERWISE)),
        )


def _hours_between(hours: float, failures: int) -> float | None:
    """Returns the mean time between failures, or None if there was no failure."""
    return round_hours(max(0, hours) / failures) if failures else None


def _percent(amount: float, whole: float) -> float | None:
    """Returns a percentage, or None if the whole is zero or is only a rounding error."""
    return round(100 * max(0, amount) / whole, 4) if whole > 1e-6 else None


def summarise(nodes: Iterable[NodePast], coverage: Coverage) -> FleetHistory:
    """Calculates the report from the nodes that were in the fleet during the covered period."""
    period = coverage.period
    totals, present = _Totals(period), []
    for node in nodes:
        if tenures := node.tenures_in(period):
            present.append(node)
            totals.add_node(node, tenures)
    models = [
        ModelFigures(model=model, **dict(totals.models[model].figures())) for model in sorted(totals.models)
    ]
    episodes = [episode for node in present for episode in node.episodes]
    teams, workloads = _count_hits(episodes, period)
    return FleetHistory(
        **dict(totals.fleet.figures()),
        since=period.since,
        until=period.until,
        days=round(period.hours_of(*period) / 24, 1),
        warnings=coverage.warnings,
        nodes=len(present),
        nodes_left=sum(node.has_left and node.tenures[-1].until < period.until for node in present),
        models=tuple(models),
        faults=totals.faults.counts(),
        widespread_faults=totals.widespread.counts(),
        repairs=_count_repairs(episodes, period),
        worst_nodes=tuple(sorted(totals.failed_nodes, key=_worst_first)[:_MAX_WORST_NODES]),
        teams=teams,
        workloads=workloads,
    )


def _worst_first(row: FaultCount | NodeCount) -> tuple[int, float]:
    return -row.incidents, -row.gpu_hours_lost


class _Totals:
    """Adds up the nodes' histories for the whole fleet, by model, by fault and by node."""

    def __init__(self, period: Period) -> None:
        self._period = period
        self.fleet = _Tally(period)
        self.models: dict[str, _Tally] = defaultdict(lambda: _Tally(period))
        self.faults = _FaultTally(period, Downtime.HARDWARE)
        self.widespread = _FaultTally(period, Downtime.WIDESPREAD)
        self.failed_nodes: list[NodeCount] = []

    def add_node(self, node: NodePast, tenures: Iterable[Tenure]) -> None:
        """Adds one node's incidents, and its `tenures` within the period."""
        period = self._period
        for tenure in tenures:
            self.fleet.add_tenure(tenure)
            self.models[tenure.model].add_tenure(tenure)
        failures, node_tally = group_failures(node), _Tally(period)
        for episode in node.episodes:
            if episode.start < period.until and not ended_by(episode, period.since):
                hours = hours_down(episode, period)
                for tally in (self.fleet, self.models[episode.model], node_tally):
                    tally.add_episode(episode, hours, is_first=episode.opened in failures)
                if episode.nature is Nature.WIDESPREAD:
                    self.widespread.add([episode])
        for group in failures.values():
            self.faults.add(group)
        lost = node_tally.down[Downtime.HARDWARE]
        if node_tally.failures or lost:
            self.failed_nodes.append(
                NodeCount(node=node.name, incidents=node_tally.failures, gpu_hours_lost=round_hours(lost))
            )


class _FaultTally:
    """Counts incidents by fault code and GPU model. An incident with two codes counts under both."""

    def __init__(self, period: Period, heading: Downtime) -> None:
        self._period, self._heading = period, heading
        self._incidents: Counter[tuple[str, str]] = Counter()
        self._lost: dict[tuple[str, str], float] = defaultdict(float)

    def add(self, group: list[Episode]) -> None:
        """Adds a group of incidents that together count as one."""
        period, causes = self._period, set()
        for episode in group:
            own = {(fault.code, episode.model) for fault in episode.faults if fault.at < period.until}
            causes |= own
            if hours := hours_down(episode, period).get(self._heading):
                for cause in own:
                    self._lost[cause] += hours * episode.gpus
        if period.includes(group[0].began):
            self._incidents.update(causes)

    def counts(self) -> tuple[FaultCount, ...]:
        rows = (
            FaultCount(
                code=code,
                model=model,
                incidents=self._incidents[code, model],
                gpu_hours_lost=round_hours(self._lost[code, model]),
            )
            for code, model in sorted({*self._incidents, *self._lost})
        )
        return tuple(sorted(rows, key=_worst_first))


def _count_repairs(episodes: Iterable[Episode], period: Period) -> tuple[RepairCount, ...]:
    """Counts the repairs within the period, by step."""
    repairs = [repair for episode in episodes for repair in episode.repairs if period.includes(repair.at)]
    tried = Counter(repair.repair for repair in repairs)
    worked = Counter(repair.repair for repair in repairs if repair.worked)
    return tuple(RepairCount(repair=step, tried=tried[step], worked=worked[step]) for step in sorted(tried))


def _count_hits(
    episodes: Iterable[Episode], period: Period
) -> tuple[tuple[TeamCount, ...], tuple[WorkloadCount, ...]]:
    """Counts, for each namespace and each workload, the incidents and the maintenances that hit it."""
    teams: dict[str, Counter[bool]] = defaultdict(Counter)  # True counts maintenances, False incidents
    workloads: dict[tuple[str, str], Counter[bool]] = defaultdict(Counter)
    for episode in episodes:
        hits = {
            (hit.namespace, hit.workload, is_by_maintenance(episode, hit))
            for hit in episode.hits
            if period.includes(hit.at)
        }
        for namespace, workload, planned in hits:
            workloads[namespace, workload][planned] += 1
        for namespace, planned in {(namespace, planned) for namespace, _, planned in hits}:
            teams[namespace][planned] += 1

    def rank(row: TeamCount) -> tuple[int, int]:
        return -row.incidents, -row.maintenances

    team_rows = (
        TeamCount(namespace=namespace, incidents=count[False], maintenances=count[True])
        for namespace, count in sorted(teams.items())
    )
    workload_rows = (
        WorkloadCount(namespace=namespace, workload=name, incidents=count[False], maintenances=count[True])
        for (namespace, name), count in sorted(workloads.items())
    )
    return tuple(sorted(team_rows, key=rank)), tuple(sorted(workload_rows, key=rank))
