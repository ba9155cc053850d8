"""DCGM's own health watches."""

import re

from gpugate.core.findings import Finding, Remedy, Verdict
from gpugate.core.names import Condition
from gpugate.hardware.dcgm.health import HealthReading, judge_health
from monitor.agent.conditions import NOTHING_TO_WATCH
from monitor.agent.ledger import Hold
from monitor.agent.readings import DCGM
from monitor.agent.watches.base import Watch, blind

_ANSWERED = "answered"
_LINK_DOWN = re.compile(r"GPU \d+'s NvLink link \d+ is currently down", re.IGNORECASE)


class DcgmWatch(Watch[HealthReading | None]):
    """Its baseline says whether a hostengine has ever answered: most clusters have none, and that is fine."""

    name = "dcgm"
    source = DCGM
    conditions = (Condition.DCGM,)

    def judge(self, reading: HealthReading | None, now: float) -> list[Finding]:
        if not self.settings.dcgm.addresses:
            return [blind(NOTHING_TO_WATCH, "no DCGM hostengine is configured")]
        if reading is None:
            return [blind("NoGpus", "DCGM is not asked before NVML has shown a GPU")]
        if reading.blind is None or reading.blind.code != "DcgmUnreachable":
            self.baseline[_ANSWERED] = 1
        elif _ANSWERED not in self.baseline:
            return [blind(NOTHING_TO_WATCH, str(reading.blind))]
        return [self._placed(finding) for finding in judge_health(reading, self.settings.dcgm)]

    def hold(self, fault: Finding) -> Hold:
        return Hold(self.settings.agent.dcgm.debounce, self.settings.agent.dcgm.recovery)

    def _placed(self, finding: Finding) -> Finding:
        # DCGM fails a card that simply has no bridge. The nvlink watch knows which links should be up.
        harmless = _LINK_DOWN.match(finding.evidence)
        demoted = {"verdict": Verdict.HEALTHY, "remedy": Remedy.NONE} if harmless else {}
        return finding.model_copy(update={"part": self.facts.identify(finding.part), **demoted})
