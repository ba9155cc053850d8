"""Parses the output of `dcgmi diag -j`, from DCGM 2 to DCGM 4, into one `Diagnosis`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpugate.api.record import Json
from gpugate.util.errors import InputError

_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
_OPENING = re.compile(r'\{[ \t]*(?:"|$)', re.MULTILINE)
_MAX_OBJECTS = 1000
_GPU_GROUP = 1  # DCGM's entity group of GPUs, as opposed to switches or CPUs
_FALLBACK = "unable to establish a connection to the specified host"
_REFUSAL = re.compile(r"(?:Error: |PARSE ERROR|GPU \d+'s MIG configuration).*")


@dataclass(frozen=True)
class Problem:
    """One error or warning of a test, with DCGM's own id and rating if it gives them."""

    text: str
    error_id: int | None = None
    severity: int | None = None
    category: int | None = None


@dataclass(frozen=True)
class TestResult:
    """The result of one test on some GPUs."""

    test: str
    deployment: bool  # the test only looks at software and counters, and puts no load on the GPU
    status: str  # pass, fail, warn or skip
    gpus: tuple[int, ...]  # DCGM's ids of the GPUs; empty when the result names no GPU
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    results: tuple[TestResult, ...] = ()
    not_run: str = ""  # why the output holds no results, or not all of them
    embedded: bool = False  # dcgmi could not connect, and started an engine of its own


def read_diagnosis(text: str) -> Diagnosis:
    """Parses the output, and keeps whatever results come before any damage."""
    results: list[TestResult] = []
    not_run = ""
    try:
        for report in _reports(text):
            not_run = not_run or str(report.get("runtime_error") or "").strip()
            results.extend(_results(report))
    except (ValueError, RecursionError):
        not_run = "the JSON is cut short or damaged"
    except (TypeError, AttributeError, OverflowError):
        not_run = "the JSON is not laid out as dcgmi writes it"
    if not results and not not_run:
        not_run = _why_no_results(text)
    return Diagnosis(tuple(results), not_run, embedded=_FALLBACK in text)


def json_objects(text: str) -> Iterator[Json]:
    """Yields the JSON objects among plain lines, and raises ValueError at a broken one.

    If the first object's line has a prefix, as in a log, that prefix is removed from every line.
    """
    if not (opening := _OPENING.search(text)):
        return
    start = text.rfind("\n", 0, opening.start()) + 1
    # Time stamps differ from line to line, but only in their digits.
    pieces = re.split(r"\d+", text[start : opening.start()].rstrip()[:500])
    text = re.sub("^" + r"\d++".join(map(re.escape, pieces)), "", text[start:], flags=re.MULTILINE)
    position = 0
    for _ in range(_MAX_OBJECTS):
        if not (opening := _OPENING.search(text, position)):
            return
        value, position = json.JSONDecoder(strict=False).raw_decode(text, opening.start())
        yield value
    if _OPENING.search(text, position):
        raise InputError(f"the output is over the limit of {_MAX_OBJECTS} reports")


def _reports(text: str) -> Iterator[Json]:
    for document in json_objects(text):
        for run in document.get("iterations") or [document]:
            yield from (run[root] for root in _ROOTS if root in (run or ()))


def _why_no_results(text: str) -> str:
    if refusal := _REFUSAL.search(text):
        return refusal[0].strip()
    if re.search(r"\| Diagnostic +\| Result", text):
        return "this is dcgmi's table, which has no error ids to judge by: run it again with -j"
    if any(root in text for root in _ROOTS):
        return "the report holds no test"
    return "this is not the output of `dcgmi diag -j`" if text.strip() else "the output is empty"


def _items(value: Any) -> list[Any]:
    """Returns the entries of a JSON array that are not empty.

    DCGM fills arrays by index, so they can hold nulls. Old versions write a lone string in place of an array.
    """
    return [item for item in (value if isinstance(value, list) else [value]) if item]


def _results(report: Json) -> Iterator[TestResult]:
    for category in _items(report.get("test_categories")):
        for test in _items(category.get("tests")):
            yield from _results_of_test(test, deployment=category.get("category") == "Deployment")


def _results_of_test(test: Json, *, deployment: bool) -> Iterator[TestResult]:
    """Yields a test's result for each GPU, and one more for whatever only its summary says."""
    name = str(test.get("name", "unnamed"))
    results = [_result(name, deployment, entry) for entry in _items(test.get("results"))]
    yield from results
    # The summary repeats each GPU's errors, and is the only place for the errors that belong to no GPU.
    summary = _result(name, deployment, test.get("test_summary") or {})
    repeated = {problem.error_id for result in results for problem in result.problems}
    unique = tuple(problem for problem in summary.problems if problem.error_id not in repeated)
    only_summary_failed = summary.status == "fail" and all(result.status != "fail" for result in results)
    if unique or only_summary_failed or not results:
        yield TestResult(name, deployment, summary.status, (), unique)


def _result(test: str, deployment: bool, entry: Json) -> TestResult:
    ids = next((entry[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in entry), "")
    on_gpu = entry.get("entity_group_id", _GPU_GROUP) == _GPU_GROUP
    status = str(entry.get("status", "")).lower()
    return TestResult(
        test,
        deployment,
        status if status in ("pass", "fail", "warn") else "skip",
        tuple(int(number) for number in re.findall(r"\d+", str(ids))) if on_gpu else (),
        tuple(_problem(warning, entry) for warning in _items(entry.get("warnings"))),
    )


def _problem(warning: Json | str, entry: Json) -> Problem:
    # In DCGM 3.2 a warning is a string, and its id is a field of the enclosing entry.
    fields = {**entry, "warning": warning} if isinstance(warning, str) else warning
    numbers = (fields.get(key) for key in ("error_id", "error_severity", "error_category"))
    text = str(fields.get("warning") or fields.get("warnings") or "")
    return Problem(text, *(None if number is None else int(number) for number in numbers))
