"""The simulated /sys: PCI functions and RDMA adapters, linked as the kernel links them."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from sandbox.hardware.models import gpu_bus

_COUNTERS = (
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_xmit_discards",
    "port_xmit_wait",
)
UP = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
INTERFACE_UP, INTERFACE_DOWN = "0x1003", "0x1002"
# By fabric: the driver, PCI vendor, adapter type and link layer.
_FABRICS = {
    "infiniband": ("mlx5_core", "0x15b3", "MT4129", "InfiniBand"),
    "roce": ("mlx5_core", "0x15b3", "MT4129", "Ethernet"),
    "efa": ("efa", "0x1d0f", "", "Unknown"),
}


def gpu_address(index: int) -> str:
    return f"0000:{gpu_bus(index):02x}:00.0"


def adapter_address(index: int) -> str:
    return f"0001:{0x10 + index:02x}:00.0"


class Sysfs:
    """Adds and removes one machine's devices in its /sys. An adapter has an index and one port.

    The GPUs are spread evenly over `pcie_switches`, and an adapter is beside the GPU of the same index. With
    no switch, every device is on the root bus, as in a virtual machine that hides the real tree.
    """

    def __init__(self, root: Path, fabric: str, *, gpus: int = 8, pcie_switches: int = 1) -> None:
        self.root = root
        self.fabric = fabric
        self.infiniband = root / "class/infiniband"
        self._gpus, self._pcie_switches = max(gpus, 1), pcie_switches

    def function(self, address: str) -> Path:
        """Returns the folder of the PCI function with this address."""
        root_bus = self.root / "devices/pci0000:00"
        if not self._pcie_switches:
            return root_bus / address
        switch = self._switch_of(address)
        root_port, upstream_port = f"0000:00:{switch + 1:02x}.0", f"0000:{switch + 0xE0:02x}:00.0"
        return root_bus / root_port / upstream_port / address

    def _switch_of(self, address: str) -> int:
        indexes = (index for index in range(64) if address in (gpu_address(index), adapter_address(index)))
        return next(indexes, 0) * self._pcie_switches // self._gpus if self._pcie_switches > 1 else 0

    def adapter_name(self, index: int) -> str:
        return f"efa_{index}" if self.fabric == "efa" else f"mlx5_{index}"

    def port(self, index: int) -> Path:
        return self.function(adapter_address(index)) / "infiniband" / self.adapter_name(index) / "ports/1"

    def interface(self, index: int) -> Path:
        return (
            self.function(adapter_address(index)) / f"net/{'eth' if self.fabric == 'roce' else 'ib'}{index}"
        )

    def carrier_changes(self, index: int) -> Path:
        return self.interface(index) / "carrier_changes"

    def add_gpu(self, index: int, *, driver: str = "nvidia") -> None:
        self._add_function(gpu_address(index), driver, {"vendor": "0x10de", "class": "0x030200"})

    def remove_gpu(self, index: int) -> None:
        self._remove_function(gpu_address(index))

    def add_adapter(self, index: int, *, fabric: str | None = None) -> None:
        """Adds an adapter, or makes it as good as new."""
        driver, vendor, kind, layer = _FABRICS[fabric or self.fabric]
        function = self._add_function(adapter_address(index), driver, {"vendor": vendor, "class": "0x020700"})
        adapter = self.port(index).parent.parent
        write(adapter, {"hca_type": kind, "fw_ver": "28.41.1000"} if kind else {})
        write(self.port(index), UP | {"link_layer": layer})
        if driver != "efa":
            write(self.port(index) / "counters", dict.fromkeys(_COUNTERS, 0))
        shutil.rmtree(function / f"net/{'ib' if layer == 'Ethernet' else 'eth'}{index}", ignore_errors=True)
        if layer == "Ethernet":
            write(function / f"net/eth{index}", {"carrier_changes": 1, "flags": INTERFACE_UP})
        elif layer == "InfiniBand":  # most sites never bring IPoIB up
            write(function / f"net/ib{index}", {"flags": INTERFACE_DOWN})
        _link(adapter / "device", function)
        _link(self.infiniband / adapter.name, adapter)
        verbs = function / f"infiniband_verbs/uverbs{index}"
        write(verbs, {"ibdev": adapter.name})
        _link(verbs / "device", function)
        _link(self.root / "class/infiniband_verbs" / verbs.name, verbs)

    def add_virtual_function(self, index: int, *, parent: int) -> None:
        """Adds an adapter that shares the port of the adapter `parent`, as with SR-IOV."""
        self.add_adapter(index)
        _link(self.function(adapter_address(index)) / "physfn", self.function(adapter_address(parent)))

    def remove_adapter(self, index: int) -> None:
        (self.infiniband / self.adapter_name(index)).unlink(missing_ok=True)
        (self.root / f"class/infiniband_verbs/uverbs{index}").unlink(missing_ok=True)
        self._remove_function(adapter_address(index))

    def _add_function(self, address: str, driver: str, files: Mapping[str, object]) -> Path:
        function = self.function(address)
        write(function, {"numa_node": 0, **files})
        (self.root / "bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
        _link(function / "driver", self.root / "bus/pci/drivers" / driver)
        _link(self.root / "bus/pci/devices" / address, function)
        bus = function.parent / "pci_bus" / address.rpartition(":")[0]
        bus.mkdir(parents=True, exist_ok=True)
        _link(self.root / "class/pci_bus" / bus.name, bus)
        return function

    def _remove_function(self, address: str) -> None:
        (self.root / "bus/pci/devices" / address).unlink(missing_ok=True)
        shutil.rmtree(self.function(address), ignore_errors=True)


def write(folder: Path, files: Mapping[str, object]) -> None:
    """Writes each file atomically, so a reader never sees half of a value, as with the kernel's own files."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        draft = folder / f".{name}"
        draft.write_text(f"{value}\n")
        draft.replace(folder / name)


def increase(counter: Path, by: int) -> None:
    write(counter.parent, {counter.name: int(counter.read_text()) + by})


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    draft = link.parent.parent / ".link"
    draft.symlink_to(os.path.relpath(target, link.parent))
    draft.replace(link)
