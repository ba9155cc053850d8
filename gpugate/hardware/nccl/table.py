"""Reads the rows of the table that nccl-tests prints. A damaged row is counted, and never guessed at."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

ROW_HEAD = re.compile(
    r"(?<![\d.])(\d{1,15})\s+\d{1,15}\s+[a-z]\w{1,9}\s+(sum|prod|min|max|avg|mulsum|none)\b"
)
_NUMBER = re.compile(r"-?\d[\d.]*(?:e[+-]?\d+)?|N/A|-?nan|inf")
_TAG = re.compile(r"\[[^\]]{1,60}\](?:<\w+>)?:?")
# A row has two halves: one for the out-of-place run, and one for the in-place run. Each half has these four
# cells: time, algbw, busbw and #wrong. Only the two speeds are sure to have decimals.
_HALF = 4
_SPEED = re.compile(r"\d+\.\d+|\d{4,}|\d[\d.]*e[+-]?\d+")
_COUNT = re.compile(r"\d+|\d(?:\.\d+)?e[+-]\d+|N/A")


@dataclass(frozen=True)
class Row:
    size: int  # bytes
    algbw: float
    busbw: tuple[float, float]  # out of place, in place
    wrong: int | None  # how many values were wrong; None if they were not checked


@dataclass
class Table:
    rows: list[Row] = field(default_factory=list)
    unread: int = 0  # rows that begin and cannot be read to their end
    foreign: bool = False  # the table is another collective's; an all-reduce has an operator and no root


class _Columns(NamedTuple):
    """The layout that the table's header shows, or the usual one if there is no header."""

    width: int = _HALF  # the cells in each half of a row; options add columns
    counts_wrong: bool = True  # False if the last cell of a half is a rounding error, and not a count
    has_root: bool | None = None  # whether there is a `root` column; None if there is no header


def read_table(lines: Sequence[str]) -> Table:
    table, columns, size = Table(), _Columns(), 0
    cells: list[str] | None = None  # the cells of the row that is being read; None between rows
    for line in lines:
        words = line.split()
        if words.count("busbw") == 2:
            columns = _read_header(words)
            table.foreign |= "type" in words and not {"redop", "op"} & set(words)
        if head := ROW_HEAD.search(line):
            table.unread += 1
            size = int(head[1])
            cells, is_foreign = _begin_row(line, head, columns)
            table.foreign |= is_foreign
        elif cells is not None:
            cells += _later_halves(line, columns.width)
        if cells is not None and len(cells) >= columns.width + _HALF:
            halves = cells[:_HALF], cells[columns.width : columns.width + _HALF]
            if all(map(_is_half, halves)) and (row := read_row(size, *halves, columns.counts_wrong)):
                table.rows.append(row)
                table.unread -= 1
            cells = None
    return table


def _read_header(words: list[str]) -> _Columns:
    first = words.index("busbw")
    return _Columns(max(_HALF, words.index("busbw", first + 1) - first), "#wrong" in words, "root" in words)


def _begin_row(line: str, head: re.Match[str], columns: _Columns) -> tuple[list[str] | None, bool]:
    """Returns the cells of a row's first line, and whether the row is another collective's.

    The cells are None if the line ends in the middle of a half.
    """
    cells, root = _cells(line, head), "-1"
    if cells and (cells[0] == "-1" or (len(cells) % columns.width == 1 and columns.has_root is not False)):
        root = cells.pop(0)
    is_foreign = head[2] == "none" or (root.isdecimal() and bool(columns.has_root or cells))
    is_broken = len(cells) < columns.width + _HALF and len(cells) % columns.width != 0
    return None if is_broken else cells, is_foreign


def _later_halves(line: str, width: int) -> list[str]:
    """Returns the whole halves at the end of a line. NCCL's log can split a row between its halves."""
    tail = list(takewhile(_NUMBER.fullmatch, reversed(_TAG.sub(" ", line).split())))
    return list(reversed(tail[: len(tail) // width * width]))


def _cells(line: str, head: re.Match[str]) -> list[str]:
    """Returns the numbers after a row's head.

    A row is printed in three pieces, and a launcher may put its tag before each.
    """
    tag, rest = line[: head.start()].strip(), line[head.end() :]
    if tag and not tag.isdecimal():
        rest = rest.replace(tag, " ")
    return list(takewhile(_NUMBER.fullmatch, _TAG.sub(" ", rest).split()))


def _is_half(half: Sequence[str]) -> bool:
    return bool(_SPEED.fullmatch(half[1]) and _SPEED.fullmatch(half[2]) and _COUNT.fullmatch(half[3]))


def read_row(size: int, first: Sequence[str], second: Sequence[str], counts_wrong: bool) -> Row | None:
    """Returns the row that has these two halves, or None if a cell is not a usable number."""
    try:
        speeds = float(first[1]), float(first[2]), float(second[2])
        errors = [float(half[3]) for half in (first, second) if half[3] != "N/A"]
        # Before 2022 the column held the largest rounding error, which is rarely zero; the footer decides.
        wrong = sum(int(error) for error in errors if counts_wrong) if errors else None
    except (ValueError, OverflowError):
        return None
    return Row(size, speeds[0], speeds[1:], wrong) if all(map(math.isfinite, speeds)) else None
