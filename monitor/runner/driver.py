"""Keeps a folder of links to the NVIDIA driver's libraries, from which checks load them.

The libraries' own folder cannot be put on a check's library path, because it may also hold the host's libc.
"""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpugate.util.paths import resolve
from monitor.agent.host import Host

_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*")


class Driver(NamedTuple):
    folders: tuple[str, ...] = ()  # the folders that hold the links' targets
    device_folders: tuple[str, ...] = ()  # the folders in which to look for the driver's device files
    version: str = ""  # NVML's path and modification time, which change with the driver; empty without one


class DriverLinks:
    def __init__(self, host: Host, roots: Sequence[str], folder: Path) -> None:
        self._host, self._roots, self.folder = host, roots, folder
        self._lock = threading.Lock()
        folder.chmod(0o755)

    def refresh(self) -> Driver:
        """Points the links at the present driver, which the GPU Operator can replace at any time."""
        with self._lock:
            root, nvml = self._host.find_driver(self._roots) or (self._host.root, None)
            targets = self._libraries_beside(nvml, root) if nvml else {}
            for link in self.folder.iterdir():
                if link.readlink() != targets.get(link.name):
                    link.unlink()
            for name, target in targets.items():
                if not (self.folder / name).is_symlink():
                    (self.folder / name).symlink_to(target)
            return Driver(
                tuple({str(target.parent) for target in targets.values()}),
                (str(self._host.root / "dev"), str(root / "dev")),
                f"{nvml} {nvml.stat().st_mtime_ns}" if nvml else "",
            )

    def _libraries_beside(self, nvml: Path, driver_root: Path) -> dict[str, Path]:
        """Returns the real file of each of the driver's libraries, by the library's name."""
        targets = {}
        for pattern in _LIBRARIES:
            for path in nvml.parent.glob(pattern):
                base = driver_root if path.is_relative_to(driver_root) else self._host.root
                targets[path.name] = resolve(base, str(path.relative_to(base))) if path.is_symlink() else path
        return targets
