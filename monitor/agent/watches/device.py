"""Checks that every GPU is present and answers. This watch also keeps the inventory of GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from gpugate.api.findings import Finding, Remedy
from gpugate.api.names import Condition
from gpugate.api.report import ReportedGpu
from gpugate.hardware.cures import Cure
from gpugate.hardware.kernel_log.judge import recovered
from gpugate.hardware.kernel_log.policy import GPU_INIT_FAILED
from gpugate.hardware.nccl.topology import BOARD, on_baseboard
from gpugate.hardware.nvml.judges import fault, judge_devices, judge_library
from gpugate.hardware.nvml.readings import DRIVER_ABSENT, Gpu, Snapshot
from monitor.agent.ledger import Debounce
from monitor.agent.readings import DRIVER_RELEASED, NVML, NVML_HUNG, GpuReading
from monitor.agent.watches.base import Watch, unavailable

_MISSING, _TOO_FEW = "GpuMissing", "TooFewGpus"


class DeviceWatch(Watch[GpuReading]):
    """Reports GPUs that are lost, missing or in need of a recovery, and an NVML that hangs.

    The watch's baseline (its saved memory) holds the PCI addresses of the GPUs whose absence an operator has
    accepted. The key `too-few` means that an operator has accepted a node that has always had too few GPUs.
    """

    name = "device"
    source = NVML
    conditions = (Condition.DEVICE,)

    def start(self) -> None:
        # The recovery that the driver last asked for, by PCI address.
        self._recovery_actions: dict[str, int] = {}
        # The id of the boot in which all GPUs were seen; emptied if the driver unloads.
        self._complete_in_boot = ""
        self._unloaded_at = 0.0  # when the driver was last found unloaded; 0 if never

    def judge(self, reading: GpuReading, now: float) -> Iterator[Finding | Cure]:
        snapshot, failure = reading.snapshot, reading.failure
        self._note_driver_state(reading, now)
        if failure:
            if failure.code == NVML_HUNG:
                yield fault(Gpu(0), Condition.DEVICE, NVML_HUNG, failure.message, Remedy.REBOOT, "")
            yield failure
        elif snapshot.error:
            yield from judge_devices(snapshot)
        else:
            yield from self._judge_gpus(reading, now)

    def _note_driver_state(self, reading: GpuReading, now: float) -> None:
        snapshot, failure = reading.snapshot, reading.failure
        self.facts.driver_released = failure is not None and failure.code == DRIVER_RELEASED
        self.facts.answering = frozenset(gpu.pci for gpu in snapshot.gpus if not gpu.error)
        if snapshot.error in DRIVER_ABSENT:
            self._complete_in_boot, self._unloaded_at = "", now
        if failure or snapshot.error:
            self.facts.driver_absent_at = now

    def _judge_gpus(self, reading: GpuReading, now: float) -> Iterator[Finding | Cure]:
        snapshot = reading.snapshot
        if snapshot.gpus and not judge_library(snapshot):
            yield from self._recovery_cures(snapshot)
            yield from self._initialisation_cures(snapshot)
        absent = self._update_inventory(reading)
        gpus = []
        for gpu in snapshot.gpus:
            # A GPU that was lost before it was first read has no UUID. It must be one of the absent ones.
            gpus.append(_with_identity(gpu, absent.pop(0)) if absent and not gpu.uuid else gpu)
        yield from judge_devices(replace(snapshot, gpus=gpus))
        yield from self._judge_count(absent, len(gpus), now)
        if not absent:
            yield from self._judge_shape(len(gpus) + sum(gpu.passed_through for gpu in reading.bus), now)

    def shape(self) -> dict[str, float]:
        return {"gpus": len(self.facts.gpus)}

    def _judge_shape(self, count: int, now: float) -> Iterator[Finding]:
        """Reports a node that has always had fewer GPUs than its type or its board should have.

        Without other nodes to compare with, only 7 of a board's 8 GPUs count as too few. A virtual machine
        may get 1, 2, 4 or 8 of them, but never 7.
        """
        details, usual = self.facts.details, self.facts.usual_shape
        self.uneven = count == BOARD - 1 and all(map(on_baseboard, details)) and bool(details)
        if usual:
            expected, compared_with = usual.gpus, "nodes of its type have"
        elif self.uneven:
            expected, compared_with = BOARD, "its board has"
        else:
            return
        if count >= expected or self.baseline:  # any entry in the baseline means that fewer GPUs are accepted
            return
        if self._is_starting(now):
            yield _gpus_starting(count, expected)
        else:
            message = "the node has had too few GPUs since the agent first read it"
            evidence = f"{count} GPUs, where {compared_with} {expected}"
            yield fault(Gpu(0), Condition.DEVICE, _TOO_FEW, message, Remedy.NONE, evidence)

    def _is_starting(self, now: float) -> bool:
        """Says whether the boot or the load of the driver is so recent that GPUs may still appear."""
        return now - max(self.facts.boot.time, self._unloaded_at) < self.settings.agent.boot_grace

    def debounce(self, fault: Finding) -> Debounce:
        limits = self.settings.agent.device
        if fault.code == NVML_HUNG:  # the source has already waited for its deadline
            return Debounce()
        return Debounce(limits.missing_debounce if fault.code in (_MISSING, _TOO_FEW) else limits.debounce)

    def accept(self, fault: Finding) -> None:
        if fault.code == _MISSING and fault.part.pci:
            self.baseline[fault.part.pci] = 1
        elif fault.code == _TOO_FEW:
            self.baseline["too-few"] = 1

    def _recovery_cures(self, snapshot: Snapshot) -> Iterator[Cure]:
        """Yields cures for each GPU for which the driver has stopped asking for a recovery."""
        for gpu in snapshot.gpus:
            if gpu.error or gpu.recovery_action is None:
                continue
            previous = self._recovery_actions.get(gpu.pci)
            if previous and not gpu.recovery_action:
                yield from recovered(gpu.pci, previous)
            self._recovery_actions[gpu.pci] = gpu.recovery_action

    def _initialisation_cures(self, snapshot: Snapshot) -> Iterator[Cure]:
        """Yields a cure for the failed initialisation of each GPU that answers.

        A new UUID at the same address shows that the GPU was replaced. The cure then also ends the faults
        that needed a replacement.
        """
        if not snapshot.detailed:
            return
        known = {gpu.pci: gpu.uuid for gpu in self.facts.gpus}
        for gpu in snapshot.gpus:
            if not gpu.error:
                was_replaced = known.get(gpu.pci, gpu.uuid) != gpu.uuid
                yield Cure(gpu.pci, GPU_INIT_FAILED, Remedy.REPLACE if was_replaced else None)

    def _update_inventory(self, reading: GpuReading) -> list[ReportedGpu]:
        """Updates the inventory, and returns the GPUs that NVML lacks but the bus or the inventory has."""
        named = [gpu for gpu in reading.snapshot.gpus if gpu.uuid]
        present = {gpu.pci for gpu in named}
        for pci in present & self.baseline.keys():  # a GPU whose absence was accepted has come back
            del self.baseline[pci]
        accounted_for = (
            present | self.baseline.keys() | {gpu.pci for gpu in reading.bus if gpu.passed_through}
        )
        # A cloud machine can come back with its GPUs at other addresses. So a GPU counts as missing only if
        # NVML shows fewer GPUs than the inventory has.
        missing = []
        if len(named) < len(self.facts.gpus):
            missing = [gpu for gpu in self.facts.gpus if gpu.pci not in accounted_for]
        if reading.snapshot.detailed:
            self._store_inventory(reading.snapshot.driver_version, named, missing)
        absent = {gpu.pci: ReportedGpu(uuid="", pci=gpu.pci) for gpu in reading.bus}
        absent |= {gpu.pci: gpu for gpu in missing}
        return [absent[pci] for pci in sorted(absent.keys() - accounted_for)]

    def _store_inventory(self, driver_version: str, named: list[Gpu], missing: list[ReportedGpu]) -> None:
        self.facts.driver_version, self.facts.details = driver_version, named
        self.facts.parents = {uuid: gpu.uuid for gpu in named for uuid in gpu.slices}
        # A GPU that cannot be read keeps the MIG mode that it had.
        had_mig = {gpu.uuid for gpu in self.facts.gpus if gpu.mig}
        entries = [_inventory_entry(gpu, gpu.uuid in had_mig if gpu.error else gpu.mig) for gpu in named]
        self.facts.gpus = tuple(sorted(entries + missing, key=lambda gpu: gpu.pci))

    def _judge_count(self, absent: list[ReportedGpu], count: int, now: float) -> Iterator[Finding]:
        """Reports the absent GPUs, and a count below `agent.device.expectedGpus`."""
        expected = max(count + len(absent), self.settings.agent.device.expected_gpus)
        if count == expected:
            self._complete_in_boot = self.facts.boot.id
        elif self._is_starting(now) and self._complete_in_boot != self.facts.boot.id:
            yield _gpus_starting(count, expected)
        else:
            evidence = f"NVML shows {count} of {expected} GPUs"
            missing = [_with_identity(Gpu(0), known) for known in absent]
            for gpu in missing or [Gpu(0)]:
                yield fault(gpu, Condition.DEVICE, _MISSING, "a GPU is missing", Remedy.REBOOT, evidence)


def _gpus_starting(count: int, expected: int) -> Finding:
    return unavailable("GpusStarting", f"{count} of {expected} GPUs have appeared so far")


def _with_identity(gpu: Gpu, known: ReportedGpu) -> Gpu:
    return replace(gpu, uuid=known.uuid, pci=known.pci, serial=known.serial)


def _inventory_entry(gpu: Gpu, mig: bool) -> ReportedGpu:
    return ReportedGpu(uuid=gpu.uuid, model=gpu.name, pci=gpu.pci, serial=gpu.serial, mig=mig)
