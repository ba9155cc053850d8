"""What a repair's Job does on the node: it runs one of the node's own programs, in a chroot."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from gpugate.core.errors import GpugateError, InputError

_DRIVER_ROOT = "run/nvidia/driver"  # where the GPU Operator's driver container puts nvidia-smi
_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# systemctl otherwise ignores a request from a chroot, and cannot use its socket from another PID namespace.
_ENVIRONMENT = {"PATH": ":".join(_FOLDERS), "SYSTEMD_IGNORE_CHROOT": "1", "SYSTEMCTL_FORCE_BUS": "1"}
_PAUSE = 2.0


def root_for(program: str, host_root: Path) -> Path:
    driver = host_root / _DRIVER_ROOT
    in_driver = any(os.path.lexists(f"{driver}{folder}/{program}") for folder in _FOLDERS)
    return driver if program.startswith("nvidia-") and in_driver else host_root


def run_recipe(command: Sequence[str], host_root: Path, *, boot_id: str, retry_for: float) -> str:
    """Says what happened. The boot id keeps a pod that is started again from rebooting the node twice."""
    try:
        current = (host_root / "proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError as error:
        raise InputError(
            f"{host_root} is not a node's root: cannot read its boot id: {error.strerror}"
        ) from error
    if current != boot_id:
        return f"Nothing was run: the node has rebooted since this repair was ordered (boot id {current})."
    root, deadline = root_for(command[0], host_root), time.monotonic() + retry_for
    try:
        os.chroot(root)
        os.chdir("/")
        while (status := subprocess.call(command, env=_ENVIRONMENT)) and time.monotonic() < deadline:
            time.sleep(_PAUSE)
    except OSError as error:
        raise GpugateError(f"cannot run {command[0]} in {root}: {error.strerror}") from error
    if status:
        raise GpugateError(f"{command[0]} exited with {status}")
    return f"{command[0]} has finished."
