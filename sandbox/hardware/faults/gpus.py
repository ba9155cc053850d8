"""Faults of a GPU that NVML shows, and their harmless look-alikes."""

from collections.abc import Mapping
from typing import Literal

from sandbox.hardware.faults import Fault
from sandbox.hardware.machine import Machine, Value


def _state(
    name: str, summary: str, changes: Mapping[str, Value], until: Literal["reset", "reboot"] | None = None
) -> Fault:
    """Returns a fault that sets keys of the chosen GPU, or of the machine if they start with `driver.`."""

    def keys(gpu: int) -> dict[str, Value]:
        return {key if key.startswith("driver.") else f"gpu.{gpu}.{key}": v for key, v in changes.items()}

    return Fault(
        name,
        summary,
        inject=lambda machine, gpu: machine.set(keys(gpu), until=until),
        clear=lambda machine, gpu: machine.set(dict.fromkeys(keys(gpu))),
    )


def _heat(name: str, summary: str, *, past_limit: int, clock_reasons: int) -> Fault:
    def inject(machine: Machine, gpu: int) -> None:
        state = machine.state()
        margin = int(state.get("gpu.slowdown_margin", 0))
        limit = int(state.get("gpu.slowdown_temperature", int(state["gpu.max_temperature"]) - margin))
        machine.set({f"gpu.{gpu}.temperature": limit + past_limit, f"gpu.{gpu}.clock_reasons": clock_reasons})

    return Fault(name, summary, inject, _state(name, summary, {"temperature": 0, "clock_reasons": 0}).clear)


def _leave_bus(machine: Machine, gpu: int) -> None:
    machine.set({f"gpu.{gpu}.missing": 1})
    machine.sysfs.remove_gpu(gpu)


def _join_bus(machine: Machine, gpu: int) -> None:
    machine.sysfs.add_gpu(gpu)
    machine.set({f"gpu.{gpu}.missing": None})


FAULTS = [
    _state("gpu-lost", "a GPU stops answering, until a reboot", {"error": 15}, "reboot"),
    _state("gpu-missing", "NVML does not list a GPU that is on the bus", {"missing": 1}, "reboot"),
    Fault("gpu-removed", "a GPU is gone from NVML and from the bus", _leave_bus, _join_bus),
    _state("reset-required", "the driver asks for a GPU reset", {"recovery_action": 1}, "reset"),
    _state("reboot-required", "the driver asks for a reboot", {"recovery_action": 2}, "reboot"),
    _state("nvml-hang", "NVML calls block, until a reboot", {"hang": 1}, "reboot"),
    _state("driver-unloaded", "harmless: the driver is not loaded", {"driver.error": 9}),
    _state("driver-upgrade", "harmless: library and kernel module differ", {"driver.error": 18}),
    _state("ecc-uncorrected", "uncorrected memory errors, until a reset", {"ecc_uncorrected": 2}, "reset"),
    _state("remap-pending", "a row awaits remapping, until a reset", {"remap_pending": 1}, "reset"),
    _state("remap-failed", "a row could not be remapped", {"remap_failed": 1}),
    _state("sram-threshold", "SRAM errors are past the threshold", {"sram_exceeded": 1}),
    _state("retired-pages", "too many retired pages", {"retired_single_bit": 64, "retired_pending": 0}),
    _state(
        "ecc-history",
        "harmless: corrected errors, and uncorrected ones before the last repair",
        {"ecc_corrected": 900, "ecc_uncorrected_lifetime": 7, "remapped_rows": 3},
    ),
    _heat("overheat", "a GPU is past its slowdown limit", past_limit=2, clock_reasons=0x68),
    _heat("warm", "harmless: a GPU is near its slowdown limit", past_limit=-4, clock_reasons=0x4),
    _state("bad-margin", "harmless: a cool GPU reports no thermal margin", {"margin": -5}),
    _state("power-brake", "the power supply brakes a GPU", {"clock_reasons": 0x88}),
    _state("hardware-slowdown", "the hardware slows a GPU's clocks", {"clock_reasons": 0x8}),
    _state("power-cap", "harmless: a GPU runs at its software power cap", {"clock_reasons": 0x4}),
    _state("nvlink-down", "an NVLink is down, until a reset", {"link.3.state": 0}, "reset"),
    _state(
        "nvlink-errors", "an NVLink keeps erring, until a reset", {"link.3.crc_errors_rate": 5000}, "reset"
    ),
    _state("nvlink-asleep", "harmless: the NVLinks sleep to save power", {"link.state": 2}),
    _state("fabric-failed", "a GPU cannot register", {"fabric_state": 3, "fabric_status": 999}, "reset"),
    _state("fabric-stuck", "a GPU never joins the fabric", {"fabric_state": 2}),
    _state("pcie-narrow", "a PCIe link falls to 4 lanes, until a reboot", {"pcie_width": 4}, "reboot"),
    _state(
        "pcie-replays", "a PCIe link keeps replaying, until a reboot", {"pcie_replays_rate": 50}, "reboot"
    ),
    _state("pcie-idle", "harmless: an idle GPU drops to PCIe Gen1", {"pcie_generation": 1}),
]
