"""Measures a check's memory, so that it can be stopped before the kernel kills its container."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

# Counts only anonymous and shared memory. The kernel can drop the pages of libraries that are mapped from
# files.
_RESIDENT = re.compile(r"^Rss(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")  # cgroup v2, v1
_UNLIMITED = 1 << 60
_NEARLY_FULL_SHARE = 0.85


def memory_of(pid: int) -> int:
    """Returns the resident bytes of a process and all of its descendants."""
    total = 0
    with suppress(OSError):
        total += 1024 * sum(map(int, _RESIDENT.findall(Path(f"/proc/{pid}/status").read_text())))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(memory_of(int(child)) for child in children.read_text().split())
    return total


def is_nearly_full() -> bool:
    """Says whether this container is about to reach its memory limit. Its /dev/shm counts too."""
    if (limit := _limit()) is None:
        return False
    shm = os.statvfs("/dev/shm")
    return memory_of(os.getpid()) + (shm.f_blocks - shm.f_bfree) * shm.f_frsize > _NEARLY_FULL_SHARE * limit


@cache
def _limit() -> int | None:
    for path in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # no limit is written as `max`, or as a huge number
            limit = int(Path(path).read_text())
            return limit if limit < _UNLIMITED else None
    return None
