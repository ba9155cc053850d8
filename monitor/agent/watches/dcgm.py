"""Judges the reports of DCGM's own background health watches."""

import re
from zlib import crc32

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.api.names import NOTHING_TO_WATCH, Condition
from gpugate.hardware.dcgm.health import HealthReading, judge_health
from gpugate.hardware.dcgm.policy import UNKNOWN_FAILURE
from monitor.agent.ledger import Debounce
from monitor.agent.readings import DCGM
from monitor.agent.watches.base import Watch, unavailable

# Keys of the baseline.
_ANSWERED = "answered"  # its value is a hash of the addresses that were configured when a hostengine answered
_HAS_LISTED = "listed"  # set once DCGM has given a complete report
_XID = re.compile(r"Xid\d+")


class DcgmWatch(Watch[HealthReading | None]):
    """Reports DCGM's failures, and the Xids that only DCGM knows of.

    The watch's baseline (its saved memory) records whether a hostengine has ever answered. Most clusters have
    no hostengine, which is not a problem.

    The baseline also records the Xids that DCGM has listed, because DCGM lists an Xid until DCGM restarts,
    even after a GPU reset. An Xid in the very first report is of unknown age, so it only produces one
    warning.
    """

    name = "dcgm"
    source = DCGM
    conditions = (Condition.DCGM,)

    def start(self) -> None:
        self._listed: set[str] = set()  # the keys of the Xids in the latest report
        # Forget that a hostengine has answered if the configured addresses have changed since. A stored value
        # of 1 matches any addresses, and adding 2 keeps the hash from being 1.
        self._addresses_hash = float(crc32(" ".join(self.settings.dcgm.addresses).encode()) + 2)
        if self.baseline.get(_ANSWERED, 1) not in (1, self._addresses_hash):
            del self.baseline[_ANSWERED]

    def judge(self, reading: HealthReading | None, now: float) -> list[Finding]:
        self._listed, self.facts.unknown_dcgm_failures = set(), 0
        if not self.settings.dcgm.addresses:
            return [unavailable(NOTHING_TO_WATCH, "no DCGM hostengine is configured")]
        if reading is None:
            return [unavailable("NoGpus", "the agent queries DCGM only after NVML has shown a GPU")]
        if reading.error is None or reading.error.code != "DcgmUnreachable":
            self.baseline[_ANSWERED] = self._addresses_hash
        elif _ANSWERED not in self.baseline:
            return [unavailable(NOTHING_TO_WATCH, str(reading.error))]
        findings = judge_health(reading, self.settings.dcgm, self.settings.agent.kernel_log.xids)
        self.facts.unknown_dcgm_failures = sum(finding.code == UNKNOWN_FAILURE for finding in findings)
        return self._without_repeated_xids(findings)

    def _without_repeated_xids(self, findings: list[Finding]) -> list[Finding]:
        """Notes the listed Xids, drops those that were reported before, and identifies the parts."""
        self._listed = {_key(finding) for finding in findings if _is_xid(finding)}
        new = (self._if_new(finding) if _is_xid(finding) else finding for finding in findings)
        return [finding.replace(part=self.facts.identify(finding.part)) for finding in new if finding]

    def recorded(self, reading: HealthReading | None) -> None:
        """Saves the listed Xids in the baseline.

        This happens only after the ledger has the faults. If an Xid were saved as reported before its fault
        was saved, a restart in between would lose the fault.
        """
        kept = (
            {_ANSWERED: self._addresses_hash, _HAS_LISTED: 1}
            if reading and not reading.error
            else self.baseline
        )
        self.baseline = kept | dict.fromkeys(self._listed, 1)

    def debounce(self, fault: Finding) -> Debounce:
        if _XID.fullmatch(fault.code):
            return Debounce(recovery=self.settings.agent.kernel_log.quiet_period, latched=True)
        return Debounce(self.settings.agent.dcgm.debounce, self.settings.agent.dcgm.recovery)

    def _if_new(self, xid: Finding) -> Finding | None:
        """Returns the finding to report for an Xid that DCGM lists, or None if it was reported before."""
        if (xid.part.pci, xid.code) in self.facts.announced_xids or _key(xid) in self.baseline:
            return None
        if _HAS_LISTED not in self.baseline:
            if _key(xid) in map(_key, self.facts.earlier_faults):
                return None
            message = f"{xid.message}. It was already listed when gpugate first asked, so it is no fault"
            return xid.replace(verdict=Verdict.HEALTHY, remedy=Remedy.NONE, message=message)
        # The kernel log's watch has already given the warning for an Xid that is not a fault.
        is_in_the_log = xid.verdict is Verdict.HEALTHY and self.facts.log_readable
        return None if is_in_the_log else xid


def _is_xid(finding: Finding) -> bool:
    return bool(_XID.fullmatch(finding.code))


def _key(xid: Finding) -> str:
    return f"{xid.part.pci}/{xid.code}"
