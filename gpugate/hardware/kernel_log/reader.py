"""Follows /dev/kmsg, or a file or FIFO that holds such records."""

import ctypes
import os
import select
import stat
import time
from pathlib import Path

from gpugate.hardware.kernel_log.formats import Record, parse_record

_READ_SIZE = 8192  # a read of /dev/kmsg fails if the record does not fit
_MAX_BATCH = 1000
_IN_MODIFY = 2  # inotify's flag for a write to the file
_POLL_INTERVAL = 0.02  # seconds


class LogReader:
    """Reads the log without blocking, from the oldest record that the kernel still has."""

    def __init__(self, path: Path) -> None:
        self._log = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._is_file = stat.S_ISREG(os.fstat(self._log).st_mode)
        self._inotify = _watch_for_writes(path) if self._is_file else None
        self._partial_line = b""
        self._at_end = False
        self.caught_up = False  # the last batch emptied the log
        self.overruns = 0  # how often the kernel overwrote records before they were read

    def read(self) -> list[Record]:
        """Returns a limited batch of the records that have arrived. It does not wait."""
        lines: list[bytes] = []
        self.caught_up = self._at_end = False
        for _ in range(_MAX_BATCH):
            try:
                data = os.read(self._log, _READ_SIZE)
            except BrokenPipeError:  # records were overwritten; the kernel has moved on to its oldest one
                self.overruns += 1
                continue
            except BlockingIOError:
                self.caught_up = True
                break
            if not data:
                self.caught_up = self._at_end = True
                break
            *whole, rest = (self._partial_line + data).split(b"\n")
            self._partial_line = rest[:_READ_SIZE]
            lines += whole
            if len(lines) >= _MAX_BATCH:
                break
        return [record for line in lines if (record := parse_record(line.decode(errors="replace")))]

    def wait(self, seconds: float) -> None:
        """Returns as soon as there may be more to read."""
        if not self.caught_up:
            return
        if self._inotify is not None:
            if select.select([self._inotify], [], [], seconds)[0]:
                os.read(self._inotify, 4096)
        elif self._at_end:  # select() would return at once
            time.sleep(_POLL_INTERVAL)
        else:
            select.select([self._log], [], [], seconds)

    def close(self) -> None:
        os.close(self._log)
        if self._inotify is not None:
            os.close(self._inotify)


def _watch_for_writes(path: Path) -> int | None:
    """Returns a descriptor that becomes readable when the file is written, or None if inotify fails."""
    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_CLOEXEC)
    if descriptor < 0:
        return None
    if libc.inotify_add_watch(descriptor, bytes(path), _IN_MODIFY) < 0:
        os.close(descriptor)
        return None
    return descriptor
