"""How much counters have risen lately."""

from collections import deque
from collections.abc import Hashable


class Rates:
    """A counter's value is history. Only a rise counts, and a fall is a reset."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._last: dict[Hashable, int] = {}
        self._rises: dict[Hashable, deque[tuple[float, int]]] = {}

    def update(self, key: Hashable, value: int, now: float) -> int:
        """Returns the rise since the last value."""
        rise = max(0, value - self._last.get(key, value))
        self._last[key] = value
        if rise:
            self.add(key, rise, now)
        return rise

    def add(self, key: Hashable, rise: int, now: float) -> None:
        self._rises.setdefault(key, deque()).append((now, rise))

    def rebase(self, key: Hashable, value: int) -> None:
        """Takes a value without counting its rise."""
        self._last[key] = value

    def total(self, key: Hashable, now: float) -> int:
        rises = self._rises.get(key)
        while rises and now - rises[0][0] >= self._window:
            rises.popleft()
        return sum(rise for _, rise in rises) if rises else 0

    def forget(self, key: Hashable) -> None:
        self._rises.pop(key, None)
