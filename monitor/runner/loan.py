"""Lets a pod's check take the GPUs back from a test that has borrowed them, such as the boot test."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# This must stay below 10 s, after which a check's container gives up on a silent runner.
_MAX_SECONDS_TO_RETURN = 5.0


class Loan:
    def __init__(self) -> None:
        self._taken = threading.Lock()
        self._recalled = threading.Event()

    @contextmanager
    def take(self) -> Iterator[None]:
        """Borrows the GPUs for the length of the block.

        The borrower must read `is_recalled` often, and leave no process behind when the block ends.
        """
        with self._taken:
            self._recalled.clear()
            yield

    @property
    def is_recalled(self) -> bool:
        return self._recalled.is_set()

    def recall(self) -> None:
        """Asks the borrower to stop, and waits until it has.

        It gives up after a few seconds, because the borrower's process may be stuck in the driver.
        """
        self._recalled.set()
        if self._taken.acquire(timeout=_MAX_SECONDS_TO_RETURN):
            self._taken.release()
