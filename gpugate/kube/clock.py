"""A clock that shows the API server's time, and that never jumps.

Deadlines are stored as times of day. If this clock followed a step (a sudden jump) of the local or the API
server's clock, a running repair would time out at once, or a wait of minutes would last for hours. So it is
set once, from the Date header of the first answer, and from then on it corrects a difference by running a
little fast or slow.
"""

import logging
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import NamedTuple

log = logging.getLogger(__name__)

# Seconds. The Date header has only whole seconds, and takes time to arrive, so a smaller difference between
# the clocks is noise.
_TOLERANCE = 2.0
_MAX_ROUND_TRIP = 1.0  # seconds; the Date header of a slower answer is ignored
# While a difference is corrected, a wait is longer or shorter by about this share.
_SLEW_RATE = 0.1


def _uptime() -> float:
    """Returns seconds that no step affects. Unlike `time.monotonic` on Linux, they include a suspension."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic()


class _Anchor(NamedTuple):
    """What the clock showed at some moment, and how far the API server's was ahead of it."""

    uptime: float
    shown: float
    lag: float = 0

    def steady(self, uptime: float) -> float:
        """Returns the time with as much of the lag made up as the slew rate has allowed."""
        elapsed = uptime - self.uptime
        most = elapsed * _SLEW_RATE
        return self.shown + elapsed + max(-most, min(most, self.lag))

    def exact(self, uptime: float) -> float:
        """Returns the API server's time."""
        return self.shown + (uptime - self.uptime) + self.lag


class ServerClock:
    """Keeps the API server's time. Threads can share it, as its state is replaced in one assignment."""

    def __init__(self, wall: Callable[[], float] = time.time, uptime: Callable[[], float] = _uptime) -> None:
        self._wall, self._uptime = wall, uptime
        self._anchor = _Anchor(uptime(), wall())
        self._is_set = False
        self._last_date: str | None = None

    def now(self) -> float:
        """Returns the time by which deadlines are set and checked."""
        return self._anchor.steady(self._uptime())

    def lag(self) -> float:
        """Returns how far the API server's clock is ahead of `now`. This is 0 except after a step."""
        anchor, uptime = self._anchor, self._uptime()
        return round(anchor.exact(uptime) - anchor.steady(uptime), 3)

    def observe(self, date: str | None, round_trip: float) -> None:
        """Takes note of the Date header of an answer that has just come."""
        if date is None or date == self._last_date or round_trip > _MAX_ROUND_TRIP:
            return
        self._last_date = date
        try:
            # The header is rounded down to a whole second, and was written about half a round trip ago.
            server = parsedate_to_datetime(date).timestamp() + 0.5 + round_trip / 2
        except ValueError:
            return
        anchor, uptime, wall = self._anchor, self._uptime(), self._wall()
        if abs(server - wall) <= _TOLERANCE:  # the local clock agrees, and is more precise
            server = wall
        if not self._is_set:
            self._anchor, self._is_set = _Anchor(uptime, server), True
        elif abs(server - anchor.exact(uptime)) > _TOLERANCE:
            shown = anchor.steady(uptime)
            self._anchor = _Anchor(uptime, shown, server - shown)
            log.info("catching up with the API server's clock", extra={"seconds": round(server - shown)})
