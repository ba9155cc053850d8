"""The store in which an informer keeps the fields that one reader needs of each object."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from gpugate.api.record import Json
from gpugate.util.text import printable

log = logging.getLogger(__name__)

T = TypeVar("T")
Listener = Callable[[str, T | None, T | None], None]  # with the key, the old value and the new one


class Store(Generic[T]):
    """Keeps `transform(object)` for each object, which should be the few fields that the reader needs.

    1. An object for which `transform` returns None is left out.
    2. The listeners run in the informer's thread, and only when the kept value changed. A listener that
       fails affects neither the object nor another listener.
    3. An object on which `transform` fails is named in `unreadable`. The store keeps `salvage(object)`
       for it, or else the object's last value. No other object is affected.
    """

    def __init__(
        self,
        transform: Callable[[Json], T | None],
        *,
        salvage: Callable[[Json], T | None] | None = None,
        on_change: Listener[T] | None = None,
    ) -> None:
        self._transform, self._salvage = transform, salvage
        self._items: dict[str, T] = {}
        self.listeners = [on_change] if on_change else []
        self.unreadable: dict[str, str] = {}  # by key, the error

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    def snapshot(self) -> dict[str, T]:
        return self._items.copy()

    def known_keys(self) -> set[str]:
        return self._items.keys() | self.unreadable.keys()

    def put(self, key: str, obj: Json | None) -> None:
        """Takes in an object's new state. None means that it was deleted."""
        old, new = self._items.get(key), self._read(key, obj)
        if new == old:
            return
        if new is None:
            del self._items[key]
        else:
            self._items[key] = new
        for listener in self.listeners:
            try:
                listener(key, old, new)
            except Exception:
                log.exception("a change was not passed on", extra={"key": key})

    def _read(self, key: str, obj: Json | None) -> T | None:
        try:
            value = None if obj is None else self._transform(obj)
        except Exception as error:
            if key not in self.unreadable:
                log.exception("an object is set aside", extra={"key": key})
            self.unreadable[key] = printable(repr(error), 200)
            if self._salvage and obj:
                with suppress(Exception):
                    return self._salvage(obj)
            return self._items.get(key)
        self.unreadable.pop(key, None)
        return value
