"""The base class of the agent's and the runner's writers: a thread with a rate limit and retries."""

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter

from gpugate.kube.backoff import Backoff
from gpugate.kube.client import ApiError

log = logging.getLogger(__name__)

# The longest pauses between retries, in seconds. A change is retried quickly. After a long outage a heartbeat
# is due on every node, so the retries of heartbeats are spread over a minute.
_MAX_CHANGE_RETRY, _MAX_HEARTBEAT_RETRY = 5.0, 60.0


class Allowance:
    """A token bucket: it allows `burst` actions at once, and then one in every `interval` seconds."""

    def __init__(self, burst: int, interval: float) -> None:
        self._burst, self._interval = burst, interval
        self._spent_until = float("-inf")  # when the bucket will be full again

    def delay(self, now: float) -> float:
        """Returns the seconds until the next action is allowed, or 0 if it is allowed now."""
        return max(0.0, self._spent_until - (self._burst - 1) * self._interval - now)

    def spend(self, now: float) -> None:
        """Counts one action."""
        self._spent_until = max(self._spent_until, now) + self._interval


class Writer(ABC):
    """Writes the current state whenever `wake` is set, and retries until that succeeds.

    It keeps no backlog.
    """

    name: str

    def __init__(self, *, heartbeat: float, allowance: Allowance) -> None:
        self.wake = threading.Event()
        self.outcomes = Counter({"ok": 0, "error": 0})
        self.problem: str | None = None  # set while the API server denies this writer permission
        self._heartbeat, self._allowance = heartbeat, allowance
        self._stopped = threading.Event()
        self.thread = threading.Thread(target=self._run, name=self.name, daemon=True)

    @abstractmethod
    def write(self, *, beat: bool) -> bool:
        """Writes if something has changed or a heartbeat is due (`beat`), and says whether it wrote."""

    def stop(self) -> None:
        self._stopped.set()
        self.wake.set()

    def _note_failure(self, error: ApiError | OSError, *, quietly: bool) -> None:
        self.outcomes["error"] += 1
        if isinstance(error, ApiError) and error.denied:
            self.problem = f"this pod may not write its {self.name}: {error}"
        if not quietly:
            log.warning("a write failed, and will be retried", extra={"what": self.name, "error": str(error)})

    def _run(self) -> None:
        heartbeat_at, backoff = 0.0, Backoff(0.2, _MAX_CHANGE_RETRY)
        while not self._stopped.wait(self._allowance.delay(time.monotonic())):
            self.wake.clear()
            beat = time.monotonic() >= heartbeat_at
            try:
                wrote = self.write(beat=beat)
            except (ApiError, OSError) as error:
                self._note_failure(error, quietly=backoff.at_longest)
                if beat:
                    longest = min(self._heartbeat, _MAX_HEARTBEAT_RETRY)
                    heartbeat_at = time.monotonic() + longest * random.uniform(0.1, 1)
                self._stopped.wait(backoff.pause(error.retry_after if isinstance(error, ApiError) else 0))
                continue
            if wrote:
                backoff.reset()
                self.problem = None
                self.outcomes["ok"] += 1
                self._allowance.spend(time.monotonic())
            if wrote or beat:  # the jitter spreads out a fleet that started together
                heartbeat_at = time.monotonic() + self._heartbeat * random.uniform(0.8, 1)
            self.wake.wait(max(0.0, heartbeat_at - time.monotonic()))
