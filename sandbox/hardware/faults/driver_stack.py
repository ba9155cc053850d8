"""Faults of the driver's own software. They stop new jobs, and a reboot ends them."""

from gpugate.util.errors import InputError
from sandbox.hardware.fabric_manager import start_fabric_manager, stop_fabric_manager
from sandbox.hardware.faults import Fault
from sandbox.hardware.machine import Machine

_CUDA_SYSTEM_NOT_READY = 802
_MISMATCH = {"driver.error": 18, "cuda.init_error": 803}


def _kill_fabric_manager(machine: Machine, index: int) -> None:
    """Ends the Fabric Manager. NVML goes on showing every GPU in the fabric, and only CUDA fails."""
    if not stop_fabric_manager(machine.root):
        raise InputError(f"no Fabric Manager runs on {machine.root.name}")
    machine.set({"cuda.init_error": _CUDA_SYSTEM_NOT_READY}, until="reboot")


def _restart_fabric_manager(machine: Machine, index: int) -> None:
    start_fabric_manager(machine.root, machine.state()["model"])
    machine.set({"cuda.init_error": None})


FAULTS = [
    Fault(
        "fabric-manager-dead",
        "the Fabric Manager dies after start-up, until a reboot",
        _kill_fabric_manager,
        _restart_fabric_manager,
    ),
    Fault(
        "driver-mismatch",
        "the libraries are upgraded and the kernel module is not, until a reboot",
        inject=lambda machine, index: machine.set(_MISMATCH, until="reboot"),
        clear=lambda machine, index: machine.set(dict.fromkeys(_MISMATCH)),
    ),
]
