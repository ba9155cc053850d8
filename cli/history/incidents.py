"""One row for each incident. These records are also its JSON, so keys may only be added."""

from collections.abc import Iterable
from typing import Literal

from cli.history.coverage import Coverage
from cli.history.downtime import Downtime, ended_by, hours_down, hours_to_repair, is_by_maintenance
from cli.history.fleet import failures_of
from cli.history.period import Period, round_hours
from cli.history.roster import NodePast
from gpugate.api.history import Episode, Nature
from gpugate.api.incident import incident_id
from gpugate.api.record import Record

_HELD = (Downtime.HARDWARE, Downtime.WIDESPREAD, Downtime.OTHER)
_WORKED = {True: "worked", False: "failed", None: "unknown"}


class IncidentRow(Record):
    """An incident as it stood at the end of the period."""

    node: str
    id: str
    pool: str
    model: str
    gpus: int
    nature: Nature
    faults: tuple[str, ...]
    parts: tuple[str, ...]  # serial numbers, or else UUIDs or PCI addresses
    began: float  # this and the next are in epoch seconds
    ended: float | None
    outcome: Literal["open", "returned", "nodeDeleted"]
    counted: bool  # it is one of the report's `hardwareIncidents`
    hours_to_repair: float | None
    gpu_hours_held: float  # this and the next are within the period
    gpu_hours_faulty_not_held: float
    repairs: tuple[str, ...]  # as in `reset:failed`
    namespaces: tuple[str, ...]
    workloads: tuple[str, ...]  # as in `team/Job/train`


class IncidentList(Record):
    v: Literal[1] = 1
    since: float
    until: float
    warnings: tuple[str, ...]
    incidents: tuple[IncidentRow, ...]  # oldest first


def list_incidents(nodes: Iterable[NodePast], coverage: Coverage) -> IncidentList:
    """Lists the incidents that were open at some time in the period. Maintenance is no incident."""
    period, rows = coverage.period, []
    for node in nodes:
        failures = failures_of(node)
        for episode in node.episodes:
            overlaps = episode.began < period.until and not ended_by(episode, period.since)
            if overlaps and episode.nature is not Nature.PLANNED:
                rows.append(_row(node, episode, period, is_first=episode.opened in failures))
    rows.sort(key=lambda row: (row.began, row.node))
    return IncidentList(
        since=period.since, until=period.until, warnings=coverage.warnings, incidents=tuple(rows)
    )


def _row(node: NodePast, episode: Episode, period: Period, *, is_first: bool) -> IncidentRow:
    hours, repair_hours = hours_down(episode, period), hours_to_repair(episode, period)
    faults = [fault for fault in episode.faults if fault.at < period.until]
    parts = (node.serials.get(part, part) for fault in faults for part in fault.gpus or [fault.pci] if part)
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
        parts=tuple(dict.fromkeys(parts)),
        began=episode.began,
        ended=ended,
        outcome=_outcome(episode, period),
        counted=is_first and period.includes(episode.began),
        hours_to_repair=None if repair_hours is None else round_hours(repair_hours),
        gpu_hours_held=round_hours(episode.gpus * sum(hours.get(downtime, 0) for downtime in _HELD)),
        gpu_hours_faulty_not_held=round_hours(episode.gpus * hours.get(Downtime.NOT_HELD, 0)),
        repairs=tuple(
            f"{repair.repair}:{_WORKED[repair.worked]}"
            for repair in episode.repairs
            if repair.at < period.until
        ),
        namespaces=tuple(sorted({hit.namespace for hit in hits})),
        workloads=tuple(sorted({f"{hit.namespace}/{hit.workload}" for hit in hits})),
    )


def _outcome(episode: Episode, period: Period) -> Literal["open", "returned", "nodeDeleted"]:
    if not ended_by(episode, period.until):
        return "open"
    return "nodeDeleted" if episode.node_deleted else "returned"
