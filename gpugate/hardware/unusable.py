"""Lists the faults after which a GPU can run no work, so that the pods on it have nothing left to lose.

gpugate assumes that a GPU with any other fault can go on working.
"""

from gpugate.api.findings import Remedy
from gpugate.hardware.kernel_log.policy import GPU_INIT_FAILED, GPU_PCIE_FATAL, RECOVERY_ACTION, numbers
from gpugate.hardware.nvml.judges import RECOVERY_ACTIONS

# Only NVML shows these faults. If the GPU answers again, the program on it may never have noticed.
MAY_BE_SURVIVED = ("GpuLost", "GpuMissing")
_FATAL_XIDS = "46 48 62 79 95 110 119 120 140 143 158 173 175"
UNUSABLE = frozenset(
    [
        *MAY_BE_SURVIVED,
        *("ResetRequired", "RebootRequired", f"Xid{RECOVERY_ACTION}", GPU_INIT_FAILED, GPU_PCIE_FATAL.code),
        *(f"Xid{xid}" for xid in numbers(_FATAL_XIDS)),
    ]
)
# The driver's recovery action "drain and reset" has the same fault codes as a plain reset, but lets the
# running work go on. Only the fault's message tells the two apart.
_DRAIN_AND_RESET = RECOVERY_ACTIONS[4][0]


def makes_gpu_unusable(code: str, remedy: Remedy, message: str) -> bool:
    """Says whether a GPU with this fault can run no work.

    A site that gives the fault a milder remedy than a reset thereby says that the GPU still works.
    """
    return code in UNUSABLE and remedy.rank >= Remedy.RESET.rank and _DRAIN_AND_RESET not in message


def needs_program_restart(code: str, remedy: Remedy, message: str) -> bool:
    """Says whether a program that was using a GPU with this fault cannot use it again, even once it works."""
    return makes_gpu_unusable(code, remedy, message) and code not in MAY_BE_SURVIVED
