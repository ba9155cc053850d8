"""Turns a `Status` into the text that `gpugate status` prints.

The text can be read without colour, and its length does not grow with the fleet.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Group
from rich.text import Text

from cli.status.domains import domain_table
from cli.status.summary import NodeStatus, Status
from cli.views.terminal import GAP, aligned, counted, number, paragraphs, plain
from gpugate.api.findings import Verdict
from gpugate.api.names import State
from gpugate.fleet.capacity import Count
from gpugate.fleet.supply import Standing
from gpugate.util.text import age, time_left

MAX_ROWS = 20
_MAX_EXTRA_LINES = 5  # the most lines about waits, and the most about groups of nodes that are not listed
_MAX_GPU_MARKS = 16
_MIN_WHY_WIDTH = 36


class Mark(NamedTuple):
    """The character that stands for one GPU in a node's row, and its meaning for the legend."""

    meaning: str
    glyph: str
    ascii: str
    style: str


_FAULT = Mark("fault", "✗", "X", "bold red")
_ALLOCATED = Mark("allocated", "■", "#", "cyan")
_ALLOCATED_OR_IDLE = Mark("allocated or idle", "◧", "+", "cyan")
_FREE = Mark("free", "□", "o", "green")
_UNAVAILABLE = Mark("unavailable", "·", ".", "yellow")
_UNKNOWN = Mark("unknown", "?", "?", "yellow")
_REASONS_FOR_UNKNOWN = ("NoAgent", "AgentSilent", "WatchBlind", "WatchInDoubt", "AwaitsRetest")
_URGENT_STATES = (State.NEEDS_HUMAN, State.DEFERRED)

Row = list[Text]


def render(
    status: Status,
    *,
    now: float,
    width: int,
    rows: int | None = MAX_ROWS,
    unicode: bool = True,
    by: str = "model",
) -> Group:
    """Returns the headline, the nodes, their waits, the totals `by` model, pool or domain, and a legend.

    At most `rows` nodes are listed, and None lists all. Nodes with nothing to report are listed only if all
    nodes fit.
    """
    nodes, troubled = status.nodes, [node for node in status.nodes if node.reason]
    shown = nodes if rows is None or len(nodes) <= rows else troubled[:rows]
    blocks = [[_headline(status), *(plain(warning, "bold yellow") for warning in status.warnings)]]
    if shown:
        blocks.append([*_node_table(shown, now, width, unicode), *_left_out(nodes, troubled, len(shown))])
        blocks.append([_wait_line(node, now) for node in shown if node.waiting_for][:_MAX_EXTRA_LINES])
    if nodes:
        blocks.append(_totals_table(status, by, width))
    if shown:
        blocks.append([_footer(shown, unicode)])
    return paragraphs(blocks)


def _totals_table(status: Status, by: str, width: int) -> list[Text]:
    if by == "domain":
        return domain_table(status.domains, width)
    return _pool_table(status, width) if by == "pool" else _model_table(status, width)


def _headline(status: Status) -> Text:
    """Returns the first line: the fleet's size, how many nodes need attention, and the modes."""
    if not status.nodes:
        return Text("No GPU node was found. If that is wrong, run `gpugate doctor`.", "bold yellow")
    size = f"{counted(status.gpus.total, 'GPU')} on {counted(len(status.nodes), 'node')}: "
    troubled = sum(node.needs_attention for node in status.nodes)
    in_maintenance = sum(node.in_maintenance for node in status.nodes)
    if troubled:
        verdict = Text(f"{counted(troubled, 'node')} to look at", "bold yellow")
    elif status.warnings or in_maintenance:
        verdict = Text("no fault is known", "bold")
    else:
        verdict = Text("all healthy", "bold green")
    if in_maintenance:
        verdict = Text.assemble(verdict, (f", {counted(in_maintenance, 'node')} in maintenance", "cyan"))
    modes = "".join(f"; pool {pool}: {mode}" for pool, mode in status.pool_modes.items())
    return Text.assemble((size, "bold"), verdict, plain(f"  (mode {status.mode}{modes})", "dim"))


def _wait_line(node: NodeStatus, now: float) -> Text:
    """Says what a node waits for, for how long, and what happens at its deadline."""
    line = f"{node.name} waits for {node.waiting_for}"
    if node.wait_ends and node.wait_ends > now:
        line += f", for up to {time_left(node.wait_ends - now)} more"
    if node.deadline and node.deadline > now:
        line += f"; if it is still {node.state} in {time_left(node.deadline - now)}, {node.on_deadline}"
    return plain(f"{line}. {node.wait_cause}".rstrip(), "dim")


def _marks(node: NodeStatus) -> list[Mark]:
    """Returns a mark for each of the node's GPUs.

    If it is known which GPUs the pods have, each mark is at its GPU's own index. Otherwise the allocated GPUs
    fill the row from the left. In a row with a fault that would mislead, so the other GPUs are shown as
    "allocated or idle".
    """
    gpus, allocated = node.gpus, node.allocated_gpus
    if allocated is None and node.faulty_gpus:
        return [_FAULT if index in node.faulty_gpus else _ALLOCATED_OR_IDLE for index in range(gpus.total)]
    if allocated is None:
        allocated = tuple(range(math.ceil(gpus.allocated)))
    marks = dict.fromkeys(allocated, _ALLOCATED) | dict.fromkeys(node.faulty_gpus, _FAULT)
    idle = [index for index in range(gpus.total) if index not in marks]
    if node.standing is Standing.UNKNOWN:
        marks |= dict.fromkeys(idle, _UNKNOWN)
    else:
        marks |= dict.fromkeys(idle[: math.floor(gpus.free)], _FREE)
    return [marks.get(index, _UNAVAILABLE) for index in range(gpus.total)]


def _glyph(mark: Mark, unicode: bool) -> tuple[str, str]:
    """Returns a mark's character and its style."""
    return mark.glyph if unicode else mark.ascii, mark.style


def _gpu_marks_cell(node: NodeStatus, unicode: bool) -> Text:
    """Returns the cell under GPUS. If there are too many marks, it ends with a count of the rest."""
    marks = _marks(node)
    grid = Text.assemble(*(_glyph(mark, unicode) for mark in marks[:_MAX_GPU_MARKS]))
    return grid.append(f"+{len(marks) - _MAX_GPU_MARKS}", "dim") if len(marks) > _MAX_GPU_MARKS else grid


def _state_name(node: NodeStatus) -> str:
    """Returns the node's state. A node with no incident is called Healthy only if that is known."""
    if node.state is not State.HEALTHY:
        return node.state
    if node.reason == "Untested":
        return node.reason
    return (Standing.UNKNOWN if node.reason in _REASONS_FOR_UNKNOWN else node.standing).capitalize()


def _state(node: NodeStatus) -> Text:
    """Returns the cell under STATE: the coloured state, and then flags after commas, as in kubectl."""
    if node.state in _URGENT_STATES or node.standing is Standing.FAULTY:
        style = "bold red"
    elif node.planned:
        style = "cyan"
    else:
        style = "yellow" if node.reason else "green"
    flags = {
        "paused": node.paused,
        "cordoned": node.cordoned,
        "acked": node.acknowledged_by,
        "RMA candidate": node.rma_candidates,
    }
    return Text.assemble(
        (_state_name(node), style), "".join(f",{flag}" for flag, is_set in flags.items() if is_set)
    )


def _short_model(model: str) -> Text:
    return plain(model.replace("NVIDIA-", ""))


def _tested(node: NodeStatus, now: float) -> Text:
    """Returns the cell under TESTED. It has a caveat unless the last test passed on all the node's GPUs."""
    if not node.tested_at:
        return Text()
    caveats = []
    if node.untested_gpus:
        caveats.append(f"{max(0, node.gpus.total - len(node.untested_gpus))} of {node.gpus.total} GPUs")
    if node.tested_verdict and node.tested_verdict is not Verdict.HEALTHY:
        caveats.append(node.tested_verdict)
    test = f"{age(now - node.tested_at)} {node.tested_level}"
    return Text(", ".join([test, *caveats]), "yellow" if caveats else "")


def _why(node: NodeStatus) -> Text:
    """Returns the cell under WHY: the first message, and how many more there are."""
    return plain(node.message + (f" (+{len(node.more_messages)})" if node.more_messages else ""))


def _node_table(nodes: Sequence[NodeStatus], now: float, width: int, unicode: bool) -> list[Text]:
    """Returns the table of nodes. Empty columns are left out, and so is MODEL if WHY needs the room."""
    cells = {
        "NODE": [_name(node) for node in nodes],
        "GPUS": [_gpu_marks_cell(node, unicode) for node in nodes],
        "MODEL": [_short_model(node.model) for node in nodes],
        "STATE": [_state(node) for node in nodes],
    }
    optional = {
        "FOR": [_time_in_state(node, now) for node in nodes],
        "TESTED": [_tested(node, now) for node in nodes],
    }
    cells |= {title: column for title, column in optional.items() if any(column)}
    if any(node.reason for node in nodes):
        if width - _width_of(cells.values()) < _MIN_WHY_WIDTH:
            del cells["MODEL"]
        cells["WHY"] = [_why(node) for node in nodes]
    return aligned([_header(*cells), *zip(*cells.values(), strict=True)], width, unicode=unicode)


def _name(node: NodeStatus) -> Text:
    return plain(node.name, "bold" if node.needs_attention else "")


def _time_in_state(node: NodeStatus, now: float) -> Text:
    return Text(age(now - node.state_since) if node.state_since else "")


def _width_of(table_columns: Iterable[Sequence[Text]]) -> int:
    return sum(max(map(len, column)) + len(GAP) for column in table_columns)


def _left_out(nodes: Sequence[NodeStatus], troubled: Sequence[NodeStatus], shown: int) -> Iterator[Text]:
    """Yields lines that count the nodes which are not listed, by state and reason."""
    groups = Counter((_state_name(node), node.reason) for node in troubled[shown:])
    for (label, reason), size in list(groups.items())[:_MAX_EXTRA_LINES]:
        yield plain(f"+ {size:,} {label} ({reason})", "yellow")
    if others := sum(list(groups.values())[_MAX_EXTRA_LINES:]):
        yield Text(f"+ {others:,} with other reasons", "yellow")
    if shown < len(nodes):
        healthy = len(nodes) - len(troubled)
        yield Text((f"+ {healthy:,} Healthy; " if healthy else "") + "--all lists every node", "dim")


def _model_table(status: Status, width: int) -> list[Text]:
    """Returns the counts of GPUs by model."""
    fields = _gpu_fields(status)
    rows = [
        [_short_model(model.model), *_figures([model.nodes], model.gpus, fields)] for model in status.models
    ]
    if len(rows) > 1:
        rows.append([Text("all", "bold"), *_figures([len(status.nodes)], status.gpus, fields)])
    return aligned([_header("MODEL", "NODES", "GPUS", *fields[1:]), *rows], width, figures_from=1)


def _pool_table(status: Status, width: int) -> list[Text]:
    """Returns the counts of nodes and GPUs by pool."""
    fields, pools = _gpu_fields(status), status.pools
    nodes = [(pool.nodes, pool.nodes_to_look_at, pool.nodes_in_maintenance) for pool in pools]
    rows = [
        [plain(pool.pool or "(none)"), Text(pool.mode), *_figures(counts, pool.gpus, fields)]
        for pool, counts in zip(pools, nodes, strict=True)
    ]
    if len(rows) > 1:
        totals = map(sum, zip(*nodes, strict=True))
        rows.append([Text("all", "bold"), Text(), *_figures(totals, status.gpus, fields)])
    header = _header("POOL", "MODE", "NODES", "TO LOOK AT", "MAINTENANCE", "GPUS", *fields[1:])
    lines = aligned([header, *rows], width, figures_from=2)
    if not any(pool.pool for pool in pools):
        lines.append(Text("None of these nodes is in a pool. The chart's value `pools` defines them.", "dim"))
    return lines


def _gpu_fields(status: Status) -> list[str]:
    """Returns the fields of `Count` to show. `faulty` and `unknown` are left out while they are zero."""
    return [name for name in Count._fields if name not in ("faulty", "unknown") or getattr(status.gpus, name)]


def _figures(nodes: Iterable[int], gpus: Count, fields: Sequence[str]) -> Row:
    """Returns the cells for some counts of nodes, and then for these fields of a count of GPUs."""
    values = (*nodes, *(getattr(gpus, field) for field in fields))
    return [Text(number(value), "" if value else "dim") for value in values]


def _header(*titles: str) -> Row:
    return [Text(title.upper(), "dim") for title in titles]


def _footer(nodes: Sequence[NodeStatus], unicode: bool) -> Text:
    """Returns the legend of the marks that are in use, and the command that explains the first node."""
    used = {mark for node in nodes for mark in _marks(node)}
    marks = [
        mark
        for mark in (_FAULT, _ALLOCATED, _ALLOCATED_OR_IDLE, _FREE, _UNAVAILABLE, _UNKNOWN)
        if mark in used
    ]
    parts = [Text.assemble(_glyph(mark, unicode), (f" {mark.meaning}", "dim")) for mark in marks]
    if nodes[0].reason:
        parts.append(Text.assemble(("  More: ", "dim"), plain(f"gpugate why {nodes[0].name}")))
    return Text(GAP).join(parts)
