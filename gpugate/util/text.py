"""Decodes text from users and hardware, and makes it safe to print. Every package uses it."""

import math
import re
from itertools import pairwise

# Colours, in the form with colons too, and the "erase to the end of the line" that grep adds to each.
# JSON and rsyslog spell the escape character out.
_TERMINAL_CODE = re.compile(r"(?:\x1b|\\u001[bB]|#033)(?:\[[0-?]*[@-~]|\(B)")
# The control characters other than NUL, the bell, backspace, white space and escape.
_CONTROL_CHARACTER = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def printable(text: str, limit: int = 1000) -> str:
    """Returns the text as one line of at most `limit` characters, which a terminal will not act on."""
    line = "".join(c if c.isprintable() else " " for c in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."


def decode(data: bytes) -> str:
    """Decodes a file as UTF-8, or as its byte order mark says, which covers PowerShell's UTF-16."""
    import webencodings  # imported late: a check's container needs only `printable`, and must start fast

    return str(webencodings.decode(data, "utf-8")[0])


def is_binary(text: str) -> bool:
    """Says whether decoded text came from a binary or compressed file, wholly or in part.

    Such a file has both control characters and bytes that are not UTF-8. A log may have either by accident.
    """
    return "\N{REPLACEMENT CHARACTER}" in text and _CONTROL_CHARACTER.search(text) is not None


def clean_output(text: str) -> str:
    """Removes from a tool's saved output what terminals, browsers and editors have added.

    The tools print ASCII. So dropping NULs repairs both a log from a crash and UTF-16 that has no BOM.
    """
    text = text.replace("\0", "").replace("\N{BYTE ORDER MARK}", "")
    text = text.replace("\N{REPLACEMENT CHARACTER}", " ").replace("\N{NO-BREAK SPACE}", " ")
    return uncoloured(text).replace("\r\n", "\n").replace("\r", "\n").lstrip(" ")


def uncoloured(text: str) -> str:
    """Returns the text without a terminal's colour codes."""
    return _TERMINAL_CODE.sub("", text)


def did_you_mean(word: str, choices: list[str]) -> str:
    """Returns a question that names the closest choices, after a space. It is empty if none is close."""
    from difflib import get_close_matches  # every check imports this module, and must start fast

    matches = get_close_matches(word[:100], choices)
    return f" Did you mean {' or '.join(matches)}?" if matches else ""


def age(seconds: float) -> str:
    """Writes a duration in one unit, as kubectl does: `90s`, `5m`, `3h` or `2d`."""
    for unit, size in _TIME_UNITS[:-1]:
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def time_left(seconds: float) -> str:
    """Writes the time until something happens, in up to two units: `45s`, `2m59s` or `3h5m`.

    It rounds up, so that the thing has happened when that time has passed.
    """
    seconds = max(0, math.ceil(seconds))
    for (unit, size), (small_unit, small_size) in pairwise(_TIME_UNITS):
        if seconds >= size:
            whole, rest = divmod(math.ceil(seconds / small_size), size // small_size)
            return f"{whole}{unit}{rest}{small_unit}" if rest else f"{whole}{unit}"
    return f"{seconds}s"
