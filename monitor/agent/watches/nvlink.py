"""Checks that each GPU's NVLinks are up and free of errors, and that the GPU has joined the fabric."""

from collections.abc import Iterator

from gpugate.api.findings import Finding, Remedy
from gpugate.api.names import Condition
from gpugate.hardware.cures import Cure
from gpugate.hardware.nccl.topology import is_whole_board, on_baseboard
from gpugate.hardware.nvml.domains import domain_of
from gpugate.hardware.nvml.judges import fault, inconclusive, judge_fabric
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.ledger import Debounce
from monitor.agent.readings import GpuReading
from monitor.agent.watches.base import GpuWatch
from monitor.agent.watches.link_recoveries import LinkRecoveries
from monitor.agent.watches.rates import Rates

_DOWN, _ERRORS, _NOT_JOINED = "NvLinkDown", "NvLinkErrors", "FabricTimeout"
_NEVER_UP = "NvLinksNeverUp"


class NvLinkWatch(GpuWatch):
    """Reports NVLink faults. It also keeps the facts about the NVLink domain and an unstable link.

    The watch's baseline (its saved memory) has up to four keys for each GPU. `UUID` is the most links that
    the GPU has had up. `UUID/trained-in` is the time of the last driver load after which all its links came
    up, and `UUID/trained-links` is their number. `UUID/unlike-peers` says that an operator has accepted fewer
    links than the GPU's peers have.
    """

    name = "nvlink"
    conditions = (Condition.LINK,)
    detailed = True

    def start(self) -> None:
        self._errors = Rates(self.settings.agent.link.error_window)
        self._recoveries = LinkRecoveries()

    def judge(self, reading: GpuReading, now: float) -> Iterator[Finding | Cure]:
        facts, readable = self.facts, [gpu for gpu in reading.snapshot.gpus if not gpu.error]
        facts.domain = domain_of(readable, max(len(facts.gpus), len(reading.snapshot.gpus)), facts.domain)
        facts.unstable_link = self._recoveries.update(readable, now, training=self._is_training(now))
        yield from super().judge(reading, now)

    def judge_gpu(self, gpu: Gpu, readable: list[Gpu], now: float) -> Iterator[Finding]:
        if gpu.mig:  # MIG turns the links off
            return
        yield from self._judge_count(gpu, readable, now)
        yield from self._judge_errors(gpu, now)
        for finding in judge_fabric(gpu):
            yield finding
            if finding.code == "FabricNotReady" and _links_up(gpu) and not self._is_training(now):
                message = "the GPU does not join the NVLink fabric; is the fabric manager running?"
                yield fault(gpu, Condition.LINK, _NOT_JOINED, message, Remedy.WAIT, "")

    def debounce(self, fault: Finding) -> Debounce:
        limits = self.settings.agent.link
        special = {_ERRORS: limits.error_debounce, _NOT_JOINED: limits.fabric_timeout}
        # After a restart it takes a whole window to know the error rate again.
        recovery = limits.recovery + (limits.error_window if fault.code == _ERRORS else 0)
        return Debounce(special.get(fault.code, limits.debounce), recovery)

    def accept(self, fault: Finding) -> None:
        if fault.code in (_DOWN, _NEVER_UP):
            self.baseline |= {f"{fault.part.uuid}": 0, f"{fault.part.uuid}/unlike-peers": 1}

    @property
    def _driver_loaded_at(self) -> float:
        return max(self.facts.boot.time, self.facts.driver_absent_at)

    def _is_training(self, now: float) -> bool:
        """Says whether the driver has loaded so lately that links may still be coming up."""
        return now - self._driver_loaded_at < self.settings.agent.boot_grace

    def _has_dropped(self, gpu: Gpu, readable: list[Gpu], expected: float) -> bool:
        """Says whether a link went down after all had come up, which is a fault even just after a boot.

        It also records in the baseline when all of the GPU's links are up.
        """
        count_key, load_key = f"{gpu.uuid}/trained-links", f"{gpu.uuid}/trained-in"
        # Links may train again until the last GPU has appeared and this one has joined the fabric.
        settled = len(readable) >= len(self.facts.gpus) and not list(judge_fabric(gpu))
        # All listed links must be up, and there must be as many as expected, because a link that does not
        # answer is not listed.
        if settled and _links_up(gpu) == len(gpu.links) >= expected:
            self.baseline |= {count_key: _links_up(gpu), load_key: self._driver_loaded_at}
        all_came_up = self.baseline.get(load_key) == self._driver_loaded_at
        return settled and all_came_up and _links_up(gpu) < self.baseline[count_key]

    def _judge_count(self, gpu: Gpu, readable: list[Gpu], now: float) -> Iterator[Finding]:
        """Reports a GPU with fewer links up than it has had, than its peers have, or than its type has."""
        if not gpu.links or (not on_baseboard(gpu) and any(peer.mig for peer in readable)):
            return  # MIG on the card at the other end of a bridge takes these links down too
        up, expected = _links_up(gpu), self._expected_links(gpu, readable)
        dropped = self._has_dropped(gpu, readable, expected)
        usual = self._usual_links(gpu, readable)
        if up >= max(expected, usual):
            return
        if self._is_training(now) and not dropped:
            yield inconclusive(gpu, Condition.LINK, "LinksTraining", "the NVLinks are still coming up")
        elif up >= expected:
            evidence = f"{up} of {usual} links up"
            yield fault(gpu, Condition.LINK, _NEVER_UP, "NVLinks have never come up", Remedy.NONE, evidence)
        else:
            down = ", ".join(str(link.index) for link in gpu.links if not link.up)
            evidence = f"{up} of {expected:g} links up; down: {down}"
            yield fault(gpu, Condition.LINK, _DOWN, "an NVLink is down", Remedy.RESET, evidence)

    def _expected_links(self, gpu: Gpu, readable: list[Gpu]) -> float:
        """Updates the most links that the GPU has had up, and returns how many should be up.

        A GPU on a baseboard should also have as many links up as any other GPU of its model there.
        """
        best = self.baseline[gpu.uuid] = max(self.baseline.get(gpu.uuid, 0), _links_up(gpu))
        if not on_baseboard(gpu) or f"{gpu.uuid}/unlike-peers" in self.baseline:
            return best
        return max(best, *(_links_up(peer) for peer in readable if peer.name == gpu.name))

    def shape(self) -> dict[str, float]:
        return {"nvlinks": self._lowest_baseline()}

    def _usual_links(self, gpu: Gpu, readable: list[Gpu]) -> int:
        """Returns how many links should be up, going by other nodes of this type, or else by the board.

        It returns 0 if there is nothing to go by, or if an operator has accepted fewer links.
        """
        self.uneven = is_whole_board(readable) and not any(map(_links_up, readable))
        if f"{gpu.uuid}/unlike-peers" in self.baseline:
            return 0
        if usual := self.facts.usual_shape:
            return usual.nvlinks
        return len(gpu.links) if self.uneven else 0

    def _judge_errors(self, gpu: Gpu, now: float) -> Iterator[Finding]:
        """Reports a GPU whose links' error counters have risen past their limits within the window."""
        limits = self.settings.agent.link
        excesses = []
        for link in gpu.links:
            for name, value, limit in (
                ("CRC errors", link.crc_errors, limits.max_crc_errors),
                ("replays", link.replays, limits.max_replays),
                ("recoveries", link.recoveries, limits.max_recoveries),
            ):
                key = (gpu.uuid, link.index, name)
                self._errors.update(key, value, now)
                if (total := self._errors.total(key, now)) > limit:
                    excesses.append(f"link {link.index}: {total} {name}")
        if excesses:
            evidence = f"{', '.join(excesses[:4])} in {limits.error_window:g} s"
            yield fault(gpu, Condition.LINK, _ERRORS, "an NVLink keeps having errors", Remedy.RESET, evidence)


def _links_up(gpu: Gpu) -> int:
    return sum(link.up for link in gpu.links)
