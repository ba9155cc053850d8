"""Reads the RDMA ports in /sys/class/infiniband, or in a copy of it.

Each read queries the driver, and can fail.
"""

import errno
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from gpugate.util.text import decode

DOWN, INIT, ARMED, ACTIVE, ACTIVE_DEFER = 1, 2, 3, 4, 5  # InfiniBand's port states
CARRIER_CHANGES = "carrier_changes"

_IFF_UP = 1
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_LAYERS = {"infiniband": "InfiniBand", "ethernet": "Ethernet"}
_STATES = {"DOWN": DOWN, "INIT": INIT, "ARMED": ARMED, "ACTIVE": ACTIVE, "ACTIVE_DEFER": ACTIVE_DEFER}
SWITCH_MANAGEMENT = b"SMDL=SW_MNG"  # in the product data of the adapter that manages the NVSwitches


@dataclass(frozen=True, slots=True)
class Adapter:
    """The properties of an RDMA device that do not change while it exists."""

    name: str
    pci: str = ""
    model: str = ""
    board: str = ""
    driver: str = ""
    numa_node: int | None = None
    interfaces: tuple[str, ...] = ()
    virtual: bool = False  # an SR-IOV virtual function, seen from its host
    manages_switches: bool = False  # marked as the NVSwitches' management adapter
    parent: str = ""  # for a virtual function, the PCI address of its physical function

    @property
    def physical_pci(self) -> str:
        return self.parent or self.pci


@dataclass(slots=True)
class Port:
    """One port of an adapter at one moment."""

    adapter: Adapter
    number: int
    state: int | None  # None if it cannot be read
    physical: str = ""  # such as LinkUp or Polling
    link_layer: str = ""  # InfiniBand, Ethernet, EFA or Unknown
    rate_gbps: float = 0  # 0 unless active: a port that is down shows a meaningless rate
    counters: dict[str, int] = field(default_factory=dict)
    parked: bool = False  # down only because its RoCE interface is switched off, or is in a pod

    @property
    def key(self) -> str:
        """Identifies the port by its PCI address if possible, since device names can change in a reboot."""
        return f"{self.adapter.pci or self.adapter.name}/{self.number}"

    @property
    def interface(self) -> str:
        interfaces = self.adapter.interfaces
        return interfaces[min(self.number, len(interfaces)) - 1] if interfaces else ""

    @property
    def active(self) -> bool:
        return self.state in (ACTIVE, ACTIVE_DEFER)


def read_ports(folder: Path) -> list[Port]:
    """Returns every port, without counters. A folder that does not exist has no ports."""
    return Reader(folder).ports()


def physical_ports(ports: Iterable[Port]) -> list[Port]:
    """Keeps one port for each cable. Each virtual function shows the full rate of its shared port."""
    by_cable: dict[tuple[str, int], Port] = {}
    for port in ports:
        by_cable.setdefault((port.adapter.physical_pci or port.adapter.name, port.number), port)
    return list(by_cable.values())


class Reader:
    """Reads the ports repeatedly. It caches the adapters, and remembers which counters must not be read."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._adapters: dict[tuple[str, str], Adapter] = {}
        self._counters: dict[tuple[Adapter, int], dict[str, str]] = {}

    def ports(self) -> list[Port]:
        known, self._adapters = self._adapters, {}
        ports = []
        for name in sorted(_entries(self._folder), key=_natural_order):
            numbers = sorted(int(n) for n in _entries(f"{self._folder}/{name}/ports") if n.isdecimal())
            identity = (name, _link_target(f"{self._folder}/{name}"))
            adapter = known.get(identity)
            # Network interfaces appear, and are renamed, a little after their adapter.
            if adapter is None or adapter.interfaces != _interfaces(f"{self._folder}/{name}"):
                adapter = _adapter(f"{self._folder}/{name}", name)
            self._adapters[identity] = adapter
            ports += [self._port(adapter, number) for number in numbers]
        present = set(self._adapters.values())
        self._counters = {key: paths for key, paths in self._counters.items() if key[0] in present}
        return ports

    def read_counters(self, port: Port, names: Iterable[str]) -> None:
        """Fills in the named counters that can be read, and for a RoCE port also its carrier changes."""
        if (paths := self._counters.get((port.adapter, port.number))) is None:
            paths = self._counters[port.adapter, port.number] = self._find_counters(port, names)
        for name, path in list(paths.items()):
            try:
                port.counters[name] = int(_read(path))
            except ValueError:  # "N/A (no PMA)"
                continue
            except OSError as error:
                # Stop reading a counter that the firmware denies to this PCI function. Each such read logs an
                # error, which would flood the kernel log.
                if error.errno in (errno.EINVAL, errno.EOPNOTSUPP, errno.EACCES):
                    del paths[name]

    def _find_counters(self, port: Port, names: Iterable[str]) -> dict[str, str]:
        device = Path(self._folder, port.adapter.name)
        own = device / f"ports/{port.number}"
        folders = (device / "hw_counters", own / "hw_counters", own / "counters")
        paths = {name: str(folder / name) for name in names for folder in folders if (folder / name).exists()}
        if port.link_layer == "Ethernet" and (interface := port.interface):
            paths[CARRIER_CHANGES] = f"{device}/device/net/{interface}/{CARRIER_CHANGES}"
        return paths

    def _port(self, adapter: Adapter, number: int) -> Port:
        folder = f"{self._folder}/{adapter.name}/ports/{number}"
        layer = _LAYERS.get(_text(f"{folder}/link_layer").lower(), "Unknown")
        efa = adapter.driver == "efa" or (layer == "Unknown" and adapter.name.startswith(("efa", "rdmap")))
        port = Port(adapter, number, _state(_text(f"{folder}/state")), link_layer="EFA" if efa else layer)
        if not port.active:
            port.physical = _text(f"{folder}/phys_state").rpartition(":")[2].strip()
            port.parked = layer == "Ethernet" and port.state is not None and self._is_parked(port)
        elif rate := re.match(r"[0-9]{1,6}(\.[0-9]+)?", _text(f"{folder}/rate")):
            port.rate_gbps = float(rate[0])
        return port

    def _is_parked(self, port: Port) -> bool:
        """Says whether a RoCE port is down only because its interface is switched off or in a pod.

        `phys_state` cannot tell, because it also says Disabled when the cable has no carrier.
        """
        if not port.interface:
            return bool(port.adapter.pci)  # a copy of the folder may simply lack the PCI function
        flags = _text(f"{self._folder}/{port.adapter.name}/device/net/{port.interface}/flags")
        return bool(re.fullmatch(r"0x[0-9a-fA-F]{1,8}", flags)) and not int(flags, 16) & _IFF_UP


def _adapter(folder: str, name: str) -> Adapter:
    address = Path(f"{folder}/device").resolve().name
    parent = _link_target(f"{folder}/device/physfn").rpartition("/")[2]
    numa_node = _text(f"{folder}/device/numa_node")
    try:
        product_data = _read(f"{folder}/device/vpd")
    except OSError:
        product_data = b""
    return Adapter(
        name=name,
        pci=address if PCI_ADDRESS.fullmatch(address) else "",
        model=_text(f"{folder}/hca_type"),
        board=_text(f"{folder}/board_id"),
        driver=_link_target(f"{folder}/device/driver").rpartition("/")[2],
        numa_node=int(numa_node) if numa_node.isdecimal() else None,
        interfaces=_interfaces(folder),
        virtual=os.path.lexists(f"{folder}/device/physfn"),
        manages_switches=SWITCH_MANAGEMENT in product_data,
        parent=parent if PCI_ADDRESS.fullmatch(parent) else "",
    )


def _interfaces(folder: str) -> tuple[str, ...]:
    return tuple(sorted(_entries(f"{folder}/device/net"), key=_natural_order))


def _state(text: str) -> int | None:
    """Parses a state such as "4: ACTIVE". Returns None if the text is no state."""
    number, _, name = text.partition(":")
    return int(number) if number.isdecimal() and len(number) < 3 else _STATES.get((name or number).upper())


def _natural_order(name: str) -> tuple[int, str]:
    """Sorts mlx5_2 before mlx5_10."""
    return len(name), name


# These take strings, because pathlib would double the cost of a poll.
def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)


def _text(path: str) -> str:
    try:
        return decode(_read(path)).strip()
    except OSError:
        return ""


def _entries(path: str) -> list[str]:
    try:
        return os.listdir(path)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def _link_target(path: str) -> str:
    try:
        return os.readlink(path)  # noqa: PTH115
    except OSError:
        return ""
