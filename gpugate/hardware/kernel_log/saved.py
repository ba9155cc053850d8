"""Judges a whole log that someone saved."""

import re
from collections.abc import Iterator

from gpugate.api.findings import Finding, Verdict
from gpugate.config.agent import KernelLogSettings
from gpugate.hardware.cures import Cure
from gpugate.hardware.kernel_log import policy
from gpugate.hardware.kernel_log.formats import LONGEST
from gpugate.hardware.kernel_log.judge import LogJudge
from gpugate.hardware.kernel_log.messages import Message, Writer, saved_messages
from gpugate.util.text import printable

NOT_A_LOG = "NotAKernelLog"
_MOST_OF_A_KIND = 64
_MAY_BE_FAULTS = {policy.RECOVERY_ACTION, *(xid for xid, known in policy.XIDS.items() if known.remedy)}
# Any piece of an Xid's line. Realtek's chips and NFS have an "XID" too, which is no GPU's.
_ALARMING = re.compile(
    r"Xid *\((?:PCI|[0-9a-f]{4}:|\w{0,4}$)|NVRM: *Xid|\bS?Xid$|\(PCI:[0-9a-f:.]+\): *\d+,"
    r"|fallen off the bus|(?<!chip )\b(?-i:Xid|XID)[ :=\"]+(?P<xid>[1-9]\d{0,2})\b(?!,? IRQ)",
    re.IGNORECASE,
)
# The line ends, as when it is wrapped, before it has said whether this is a fault.
_CUT_SHORT = re.compile(
    r"Xid \([^)]*\): (?:\d+$|(?:14[4-9]|150),(?!.*non-?fatal)|154,(?!.* to 0x\w))"
    r"|SXid \([^)]*\): \d+, *(?:f|fa|fat|fata)?$",
    re.IGNORECASE,
)
_SXID_DETAIL = re.compile(r"nvidia-nvswitch\d*: SXid \([^)]*\): \d+, (?:Severity|Data)", re.IGNORECASE)
# The rest of such a line holds a name that a user chose.
_USERS_TEXT = re.compile(r"\b(?:task|comm|exe)=")


def judge_saved_log(text: str, settings: KernelLogSettings) -> list[Finding]:
    """One finding for each part and kind of message, however many lines repeat it."""
    judge, unconfirmed, readable = LogJudge(settings), LogJudge(settings), False
    kinds: dict[tuple[str, Verdict], dict[tuple[str | None, str], Finding]] = {}
    for message in saved_messages(text):
        counts = message.writer is Writer.KERNEL or settings.accept_user_lines
        readable |= counts and message.writer is not Writer.UNKNOWN
        for outcome in _judge(message, judge) if counts else _judge_unconfirmed(message, unconfirmed):
            if isinstance(outcome, Cure):
                for kind, seen in kinds.items():
                    kinds[kind] = {key: each for key, each in seen.items() if not outcome.ends(each)}
            elif len(seen := kinds.setdefault((outcome.code, outcome.verdict), {})) < _MOST_OF_A_KIND:
                seen.setdefault((outcome.part.pci, outcome.message), outcome)
    findings = [finding for seen in kinds.values() for finding in seen.values()]
    if not readable:
        cause = "no line is from a kernel log" if text.strip() else "the log is empty"
        findings.append(Finding(code=NOT_A_LOG, verdict=Verdict.INCONCLUSIVE, message=cause))
    return findings


def _judge(message: Message, judge: LogJudge) -> Iterator[Finding | Cure]:
    text = message.text
    outcomes = list(judge.judge(text[:LONGEST], message.uptime))
    yield from outcomes
    if policy.ABOUT_A_PROGRAM.match(text):
        return
    if any(isinstance(each, Finding) and each.verdict is Verdict.UNHEALTHY for each in outcomes):
        return
    if _CUT_SHORT.search(text[:LONGEST]) if outcomes or _SXID_DETAIL.match(text) else _is_alarming(text):
        yield _unread(
            "a line looks like a GPU error, but is cut short or in no form that gpugate reads", text
        )


def _judge_unconfirmed(message: Message, judge: LogJudge) -> Iterator[Finding]:
    """Any user can write an Xid to the log, so only the kernel's own is a fault."""
    outcomes = [each for each in _judge(message, judge) if isinstance(each, Finding)]
    if message.writer is not Writer.PROGRAM:
        for outcome in (each for each in outcomes if each.verdict is not Verdict.HEALTHY):
            quoted = f"a line tells of a fault, but nothing shows that the kernel wrote it: {outcome.message}"
            yield _unread(quoted, message.text) if outcome.verdict is Verdict.UNHEALTHY else outcome
    elif any(each.verdict is Verdict.UNHEALTHY for each in outcomes):
        said = "a program wrote this line, not the kernel; agent.kernelLog.acceptUserLines would judge it"
        yield Finding(
            code="UserLine", verdict=Verdict.HEALTHY, message=said, evidence=printable(message.text, 300)
        )
    else:
        yield from (each for each in outcomes if each.verdict is Verdict.INCONCLUSIVE)


def _is_alarming(text: str) -> bool:
    rest = _USERS_TEXT.search(text)
    return any(
        not found["xid"] or int(found["xid"]) in _MAY_BE_FAULTS
        for found in _ALARMING.finditer(text, 0, rest.start() if rest else len(text))
    )


def _unread(message: str, text: str) -> Finding:
    return Finding(
        code="UnreadLine", verdict=Verdict.INCONCLUSIVE, message=message, evidence=printable(text, 300)
    )
