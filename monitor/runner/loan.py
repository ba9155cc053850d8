"""Lets a pod's check take the GPUs back from the boot test."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A check's container gives up on a runner that is silent for 10 s.
_MAX_SECONDS_TO_RETURN = 5.0


class Loan:
    def __init__(self) -> None:
        self._taken = threading.Lock()
        self._recalled = threading.Event()

    @contextmanager
    def take(self) -> Iterator[None]:
        """The borrower must look at `is_recalled` often, and leave no process behind when the block ends."""
        with self._taken:
            self._recalled.clear()
            yield

    @property
    def is_recalled(self) -> bool:
        return self._recalled.is_set()

    def recall(self) -> None:
        """Returns once nothing is borrowed, or after a few seconds if a process is stuck in the driver."""
        self._recalled.set()
        if self._taken.acquire(timeout=_MAX_SECONDS_TO_RETURN):
            self._taken.release()
