"""Writes the reports of `gpugate history` as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from cli.history.fleet import Figures, FleetHistory
from cli.history.incidents import IncidentList, IncidentRow
from gpugate.api.record import Record
from gpugate.kube.events import timestamp
from gpugate.util.text import printable

_MAX_CELL_LENGTH = 32_000  # Excel takes 32,767 characters
_TIME_COLUMNS = ("began", "ended")


def fleet_csv(fleet: FleetHistory) -> str:
    """Returns the fleet's report, with one figure in each row."""
    rows = ([*map(_cell, row)] for row in _figures(fleet))
    return _to_csv(("kind", "name", "model", "figure", "value"), rows)


def _figures(fleet: FleetHistory) -> Iterator[tuple[object, ...]]:
    """Yields each figure of the report as its kind, name, model, figure and value."""

    def rows_of(row: Record, kind: str, name: str, model: str, *fields: str) -> Iterator[tuple[object, ...]]:
        return ((kind, name, model, *figure) for figure in row.model_dump(include=set(fields)).items())

    yield from rows_of(fleet, "fleet", "", "", *Figures.model_fields, "days", "nodes", "nodes_left")
    for model in fleet.models:
        yield from rows_of(model, "model", "", model.model, *Figures.model_fields)
    for kind, faults in (("fault", fleet.faults), ("widespreadFault", fleet.widespread_faults)):
        for fault in faults:
            yield from rows_of(fault, kind, fault.code, fault.model, "incidents", "gpu_hours_lost")
    for repair in fleet.repairs:
        yield from rows_of(repair, "repair", repair.repair, "", "tried", "worked")
    for node in fleet.worst_nodes:
        yield from rows_of(node, "node", node.node, "", "incidents", "gpu_hours_lost")
    for team in fleet.teams:
        yield from rows_of(team, "team", team.namespace, "", "incidents", "maintenances")
    for workload in fleet.workloads:
        name = f"{workload.namespace}/{workload.workload}"
        yield from rows_of(workload, "workload", name, "", "incidents", "maintenances")


def incidents_csv(listing: IncidentList) -> str:
    """Returns one row for each incident, with the JSON keys as the header."""
    header = [field.alias or name for name, field in IncidentRow.model_fields.items()]
    rows = (
        [
            timestamp(value) if name in _TIME_COLUMNS and value is not None else _cell(value)
            for name, value in row
        ]
        for row in listing.incidents
    )
    return _to_csv(header, rows)


def _to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """Returns a value in the form for its cell. A tuple becomes one cell, with spaces between its items."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return _as_text(" ".join(value))
    return _as_text(value) if isinstance(value, str) else value


def _as_text(cell: str) -> str:
    """Returns text that a spreadsheet keeps as text.

    A spreadsheet would otherwise run a formula, split the cell at a semicolon, or turn digits into a number
    or a date.
    """
    cell = printable(cell, _MAX_CELL_LENGTH).replace(";", ",")
    return cell if not cell or cell[0].isalpha() else f"'{cell}"
