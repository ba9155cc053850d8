"""Defines the period of a report, and reads it from the options `--since` and `--until`."""

import re
from contextlib import suppress
from typing import NamedTuple

from gpugate.config.base import parse_duration
from gpugate.kube.announcements import read_time
from gpugate.kube.events import timestamp
from gpugate.util.errors import InputError

HOUR = 3600
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE_AND_TIME = re.compile(_DATE.pattern + r"[T ][\d:.]+(Z|[+-]\d\d:\d\d)", re.IGNORECASE)


def round_hours(hours: float) -> float:
    """Rounds to hundredths. A small figure keeps two more places, so that it does not become zero."""
    return round(hours, 2 if hours >= 0.1 else 4)


class Period(NamedTuple):
    """A span of time, in epoch seconds. It includes its start but not its end, so adjacent periods add up."""

    since: float
    until: float

    def includes(self, time: float) -> bool:
        return self.since <= time < self.until

    def hours_of(self, start: float, end: float) -> float:
        """Returns how many of the hours from `start` to `end` lie within the period."""
        return max(0, min(end, self.until) - max(start, self.since)) / HOUR


def read_period(since: str | None, until: str | None, now: float) -> tuple[float | None, float]:
    """Returns the start and the end in epoch seconds.

    The start is None without --since, which asks for all that is stored. The end is never after `now`.
    """
    start = None if since is None else _read_option("--since", since, now)
    end = now if until is None else min(now, _read_option("--until", until, now))
    if start is not None and start >= end:
        limit = "now" if end == now else f"--until ({timestamp(end)})"
        raise InputError(f"--since ({timestamp(start)}) is not before {limit}")
    return start, end


def _read_option(option: str, text: str, now: float) -> float:
    """Reads a date, a time with its zone, or a duration before now, and returns epoch seconds."""
    time = None
    if _DATE.fullmatch(text):
        time = read_time(f"{text}T00:00Z")
    elif _DATE_AND_TIME.fullmatch(text):
        time = read_time(text)
    elif text[-1:].isalpha():  # a duration needs a unit, as a bare number could mean days or seconds
        with suppress(ValueError):
            time = max(0, now - float(str(parse_duration(text))))
    if time is None:
        raise InputError(
            f"cannot read {option} {text[:60]!r}: write how long ago, as in 30d or 12h, a date in UTC, as in "
            "2027-01-05, or a time with its zone, as in 2027-01-05T22:00Z"
        )
    return time
