"""Reads and judges the output of NVIDIA's `all_reduce_perf`, for `gpugate explain nccl`.

The output may be the table of any version of nccl-tests, or its JSON report. It may hold several runs, and
may be mixed with NCCL's own log.
"""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.api.record import Json
from gpugate.hardware.nccl.judge import hardware_error, judge_measurement, most_relevant_errors
from gpugate.hardware.nccl.measurement import Measurement
from gpugate.hardware.nccl.min_bandwidth import MinBandwidth, built_in_minimum
from gpugate.hardware.nccl.restrictions import assigned_restrictions, logged_restrictions
from gpugate.hardware.nccl.table import ROW_HEAD, Row, read_row, read_table
from gpugate.util.errors import InputError
from gpugate.util.text import printable

# No pattern is anchored at the start of a line, where a launcher or a log collector puts its prefix.
_BANNER = re.compile(r"nThread \d+ nGpus")
_RANK = re.compile(r"Rank +(\d{1,6}) .{0,40}?\bon +(\S+) device +\d+ \[[^]]{0,20}\] (.+)")
_NCCL_LOG = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ ){0,2}NCCL (?:INFO|WARN|TRACE)")
_HOST_NAME = re.compile(r"[A-Za-z][\w.-]*$")
_FOOTER = re.compile(r"Out of bounds values *: *(\d{1,15}) +(OK|FAILED)")
_FAILURE = re.compile(r"(?:Test )?(?:NCCL|CUDA|Cuda) failure.*|Test timeout.*|Invalid number of GPUs.*")
_COLLECTIVE = re.compile(r"Collective test starting: (\w{1,40})")
_MAX_LINE_LENGTH = 2000
_MAX_RUNS = 1000
_UNNAMED = "another collective"


@dataclass(frozen=True)
class PerfRun:
    """What the output says about one run."""

    rows: tuple[Row, ...] = ()
    models: tuple[str, ...] = ()  # the GPU model of each rank
    hosts: int = 0
    out_of_bounds: int | None = None  # the footer's count of wrong values; None if the run was cut short
    error: str = ""
    other: str = ""  # the collective's name, if it is not an all-reduce
    restrictions: tuple[str, ...] = ()  # NCCL's settings that kept it from NVLink's full speed


def judge_output(text: str, min_busbw: float | None) -> list[Finding]:
    """Returns the findings for all runs in the text. `min_busbw` replaces the built-in minimum."""
    runs = read_runs(text)
    if not runs:
        message = "this is not the output of all_reduce_perf" if text.strip() else "the output is empty"
        if "not enough slots" in text:
            message = "no test ran: mpirun has too few slots for the ranks that it was asked for"
        return [Finding(code="NcclNotRun", verdict=Verdict.INCONCLUSIVE, message=message)]
    findings = []
    for run in runs:
        measurement = _measurement(run)
        if run.other:
            findings += _judge_other(run.other, measurement, alone=all(other.other for other in runs))
            continue
        if min_busbw is not None:
            minimum = MinBandwidth(min_busbw, "set by --min-busbw")
        elif run.hosts > 1:
            minimum = MinBandwidth(None, "the network between the nodes sets the limit")
        elif run.restrictions:
            minimum = MinBandwidth(None, f"NVLink was turned off or limited by {' '.join(run.restrictions)}")
        else:
            minimum = built_in_minimum(run.models, measurement.size, None)
        findings += judge_measurement(measurement, minimum)
    return list(dict.fromkeys(findings))


def _judge_other(name: str, measurement: Measurement, *, alone: bool) -> list[Finding]:
    """Judges another collective. Its speed is not judged, because the minimums are for an all-reduce."""
    faults = [fault] if (fault := hardware_error(measurement.error)) else []
    if measurement.wrong:
        message = f"{measurement.wrong} of the values of {name} came out wrong"
        faults.append(
            Finding(code="WrongValues", verdict=Verdict.UNHEALTHY, message=message, remedy=Remedy.RESET)
        )
    if faults:
        return faults
    if alone:
        message = f"this is the output of {name}, not of all_reduce_perf"
    elif measurement.error:
        message = f"{name} did not finish: {printable(measurement.error, 300)}"
    else:
        message = f"{name} reports no wrong value; only an all-reduce's speed is judged"
        return [Finding(code="OtherCollective", verdict=Verdict.HEALTHY, message=message)]
    return [Finding(code="NcclNotRun", verdict=Verdict.INCONCLUSIVE, message=message)]


def _measurement(run: PerfRun) -> Measurement:
    """Returns the measurement at the run's largest size.

    The average that the table prints is over all sizes, and is only a fraction of the peak.
    """
    counted = [row.wrong for row in run.rows if row.wrong is not None]
    wrong = sum(counted) or run.out_of_bounds or (0 if counted else None)
    if run.error:
        return Measurement(None, wrong=wrong, error=run.error)
    if run.out_of_bounds is None:
        return Measurement(None, wrong=wrong, error="the output is cut short")
    if not run.rows:  # another collective's table may be complete, and only have other columns
        return Measurement(None, wrong=wrong, error="" if run.other else "the output holds no finished size")
    row = max(run.rows, key=lambda row: (row.size, max(row.busbw)))
    # A single rank is recognised by its bus bandwidth of 0. The banner counts only the GPUs of one process,
    # and the list of ranks may be missing or cut.
    alone = max(row.busbw) == 0 and (row.algbw > 0 or len(run.models) == 1)
    return Measurement(1 if alone else None, row.size, max(row.busbw), wrong)


def read_runs(text: str) -> list[PerfRun]:
    """Returns the runs in the output, or raises InputError if there are too many."""
    if text.lstrip().startswith("{") and '"results"' in text:
        return [_from_json(text)]
    blocks, runs = _split_runs(text), []
    for earlier, lines in zip([[], *blocks], blocks, strict=False):
        run = _from_table(lines)
        is_only_preamble = lines is blocks[0] and run == PerfRun()
        if not is_only_preamble:
            runs.append(replace(run, restrictions=_restrictions(earlier, lines)))
    return runs


def _split_runs(text: str) -> list[list[str]]:
    """Returns the lines before the first run, and then the lines of each run.

    A run starts at its banner, or at the line just before it that names the collective.
    """
    blocks: list[list[str]] = [[]]
    awaits_banner = False
    for whole_line in filter(str.strip, text.splitlines()):
        line = whole_line[:_MAX_LINE_LENGTH]
        if _COLLECTIVE.search(line):
            blocks.append([])
            awaits_banner = True
        elif _BANNER.search(line):
            if not awaits_banner:
                blocks.append([])
            awaits_banner = False
        if len(blocks) > _MAX_RUNS + 1:
            raise InputError(f"the output is over the limit of {_MAX_RUNS} runs")
        blocks[-1].append(line)
    return blocks


def _restrictions(earlier: Sequence[str], lines: Sequence[str]) -> tuple[str, ...]:
    """Returns the settings that limited a run's use of NVLink.

    `earlier` has the lines of the previous run. They are searched too, because a run's command and the first
    lines of its log come before its banner.
    """
    own = list(takewhile(lambda line: not _FOOTER.search(line), lines))
    before = list(takewhile(lambda line: not _is_of_a_run(line), reversed(earlier)))
    return tuple(dict.fromkeys([*assigned_restrictions(before), *logged_restrictions([*before, *own])]))


def _is_of_a_run(line: str) -> bool:
    return any(pattern.search(line) for pattern in (_BANNER, _RANK, _FOOTER, _FAILURE, ROW_HEAD))


def _from_table(lines: Sequence[str]) -> PerfRun:
    text = "\n".join(map(_before_log, lines))
    ranks = {rank: (host, model.strip()) for rank, host, model in _RANK.findall(text)}
    footers = [max(int(count), verdict == "FAILED") for count, verdict in _FOOTER.findall(text)]
    table, failures = read_table(text.splitlines()), _FAILURE.findall(text)
    warnings = [line.partition("NCCL WARN")[2] for line in lines if "NCCL WARN" in line]
    foreign = table.foreign or _has_other_ratio(table.rows, len(ranks))
    other = _other_collective(_COLLECTIVE.findall(text)) or (_UNNAMED if foreign else "")
    errors = most_relevant_errors([*failures[:1], *warnings, *failures[1:]], 5)
    if not failures and not any(map(hardware_error, errors)):  # NCCL recovers from most warnings
        errors = ["some rows cannot be read, as when lines are wrapped"] if table.unread and footers else []
    return PerfRun(
        tuple(table.rows),
        tuple(model for _, model in ranks.values()),
        len({host for host, _ in ranks.values()}),
        sum(footers) if footers else None,
        " / ".join(errors),
        other,
    )


def _other_collective(names: Sequence[str]) -> str:
    return next((name for name in names if not name.startswith("all_reduce")), "")


def _has_other_ratio(rows: Sequence[Row], ranks: int) -> bool:
    """Says whether the figures are those of another collective, which older tables show in no other way.

    With n ranks, an all-reduce's busbw is 2(n-1)/n times its algbw.
    """
    row = max(rows, key=lambda row: row.algbw, default=None)
    if row is None or row.algbw < 1 or ranks < 2:
        return False
    ratios = [(ranks - 1) / ranks, *([1] if ranks > 2 else [])]
    return any(math.isclose(row.busbw[0] / row.algbw, ratio, rel_tol=0.01) for ratio in ratios)


def _before_log(line: str) -> str:
    """Cuts off a message of NCCL's log. It starts with the host's name, and can be in the middle of a row."""
    if not (log := _NCCL_LOG.search(line)):
        return line
    host = _HOST_NAME.search(line, max(0, log.start() - 64), log.start())
    return line[: (host or log).start()]


def _from_json(text: str) -> PerfRun:
    """Reads the JSON report.

    It skips the list of devices, which is unreliable, and `env`, which has secrets.
    """
    try:
        report = json.loads(text)
        rows = [_json_row(result) for result in report["results"]]
        # The report writes its booleans as strings.
        failed = str(report["out_of_bounds"]["okay"]).lower() != "true"
        return PerfRun(
            tuple(filter(None, rows)),
            out_of_bounds=max(int(report["out_of_bounds"]["count"]), failed),
            other=_other_collective(re.findall(r"(\w{1,40}_perf)", str(report.get("args", [])[:1]))),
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
    return read_row(int(result["size"]), first, second, counts_wrong=True)
