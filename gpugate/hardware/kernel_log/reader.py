"""Follows /dev/kmsg, or a file or FIFO that holds such records."""

import ctypes
import os
import select
import stat
import time
from pathlib import Path

from gpugate.hardware.kernel_log.formats import Record, parse_record

_READ_SIZE = 8192  # a read of /dev/kmsg fails if the record does not fit
_BATCH = 1000
_IN_MODIFY = 2
_POLL = 0.02


class LogReader:
    """Starts at the oldest record that the kernel still has."""

    def __init__(self, path: Path) -> None:
        self._log = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._is_file = stat.S_ISREG(os.fstat(self._log).st_mode)
        self._changes = _changes_of(path) if self._is_file else None
        self._rest = b""
        self._at_end = False
        self.caught_up = False  # the last batch emptied the log
        self.overruns = 0  # how often the kernel overwrote records before they were read

    def read(self) -> list[Record]:
        """A bounded batch of what has arrived. It does not wait."""
        lines: list[bytes] = []
        self.caught_up = self._at_end = False
        for _ in range(_BATCH):
            try:
                data = os.read(self._log, _READ_SIZE)
            except BrokenPipeError:  # the position has already moved on to the oldest record
                self.overruns += 1
                continue
            except BlockingIOError:
                self.caught_up = True
                break
            if not data:
                self.caught_up = self._at_end = True
                break
            *whole, rest = (self._rest + data).split(b"\n")
            self._rest = rest[:_READ_SIZE]
            lines += whole
            if len(lines) >= _BATCH:
                break
        return [record for line in lines if (record := parse_record(line.decode(errors="replace")))]

    def wait(self, seconds: float) -> None:
        """Returns as soon as there may be more to read."""
        if not self.caught_up:
            return
        if self._changes is not None:
            if select.select([self._changes], [], [], seconds)[0]:
                os.read(self._changes, 4096)
        elif self._at_end:  # select() would return at once
            time.sleep(_POLL)
        else:
            select.select([self._log], [], [], seconds)

    def close(self) -> None:
        os.close(self._log)
        if self._changes is not None:
            os.close(self._changes)


def _changes_of(path: Path) -> int | None:
    """A descriptor that becomes readable when the file is written, if inotify has one to spare."""
    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_CLOEXEC)
    if descriptor < 0:
        return None
    if libc.inotify_add_watch(descriptor, bytes(path), _IN_MODIFY) < 0:
        os.close(descriptor)
        return None
    return descriptor
