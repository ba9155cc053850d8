"""Recognises faults that the kernel logs in several lines.

`LogJudge` feeds each class the messages in order.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpugate.hardware.kernel_log import policy
from gpugate.hardware.kernel_log.policy import PCI, LineMatch, LinePolicy


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.DOTALL)


_PROBE_FAILED = _pattern(rf"nvidia(?:: probe of|(?= \S+: probe with driver)) {PCI}.* failed with error")
_PROBES_FAILED = _pattern(r"NVRM: The NVIDIA probe routine failed for")
_BANNER = _pattern(r"NVRM: .*Legacy drivers")  # printed before any probe, and with no address
_SKIPPED = _pattern(rf"NVRM: (?:ignoring the legacy GPU|(?:Ignoring|Aborting) probe for VF) {PCI}")
_UNSUPPORTED = _pattern(r"NVRM: .*not supported by")  # printed within that card's probe

_DEVICE = _pattern(rf"(?P<driver>{policy.PCI_DRIVERS}) {PCI}[^:]*: ")
_REPORTED = _pattern(r"AER: (?:Multiple )?Uncorrect\w+ \((?:Non-)?Fatal\) error|DPC: containment event")
_REPORTED_BY_FIRMWARE = "aer_status:"
# After a fatal error, and after containment, the port resets its link and everything behind it.
_FATAL = _pattern(r"Uncorrect\w{1,4} \(Fatal\)|DPC: (?:containment event|ERR_FATAL)|Port link has been reset")
_INVOLVED = _pattern(r"severity=Uncorrect|pci_err_detected")
_NO_HANDLER = _pattern(r"can't recover \(no error_detected callback\)|device has no AER-aware driver")
_OUTCOME = _pattern(r"device recovery (?:(?P<failed>failed)|successful)")
_MAX_DEVICES = 64

# The firmware's records of this boot are numbered. Those that are left from the previous boot are not.
FIRMWARE_RECORD = _pattern(
    r"\{\d+\}\[Hardware Error\]: +(?:Error \d+, type: (?P<severity>\w+)|section_type: (?P<section>.*))"
)


class Probes:
    """Finds GPUs that the driver failed to probe.

    A probe also fails for a card that is too old for the driver, and for a virtual function. Those are no
    faults, and the driver says so in the lines before.
    """

    def __init__(self) -> None:
        self._skipped_address = ""  # the address of the device that the driver has just turned down
        self._unsupported = False  # the driver has just turned down a device, in a line with no address
        self._itemised = False  # lines about single devices have come since the last summary line

    def feed(self, text: str) -> Iterator[LineMatch]:
        if found := _SKIPPED.match(text):
            self._skipped_address, self._itemised = found["pci"], True
        elif _UNSUPPORTED.match(text):
            self._unsupported = self._itemised = True
        elif _BANNER.match(text):
            self._itemised = True
        elif found := _PROBE_FAILED.match(text):
            if found["pci"] != self._skipped_address and not self._unsupported:
                yield LineMatch(policy.INIT_FAILED, found["pci"])
            self._unsupported, self._itemised = False, True
        elif _PROBES_FAILED.match(text):
            if not self._itemised:
                yield LineMatch(policy.INIT_FAILED)
            self._unsupported = self._itemised = False


@dataclass
class _PcieError:
    """One uncorrected PCIe error, while the kernel is still logging its recovery."""

    fatal: bool = False
    involved: dict[str, str] = field(default_factory=dict)  # the driver of each address

    def policy_for(self, driver: str) -> LinePolicy:
        if not self.fatal:
            return policy.PCIE_NOT_FATAL
        return policy.GPU_PCIE_FATAL if driver == "nvidia" else policy.ADAPTER_PCIE_FATAL


class PcieErrors:
    """Finds fatal PCIe errors from which a GPU or an adapter did not recover.

    NVIDIA's driver has no error handler, so the kernel says "recovery failed" after a harmless error too. So
    the severity in an earlier line decides whether there is a fault.
    """

    def __init__(self) -> None:
        self._by_port: dict[str, _PcieError] = {}
        # The error reported last. A device's lines do not name its port, but they follow the port's report at
        # once.
        self._latest = _PcieError()

    def feed(self, text: str) -> Iterator[LineMatch]:
        device = _DEVICE.match(text)
        if not device:
            return
        driver, address = device["driver"].lower(), device["pci"]
        if _REPORTED.search(text) or _REPORTED_BY_FIRMWARE in text:
            self._latest = _PcieError()
            if driver == "pcieport" and (address in self._by_port or len(self._by_port) < _MAX_DEVICES):
                self._by_port[address] = self._latest
        error = self._by_port.get(address, self._latest)
        if _FATAL.search(text):
            error.fatal = True
        if driver == "pcieport":
            yield from self._port_line(text, address, error)
        else:
            yield from self._device_line(text, driver, address, error)

    def _device_line(self, text: str, driver: str, address: str, error: _PcieError) -> Iterator[LineMatch]:
        """Reports a device that cannot recover from a fatal error, or notes that it is involved."""
        has_no_handler = _NO_HANDLER.search(text)
        if error.fatal and has_no_handler:
            yield LineMatch(error.policy_for(driver), address)
        elif (has_no_handler or _INVOLVED.search(text)) and len(error.involved) < _MAX_DEVICES:
            error.involved[address] = driver

    def _port_line(self, text: str, port: str, error: _PcieError) -> Iterator[LineMatch]:
        """Ends the error if the port logs how the recovery went, and reports the devices if it failed."""
        outcome = _OUTCOME.search(text)
        if not outcome:
            return
        if outcome["failed"]:
            for address, driver in error.involved.items():
                yield LineMatch(error.policy_for(driver), address)
        self._by_port.pop(port, None)
        if error is self._latest:
            self._latest = _PcieError()


class FirmwareRecords:
    """Finds host memory errors in the firmware's error records (CPER), where the severity comes first."""

    def __init__(self) -> None:
        self._severity = ""

    def feed(self, text: str) -> Iterator[LineMatch]:
        if not (found := FIRMWARE_RECORD.match(text)):
            return
        severity, self._severity = self._severity, (found["severity"] or "").lower()
        if (found["section"] or "").strip().lower() != "memory error":
            return
        if severity in ("recoverable", "fatal"):
            yield LineMatch(policy.HOST_MEMORY_ERROR, evidence=f"{text} ({severity})")
        elif severity == "corrected":
            yield LineMatch(policy.HOST_MEMORY_CORRECTED)
