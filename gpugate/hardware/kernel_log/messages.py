"""Finds the kernel's messages in a saved log, whatever the tools on the way have put around them."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from gpugate.hardware.kernel_log.formats import KERNEL, LONGEST, parse_record
from gpugate.hardware.kernel_log.policy import ABOUT_A_PROGRAM, LINE_POLICIES, SPEAKER
from gpugate.hardware.kernel_log.sequences import FIRMWARE_RECORD
from gpugate.hardware.kernel_log.traces import is_part_of_a_trace
from gpugate.util.text import uncoloured


class Writer(Enum):
    KERNEL = auto()
    PROGRAM = auto()
    RELAY = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Message:
    writer: Writer
    text: str
    uptime: float | None = None  # seconds since the boot, if the line has them


# Some messages quote the names of processes and files, which users choose.
_QUOTED = re.compile(r"\b(?:task|comm|name|exe)=\S*$")
# What a pasted command looks for is no message.
_SEARCH = re.compile(r"""grep(?: +(?:-\S+|"[^"]{0,200}"|'[^']{0,200}'|(?i:NVRM:?|s?xid\b)))+""")
_LONGEST_HEAD = 512
_UPTIME = r"\[ *\d+\.\d{6}\]"
_SECONDS = re.compile(r"\[ *(\d{1,10}\.\d{6})[] ]")
# In brackets: seconds since boot or since the last line, a clock time, or the calling thread.
_TIME = r"(?:\[(?:[ \d.<>+]*\d\.\d+>?|[^\]]{0,30}\d\d:\d\d[^\]]{0,30}| *[TC]\d+)\]:? *)"
_ISO_TIME = r"\d{4}-\d\d-\d\dT[\d:]{8},\d{6}[+-][\d:]{4,5} +"
_FACILITY = r"kern|user|daemon|auth|authpriv|syslog|cron|local\d"
# What says who wrote a line, the surest first. The message starts where the match ends.
_RECORD = re.compile(r"(?<![\d,])\d{1,4},\d{1,20},\d{1,20},[^;]{0,60};")
_KERNEL_TAG = re.compile(rf"(?<![\w/.-])kernel(?:\[\d*\])?(?::| - -(?: -)?) *{_TIME}*", re.IGNORECASE)
_NAMED_FACILITY = re.compile(rf"\b({_FACILITY}) *: *[a-z]+ *: +(?:{_ISO_TIME}|{_TIME}*)")
_PRIORITY = re.compile(rf"<(\d{{1,3}})>{_TIME}+")
_PROGRAM_TAG = re.compile(
    rf"(?:\d\d:\d\d\S*(?: [A-Z]{{3,5}})?|\d\.\d+\]?) \S+ ([\w.@()/-]+)\[\d+\]: (?!{_UPTIME})"
)
_KERNEL_TIME = re.compile(rf"(?:^(?:\S+: ?|>+ *)?{_TIME}|{_UPTIME} *|{_ISO_TIME}|^<[0-7]>){_TIME}*")
# With `dmesg -t`, a sound node's log has only such lines to show what it is.
_BARE = re.compile(r"nvidia[-_ :]|Linux version |pci \w{4}:|ACPI: |IPv6: |audit: |EXT4-fs ")
# An object with no other inside it, on one line or on many.
_JSON_ENTRY = re.compile(r'\{(?=\s*")(?:[^{}"\\]++|"(?:[^"\\\n]++|\\.)*+")*+\}')


def saved_messages(log: str) -> Iterator[Message]:
    for line in io.StringIO(_JSON_ENTRY.sub(_as_lines, log)):
        line = _SEARCH.sub("", line) if "grep" in line else line
        line = line.strip().removeprefix("MESSAGE=")  # journalctl -o export and -o verbose
        if not line:
            continue
        starts = [
            found.start()
            for found in SPEAKER.finditer(line)
            if not _QUOTED.search(line, max(0, found.start() - 100), found.start())
        ]
        writer, begin = _writer(line[: min([*starts[:1], _LONGEST_HEAD])])
        if writer is Writer.UNKNOWN and (starts or _is_bare_message(line[:LONGEST])):
            writer = Writer.KERNEL
        if ABOUT_A_PROGRAM.match(line, begin):
            starts = []
        before = line[begin : starts[0] if starts else None].strip()
        if before:
            yield Message(writer, before, _uptime(line[:begin]))
        if before and writer is Writer.PROGRAM:
            writer = Writer.RELAY
        # A log that was pasted into a ticket may have lost its line breaks.
        for start, end in pairwise([*starts, len(line)]):
            yield Message(writer, line[start:end].strip())


def _is_bare_message(line: str) -> bool:
    """Whether a line that has no prefix is known to be the kernel's by its words."""
    patterns = (_BARE, FIRMWARE_RECORD, *(known.pattern for known in LINE_POLICIES if known.pattern))
    return any(pattern.match(line) for pattern in patterns) or is_part_of_a_trace(line)


def _uptime(prefix: str) -> float | None:
    if (found := _RECORD.search(prefix)) and (record := parse_record(found[0])):
        return record.uptime or None  # a record that was made from JSON has no time
    return float(seconds[1]) if (seconds := _SECONDS.search(prefix)) else None


def _writer(head: str) -> tuple[Writer, int]:
    """Who wrote the line that starts so, and where the message begins."""
    if (found := _RECORD.search(head)) and (record := parse_record(found[0])):
        return _by_facility(record.facility == KERNEL), found.end()
    if found := _KERNEL_TAG.search(head):
        return Writer.KERNEL, found.end()
    if found := _NAMED_FACILITY.search(head):
        return _by_facility(found[1] == "kern"), found.end()
    if found := _PRIORITY.search(head):
        return _by_facility(int(found[1]) >> 3 == KERNEL), found.end()
    if found := _PROGRAM_TAG.search(head):
        # `logger` is how a drill is written. Any other program may be passing the kernel's words on.
        return Writer.PROGRAM if found[1] == "logger" else Writer.RELAY, found.end()
    if found := _KERNEL_TIME.search(head):
        return Writer.KERNEL, found.end()
    return Writer.UNKNOWN, 0


def _by_facility(is_kernel: bool) -> Writer:
    return Writer.KERNEL if is_kernel else Writer.PROGRAM


def _as_lines(found: re.Match[str]) -> str:
    """An entry of the journal or of `dmesg --json` becomes records. Other JSON is searched as it is."""
    try:
        entry = json.loads(found[0])
        if "MESSAGE" in entry:
            message, is_kernel = (
                entry["MESSAGE"],
                "kernel" in (entry.get("_TRANSPORT", "kernel"), entry.get("SYSLOG_IDENTIFIER")),
            )
        else:
            priority = entry["pri"]
            message = entry["msg"]
            is_kernel = priority >> 3 == KERNEL if isinstance(priority, int) else entry["fac"] == "kern"
        # The journal gives a message that holds control characters as a list of bytes.
        text = bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    except (ValueError, KeyError, TypeError, RecursionError):
        return found[0]
    header = "4,0,0,-;" if is_kernel else "12,0,0,-;"
    return "".join(f"\n{header}{line}" for line in uncoloured(text).split("\n")) + "\n"
