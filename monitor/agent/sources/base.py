"""What a source is."""

import threading
from abc import ABC, abstractmethod
from typing import ClassVar


class Source(ABC):
    name: ClassVar[str]

    def __init__(self, *, interval: float, deadline: float) -> None:
        self.interval = interval
        self.deadline = deadline  # its watches are blind if one reading takes longer
        self.wake = threading.Event()

    @abstractmethod
    def read(self) -> object: ...

    def wait(self) -> None:
        """Returns when the next reading is due."""
        self.wake.wait(self.interval)
        self.wake.clear()

    def close(self) -> None:  # noqa: B027
        """Lets go of whatever it holds."""
