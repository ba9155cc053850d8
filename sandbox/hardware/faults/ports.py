"""Faults of an RDMA port, and their harmless look-alikes."""

import shutil
from collections.abc import Callable

from sandbox.hardware.faults import Fault
from sandbox.hardware.machine import Machine
from sandbox.hardware.sysfs import INTERFACE_DOWN, UP, increase, write

DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}

Action = Callable[[Machine, int], None]


def _files(files: dict[str, str]) -> Action:
    return lambda machine, index: write(machine.sysfs.port(index), files)


def _drops(times: int) -> Action:
    """Returns an action that drops a link several times. Only a counter shows it, as each drop is brief."""

    def drop(machine: Machine, index: int) -> None:
        if machine.sysfs.fabric == "roce":
            increase(machine.sysfs.carrier_changes(index), 2 * times)
        else:
            increase(machine.sysfs.port(index) / "counters/link_downed", times)

    return drop


def _errors(machine: Machine, index: int) -> None:
    increase(machine.sysfs.port(index) / "counters/symbol_error", 500)


def _switch_off(machine: Machine, index: int) -> None:
    """Takes an interface down, as the CNI plugin host-device does when a pod gives it back.

    Only a RoCE port goes down with its interface.
    """
    write(machine.sysfs.interface(index), {"flags": INTERFACE_DOWN})
    if machine.sysfs.fabric == "roce":
        write(machine.sysfs.port(index), DOWN | {"phys_state": "3: Disabled"})
        increase(machine.sysfs.carrier_changes(index), 1)


def _move_interface(machine: Machine, index: int) -> None:
    """Moves an interface into a pod. The port is down until the pod brings the interface up."""
    _switch_off(machine, index)
    shutil.rmtree(machine.sysfs.interface(index))


def _move_adapter(machine: Machine, index: int) -> None:
    _move_interface(machine, index)
    if machine.sysfs.fabric == "roce":
        (machine.sysfs.infiniband / machine.sysfs.adapter_name(index)).unlink()


def _repair(machine: Machine, index: int) -> None:
    machine.sysfs.add_adapter(index)


FAULTS = [
    Fault("port-down", "an RDMA port loses its link", _files(DOWN), _files(UP)),
    Fault("port-init", "no subnet manager configures a port", _files({"state": "2: INIT"}), _files(UP)),
    Fault("port-slow", "a port runs at half its rate", _files({"rate": "200 Gb/sec (2X NDR)"}), _files(UP)),
    Fault(
        "port-vanished", "an adapter leaves the bus", lambda m, index: m.sysfs.remove_adapter(index), _repair
    ),
    Fault("flapping-port", "a port drops five times between two polls", _drops(5), _repair),
    Fault("port-errors", "a port has a burst of symbol errors", _errors, _repair),
    Fault("port-bounce", "harmless: a port drops once", _drops(1), _repair),
    Fault("interface-off", "harmless: an adapter's interface is administratively down", _switch_off, _repair),
    Fault("interface-in-pod", "harmless: a pod takes an adapter's interface", _move_interface, _repair),
    Fault(
        "adapter-in-pod", "harmless: exclusive mode moves a RoCE adapter into a pod", _move_adapter, _repair
    ),
]
