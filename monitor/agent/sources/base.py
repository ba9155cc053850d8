"""The base class of the sources."""

import threading
from abc import ABC, abstractmethod
from typing import ClassVar


class Source(ABC):
    """Reads one kind of data from the node. Every watch whose `source` is this `name` gets the readings."""

    name: ClassVar[str]

    def __init__(self, *, interval: float, deadline: float) -> None:
        self.interval = interval  # seconds between readings
        self.deadline = deadline  # if a reading takes more seconds than this, the watches become unavailable
        self.wake = threading.Event()

    @abstractmethod
    def read(self) -> object:
        """Returns one reading."""

    def wait(self) -> None:
        """Returns when the next reading is due."""
        self.wake.wait(self.interval)
        self.wake.clear()

    def close(self) -> None:  # noqa: B027
        """Closes the source's files and child processes."""
