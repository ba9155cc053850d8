"""Finds the device files that a confined check gets in its own /dev."""

import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpugate.util.errors import GpugateError

_BASIC_FILES = ("null", "zero", "full", "random", "urandom")
_CONTROL, _UVM, _UVM_TOOLS = "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"
_SLICE_FILES = "nvidia-caps/*"
_GPU_FILE = re.compile(r"nvidia(\d+)")
_CONTROL_MINOR = 255
_ANYONE = 0o666


class DeviceFile(NamedTuple):
    number: int  # major and minor, as in st_rdev
    mode: int = _ANYONE


def basic_files() -> dict[str, DeviceFile]:
    """Returns the files that any process expects, such as /dev/null, by their names under /dev."""
    return _find([Path("/dev")], _BASIC_FILES)


def gpu_files(
    host_root: Path, folders: Iterable[str], names: Collection[str], *, needs_cuda: bool
) -> dict[str, DeviceFile]:
    """Returns the driver's shared files and those in `names`, by their names under /dev.

    Raises GpugateError if a file that the check needs is missing. CUDA would report that as an unknown
    error, which looks like a fault of the GPU. A missing RDMA file is left for the check to report.
    """
    wanted = (_CONTROL, _UVM, _UVM_TOOLS, *names)
    found = _from_loaded_modules(host_root, wanted) | _find(map(Path, folders), (*wanted, _SLICE_FILES))
    if missing := [name for name in (_CONTROL, *filter(_GPU_FILE.fullmatch, names)) if name not in found]:
        paths = ", ".join(f"/dev/{name}" for name in missing)
        raise GpugateError(f"the node has no {paths}, and NVIDIA's kernel module is not loaded")
    if needs_cuda and _UVM not in found:
        raise GpugateError(
            f"the node has no /dev/{_UVM}, which CUDA needs; load its module with `nvidia-modprobe -u -c 0`"
        )
    return found


def _find(folders: Iterable[Path], patterns: Collection[str]) -> dict[str, DeviceFile]:
    """Finds the character devices that match. If several folders have the same name, the last folder wins."""
    found = {}
    for folder in folders:
        for pattern in patterns:
            for path in filter(Path.is_char_device, folder.glob(pattern)):
                original = path.stat()
                # The permissions of a MIG slice's files control access to the slice, so keep them.
                mode = stat.S_IMODE(original.st_mode) if pattern == _SLICE_FILES else _ANYONE
                found[str(path.relative_to(folder))] = DeviceFile(original.st_rdev, mode)
    return found


def _from_loaded_modules(host_root: Path, names: Iterable[str]) -> dict[str, DeviceFile]:
    """Works out the numbers of NVIDIA's files from /proc/devices, as nvidia-modprobe does.

    The driver creates no device files itself. On many machines the files appear only when a privileged
    program first uses the GPUs, and a confined check has no privileges.
    """
    majors: dict[str, int] = {}
    with suppress(OSError):
        characters = (host_root / "proc/devices").read_text().partition("Block devices:")[0]
        majors = {name: int(major) for major, name in re.findall(r"(\d+) (\S+)", characters)}
    driver = majors.get("nvidia", majors.get("nvidia-frontend"))  # older drivers use the second name
    numbers = {
        _CONTROL: (driver, _CONTROL_MINOR),
        _UVM: (majors.get(_UVM), 0),
        _UVM_TOOLS: (majors.get(_UVM), 1),
    }
    numbers |= {name: (driver, int(gpu[1])) for name in names if (gpu := _GPU_FILE.fullmatch(name))}
    return {name: DeviceFile(os.makedev(major, minor)) for name, (major, minor) in numbers.items() if major}
