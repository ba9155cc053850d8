"""Parses and formats the records of /dev/kmsg."""

import re
from dataclasses import dataclass

KERNEL = 0  # the syslog facility of the kernel's own messages; user space cannot write with it
MAX_MESSAGE_LENGTH = 2048

_RECORD = re.compile(r"(\d{1,4}),(\d{1,20}),(\d{1,20}),[^;]*;")
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")


@dataclass(frozen=True, slots=True)
class Record:
    """One message of the kernel log. `uptime` is its time in seconds since the boot."""

    facility: int
    sequence: int
    uptime: float
    text: str

    def __str__(self) -> str:
        """Formats the record as /dev/kmsg does. The log level is not kept, so it is always 4."""
        text = self.text.replace("\\", "\\x5c").replace("\n", "\\x0a")
        return f"{self.facility << 3 | 4},{self.sequence},{round(self.uptime * 1e6)},-;{text}"


def parse_record(line: str) -> Record | None:
    """Parses one line. Returns None for other text, such as the `KEY=value` lines that follow a record."""
    if not (header := _RECORD.match(line)):
        return None
    text = line[header.end() : header.end() + MAX_MESSAGE_LENGTH]
    if "\\x" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return Record(int(header[1]) >> 3, int(header[2]), int(header[3]) / 1e6, text)
