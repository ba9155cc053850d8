"""Chooses and loads NVIDIA's libraries for the selftest, and for the single file `gpugate-selftest`.

A pod gets the libraries from its container runtime and its image. On a bare machine, they must be searched
for.
"""

import ctypes
import mmap
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cli.selftest import nccl_places
from cli.selftest.trust import part_open_to_others
from gpugate.util.errors import InputError
from preflight.worker import Worker, WorkerFailed

SEARCH_TIMEOUT = 60  # seconds; a home folder may be on a slow network
_CUDA = "libcuda.so.1"
# NCCL has no call that tells which CUDA it was built for, but the library's file contains this log line.
_NCCL_BUILD = re.compile(rb"NCCL version (\d+)\.(\d+)\.(\d+)[\w.-]{0,40}\+cuda(\d+)\.(\d+)")
_LOAD_TIMEOUT = 20  # seconds


class NcclCopy(NamedTuple):
    """One libnccl.so.2, with its version and the version of CUDA that it was built for."""

    path: Path
    version: tuple[int, ...] = ()  # `version` and `cuda` are empty if the file does not tell
    cuda: tuple[int, ...] = ()

    def __str__(self) -> str:
        build = f" {_dotted(self.version)} for CUDA {_dotted(self.cuda)}" if self.version else ""
        return f"NCCL{build} at {self.path}"


@dataclass
class Libraries:
    """The libraries that the checks load. `notes` says what was found, skipped or missing."""

    nvml: Path | None = None
    nccl: Path | None = None
    notes: list[str] = field(default_factory=list)
    considered: list[Path] = field(default_factory=list)  # every copy of NCCL that a note may name

    def load(self, *, with_nccl: bool = True) -> None:
        """Loads the libraries into this process. NVIDIA's bindings prefer a library that is loaded."""
        driver = (self.nvml, self.nvml.with_name(_CUDA)) if self.nvml else ()
        for library in filter(None, (*driver, self.nccl if with_nccl else None)):
            with suppress(OSError):  # the check then says what is missing
                ctypes.CDLL(str(library))


def named_copies(path: Path) -> list[Path]:
    """Returns the copies of NCCL at a path that the user has named."""
    if not (copies := nccl_places.copies_in([path])):
        raise InputError(f"{path} is not {nccl_places.LIBRARY}, nor a folder or Python environment with it")
    return copies


def find_libraries(host_root: Path, nvml: Path | None, named: list[Path]) -> Libraries:
    """Chooses a copy of NCCL that works with the driver.

    If the user has `named` copies, only those are tried. This loads the driver, so call it in a child
    process.
    """
    libraries = Libraries(nvml)
    libraries.load()
    cuda = _driver_cuda()
    libraries.notes.append(
        f"the driver supports CUDA {_dotted(cuda)}" if cuda else f"the driver's {_CUDA} was not found"
    )
    copies = map(_read_build, named) if named else _candidates(host_root, nvml, libraries)
    for copy in copies:
        libraries.considered.append(copy.path)
        if problem := _why_unusable(copy, cuda):
            libraries.notes.append(f"passed over {copy}: {problem}")
        else:
            libraries.nccl = copy.path
            libraries.notes.append(f"using {copy}")
            return libraries
    where = "the path that you named" if named else nccl_places.SEARCHED
    libraries.notes.append(
        f"no usable {nccl_places.LIBRARY} was found in {where}; name the library or an environment that has "
        f"PyTorch with --nccl, or install nvidia-nccl-cu{cuda[0] if cuda else 12} with pip"
    )
    return libraries


def _candidates(host_root: Path, nvml: Path | None, libraries: Libraries) -> list[NcclCopy]:
    """Returns the copies to try: those that the user's variables name, and then the others, newest first.

    A copy that another user could change is left out, with a note in `libraries`.
    """
    configured, found = nccl_places.configured_copies(), nccl_places.own_copies()
    for path in nccl_places.other_copies(host_root, nvml.parent if nvml else None):
        if path in configured or path in found:
            continue
        if part := part_open_to_others(path):
            libraries.considered.append(path)
            libraries.notes.append(
                f"passed over {path}: another user can change {part}; name it with --nccl to use it"
            )
        else:
            found.append(path)
    others = [_read_build(path) for path in found if path not in configured]
    # Among copies of one NCCL version, prefer the build for the older CUDA, which supports more GPUs.
    others.sort(key=lambda copy: copy.cuda)
    others.sort(key=lambda copy: copy.version, reverse=True)
    return [*map(_read_build, configured), *others]


def _read_build(path: Path) -> NcclCopy:
    """Reads the versions of NCCL and CUDA out of the file, without loading it."""
    with (
        suppress(OSError, ValueError),  # loading it will tell what is wrong with the file
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        if found := _NCCL_BUILD.search(data):
            numbers = tuple(map(int, found.groups()))
            return NcclCopy(path, numbers[:3], numbers[3:])
    return NcclCopy(path)


def _why_unusable(copy: NcclCopy, driver_cuda: tuple[int, ...]) -> str:
    """Says why a copy does not work with this driver. Returns an empty string if it does."""
    # A driver runs code for any release of its own major version of CUDA, and for all earlier ones.
    if driver_cuda and copy.cuda[:1] > driver_cuda[:1]:
        return f"it needs a driver for CUDA {copy.cuda[0]}"
    try:
        with Worker() as worker:
            worker.call(_try_loading, copy.path, timeout=_LOAD_TIMEOUT)
    except WorkerFailed as error:
        return f"it cannot be loaded: {error}"
    return ""


def _try_loading(path: Path) -> None:
    # Look up the newest NCCL function that the checks call. NCCL has had it since 2.13.
    ctypes.CDLL(str(path))["ncclGetLastError"]


def _driver_cuda() -> tuple[int, ...]:
    """Returns the newest CUDA that the driver supports as (major, minor), or () if unknown. Opens no GPU."""
    version = ctypes.c_int()
    with suppress(OSError, AttributeError):
        ctypes.CDLL(_CUDA).cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else ()


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
