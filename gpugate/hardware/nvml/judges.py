"""Turns one NVML snapshot into findings.

The `nvml` check uses the findings as they are. The agent's watches add debounce, and comparisons with the
past.
"""

from collections.abc import Iterator, Sequence

from gpugate.api.findings import Finding, Part, Remedy, Verdict
from gpugate.api.names import Condition
from gpugate.hardware.nvml.readings import DRIVER_ABSENT, ClockReason, Gpu, Snapshot, Status, status_name

_AMPERE, _HOPPER = 7, 9  # NVML's numbers for these architectures
_ERRORS: dict[int, tuple[str, str, Remedy]] = {
    Status.GPU_IS_LOST: ("GpuLost", "the GPU is lost", Remedy.REBOOT),
    Status.UNKNOWN: ("GpuLost", "the GPU does not answer, though others do", Remedy.REBOOT),
    Status.RESET_REQUIRED: ("ResetRequired", "the driver asks for a GPU reset", Remedy.RESET),
    Status.INSUFFICIENT_POWER: ("BoardFault", "the GPU's power cables are not attached", Remedy.REPLACE),
    Status.IRQ_ISSUE: ("BoardFault", "the GPU's interrupts do not arrive", Remedy.REBOOT),
    Status.CORRUPTED_INFOROM: ("BoardFault", "the GPU's InfoROM is corrupt", Remedy.REPLACE),
}
# The recovery actions that the driver can ask for. NVML's field and Xid 154 use the same numbers.
RECOVERY_ACTIONS: dict[int, tuple[str, Remedy]] = {
    1: ("a GPU reset", Remedy.RESET),
    2: ("a reboot", Remedy.REBOOT),
    3: ("peer-to-peer traffic to be drained", Remedy.WAIT),
    4: ("a drain and a GPU reset", Remedy.RESET),
    5: ("its IMEX domain to be recovered", Remedy.WAIT),
    6: ("a bus reset", Remedy.REBOOT),
    7: ("a system reboot", Remedy.REBOOT),
}
_RECOVERY_CODES = {Remedy.RESET: "ResetRequired", Remedy.REBOOT: "RebootRequired"}
_FABRIC_COMPLETED = 3
# The flags in the fabric's health mask, by bit position. Each has two bits: 1 is yes, 2 no and 0 unsupported.
_FABRIC_FLAGS = {0: "bandwidth is degraded", 4: "a route is unhealthy"}
_FABRIC_SUMMARIES = {2: "it is unhealthy", 3: "its capacity is limited"}
_THERMAL_REASONS = ClockReason.HARDWARE_THERMAL | ClockReason.SOFTWARE_THERMAL | ClockReason.HARDWARE_SLOWDOWN


def judge_snapshot(snapshot: Snapshot) -> list[Finding]:
    """Applies every judge of this module to a detailed snapshot."""
    findings = list(judge_devices(snapshot))
    for gpu in snapshot.gpus:
        if not gpu.error:
            findings += [*judge_memory(gpu), *judge_thermal(gpu), *judge_power(gpu), *judge_fabric(gpu)]
    return findings


def part_of(gpu: Gpu) -> Part:
    return Part(uuid=gpu.uuid or None, pci=gpu.pci or None, serial=gpu.serial or None)


def fault(gpu: Gpu, condition: Condition, code: str, message: str, remedy: Remedy, evidence: str) -> Finding:
    """Returns an unhealthy finding about a GPU. `Gpu(0)` has no identity, and stands for the whole node."""
    return Finding(
        code=code,
        verdict=Verdict.UNHEALTHY,
        message=message,
        condition=condition,
        remedy=remedy,
        part=part_of(gpu),
        evidence=evidence,
    )


def inconclusive(gpu: Gpu, condition: Condition, code: str, message: str) -> Finding:
    """Returns a finding that says that something about a GPU cannot be judged."""
    verdict = Verdict.INCONCLUSIVE
    return Finding(code=code, verdict=verdict, message=message, condition=condition, part=part_of(gpu))


def _warning(gpu: Gpu, condition: Condition, code: str, message: str, evidence: str) -> Finding:
    finding = fault(gpu, condition, code, message, Remedy.NONE, evidence)
    return finding.model_copy(update={"verdict": Verdict.HEALTHY})


def judge_library(snapshot: Snapshot) -> Finding | None:
    """Returns an inconclusive finding if the snapshot says nothing about any GPU, and otherwise None."""
    if snapshot.error in DRIVER_ABSENT:
        code, message = "DriverNotLoaded", "the NVIDIA driver is not loaded, or is being upgraded"
    elif snapshot.error:
        code, message = "NvmlFailed", "NVML does not start"
    elif not snapshot.gpus:
        code, message = "NoGpus", "NVML shows no GPU"
    elif all(gpu.error == Status.UNKNOWN for gpu in snapshot.gpus):
        code, message = "NvmlFailed", "no GPU answers; this container may have lost its access to the devices"
    else:
        return None
    evidence = status_name(snapshot.error) if snapshot.error else ""
    return Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message, evidence=evidence)


def judge_devices(snapshot: Snapshot) -> Iterator[Finding]:
    """Reports the GPUs that NVML cannot read, and those for which the driver asks for a recovery."""
    if snapshot.error in _ERRORS and snapshot.error != Status.UNKNOWN:
        code, message, remedy = _ERRORS[snapshot.error]
        evidence = f"NVML does not start: {status_name(snapshot.error)}"
        yield fault(Gpu(0), Condition.DEVICE, code, message, remedy, evidence)
    if failure := judge_library(snapshot):
        yield failure.model_copy(update={"condition": Condition.DEVICE})
        return
    for gpu in snapshot.gpus:
        evidence = f"GPU {gpu.index}: {status_name(gpu.error)}" if gpu.error else ""
        if gpu.error in _ERRORS:
            code, message, remedy = _ERRORS[gpu.error]
            yield fault(gpu, Condition.DEVICE, code, message, remedy, evidence)
        elif gpu.error:
            yield inconclusive(gpu, Condition.DEVICE, "GpuUnreadable", f"cannot read {evidence}")
        elif gpu.recovery_action:
            yield _judge_recovery(gpu, gpu.recovery_action)


def _judge_recovery(gpu: Gpu, action: int) -> Finding:
    evidence = f"recovery action {action}"
    if action not in RECOVERY_ACTIONS:
        message = "the driver asks for a recovery action that gpugate does not know"
        return _warning(gpu, Condition.DEVICE, "UnknownRecoveryAction", message, evidence)
    wanted, remedy = RECOVERY_ACTIONS[action]
    code = _RECOVERY_CODES.get(remedy, "RecoveryRequired")
    return fault(gpu, Condition.DEVICE, code, f"the driver asks for {wanted}", remedy, evidence)


def judge_memory(gpu: Gpu, *, retired_page_limit: int | None = None) -> Iterator[Finding]:
    """Reports memory faults. Lifetime counts and corrected errors show no present fault, and are not read."""
    worn = retired_page_limit is not None and (gpu.retired_pages or 0) >= retired_page_limit
    replace, reset = Remedy.REPLACE, Remedy.RESET
    signs = (
        (gpu.remap_failed, "RowRemapFailed", "a bad memory row could not be remapped", replace),
        (gpu.sram_exceeded, "SramThresholdExceeded", "SRAM errors are past NVIDIA's threshold", replace),
        (worn, "RetiredPageLimit", f"{gpu.retired_pages} memory pages are retired", replace),
        (gpu.uncorrected_errors, "UncorrectedEcc", "memory has uncorrected errors", reset),
        (gpu.remap_pending, "RowRemapPending", "a bad memory row awaits remapping", reset),
        (gpu.retirement_pending, "PageRetirementPending", "a bad memory page awaits retirement", reset),
        (gpu.repair_pending, "RepairPending", "a memory channel or a TPC awaits repair", reset),
    )
    for present, code, message, remedy in signs:
        if present:
            evidence = f"uncorrected errors since the driver loaded: {gpu.uncorrected_errors or 0}"
            yield fault(gpu, Condition.MEMORY, code, message, remedy, evidence)
    if gpu.uncorrected_errors is None and gpu.remap_failed is None and gpu.retirement_pending is None:
        yield inconclusive(
            gpu, Condition.MEMORY, "EccUnavailable", "the GPU reports no memory errors: ECC is off"
        )


def headroom(gpu: Gpu) -> int | None:
    """Returns the degrees Celsius that are left before the hardware slows the GPU down, if that is known."""
    if gpu.margin is not None and gpu.slowdown_margin is not None:
        return gpu.margin - gpu.slowdown_margin
    return _absolute_headroom(gpu)


def _absolute_headroom(gpu: Gpu) -> int | None:
    if gpu.temperature is None or not gpu.slowdown_temperature:
        return None
    return gpu.slowdown_temperature - gpu.temperature


def judge_thermal(gpu: Gpu, *, warning_margin: int = 0, fault_margin: int = 0) -> Iterator[Finding]:
    """Reports a GPU that has slowed down for heat, or that is within a margin of doing so."""
    if headroom(gpu) is None and gpu.clock_reasons is None:
        yield inconclusive(
            gpu, Condition.THERMAL, "NoThermalLimit", "the GPU reports no limit and no slowdown"
        )
        return
    left, reasons = _trusted_headroom(gpu), gpu.clock_reasons or 0
    headroom_text = "" if left is None else f"{left} C of headroom, "
    evidence = f"{gpu.temperature} C, {headroom_text}clock events {reasons:#x}"
    if reasons & ClockReason.HARDWARE_THERMAL.value or (left is not None and left <= fault_margin):
        yield fault(gpu, Condition.THERMAL, "ThermalSlowdown", "the GPU is too hot", Remedy.WAIT, evidence)
    elif reasons & ClockReason.SOFTWARE_THERMAL.value or (left is not None and left <= warning_margin):
        yield _warning(
            gpu, Condition.THERMAL, "ThermalWarning", "the GPU is near its thermal limit", evidence
        )


def _trusted_headroom(gpu: Gpu) -> int | None:
    """Returns the headroom, but ignores a margin of zero or less if no clock event confirms it.

    Some H100s report such a margin while they are cool.
    """
    reasons = gpu.clock_reasons
    if gpu.margin is not None and gpu.margin <= 0 and reasons is not None and not reasons & _THERMAL_REASONS:
        return _absolute_headroom(gpu)
    return headroom(gpu)


def judge_power(gpu: Gpu) -> Iterator[Finding]:
    """Reports a GPU whose clocks the hardware has slowed for another reason than heat."""
    reasons = gpu.clock_reasons
    if reasons is None:
        yield inconclusive(
            gpu, Condition.POWER, "NoClockEvents", "the GPU does not say why its clocks are low"
        )
    elif reasons & ClockReason.POWER_BRAKE.value:
        message = "the power supply is braking the GPU"
        yield fault(gpu, Condition.POWER, "PowerBrake", message, Remedy.WAIT, f"clock events {reasons:#x}")
    elif reasons & ClockReason.HARDWARE_SLOWDOWN.value and not reasons & ClockReason.HARDWARE_THERMAL.value:
        message, evidence = "the hardware has slowed the GPU's clocks", f"clock events {reasons:#x}"
        yield fault(gpu, Condition.POWER, "HardwareSlowdown", message, Remedy.WAIT, evidence)


def judge_fabric(gpu: Gpu) -> Iterator[Finding]:
    """Reports a GPU that has not joined the NVLink fabric, or for which the fabric is unhealthy."""
    fabric = gpu.fabric
    if fabric is None:
        return
    if fabric.state != _FABRIC_COMPLETED:
        message = "the GPU has not joined the NVLink fabric yet; is the fabric manager running?"
        yield inconclusive(gpu, Condition.LINK, "FabricNotReady", message)
        return
    problems = [text for shift, text in _FABRIC_FLAGS.items() if fabric.health_mask >> shift & 3 == 1]
    if fabric.status:
        problems.append("the GPU could not register")
    if fabric.health_mask >> 8 & 15 > 1:  # four bits name a wrong configuration; 1 is "none"
        problems.append("it is misconfigured")
    if fabric.health_summary in _FABRIC_SUMMARIES:
        problems.append(_FABRIC_SUMMARIES[fabric.health_summary])
    if problems:
        message = f"the NVLink fabric failed: {', '.join(problems)}"
        evidence = f"status {fabric.status}, health mask {fabric.health_mask:#x}"
        yield fault(gpu, Condition.LINK, "FabricFailed", message, Remedy.RESET, evidence)


def resets_alone(gpus: Sequence[Gpu], *, has_switches: bool, has_fabric_manager: bool) -> bool | None:
    """Says whether one GPU can be reset while the others work, or returns None until the GPUs are read.

    By the rules of `nvidia-smi --gpu-reset`, every GPU with an NVLink must be new enough for that.
    """
    known = [gpu for gpu in gpus if gpu.architecture]
    if not known:
        return None
    oldest_allowed = _HOPPER if has_switches and not has_fabric_manager else _AMPERE
    linked = [gpu for gpu in known if any(link.up for link in gpu.links)]
    return all(gpu.architecture >= oldest_allowed for gpu in linked)
