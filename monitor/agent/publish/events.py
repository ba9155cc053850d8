"""Writes an Event on the Node when a fault begins or ends, and for each warning, within rate limits."""

import logging
import threading
import time
from typing import NamedTuple

from gpugate.api.findings import Finding
from gpugate.api.report import ReportedFinding
from gpugate.kube.client import Api
from gpugate.kube.events import node_reference, record_event
from gpugate.util.text import printable
from monitor.agent.conditions import describe
from monitor.agent.monitor import Monitor
from monitor.agent.publish.loop import Allowance, Writer

log = logging.getLogger(__name__)

_MAX_REMEMBERED = 500  # how many recent warnings are remembered, to mute their repeats


class _Event(NamedTuple):
    reason: str
    message: str
    is_warning: bool = True  # the Event's type is Warning, and not Normal


class EventWriter(Writer):
    name = "events"

    def __init__(self, api: Api, node: str, monitor: Monitor, *, interval: float) -> None:
        """`interval` is the number of seconds for which the repeats of a warning are muted."""
        super().__init__(heartbeat=3600, allowance=Allowance(burst=10, interval=1))
        self._api, self._node, self._monitor, self._interval = api, node, monitor, interval
        self._faults = self._active_faults()
        # The limits are separate, so that a flood of warnings cannot use up the Events of faults.
        self._fault_limit = Allowance(burst=30, interval=30)
        self._warning_limit = Allowance(burst=10, interval=60)
        self._muted_until: dict[str, float] = {}
        self._pending_warnings: list[Finding] = []
        self._lock = threading.Lock()

    def add_warning(self, finding: Finding) -> None:
        """Queues an Event for a warning, unless it repeats a recent one or the rate limit is reached."""
        now, key = time.monotonic(), finding.key + finding.message
        with self._lock:
            if now < self._muted_until.get(key, now) or self._warning_limit.delay(now):
                return
            self._warning_limit.spend(now)
            self._muted_until.pop(key, None)
            self._muted_until[key] = now + self._interval
            if len(self._muted_until) > _MAX_REMEMBERED:
                del self._muted_until[next(iter(self._muted_until))]
            self._pending_warnings.append(finding)
        self.wake.set()

    def write(self, *, beat: bool) -> bool:
        with self._lock:
            warnings, self._pending_warnings = self._pending_warnings, []
        events = []
        for event in self._fault_changes():
            if not self._fault_limit.delay(time.monotonic()):
                self._fault_limit.spend(time.monotonic())
                events.append(event)
        events += [_Event(finding.code, describe(finding)) for finding in warnings]
        node = node_reference(self._node)
        for reason, message, is_warning in events:
            level = logging.WARNING if is_warning else logging.INFO
            log.log(level, printable(message), extra={"reason": reason})
            record_event(
                self._api, node, reason=reason, message=message, component="gpugate-agent", warning=is_warning
            )
        return bool(events)

    def _fault_changes(self) -> list[_Event]:
        """Returns an Event for each fault that has begun or ended since the last call."""
        before, self._faults = self._faults, self._active_faults()
        begun = [fault for key, fault in self._faults.items() if key not in before]
        ended = [fault for key, fault in before.items() if key not in self._faults]
        return [_Event(fault.code, describe(fault)) for fault in begun] + [
            _Event("FaultCleared", describe_end(fault), is_warning=False) for fault in ended
        ]

    def _active_faults(self) -> dict[tuple[str, str, float], ReportedFinding]:
        faults = self._monitor.faults()
        return {(fault.code, fault.part.pci or str(fault.part), fault.since): fault for fault in faults}


def describe_end(fault: ReportedFinding) -> str:
    """Says that a fault has ended. A latched fault also ends when an operator releases an unrepaired node."""
    if fault.latched:
        return f"{fault.code} on {fault.part} is no longer on record, which does not prove a repair"
    return f"{fault.code} on {fault.part} has cleared"
