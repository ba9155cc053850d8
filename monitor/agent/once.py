"""Runs the agent's watches once, with no cluster, for `gpugate agent --once` and `gpugate selftest`."""

import threading

from gpugate.api.findings import Finding, Verdict
from gpugate.api.names import NOTHING_TO_WATCH
from gpugate.api.report import Report
from gpugate.config.root import Settings
from monitor.agent.facts import Facts
from monitor.agent.host import Host
from monitor.agent.loops import SourceLoops, now
from monitor.agent.monitor import Monitor
from monitor.agent.readings import KERNEL_LOG, LogReading
from monitor.agent.sources.base import Source
from monitor.agent.state import State, load_state

_MAX_WARNINGS = 100


class Look:
    """One pass of the agent's sources and watches, with no debounce.

    With `read_only`, it does not turn DCGM's health watches on.
    """

    def __init__(
        self,
        settings: Settings,
        host: Host,
        state: State | None,
        *,
        facts: Facts | None = None,
        read_only: bool = False,
    ) -> None:
        self.monitor = Monitor(settings, host.boot(), state, debounce=False, facts=facts)
        self.monitor.on_warning = self._keep_warning
        self._loops = SourceLoops(settings, host, self.monitor, log_since=0, read_only=read_only)
        self._warnings: dict[str, Finding] = {}

    def read(self, only: str | None = None) -> None:
        """Reads every source, or the one named `only`.

        The sources are read one after another, so that the inventory is known when the kernel log names a PCI
        address.
        """
        for source in self._loops.sources:
            if only in (None, source.name):
                thread = threading.Thread(target=self._read, args=[source], daemon=True)
                thread.start()
                thread.join(source.deadline + 1)
                self._loops.check_deadlines()

    def findings(self) -> list[Finding]:
        """Returns the faults, then what could not be judged, and then the warnings."""
        # Several watches can be unavailable for one reason, which is listed once.
        distinct = {(finding.message, finding.part): finding for finding in self.monitor.inconclusive()}
        return [*self.monitor.faults(), *map(_healthy_if_absent, distinct.values()), *self._warnings.values()]

    def _read(self, source: Source) -> None:
        self._loops.step(source)
        while source.name == KERNEL_LOG and self.monitor.readings.get(KERNEL_LOG, LogReading()).replaying:
            self._loops.step(source)
        source.close()

    def _keep_warning(self, warning: Finding) -> None:
        if len(self._warnings) < _MAX_WARNINGS:
            self._warnings.setdefault(warning.key + warning.message, warning)


def look_once(settings: Settings, host: Host) -> tuple[list[Finding], Report]:
    """Returns the findings and the report of one pass.

    It reads the agent's state file, and never writes it.
    """
    look = Look(settings, host, load_state(host.state_file))
    look.read()
    return look.findings(), look.monitor.state(now()).report


def _healthy_if_absent(finding: Finding) -> Finding:
    """Turns "nothing to watch" into a warning, since a machine need not have every kind of hardware."""
    harmless = finding.code == NOTHING_TO_WATCH
    return finding.model_copy(update={"verdict": Verdict.HEALTHY}) if harmless else finding
