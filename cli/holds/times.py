"""Reads the start and the end of a hold or a maintenance window from the command line."""

from contextlib import suppress
from datetime import datetime

from gpugate.api.record import to_datetime
from gpugate.config.base import parse_duration
from gpugate.kube.announcements import read_time
from gpugate.kube.events import timestamp
from gpugate.util.errors import InputError

_START_TOLERANCE = 60  # a start may be this many seconds in the past
_A_YEAR = 366 * 86400


def read_period(at: str | None, until: str | None, now: float) -> tuple[datetime | None, datetime | None]:
    """Returns the start and the end. A duration such as `+3h` counts from now, in either option."""
    start = None if at is None else _read_option("--at", at, now, earliest=now - _START_TOLERANCE)
    end = None if until is None else _read_option("--until", until, now, earliest=now)
    if start and end and end <= start:
        raise InputError(
            f"--until ({timestamp(end.timestamp())}) is not after --at ({timestamp(start.timestamp())}); "
            "a duration such as +3h counts from now"
        )
    return start, end


def _read_option(option: str, text: str, now: float, *, earliest: float) -> datetime:
    """Parses a time or a duration. Raises an error unless it is after `earliest` and within a year."""
    time = read_time(text[:100])
    if text.startswith("+"):
        with suppress(ValueError):
            time = now + float(str(parse_duration(text[1:100])))
    if time is None:
        raise InputError(
            f"cannot read {option} {text[:60]!r}: write a time with its zone, as in 2027-01-05T22:00Z, or +3h"
        )
    if time <= earliest:
        raise InputError(f"{option} {text[:60]} is in the past")
    if time >= now + _A_YEAR:
        raise InputError(f"{option} {text[:60]} is more than a year away")
    return to_datetime(time)
