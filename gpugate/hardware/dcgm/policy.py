"""What each DCGM error means for a node. Ids and names are from DCGM 4.6.0; DCGM 3.3 has the same ids.

DCGM's own severity and category are misleading: a bad NVML library has the severity ISOLATE, and ECC that is
turned off has a hardware category. So each id is grouped here by what it says about the hardware.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpugate.api.findings import Remedy, Verdict
from gpugate.config.dcgm import DcgmRule, DcgmSettings
from gpugate.hardware.dcgm.messages import KnownMessage


@dataclass(frozen=True)
class Group:
    """DCGM errors that get the same verdict and remedy. `errors` has their names by id."""

    meaning: str
    verdict: Verdict
    remedy: Remedy
    errors: Mapping[int, str]


def _group(meaning: str, verdict: Verdict, remedy: Remedy, errors: str) -> Group:
    return Group(meaning, verdict, remedy, {int(n): name for n, name in re.findall(r"(\d+):(\w+)", errors)})


SET_UP = _group(
    "the node's set-up kept the test from running",
    Verdict.INCONCLUSIVE,
    Remedy.NONE,
    """18:NO_ACCESS_TO_FILE 22:CANNOT_OPEN_LIB 23:DENYLISTED_DRIVER 24:NVML_LIB_BAD 47:ABORTED
    68:CONCURRENT_GPUS 73:MEMORY_ALLOC_HOST 82:EMPTY_GPU_LIST 89:EUD_BINARY_PERMISSIONS
    90:EUD_NON_ROOT_USER 96:FILE_CREATE_PERMISSIONS 124:BINARY_PERMISSIONS""",
)
GROUPS = (
    _group(
        "the GPU is worn out or broken",
        Verdict.UNHEALTHY,
        Remedy.REPLACE,
        """7:RETIRED_PAGES_LIMIT 8:RETIRED_PAGES_DBE_LIMIT 9:CORRUPT_INFOROM 52:FAULTY_MEMORY
        58:MEMORY_MISMATCH 79:L1TAG_MISCOMPARE 80:ROW_REMAP_FAILURE 95:EUD_TEST_FAILED 111:NAN_VALUE
        118:SRAM_THRESHOLD 132:UNCORRECTABLE_ROW_REMAP_LIMIT""",
    ),
    _group(
        "a bus or switch fault",
        Verdict.UNHEALTHY,
        Remedy.REBOOT,
        """3:PCI_REPLAY_RATE 15:NVSWITCH_FATAL_ERROR 17:NVSWITCH_DOWN 88:NVSWITCH_NVLINK_DOWN
        98:PCIE_H_REPLAY_VIOLATION 100:NVSWITCH_EXPECTED_NVLINKS_UP 104:PCIE_REPLAY_VIOLATION
        107:PCIE_REPLAY_THRESHOLD_VIOLATION 109:SXID_ERROR 113:BROKEN_P2P_PCIE_MEMORY_DEVICE
        114:BROKEN_P2P_PCIE_WRITER_DEVICE 120:FALLEN_OFF_BUS 126:GPU_RECOVERY_REBOOT""",
    ),
    _group(
        "a fault that a reset may cure",
        Verdict.UNHEALTHY,
        Remedy.RESET,
        """4:VOLATILE_DBE_DETECTED 6:PENDING_PAGE_RETIREMENTS 13:NVLINK_ERROR_THRESHOLD 14:NVLINK_DOWN
        33:FIELD_VIOLATION 57:CUDA_DBE 61:ECC_PENDING 70:NVLINK_CRC_ERROR_THRESHOLD 71:NVLINK_ERROR_CRITICAL
        81:UNCONTAINED_ERROR 83:DBE_PENDING_PAGE_RETIREMENTS 84:UNCORRECTABLE_ROW_REMAP 85:PENDING_ROW_REMAP
        86:BROKEN_P2P_MEMORY_DEVICE 87:BROKEN_P2P_WRITER_DEVICE 99:GPU_EXPECTED_NVLINKS_UP 102:SBE_VIOLATION
        103:DBE_VIOLATION 105:SBE_THRESHOLD_VIOLATION 106:DBE_THRESHOLD_VIOLATION
        115:BROKEN_P2P_NVLINK_MEMORY_DEVICE 116:BROKEN_P2P_NVLINK_WRITER_DEVICE
        119:NVLINK_EFFECTIVE_BER_THRESHOLD 121:NVLINK_SYMBOL_BER_THRESHOLD 125:GPU_RECOVERY_RESET
        127:GPU_RECOVERY_DRAIN_P2P 128:GPU_RECOVERY_DRAIN_RESET""",
    ),
    _group(
        "load, other jobs, cooling or the platform can cause this too",
        Verdict.INCONCLUSIVE,
        Remedy.NONE,
        """5:VOLATILE_SBE_DETECTED 10:CLOCKS_EVENT_THERMAL 11:POWER_UNREADABLE 12:CLOCKS_EVENT_POWER
        16:NVSWITCH_NON_FATAL_ERROR 30:LOW_BANDWIDTH 31:HIGH_LATENCY 34:FIELD_THRESHOLD 35:FIELD_VIOLATION_DBL
        36:FIELD_THRESHOLD_DBL 38:FIELD_THRESHOLD_TS 39:FIELD_THRESHOLD_TS_DBL 40:THERMAL_VIOLATIONS
        41:THERMAL_VIOLATIONS_TS 42:TEMP_VIOLATION 43:CLOCKS_EVENT_VIOLATION 45:PCIE_GENERATION 46:PCIE_WIDTH
        50:STRESS_LEVEL 51:CUDA_API 54:CUDA_UNBOUND 56:MEMORY_ALLOC 59:CUDA_DEVICE 62:MEMORY_BANDWIDTH
        63:TARGET_POWER 66:CUDA_CONTEXT 69:TOO_MANY_ERRORS 75:NO_MEMORY_CLOCKS 76:NO_GRAPHICS_CLOCKS
        101:XID_ERROR 110:GFLOPS_THRESHOLD_VIOLATION 129:NCCL_ERROR 130:RETEST_REQUESTED
        131:CONTAINED_ERROR""",
    ),
    _group(
        "a fabric service is not ready; the GPU may be fine",
        Verdict.INCONCLUSIVE,
        Remedy.NONE,
        """108:CUDA_FM_NOT_INITIALIZED 112:FABRIC_MANAGER_TRAINING_ERROR 122:IMEX_UNHEALTHY
        123:FABRIC_PROBE_STATE""",
    ),
    SET_UP,
    _group(
        "DCGM itself failed",
        Verdict.INCONCLUSIVE,
        Remedy.NONE,
        """1:UNKNOWN 2:UNRECOGNIZED 19:NVML_API 21:BAD_PARAMETER 26:HOSTENGINE_CONN 27:FIELD_QUERY
        32:CANNOT_GET_FIELD_TAG 37:UNSUPPORTED_FIELD_TYPE 44:INTERNAL 49:CANNOT_GET_STAT 53:CANNOT_SET_WATCHES
        64:API_FAIL 65:API_FAIL_GPU 67:DCGM_API 77:HAD_TO_RESTORE_STATE 91:EUD_SPAWN_FAILURE 92:EUD_TIMEOUT
        93:EUD_ZOMBIE 94:EUD_NON_ZERO_EXIT_CODE 97:PAUSE_RESUME_FAILED""",
    ),
    _group(
        "a setting, not a hardware fault",
        Verdict.HEALTHY,
        Remedy.NONE,
        """20:DEVICE_COUNT_MISMATCH 25:GRAPHICS_PROCESSES 28:BAD_CUDA_ENV 29:PERSISTENCE_MODE 48:TEST_DISABLED
        55:ECC_DISABLED 60:ECC_UNSUPPORTED 72:ENFORCED_POWER_LIMIT 74:GPU_OP_MODE 78:L1TAG_UNSUPPORTED
        117:TEST_SKIPPED""",
    ),
)

# A test with one of these errors has not tested the GPU, whatever its status says.
NOT_TESTED = (48, 55, 60, 78, 117)
NVLINK_ERROR_CRITICAL = 71

# Before DCGM 3.2, errors have no ids. Each of these tests can fail in only one way, so its name gives the id.
_ERROR_OF_TEST = {
    "persistence mode": 29,
    "graphics processes": 25,
    "environment variables": 28,
    "environmental variables": 28,
    "inforom": 9,
}
_ISOLATE = 2  # DCGM's severity for hardware that should be taken out of use
_HARDWARE_CATEGORIES = range(9, 16)

# A failure of one of these systems gets a code such as DcgmPcieFailure. Any other gets DcgmWatchFailure.
HEALTH_SYSTEMS = ("pcie", "nvlink", "memory", "inforom", "thermal", "power", "connectx")
OTHER_HEALTH_SYSTEMS = ("sm", "pmu", "mcu", "driver", "internal error", "overall health")
UNKNOWN_FAILURE = "DcgmUnknownFailure"


@dataclass(frozen=True)
class Ruling:
    """What the policy says about one error. The judges turn it into a finding."""

    code: str
    verdict: Verdict
    remedy: Remedy = Remedy.NONE
    meaning: str = ""


def rule_on_error(
    error_id: int | None,
    *,
    test: str,
    severity: int | None,
    category: int | None,
    overrides: Mapping[int, DcgmRule],
) -> Ruling:
    """Rules on a diagnostic's error: by the site's own rule, else by `GROUPS`, else by DCGM's severity."""
    number = error_id or _ERROR_OF_TEST.get(test.lower())
    if number is None:
        return Ruling("DcgmTestFailed", Verdict.INCONCLUSIVE, meaning="DCGM gave no error id to judge it by")
    if group := next((group for group in GROUPS if number in group.errors), None):
        ruling = Ruling(error_code(group.errors[number]), group.verdict, group.remedy, group.meaning)
    elif severity == _ISOLATE and category in _HARDWARE_CATEGORIES:
        ruling = Ruling(
            "DcgmOtherError", Verdict.UNHEALTHY, Remedy.RESET, "DCGM says to isolate the hardware"
        )
    else:
        ruling = Ruling("DcgmOtherError", Verdict.INCONCLUSIVE, meaning="gpugate does not know this error id")
    return _overridden(ruling, overrides.get(number))


def error_code(name: str) -> str:
    """Turns DCGM's name of an error into a fault code: NVLINK_DOWN becomes DcgmNvlinkDown."""
    return "Dcgm" + name.title().replace("_", "")


def health_code(system: str) -> str:
    """Returns the fault code for a failure of one of DCGM's health systems."""
    key = system_key(system)
    return f"Dcgm{key.title() if key in HEALTH_SYSTEMS else 'Watch'}Failure"


def rule_on_health_failure(system: str, known: KnownMessage | None, settings: DcgmSettings) -> Ruling:
    """Rules on a failure in a health report. One that gpugate does not know is only a warning, by default.

    DCGM adds failures faster than sites upgrade gpugate, and some of them appear on every healthy node.
    """
    code, rule = health_code(system), _rule_of_system(system, settings)
    if known is None:
        unknown = Ruling(
            UNKNOWN_FAILURE,
            Verdict.HEALTHY,
            meaning="gpugate does not know this failure, and holds no node for it",
        )
        return _overridden(Ruling(code, Verdict.HEALTHY), rule) if rule else unknown
    if known.remedy is None:
        ruling = Ruling(code, Verdict.HEALTHY, meaning=known.meaning)
    else:
        ruling = _overridden(Ruling(code, Verdict.UNHEALTHY, known.remedy, known.meaning), rule)
    return _overridden(ruling, settings.errors.get(known.error or 0))


def is_muted(system: str, settings: DcgmSettings) -> bool:
    """Says whether the site's settings call every failure of this health system healthy."""
    rule = _rule_of_system(system, settings)
    return rule is not None and rule.verdict is Verdict.HEALTHY


def _rule_of_system(system: str, settings: DcgmSettings) -> DcgmRule | None:
    return {system_key(name): rule for name, rule in settings.health_systems.items()}.get(system_key(system))


def system_key(system: str) -> str:
    """Normalises the name of a health system as DCGM prints it: `Memory system` becomes `memory`."""
    return system.lower().removesuffix(" system")


def _overridden(ruling: Ruling, rule: DcgmRule | None) -> Ruling:
    if rule is None:
        return ruling
    remedy = rule.remedy if rule.verdict is Verdict.UNHEALTHY else Remedy.NONE
    return Ruling(ruling.code, rule.verdict, remedy, f"{rule.verdict} by this cluster's policy")
