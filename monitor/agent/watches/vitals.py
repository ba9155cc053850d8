"""Checks each GPU's memory, temperature and power.

One snapshot is enough to judge these, so the `nvml` check uses the same rules, which are in
`hardware/nvml/judges.py`. These watches add only the settings and the debounce.
"""

from collections.abc import Iterable

from gpugate.api.findings import Finding
from gpugate.api.names import Condition
from gpugate.hardware.nvml.judges import judge_memory, judge_power, judge_thermal
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.ledger import Debounce
from monitor.agent.watches.base import GpuWatch


class MemoryWatch(GpuWatch):
    name = "memory"
    conditions = (Condition.MEMORY,)
    detailed = True

    def judge_gpu(self, gpu: Gpu, readable: list[Gpu], now: float) -> Iterable[Finding]:
        return judge_memory(gpu, retired_page_limit=self.settings.agent.memory.retired_page_limit)

    def debounce(self, fault: Finding) -> Debounce:
        return Debounce(self.settings.agent.memory.debounce)


class ThermalWatch(GpuWatch):
    name = "thermal"
    conditions = (Condition.THERMAL,)

    def judge_gpu(self, gpu: Gpu, readable: list[Gpu], now: float) -> Iterable[Finding]:
        limits = self.settings.agent.thermal
        return judge_thermal(gpu, warning_margin=limits.warning_margin, fault_margin=limits.fault_margin)

    def debounce(self, fault: Finding) -> Debounce:
        return Debounce(self.settings.agent.thermal.debounce, self.settings.agent.thermal.recovery)


class PowerWatch(GpuWatch):
    name = "power"
    conditions = (Condition.POWER,)

    def judge_gpu(self, gpu: Gpu, readable: list[Gpu], now: float) -> Iterable[Finding]:
        return judge_power(gpu)

    def debounce(self, fault: Finding) -> Debounce:
        return Debounce(self.settings.agent.power.debounce, self.settings.agent.power.recovery)
