"""Faults that take several lines of the kernel log to tell. Each class is given the messages in order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpugate.hardware.kernel_log import policy
from gpugate.hardware.kernel_log.policy import PCI, LinePolicy, Sighting


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.DOTALL)


_PROBE_FAILED = _pattern(rf"nvidia(?:: probe of|(?= \S+: probe with driver)) {PCI}.* failed with error")
_PROBES_FAILED = _pattern(r"NVRM: The NVIDIA probe routine failed for")
_BANNER = _pattern(r"NVRM: .*Legacy drivers")  # printed before any probe, and with no address
_PASSED_OVER = _pattern(rf"NVRM: (?:ignoring the legacy GPU|(?:Ignoring|Aborting) probe for VF) {PCI}")
_UNSUPPORTED = _pattern(r"NVRM: .*not supported by")  # printed within that card's probe

_DEVICE = _pattern(rf"(?P<driver>{policy.PCI_DRIVERS}) {PCI}[^:]*: ")
_REPORTED = _pattern(r"AER: (?:Multiple )?Uncorrect\w+ \((?:Non-)?Fatal\) error|DPC: containment event")
_REPORTED_BY_FIRMWARE = "aer_status:"
# After a fatal error, and after containment, the port resets its link and everything behind it.
_FATAL = _pattern(r"Uncorrect\w{1,4} \(Fatal\)|DPC: (?:containment event|ERR_FATAL)|Port link has been reset")
_INVOLVED = _pattern(r"severity=Uncorrect|pci_err_detected")
_NO_HANDLER = _pattern(r"can't recover \(no error_detected callback\)|device has no AER-aware driver")
_OUTCOME = _pattern(r"device recovery (?:(?P<failed>failed)|successful)")
_MOST_DEVICES = 64

# The firmware's records of this boot are numbered. Those that are left from the previous boot are not.
FIRMWARE_RECORD = _pattern(
    r"\{\d+\}\[Hardware Error\]: +(?:Error \d+, type: (?P<severity>\w+)|section_type: (?P<section>.*))"
)


class Probes:
    """A probe also fails for a card that is too old for the driver, and for a virtual function."""

    def __init__(self) -> None:
        self._passed_over = ""  # the address of the device that the driver has just turned down
        self._unsupported = False  # the same, where that line has no address
        self._itemised = False  # the lines since the last summary have told of each device

    def take(self, text: str) -> Iterator[Sighting]:
        if found := _PASSED_OVER.match(text):
            self._passed_over, self._itemised = found["pci"], True
        elif _UNSUPPORTED.match(text):
            self._unsupported = self._itemised = True
        elif _BANNER.match(text):
            self._itemised = True
        elif found := _PROBE_FAILED.match(text):
            if found["pci"] != self._passed_over and not self._unsupported:
                yield Sighting(policy.INIT_FAILED, found["pci"])
            self._unsupported, self._itemised = False, True
        elif _PROBES_FAILED.match(text):
            if not self._itemised:
                yield Sighting(policy.INIT_FAILED)
            self._unsupported = self._itemised = False


@dataclass
class _Error:
    fatal: bool = False
    involved: dict[str, str] = field(default_factory=dict)  # the driver of each address

    def verdict(self, driver: str) -> LinePolicy:
        if not self.fatal:
            return policy.PCIE_NOT_FATAL
        return policy.GPU_PCIE_FATAL if driver == "nvidia" else policy.ADAPTER_PCIE_FATAL


class PcieErrors:
    """NVIDIA's driver has no handler, so the kernel says "recovery failed" after a harmless error too."""

    def __init__(self) -> None:
        self._by_port: dict[str, _Error] = {}
        self._latest = _Error()  # a device's lines do not name its port, and follow the report at once

    def take(self, text: str) -> Iterator[Sighting]:
        if not (device := _DEVICE.match(text)):
            return
        driver, address = device["driver"].lower(), device["pci"]
        if _REPORTED.search(text) or _REPORTED_BY_FIRMWARE in text:
            self._latest = _Error()
            if driver == "pcieport" and (address in self._by_port or len(self._by_port) < _MOST_DEVICES):
                self._by_port[address] = self._latest
        error = self._by_port.get(address, self._latest)
        error.fatal |= bool(_FATAL.search(text))
        if driver != "pcieport":
            if error.fatal and _NO_HANDLER.search(text):
                yield Sighting(error.verdict(driver), address)
            elif (_NO_HANDLER.search(text) or _INVOLVED.search(text)) and len(error.involved) < _MOST_DEVICES:
                error.involved[address] = driver
        elif outcome := _OUTCOME.search(text):
            if outcome["failed"]:
                yield from (Sighting(error.verdict(owner), pci) for pci, owner in error.involved.items())
            self._by_port.pop(address, None)
            if error is self._latest:
                self._latest = _Error()


class FirmwareRecords:
    """Reads the firmware's error records (CPER), in which the severity comes before the part."""

    def __init__(self) -> None:
        self._severity = ""

    def take(self, text: str) -> Iterator[Sighting]:
        if not (found := FIRMWARE_RECORD.match(text)):
            return
        severity, self._severity = self._severity, (found["severity"] or "").lower()
        if (found["section"] or "").strip().lower() != "memory error":
            return
        if severity in ("recoverable", "fatal"):
            yield Sighting(policy.HOST_MEMORY_ERROR, evidence=f"{text} ({severity})")
        elif severity == "corrected":
            yield Sighting(policy.HOST_MEMORY_CORRECTED)
