"""Settings of the preflight checks."""

from typing import Literal

from gpugate.core.settings.base import Section, setting


class NvmlCheck(Section):
    enabled: bool = setting(True, "Run this check unless the pod chooses otherwise.")


class DcgmDiagCheck(Section):
    enabled: bool = setting(True, "Run this check unless the pod chooses otherwise.")
    level: int = setting(1, "Diagnostic level in users' pods.", ge=1, le=4)
    verify_level: int = setting(2, "Diagnostic level when gpugate verifies a node.", ge=1, le=4)


class NcclLoopbackCheck(Section):
    enabled: bool = setting(True, "Run this check unless the pod chooses otherwise.")
    size_mib: int = setting(256, "Size of the all-reduce, in MiB.", ge=1, le=16384)
    min_busbw: Literal["auto"] | float = setting("auto", "Floor for the bus bandwidth, in GB/s.")
    skip_bandwidth: bool = setting(False, "Check the sums only, not the speed.")


class CheckSettings(Section):
    on_inconclusive: Literal["allow", "block"] = setting(
        "allow", "Whether a pod starts when a check could not tell."
    )
    nvml: NvmlCheck = setting(NvmlCheck, "The `nvml` check.")
    dcgm_diag: DcgmDiagCheck = setting(DcgmDiagCheck, "The `dcgm-diag` check.")
    nccl_loopback: NcclLoopbackCheck = setting(NcclLoopbackCheck, "The `nccl-loopback` check.")
