"""Exponential back-off with jitter, so that a fleet spares an API server that has just come back."""

import random


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        """`first` and `longest` are the first and the longest pause, in seconds."""
        self._first, self._longest = first, longest
        self._next = first

    @property
    def at_longest(self) -> bool:
        return self._next >= self._longest

    def reset(self) -> None:
        self._next = self._first

    def pause(self, asked: float = 0) -> float:
        """Returns the next pause in seconds. It doubles each time. `asked` is the server's Retry-After."""
        pause, self._next = self._next, min(2 * self._next, self._longest)
        return max(pause * random.uniform(0.5, 1), asked * random.uniform(1, 1.5))
