"""What `gpugate verify` says. These records are also its JSON, so keys may only be added."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pydantic import Field
from rich.console import Group, RenderableType
from rich.text import Text

from cli.views.terminal import age, columns, counted, plain
from gpugate.api.checks import Level
from gpugate.api.findings import Verdict
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import State
from gpugate.api.record import Record
from gpugate.api.request import RequestPhase, RequestStatus
from gpugate.api.runs import CheckSummary, LastTest
from gpugate.api.speeds import Outlier, unless_slow
from monitor.controller.cache.snapshot import Request

_STYLES = {Verdict.UNHEALTHY: "bold red", Verdict.INCONCLUSIVE: "yellow", Verdict.HEALTHY: "green"}
_WORDS = {
    Verdict.UNHEALTHY: "FAIL",
    Verdict.INCONCLUSIVE: "unknown",
    Verdict.HEALTHY: "pass",
    None: "not run",
}


class NodeReport(Record):
    name: str
    state: State
    verdict: Verdict | None = None  # None while its test is under way
    level: Level | None = None
    at: float | None = None  # when its checks ended, in epoch seconds
    note: str = ""
    checks: tuple[CheckSummary, ...] = ()
    untested_gpus: tuple[int, ...] = ()
    outliers: tuple[Outlier, ...] = ()
    taken: bool = Field(True, exclude=True)  # the controller has seen the request


class Report(Record):
    v: Literal[1] = 1
    verdict: Verdict | None = None
    nodes: tuple[NodeReport, ...]


def of_request(name: str, spec: GpuNodeSpec, status: RequestStatus, level: Level) -> NodeReport:
    """Reports one GpuRequest from its own status. The node's record adds only its state and slow parts."""
    if status.phase is RequestPhase.PENDING:
        return NodeReport(name=name, state=spec.state, note="waiting for the controller", taken=False)
    if status.phase is RequestPhase.RUNNING:
        return NodeReport(name=name, state=spec.state, note=status.message or "starting")
    if status.phase is RequestPhase.REFUSED:
        note = f"not tested, as {status.message}"
        return NodeReport(name=name, state=spec.state, verdict=Verdict.INCONCLUSIVE, level=level, note=note)
    ran = _of_test(name, spec, status.test) if status.test else NodeReport(name=name, state=spec.state)
    verdict = status.verdict or Verdict.INCONCLUSIVE
    return ran.replace(verdict=verdict, note=status.message, level=ran.level or level)


def of_latest(name: str, spec: GpuNodeSpec, request: Request | None = None) -> NodeReport:
    """Reports the node's latest test. `request` is its latest verification that the API still has.

    An old pass says nothing for a node that has been asked again, or has had a fault since.
    """
    asked = [(taken.status, taken.level) for taken in spec.requests]
    if request:
        asked.append((request.status, request.spec.level))
    for status, level in asked:
        if not status.is_final:
            return of_request(name, spec, status, level)
    if spec.state is State.VERIFYING:
        note = f"waiting for {spec.waiting_for}" if spec.waiting_for else "starting"
        return NodeReport(name=name, state=spec.state, note=note)
    if spec.last_test:
        found = _of_test(name, spec, spec.last_test)
    else:
        found = NodeReport(name=name, state=spec.state, verdict=Verdict.INCONCLUSIVE, note="never tested")
    for status, level in asked:
        if status.verdict and not _was_tested_after(status, spec.last_test):
            found = of_request(name, spec, status, level)
    failures = spec.incident.failures if spec.incident else []
    since = [failure for failure in failures if failure.noticed >= (found.at or 0)]
    if since and found.verdict is not Verdict.UNHEALTHY:
        return found.replace(verdict=Verdict.UNHEALTHY, note=str(since[0]))
    return found


def _was_tested_after(status: RequestStatus, last: LastTest | None) -> bool:
    if last is None or (status.test and status.test.at >= last.at):
        return False
    if status.test or status.finished_at is None:
        return True
    return int(last.at) > status.finished_at.timestamp()  # that time has whole seconds only


def _of_test(name: str, spec: GpuNodeSpec, test: LastTest) -> NodeReport:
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
    order = [Verdict.UNHEALTHY, Verdict.INCONCLUSIVE, None, Verdict.HEALTHY]
    ordered = sorted(nodes, key=lambda each: (order.index(each.verdict), not each.outliers, each.name))
    ended = all(each.verdict for each in nodes)
    return Report(verdict=ordered[0].verdict if ended else None, nodes=tuple(ordered))


def render(report: Report, now: float) -> RenderableType:
    checks = list(dict.fromkeys(each.check for node in report.nodes for each in node.checks))

    def row(node: NodeReport) -> list[Text]:
        found = {each.check: each.verdict for each in node.checks}
        return [
            plain(node.name),
            Text(node.verdict or "testing", _STYLES[node.verdict] if node.verdict else "dim"),
            Text(f"{node.level}, {age(now - node.at)} ago" if node.at else ""),
            *(Text(_WORDS[found[each]] if each in found else "-") for each in checks),
            Text(node.state),
            plain(node.note),
        ]

    header = [plain(each.upper(), "dim") for each in ("node", "verdict", "tested", *checks, "state", "note")]
    counts = Counter(each.verdict or "under test" for each in report.nodes)
    summary = f"{counted(len(report.nodes), 'node')}: " + ", ".join(
        f"{n:,} {what}" for what, n in counts.items()
    )
    return Group(columns(header, *map(row, report.nodes)), Text(), Text(summary, "bold"))
