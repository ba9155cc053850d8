"""Checks that NVIDIA's libraries match the loaded kernel module. An unfinished upgrade breaks that."""

from collections.abc import Iterator

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.api.names import Condition
from gpugate.hardware.codes import DRIVER_MISMATCH
from gpugate.hardware.nvml.judges import judge_library
from gpugate.hardware.nvml.readings import Status
from monitor.agent.host import DriverVersions
from monitor.agent.ledger import Debounce
from monitor.agent.readings import NVML, GpuReading
from monitor.agent.watches.base import Watch


class DriverWatch(Watch[GpuReading]):
    """Reports a version mismatch when the agent's own attempt to load the node's NVML fails with one.

    The kernel's line "API mismatch" is no evidence, because a library in a tenant's image causes it too.
    """

    name = "driver"
    source = NVML
    conditions = (Condition.DEVICE,)

    def judge(self, reading: GpuReading, now: float) -> Iterator[Finding]:
        versions = reading.versions
        if reading.snapshot.error == Status.LIB_RM_VERSION_MISMATCH and not self._may_be_leftover(versions):
            library = versions.libraries[0] if versions.libraries else ""
            known = {"kernel module": versions.module, "library": library}
            facts = [f"{what} {version}" for what, version in known.items() if version]
            yield Finding(
                code=DRIVER_MISMATCH,
                verdict=Verdict.UNHEALTHY,
                message="the driver's kernel module and library differ, so new GPU jobs fail until a reboot",
                condition=Condition.DEVICE,
                remedy=Remedy(self.settings.agent.driver_stack.remedy),
                evidence=", ".join(["NVML_ERROR_LIB_RM_VERSION_MISMATCH", *facts]),
            )
        elif why := reading.failure or judge_library(reading.snapshot):
            yield why

    def _may_be_leftover(self, versions: DriverVersions) -> bool:
        """Says whether the agent may have loaded a leftover library, which pods do not get.

        That is possible if NVML has never worked here, or if an installed library matches the kernel module.
        """
        has_worked = bool(self.facts.driver_version)
        return not has_worked or (bool(versions.module) and versions.module in versions.libraries)

    def debounce(self, fault: Finding) -> Debounce:
        return Debounce(self.settings.agent.driver_stack.mismatch_debounce)
