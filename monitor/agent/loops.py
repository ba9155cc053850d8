"""Polls each source in its own thread, so that a source that hangs or fails delays no other."""

import logging
import threading
import time

from gpugate.config.root import Settings
from monitor.agent.host import Host
from monitor.agent.monitor import Monitor
from monitor.agent.sources.base import Source
from monitor.agent.sources.dcgm import DcgmSource
from monitor.agent.sources.fabric_manager import FabricManagerSource
from monitor.agent.sources.kernel_log import KernelLogSource
from monitor.agent.sources.nvml import NvmlSource
from monitor.agent.sources.rdma import RdmaSource
from monitor.agent.watches.base import unavailable

log = logging.getLogger(__name__)

_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Returns epoch seconds that never jump, so that a change of the system clock ends no debounce."""
    return _EPOCH + time.monotonic()


class SourceLoops:
    """Creates the agent's sources, and passes their readings to the monitor. Add a new source here."""

    def __init__(
        self, settings: Settings, host: Host, monitor: Monitor, *, log_since: float, read_only: bool = False
    ) -> None:
        agent, facts = settings.agent, monitor.facts
        self.nvml = NvmlSource(agent, host)
        self.sources: list[Source] = [
            self.nvml,
            RdmaSource(agent, host, facts),
            KernelLogSource(agent, host, facts, on_boot=monitor.note_boot, since=log_since),
            DcgmSource(settings, host, facts, read_only=read_only),
            FabricManagerSource(agent, host),
        ]
        self._monitor = monitor
        self._reading_since: dict[Source, float] = {}  # when each reading in progress began
        self._threads: list[threading.Thread] = []
        self._stopped = threading.Event()

    def start(self) -> None:
        for source in self.sources:
            thread = threading.Thread(target=self._run, args=[source], name=source.name, daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for source in self.sources:
            source.wake.set()

    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def step(self, source: Source) -> None:
        """Takes one reading. If the source raises an error, its watches become unavailable."""
        self._reading_since[source] = now()
        try:
            self._monitor.observe(source.name, source.read(), now())
        except Exception as error:
            log.exception("a source failed", extra={"source": source.name})
            reason = unavailable("ReadFailed", f"reading {source.name} failed: {error!r}")
            self._monitor.mark_unavailable(source.name, reason, now())
            self._stopped.wait(1)  # a source that is driven by events would otherwise spin
        finally:
            del self._reading_since[source]

    def check_deadlines(self) -> None:
        """Marks a source's watches as unavailable if its current reading is overdue."""
        for source, since in self._reading_since.copy().items():
            if now() - since > source.deadline:
                message = f"reading {source.name} has taken more than {source.deadline:g} s"
                self._monitor.mark_unavailable(source.name, unavailable("ReadStalled", message), now())

    def _run(self, source: Source) -> None:
        while not self._stopped.is_set():
            self.step(source)
            source.wait()
        source.close()
