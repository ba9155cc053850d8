"""Lets a command go on with the other nodes when it fails on one."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpugate.util.errors import GpugateError
from gpugate.util.text import printable


class Failures:
    def __init__(self) -> None:
        self._nodes: dict[str, list[str]] = {}  # by error, as a missing right fails all nodes alike

    @contextmanager
    def of(self, node: str) -> Iterator[None]:
        """Keeps an error of the block for `raise_any`."""
        try:
            yield
        except GpugateError as error:
            self._nodes.setdefault(printable(str(error)), []).append(node)

    def raise_any(self, total: int) -> None:
        """Raises one error with all causes. If the command had several nodes, it names those that failed."""
        if not self._nodes:
            return
        failed = sorted(node for nodes in self._nodes.values() for node in nodes)
        summary = [f"It failed on {len(failed)} of {total} nodes: {' '.join(failed)}"] if total > 1 else []
        raise GpugateError("\n".join([*self._nodes, *summary]))
