"""Lists the code of every fault, and the groups of codes that the controller treats specially.

Validation uses `FAULT_CODES` to refuse a misspelt code in the Helm values.
"""

from gpugate.api.findings import Remedy
from gpugate.hardware.dcgm.policy import GROUPS, HEALTH_SYSTEMS, error_code, health_code
from gpugate.hardware.kernel_log.policy import HOLD_ONLY, LINE_POLICIES, XIDS

_NVML = """
    GpuLost GpuMissing GpuUnusable ResetRequired RebootRequired RecoveryRequired BoardFault NvmlHung
    UncorrectedEcc RowRemapPending PageRetirementPending RepairPending RowRemapFailed SramThresholdExceeded
    RetiredPageLimit ThermalSlowdown PowerBrake HardwareSlowdown NvLinkDown NvLinkErrors FabricFailed
    FabricTimeout PcieWidthReduced PcieReplays GpuNotIdle
"""
_PORTS = "PortDown PortStuckInInit PortSlow PortVanished TooFewPorts PortFlapping PortErrors"
_NCCL = "WrongSums WrongValues BandwidthLow UncorrectedEcc NvlinkError"
# With these faults, the hardware has always been worse than its peers, and the jobs on it have coped. So they
# start no drain.
UNLIKE_PEERS = ("TooFewGpus", "NvLinksNeverUp", "PcieNeverWide", "PortNeverUp")
FABRIC_MANAGER_DOWN, DRIVER_MISMATCH = "FabricManagerDown", "DriverMismatch"
# The driver's own software is broken. No new job can start, but a job that is still running is unharmed.
DRIVER_STACK = (FABRIC_MANAGER_DOWN, DRIVER_MISMATCH)
WRONG_ANSWER, WRONG_MEMORY, SLOW_PART = "WrongAnswer", "WrongMemory", "SlowPart"
# Such a fault comes and goes, so a clean retest proves little. Only an operator's release ends it.
ENDED_BY_A_PERSON = (WRONG_ANSWER, WRONG_MEMORY, SLOW_PART)
# The driver no longer has this GPU, so whatever is scheduled onto it fails.
GPU_LOST = ("GpuLost", "Xid79")
# The code for a failed test between two nodes, by its `Trouble` in nccl/pairing.py. The empty key means that
# the test finished but was slow.
PEER_CODES = {"": "RdmaPeerSlow", "dead": "RdmaPeerDead", "wrong": "RdmaPeerWrongSums"}

# The faults that meet NVIDIA's criteria for returning a GPU. Only NVIDIA's Field Diagnostic can approve one.
_REMAP_FAILURE = "the row-remapping failure flag is set"
_SRAM_THRESHOLD = "the SRAM error threshold flag is set"
RMA_CRITERIA = {
    "RowRemapFailed": _REMAP_FAILURE,
    "DcgmRowRemapFailure": _REMAP_FAILURE,
    "SramThresholdExceeded": _SRAM_THRESHOLD,
    "DcgmSramThreshold": _SRAM_THRESHOLD,
}

FAULT_CODES = tuple(
    dict.fromkeys(
        [
            *f"{_NVML} {_PORTS} {_NCCL} FatalSxid CheckFailed DcgmOtherError CudaFailed".split(),
            *UNLIKE_PEERS,
            *DRIVER_STACK,
            *ENDED_BY_A_PERSON,
            *PEER_CODES.values(),
            *(f"Rdma{code}" for code in _NCCL.split()),
            *(line.code for line in LINE_POLICIES),
            *(f"Xid{xid}" for xid in sorted(XIDS)),
            *map(health_code, (*HEALTH_SYSTEMS, "any other")),
            *(error_code(name) for group in GROUPS for name in group.errors.values()),
        ]
    )
)


def is_hold_only(code: str, remedy: Remedy) -> bool:
    """Says whether a fault only holds its node, and starts no drain or repair.

    That is so if the fault's built-in remedy is `HOLD_ONLY`, and the site has not overridden it.
    """
    return remedy is HOLD_ONLY and any((line.code, line.remedy) == (code, remedy) for line in LINE_POLICIES)
