"""Sums how much hardware counters have risen within a sliding window, for the watches of links and ports."""

from collections import deque
from collections.abc import Hashable


class Rates:
    """Tracks any number of counters by key.

    `window` is in seconds. A counter's first value does not count as a rise, because its age is unknown. A
    fall means that the counter was reset.
    """

    def __init__(self, window: float) -> None:
        self._window = window
        self._last: dict[Hashable, int] = {}
        self._rises: dict[Hashable, deque[tuple[float, int]]] = {}

    def update(self, key: Hashable, value: int, now: float) -> int:
        """Records a counter's value, and returns its rise since the last one."""
        rise = max(0, value - self._last.get(key, value))
        self._last[key] = value
        if rise:
            self.add(key, rise, now)
        return rise

    def add(self, key: Hashable, rise: int, now: float) -> None:
        self._rises.setdefault(key, deque()).append((now, rise))

    def rebase(self, key: Hashable, value: int) -> None:
        """Takes a value as the counter's new starting point, without counting its rise."""
        self._last[key] = value

    def total(self, key: Hashable, now: float) -> int:
        """Returns the sum of a counter's rises within the window."""
        rises = self._rises.get(key)
        while rises and now - rises[0][0] >= self._window:
            rises.popleft()
        return sum(rise for _, rise in rises) if rises else 0

    def forget(self, key: Hashable) -> None:
        """Discards a counter's rises, and keeps its last value."""
        self._rises.pop(key, None)
