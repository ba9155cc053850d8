"""Computes the JSON Patch from a pod to its mutation.

`jsonpatch.make_patch` serialises every part of both documents to look for moves, which costs several times
the rest of an admission. A mutation shares its unchanged parts with the pod, so those need no visit at all.
"""

from collections.abc import Iterator

from gpugate.api.record import Json


def operations(old: object, new: object, path: str = "") -> Iterator[Json]:
    """Yields the operations that turn `old` into `new`. A list is either appended to or replaced whole."""
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - new.keys():
            yield {"op": "remove", "path": _child(path, key)}
        for key, value in new.items():
            if key not in old:
                yield {"op": "add", "path": _child(path, key), "value": value}
            elif old[key] is not value:
                yield from operations(old[key], value, _child(path, key))
    elif isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old:
        for value in new[len(old) :]:
            yield {"op": "add", "path": f"{path}/-", "value": value}
    elif old != new:
        yield {"op": "add", "path": path, "value": new}  # on a member that exists, `add` replaces


def _child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
