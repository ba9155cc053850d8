"""Turns the fleet's report and its list of incidents into the text that `gpugate history` prints."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from cli.history.fleet import FaultCount, FleetHistory
from cli.history.incidents import IncidentList
from cli.views.terminal import aligned, counted, number, paragraphs, plain
from gpugate.fleet.capacity import UNKNOWN_MODEL
from gpugate.kube.events import timestamp

_MAX_ROWS = 15
_NONE = "-"


def render_fleet(fleet: FleetHistory, width: int) -> Group:
    """Returns the report: a heading with any warnings, the fleet's totals, and the tables."""
    left = f", of which {fleet.nodes_left:,} left" if fleet.nodes_left else ""
    headline = f"{counted(fleet.nodes, 'node')}{left}, {_between(fleet.since, fleet.until)}"
    blocks: list[Sequence[RenderableType]] = [_heading(headline, fleet.warnings)]
    if fleet.nodes:
        totals = [[Text(label), Text(value)] for label, value in _totals(fleet)]
        blocks += [aligned(totals, width, figures_from=1), *_tables(fleet, width)]
    return paragraphs(blocks)


def _between(since: float, until: float) -> str:
    return f"from {timestamp(since)} until {timestamp(until)}"


def _heading(headline: str, warnings: Iterable[str]) -> list[Text]:
    return [Text(headline, "bold"), *(plain(warning, "bold yellow") for warning in warnings)]


def _figure(value: float | None) -> str:
    """Formats a number of hours. A number below 1 keeps two significant digits."""
    if value is None:
        return _NONE
    return f"{value:.2g}" if 0 < value < 1 else number(value)


def _percent(value: float | None) -> str:
    """Writes a percentage with two decimals. It rounds down, so that 99.999% is not shown as 100%."""
    return _NONE if value is None else f"{value:.4f}"[:-2] + "%"


def _totals(fleet: FleetHistory) -> Iterator[tuple[str, str]]:
    """Yields the label and the value of each of the fleet's figures."""
    yield "GPU availability", _percent(fleet.availability_percent)
    yield "  apart from planned maintenance", _percent(fleet.availability_without_maintenance_percent)
    yield "GPU-hours in the fleet", _figure(fleet.gpu_hours)
    yield "  lost to hardware faults", _figure(fleet.gpu_hours_lost)
    shown_unless_zero = (
        ("  with a fault, but not held", fleet.gpu_hours_faulty_not_held),
        ("  lost to faults that many nodes shared", fleet.gpu_hours_widespread),
        ("  held for a test, with no hardware fault", fleet.gpu_hours_under_test),
    )
    yield from ((label, _figure(hours)) for label, hours in shown_unless_zero if hours)
    yield "  in planned maintenance", _figure(fleet.gpu_hours_planned)
    yield "Hardware incidents (a node's repeats within a day count once)", number(fleet.hardware_incidents)
    yield "Open at the end of the period", number(fleet.open_incidents)
    yield "Mean hours between failures, in the whole fleet", _figure(fleet.hours_between_incidents)
    yield "Mean hours between failures, for one node", _figure(fleet.node_hours_between_incidents)
    yield "Median hours to repair", _figure(fleet.median_hours_to_repair)
    yield "Mean hours to repair", _figure(fleet.mean_hours_to_repair)


def _tables(fleet: FleetHistory, width: int) -> Iterator[list[Text]]:
    """Yields the tables by model, fault, repair step, node, namespace and workload."""

    def table(names: Sequence[str], figures: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Text]:
        lines = _table([*names, *figures], rows[:_MAX_ROWS], width, len(names))
        if len(rows) > _MAX_ROWS:
            lines.append(Text(f"+ {len(rows) - _MAX_ROWS:,} more; -o csv and -o json list all", "dim"))
        return lines

    def of_faults(title: str, faults: Iterable[FaultCount]) -> list[Text]:
        rows = [
            (fault.code, _model(fault.model), number(fault.incidents), _figure(fault.gpu_hours_lost))
            for fault in faults
        ]
        return table([title, "MODEL"], ["INCIDENTS", "GPU-HOURS LOST"], rows)

    models = [
        (
            _model(row.model),
            _percent(row.availability_percent),
            number(row.hardware_incidents),
            _figure(row.gpu_hours_lost),
            _figure(row.node_hours_between_incidents),
        )
        for row in fleet.models
    ]
    yield table(["MODEL"], ["AVAILABILITY", "INCIDENTS", "GPU-HOURS LOST", "NODE MTBF"], models)
    yield of_faults("FAULT", fleet.faults)
    yield of_faults("SHARED FAULT", fleet.widespread_faults)
    repairs = [(row.repair, number(row.tried), number(row.worked)) for row in fleet.repairs]
    yield table(["REPAIR"], ["TRIED", "WORKED"], repairs)
    nodes = [(row.node, number(row.incidents), _figure(row.gpu_hours_lost)) for row in fleet.worst_nodes]
    yield table(["NODE"], ["INCIDENTS", "GPU-HOURS LOST"], nodes)
    teams = [(row.namespace, number(row.incidents), number(row.maintenances)) for row in fleet.teams]
    yield table(["NAMESPACE"], ["INCIDENTS", "MAINTENANCES"], teams)
    workloads = [
        (row.namespace, row.workload, number(row.incidents), number(row.maintenances))
        for row in fleet.workloads
    ]
    yield table(["NAMESPACE", "WORKLOAD"], ["INCIDENTS", "MAINTENANCES"], workloads)


def _model(model: str) -> str:
    return model.replace("NVIDIA-", "") or UNKNOWN_MODEL


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], width: int, figures_from: int | None = None
) -> list[Text]:
    """Returns the lines of a table, or none at all if it has no rows."""
    cells = [[Text(title, "dim") for title in header], *([*map(plain, row)] for row in rows)]
    return aligned(cells, width, figures_from=figures_from) if rows else []


def render_incidents(listing: IncidentList, width: int) -> Group:
    """Returns a heading with any warnings, and one line for each incident."""
    headline = f"{counted(len(listing.incidents), 'incident')} {_between(listing.since, listing.until)}"
    rows = [
        (
            timestamp(row.began),
            row.node,
            row.nature,
            ",".join(row.faults) or _NONE,
            row.outcome,
            _figure(row.hours_to_repair),
            _figure(row.gpu_hours_held),
            " ".join(row.workloads),
        )
        for row in listing.incidents
    ]
    header = ("BEGAN", "NODE", "NATURE", "FAULTS", "OUTCOME", "HOURS", "GPU-HOURS HELD", "WORKLOADS")
    return paragraphs([_heading(headline, listing.warnings), _table(header, rows, width)])
