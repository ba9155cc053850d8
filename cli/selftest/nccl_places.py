"""Searches a machine for copies of NCCL: in the system, and in any Python environment with PyTorch."""

import os
import pwd
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cli.selftest.trust import own_users

LIBRARY = "libnccl.so.2"
SEARCHED = "the system's libraries, and the Python environments on PATH, under /opt and in your home"

_PACKAGES = "lib*/python3*/*-packages"
# PyTorch's wheels for CUDA 12 and 13 depend on NVIDIA's NCCL wheels, which both unpack to nvidia/nccl/lib.
_IN_PACKAGES = ("nvidia/*/lib", "torch/lib")
_IN_PREFIX = (
    *("", "lib", "lib64", "lib/*-linux-gnu", "build/lib"),
    *_IN_PACKAGES,
    *(f"{_PACKAGES}/{folder}" for folder in _IN_PACKAGES),
)
_SYSTEM_PREFIXES = ("usr", "usr/local", "usr/local/*", "opt/*", "opt/*/envs/*")
# Such as ~/.local, ~/miniconda3, ~/miniconda3/envs/train and ~/project/.venv.
_HOME_PREFIXES = ("*", "*/envs/*", "*/.venv", "*/venv", ".virtualenvs/*", ".pyenv/versions/*")
_LDCONFIG_TIMEOUT = 5  # seconds


def copies_in(prefixes: Iterable[Path]) -> list[Path]:
    """Returns the real path of each copy. A prefix is the library, its folder, or a whole environment."""
    found = []
    for prefix in prefixes:
        if prefix.name.startswith("libnccl."):
            found.append(prefix)
        found += _matches(prefix, (str(Path(folder, LIBRARY)) for folder in _IN_PREFIX))
    # Unlike Path's methods, os.path's functions raise nothing for an unreadable folder or a loop of links.
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in found if os.path.isfile(path)))  # noqa: PTH113


def configured_copies() -> list[Path]:
    """Returns the copies that this process is already set up to load, in the loader's order."""
    names = [
        *re.split("[: ]", os.environ.get("LD_PRELOAD", "")),
        *os.environ.get("LD_LIBRARY_PATH", "").split(":"),
        os.environ.get("NCCL_HOME", ""),
    ]
    return copies_in(Path(name) for name in names if name)


def own_copies() -> list[Path]:
    """Returns the copies in the environment of the Python that is running."""
    return copies_in([Path(sys.prefix), Path(sys.base_prefix)])


def other_copies(host_root: Path, driver_folder: Path | None) -> list[Path]:
    """Returns the copies on the rest of the machine.

    sudo drops the variables that name the caller's environment, so this also searches the caller's home.
    """
    prefixes = [Path(name) for name in map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")) if name]
    prefixes += [Path(folder).parent for folder in os.get_exec_path() if folder]
    if driver_folder:
        prefixes.append(driver_folder)
    prefixes += _matches(host_root, _SYSTEM_PREFIXES)
    prefixes += _matches(Path(), (".venv", "venv"))
    for home in _homes():
        prefixes += _matches(home, _HOME_PREFIXES)
    if host_root == Path("/"):
        prefixes += _known_to_the_loader()
    return copies_in(dict.fromkeys(prefixes))


def _homes() -> set[Path]:
    homes = {os.environ.get("HOME", "")}
    for user in own_users():
        with suppress(KeyError):
            homes.add(pwd.getpwuid(user).pw_dir)
    return {Path(home) for home in homes - {"", "/"}}


def _known_to_the_loader() -> Iterator[Path]:
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, timeout=_LDCONFIG_TIMEOUT)
        yield from map(Path, re.findall(rf"{re.escape(LIBRARY)} .*=> (.*)", os.fsdecode(listing.stdout)))


def _matches(folder: Path, patterns: Iterable[str]) -> list[Path]:
    found = []
    for pattern in patterns:
        with suppress(OSError):  # as for a folder that this user may not enter
            found += sorted(folder.glob(pattern))
    return found
