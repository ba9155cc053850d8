"""Records echoes: the times at which a GPU began to log NVLink errors that are not fatal.

When a link dies, every GPU that was using it logs such errors, on any node of the NVLink domain. The errors
do not mean that those nodes are faulty. The controller matches the echoes with the real fault, and tells the
affected pods which node caused it.
"""

from collections.abc import Iterable

from gpugate.api.findings import Finding
from gpugate.api.names import Condition
from gpugate.api.nvlink import LINK_XIDS, Echo

# How long an echo is kept, in seconds. A job's process may wait for a dead peer until its time-out, which is
# usually 10 or 30 minutes.
_RETENTION = 3600.0
_QUIET_TIME = 120.0  # errors that are fewer seconds apart than this belong to one echo
_MAX_ECHOES = 32


class Echoes:
    """The node's echoes of the last hour. The caller supplies the time, and this class does no I/O."""

    def __init__(self, saved: Iterable[Echo] = ()) -> None:
        self.all = tuple(saved)  # replaced whole, so that other threads can read it
        self._last_error_at = {echo.gpu: echo.at for echo in self.all}

    def note(self, warning: Finding, now: float) -> None:
        """Records a warning if it is an NVLink Xid that begins a new echo.

        Warnings from DCGM are ignored, because DCGM repeats old Xids.
        """
        gpu = warning.part.uuid
        if gpu is None or warning.condition is not Condition.XID or warning.code not in LINK_XIDS:
            return
        last = self._last_error_at.get(gpu)
        self._last_error_at[gpu] = now
        if last is None or now - last >= _QUIET_TIME:
            echo = Echo(gpu=gpu, xid=int(warning.code.removeprefix("Xid")), at=now)
            self.all = (*self.recent(now), echo)[-_MAX_ECHOES:]

    def recent(self, now: float) -> tuple[Echo, ...]:
        return tuple(echo for echo in self.all if now < echo.at + _RETENTION)
