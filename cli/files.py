"""Reading the files that users name."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpugate.api.findings import Finding, Verdict
from gpugate.config.spelling import NameRule
from gpugate.util.errors import InputError
from gpugate.util.text import decode, decode_output

if TYPE_CHECKING:
    from gpugate.config.root import Settings

MIB = 1 << 20
# These are looked for anywhere in the file, because `cat kern.log*` puts compressed files behind plain ones.
_NOT_TEXT = {
    rb"\x1f\x8b\x08": "compressed with gzip; unpack it first, as with zcat",
    rb"\xfd7zXZ\x00": "compressed with xz; unpack it first, as with xzcat",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2; unpack it first, as with bzcat",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first, as with zstdcat",
    rb"\x04\x22\x4d\x18": "compressed with lz4; unpack it first, as with lz4cat",
    rb"PK\x03\x04": "a compressed zip archive; unpack it first",
    rb"7z\xbc\xaf\x27\x1c": "a compressed 7z archive; unpack it first",
    rb"LPKSHHRH": "a binary journal; print it with journalctl --file",
}
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_SAMPLE = 4096


def read_text(path: str, *, limit_mib: int) -> str:
    """A file, or standard input for `-`."""
    data = _read(path, limit_mib)
    if cause := _why_not_text(data):
        raise InputError(f"{name_of(path)} is {cause}")
    return decode(data)


def judge_file(
    path: str, judge: Callable[[str], list[Finding]], *, limit_mib: int, unreadable: str
) -> list[Finding]:
    """Judges a tool's saved output. `unreadable` is the code of the finding for a file that is not text."""
    data = _read(path, limit_mib)
    findings = judge(decode_output(data))
    if not (cause := _why_not_text(data)):
        return findings
    message = f"{name_of(path)}, or a part of it, is {cause}"
    faults = [each for each in findings if each.verdict is Verdict.UNHEALTHY]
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
    return "standard input" if path == "-" else path


def _read(path: str, limit_mib: int) -> bytes:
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


def _why_not_text(data: bytes) -> str:
    if cause := next((cause for magic, cause in _NOT_TEXT.items() if re.search(magic, data)), ""):
        return cause
    sample = data[:_SAMPLE]  # a tenth of all random bytes are such control characters
    return "binary, not text" if len(_CONTROL.findall(sample)) > len(sample) / 20 else ""
