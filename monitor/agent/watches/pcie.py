"""Checks that each GPU's PCIe link has its full width, and does not keep replaying packets."""

import math
from collections.abc import Iterator

from gpugate.api.findings import Finding, Remedy
from gpugate.api.names import Condition
from gpugate.hardware.nccl.topology import on_baseboard
from gpugate.hardware.nvml.judges import fault
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.ledger import Debounce
from monitor.agent.watches.base import GpuWatch
from monitor.agent.watches.rates import Rates

_NARROW, _NEVER_WIDE, _REPLAYS = "PcieWidthReduced", "PcieNeverWide", "PcieReplays"
_MIN_SIBLINGS = 4  # a GPU is compared with the others of its model only if the node has this many
_GEN3_REPLAYS = 0.48  # the replays per lane and minute that DCGM allows; it doubles with each generation


class PcieWatch(GpuWatch):
    """Reports PCIe faults.

    The watch's baseline (its saved memory) has the best width that each GPU has had, in lanes. The GPU's
    maximum width cannot be used, because healthy cloud cards run at half of it. The key `UUID/at-work` has
    the width under load. `UUID/unlike-peers` says that an operator has accepted a narrow link.
    """

    name = "pcie"
    conditions = (Condition.LINK,)
    detailed = True

    def start(self) -> None:
        self._replays = Rates(self.settings.agent.link.error_window)

    def judge_gpu(self, gpu: Gpu, readable: list[Gpu], now: float) -> Iterator[Finding]:
        yield from self._judge_width(gpu, readable)
        yield from self._judge_replays(gpu, now)

    def _judge_width(self, gpu: Gpu, readable: list[Gpu]) -> Iterator[Finding]:
        width = self._working_width(gpu)
        if not width:
            return
        best = self.baseline[gpu.uuid] = max(self.baseline.get(gpu.uuid, 0), width)
        expected = max(best, self.settings.agent.link.min_pcie_width)
        message = "the PCIe link is narrow"
        if width < expected:
            yield fault(
                gpu, Condition.LINK, _NARROW, message, Remedy.REBOOT, f"x{width:g}, not x{expected:g}"
            )
        elif width < (usual := self._usual_width(gpu, readable)):
            evidence = f"x{width:g}, where its peers have x{usual:g}"
            yield fault(gpu, Condition.LINK, _NEVER_WIDE, message, Remedy.NONE, evidence)

    def _judge_replays(self, gpu: Gpu, now: float) -> Iterator[Finding]:
        if gpu.pcie_replays is None:
            return
        limits = self.settings.agent.link
        self._replays.update(gpu.uuid, gpu.pcie_replays, now)
        lanes, generation = gpu.pcie_width or 16, gpu.pcie_generation or 5
        per_minute = lanes * _GEN3_REPLAYS * 2 ** max(generation - 3, 0)
        limit = math.ceil(per_minute * limits.pcie_replay_factor * limits.error_window / 60)
        total = self._replays.total(gpu.uuid, now)
        if total > limit:
            message = "the PCIe link keeps replaying"
            evidence = f"{total} replays in {limits.error_window:g} s; the limit is {limit}"
            yield fault(gpu, Condition.LINK, _REPLAYS, message, Remedy.REBOOT, evidence)

    def debounce(self, fault: Finding) -> Debounce:
        limits = self.settings.agent.link
        if fault.code == _REPLAYS:
            return Debounce(limits.error_debounce, limits.recovery + limits.error_window)
        return Debounce(limits.debounce, limits.recovery)

    def accept(self, fault: Finding) -> None:
        if fault.code in (_NARROW, _NEVER_WIDE):
            self.baseline.pop(fault.part.uuid or "", None)
            self.baseline[f"{fault.part.uuid}/unlike-peers"] = 1

    def shape(self) -> dict[str, float]:
        return {"pcie_lanes": self._lowest_baseline()}

    def _usual_width(self, gpu: Gpu, readable: list[Gpu]) -> float:
        """Returns the width that a GPU should have, or 0 if there is nothing to go by.

        The width comes from other nodes of this type, or else from the GPU's siblings, which are the node's
        GPUs of the same model. A GPU on a baseboard must match its siblings. Any other GPU needs only half of
        their width, because cards often sit in narrower slots.
        """
        widths = sorted(self.baseline.get(peer.uuid, 0) for peer in readable if peer.name == gpu.name)
        # Three quarters of the siblings reach this width.
        typical = widths[len(widths) // 4] if len(widths) >= _MIN_SIBLINGS else 0
        minimum = typical if on_baseboard(gpu) else typical / 2
        self.uneven = 0 < widths[0] < minimum  # the narrowest sibling's width is known, and too low
        if f"{gpu.uuid}/unlike-peers" in self.baseline:
            return 0
        if (usual := self.facts.usual_shape) and usual.pcie_lanes:
            return usual.pcie_lanes
        return typical if self.baseline[gpu.uuid] < minimum else 0

    def _working_width(self, gpu: Gpu) -> float:
        """Returns the width that the link had when the GPU was last busy, or 0 if that is not known.

        An idle GPU may narrow its link to save power, which must neither raise nor end a fault.
        """
        key = f"{gpu.uuid}/at-work"
        if gpu.pcie_width and not gpu.pcie_resting:
            self.baseline[key] = gpu.pcie_width
        elif gpu.pcie_width and key in self.baseline:
            self.baseline[key] = max(gpu.pcie_width, self.baseline[key])
        return self.baseline.get(key, 0)
