"""Formats and prints text for people, for all commands.

Text from the cluster must go through `plain` or `say`, so that it cannot control the terminal.
"""

import json
import logging
from collections.abc import Iterable, Sequence

import click
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpugate.api.record import Record
from gpugate.kube.events import timestamp
from gpugate.util.text import printable, time_left

_PIPE_WIDTH = 100_000  # so that `grep` finds a message on one line, and whole
_MAX_NAMES = 3  # how many names `some` lists
GAP = "  "  # between columns


def open_console() -> Console:
    """Returns the console to print to. It wraps no lines if the output is a pipe or a file."""
    # The parsers that the commands share with the services log each object that they skip. Silence that.
    logging.getLogger().addHandler(logging.NullHandler())
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def show(console: Console, content: RenderableType) -> None:
    """Prints the content without trailing spaces. What the terminal cannot encode becomes `?`."""
    with console.capture() as capture:
        console.print(content)
    text = "\n".join(line.rstrip() for line in capture.get().splitlines())
    click.echo(text.encode(console.encoding, "replace").decode(console.encoding), color=True)


def say(line: str) -> None:
    """Prints one line, with control characters made harmless."""
    click.echo(printable(line))


def show_json(record: Record) -> None:
    """Prints a record as indented JSON."""
    click.echo(json.dumps(record.to_json(), indent=2))


def plain(text: str, style: str = "") -> Text:
    """Returns styled text, with control characters made harmless."""
    return Text(printable(text), style)


def columns(*rows: Sequence[Text | str], indent: int = 0) -> RenderableType:
    """Returns the rows as aligned columns, of which only the last one wraps."""
    table = Table.grid(padding=(0, 2))
    for _ in rows[0][1:]:
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return Padding(table, (0, 0, 0, indent), expand=False)


def paragraphs(blocks: Iterable[Sequence[RenderableType]]) -> Group:
    """Joins blocks of lines, with an empty line between them. Empty blocks are left out."""
    lines: list[RenderableType] = []
    for block in blocks:
        if lines and block:
            lines.append(Text())
        lines += block
    return Group(*lines)


def aligned(
    rows: Sequence[Sequence[Text]], width: int, *, figures_from: int | None = None, unicode: bool = False
) -> list[Text]:
    """Returns one aligned line for each row, cut at `width`.

    The columns from the index `figures_from` on are aligned to the right. A rich Table would do the same, but
    would take seconds for 5,000 rows.
    """
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        for index, (cell, room) in enumerate(zip(row, widths, strict=True)):
            cell.align("left" if figures_from is None or index < figures_from else "right", room)
        line = Text(GAP).join(row)
        line.rstrip()
        line.truncate(width, overflow="ellipsis" if unicode else "crop")
        lines.append(line)
    return lines


def number(value: float) -> str:
    """Writes a number with thousands separators and at most one decimal, as in `1,200` or `2.5`."""
    return f"{value:,.1f}".removesuffix(".0")


def counted(count: float, noun: str) -> str:
    """Writes a count with its noun, as in `1 node` or `3 nodes`."""
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def wants_json() -> bool:
    """Says whether the running command prints JSON, in which no list is cut short."""
    context = click.get_current_context(silent=True)
    return context is not None and context.params.get("output") == "json"


def some(names: Sequence[str]) -> str:
    """Lists the first few names, as in `a, b, c and 97 more`. For JSON output it lists all of them."""
    rest = len(names) - _MAX_NAMES
    if rest <= 0 or wants_json():
        return ", ".join(names)
    return f"{', '.join(names[:_MAX_NAMES])} and {rest:,} more"


def describe_future_time(time: float, now: float) -> str:
    """Writes a time both ways, as in `in 5m (2027-01-05T22:00:00Z)`."""
    return f"in {time_left(time - now)} ({timestamp(time)})"
