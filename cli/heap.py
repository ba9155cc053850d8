"""Keeps a service's memory small, where the C library is glibc."""

import ctypes
import threading
import time

_M_ARENA_MAX = -8
_BETWEEN_TRIMS = 15


def keep_heap_small() -> None:
    """glibc gives each thread a heap, and keeps the pages that are freed inside one.

    Python's threads take turns, and so can share a heap.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        return
    libc.mallopt(_M_ARENA_MAX, 1)

    def trim() -> None:
        while True:
            time.sleep(_BETWEEN_TRIMS)
            libc.malloc_trim(0)

    threading.Thread(target=trim, name="trim", daemon=True).start()
