"""Extracts the kernel's messages from a saved log, for `saved.py`.

The log may come from dmesg, syslog, the journal, JSON or a ticket. Each of those puts its own prefix before a
message, and the prefix also shows whether the kernel wrote it.
"""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from gpugate.hardware.kernel_log.formats import KERNEL, MAX_MESSAGE_LENGTH, parse_record
from gpugate.hardware.kernel_log.policy import ABOUT_A_PROGRAM, KNOWN_PREFIX, LINE_POLICIES
from gpugate.hardware.kernel_log.sequences import FIRMWARE_RECORD
from gpugate.hardware.kernel_log.traces import is_part_of_a_trace
from gpugate.util.text import uncoloured


class Origin(Enum):
    """Who wrote a line. Any user can write text that looks like an Xid to the log."""

    KERNEL = auto()
    PROGRAM = auto()
    RELAY = auto()  # a program that may be forwarding the kernel's messages
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Message:
    origin: Origin
    text: str
    uptime: float | None = None  # seconds since the boot, if the line has them


# Some messages quote the names of processes and files, which users choose.
_QUOTED = re.compile(r"\b(?:task|comm|name|exe)=\S*$")
# The pattern in a pasted `grep` command is no message.
_SEARCH = re.compile(r"""grep(?: +(?:-\S+|"[^"]{0,200}"|'[^']{0,200}'|(?i:NVRM:?|s?xid\b)))+""")
_MAX_PREFIX_LENGTH = 512
_UPTIME = r"\[ *\d+\.\d{6}\]"
_SECONDS = re.compile(r"\[ *(\d{1,10}\.\d{6})[] ]")
# In brackets: seconds since boot or since the last line, a clock time, or the calling thread.
_TIME = r"(?:\[(?:[ \d.<>+]*\d\.\d+>?|[^\]]{0,30}\d\d:\d\d[^\]]{0,30}| *[TC]\d+)\]:? *)"
_ISO_TIME = r"\d{4}-\d\d-\d\dT[\d:]{8},\d{6}[+-][\d:]{4,5} +"
_FACILITY = r"kern|user|daemon|auth|authpriv|syslog|cron|local\d"
# The prefixes that say who wrote a line, the surest first. The message starts where the match ends.
_RECORD = re.compile(r"(?<![\d,])\d{1,4},\d{1,20},\d{1,20},[^;]{0,60};")
_KERNEL_TAG = re.compile(rf"(?<![\w/.-])kernel(?:\[\d*\])?(?::| - -(?: -)?) *{_TIME}*", re.IGNORECASE)
_NAMED_FACILITY = re.compile(rf"\b({_FACILITY}) *: *[a-z]+ *: +(?:{_ISO_TIME}|{_TIME}*)")
_PRIORITY = re.compile(rf"<(\d{{1,3}})>{_TIME}+")
_PROGRAM_TAG = re.compile(
    rf"(?:\d\d:\d\d\S*(?: [A-Z]{{3,5}})?|\d\.\d+\]?) \S+ ([\w.@()/-]+)\[\d+\]: (?!{_UPTIME})"
)
_KERNEL_TIME = re.compile(rf"(?:^(?:\S+: ?|>+ *)?{_TIME}|{_UPTIME} *|{_ISO_TIME}|^<[0-7]>){_TIME}*")
# `dmesg -t` prints no prefixes. In a healthy node's log, only lines like these show that it is a kernel log.
_BARE = re.compile(r"nvidia[-_ :]|Linux version |pci \w{4}:|ACPI: |IPv6: |audit: |EXT4-fs ")
# A JSON object with no other object inside it, on one line or on many.
_JSON_ENTRY = re.compile(r'\{(?=\s*")(?:[^{}"\\]++|"(?:[^"\\\n]++|\\.)*+")*+\}')


def saved_messages(log: str) -> Iterator[Message]:
    """Yields the messages of a saved log in order, without their prefixes."""
    for line in io.StringIO(_JSON_ENTRY.sub(_as_lines, log)):
        if "grep" in line:
            line = _SEARCH.sub("", line)
        line = line.strip().removeprefix("MESSAGE=")  # journalctl -o export and -o verbose
        if line:
            yield from _messages_in(line)


def _messages_in(line: str) -> Iterator[Message]:
    """Yields a line's messages. There are several if a log was pasted without its line breaks."""
    starts = _driver_message_starts(line)
    origin, begin = _parse_prefix(line[: min([*starts[:1], _MAX_PREFIX_LENGTH])])
    if origin is Origin.UNKNOWN and (starts or _is_bare_message(line[:MAX_MESSAGE_LENGTH])):
        origin = Origin.KERNEL
    if ABOUT_A_PROGRAM.match(line, begin):
        starts = []
    leading_text = line[begin : starts[0] if starts else None].strip()
    if leading_text:
        yield Message(origin, leading_text, _uptime(line[:begin]))
        if origin is Origin.PROGRAM:  # the program is quoting a driver's message
            origin = Origin.RELAY
    for start, end in pairwise([*starts, len(line)]):
        yield Message(origin, line[start:end].strip())


def _driver_message_starts(line: str) -> list[int]:
    """Returns the positions at which a driver's message begins, other than in a quoted process name."""
    starts = (found.start() for found in KNOWN_PREFIX.finditer(line))
    return [start for start in starts if not _QUOTED.search(line, max(0, start - 100), start)]


def _is_bare_message(line: str) -> bool:
    """Says whether a line that has no prefix is known to be the kernel's by its words."""
    patterns = (_BARE, FIRMWARE_RECORD, *(known.pattern for known in LINE_POLICIES if known.pattern))
    return any(pattern.match(line) for pattern in patterns) or is_part_of_a_trace(line)


def _uptime(prefix: str) -> float | None:
    if (found := _RECORD.search(prefix)) and (record := parse_record(found[0])):
        return record.uptime or None  # a record that was made from JSON has no time
    return float(seconds[1]) if (seconds := _SECONDS.search(prefix)) else None


def _parse_prefix(head: str) -> tuple[Origin, int]:
    """Returns who wrote a line that starts with `head`, and the position at which its message begins."""
    if (found := _RECORD.search(head)) and (record := parse_record(found[0])):
        return _by_facility(record.facility == KERNEL), found.end()
    if found := _KERNEL_TAG.search(head):
        return Origin.KERNEL, found.end()
    if found := _NAMED_FACILITY.search(head):
        return _by_facility(found[1] == "kern"), found.end()
    if found := _PRIORITY.search(head):
        return _by_facility(int(found[1]) >> 3 == KERNEL), found.end()
    if found := _PROGRAM_TAG.search(head):
        # Operators write test lines with `logger`. Any other program may be passing the kernel's words on.
        return Origin.PROGRAM if found[1] == "logger" else Origin.RELAY, found.end()
    if found := _KERNEL_TIME.search(head):
        return Origin.KERNEL, found.end()
    return Origin.UNKNOWN, 0


def _by_facility(is_kernel: bool) -> Origin:
    return Origin.KERNEL if is_kernel else Origin.PROGRAM


def _as_lines(found: re.Match[str]) -> str:
    """Rewrites a JSON entry of the journal or of `dmesg --json` as /dev/kmsg records. Other JSON is kept."""
    try:
        entry = json.loads(found[0])
        if "MESSAGE" in entry:
            message = entry["MESSAGE"]
            is_kernel = "kernel" in (entry.get("_TRANSPORT", "kernel"), entry.get("SYSLOG_IDENTIFIER"))
        else:
            priority = entry["pri"]
            message = entry["msg"]
            is_kernel = priority >> 3 == KERNEL if isinstance(priority, int) else entry["fac"] == "kern"
        # The journal gives a message that holds control characters as a list of bytes.
        text = bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    except (ValueError, KeyError, TypeError, RecursionError):
        return found[0]
    # The priority 4 has the kernel's facility, and 12 has the facility `user`.
    header = "4,0,0,-;" if is_kernel else "12,0,0,-;"
    return "".join(f"\n{header}{line}" for line in uncoloured(text).split("\n")) + "\n"
