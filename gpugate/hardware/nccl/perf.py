"""Reads what `all_reduce_perf` of nccl-tests writes: its table, of any age, and its JSON report."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from gpugate.core.errors import InputError
from gpugate.core.findings import Finding, Verdict
from gpugate.core.record import Json
from gpugate.hardware.nccl.floors import Floor, auto_floor
from gpugate.hardware.nccl.judge import judge_measurement
from gpugate.hardware.nccl.measurement import Measurement

# No pattern is anchored at the start of a line, where a launcher or a log collector puts its prefix.
_BANNER = re.compile(r"nThread \d+ nGpus")
_RANK = re.compile(r"Rank +(\d{1,6}) .{0,40}?\bon +(\S+) device +\d+ \[[^]]{0,20}\] (.+)")
_ROW = re.compile(
    r"(?<![\d.])(\d{1,15})\s+\d{1,15}\s+[a-z]\w{1,9}\s+(?:sum|prod|min|max|avg|mulsum)\b(?:\s+-1\b)?"
)
_NCCL_LOG = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ ){0,2}NCCL (?:INFO|WARN|TRACE)")
_HOST_NAME = re.compile(r"[A-Za-z][\w.-]*$")
_NUMBER = re.compile(r"\d[\d.]*(?:e[+-]?\d+)?|N/A|-?nan|inf")
_FOOTER = re.compile(r"Out of bounds values *: *(\d{1,15}) +(OK|FAILED)")
_FAILURE = re.compile(r"(?:Test )?(?:NCCL|CUDA|Cuda) failure.*|Test timeout.*|Invalid number of GPUs.*")
_COLLECTIVE = re.compile(r"Collective test starting: (\w+)")
_HALF = 4  # time, algbw, busbw and #wrong; once out of place, once in place
_LONGEST_LINE = 2000
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Row:
    size: int
    algbw: float
    busbw: tuple[float, float]  # out of place, in place
    wrong: int | None


@dataclass(frozen=True)
class PerfRun:
    rows: tuple[Row, ...] = ()
    models: tuple[str, ...] = ()  # of each rank
    hosts: int = 0
    out_of_bounds: int | None = None  # from the footer, which a run that was cut short lacks
    error: str = ""


def judge_output(text: str, min_busbw: float | None) -> list[Finding]:
    runs = read_runs(text)
    if not runs:
        message = "this is not the output of all_reduce_perf" if text.strip() else "the output is empty"
        if "not enough slots" in text:
            message = "no test ran: mpirun has too few slots for the ranks that it was asked for"
        return [Finding(code="NcclNotRun", verdict=Verdict.INCONCLUSIVE, message=message)]
    findings = []
    for run in runs:
        measurement = _measurement(run)
        if min_busbw is not None:
            floor = Floor(min_busbw, "set by --min-busbw")
        elif run.hosts > 1:
            floor = Floor(None, "the network between the nodes sets the limit")
        else:
            floor = auto_floor(run.models, measurement.size, None)
        findings += judge_measurement(measurement, floor)
    return list(dict.fromkeys(findings))


def _measurement(run: PerfRun) -> Measurement:
    """The largest size counts. The printed average is over all sizes, and a fraction of the peak."""
    counted = [row.wrong for row in run.rows if row.wrong is not None]
    wrong = sum(counted) or run.out_of_bounds or (0 if counted else None)
    if run.error or run.out_of_bounds is None or not run.rows:
        cause = (
            "the output is cut short" if run.out_of_bounds is None else "the output holds no finished size"
        )
        return Measurement(None, wrong=wrong, error=run.error or cause)
    row = max(run.rows, key=lambda row: (row.size, max(row.busbw)))
    # The banner counts the GPUs of one process, and the list of ranks may be missing or cut.
    alone = max(row.busbw) == 0 and (row.algbw > 0 or len(run.models) == 1)
    return Measurement(1 if alone else None, row.size, max(row.busbw), wrong)


def read_runs(text: str) -> list[PerfRun]:
    if text.lstrip().startswith("{") and '"results"' in text:
        return [_from_json(text)]
    if (other := _COLLECTIVE.search(text)) and not other[1].startswith("all_reduce"):
        return []
    blocks: list[list[str]] = [[]]
    for line in filter(str.strip, text.splitlines()):
        if _BANNER.search(line := line[:_LONGEST_LINE]):
            blocks.append([])
            if len(blocks) > _MOST_RUNS + 1:
                raise InputError(f"the output is over the limit of {_MOST_RUNS} runs")
        blocks[-1].append(line)
    before, *runs = map(_from_table, blocks)
    return runs if before == PerfRun() else [before, *runs]


def _from_table(lines: Sequence[str]) -> PerfRun:
    text = "\n".join(map(_before_log, lines))
    ranks = {rank: (host, model.strip()) for rank, host, model in _RANK.findall(text)}
    footers = [max(int(count), verdict == "FAILED") for count, verdict in _FOOTER.findall(text)]
    failure = _FAILURE.search(text)
    warnings = [line.partition("NCCL WARN")[2] for line in lines if "NCCL WARN" in line]
    return PerfRun(
        tuple(_rows(text.splitlines())),
        tuple(model for _, model in ranks.values()),
        len({host for host, _ in ranks.values()}),
        sum(footers) if footers else None,
        " /".join([failure[0].strip(), *warnings[:3]]) if failure else "",
    )


def _before_log(line: str) -> str:
    """NCCL's log shares the output, and starts with the host's name wherever the row has got to."""
    if not (log := _NCCL_LOG.search(line)):
        return line
    host = _HOST_NAME.search(line, max(0, log.start() - 64), log.start())
    return line[: (host or log).start()]


def _rows(lines: Sequence[str]) -> Iterator[Row]:
    width, counts_wrong, size = _HALF, True, 0
    cells: list[str] | None = None
    for line in lines:
        words = line.split()
        if words.count("busbw") == 2:  # options add columns to each half
            width = max(_HALF, words.index("busbw", words.index("busbw") + 1) - words.index("busbw"))
            counts_wrong = "#wrong" in words
        if head := _ROW.search(line):
            size, cells = int(head[1]), line[head.end() :].split()
        elif cells is not None:  # one of NCCL's log lines can split a row between its halves
            tail = list(takewhile(_NUMBER.fullmatch, reversed(words)))
            cells += reversed(tail[: len(tail) // width * width])
        if cells is not None and len(cells) >= width + _HALF:
            if row := _row(size, cells[:_HALF], cells[width : width + _HALF], counts_wrong):
                yield row
            cells = None


def _row(size: int, first: Sequence[str], second: Sequence[str], counts_wrong: bool) -> Row | None:
    try:
        speeds = float(first[1]), float(first[2]), float(second[2])
        errors = [float(half[3]) for half in (first, second) if half[3] != "N/A"]
        # Before 2022 the column held the largest rounding error, which is rarely zero; the footer decides.
        wrong = sum(int(error) for error in errors if counts_wrong) if errors else None
    except (ValueError, OverflowError):
        return None
    return Row(size, speeds[0], speeds[1:], wrong) if all(map(math.isfinite, speeds)) else None


def _from_json(text: str) -> PerfRun:
    """The list of devices is not to be trusted, and `env` holds secrets, so neither is read."""
    try:
        report = json.loads(text)
        rows = [_json_row(result) for result in report["results"]]
        # Its booleans are strings.
        failed = str(report["out_of_bounds"]["okay"]).lower() != "true"
        return PerfRun(
            tuple(filter(None, rows)), out_of_bounds=max(int(report["out_of_bounds"]["count"]), failed)
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return PerfRun(error="the JSON report is cut short or damaged")


def _json_row(result: Json) -> Row | None:
    first, second = (
        [
            "N/A" if result[half][key] is None else str(result[half][key])
            for key in ("time", "alg_bw", "bus_bw", "nwrong")
        ]
        for half in ("out_of_place", "in_place")
    )
    return _row(int(result["size"]), first, second, counts_wrong=True)
