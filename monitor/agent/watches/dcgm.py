"""DCGM's own health watches."""

import re
from zlib import crc32

from gpugate.api.findings import Finding, Verdict
from gpugate.api.names import NOTHING_TO_WATCH, Condition
from gpugate.hardware.dcgm.health import HealthReading, judge_health
from gpugate.hardware.dcgm.policy import UNKNOWN_FAILURE
from monitor.agent.ledger import Debounce
from monitor.agent.readings import DCGM
from monitor.agent.watches.base import Watch, blind

_ANSWERED = "answered"
_HAS_LISTED = "listed"
_XID = re.compile(r"Xid\d+")


class DcgmWatch(Watch[HealthReading | None]):
    """Its baseline says whether a hostengine has ever answered: most clusters have none, and that is fine.

    It also holds the Xids that have been raised: DCGM lists each until it restarts, even after a reset.
    So an Xid in the first list is of unknown age, and is left to the kernel log, which dates it.
    """

    name = "dcgm"
    source = DCGM
    conditions = (Condition.DCGM,)

    def start(self) -> None:
        self._listed: set[str] = set()
        # An engine that answered at other addresses says nothing about these.
        self._mark = float(crc32(" ".join(self.settings.dcgm.addresses).encode()) + 2)
        if self.baseline.get(_ANSWERED, 1) not in (1, self._mark):
            del self.baseline[_ANSWERED]

    def judge(self, reading: HealthReading | None, now: float) -> list[Finding]:
        self._listed, self.facts.unknown_dcgm_failures = set(), 0
        if not self.settings.dcgm.addresses:
            return [blind(NOTHING_TO_WATCH, "no DCGM hostengine is configured")]
        if reading is None:
            return [blind("NoGpus", "DCGM is not asked before NVML has shown a GPU")]
        if reading.blind is None or reading.blind.code != "DcgmUnreachable":
            self.baseline[_ANSWERED] = self._mark
        elif _ANSWERED not in self.baseline:
            return [blind(NOTHING_TO_WATCH, str(reading.blind))]
        findings = judge_health(reading, self.settings.dcgm, self.settings.agent.kernel_log.xids)
        self.facts.unknown_dcgm_failures = sum(each.code == UNKNOWN_FAILURE for each in findings)
        self._listed = {_key(each) for each in findings if _is_xid_fault(each)}
        return [
            each.model_copy(update={"part": self.facts.identify(each.part)})
            for each in findings
            if not (_is_xid_fault(each) and self._is_old_news(each))
        ]

    def recorded(self, reading: HealthReading | None) -> None:
        # Only now: an Xid that was saved as raised ahead of its fault would be lost in a restart.
        kept = {_ANSWERED: self._mark, _HAS_LISTED: 1} if reading and not reading.blind else self.baseline
        self.baseline = kept | dict.fromkeys(self._listed, 1)

    def debounce(self, fault: Finding) -> Debounce:
        if _XID.fullmatch(fault.code):
            return Debounce(recovery=self.settings.agent.kernel_log.quiet_period, latched=True)
        return Debounce(self.settings.agent.dcgm.debounce, self.settings.agent.dcgm.recovery)

    def _is_old_news(self, xid: Finding) -> bool:
        is_announced = (xid.part.pci, xid.code) in self.facts.announced_xids
        return is_announced or _key(xid) in self.baseline or _HAS_LISTED not in self.baseline


def _is_xid_fault(finding: Finding) -> bool:
    return finding.verdict is Verdict.UNHEALTHY and bool(_XID.fullmatch(finding.code))


def _key(xid: Finding) -> str:
    return f"{xid.part.pci}/{xid.code}"
