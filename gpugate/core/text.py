"""Keeps text from users and hardware as text."""

import codecs


def printable(text: str, limit: int = 1000) -> str:
    """One line of at most `limit` characters, with nothing that a terminal would act on."""
    line = "".join(c if c.isprintable() else " " for c in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."


def decode(data: bytes) -> str:
    """A file as people save it: UTF-8 or UTF-16, with or without a BOM, with any line ending."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
