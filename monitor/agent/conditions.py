"""Works out a node condition's status, reason and message from the faults and the state of the watches.

A watch judges one aspect of the hardware. Each watch is responsible for one or more conditions.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpugate.api.findings import Finding, Remedy
from gpugate.api.names import NOTHING_TO_WATCH, Condition
from gpugate.util.text import printable

NOT_YET = "NotYet"  # the code of a watch that has not finished its first reading
_MAX_SHOWN = 3  # how many findings a condition's message lists


@dataclass(frozen=True)
class ConditionValue:
    """The fields of a NodeCondition, without its type and its timestamps."""

    status: str
    reason: str
    message: str


@dataclass(frozen=True)
class WatchStatus:
    """What one watch could not judge in its latest reading, with three attributes of that `Watch`."""

    conditions: Collection[Condition]
    standby: bool  # the watch stands in for the other watches of its conditions while they are unavailable
    inconclusive: Sequence[Finding] | None  # None until the first reading
    optional: bool = False  # if the watch has nothing to watch, the other watches decide

    @property
    def can_be_ignored(self) -> bool:
        """Says whether the watch is optional and has no problem other than finding nothing to watch."""
        return self.optional and all(finding.code == NOTHING_TO_WATCH for finding in self.inconclusive or ())


def describe(finding: Finding) -> str:
    """Formats a finding as "part (address, serial): message [evidence]; remedy: reset"."""
    part = finding.part
    identifiers = (part.pci, part.serial and f"serial {part.serial}")
    details = [text for text in identifiers if text and text != str(part)]
    name = f"{part} ({', '.join(details)})" if details else str(part)
    evidence = f" [{finding.evidence}]" if finding.evidence else ""
    remedy = "" if finding.remedy is Remedy.NONE else f"; remedy: {finding.remedy}"
    return ("" if name == "node" else f"{name}: ") + finding.message + evidence + remedy


def condition_value(faults: Sequence[Finding], watches: Sequence[WatchStatus]) -> ConditionValue | None:
    """Returns the value of one condition, given its faults and the watches that are responsible for it.

    The status is True if there is a fault, Unknown if a watch could not judge something, and otherwise False.
    The result is None while a watch has not finished its first reading.
    """
    if faults:
        return ConditionValue("True", faults[0].code, _summary(faults))
    inconclusive: list[Finding] = []
    for watch in watches:
        if watch.standby:
            continue
        if watch.inconclusive is None:
            return None
        if not watch.can_be_ignored:
            inconclusive += watch.inconclusive
    if any(watch.standby and watch.inconclusive == [] for watch in watches):
        # A working standby makes up for a watch that is unavailable, so drop the findings that only say
        # "unavailable". Such findings name no condition. Keep the findings about something that a watch has
        # read and could not judge.
        inconclusive = [finding for finding in inconclusive if finding.condition]
    if inconclusive:
        return ConditionValue("Unknown", inconclusive[0].code, _summary(inconclusive))
    return ConditionValue("False", "Healthy", "checked, and no fault was found")


def _summary(findings: Sequence[Finding]) -> str:
    texts = list(dict.fromkeys(printable(describe(finding), 500) for finding in findings))
    rest = [f"and {len(texts) - _MAX_SHOWN} more"] if len(texts) > _MAX_SHOWN else []
    return " | ".join(texts[:_MAX_SHOWN] + rest)
