"""The data that is read from NVML, before any judgement. None means that the GPU does not offer a value."""

from dataclasses import dataclass, field
from enum import IntEnum, IntFlag


class Status(IntEnum):
    """The NVML return codes that gpugate treats specially."""

    UNINITIALIZED = 1
    NO_PERMISSION = 4
    INSUFFICIENT_POWER = 8
    DRIVER_NOT_LOADED = 9
    IRQ_ISSUE = 11
    LIBRARY_NOT_FOUND = 12
    CORRUPTED_INFOROM = 14
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    LIB_RM_VERSION_MISMATCH = 18
    UNKNOWN = 999


# These errors mean a boot or a driver upgrade, and say nothing about the hardware.
DRIVER_ABSENT = frozenset(
    {Status.UNINITIALIZED, Status.DRIVER_NOT_LOADED, Status.LIBRARY_NOT_FOUND, Status.LIB_RM_VERSION_MISMATCH}
)


def status_name(code: int) -> str:
    return next((f"NVML_ERROR_{status.name}" for status in Status if status == code), f"NVML error {code}")


class ClockReason(IntFlag):
    """The bits of NVML's mask that says why a GPU's clocks are low."""

    IDLE = 0x1
    HARDWARE_SLOWDOWN = 0x8
    SOFTWARE_THERMAL = 0x20
    HARDWARE_THERMAL = 0x40
    POWER_BRAKE = 0x80


@dataclass(slots=True)
class Link:
    """One NVLink."""

    index: int
    up: bool  # a link that sleeps to save power is up
    replays: int = 0
    recoveries: int = 0  # on NVLink 5, only those that failed
    recovery_events: int = 0  # all recoveries, failed or not
    crc_errors: int = 0
    remote_kind: str = ""  # "gpu" or "switch"
    remote_pci: str = ""


@dataclass(slots=True)
class Fabric:
    """A GPU's state in the NVLink fabric that NVSwitches form."""

    state: int  # 1 not started, 2 in progress, 3 completed
    status: int = 0  # an NVML code, once completed
    health_mask: int = 0
    health_summary: int = 0
    cluster_uuid: str = ""  # of the NVLink domain; empty where NVML gives all zeros
    clique: int = 0
    # The GPU's place in its rack is read only in a domain.
    chassis: str = ""  # the rack's serial number
    slot: int | None = None
    tray: int | None = None


@dataclass(slots=True)
class Gpu:
    """One GPU in one snapshot."""

    index: int
    uuid: str = ""  # the identity is empty if the GPU was lost before it was first read
    name: str = ""
    pci: str = ""  # as sysfs spells it: 0000:9b:00.0
    serial: str = ""
    error: int = 0  # the NVML error that ended the reading of this GPU; 0 if there was none
    temperature: int | None = None  # degrees Celsius, as are the next three fields
    slowdown_temperature: int | None = None
    margin: int | None = None  # NVML's T.Limit, from Ada on: the headroom, which falls as the GPU heats up
    slowdown_margin: int | None = None  # the margin at which it slows down: zero or negative
    power_milliwatts: int | None = None
    clock_reasons: int | None = None  # a mask of `ClockReason` bits
    recovery_action: int | None = None  # a key of `RECOVERY_ACTIONS` in judges.py; 0 if none is needed
    # The rest is only in a detailed snapshot.
    mig: bool = False
    slices: list[str] = field(default_factory=list)  # the UUIDs of its MIG slices
    architecture: int = 0  # NVML's number for the architecture; 0 if it is not known
    uncorrected_errors: int | None = None  # since the driver was loaded
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    repair_pending: bool | None = None
    sram_exceeded: bool | None = None
    retired_pages: int | None = None
    retirement_pending: bool | None = None
    pcie_width: int | None = None
    # The highest that GPU and host both support; the current one drops at idle.
    pcie_generation: int | None = None
    pcie_resting: bool = False  # the idle GPU saves power, which can narrow the link too
    pcie_replays: int | None = None
    fabric: Fabric | None = None
    links: list[Link] = field(default_factory=list)
    processes: list[int] | None = None  # pids of compute processes


@dataclass(slots=True)
class Snapshot:
    """All GPUs at one moment."""

    gpus: list[Gpu] = field(default_factory=list)
    driver_version: str = ""
    error: int = 0  # the NVML error with which the library as a whole failed; 0 if it did not
    detailed: bool = False
    xids: list[tuple[int, int]] | None = None  # (GPU index, Xid) since the last snapshot, if listening
