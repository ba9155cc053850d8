"""A `Diagnosis` as text."""

from collections import Counter

from rich.console import Group
from rich.text import Text

from cli.doctor.result import Diagnosis, Outcome
from cli.views.terminal import columns, plain

_TAGS = {
    Outcome.OK: ("ok", "green"),
    Outcome.WARNING: ("warn", "bold yellow"),
    Outcome.FAILED: ("FAIL", "bold red"),
    Outcome.SKIPPED: ("skip", "dim"),
}
_DETAILS = 5


def render(diagnosis: Diagnosis) -> Group:
    rows = []
    for name, result in diagnosis.checks.items():
        rows.append((Text(*_TAGS[result.outcome]), Text(name, "bold"), plain(result.message)))
        lines = [plain(detail, "dim") for detail in result.details[:_DETAILS]]
        if rest := len(result.details[_DETAILS:]):
            lines.append(Text(f"and {rest:,} more; -o json lists them", "dim"))
        if result.fix:
            lines.append(Text.assemble(("Fix: ", "cyan"), plain(result.fix)))
        rows += [(Text(), Text(), line) for line in lines]
    counts = Counter(result.outcome for result in diagnosis.checks.values())
    words = {Outcome.FAILED: "failed", Outcome.WARNING: "with a warning", Outcome.SKIPPED: "skipped"}
    tally = ", ".join(f"{counts[each]} {words.get(each, 'passed')}" for each in Outcome if counts[each])
    verdict = ("gpugate works", "bold green") if diagnosis.ok else ("gpugate needs fixing", "bold red")
    return Group(columns(*rows), Text(), Text.assemble(verdict, f": {tally}."))
