"""Finds which of a pod's GPUs are near each of its RDMA adapters, from the PCI tree in sysfs.

The distance decides the speed. Behind one PCIe switch, a GPU fills the adapter's port. Through a CPU, or
across sockets, the same healthy adapter carries a fraction of that.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpugate.hardware.rdma.reader import PCI_ADDRESS, Adapter

_NVIDIA = "0x10de"
_GPU_CLASSES = ("0x0300", "0x0302")  # with and without a display


class _Place(NamedTuple):
    """A device's position in the PCI tree."""

    bridges: frozenset[str] = frozenset()  # those between the device and its root bus
    numa_node: int | None = None


class _Nearness(NamedTuple):
    """How near an adapter is to a GPU. A greater value is nearer."""

    common_bridges: int
    same_numa_node: bool

    @property
    def level(self) -> tuple[bool, bool]:
        """Returns the nearness without the number of switches, which makes little difference to the speed."""
        return self.common_bridges > 0, self.same_numa_node


class Affinity:
    """Pairs a pod's adapters with its GPUs, which are known by their PCI addresses.

    Where sysfs does not show the GPUs, all of them are equally near.
    """

    def __init__(self, rdma_folder: Path, adapters: Sequence[Adapter], gpus: Sequence[str]) -> None:
        """`rdma_folder` is class/infiniband in sysfs. The adapters and GPUs are the pod's."""
        self._node_gpus = dict(_gpus_on_bus(rdma_folder.parent / "pci_bus"))
        self._adapters = sorted(adapters, key=lambda adapter: adapter.physical_pci)
        self._gpus = sorted(gpus)
        places = dict.fromkeys(gpus, _Place()) | self._node_gpus
        self._nearness: dict[tuple[Adapter, str], _Nearness] = {}
        for adapter in adapters:
            place = _read_place(rdma_folder / adapter.name / "device")
            self._nearness |= {(adapter, gpu): _compare(place, places[gpu]) for gpu in places}

    def is_used(self, adapter: Adapter) -> bool:
        """Says whether some GPU of the pod has no nearer adapter, so that NCCL would choose this one."""
        return any(
            self._nearness[adapter, gpu].level
            == max(self._nearness[other, gpu].level for other in self._adapters)
            for gpu in self._gpus
        )

    def gpus_for(self, adapter: Adapter) -> list[str]:
        """Returns the pod's GPUs, nearest first.

        Adapters in the same place each get a different first GPU.
        """
        nearest = self._nearest_gpus(adapter)
        equally_placed = [
            other
            for other in self._adapters
            if all(self._nearness[other, gpu] == self._nearness[adapter, gpu] for gpu in self._gpus)
        ]
        position = equally_placed.index(adapter)
        if len(equally_placed) < len(nearest) or len(equally_placed) % len(nearest) == 0:
            first = position * len(nearest) // len(equally_placed)
        else:  # a spare adapter must not shift the others
            first = position % len(nearest)
        # Where the tree is hidden, the GPUs 0 and 1, 2 and 3, and so on are the likeliest to share a switch.
        # The XOR puts the GPU `first` at the front, and its neighbour in such a pair next.
        ordered = sorted(nearest, key=lambda gpu: nearest.index(gpu) ^ first)
        others = [gpu for gpu in self._gpus if gpu not in nearest]
        return ordered + sorted(others, key=lambda gpu: self._nearness[adapter, gpu], reverse=True)

    def is_near(self, adapter: Adapter, gpu_count: int = 1) -> bool:
        """Says whether the first GPUs of `gpus_for` are known to be the node's nearest to the adapter.

        "First" means the first `gpu_count`. Only if they are the nearest can the adapter's speed be compared
        with its speed in a pod that has other GPUs.
        """
        if any(gpu not in self._node_gpus for gpu in self._gpus):
            return False
        of_node = sorted((self._nearness[adapter, gpu].level for gpu in self._node_gpus), reverse=True)
        of_pod = [self._nearness[adapter, gpu].level for gpu in self.gpus_for(adapter)]
        shares_switch, _ = of_node[0]
        tree_is_hidden = not shares_switch and of_node[0] == of_node[-1]
        return of_pod == of_node if tree_is_hidden else of_pod[:gpu_count] == of_node[:gpu_count]

    def _nearest_gpus(self, adapter: Adapter) -> list[str]:
        best = max(self._nearness[adapter, gpu] for gpu in self._gpus)
        return [gpu for gpu in self._gpus if self._nearness[adapter, gpu] == best]


def _gpus_on_bus(buses: Path) -> Iterator[tuple[str, _Place]]:
    """Yields the address and place of each of the node's GPUs. NCCL too finds them through class/pci_bus."""
    for bus in buses.glob("*"):
        for device in bus.resolve().parent.parent.glob(f"{bus.name}:*"):
            if _read(device / "vendor") == _NVIDIA and _read(device / "class").startswith(_GPU_CLASSES):
                yield device.name, _read_place(device)


def _read_place(device: Path) -> _Place:
    bridges = frozenset(filter(PCI_ADDRESS.fullmatch, device.resolve().parent.parts))
    numa_node = _read(device / "numa_node")
    return _Place(bridges, int(numa_node) if numa_node.isdecimal() else None)


def _compare(one: _Place, other: _Place) -> _Nearness:
    same_numa_node = one.numa_node is not None and one.numa_node == other.numa_node
    return _Nearness(len(one.bridges & other.bridges), same_numa_node)


def _read(path: Path) -> str:
    with suppress(OSError, ValueError):
        return path.read_text().strip()
    return ""
