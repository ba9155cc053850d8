"""Says what each Xid, SXid and other known line of the kernel log means for a node.

An Xid is an error code of NVIDIA's GPU driver, and an SXid is one of an NVSwitch. A remedy of None means that
the line is only a warning. These tables also generate the manual's list of faults.

The remedies follow NVIDIA's Xid catalog of October 2025, with one exception: nothing that an application can
cause is a fault, or one buggy job would take out every node that it lands on. Xids from 173 on are newer than
the catalog, and follow the source of driver 595.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gpugate.api.findings import Remedy
from gpugate.api.names import Condition


def numbers(ranges: str) -> list[int]:
    """Expands a list of numbers and ranges: "8 39-41" becomes 8, 39, 40 and 41."""
    expanded: list[int] = []
    for item in ranges.split():
        first, _, last = item.partition("-")
        expanded += range(int(first), int(last or first) + 1)
    return expanded


@dataclass(frozen=True)
class XidPolicy:
    """The meaning and the remedy of some Xids. `codes` lists them in the form that `numbers` reads."""

    codes: str
    meaning: str
    remedy: Remedy | None = None
    advice: str = ""  # for the owner of the program, if that is the likely cause


_MEMORY = "Look for an access out of bounds or after a free, as with compute-sanitizer."
_HANG = "Look for a kernel that never ends, or that waits for a rank which has gone."
_MISUSE = "Look for memory that was overwritten, or freed during a copy, as with compute-sanitizer."
# A contained memory error ends one program, and leaves the GPU healthy.
CONTAINED = 94
FALLEN_OFF_BUS, RECOVERY_ACTION = 79, 154
NVLINK5 = XidPolicy("144-150", "an NVLink error", Remedy.RESET)  # only if the line says Fatal

XID_POLICIES = (
    XidPolicy("46", "the GPU stopped making progress", Remedy.RESET),
    XidPolicy("48", "an uncorrectable memory error", Remedy.RESET),
    XidPolicy("54", "auxiliary power is missing", Remedy.REPLACE),
    XidPolicy("62", "a microcontroller of the GPU halted", Remedy.RESET),
    XidPolicy("64", "a remapping of memory could not be recorded", Remedy.RESET),
    XidPolicy("74", "an NVLink error", Remedy.RESET),
    XidPolicy("79", "the GPU has fallen off the bus", Remedy.REBOOT),
    XidPolicy("95", "a memory error that was not contained", Remedy.RESET),
    XidPolicy("110", "a security fault", Remedy.RESET),
    XidPolicy("119 120", "the GPU's firmware timed out or failed", Remedy.RESET),
    XidPolicy("136", "link training failed", Remedy.RESET),
    XidPolicy("140", "an ECC error that the driver could not handle", Remedy.RESET),
    XidPolicy("143", "the GPU failed to initialise", Remedy.RESET),
    NVLINK5,
    XidPolicy("155", "an NVLink error raised by software", Remedy.RESET),
    XidPolicy("156", "a compute resource was retired", Remedy.RESET),
    XidPolicy("158", "a fatal timeout", Remedy.RESET),
    XidPolicy("173", "the link between the GPU and the CPU failed", Remedy.REBOOT),
    XidPolicy("174 176", "a fault for which NVIDIA lists no action yet", Remedy.WAIT),
    XidPolicy("175", "the GPU's memory system is stuck", Remedy.RESET),
    XidPolicy("8 109", "work timed out, which an application can cause", advice=_HANG),
    XidPolicy("11 25 32 69 80", "an application's commands or data were malformed", advice=_MISUSE),
    XidPolicy("13", "an application caused an exception", advice=_MEMORY),
    XidPolicy("31", "an application used a bad address", advice=_MEMORY),
    XidPolicy("37 38 44 66 67 141", "a minor error of the driver or the firmware"),
    XidPolicy(
        "39-41 70-72 75-77 85 126-135", "a copy engine error, which an application can cause", advice=_MISUSE
    ),
    XidPolicy("43", "a channel stopped after an application's fault", advice=_MEMORY),
    XidPolicy("45", "channels were torn down, as after a kill or another Xid"),
    XidPolicy("60 68 82-84 86 88 89 96-105 139 142", "a video or image engine error"),
    XidPolicy(
        "63 157 160 161", "a repair of the GPU is queued or has failed; gpugate judges that through NVML"
    ),
    XidPolicy("78 151 166 170", "a vGPU or confidential-computing software error"),
    XidPolicy("92 121", "errors were corrected"),
    XidPolicy("93 106 107 152 153 162-165", "for information only"),
    XidPolicy("94", "a memory error was contained to one application"),
    XidPolicy("137", "an application accessed a peer without privilege", advice=_MEMORY),
    XidPolicy("154", "the driver's recovery action changed"),
    XidPolicy("159 171 172", "a detail of another Xid"),
    XidPolicy("167-169", "an error for which NVIDIA lists no action"),
)
XIDS = {code: policy for policy in XID_POLICIES for code in numbers(policy.codes)}

# These SXids are always faults. Any other SXid is a fault only if its line says Fatal. The remedy is a
# reboot, because a GPU reset does not reset the switches.
ALWAYS_FATAL_SXIDS = "10003 12020 22003 22011 23001-23017"
SXID_REMEDY = Remedy.REBOOT


@dataclass(frozen=True)
class LinePolicy:
    """The meaning and the remedy of a kernel message that is no Xid."""

    code: str
    condition: Condition
    meaning: str
    remedy: Remedy | None
    pattern: re.Pattern[str] | None = None  # None if `sequences.py`, `traces.py` or `judge.py` finds it
    inconclusive: bool = False  # for a line with no remedy: it may be a fault, but gpugate cannot judge it


class LineMatch(NamedTuple):
    """An occurrence in the log of what a `LinePolicy` describes."""

    policy: LinePolicy
    address: str = ""  # the part's PCI address, if a line names it
    evidence: str = ""  # set if the last line alone does not show the fault


# The remedy of a fault whose pattern has not been tested on real hardware. Such a fault holds the node, but
# starts no drain or repair until a site gives it another remedy in `agent.kernelLog.builtin`.
HOLD_ONLY = Remedy.NONE

PCI = r"(?P<pci>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?)"
GPU_INIT_FAILED = "GpuInitFailed"
ADAPTER_FIRMWARE_DEAD = "AdapterFirmwareDead"
RESET_REQUIRED = "ResetRequired"
PCI_DRIVERS = "nvidia|mlx5_core|mlx4_core|hfi1|efa|pcieport"
_MORE_ADAPTER_DRIVERS = "bnxt_en|bnxt_re|ice|i40e|idpf|irdma|ionic|cxgb4"
# Kernel modules, as a stack trace names them.
GPU_MODULES = (
    *("nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm"),
    *("nvidia_peermem", "nv_peer_mem", "nvidia_fs", "gdrdrv"),
)
ADAPTER_MODULES = (
    *("mlx5_core", "mlx5_ib", "mlx4_core", "mlx4_ib", "efa", "efa_nv_peermem", "bnxt_en", "bnxt_re"),
    *("irdma", "hfi1", "rdmavt", "ionic", "ionic_rdma", "erdma", "mana_ib", "iw_cxgb4", "qedr"),
    *("ib_core", "ib_uverbs", "ib_cm", "ib_ipoib", "rdma_cm", "rdma_ucm"),
)
OTHER_GPU_MODULES = ("amdgpu", "i915", "xe", "habanalabs")
# The beginning of every message that gpugate knows from the driver of a GPU, a switch or an adapter.
KNOWN_PREFIX = re.compile(
    r"NVRM(?::| (?=\w+:))|nvidia-nvswitch\d*:|nvidia: probe of |infiniband (?:efa|rdmap)\w+:"
    rf"|(?:{PCI_DRIVERS}|\b(?:{_MORE_ADAPTER_DRIVERS})) [0-9a-f]{{4,8}}:[0-9a-f]{{2}}:",
    re.IGNORECASE,
)
# The kernel's report of a program's crash. A user chose the program's name at the start of the line and the
# file name at its end, so neither can be trusted.
ABOUT_A_PROGRAM = re.compile(
    r"(?:traps: )?.{0,15}\[\d+\]:? (?:segfault at|unhandled exception|general protection|trap )", re.DOTALL
)


def _anchored(pattern: str) -> re.Pattern[str]:
    """Compiles a pattern that must match at the start, since other messages quote names that users choose."""
    return re.compile(f"^{pattern}", re.IGNORECASE)


INIT_FAILED = LinePolicy(
    GPU_INIT_FAILED,
    Condition.DEVICE,
    "the driver could not initialise the GPU",
    Remedy.REBOOT,
    _anchored(rf"NVRM: (?:GPU {PCI}: )?(?:RmInitAdapter|rm_init_adapter) failed"),
)
GPU_PCIE_FATAL = LinePolicy(
    "PcieFatalError", Condition.DEVICE, "the GPU did not recover from a fatal PCIe error", Remedy.REBOOT
)
ADAPTER_PCIE_FATAL = LinePolicy(
    "AdapterPcieFatalError",
    Condition.RDMA_PORT,
    "the adapter did not recover from a fatal PCIe error",
    Remedy.REBOOT,
)
PCIE_NOT_FATAL = LinePolicy(
    "PcieError", Condition.DEVICE, "an uncorrected PCIe error that is not fatal", None
)

GPU_DRIVER_CRASH = LinePolicy(
    "GpuDriverCrash", Condition.DEVICE, "the kernel crashed inside the GPU's driver", HOLD_ONLY
)
GPU_DRIVER_LOCKUP = LinePolicy(
    "GpuDriverLockup", Condition.DEVICE, "a CPU is locked up inside the GPU's driver", HOLD_ONLY
)
ADAPTER_DRIVER_CRASH = LinePolicy(
    "AdapterDriverCrash", Condition.RDMA_PORT, "the kernel crashed inside an adapter's driver", HOLD_ONLY
)
ADAPTER_DRIVER_LOCKUP = LinePolicy(
    "AdapterDriverLockup", Condition.RDMA_PORT, "a CPU is locked up inside an adapter's driver", HOLD_ONLY
)
DRIVER_STALL = LinePolicy(
    "DriverStall",
    Condition.DEVICE,
    "a CPU was briefly stuck, or a task waited long, inside a GPU's or an adapter's driver",
    None,
)
OTHER_KERNEL_ERROR = LinePolicy(
    "OtherKernelError",
    Condition.DEVICE,
    "the kernel crashed or locked up outside the drivers of GPUs and adapters",
    None,
)

# The wordings are those of the drivers in Linux 6.12.
ADAPTER_FIRMWARE_FAILED = LinePolicy(
    "AdapterFirmwareFailed",
    Condition.RDMA_PORT,
    "the adapter's firmware has crashed or stopped answering",
    HOLD_ONLY,
    _anchored(
        rf"(?=\w+ {PCI})(?:"
        r"bnxt_(?:en|re) .*(?:FW STALL Detected|Firmware not responding|Firmware reset aborted"
        r"|Detected firmware fatal condition|: Fatal firmware reset event)"
        r"|mlx4_core .*(?:Internal error detected|timed out \(go bit not cleared\)|one was ended, ret=-)"
        r"|(?:ice|i40e|idpf|irdma) .*: (?:critical PE Error|HMC Error|PE Push Error|Requesting a reset"
        r"|Rebuild failed, unload and reload driver)"
        r"|ionic .*FW heartbeat stalled"
        r"|hfi1 .*Lost 8051 heartbeat"
        r"|cxgb4 .*(?:Firmware reports adapter error|encountered fatal error, adapter stopped))"
    ),
)
# These two drivers say when the firmware is back, which ends the fault.
ADAPTER_FIRMWARE_BACK = _anchored(
    rf"(?:mlx4_core|ionic) {PCI}.*(?:mlx4_restart_one was ended, ret=0|FW heartbeat restored)"
)

_MACHINE_CHECK = r"(?:mce: )?\[Hardware Error\]: "
HOST_MEMORY_ERROR = LinePolicy(
    "HostMemoryError",
    Condition.DEVICE,
    "the host's memory has an uncorrected error",
    HOLD_ONLY,
    _anchored(
        r"(?:EDAC MC\d+: [1-9]\d* UE (?>.*?\bon )(?>.*?\().*page:0x"
        # Other lines with this prefix also appear when a page is retired for corrected errors.
        r"|Memory failure: 0x[0-9a-f]+: (?:Sending SIGBUS|(?:forcibly )?Killing|recovery action for"
        r"|corrupted page was clean|memory outside kernel control)"
        r"|MCE: Killing .{1,30} due to hardware memory corruption"
        r"|(?:mce: )?(?:Uncorrected (?:hardware )?memory error in (?:user-access at|page 0x)"
        r"|Kernel accessed poison in user space)"
        # A bank's status with the bits "valid" and "uncorrected", and a memory controller's error code.
        rf"|{_MACHINE_CHECK}CPU \d+: Machine Check.* Bank \d+: [abef][0-9a-f]{{11}}[01]0[89a-f][0-9a-f]\b)"
    ),
)
HOST_MEMORY_CORRECTED = LinePolicy(
    "HostMemoryCorrected",
    Condition.DEVICE,
    "an error in the host's memory was corrected",
    None,
    _anchored(r"(?:EDAC MC\d+: [1-9]\d* CE .*\bon |Soft offline: 0x[0-9a-f]+: )"),
)
HOST_HARDWARE_ERROR = LinePolicy(
    "HostHardwareError",
    Condition.DEVICE,
    "the host logged a machine check, or a hardware error of its previous boot",
    None,
    _anchored(rf"(?:{_MACHINE_CHECK}Machine check|BERT: Error records from previous boot)"),
)

EARLIER_FATAL_XID = LinePolicy(
    "EarlierFatalXid",
    Condition.XID,
    "an Xid names a fatal Xid as its cause, whose own line is no longer in the log",
    HOLD_ONLY,
)
EARLIER_NVLINK_XID = LinePolicy(
    "EarlierNvLinkXid",
    Condition.XID,
    "an Xid names an NVLink error as its cause, and the line that says whether that was fatal is missing",
    None,
    inconclusive=True,
)
OTHER_VENDOR_ERROR = LinePolicy(
    "OtherVendorGpuError",
    Condition.XID,
    "another vendor's GPU reports an error, and gpugate can judge only NVIDIA's",
    None,
    _anchored(
        rf"(?:(?:{'|'.join(OTHER_GPU_MODULES)}) {PCI}: |\[drm:amdgpu_\w|habanalabs hl\d+: |accel accel\d+: )"
        r".*(?:(?<!\b0 )(?<!\b0 new )(?<!\bno )uncorrectable hardware error|poison (?:is |consumption)"
        r"|GPU reset(?! not supported)|GPU Recovery Failed|GPU hang|\bring \S+ timeout|page fault"
        r"|device lost from bus|reaches threshold|Fatal error|\bwedged\b|heartbeat failed"
        r"|Going to reset device|Device is NOT usable)"
    ),
    inconclusive=True,
)

LINE_POLICIES = (
    INIT_FAILED,
    LinePolicy(
        RESET_REQUIRED,
        Condition.DEVICE,
        "the driver refuses work on a GPU until it is reset",
        Remedy.RESET,
        _anchored(
            r"NVRM:? (?:GPU\d+ )?(?:nv\w+: .*\[NV_ERR_RESET_REQUIRED\]"
            r"|rpcRmApi\w+: GspRm\w+ failed: .*\bstatus=0x0*62\b)"
        ),
    ),
    GPU_PCIE_FATAL,
    PCIE_NOT_FATAL,
    LinePolicy(
        "NvLinkDiscoveryFailed",
        Condition.LINK,
        "NVLink discovery failed",
        Remedy.REBOOT,
        _anchored(r"NVRM: (?:GPU\d+ )?knvlink\w+: .*(?:update Rx Detect Link mask|postRxDetLinkMask failed)"),
    ),
    LinePolicy(
        ADAPTER_FIRMWARE_DEAD,
        Condition.RDMA_PORT,
        "the adapter's firmware is dead",
        Remedy.REBOOT,
        _anchored(
            rf"mlx5_core {PCI}.*(?:health compromised - reached miss count|Fatal error \d+ detected"
            r"|timeout\. Will cause a leak of a command resource)"
        ),
    ),
    LinePolicy(
        "AdapterHardwareError",
        Condition.RDMA_PORT,
        "the adapter reports an unrecoverable hardware error",
        Remedy.REBOOT,
        _anchored(rf"mlx5_core {PCI}.*unrecoverable hardware error"),
    ),
    LinePolicy(
        "AdapterQueueDead",
        Condition.RDMA_PORT,
        "the EFA adapter's admin queue is dead, though its port stays active",
        Remedy.REBOOT,
        _anchored(
            rf"(?:efa {PCI}|infiniband ).*(?:didn't send any completion|didn't receive any MSI-X"
            r"|Wait for completion \(polling\) timeout|Admin queue is closed)"
        ),
    ),
    ADAPTER_PCIE_FATAL,
    LinePolicy(
        "CableError",
        Condition.RDMA_PORT,
        "the adapter reports a cable error",
        None,
        _anchored(rf"mlx5_core {PCI}.*Port module event\[error\]"),
    ),
    LinePolicy(
        "AdapterHot",
        Condition.RDMA_PORT,
        "the adapter is hot",
        None,
        _anchored(rf"mlx5_core {PCI}.*High temperature on sensors"),
    ),
    GPU_DRIVER_CRASH,
    GPU_DRIVER_LOCKUP,
    ADAPTER_DRIVER_CRASH,
    ADAPTER_DRIVER_LOCKUP,
    DRIVER_STALL,
    OTHER_KERNEL_ERROR,
    ADAPTER_FIRMWARE_FAILED,
    HOST_MEMORY_ERROR,
    HOST_MEMORY_CORRECTED,
    HOST_HARDWARE_ERROR,
    EARLIER_FATAL_XID,
    EARLIER_NVLINK_XID,
    OTHER_VENDOR_ERROR,
)
