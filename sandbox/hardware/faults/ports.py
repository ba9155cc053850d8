"""Faults of an RDMA port, and their harmless look-alikes."""

from collections.abc import Callable

from sandbox.hardware.faults import Fault
from sandbox.hardware.machine import Machine
from sandbox.hardware.sysfs import UP, increase, write

DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}

Action = Callable[[Machine, int], None]


def _files(files: dict[str, str]) -> Action:
    return lambda machine, index: write(machine.sysfs.port(index), files)


def _drops(times: int) -> Action:
    """Each is over before anyone looks, so only a counter tells."""

    def drop(machine: Machine, index: int) -> None:
        if machine.sysfs.fabric == "roce":
            increase(machine.sysfs.carrier_changes(index), 2 * times)
        else:
            increase(machine.sysfs.port(index) / "counters/link_downed", times)

    return drop


def _errors(machine: Machine, index: int) -> None:
    increase(machine.sysfs.port(index) / "counters/symbol_error", 500)


def _mend(machine: Machine, index: int) -> None:
    machine.sysfs.add_adapter(index)


FAULTS = [
    Fault("port-down", "an RDMA port loses its link", _files(DOWN), _files(UP)),
    Fault("port-init", "no subnet manager configures a port", _files({"state": "2: INIT"}), _files(UP)),
    Fault("port-slow", "a port runs at half its rate", _files({"rate": "200 Gb/sec (2X NDR)"}), _files(UP)),
    Fault(
        "port-vanished", "an adapter leaves the bus", lambda m, index: m.sysfs.remove_adapter(index), _mend
    ),
    Fault("flapping-port", "a port drops five times between two polls", _drops(5), _mend),
    Fault("port-errors", "a port has a burst of symbol errors", _errors, _mend),
    Fault("port-bounce", "harmless: a port drops once", _drops(1), _mend),
]
