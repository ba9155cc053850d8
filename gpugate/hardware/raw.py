"""Lets `gpugate selftest` save what NVIDIA's programs printed, before any of it is parsed."""

from collections.abc import Callable

# Each listener is called with a file name and a text. Only `gpugate selftest` adds listeners.
listeners: list[Callable[[str, str], None]] = []


def keep(name: str, text: str) -> None:
    """Passes a program's output to the listeners. `name` is the file in which it should be saved."""
    for listener in listeners:
        listener(name, text)
