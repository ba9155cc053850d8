"""Reading the files that users name."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gpugate.core.errors import InputError
from gpugate.core.text import decode

if TYPE_CHECKING:
    from gpugate.core.settings.root import Settings

MIB = 1 << 20


def read_text(path: str, *, limit_mib: int) -> str:
    """A file, or standard input for `-`."""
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
        raise InputError(f"{'standard input' if path == '-' else path} is over the limit of {limit_mib} MiB")
    return decode(data)


def read_settings(path: str | None) -> "Settings":
    """The defaults when there is no file."""
    from gpugate.core.settings.root import Settings, parse_settings

    return parse_settings(read_text(path, limit_mib=1), source=path) if path else Settings()
