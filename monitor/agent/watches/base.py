"""The base classes of the watches. A watch judges one aspect of the node's hardware."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, Generic, TypeVar

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.api.names import Condition
from gpugate.config.root import Settings
from gpugate.hardware.cures import Cure
from gpugate.hardware.nvml.judges import inconclusive, judge_library
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.facts import Facts
from monitor.agent.ledger import Debounce
from monitor.agent.readings import NVML, GpuReading

R = TypeVar("R")


def unavailable(code: str, message: str) -> Finding:
    """Returns the finding for a watch that cannot judge any part. Its conditions become Unknown."""
    return Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message)


def as_warning(finding: Finding) -> Finding:
    """Turns a fault into a warning, which only produces an Event."""
    return finding.model_copy(update={"verdict": Verdict.HEALTHY, "remedy": Remedy.NONE})


class Watch(ABC, Generic[R]):
    """Judges one aspect of the node's health from one source's readings, whose type is R.

    A subclass sets `name`, `source` and `conditions`, and implements `judge` and `debounce`. The other
    methods are optional hooks. A watch does no I/O, and judges only in its source's thread.
    """

    name: ClassVar[str]
    source: ClassVar[str]  # the name of the source whose readings it gets
    conditions: ClassVar[tuple[Condition, ...]]  # these conditions are Unknown while the watch is unavailable
    # A standby watch stands in for the other watches of its conditions while they are unavailable.
    standby: ClassVar[bool] = False
    optional: ClassVar[bool] = False  # if it has nothing to watch, the other watches of its conditions decide
    # Its faults may belong to any condition, and not only to `conditions`.
    raises_others: ClassVar[bool] = False

    def __init__(self, settings: Settings, facts: Facts, baseline: dict[str, float]) -> None:
        self.settings, self.facts = settings, facts
        self.baseline = baseline  # what the watch has learnt is normal here; it survives restarts and reboots
        # The faults that an operator has accepted, and the episodic ones that an operator has marked as
        # repaired. The monitor passes each one to `accept` before the next reading is judged.
        self.accepted: list[Finding] = []
        self.uneven = False  # some parts have always been worse than the node's other parts of their kind
        self.start()

    def start(self) -> None:
        """Sets up what the watch remembers from one reading to the next."""

    def wants(self, reading: R) -> bool:
        """Says whether to judge this reading. A skipped reading leaves the watch's faults as they are."""
        return True

    @abstractmethod
    def judge(self, reading: R, now: float) -> Iterable[Finding | Cure]:
        """Returns the findings in one reading, and the cures that end latched faults.

        An unhealthy finding becomes a fault after its debounce. An inconclusive one makes the watch's
        conditions Unknown. A healthy one is a warning, which only produces an Event.
        """

    @abstractmethod
    def debounce(self, fault: Finding) -> Debounce:
        """Returns how long a finding must last to become a fault, and how that fault ends."""

    def shape(self) -> dict[str, float]:
        """Returns this watch's fields of `Shape`, which the controller compares between nodes of one type.

        Any thread may call it.
        """
        return {}

    def restored(self, fault: Finding) -> None:
        """Is called at start-up for each of this watch's saved faults. The baseline may have been lost."""

    def recorded(self, reading: R) -> None:
        """Is called once the ledger has the findings that `judge` returned for this reading."""

    def accept(self, fault: Finding) -> None:
        """Adapts the baseline after an operator has said that the hardware is meant to be as it is now."""


class GpuWatch(Watch[GpuReading]):
    """A watch that judges each readable GPU with `judge_gpu`, and reports the others as inconclusive."""

    source = NVML
    detailed: ClassVar[bool] = False  # it needs the fields that only a detailed snapshot has

    def wants(self, reading: GpuReading) -> bool:
        return reading.snapshot.detailed or not self.detailed or not reading.snapshot.gpus

    def judge(self, reading: GpuReading, now: float) -> Iterator[Finding | Cure]:
        if failure := reading.failure or judge_library(reading.snapshot):
            yield failure
            return
        readable = [gpu for gpu in reading.snapshot.gpus if not gpu.error]
        for gpu in readable:
            yield from self.judge_gpu(gpu, readable, now)
        for gpu in self._unreadable_gpus(reading, readable):
            yield inconclusive(gpu, self.conditions[0], "GpuUnreadable", "the GPU cannot be read")

    def _unreadable_gpus(self, reading: GpuReading, readable: list[Gpu]) -> Iterable[Gpu]:
        """Returns a placeholder for each GPU that the node has, or had, and that NVML cannot read now."""
        present = {gpu.pci for gpu in readable}
        known = {gpu.pci: Gpu(0, gpu.uuid, pci=gpu.pci) for gpu in self.facts.gpus if gpu.pci not in present}
        if len(known) >= len(reading.snapshot.gpus) - len(readable):
            return known.values()
        # A GPU was lost before its UUID was ever read, so only the PCI bus can name it.
        on_bus = [gpu.pci for gpu in reading.bus if not gpu.passed_through and gpu.pci not in present]
        unnamed = {pci: Gpu(0, pci=pci) for pci in on_bus or [""]}
        return (unnamed | known).values()

    def _lowest_baseline(self) -> int:
        """Returns the lowest of the GPUs' baseline values. A GPU that has no value yet counts as 0."""
        return int(min((self.baseline.get(gpu.uuid, 0) for gpu in self.facts.gpus), default=0))

    @abstractmethod
    def judge_gpu(self, gpu: Gpu, readable: list[Gpu], now: float) -> Iterable[Finding]:
        """Returns the findings for one GPU. `readable` has all GPUs that can be read, for comparison."""
