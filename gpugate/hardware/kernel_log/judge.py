"""Turns kernel messages into findings about GPUs, NVSwitches, adapters and the host's memory.

A judge can also yield a `Cure`, which is evidence that an earlier fault has ended.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from gpugate.api.findings import Finding, Part, Remedy, Verdict
from gpugate.api.names import Condition
from gpugate.config.agent import Action, KernelLogSettings
from gpugate.hardware.cures import Cure
from gpugate.hardware.kernel_log import policy
from gpugate.hardware.kernel_log.policy import PCI, LineMatch
from gpugate.hardware.kernel_log.sequences import FirmwareRecords, PcieErrors, Probes
from gpugate.hardware.kernel_log.traces import StackTraces
from gpugate.hardware.nvml.judges import RECOVERY_ACTIONS
from gpugate.hardware.privacy import is_driver_message, without_process_names
from gpugate.util.text import printable

_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{PCI}[^)]*\): (?P<xid>\d{{1,5}})\b", re.IGNORECASE)
_SXID = re.compile(
    rf"nvidia-nvswitch\d*: SXid \(PCI:{PCI}\): (?P<sxid>\d{{1,6}}), *(?P<word>[\w-]+)", re.IGNORECASE
)
_FALLEN = re.compile(
    rf"NVRM: (?:GPU (?:at )?|The NVIDIA GPU )(?:PCI:)?{PCI}.*fallen off the bus", re.IGNORECASE | re.DOTALL
)
_FALLEN_START = re.compile(rf"NVRM: The NVIDIA GPU {PCI}", re.IGNORECASE)
_FALLEN_END = re.compile(r"NVRM: (?:GPU has )?fallen off the bus", re.IGNORECASE)
_UUID = re.compile(rf"NVRM: GPU at (?:PCI:)?{PCI}: (?P<uuid>GPU-[0-9a-f-]{{36}})", re.IGNORECASE)
_SERIAL = re.compile(r"NVRM: GPU Board Serial Number: (\w{1,30})", re.IGNORECASE)
# An Xid's line quotes a process name, which a user chooses. The next three patterns are longer than such a
# name can be, so no name can imitate them.
_FATAL = re.compile(r" Fatal +XC[01] +i\d+ +Link ", re.IGNORECASE)
_RECOVERY = re.compile(r"recovery action changed from 0x([0-9a-f]+) .{0,200}?to 0x([0-9a-f]+)", re.IGNORECASE)
_CAUSE = re.compile(r" caused by previous Xid (\d{1,5})\b", re.IGNORECASE)
_ALWAYS_FATAL = frozenset(policy.numbers(policy.ALWAYS_FATAL_SXIDS))
_MAX_GPUS = 64
_MAX_SEEN_XIDS = 4096


def pci_address(text: str) -> str:
    """Normalises a PCI address to the form that sysfs uses. Xid lines leave out the function number."""
    domain, bus, rest = text.lower().split(":")
    return f"{int(domain, 16):04x}:{bus}:{rest if '.' in rest else rest + '.0'}"


class LogJudge:
    """Judges one log's messages. Give them in order, as some only make sense after an earlier one."""

    def __init__(self, settings: KernelLogSettings, seen_xids: Iterable[tuple[str | None, str]] = ()) -> None:
        """`seen_xids` has the address and the code of each Xid that was judged before these messages."""
        self._settings = settings
        self._overrides = {str(code): action for code, action in settings.builtin.items()}
        self._seen_xids = set(seen_xids)
        self._rules = [(rule, re.compile(rule.pattern)) for rule in settings.rules]
        self._gpus: dict[str, Part] = {}
        self._last_named = ""  # the address of the GPU that a following line without one refers to
        self._probes, self._pcie_errors = Probes(), PcieErrors()
        self._traces, self._firmware_records = StackTraces(), FirmwareRecords()

    def judge(self, text: str, uptime: float | None = None) -> Iterator[Finding | Cure]:
        """Yields what one message shows. `uptime` is its time since the boot, where that is known."""
        for rule, pattern in self._rules:
            if found := pattern.search(text):
                message = rule.message or f"the kernel log matches the rule {rule.name}"
                # A site's rule can match any message, and only a driver's is known to name no tenant.
                evidence = text if is_driver_message(text) else ""
                yield _finding(
                    rule.name, rule.condition, message, rule.remedy, self._part_in(found), evidence
                )
        if policy.ABOUT_A_PROGRAM.match(text):
            return
        if found := _XID.match(text):
            yield from self._judge_xid(int(found["xid"]), self._part_in(found), text)
        elif found := _SXID.match(text):
            yield from self._judge_sxid(found, text)
        elif found := _FALLEN.match(text):
            yield from self._judge_xid(policy.FALLEN_OFF_BUS, self._part_in(found), text)
        elif _FALLEN_END.match(text):
            yield from self._judge_xid(policy.FALLEN_OFF_BUS, self._part_at(self._last_named), text)
        else:
            yield from self._judge_other(text, uptime)

    def _judge_xid(self, xid: int, part: Part, text: str) -> Iterator[Finding | Cure]:
        """Judges an Xid. If it names an earlier Xid as its cause, and that line is missing, judges both."""
        yield from judge_xid(xid, part, text, self._settings.xids)
        if len(self._seen_xids) < _MAX_SEEN_XIDS:
            self._seen_xids.add((part.pci, f"Xid{xid}"))
        # The driver logs an Xid for each channel that it tears down, which can push the cause out of the log.
        cause = _CAUSE.search(text)
        if cause and (part.pci, f"Xid{int(cause[1])}") not in self._seen_xids:
            yield from self._judge_unlogged_cause(int(cause[1]), part, text)

    def _judge_unlogged_cause(self, xid: int, part: Part, text: str) -> Iterator[Finding]:
        known, override = policy.XIDS.get(xid), self._settings.xids.get(xid)
        if known is policy.NVLINK5 and override is None:
            yield self._finding_of(LineMatch(policy.EARLIER_NVLINK_XID, part.pci or ""), text)
        elif _overridden(known.remedy if known else None, override) not in (None, Remedy.WAIT):
            yield self._finding_of(LineMatch(policy.EARLIER_FATAL_XID, part.pci or ""), text)

    def _judge_sxid(self, found: re.Match[str], text: str) -> Iterator[Finding]:
        """Judges an SXid, which is an error of an NVSwitch."""
        sxid, word = int(found["sxid"]), found["word"].lower()
        if word in ("severity", "data") and sxid not in _ALWAYS_FATAL:  # more about the same event
            return
        default = policy.SXID_REMEDY if word == "fatal" or sxid in _ALWAYS_FATAL else None
        remedy = _overridden(default, self._settings.sxids.get(sxid))
        code, kind = ("FatalSxid", "a fatal") if remedy else ("Sxid", "a non-fatal")
        message = f"SXid {sxid}: {kind} NVSwitch error"
        yield _finding(code, Condition.LINK, message, remedy, self._part_in(found), text)

    def _judge_other(self, text: str, uptime: float | None) -> Iterator[Finding | Cure]:
        """Judges a message that is no Xid or SXid, by `LINE_POLICIES` and the matchers of several lines."""
        line_matches = [*self._traces.feed(text, uptime), *self._firmware_records.feed(text)]
        if policy.KNOWN_PREFIX.match(text):
            self._remember_gpu(text)
            line_matches += [*self._probes.feed(text), *self._pcie_errors.feed(text)]
            if back := policy.ADAPTER_FIRMWARE_BACK.match(text):
                yield Cure(pci_address(back["pci"]), policy.ADAPTER_FIRMWARE_FAILED.code)
        for line in policy.LINE_POLICIES:
            if line.pattern and (found := line.pattern.match(text)):
                line_matches.append(LineMatch(line, found.groupdict().get("pci") or ""))
        for line_match in line_matches:
            yield self._finding_of(line_match, text)

    def _finding_of(self, line_match: LineMatch, text: str) -> Finding:
        line, address, evidence = line_match
        override, part = self._overrides.get(line.code), self._part_at(address and pci_address(address))
        remedy = _overridden(line.remedy, override)
        finding = _finding(line.code, line.condition, line.meaning, remedy, part, evidence or text)
        if line.inconclusive and override is None:
            return finding.model_copy(update={"verdict": Verdict.INCONCLUSIVE})
        return finding

    def _remember_gpu(self, text: str) -> None:
        """Keeps the address, UUID or serial number that a line gives, for the findings in later lines."""
        if found := _FALLEN_START.match(text):
            self._last_named = pci_address(found["pci"])
        elif (found := _UUID.match(text)) and len(self._gpus) < _MAX_GPUS:
            self._last_named = pci = pci_address(found["pci"])
            self._gpus[pci] = Part(pci=pci, uuid=found["uuid"])
        elif (found := _SERIAL.match(text)) and (gpu := self._gpus.get(self._last_named)):
            self._gpus[self._last_named] = gpu.model_copy(update={"serial": found[1]})

    def _part_in(self, found: re.Match[str]) -> Part:
        address = found.groupdict().get("pci") or ""
        return self._part_at(pci_address(address) if re.fullmatch(PCI, address, re.IGNORECASE) else "")

    def _part_at(self, pci: str) -> Part:
        return self._gpus.get(pci) or Part(pci=pci or None)


def judge_reported_xid(xid: int, part: Part, text: str, overrides: Mapping[int, Action]) -> Finding:
    """Judges an Xid that DCGM reports by gpugate's own policy, and not by DCGM's verdict.

    DCGM fails a GPU for Xids that a site ignores, and only warns of some that are faults.
    """
    return next(outcome for outcome in judge_xid(xid, part, text, overrides) if isinstance(outcome, Finding))


def judge_xid(xid: int, part: Part, text: str, overrides: Mapping[int, Action]) -> Iterator[Finding | Cure]:
    """Yields the finding for an Xid, and cures if the Xid says that the GPU has recovered.

    `text` is the whole line, which tells the severity of some Xids. `overrides` are the site's own actions.
    """
    known, override = policy.XIDS.get(xid), overrides.get(xid)
    meaning, remedy = (known.meaning, known.remedy) if known else ("gpugate does not know this code", None)
    code = f"Xid{xid}" if known or override else "UnknownXid"
    if known is policy.NVLINK5 and not _FATAL.search(text):
        meaning, remedy = "an NVLink error that is not marked fatal", None
    if xid == policy.RECOVERY_ACTION and (change := _RECOVERY.search(text)):
        before, after = int(change[1], 16), int(change[2], 16)
        if after in RECOVERY_ACTIONS:
            wanted, remedy = RECOVERY_ACTIONS[after]
            meaning = f"the driver asks for {wanted}"
        elif not after:
            meaning, override = "the driver no longer asks for a recovery", None
            yield from recovered(part.pci or "", before)
    yield _finding(code, Condition.XID, f"Xid {xid}: {meaning}", _overridden(remedy, override), part, text)


def recovered(pci: str, action: int) -> Iterator[Cure]:
    """Yields the cures for a GPU for which the driver has stopped asking for the recovery `action`.

    The driver withdraws its request for a reset only when the GPU has been reset.
    """
    was_reset = action in RECOVERY_ACTIONS and RECOVERY_ACTIONS[action][1] is Remedy.RESET
    yield Cure(pci, f"Xid{policy.RECOVERY_ACTION}", Remedy.RESET if was_reset else None)
    if was_reset:
        yield Cure(pci, policy.EARLIER_FATAL_XID.code)
        # A "reset required" line names no GPU. If it was about another GPU, it is logged again at once.
        yield Cure(None, policy.RESET_REQUIRED)


def _overridden(remedy: Remedy | None, action: Action | None) -> Remedy | None:
    """Returns the remedy after the site's override, if there is one. None means that it is no fault."""
    if action is None:
        return remedy
    return None if action == "ignore" else Remedy(action)


def _finding(
    code: str, condition: Condition, message: str, remedy: Remedy | None, part: Part, text: str
) -> Finding:
    return Finding(
        code=code,
        verdict=Verdict.HEALTHY if remedy is None else Verdict.UNHEALTHY,
        message=message,
        condition=condition,
        remedy=remedy or Remedy.NONE,
        part=part,
        evidence=printable(without_process_names(text), 300),
    )
