"""Lists the fleet's incidents, one in each row, for `gpugate history --incidents`.

An `Episode` is one incident or maintenance in a node's stored history. These records are also the command's
JSON output, so keys may only be added.
"""

from collections.abc import Iterable
from typing import Literal

from cli.history.coverage import Coverage
from cli.history.downtime import Downtime, ended_by, hours_down, hours_to_repair, is_by_maintenance
from cli.history.fleet import group_failures
from cli.history.period import Period, round_hours
from cli.history.roster import NodePast
from gpugate.api.history import Episode, Nature, PastFault
from gpugate.api.incident import incident_id
from gpugate.api.record import Record

_HELD = (Downtime.HARDWARE, Downtime.WIDESPREAD, Downtime.OTHER)
_WORKED = {True: "worked", False: "failed", None: "unknown"}


class IncidentRow(Record):
    """One incident, as it was at the end of the period."""

    node: str
    id: str
    pool: str
    model: str
    gpus: int
    nature: Nature
    faults: tuple[str, ...]
    parts: tuple[str, ...]  # serial numbers, or else UUIDs or PCI addresses
    began: float  # `began` and `ended` are in epoch seconds
    ended: float | None  # None if the incident was still open at the end of the period
    outcome: Literal["open", "returned", "nodeDeleted"]
    counted: bool  # the incident counts towards `hardwareIncidents` in the fleet's report
    hours_to_repair: float | None
    gpu_hours_held: float  # both kinds of GPU-hours count only the time within the period
    gpu_hours_faulty_not_held: float
    repairs: tuple[str, ...]  # as in `reset:failed`
    namespaces: tuple[str, ...]  # of the workloads that the incident affected
    workloads: tuple[str, ...]  # as in `team/Job/train`


class IncidentList(Record):
    """The whole list. `since` and `until` bound the covered part of the period, in epoch seconds."""

    v: Literal[1] = 1
    since: float
    until: float
    warnings: tuple[str, ...]
    incidents: tuple[IncidentRow, ...]  # oldest first


def list_incidents(nodes: Iterable[NodePast], coverage: Coverage) -> IncidentList:
    """Lists the incidents that were open at some time in the period. Planned maintenance is left out."""
    period, rows = coverage.period, []
    for node in nodes:
        failures = group_failures(node)
        for episode in node.episodes:
            overlaps = episode.began < period.until and not ended_by(episode, period.since)
            if overlaps and episode.nature is not Nature.PLANNED:
                rows.append(_row(node, episode, period, is_first=episode.opened in failures))
    rows.sort(key=lambda row: (row.began, row.node))
    return IncidentList(
        since=period.since, until=period.until, warnings=coverage.warnings, incidents=tuple(rows)
    )


def _row(node: NodePast, episode: Episode, period: Period, *, is_first: bool) -> IncidentRow:
    """Returns an incident's row. `is_first` says that it is the first of its group in `group_failures`."""
    hours, repair_hours = hours_down(episode, period), hours_to_repair(episode, period)
    faults = [fault for fault in episode.faults if fault.at < period.until]
    hits = [hit for hit in episode.hits if hit.at < period.until and not is_by_maintenance(episode, hit)]
    ended = episode.closed if ended_by(episode, period.until) else None
    return IncidentRow(
        node=node.name,
        id=incident_id(episode.opened),
        pool=episode.pool,
        model=episode.model,
        gpus=episode.gpus,
        nature=episode.nature,
        faults=tuple(dict.fromkeys(fault.code for fault in faults)),
        parts=_faulty_parts(node, faults),
        began=episode.began,
        ended=ended,
        outcome=_outcome(episode, period),
        counted=is_first and period.includes(episode.began),
        hours_to_repair=None if repair_hours is None else round_hours(repair_hours),
        gpu_hours_held=round_hours(episode.gpus * sum(hours.get(downtime, 0) for downtime in _HELD)),
        gpu_hours_faulty_not_held=round_hours(episode.gpus * hours.get(Downtime.NOT_HELD, 0)),
        repairs=_repairs(episode, period),
        namespaces=tuple(sorted({hit.namespace for hit in hits})),
        workloads=tuple(sorted({f"{hit.namespace}/{hit.workload}" for hit in hits})),
    )


def _faulty_parts(node: NodePast, faults: Iterable[PastFault]) -> tuple[str, ...]:
    """Names each faulty part once: a GPU by its serial number or UUID, and any other by its PCI address."""
    parts = (part for fault in faults for part in fault.gpus or [fault.pci] if part)
    return tuple(dict.fromkeys(node.serials.get(part, part) for part in parts))


def _repairs(episode: Episode, period: Period) -> tuple[str, ...]:
    """Returns each repair before the end of the period with its outcome, as in `reset:failed`."""
    repairs = (repair for repair in episode.repairs if repair.at < period.until)
    return tuple(f"{repair.repair}:{_WORKED[repair.worked]}" for repair in repairs)


def _outcome(episode: Episode, period: Period) -> Literal["open", "returned", "nodeDeleted"]:
    """Says how the incident had ended by the end of the period, if it had."""
    if not ended_by(episode, period.until):
        return "open"
    return "nodeDeleted" if episode.node_deleted else "returned"
