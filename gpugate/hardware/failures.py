"""Decides whether a check's failure counts against the node. The manual calls this the rule for blame.

`FAILURES` sorts every failure code into a `FailureKind`, and also generates a table in the manual. A
*baseline* is a pass of the same test on this node or on another of its type. A baseline shows that the test
can pass on this node.
"""

from collections.abc import Iterable
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from gpugate.api.findings import Finding, Remedy, Verdict
from gpugate.hardware.codes import DRIVER_STACK, FAULT_CODES
from gpugate.hardware.kernel_log.policy import LINE_POLICIES


class FailureKind(StrEnum):
    REPORTED = "reported"  # by the hardware or its driver, so it always counts against the node
    INFERRED = "inferred"  # from what gpugate expected, so it counts only with a baseline
    ENVIRONMENTAL = "environmental"  # it says nothing about the hardware, so it never counts


class Failures(NamedTuple):
    """One row of the table: failure codes that have the same kind and a similar meaning."""

    kind: FailureKind
    meaning: str
    codes: tuple[str, ...]
    shown_as: str = ""  # what the manual shows in place of the codes, if another page lists them


def _row(kind: FailureKind, meaning: str, codes: str | Iterable[str], shown_as: str = "") -> Failures:
    return Failures(kind, meaning, tuple(codes.split() if isinstance(codes, str) else codes), shown_as)


_REPORTED, _INFERRED, _ENVIRONMENTAL = FailureKind

FAILURES = (
    _row(
        _REPORTED,
        "The driver has lost a GPU, or asks for a recovery",
        "GpuLost BoardFault ResetRequired RebootRequired RecoveryRequired",
    ),
    _row(
        _REPORTED,
        "NVML or CUDA reports an error of the GPU's memory",
        """UncorrectedEcc RdmaUncorrectedEcc RowRemapPending RowRemapFailed PageRetirementPending
        RetiredPageLimit RepairPending SramThresholdExceeded""",
    ),
    _row(
        _REPORTED,
        "The GPU reports that it is slowed down",
        "ThermalSlowdown PowerBrake HardwareSlowdown",
    ),
    _row(
        _REPORTED,
        "A link, the NVLink fabric or an RDMA port has failed",
        "NvlinkError RdmaNvlinkError NvLinkDown FabricFailed PortDown PortVanished",
    ),
    _row(
        _REPORTED,
        "An all-reduce gave wrong sums",
        "WrongSums RdmaWrongSums RdmaPeerWrongSums WrongValues RdmaWrongValues",
    ),
    _row(
        _REPORTED,
        "The kernel log has a fault",
        [
            "FatalSxid",
            *(line.code for line in LINE_POLICIES),
            *(code for code in FAULT_CODES if code.startswith("Xid")),
        ],
        "the codes of [the kernel log](faults.md)",
    ),
    _row(
        _REPORTED,
        "DCGM reports an error that gpugate's table, or your own rule, calls a fault",
        [code for code in FAULT_CODES if code.startswith("Dcgm")],
        "the codes of [DCGM's errors](dcgm-errors.md)",
    ),
    _row(
        _INFERRED,
        "CUDA or NCCL fails with an error that names no hardware, CUDA finds no fabric, or kernels hang",
        "CudaFailed",
    ),
    _row(_INFERRED, "The bandwidth is below the minimum", "BandwidthLow RdmaBandwidthLow"),
    _row(_INFERRED, "The `compute` check found a miscalculation", "WrongAnswer WrongMemory"),
    _row(_INFERRED, "A process or memory of another pod is left on the GPU", "GpuNotIdle"),
    _row(
        _INFERRED,
        "A part does worse than its peers, which are its baseline",
        "GpuMissing RdmaPeerSlow RdmaPeerDead SlowPart",
    ),
    _row(
        _INFERRED,
        "The agent has found a part worse than its baseline: the node's other parts, or its own past",
        """TooFewGpus NvLinksNeverUp NvLinkErrors PcieNeverWide PcieWidthReduced PcieReplays PortNeverUp
        PortStuckInInit PortSlow PortFlapping PortErrors TooFewPorts FabricTimeout NvmlHung""",
    ),
    _row(_INFERRED, "The agent has found that the driver's software no longer works as it did", DRIVER_STACK),
    _row(
        _ENVIRONMENTAL,
        "The check ran out of time, memory or CPU, or was ended",
        "TimedOut OutOfMemory Interrupted Killed DriverReleased",
    ),
    _row(
        _ENVIRONMENTAL,
        "NCCL or the kernels could not start, as with a small `/dev/shm`, a memlock limit or a slow set-up",
        "NcclFailed RdmaNotTested ComputeFailed NothingJudged",
    ),
    _row(
        _ENVIRONMENTAL,
        "The GPUs are shared, or are not the ones that the check is for",
        "SharedGpu NoGpu NoSlices TooManyGpus GpuTooOld GpuUnusable MigNotSupported",
    ),
    _row(
        _ENVIRONMENTAL,
        "The driver, the fabric manager or DCGM is not ready",
        """DriverNotLoaded NvmlFailed NoGpus GpuUnreadable FabricNotReady DcgmUnreachable DcgmBusy DcgmNotRun
        DcgmSkipped DcgmTestFailed DcgmUnreadable DcgmVersionMismatch DcgmiMissing""",
    ),
    _row(
        _ENVIRONMENTAL,
        "The members of a gang could not tell which node is at fault",
        """NoAdapters NoGroup NoPeers PeersNotTested PeersUnreachable NoProvenPartner PairFailed SwitchFault
        MostPairsFail AllPairsSlow UnlikeItsPeers""",
    ),
    _row(
        _ENVIRONMENTAL,
        "The failure is gpugate's own, or most likely is",
        "CheckFailed BadRequest RunnerFailed RunnerUnavailable AllWrongAlike SmsNotReached",
    ),
)

NO_BASELINE = "this test has never passed on this type of node, so the node is not blamed"


@cache
def _kinds() -> dict[str, FailureKind]:
    return {code: row.kind for row in FAILURES for code in row.codes}


def is_known(code: str) -> bool:
    return code in _kinds()


def kind_of(code: str) -> FailureKind:
    """Returns the kind of a failure. A code that the table lacks is inferred, so that it needs a baseline."""
    return _kinds().get(code, FailureKind.INFERRED)


def counts(code: str, *, has_baseline: bool) -> bool:
    """Says whether a failure counts against the node."""
    kind = kind_of(code)
    return kind is FailureKind.REPORTED or (kind is FailureKind.INFERRED and has_baseline)


def weigh(finding: Finding, *, has_baseline: bool) -> Finding:
    """Applies the rule for blame to a finding: a fault that does not count becomes inconclusive.

    Every finding of a check passes through here.
    """
    if finding.verdict is not Verdict.UNHEALTHY or counts(finding.code, has_baseline=has_baseline):
        return finding
    changes: dict[str, object] = {"verdict": Verdict.INCONCLUSIVE, "remedy": Remedy.NONE}
    if kind_of(finding.code) is FailureKind.INFERRED:
        changes["message"] = f"{finding.message}; {NO_BASELINE}"
    return finding.model_copy(update=changes)
