"""Checks that the Fabric Manager still runs. The GPUs go on reporting a healthy fabric after it has died."""

from collections.abc import Iterator

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.api.names import NOTHING_TO_WATCH, Condition
from gpugate.hardware.codes import FABRIC_MANAGER_DOWN
from monitor.agent.ledger import Debounce
from monitor.agent.readings import FABRIC_MANAGER, FabricManagerReading
from monitor.agent.watches.base import Watch, unavailable

_HAS_RUN = "has-run"  # the key in the baseline, which is the watch's saved memory


class FabricManagerWatch(Watch[FabricManagerReading]):
    """Reports a missing Fabric Manager, but only if its baseline says that one has run on this node.

    PCIe machines and NVL72 trays have no Fabric Manager, and a cloud may run it outside the virtual machine.
    """

    name = "fabric-manager"
    source = FABRIC_MANAGER
    conditions = (Condition.LINK,)
    optional = True

    def judge(self, reading: FabricManagerReading, now: float) -> Iterator[Finding]:
        if reading.running:
            self.baseline[_HAS_RUN] = 1
        elif _HAS_RUN not in self.baseline:
            yield unavailable(NOTHING_TO_WATCH, "no Fabric Manager has been seen on this node")
            if reading.needed and self._should_be_running(now):
                message = "the node has NVSwitches, but no Fabric Manager has been seen on it"
                yield Finding(
                    code="NoFabricManager", verdict=Verdict.HEALTHY, message=message, condition=Condition.LINK
                )
        elif not self._should_be_running(now):
            yield unavailable("FabricManagerStarting", "the Fabric Manager has yet to start with the driver")
        else:
            yield Finding(
                code=FABRIC_MANAGER_DOWN,
                verdict=Verdict.UNHEALTHY,
                message="new GPU jobs fail until the Fabric Manager runs again, or the node is rebooted",
                condition=Condition.LINK,
                remedy=Remedy(self.settings.agent.driver_stack.remedy),
                evidence="nv-fabricmanager has run on this node, and now has no process",
            )

    def _should_be_running(self, now: float) -> bool:
        """Says whether the driver works, and has worked long enough for a Fabric Manager to have started."""
        loaded = max(self.facts.boot.time, self.facts.driver_absent_at)
        return bool(self.facts.answering) and now - loaded >= self.settings.agent.boot_grace

    def restored(self, fault: Finding) -> None:
        self.baseline[_HAS_RUN] = 1

    def debounce(self, fault: Finding) -> Debounce:
        agent = self.settings.agent
        return Debounce(agent.driver_stack.fabric_manager_debounce, agent.link.recovery)

    def accept(self, fault: Finding) -> None:
        self.baseline.pop(_HAS_RUN, None)
