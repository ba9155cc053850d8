"""Prints the `Diagnosis` of `gpugate doctor` as text."""

from collections import Counter

from rich.console import Group
from rich.text import Text

from cli.doctor.result import REAL_CHECK, Diagnosis, Outcome
from cli.views.terminal import columns, plain

_TAGS = {
    Outcome.OK: ("ok", "green"),
    Outcome.WARNING: ("warn", "bold yellow"),
    Outcome.FAILED: ("FAIL", "bold red"),
    Outcome.SKIPPED: ("skip", "dim"),
}
_MAX_DETAILS = 5


def render(diagnosis: Diagnosis) -> Group:
    """Returns a row for each check, then the protections that are on and off, and then the verdict."""
    rows = []
    for name, result in diagnosis.checks.items():
        rows.append((Text(*_TAGS[result.outcome]), Text(name, "bold"), plain(result.message)))
        lines = [plain(detail, "dim") for detail in result.details[:_MAX_DETAILS]]
        if rest := len(result.details[_MAX_DETAILS:]):
            lines.append(Text(f"and {rest:,} more; -o json lists them", "dim"))
        if result.fix:
            lines.append(Text.assemble(("Fix: ", "cyan"), plain(result.fix)))
        rows += [(Text(), Text(), line) for line in lines]
    counts = Counter(result.outcome for result in diagnosis.checks.values())
    words = {Outcome.FAILED: "failed", Outcome.WARNING: "with a warning", Outcome.SKIPPED: "skipped"}
    tally = ", ".join(
        f"{counts[outcome]} {words.get(outcome, 'passed')}" for outcome in Outcome if counts[outcome]
    )
    last_line = Text.assemble(_verdict(diagnosis), f": {tally}.")
    return Group(columns(*rows), Text(), *_summary(diagnosis), last_line)


def _summary(diagnosis: Diagnosis) -> list[Text]:
    summary, lines = diagnosis.summary, []
    on = "On:" if diagnosis.ok else "On, as far as the failures above allow:"
    for title, sentences in ((on, summary.on), ("Still off:", summary.off)):
        if sentences:
            lines += [Text(title, "bold"), *(Text(f"  {sentence}.") for sentence in sentences)]
    if summary.next_step:
        lines.append(Text.assemble(("Next step: ", "bold cyan"), plain(summary.next_step)))
    return [*lines, Text()] if lines else []


def _verdict(diagnosis: Diagnosis) -> tuple[str, str]:
    """Returns the first words of the last line, and their style."""
    if not diagnosis.ok:
        return "gpugate needs fixing", "bold red"
    if diagnosis.checks[REAL_CHECK].outcome is Outcome.OK:
        return "gpugate works", "bold green"
    return "Nothing failed, but no GPU was checked", "bold yellow"
