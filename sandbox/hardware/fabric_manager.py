"""The Fabric Manager of a simulated machine, as the host's /proc shows it."""

import shutil
from pathlib import Path

from sandbox.hardware.sysfs import write

_MODELS = ("a100", "h100", "b200")  # these sit on a baseboard with NVSwitches
_PROCESS = "proc/4100"


def start_fabric_manager(root: Path, model: str) -> None:
    """Starts the Fabric Manager in the driver's container, as the GPU Operator does, if one is needed."""
    process = root / _PROCESS
    if model in _MODELS and not process.exists():
        write(process, {"comm": "nv-fabricmanage"})  # the kernel keeps 15 characters
        (process / "root").symlink_to("../../run/nvidia/driver")


def stop_fabric_manager(root: Path) -> bool:
    """Ends the Fabric Manager, and says whether it was running."""
    was_running = (root / _PROCESS).exists()
    shutil.rmtree(root / _PROCESS, ignore_errors=True)
    return was_running
