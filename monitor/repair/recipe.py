"""What a repair's Job does on the node: it runs one of the node's own programs, in a chroot."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from gpugate.util.errors import GpugateError, InputError
from gpugate.util.paths import resolve

_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin")
_FOLDERS = (*_SYSTEM_FOLDERS, "/sbin", "/bin", "/usr/libexec/nvidia/tesla/bin")  # the last is Bottlerocket's
# Without the last two variables, systemctl ignores a request from a chroot, and cannot reach systemd from
# another PID namespace.
_ENVIRONMENT = {"PATH": ":".join(_FOLDERS), "SYSTEMD_IGNORE_CHROOT": "1", "SYSTEMCTL_FORCE_BUS": "1"}
_PAUSE = 2.0  # seconds between tries of a failing command
_QUERY_SECONDS = 30.0


class Place(NamedTuple):
    """The root and the environment in which to run one of the node's programs."""

    root: Path
    environment: Mapping[str, str] = _ENVIRONMENT


def place_for(program: str, host_root: Path, driver_roots: Sequence[str]) -> Place:
    """Finds where a program is installed: on the host, or in one of the driver's folders.

    A driver container has a whole system to chroot into. GKE's folder has only `bin` and `lib64`.
    """
    if not program.startswith("nvidia-"):
        return Place(host_root)
    for name in driver_roots:
        driver = resolve(host_root, name)
        if any(os.path.lexists(f"{resolve(driver, folder)}/{program}") for folder in _SYSTEM_FOLDERS):
            return Place(driver)
        if driver != host_root and os.path.lexists(driver / "bin" / program):
            paths = {
                "PATH": f"{name}/bin:{_ENVIRONMENT['PATH']}",
                "LD_LIBRARY_PATH": f"{name}/lib64:{name}/lib",
            }
            return Place(host_root, _ENVIRONMENT | paths)
    return Place(host_root)


def run_recipe(
    command: Sequence[str],
    host_root: Path,
    *,
    boot_id: str,
    retry_for: float,
    driver_roots: Sequence[str] = (),
    first: Callable[[], None] = lambda: None,
) -> str:
    """Runs a repair's command on the node, and returns a sentence about what happened.

    It runs nothing if the boot id has changed, so that a restarted pod does not reboot the node twice. It
    calls `first` before the command, and repeats a failing command for `retry_for` seconds.
    """
    try:
        current = (host_root / "proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError as error:
        raise InputError(
            f"{host_root} is not a node's root: cannot read its boot id: {error.strerror}"
        ) from error
    if current != boot_id:
        return f"Nothing was run: the node has rebooted since this repair was requested (boot id {current})."
    first()
    if not command:
        return "There was no command to run."
    root, environment = place_for(command[0], host_root, driver_roots)
    deadline = time.monotonic() + retry_for
    resets = Path(command[0]).name == "nvidia-smi" and not {"--gpu-reset", "-r"}.isdisjoint(command)
    try:
        os.chroot(root)
        os.chdir("/")
        with _persistence_off(command, environment) if resets else nullcontext():
            while (status := subprocess.call(command, env=environment)) and time.monotonic() < deadline:
                time.sleep(_PAUSE)
    except OSError as error:
        raise GpugateError(f"cannot run {command[0]} in {root}: {error.strerror}") from error
    if status:
        raise GpugateError(f"{command[0]} exited with {status}")
    return f"{command[0]} has finished."


@contextmanager
def _persistence_off(reset: Sequence[str], environment: Mapping[str, str]) -> Iterator[None]:
    """Turns persistence mode off while the command `reset` runs, and on again afterwards.

    In that mode a daemon holds each GPU open, and a reset fails with "in use by another client".
    """

    def nvidia_smi(*arguments: str) -> str:
        """Runs nvidia-smi, and returns its output, which is empty after a time-out.

        A faulty GPU can make nvidia-smi fail or hang, which must not stop the reset.
        """
        try:
            done = subprocess.run(
                [reset[0], *arguments], env=environment, stdout=subprocess.PIPE, timeout=_QUERY_SECONDS
            )
        except subprocess.TimeoutExpired:
            return ""
        return done.stdout.decode(errors="replace")

    def set_mode(mode: str) -> None:
        for uuid in persistent:
            print(nvidia_smi("-pm", mode, f"--id={uuid}"), end="", flush=True)

    persistent = _persistent(nvidia_smi("--query-gpu=uuid,persistence_mode", "--format=csv,noheader"), reset)
    # The Job's deadline ends this process with SIGTERM, which by itself would skip the `finally`.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        set_mode("0")
        yield
    finally:
        set_mode("1")


def _persistent(listing: str, reset: Sequence[str]) -> list[str]:
    """Returns the UUIDs of the GPUs that the command `reset` covers and that are in persistence mode.

    `listing` is nvidia-smi's CSV of UUIDs and modes. A GPU that is too faulty to report its mode counts as
    persistent if any other GPU is.
    """
    rows = (line.partition(",") for line in listing.splitlines())
    modes = {uuid.strip(): mode.strip() for uuid, _, mode in rows if uuid.startswith("GPU-")}
    named = [uuid for word in reset for uuid in word.rpartition("=")[2].split(",") if uuid.startswith("GPU-")]
    in_use = "Enabled" in modes.values()
    return [uuid for uuid in named or modes if in_use and modes.get(uuid) != "Disabled"]
