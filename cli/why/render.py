"""Turns an `Explanation` into the text that `gpugate why` prints."""

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from cli.views.terminal import columns, plain
from cli.why.blame import CAUSE_TITLES
from cli.why.explanation import Advice, Blame, Explanation, NodePod, ShownFinding, TimelineEntry
from gpugate.api.findings import Verdict
from gpugate.api.history import Hit
from gpugate.util.text import age

# The word and the style that mark a finding.
_TAGS = {
    Verdict.UNHEALTHY: ("fault", "bold red"),
    Verdict.INCONCLUSIVE: ("unknown", "bold yellow"),
    Verdict.HEALTHY: ("ok", "bold green"),
}
_NOTE = ("note", "bold cyan")


def render(explanation: Explanation, now: float) -> Group:
    """Returns the summary in the colour of its verdict, followed by the sections."""
    parts: list[RenderableType] = [plain(explanation.summary, _TAGS[explanation.verdict][1])]
    for title, body in _sections(explanation, now):
        parts += [Text(), Text(title, "bold"), body]
    return Group(*parts)


def _sections(explanation: Explanation, now: float) -> Iterator[tuple[str, RenderableType]]:
    """Yields the title and the body of each section that has something to say."""
    if failure := explanation.failure:
        is_one_pod = explanation.subject.startswith("pod/")
        yield f"Cause: {CAUSE_TITLES[failure.cause]}", _lines(_cause_lines(failure, is_one_pod=is_one_pod))
    if explanation.findings:
        yield "Findings", _findings(explanation.findings)
    if explanation.pods:
        yield "Pods", columns(*map(_pod_row, explanation.pods), indent=2)
    if hits := explanation.hits:
        when = f" earlier, until {age(now - hits.closed)} ago" if hits.closed else ""
        yield f"Workloads hit{when}", _lines(map(_hit_line, hits.workloads))
    if explanation.timeline:
        yield "Timeline", columns(*(_timeline_row(entry, now) for entry in explanation.timeline), indent=2)
    if explanation.next:
        yield "What happens next", _lines(explanation.next)
    if explanation.advice:
        yield "What you can do", _advice(explanation.advice)


def _lines(lines: Iterable[str]) -> RenderableType:
    """Returns the lines indented, each wrapped by itself."""
    return columns(*([plain(line)] for line in lines), indent=2)


def _cause_lines(failure: Blame, *, is_one_pod: bool) -> list[str]:
    """Returns the text of a failure. For a workload, a line before it names the pod with which it began."""
    if is_one_pod or not failure.node:
        return [failure.text]
    rank = "" if failure.rank is None else f"rank {failure.rank}, "
    return [f"The latest failure began with {rank}pod {failure.pod}, on node {failure.node}.", failure.text]


def _findings(findings: Iterable[ShownFinding]) -> RenderableType:
    """Returns each finding after its tag, with its evidence dimmed below it."""
    rows = []
    for finding in findings:
        tag, style = _NOTE if finding.note else _TAGS[finding.verdict]
        rows.append((Text(tag, style), plain(finding.text)))
        rows += [(Text(), plain(line, "dim")) for line in finding.evidence]
    return columns(*rows, indent=2)


def _pod_row(pod: NodePod) -> list[Text]:
    """Returns a pod's row. Its tag says whether a fault affects the pod, and whether it blocks a drain."""
    if pod.has_fault:
        tag = Text("fault, blocks" if pod.blocks_drain else "fault", "bold red")
    else:
        tag = Text("blocks", "bold yellow") if pod.blocks_drain else Text()
    owner = f" ({pod.workload})" if pod.workload else ""
    return [tag, plain(f"{pod.namespace}/{pod.name}{owner}: {pod.text}")]


def _hit_line(hit: Hit) -> str:
    how = (
        "its pod left during a drain, or after the notice of one" if hit.drained else "it had the faulty part"
    )
    return f"{hit.workload} in the namespace {hit.namespace}: {how}"


def _timeline_row(entry: TimelineEntry, now: float) -> list[Text]:
    return [Text(f"{age(now - entry.at):>4} ago", "dim"), plain(entry.reason[:40]), plain(entry.message)]


def _advice(steps: Iterable[Advice]) -> RenderableType:
    """Returns each step, with its command on a line of its own so that it can be copied."""
    parts = []
    for step in steps:
        parts.append(_lines([step.text]))
        if step.command:
            parts.append(Padding(plain(step.command, "cyan"), (0, 0, 0, 4), expand=False))
    return Group(*parts)
