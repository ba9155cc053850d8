"""Paths on a node, as seen from a pod that has mounted its root."""

from pathlib import Path, PurePosixPath

_MAX_LINKS = 40


def resolve(root: Path, path: str) -> Path:
    """Resolves a path as a process whose root is `root` would, so that no absolute link leads out of it."""
    current, pending, links = root, list(reversed(PurePosixPath("/", path).parts)), 0
    while pending and links < _MAX_LINKS:
        name = pending.pop()
        if name.startswith("/"):
            current = root
        elif name == "..":
            current = root if current == root else current.parent
        elif (current / name).is_symlink():
            pending += reversed((current / name).readlink().parts)
            links += 1
        else:
            current /= name
    return current
