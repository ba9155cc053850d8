"""Watches for faults that are reported once, in the kernel log or by an NVML event.

Such a fault is latched: it stays active although it is not reported again.
"""

from collections.abc import Iterator

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.api.names import NOTHING_TO_WATCH, Condition
from gpugate.hardware.cures import Cure
from gpugate.hardware.kernel_log.formats import KERNEL
from gpugate.hardware.kernel_log.judge import LogJudge, judge_xid
from gpugate.hardware.kernel_log.policy import (
    ADAPTER_DRIVER_CRASH,
    ADAPTER_DRIVER_LOCKUP,
    ADAPTER_FIRMWARE_FAILED,
    GPU_INIT_FAILED,
)
from gpugate.hardware.nvml.judges import judge_library, part_of
from monitor.agent.conditions import NOT_YET
from monitor.agent.ledger import Debounce
from monitor.agent.readings import KERNEL_LOG, NVML, GpuReading, LogReading
from monitor.agent.watches.base import Watch, as_warning, unavailable

_MAX_EARLIER_FAULTS = 4
_MAX_KEPT = 64  # limits both the inconclusive findings and the deferred faults
# These faults count only on an adapter with a data port (a port that jobs use). The same drivers also run
# plain Ethernet cards, whose unused RDMA function often fails at boot.
_NEED_A_DATA_PORT = (ADAPTER_FIRMWARE_FAILED.code, ADAPTER_DRIVER_CRASH.code, ADAPTER_DRIVER_LOCKUP.code)


class KernelLogWatch(Watch[LogReading]):
    """Reports Xids and the kernel log's other known lines, as `kernel_log/policy.py` rates them."""

    name = "kernel-log"
    source = KERNEL_LOG
    conditions = (Condition.XID,)
    raises_others = True

    def start(self) -> None:
        self._judge = LogJudge(self.settings.agent.kernel_log, self.facts.announced_xids)
        self._judge_of_earlier = LogJudge(self.settings.agent.kernel_log)
        self._overruns = 0
        self._inconclusive: dict[str, tuple[Finding, float]] = {}  # with the time when each was last logged
        self._deferred: list[Finding] = []  # faults of adapters, kept until the node's ports are known

    def judge(self, reading: LogReading, now: float) -> Iterator[Finding | Cure]:
        yield from self._judge_reader(reading)
        self._note_earlier_faults(reading)
        deferred, self._deferred = self._deferred, []
        for outcome in (*deferred, *self._judge_records(reading)):
            if isinstance(outcome, Cure):
                self._deferred = [fault for fault in self._deferred if not outcome.ends(fault)]
                yield outcome
            elif outcome.verdict is Verdict.INCONCLUSIVE:
                if outcome.key in self._inconclusive or len(self._inconclusive) < _MAX_KEPT:
                    self._inconclusive[outcome.key] = outcome, now
            elif outcome.code in _NEED_A_DATA_PORT and not self.facts.ports_read:
                self._deferred = [*self._deferred, outcome][-_MAX_KEPT:]
            else:
                yield self._in_context(outcome)
        yield from self._undecided(now)

    def _judge_reader(self, reading: LogReading) -> Iterator[Finding]:
        """Reports on the reading of the log itself: an error, an unfinished replay, or lost lines."""
        self.facts.log_readable = not reading.error
        if reading.error:
            yield unavailable("KernelLogUnreadable", reading.error)
        elif reading.replaying:
            yield unavailable(NOT_YET, "the kernel log is still being read")
        if reading.overruns > self._overruns:
            message = "the kernel overwrote lines of its log before they were read"
            yield Finding(code="KernelLogOverrun", verdict=Verdict.HEALTHY, message=message)
        self._overruns = reading.overruns

    def _undecided(self, now: float) -> Iterator[Finding]:
        """Yields the deferred faults and the recent inconclusive lines, which keep the condition Unknown."""
        oldest = now - self.settings.agent.kernel_log.quiet_period
        for key, (finding, logged_at) in list(self._inconclusive.items()):
            if logged_at >= oldest:
                yield finding
            else:
                del self._inconclusive[key]
        for fault in self._deferred:
            yield fault.model_copy(update={"verdict": Verdict.INCONCLUSIVE})

    def _judge_records(self, reading: LogReading) -> Iterator[Finding | Cure]:
        """Yields what the new records show, without repeats."""
        accept_user_lines = self.settings.agent.kernel_log.accept_user_lines
        seen: set[tuple[object, ...]] = set()
        for record in reading.records:
            if record.facility != KERNEL and not accept_user_lines:
                continue
            for outcome in self._judge.judge(record.text, record.uptime):
                if isinstance(outcome, Cure):
                    seen.clear()
                    yield outcome
                elif (kind := (outcome.code, outcome.message, outcome.part.pci)) not in seen:
                    seen.add(kind)
                    yield outcome

    def _note_earlier_faults(self, reading: LogReading) -> None:
        """Collects the faults that were logged long before the agent's first start.

        A reset may have cured such a fault without a line in the log. So it is not raised, and only makes the
        controller test the node.
        """
        found = list(self.facts.earlier_faults)
        for record in reading.earlier:
            if record.facility != KERNEL:
                continue
            for outcome in self._judge_of_earlier.judge(record.text, record.uptime):
                if isinstance(outcome, Cure):
                    found = [fault for fault in found if not outcome.ends(fault)]
                elif outcome.verdict is Verdict.UNHEALTHY and outcome.remedy is not Remedy.WAIT:
                    found = [*(fault for fault in found if fault.key != outcome.key), outcome][
                        -_MAX_EARLIER_FAULTS:
                    ]
        self.facts.earlier_faults = tuple(found)

    def recorded(self, reading: LogReading) -> None:
        # The position in the log moves only after the ledger has the faults. If the position were saved
        # first, a restart in between would lose them.
        if reading.sequence is not None:
            self.facts.log_sequence = reading.sequence

    def debounce(self, fault: Finding) -> Debounce:
        return Debounce(recovery=self.settings.agent.kernel_log.quiet_period, latched=True)

    def _in_context(self, finding: Finding) -> Finding:
        """Identifies the finding's part, and turns a fault that cannot matter on this node into a warning."""
        finding_with_part = finding.model_copy(update={"part": self.facts.identify(finding.part)})
        return as_warning(finding_with_part) if self._is_harmless(finding) else finding_with_part

    def _is_harmless(self, finding: Finding) -> bool:
        pci = finding.part.pci
        if finding.condition is Condition.RDMA_PORT and pci in self.facts.spare_adapters:
            return True
        if finding.code == GPU_INIT_FAILED:
            # If NVML can read the GPU now, the logged failure is over. The driver initialises a GPU only
            # while nothing has it open, so the line must be older than NVML's answer.
            return pci in self.facts.answering
        if finding.code in _NEED_A_DATA_PORT:
            data_adapters = {port.pci for port in self.facts.ports} - self.facts.spare_adapters
            # A stack trace names no card, so any of the node's data adapters may be the one.
            return pci not in data_adapters if pci else not data_adapters
        return False


class XidEventWatch(Watch[GpuReading]):
    """Reports Xids from NVML's events while the kernel log cannot be read.

    An event carries only the Xid's number, and there are no events for switches or adapters.
    """

    name = "xid-events"
    source = NVML
    conditions = (Condition.XID,)
    standby = True

    def judge(self, reading: GpuReading, now: float) -> Iterator[Finding | Cure]:
        snapshot = reading.snapshot
        if why := reading.failure or judge_library(snapshot):
            yield why
        elif snapshot.xids is None:
            code = NOTHING_TO_WATCH if self.facts.log_readable else "NoXidEvents"
            yield unavailable(code, "NVML offers no Xid events here")
        elif not self.facts.log_readable:
            for index, xid in snapshot.xids:
                part, evidence = part_of(snapshot.gpus[index]), f"NVML event: Xid {xid}"
                yield from judge_xid(xid, part, evidence, self.settings.agent.kernel_log.xids)

    def debounce(self, fault: Finding) -> Debounce:
        return Debounce(recovery=self.settings.agent.kernel_log.quiet_period, latched=True)
