"""Judges a whole log that someone saved."""

import io
import re

from gpugate.core.findings import Finding, Verdict
from gpugate.core.settings.agent_log import KernelLogSettings
from gpugate.core.text import printable
from gpugate.hardware.cures import Cure
from gpugate.hardware.kernel_log.formats import saved_message
from gpugate.hardware.kernel_log.judge import LogJudge

_MOST_OF_A_KIND = 64
_ALARMING = re.compile(r"Xid \((?:PCI:)?[0-9a-f]{4}|fallen off the bus", re.IGNORECASE)


def judge_saved_log(text: str, settings: KernelLogSettings) -> list[Finding]:
    """One finding for each part and kind of message, however many lines repeat it."""
    judge, readable = LogJudge(settings), False
    kinds: dict[tuple[str, Verdict], dict[tuple[str | None, str], Finding]] = {}
    for line in io.StringIO(text):
        found = saved_message(line)
        outcomes: list[Finding | Cure] = []
        if found is None and _ALARMING.search(line):
            message = "a line looks like a GPU error, but is in no form that gpugate reads"
            outcomes = [_inconclusive("UnreadLine", message, printable(line.strip(), 300))]
        elif found and (found[0] or settings.accept_user_lines):
            readable, outcomes = True, list(judge.judge(found[1]))
        for outcome in outcomes:
            if isinstance(outcome, Cure):
                for kind, seen in kinds.items():
                    kinds[kind] = {key: each for key, each in seen.items() if not outcome.ends(each)}
            elif len(seen := kinds.setdefault((outcome.code, outcome.verdict), {})) < _MOST_OF_A_KIND:
                seen.setdefault((outcome.part.pci, outcome.message), outcome)
    findings = [finding for seen in kinds.values() for finding in seen.values()]
    if not readable:
        cause = "no line is from dmesg, journalctl -k or /dev/kmsg" if text.strip() else "the log is empty"
        findings.append(_inconclusive("NotAKernelLog", cause))
    return findings


def _inconclusive(code: str, message: str, evidence: str = "") -> Finding:
    return Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message, evidence=evidence)
