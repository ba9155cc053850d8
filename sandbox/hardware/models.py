"""The GPU models that a machine can have, and the state of each when it is healthy.

A key that a model lacks is something that NVML does not support on it.
"""

import uuid
from collections.abc import Mapping

State = dict[str, str | int]

_EVERY: State = {
    "temperature": 33,
    "power_milliwatts": 68_000,
    "power_limit_milliwatts": 400_000,
    "clock_reasons": 0x1,
    "ecc": 1,
    "recovery_action": 0,
    "event_types": 0xB,
    "pcie_width": 16,
    "pcie_max_width": 16,
    "pcie_replays": 0,
}
_ROW_REMAPPING: State = {"remapped_rows": 0, "sram_exceeded": 0}
_PAGE_RETIREMENT: State = {"retired_single_bit": 0, "retired_double_bit": 0, "retired_pending": 0}
# Every two-bit health flag reads 2, which means "no", and misconfiguration reads 1, "none".
_FABRIC: State = {"fabric_state": 3, "fabric_health": 0x1AA}


def _model(name: str, *features: State, pcie: int, **more: int) -> State:
    state: State = {**_EVERY, "name": name, "pcie_generation": pcie, "pcie_max_generation": pcie, **more}
    for feature in features:
        state |= feature
    return state


_AMPERE: State = {"architecture": 7, "mig": 0, "max_temperature": 85, "slowdown_temperature": 89}
_TURING: State = {"architecture": 6, "max_temperature": 85, "slowdown_temperature": 93}
_ADA: State = {"architecture": 8, "max_temperature": 88, "slowdown_margin": -2}
_HOPPER: State = {"architecture": 9, "mig": 0, "max_temperature": 87, "slowdown_margin": -2}
_BLACKWELL: State = {"architecture": 10, "mig": 0, "max_temperature": 88, "slowdown_margin": -3}
_HGX: State = {"nvlinks": 18, "repair_pending": 0, **_ROW_REMAPPING, **_FABRIC}

MODELS: dict[str, State] = {
    "t4": _model("Tesla T4", _TURING, _PAGE_RETIREMENT, pcie=3, pcie_width=8, memory_mib=15360),
    "a100": _model("NVIDIA A100-SXM4-40GB", _AMPERE, _ROW_REMAPPING, pcie=4, nvlinks=12, memory_mib=40960),
    "a100-pcie": _model(
        "NVIDIA A100-PCIE-40GB", _AMPERE, _ROW_REMAPPING, pcie=4, nvlinks=12, memory_mib=40960
    ),
    "l40s": _model("NVIDIA L40S", _ADA, _ROW_REMAPPING, pcie=4, pcie_width=8, memory_mib=46068),
    "h100": _model("NVIDIA H100 80GB HBM3", _HOPPER, _HGX, pcie=5, memory_mib=81559),
    "b200": _model("NVIDIA B200", _BLACKWELL, _HGX, pcie=5, fabric_summary=1, memory_mib=183359),
    "gb200": _model(
        "NVIDIA GB200",
        _BLACKWELL,
        _HGX,
        {"max_temperature": 87, "slowdown_margin": -2},
        pcie=5,
        fabric_summary=1,
        memory_mib=189471,
    ),
}


def gpu_bus(index: int) -> int:
    return 0x18 + 0x0E * index


def healthy_state(identity: Mapping[str, str]) -> State:
    """Returns the state of a healthy machine with this name, model and number of GPUs."""
    state = {f"gpu.{key}": value for key, value in MODELS[identity["model"]].items()}
    state["driver.version"] = "580.95.05"
    for index in range(int(identity["gpus"])):
        unique = uuid.uuid5(uuid.NAMESPACE_OID, f"{identity['name']}/{index}")
        state[f"gpu.{index}.uuid"] = f"GPU-{unique}"
        state[f"gpu.{index}.serial"] = f"165{unique.int % 10**10:010}"
        state[f"gpu.{index}.bus"] = gpu_bus(index)
        if identity["model"] == "a100-pcie":  # bridged in pairs; an odd one out has no bridge
            bridged = index ^ 1 < int(identity["gpus"])
            state |= {f"gpu.{index}.nvlink_peer": index ^ 1} if bridged else {f"gpu.{index}.link.state": 0}
    return state
