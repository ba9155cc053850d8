"""An index of objects by the node that they belong to."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from gpugate.kube.workqueue import Priority


class OnNode(Protocol):
    @property
    def node(self) -> str: ...


T = TypeVar("T", bound=OnNode)


class ByNode(Generic[T]):
    """Each node's objects are replaced as a whole, so that another thread can read them with no lock."""

    def __init__(
        self, changed: Callable[[str, Priority], None], is_routine: Callable[[T], bool] = lambda item: False
    ) -> None:
        self._items: dict[str, dict[str, T]] = {}
        self._changed = changed
        self._is_routine: Callable[[T], bool] = is_routine

    def on(self, node: str) -> tuple[T, ...]:
        return tuple(self._items.get(node, {}).values())

    def update(self, key: str, old: T | None, new: T | None) -> None:
        """Files an informer's change under the object's node, and reports each node that it concerns."""
        versions = [item for item in (old, new) if item]
        priority = Priority.BACKGROUND if all(map(self._is_routine, versions)) else Priority.URGENT
        for node in {item.node for item in versions}:
            items = {name: item for name, item in self._items.get(node, {}).items() if name != key}
            if new and new.node == node:
                items[key] = new
            if items:
                self._items[node] = items
            else:
                self._items.pop(node, None)
            self._changed(node, priority)
