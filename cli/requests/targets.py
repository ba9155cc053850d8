"""Chooses the nodes of a command, by name or by their labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from gpugate.kube.client import GPUNODES, NODES, Api, ApiError
from gpugate.util.errors import InputError
from monitor.controller import pauses

_BAD_REQUEST = 400


@dataclass(frozen=True)
class Targets:
    """The NODE arguments and the option -l. It is false if neither is given."""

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
        if not self:
            raise InputError("name some nodes, or give -l SELECTOR")
        return self

    def resolve(self, api: Api) -> list[str]:
        """Returns the nodes. If a name is unknown, or nothing matches, it raises an error."""
        if self.selector:
            return _selected(api, self.selector)
        names = list(dict.fromkeys(self.names))
        for name in names:
            pauses.get_gpunode(api, name)
        return names


def _selected(api: Api, selector: str) -> list[str]:
    with selecting(selector):
        matching = {node["metadata"]["name"] for node in api.items(NODES, {"labelSelector": selector})}
    known = {gpunode["metadata"]["name"] for gpunode in api.items(GPUNODES)} if matching else set()
    if chosen := sorted(matching & known):
        return chosen
    raise no_match(selector)


@contextmanager
def selecting(selector: str) -> Iterator[None]:
    """Turns the API server's refusal of a selector into an error of the input."""
    try:
        yield
    except ApiError as error:
        if selector and error.status == _BAD_REQUEST:
            raise InputError(f"cannot read the selector {selector[:200]!r}: {error}") from error
        raise


def no_match(selector: str) -> InputError:
    return InputError(f"no GPU node has the labels {selector[:200]!r}")
