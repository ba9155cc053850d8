"""Judges a kernel log that someone has saved, for `gpugate explain`.

A saved log may be damaged, or hold lines that the kernel did not write. A line that looks like a GPU error
but cannot be judged makes the result inconclusive.
"""

import re
from collections.abc import Iterable, Iterator

from gpugate.api.findings import Finding, Verdict
from gpugate.config.agent import KernelLogSettings
from gpugate.hardware.cures import Cure
from gpugate.hardware.kernel_log import policy
from gpugate.hardware.kernel_log.formats import MAX_MESSAGE_LENGTH
from gpugate.hardware.kernel_log.judge import LogJudge
from gpugate.hardware.kernel_log.messages import Message, Origin, saved_messages
from gpugate.util.text import printable

NOT_A_LOG = "NotAKernelLog"
_MAX_PER_CODE = 64
_MAY_BE_FAULTS = {policy.RECOVERY_ACTION, *(xid for xid, known in policy.XIDS.items() if known.remedy)}
# Any piece of an Xid's line. Realtek's chips and NFS have an "XID" too, which is no GPU's.
_ALARMING = re.compile(
    r"Xid *\((?:PCI|[0-9a-f]{4}:|\w{0,4}$)|NVRM: *Xid|\bS?Xid$|\(PCI:[0-9a-f:.]+\): *\d+,"
    r"|fallen off the bus|(?<!chip )\b(?-i:Xid|XID)[ :=\"]+(?P<xid>[1-9]\d{0,2})\b(?!,? IRQ)",
    re.IGNORECASE,
)
# A line that ends before it has said whether the error is a fault, as a wrapped line may.
_CUT_SHORT = re.compile(
    r"Xid \([^)]*\): (?:\d+$|(?:14[4-9]|150),(?!.*non-?fatal)|154,(?!.* to 0x\w))"
    r"|SXid \([^)]*\): \d+, *(?:f|fa|fat|fata)?$",
    re.IGNORECASE,
)
_SXID_DETAIL = re.compile(r"nvidia-nvswitch\d*: SXid \([^)]*\): \d+, (?:Severity|Data)", re.IGNORECASE)
# The rest of such a line holds a name that a user chose.
_USERS_TEXT = re.compile(r"\b(?:task|comm|exe)=")


def judge_saved_log(text: str, settings: KernelLogSettings) -> list[Finding]:
    """Returns one finding for each part and kind of message, however many lines repeat it."""
    # Lines of unconfirmed origin have a judge of their own, so that they cannot affect the kernel's lines.
    trusted_judge, unconfirmed_judge = LogJudge(settings), LogJudge(settings)
    distinct = _DistinctFindings()
    is_a_log = False
    for message in saved_messages(text):
        if message.origin is Origin.KERNEL or settings.accept_user_lines:
            is_a_log = is_a_log or message.origin is not Origin.UNKNOWN
            distinct.update(_judge(message, trusted_judge))
        else:
            distinct.update(_judge_unconfirmed(message, unconfirmed_judge))
    findings = distinct.findings()
    if not is_a_log:
        cause = "no line is from a kernel log" if text.strip() else "the log is empty"
        findings.append(Finding(code=NOT_A_LOG, verdict=Verdict.INCONCLUSIVE, message=cause))
    return findings


class _DistinctFindings:
    """Collects findings without repeats, and drops those that a later line cures."""

    def __init__(self) -> None:
        self._by_code: dict[tuple[str, Verdict], dict[tuple[str | None, str], Finding]] = {}

    def update(self, outcomes: Iterable[Finding | Cure]) -> None:
        for outcome in outcomes:
            if isinstance(outcome, Cure):
                for code, group in self._by_code.items():
                    self._by_code[code] = {key: old for key, old in group.items() if not outcome.ends(old)}
            else:
                group = self._by_code.setdefault((outcome.code, outcome.verdict), {})
                if len(group) < _MAX_PER_CODE:
                    group.setdefault((outcome.part.pci, outcome.message), outcome)

    def findings(self) -> list[Finding]:
        return [finding for group in self._by_code.values() for finding in group.values()]


def _judge(message: Message, judge: LogJudge) -> Iterator[Finding | Cure]:
    """Judges a message, and adds an inconclusive finding if it may hide a fault that was not recognised."""
    text = message.text
    outcomes = list(judge.judge(text[:MAX_MESSAGE_LENGTH], message.uptime))
    yield from outcomes
    if policy.ABOUT_A_PROGRAM.match(text):
        return
    if any(isinstance(outcome, Finding) and outcome.verdict is Verdict.UNHEALTHY for outcome in outcomes):
        return
    if outcomes or _SXID_DETAIL.match(text):
        may_hide_a_fault = bool(_CUT_SHORT.search(text[:MAX_MESSAGE_LENGTH]))
    else:
        may_hide_a_fault = _is_alarming(text)
    if may_hide_a_fault:
        yield _unreadable_line(
            "a line looks like a GPU error, but is cut short or in no form that gpugate reads", text
        )


def _judge_unconfirmed(message: Message, judge: LogJudge) -> Iterator[Finding]:
    """Judges a message that the kernel may not have written.

    It never yields a fault, because any user can write a line that looks like an Xid.
    """
    findings = [outcome for outcome in _judge(message, judge) if isinstance(outcome, Finding)]
    if message.origin is Origin.PROGRAM and any(finding.verdict is Verdict.UNHEALTHY for finding in findings):
        text = "a program wrote this line, not the kernel; agent.kernelLog.acceptUserLines would judge it"
        yield Finding(
            code="UserLine", verdict=Verdict.HEALTHY, message=text, evidence=printable(message.text, 300)
        )
        return
    for finding in findings:
        if finding.verdict is Verdict.UNHEALTHY:
            text = f"a line tells of a fault, but nothing shows that the kernel wrote it: {finding.message}"
            yield _unreadable_line(text, message.text)
        elif finding.verdict is Verdict.INCONCLUSIVE:
            yield finding


def _is_alarming(text: str) -> bool:
    """Says whether an unrecognised line has a piece of an Xid that may be a fault."""
    rest = _USERS_TEXT.search(text)
    return any(
        not found["xid"] or int(found["xid"]) in _MAY_BE_FAULTS
        for found in _ALARMING.finditer(text, 0, rest.start() if rest else len(text))
    )


def _unreadable_line(message: str, text: str) -> Finding:
    return Finding(
        code="UnreadLine", verdict=Verdict.INCONCLUSIVE, message=message, evidence=printable(text, 300)
    )
