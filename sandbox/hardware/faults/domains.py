"""What the nodes of an NVLink domain see, as on a GB200 rack. Each fault is one node's part of it."""

from sandbox.hardware.faults import Fault
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.hardware.machine import Machine

_WORDS = "0x00000000 0x00000000 0x00000000 0x00000000"
_DEAD_LINK = 1
_LINKS_OF_A_SWITCH_TRAY = (4, 5)  # each of the nine trays has two of a GPU's 18 links
_DEGRADED = 0x1A9  # the health mask, with "bandwidth is degraded"
_RISING_LINK = 7


def _link_down_line(gpu: int, link: int) -> str:
    return xid_line(
        gpu, 149, f"NETIR_LINK_DOWN  Fatal   XC0 i0 Link {link:02} (0x021425c6 0x00000000 {_WORDS})"
    )


def _gpus(machine: Machine) -> range:
    return range(len(machine.uuids()))


def _kill_link(machine: Machine, gpu: int) -> None:
    machine.set({f"gpu.{gpu}.link.{_DEAD_LINK}.state": 0}, until="reset")
    machine.log(_link_down_line(gpu, _DEAD_LINK))


def _restore_link(machine: Machine, gpu: int) -> None:
    machine.set({f"gpu.{gpu}.link.{_DEAD_LINK}.state": None})


def _echo(machine: Machine, gpu: int) -> None:
    error = f"pid=4242, name=train, RLW_SRC_TRACK Nonfatal XC1 i0 Link 03 (0x040868e2 0x00000008 {_WORDS})"
    teardown = "pid=4242, name=train, Ch 00000008 caused by previous Xid 145"
    machine.log(xid_line(gpu, 145, error), xid_line(gpu, 45, teardown))


def _lose_switch(machine: Machine, index: int) -> None:
    """Takes down every GPU's links to one switch tray.

    No capture of this fault is known. It follows from the wiring, and from what one dead link logs.
    """
    machine.set({f"gpu.link.{link}.state": 0 for link in _LINKS_OF_A_SWITCH_TRAY})
    machine.set({f"gpu.{gpu}.fabric_health": _DEGRADED for gpu in _gpus(machine)})
    machine.log(*(_link_down_line(gpu, link) for gpu in _gpus(machine) for link in _LINKS_OF_A_SWITCH_TRAY))


def _restore_switch(machine: Machine, index: int) -> None:
    machine.set({f"gpu.link.{link}.state": None for link in _LINKS_OF_A_SWITCH_TRAY})
    machine.set({f"gpu.{gpu}.fabric_health": None for gpu in _gpus(machine)})


def _recover_link(machine: Machine, gpu: int) -> None:
    key = f"gpu.{gpu}.link.{_RISING_LINK}.successful_recoveries"
    machine.set({key: int(machine.state().get(key, 0)) + 1})


def _nothing(machine: Machine, index: int) -> None:
    """Clears nothing, because neither a line of the log nor a count can be taken back."""


FAULTS = [
    Fault("nvlink-dead", "an NVLink 5 dies with Xid 149, until a reset", _kill_link, _restore_link),
    Fault("nvlink-echo", "harmless: a GPU logs Xid 145, as when a peer's link has died", _echo, _nothing),
    Fault(
        "nvswitch-lost",
        "every GPU loses its links to one of the rack's switch trays; no repair of the node cures it",
        _lose_switch,
        _restore_switch,
    ),
    Fault("nvlink-recovery", "harmless once: an NVLink 5 recovers from an error", _recover_link, _nothing),
]
