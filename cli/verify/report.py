"""Builds and prints the report of `gpugate verify`. The records are its JSON, so keys may only be added."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pydantic import Field
from rich.console import Group, RenderableType
from rich.text import Text

from cli.views.terminal import columns, counted, plain
from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import State
from gpugate.api.record import Record
from gpugate.api.request import RequestPhase, RequestStatus
from gpugate.api.runs import CheckSummary, LastTest
from gpugate.api.speeds import Outlier, unless_slow
from gpugate.util.text import age
from monitor.controller.cache.snapshot import Request

_STYLES = {Verdict.UNHEALTHY: "bold red", Verdict.INCONCLUSIVE: "yellow", Verdict.HEALTHY: "green"}
_CHECK_WORDS = {
    Verdict.UNHEALTHY: "FAIL",
    Verdict.INCONCLUSIVE: "unknown",
    Verdict.HEALTHY: "pass",
    None: "not run",
}


class NodeReport(Record):
    """The result of one node's test, or the test's progress if it has not ended."""

    name: str
    state: State
    verdict: Verdict | None = None  # None while its test is under way
    level: Level | None = None
    at: float | None = None  # when its checks ended, in epoch seconds
    note: str = ""
    checks: tuple[CheckSummary, ...] = ()
    untested_gpus: tuple[int, ...] = ()  # their indices
    outliers: tuple[Outlier, ...] = ()  # the parts that are slower than their peers in the fleet
    taken: bool = Field(True, exclude=True)  # the controller has seen the request


class Report(Record):
    """The results of all nodes. The verdict is the worst one, or None until all tests have ended."""

    v: Literal[1] = 1
    verdict: Verdict | None = None
    nodes: tuple[NodeReport, ...]


def report_request(name: str, spec: GpuNodeSpec, status: RequestStatus, level: Level) -> NodeReport:
    """Reports one GpuRequest from its own status. The GpuNode's `spec` adds only the state and slow parts."""
    if status.phase is RequestPhase.PENDING:
        return NodeReport(name=name, state=spec.state, note="waiting for the controller", taken=False)
    if status.phase is RequestPhase.RUNNING:
        return NodeReport(name=name, state=spec.state, note=status.message or "starting")
    if status.phase is RequestPhase.REFUSED:
        note = f"not tested, as {status.message}"
        return NodeReport(name=name, state=spec.state, verdict=Verdict.INCONCLUSIVE, level=level, note=note)
    ran = _report_test(name, spec, status.test) if status.test else NodeReport(name=name, state=spec.state)
    verdict = status.verdict or Verdict.INCONCLUSIVE
    return ran.replace(verdict=verdict, note=status.message, level=ran.level or level)


def report_latest_test(name: str, spec: GpuNodeSpec, request: Request | None = None) -> NodeReport:
    """Reports the node's latest test. `request` is the node's newest GpuRequest for a test, if one exists.

    An earlier pass is not reported if another test is under way or requested, or if the node has had a fault
    since.
    """
    asked = [(taken.status, taken.level) for taken in spec.requests]
    if request:
        asked.append((request.status, request.spec.level))
    for status, level in asked:
        if not status.is_final:
            return report_request(name, spec, status, level)
    if spec.state is State.VERIFYING:
        note = f"waiting for {spec.waiting_for}" if spec.waiting_for else "starting"
        return NodeReport(name=name, state=spec.state, note=note)
    return _report_latest_result(name, spec, asked)


def _report_latest_result(
    name: str, spec: GpuNodeSpec, asked: Sequence[tuple[RequestStatus, Level]]
) -> NodeReport:
    """Reports whichever is newest: the node's last test, one of its finished requests, or a later failure."""
    if spec.last_test:
        found = _report_test(name, spec, spec.last_test)
    else:
        found = NodeReport(name=name, state=spec.state, verdict=Verdict.INCONCLUSIVE, note="never tested")
    for status, level in asked:
        if status.verdict and not _was_tested_after(status, spec.last_test):
            found = report_request(name, spec, status, level)
    failures = spec.incident.failures if spec.incident else []
    later_failures = [failure for failure in failures if failure.noticed >= (found.at or 0)]
    if later_failures and found.verdict is not Verdict.UNHEALTHY:
        return found.replace(verdict=Verdict.UNHEALTHY, note=str(later_failures[0]))
    return found


def _was_tested_after(status: RequestStatus, last: LastTest | None) -> bool:
    """Says whether the node's last test is newer than this request's answer."""
    if last is None or (status.test and status.test.at >= last.at):
        return False
    if status.test or status.finished_at is None:
        return True
    return int(last.at) > status.finished_at.timestamp()  # `finished_at` has whole seconds only


def _report_test(name: str, spec: GpuNodeSpec, test: LastTest) -> NodeReport:
    notes = [check.message for check in test.checks if check.verdict and check.message]
    if test.untested:
        notes.append(f"not tested: GPU {', '.join(map(str, test.untested))}")
    if spec.outliers:
        notes.append(f"{spec.outliers[0].part} is {spec.outliers[0].message}")
    return NodeReport(
        name=name,
        state=spec.state,
        verdict=unless_slow(test.node_verdict, spec.outliers),
        level=test.level,
        at=test.at,
        note="; ".join(notes),
        checks=test.checks,
        untested_gpus=test.untested,
        outliers=spec.outliers,
    )


def summarise(nodes: Sequence[NodeReport]) -> Report:
    """Returns the report of all nodes, worst first."""
    order = [Verdict.UNHEALTHY, Verdict.INCONCLUSIVE, None, Verdict.HEALTHY]
    ordered = sorted(nodes, key=lambda node: (order.index(node.verdict), not node.outliers, node.name))
    ended = all(node.verdict for node in nodes)
    return Report(verdict=ordered[0].verdict if ended else None, nodes=tuple(ordered))


def render(report: Report, now: float) -> RenderableType:
    """Returns a table with a row for each node and a column for each check, and a line of totals."""
    checks = list(dict.fromkeys(summary.check for node in report.nodes for summary in node.checks))
    titles = ("node", "verdict", "tested", *checks, "state", "note")
    header = [plain(title.upper(), "dim") for title in titles]
    rows = [_row(node, checks, now) for node in report.nodes]
    counts = Counter(node.verdict or "under test" for node in report.nodes)
    totals = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    last_line = Text(f"{counted(len(report.nodes), 'node')}: {totals}", "bold")
    return Group(columns(header, *rows), Text(), last_line)


def _row(node: NodeReport, checks: Sequence[str], now: float) -> list[Text]:
    words = {summary.check: _CHECK_WORDS[summary.verdict] for summary in node.checks}
    return [
        plain(node.name),
        Text(node.verdict or "testing", _STYLES[node.verdict] if node.verdict else "dim"),
        Text(f"{node.level}, {age(now - node.at)} ago" if node.at else ""),
        *(Text(words.get(check, "-")) for check in checks),
        Text(node.state),
        plain(node.note),
    ]
