"""Reads the files that users name on the command line: values files, manifests and saved output of tools."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpugate.api.findings import Finding, Verdict
from gpugate.config.spelling import NameRule
from gpugate.util.errors import InputError
from gpugate.util.text import clean_output, decode, is_binary

if TYPE_CHECKING:
    from gpugate.config.root import Settings

MIB = 1 << 20
_NOT_TEXT = (
    "is binary or compressed, not text. Unpack an archive first, as with gzip -d, "
    "and print a journal with journalctl --file"
)


def read_text(path: str, *, limit_mib: int) -> str:
    """Returns the text of a file, or of standard input for `-`."""
    text = decode(_read(path, limit_mib))
    if is_binary(text):
        raise InputError(f"{name_of(path)} {_NOT_TEXT}")
    return text


def judge_file(
    path: str, judge: Callable[[str], list[Finding]], *, limit_mib: int, unreadable: str
) -> list[Finding]:
    """Judges a tool's saved output. `unreadable` is the code of the finding for a file that is not text.

    Faults that are found in such a file still count, because `cat kern.log*` appends compressed logs to plain
    ones.
    """
    text = decode(_read(path, limit_mib))
    findings = judge(clean_output(text))
    if not is_binary(text):
        return findings
    message = f"{name_of(path)}, or a part of it, {_NOT_TEXT}"
    faults = [finding for finding in findings if finding.verdict is Verdict.UNHEALTHY]
    return [*faults, Finding(code=unreadable, verdict=Verdict.INCONCLUSIVE, message=message)]


def read_settings(
    *paths: str | None, strict: bool = False, more_rules: Sequence[NameRule] = ()
) -> "Settings":
    """Reads, merges and checks values files. Returns the defaults when there is no file."""
    from gpugate.config.loading import check_values, merge_values
    from gpugate.config.root import Settings

    files = [(name_of(path), read_text(path, limit_mib=1)) for path in paths if path]
    if not files:
        return Settings()
    from cli.name_rules import NAME_RULES

    source = " with ".join(name for name, _ in files)
    return check_values(merge_values(files), source=source, rules=(*NAME_RULES, *more_rules), strict=strict)


def name_of(path: str) -> str:
    """Returns what a message calls the file."""
    return "standard input" if path == "-" else path


def _read(path: str, limit_mib: int) -> bytes:
    """Returns the file's bytes. It stops reading just past the limit, and then refuses the file."""
    limit = limit_mib * MIB
    try:
        if path == "-":
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"{name_of(path)} is over the limit of {limit_mib} MiB")
    return data
