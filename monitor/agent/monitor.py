"""The agent's core: passes each reading through its watches, and keeps the resulting faults.

A source reads data from the node, a watch turns that reading into findings, and the ledger debounces the
findings into faults. The caller supplies the time, and this module does no I/O. The writers in `publish/` ask
the monitor for the node's conditions and report.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from gpugate import __version__
from gpugate.api.findings import Finding, Verdict
from gpugate.api.names import AGENT_CONDITIONS, DCGM_WARMING_UP, NOTHING_TO_WATCH, Condition
from gpugate.api.report import Acknowledgement, Report, ReportedFinding, ReportedWatch, Shape
from gpugate.config.root import Settings
from gpugate.hardware.cures import Cure
from gpugate.util.text import printable
from monitor.agent.conditions import NOT_YET, ConditionValue, WatchStatus, condition_value, describe
from monitor.agent.echoes import Echoes
from monitor.agent.facts import Facts
from monitor.agent.host import Boot
from monitor.agent.ledger import Debounce, Ledger
from monitor.agent.state import State, without_tenants
from monitor.agent.watches import WATCHES
from monitor.agent.watches.base import Watch, unavailable
from monitor.agent.watches.kernel_log import KernelLogWatch

log = logging.getLogger(__name__)
_MAX_ANNOUNCED_XIDS = 1024


class Monitor:
    """Owns the watches and the ledger.

    Each source calls the monitor from its own thread. Watches judge outside the lock, so that no watch delays
    another.
    """

    def __init__(
        self,
        settings: Settings,
        boot: Boot,
        state: State | None,
        *,
        debounce: bool = True,
        facts: Facts | None = None,
    ) -> None:
        """Resumes from the saved `state`, if any. Without `debounce`, a finding is a fault at once."""
        saved = without_tenants(state or State())
        self.facts = facts or _restored_facts(saved.report, boot)
        self._watches = {
            kind.name: kind(settings, self.facts, dict(saved.baselines.get(kind.name, {})))
            for kind in WATCHES
        }
        self._debounce = debounce
        self._ledger, self._echoes = Ledger(), Echoes(saved.report.echoes)
        self._inconclusive: dict[str, list[Finding]] = {}  # by watch, from its latest reading
        self._answered: set[Condition] = set()  # the conditions that have had a value since the start
        self._lock = threading.Lock()
        self._last_summary: object = None
        self.on_change: Callable[[], None] = lambda: None
        self.on_warning: Callable[[Finding], None] = lambda warning: None
        self.readings: dict[str, Any] = {}  # the latest reading of each source, by the source's name
        for fault in saved.report.findings:
            self._restore(fault, settings)
        self.note_boot(boot)

    def _restore(self, fault: ReportedFinding, settings: Settings) -> None:
        """Puts a saved fault back into the ledger.

        If this version of gpugate lacks the fault's watch, another watch of the same condition inherits the
        fault.
        """
        if watch := self._watches.get(fault.watch):
            self._ledger.restore(fault, watch.debounce(fault))
            watch.restored(fault)
            return
        log.warning("a saved fault has an unknown watch", extra={"watch": fault.watch, "code": fault.code})
        heir = next(
            (name for name, other in self._watches.items() if fault.condition in other.conditions), ""
        )
        if heir or fault.latched:
            debounce = Debounce(recovery=settings.agent.kernel_log.quiet_period, latched=fault.latched)
            self._ledger.restore(fault.model_copy(update={"watch": heir or fault.watch}), debounce)

    def note_boot(self, boot: Boot) -> None:
        """Ends the faults that a reboot cures, if this is a new boot."""
        with self._lock:
            if boot.id != self.facts.boot.id:
                self.facts.boot, self.facts.log_sequence = boot, -1
                self.facts.earlier_faults = ()
                self._ledger.rebooted()
        self._notify_if_changed()

    def observe(self, source: str, reading: Any, now: float) -> None:
        """Passes a reading to each of the source's watches. An error in one watch affects no other."""
        self.readings[source] = reading
        for watch in self._watches_of(source):
            try:
                if not watch.wants(reading):
                    continue
                while watch.accepted:
                    watch.accept(watch.accepted.pop())
                outcomes = list(watch.judge(reading, now))
            except Exception as error:
                log.exception("a watch failed", extra={"watch": watch.name})
                outcomes = [unavailable("WatchFailed", f"the {watch.name} watch failed: {error!r}")]
            self._record(watch, outcomes, now)
            watch.recorded(reading)
        self._notify_if_changed()

    def mark_unavailable(self, source: str, why: Finding, now: float) -> None:
        """Records that a source gave no reading, which makes its watches' conditions Unknown."""
        for watch in self._watches_of(source):
            self._record(watch, [why], now)
        self._notify_if_changed()

    def acknowledge(self, acks: Iterable[Acknowledgement]) -> None:
        """Applies the controller's acknowledgements, which say that a fault was repaired or accepted."""
        with self._lock:
            for ack in acks:
                for fault in self._ledger.acknowledge(ack):
                    watch = self._watches.get(fault.watch)
                    if watch and (ack.accepted or (ack.mended and fault.episodic)):
                        watch.accepted.append(fault)
        self._notify_if_changed()

    def faults(self) -> list[ReportedFinding]:
        with self._lock:
            return self._ledger.faults()

    def conditions(self) -> dict[Condition, ConditionValue]:
        """Returns the conditions that have a value so far.

        A condition with no value yet is left out, so that a restart of the agent does not change it on the
        Node.
        """
        with self._lock:
            faults = self._ledger.faults()
            watches = [
                WatchStatus(watch.conditions, watch.standby, self._inconclusive.get(name), watch.optional)
                for name, watch in self._watches.items()
            ]
            values: dict[Condition, ConditionValue] = {}
            for condition in AGENT_CONDITIONS:
                value = condition_value(
                    [fault for fault in faults if fault.condition is condition],
                    [watch for watch in watches if condition in watch.conditions],
                )
                if value and (value.status != "False" or self._may_report_healthy(condition)):
                    values[condition] = value
            self._answered |= values.keys()
            return values

    def _may_report_healthy(self, condition: Condition) -> bool:
        """Says whether the condition's status False can be trusted.

        Just after the agent starts, a fault may exist that has not been read or debounced yet.
        """
        if condition in self._answered:
            return True
        # A log that has not been read yet may hold a fault of any condition.
        if any(
            watch.raises_others and name not in self._inconclusive for name, watch in self._watches.items()
        ):
            return False
        return not any(suspicion.condition is condition for suspicion in self._ledger.suspicions())

    def inconclusive(self) -> list[Finding]:
        """Returns what the watches could not judge.

        A standby watch, which only stands in for another, is left out. It sees only new events, and cannot
        judge the past.
        """
        names = [name for name, watch in self._watches.items() if not watch.standby]
        return [finding for name in names for finding in self._inconclusive.get(name, ())]

    def state(self, now: float) -> State:
        """Returns the report and the watches' baselines, with `now` as the heartbeat."""
        with self._lock:
            report = Report(
                heartbeat=now,
                release=__version__,
                boot_id=self.facts.boot.id,
                driver_version=self.facts.driver_version,
                driver_released=self.facts.driver_released,
                log_sequence=self.facts.log_sequence,
                gpus=self.facts.gpus,
                ports=self.facts.ports,
                findings=tuple(self._ledger.faults()),
                shape=self._shape(),
                uneven=any(watch.uneven for watch in self._watches.values()),
                engine_ip=self.facts.engine_ip,
                domain=self.facts.domain,
                echoes=self._echoes.recent(now) if self.facts.domain else (),
                unstable_link=self.facts.unstable_link,
                earlier_faults=tuple(map(self._with_identified_part, self.facts.earlier_faults)),
                watches=tuple(watch_report(name, self._inconclusive.get(name)) for name in self._watches),
            )
        baselines = {name: watch.baseline.copy() for name, watch in self._watches.items()}
        return State(report=report, baselines=baselines)

    def _with_identified_part(self, finding: Finding) -> Finding:
        return finding.model_copy(update={"part": self.facts.identify(finding.part)})

    def _shape(self) -> Shape:
        fields: dict[str, float] = {}
        for watch in self._watches.values():
            fields |= watch.shape()
        return Shape.model_validate(fields)

    def _watches_of(self, source: str) -> list[Watch[Any]]:
        return [watch for watch in self._watches.values() if watch.source == source]

    def _record(self, watch: Watch[Any], outcomes: Sequence[Finding | Cure], now: float) -> None:
        """Sorts one reading's outcomes into cures, faults, inconclusive findings and warnings."""
        inconclusive, warnings = [], []
        with self._lock:
            for outcome in outcomes:
                if isinstance(outcome, Cure):
                    self._ledger.cure(outcome)
                elif outcome.verdict is Verdict.UNHEALTHY:
                    self._record_fault(watch, outcome, now)
                elif outcome.verdict is Verdict.INCONCLUSIVE:
                    inconclusive.append(outcome)
                else:
                    warnings.append(outcome)
                    self._echoes.note(outcome, now)
            # A fault on an unreadable part stays active. "Nothing to watch" does not count as unreadable, so
            # that the faults of hardware that is no longer watched can end.
            unreadable = [finding.part for finding in inconclusive if finding.code != NOTHING_TO_WATCH]
            self._ledger.sweep(watch.name, unreadable, now)
            if not any(finding.code == NOT_YET for finding in inconclusive):
                self._inconclusive[watch.name] = inconclusive
        for warning in warnings:
            self.on_warning(warning)

    def _record_fault(self, watch: Watch[Any], finding: Finding, now: float) -> None:
        debounce = watch.debounce(finding)
        if not self._debounce:
            debounce = replace(debounce, onset=0)
        self._ledger.record(watch.name, finding, debounce, now)
        if finding.condition is Condition.XID and len(self.facts.announced_xids) < _MAX_ANNOUNCED_XIDS:
            self.facts.announced_xids |= {(finding.part.pci, finding.code)}

    def _notify_if_changed(self) -> None:
        """Calls `on_change` if anything that the writers publish has changed since the last call."""
        with self._lock:
            facts = self.facts
            summary = (
                (self._ledger.revision, len(self._ledger.suspicions()), self._inconclusive.copy()),
                (facts.boot, facts.driver_version, facts.driver_released, facts.gpus, facts.ports),
                (facts.domain, facts.unstable_link, self._echoes.all, facts.engine_ip, facts.earlier_faults),
                [(watch.shape(), watch.uneven) for watch in self._watches.values()],
            )
            changed = summary != self._last_summary
            self._last_summary = summary
        if changed:
            self.on_change()


def _restored_facts(saved: Report, boot: Boot) -> Facts:
    """Rebuilds the facts from the saved report. They keep the saved boot id, so that a reboot is noticed."""
    adapters = frozenset(port.pci for port in saved.ports)
    data_adapters = {port.pci for port in saved.ports if not port.ignored}
    xids = [
        fault for fault in saved.findings if fault.condition is Condition.XID and saved.boot_id == boot.id
    ]
    return Facts(
        boot=replace(boot, id=saved.boot_id or boot.id),
        driver_version=saved.driver_version,
        gpus=saved.gpus,
        ports=saved.ports,
        spare_adapters=adapters - data_adapters,
        log_sequence=saved.log_sequence,
        earlier_faults=saved.earlier_faults,
        domain=saved.domain,
        announced_xids=frozenset((xid.part.pci, xid.code) for xid in xids),
    )


def watch_report(name: str, inconclusive: list[Finding] | None) -> ReportedWatch:
    """Returns a watch's entry in the report, given what the watch could not judge.

    `inconclusive` is None before the first reading. In the entry, `armed` means that the watch is working.
    """
    if inconclusive is None:
        return ReportedWatch(name=name, armed=False, reason="it has not looked yet")
    if not inconclusive:
        return ReportedWatch(name=name, armed=True)
    return ReportedWatch(
        name=name,
        armed=False,
        reason=printable(describe(inconclusive[0]), 400),
        applicable=inconclusive[0].code != NOTHING_TO_WATCH,
        starting=all(finding.code == DCGM_WARMING_UP for finding in inconclusive),
        # `in_doubt` means that the log is readable, but has lines that could not be judged. A finding about a
        # line names a condition, and a finding about an unreadable log does not.
        in_doubt=name == KernelLogWatch.name and all(finding.condition for finding in inconclusive),
    )
