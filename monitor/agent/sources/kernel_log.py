"""Follows the kernel log from where the agent left off."""

import time
from collections.abc import Callable

from gpugate.config.agent import AgentSettings
from gpugate.hardware.kernel_log.formats import Record
from gpugate.hardware.kernel_log.reader import LogReader
from monitor.agent.facts import Facts
from monitor.agent.host import Boot, Host
from monitor.agent.readings import KERNEL_LOG, LogReading
from monitor.agent.sources.base import Source

_MAX_REPLAY_BATCHES = 500  # limits the replay, because in a flood of lines the reader may never catch up
_IDLE_INTERVAL = 2.0  # with no new line, an empty reading tells the watch that the log is still readable


class KernelLogSource(Source):
    """Reads /dev/kmsg. After opening it, the source first replays the records that it has not judged yet."""

    name = KERNEL_LOG

    def __init__(
        self,
        settings: AgentSettings,
        host: Host,
        facts: Facts,
        *,
        on_boot: Callable[[Boot], None],
        since: float,
    ) -> None:
        """Takes `on_boot`, which is called after a reboot, and `since`, which is in epoch seconds.

        At the agent's very first start, records from before `since` go into `LogReading.earlier`, and raise
        no fault.
        """
        super().__init__(interval=_IDLE_INTERVAL, deadline=settings.read_deadline)
        self._host, self._facts, self._on_boot, self._since = host, facts, on_boot, since
        self._reader: LogReader | None = None
        self._batches, self._first_start = 0, False
        # Picks the records to judge during the replay; None after it.
        self._is_new: Callable[[Record], bool] | None = None

    def read(self) -> LogReading:
        if (boot := self._host.boot()).id != self._facts.boot.id:
            self.close()
            self._on_boot(boot)
        try:
            if self._reader is None:
                self._reader = self._open(boot)
            reader = self._reader
            records = reader.read()
        except OSError as error:
            self.close()
            return LogReading(error=f"cannot read the host's /dev/kmsg: {error.strerror}")
        sequence = records[-1].sequence if records else None
        earlier = []
        if self._is_new:
            # The replay starts at the oldest record, and must not move the saved position back.
            sequence = max((n for n in (sequence, self._facts.log_sequence) if n is not None), default=-1)
            earlier = [record for record in records if self._first_start and not self._is_new(record)]
            records = list(filter(self._is_new, records))
        self._batches += 1
        if reader.caught_up:
            self._is_new = None
        replaying = self._is_new is not None and self._batches < _MAX_REPLAY_BATCHES
        return LogReading(records, sequence, reader.overruns, replaying, earlier=earlier)

    def wait(self) -> None:
        if self._reader:
            self._reader.wait(_IDLE_INTERVAL)
        else:
            time.sleep(_IDLE_INTERVAL)

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _open(self, boot: Boot) -> LogReader:
        self._first_start = self._facts.log_sequence is None
        if (judged := self._facts.log_sequence) is None:
            self._is_new = lambda record: boot.time + record.uptime >= self._since
        else:
            self._is_new = lambda record: record.sequence > judged
        self._batches = 0
        return LogReader(self._host.kernel_log)
