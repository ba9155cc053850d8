"""Reads the node's /proc, /sys and driver files, under the folder where the node's root is mounted.

The agent, the runner and `gpugate selftest` use this module.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpugate.api.names import RELEASE_DRIVER_FILE
from gpugate.util.paths import resolve

_LOCAL_ADDRESS = re.compile(r"(\d+\.\d+\.\d+\.\d+)\s+/32 host LOCAL")
FABRIC_MANAGER_PROCESS = "nv-fabricmanage"  # the kernel keeps 15 characters of a name
_NVIDIA = "0x10de"  # the PCI vendor id
_DISPLAY_GPU, _COMPUTE_GPU, _NVSWITCH = "0x0300", "0x0302", "0x0680"  # PCI classes
_LIBRARY = "libnvidia-ml.so.1"
_LIBRARY_VERSION = re.compile(r"\.so\.(\d+\.[\d.]+)$")
_LIBRARY_FOLDERS = (
    "usr/lib64",
    f"usr/lib/{os.uname().machine}-linux-gnu",
    "lib64",
    "lib",
    "usr/lib",
    "usr/lib/nvidia/tesla",  # Bottlerocket's older layout
    "usr/local/lib",
    "usr/local/glibc/usr/lib",
)


@dataclass(frozen=True)
class Boot:
    """One boot of the node: the kernel's boot id, and the start in epoch seconds."""

    id: str = ""
    time: float = 0


@dataclass(frozen=True)
class BusGpu:
    """An NVIDIA GPU on the PCI bus, whether or not the driver can use it."""

    pci: str
    numa_node: int | None = None
    passed_through: bool = False  # bound to another driver, as for a virtual machine


@dataclass(frozen=True)
class DriverVersions:
    """The versions of the driver's parts. A version that cannot be determined is empty."""

    module: str = ""  # the version of the loaded kernel module
    libraries: tuple[str, ...] = ()  # one for each installed NVML library; the agent loads the first


class Host:
    """The node's files. A file that cannot be read counts as empty."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.kernel_log = root / "dev/kmsg"
        self.infiniband = root / "sys/class/infiniband"
        self.state_file = root / "var/lib/gpugate/agent.json"
        self.release_request = root / RELEASE_DRIVER_FILE.lstrip("/")
        self._pci = root / "sys/bus/pci/devices"
        self._boot_id = root / "proc/sys/kernel/random/boot_id"
        self._boot: Boot | None = None

    def boot(self) -> Boot:
        """Returns the current boot, and reads its time again only when the boot id has changed."""
        boot_id = _read_text(self._boot_id)
        if self._boot is None or (boot_id and boot_id != self._boot.id):
            lines = (line.split() for line in _read_text(self.root / "proc/stat").splitlines())
            self._boot = Boot(boot_id, next((float(line[1]) for line in lines if line[:1] == ["btime"]), 0))
        return self._boot

    def pci_addresses(self) -> frozenset[str]:
        try:
            return frozenset(os.listdir(self._pci))  # noqa: PTH208 (a large node has hundreds)
        except OSError:
            return frozenset()

    def pci_driver(self, address: str) -> str:
        """Returns the name of the kernel driver that is bound to a PCI device, or ""."""
        try:
            return (self._pci / address / "driver").readlink().name
        except OSError:
            return ""

    def pci_has_interface(self, address: str) -> bool:
        return any((self._pci / address).glob("net/*"))

    def bus_gpus(self) -> list[BusGpu]:
        return [gpu for address in sorted(self.pci_addresses()) if (gpu := self._bus_gpu(address))]

    def _bus_gpu(self, address: str) -> BusGpu | None:
        if _read_text(f"{self._pci}/{address}/vendor") != _NVIDIA:
            return None
        folder, driver = self._pci / address, self.pci_driver(address)
        pci_class, numa_node = _read_text(folder / "class")[:6], _read_text(folder / "numa_node")
        # A display card without a driver may be too old for NVIDIA's driver, and only run the console.
        is_gpu = pci_class == _COMPUTE_GPU or (pci_class == _DISPLAY_GPU and driver != "")
        is_virtual_function = (folder / "physfn").is_symlink()
        if not is_gpu or is_virtual_function:
            return None
        return BusGpu(
            address,
            numa_node=int(numa_node) if numa_node.isdecimal() else None,
            passed_through=driver not in ("", "nvidia"),
        )

    def default_route_interfaces(self) -> set[str]:
        """Returns the interfaces that carry a default route, with the members of a bond, bridge or VLAN.

        It reads the routes of process 1, because the agent itself is not in the host's network namespace.
        """
        routes = (line.split() for line in _read_text(self.root / "proc/1/net/route").splitlines())
        # A default route has a destination (column 1) and a mask (column 7) of zero.
        pending = [route[0] for route in routes if route[1:2] == route[7:8] == ["00000000"]]
        routes = (line.split() for line in _read_text(self.root / "proc/1/net/ipv6_route").splitlines())
        pending += [route[-1] for route in routes if route[:2] == ["0" * 32, "00"]]
        found: set[str] = set()
        while pending:
            if (interface := pending.pop()) not in found:
                found.add(interface)
                lower = (self.root / "sys/class/net" / interface).glob("lower_*")
                pending += [link.name.removeprefix("lower_") for link in lower]
        return found

    def engine_ip(self) -> str:
        """Returns the IPv4 address of the pod that runs DCGM's hostengine, or "".

        Finding the process works whatever the pod's namespace and Service are called.
        """
        for process in self.processes_named("nv-hostengine"):
            own = _LOCAL_ADDRESS.findall(_read_text(process / "net/fib_trie"))
            if found := next((address for address in own if not address.startswith("127.")), ""):
                return str(found)
        return ""

    def processes_named(self, name: str) -> list[Path]:
        """Returns the /proc folders of the processes with this name. Any process can give itself any name."""
        return [process for process in self.root.glob("proc/[0-9]*") if process_name(process) == name]

    def cgroup_of(self, pid: int) -> str:
        return _read_text(self.root / f"proc/{pid}/cgroup")

    def has_nvswitches(self) -> bool:
        devices = (f"{self._pci}/{address}" for address in self.pci_addresses())
        return any(
            _read_text(f"{device}/vendor") == _NVIDIA and _read_text(f"{device}/class").startswith(_NVSWITCH)
            for device in devices
        )

    def runs_fabric_manager(self) -> bool:
        return bool(self.processes_named(FABRIC_MANAGER_PROCESS))

    def find_driver(self, driver_roots: Iterable[str]) -> tuple[Path, Path] | None:
        """Returns the root folder of the first installed driver, and the path of its NVML library.

        If no driver root has NVML, it searches this process's LD_LIBRARY_PATH.
        """
        return next(self._installed_drivers(driver_roots), None)

    def driver_versions(self, driver_roots: Iterable[str]) -> DriverVersions:
        matches = (
            _LIBRARY_VERSION.search(library.name) for _, library in self._installed_drivers(driver_roots)
        )
        libraries = tuple(match[1] if match else "" for match in matches)
        return DriverVersions(_read_text(self.root / "sys/module/nvidia/version"), libraries)

    def _installed_drivers(self, driver_roots: Iterable[str]) -> Iterator[tuple[Path, Path]]:
        for name in driver_roots:
            driver = resolve(self.root, name)
            if not driver.is_dir():
                continue
            for folder in _LIBRARY_FOLDERS:
                # An absolute symlink is relative to the root in which it was made, which is either a driver
                # container or the host. Try both.
                for base, path in ((driver, folder), (self.root, f"{name}/{folder}")):
                    if (library := resolve(base, f"{path}/{_LIBRARY}")).is_file():
                        yield driver, library
        folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        libraries = (Path(folder, _LIBRARY).absolute() for folder in folders)
        yield from ((self.root, library) for library in libraries if library.is_file())


def process_name(process: Path) -> str:
    return _read_text(process / "comm")


def link_device_nodes(sources: Iterable[Path], own: Path = Path("/dev")) -> None:
    """Links NVIDIA's device nodes from the `sources` folders into this container's /dev.

    A container has only the device nodes that existed when it started, and NVML looks only in /dev.
    """
    for folder in sources:
        for node in folder.glob("nvidia*"):
            link = own / node.name
            if (node.is_char_device() or node.is_dir()) and not link.exists():
                with suppress(OSError):  # NVML reports an error later if it needs this device node
                    link.unlink(missing_ok=True)
                    link.symlink_to(node)


def _read_text(path: Path | str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall().decode(errors="replace").strip()
    except OSError:
        return ""
