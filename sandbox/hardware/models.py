"""The GPU models that a machine can have, and the state of each when it is sound."""

import uuid
from collections.abc import Mapping

MODELS: dict[str, dict[str, str | int]] = {
    "a100": {"name": "NVIDIA A100-SXM4-40GB", "architecture": 7, "nvlinks": 12},
    "h100": {"name": "NVIDIA H100 80GB HBM3", "architecture": 9, "nvlinks": 18},
}


def sound_state(identity: Mapping[str, str]) -> dict[str, str | int]:
    state = {f"gpu.{key}": value for key, value in MODELS[identity["model"]].items()}
    for index in range(int(identity["gpus"])):
        unique = uuid.uuid5(uuid.NAMESPACE_OID, f"{identity['name']}/{index}")
        state[f"gpu.{index}.uuid"] = f"GPU-{unique}"
        state[f"gpu.{index}.bus"] = 0x18 + 0x12 * index
    return state
