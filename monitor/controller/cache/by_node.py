"""An index of objects by the node that they belong to."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from gpugate.kube.workqueue import Priority


class OnNode(Protocol):
    @property
    def node(self) -> str: ...


T = TypeVar("T", bound=OnNode)


class ByNode(Generic[T]):
    """Groups an informer's objects by node, and calls `changed` with each node whose objects change.

    Each node's dict is replaced as a whole, so that another thread can read it with no lock. A change to an
    object for which `is_routine` is true is reported with the priority `BACKGROUND`.
    """

    def __init__(
        self, changed: Callable[[str, Priority], None], is_routine: Callable[[T], bool] = lambda item: False
    ) -> None:
        self._items: dict[str, dict[str, T]] = {}  # by node, and then by the informer's key
        self._changed = changed
        self._is_routine: Callable[[T], bool] = is_routine

    def on(self, node: str) -> tuple[T, ...]:
        return tuple(self._items.get(node, {}).values())

    def update(self, key: str, old: T | None, new: T | None) -> None:
        """Applies an informer's change to the index, and reports the object's old and new node."""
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
