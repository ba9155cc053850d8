"""Decides whether one GPU can be reset while the others work, by the rules of `nvidia-smi --gpu-reset`."""

from collections.abc import Sequence

from gpugate.hardware.nvml.readings import Gpu

_AMPERE, _HOPPER = 7, 9  # NVML's numbers for these architectures


def resets_alone(gpus: Sequence[Gpu], *, has_switches: bool, has_fabric_manager: bool) -> bool | None:
    """Says whether every GPU with an NVLink is new enough to be reset alone. None until the GPUs are read."""
    known = [gpu for gpu in gpus if gpu.architecture]
    if not known:
        return None
    oldest_allowed = _HOPPER if has_switches and not has_fabric_manager else _AMPERE
    linked = [gpu for gpu in known if any(link.up for link in gpu.links)]
    return all(gpu.architecture >= oldest_allowed for gpu in linked)
