"""Remembers recent passes, so that the next pod on the same GPUs need not wait for the same check.

The cache lives only in the runner's memory, so a reboot or new settings empty it.
"""

import re
import threading
import time
from collections.abc import Hashable
from contextlib import suppress

from gpugate.hardware.kernel_log.reader import LogReader
from monitor.agent.host import Host
from preflight.outcome import CheckOutcome

_MAX_PASSES = 1024
_MAX_LOG_BATCHES = 100
# Matches any Xid, even one that is not a fault, and a reload of the driver.
_GPU_EVENT = re.compile(r"Xid|NVRM: loading")


class PassCache:
    """A cache of passes, which is cleared whenever something happens to the GPUs.

    Clearing it starts a new generation. A pass is kept only if its check began in the present generation.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._passes: dict[Hashable, tuple[float, CheckOutcome]] = {}  # each with its monotonic time
        self._generation = 0
        self._log: LogReader | None = None
        self._lock = threading.RLock()

    def clear(self) -> None:
        with self._lock:
            self._passes.clear()
            self._generation += 1

    def generation(self) -> int:
        """Returns the present generation, after clearing the cache if the kernel log has a GPU event.

        The cache reads the log itself, because the agent reports only faults, and does so with a delay.
        """
        with self._lock:
            if not self._nothing_happened():
                self.clear()
            return self._generation

    def keep(self, key: Hashable, outcome: CheckOutcome, generation: int) -> None:
        """Stores a pass. `generation` is the one from before its check began."""
        with self._lock:
            if generation == self.generation():
                self._passes[key] = time.monotonic(), outcome
                if len(self._passes) > _MAX_PASSES:
                    del self._passes[next(iter(self._passes))]

    def find(self, key: Hashable, max_age: float) -> tuple[float, CheckOutcome] | None:
        """Returns the age and the outcome of a recent pass. Reusing a pass does not renew it."""
        with self._lock:
            self.generation()
            if key not in self._passes:
                return None
            passed_at, outcome = self._passes[key]
            age = time.monotonic() - passed_at
            return (age, outcome) if age < max_age else None

    def _nothing_happened(self) -> bool:
        """Says whether the kernel log has no new GPU event, and nobody has asked to release the driver.

        A log that cannot be read to its end may hold anything, so that counts as an event.
        """
        with suppress(OSError):
            log = self._log = self._log or LogReader(self._host.kernel_log)
            overruns, quiet = log.overruns, not self._host.release_request.exists()
            for _ in range(_MAX_LOG_BATCHES):
                quiet &= not any(_GPU_EVENT.search(record.text) for record in log.read())
                if log.caught_up:
                    return quiet and log.overruns == overruns
        return False
