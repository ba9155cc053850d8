"""Chooses the nodes that a command acts on, and collects its failure on each of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from gpugate.kube.client import GPUNODES, NODES, Api, ApiError
from gpugate.util.errors import GpugateError, InputError
from gpugate.util.text import printable
from monitor.controller import pauses

_BAD_REQUEST = 400


@dataclass(frozen=True)
class Targets:
    """The NODE arguments and the option -l of a command. The object is falsy if neither was given."""

    names: Sequence[str]
    selector: str | None

    def __post_init__(self) -> None:
        if self.selector is not None and self.names:
            raise InputError("name some nodes, or give -l SELECTOR, but not both")
        if self.selector is not None and not self.selector.strip():
            raise InputError("-l is empty, and would choose every node")

    def __bool__(self) -> bool:
        return bool(self.names or self.selector)

    def require(self) -> "Targets":
        """Raises an error unless some nodes were chosen."""
        if not self:
            raise InputError("name some nodes, or give -l SELECTOR")
        return self

    def resolve(self, api: Api) -> list[str]:
        """Returns the nodes' names. Raises an error if a name is unknown, or if the selector matches none."""
        if self.selector:
            return _selected(api, self.selector)
        names = list(dict.fromkeys(self.names))
        for name in names:
            pauses.get_gpunode(api, name)
        return names


def _selected(api: Api, selector: str) -> list[str]:
    """Returns the Nodes that match the selector and have a GpuNode."""
    with selecting(selector):
        matching = {node["metadata"]["name"] for node in api.items(NODES, {"labelSelector": selector})}
    known = {gpunode["metadata"]["name"] for gpunode in api.items(GPUNODES)} if matching else set()
    if chosen := sorted(matching & known):
        return chosen
    raise no_match(selector)


@contextmanager
def selecting(selector: str) -> Iterator[None]:
    """Turns the API server's refusal of a selector into an `InputError`."""
    try:
        yield
    except ApiError as error:
        if selector and error.status == _BAD_REQUEST:
            raise InputError(f"cannot read the selector {selector[:200]!r}: {error}") from error
        raise


def no_match(selector: str) -> InputError:
    return InputError(f"no GPU node has the labels {selector[:200]!r}")


class Failures:
    """Lets a command go on with the other nodes when it fails on one."""

    def __init__(self) -> None:
        self._nodes_by_error: dict[str, list[str]] = {}  # an error that many nodes share is shown once

    @contextmanager
    def of(self, node: str) -> Iterator[None]:
        """Catches an error in the block, and records it against this node for `raise_any`."""
        try:
            yield
        except GpugateError as error:
            self._nodes_by_error.setdefault(printable(str(error)), []).append(node)

    def raise_any(self, total: int) -> None:
        """Raises one error that lists all recorded errors, if there are any.

        `total` is the number of nodes that the command acted on. If it is above 1, the failed nodes are
        named.
        """
        if not self._nodes_by_error:
            return
        failed = sorted(node for nodes in self._nodes_by_error.values() for node in nodes)
        lines = list(self._nodes_by_error)
        if total > 1:
            lines.append(f"It failed on {len(failed)} of {total} nodes: {' '.join(failed)}")
        raise GpugateError("\n".join(lines))
