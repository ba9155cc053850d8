"""Findings: what the agent's watches, the checks and `gpugate explain` conclude about hardware.

A watch is the part of the agent that judges one aspect of the hardware, such as memory.
"""

from collections.abc import Iterable
from enum import StrEnum

from gpugate.api.names import Condition
from gpugate.api.record import Record
from gpugate.util.text import printable


class Verdict(StrEnum):
    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    INCONCLUSIVE = "inconclusive"


class Remedy(StrEnum):
    """The action that fixes a fault, mildest first. `wait` marks a transient fault."""

    NONE = "none"
    WAIT = "wait"
    RESET = "reset"
    REBOOT = "reboot"
    POWER_CYCLE = "powerCycle"
    REPLACE = "replace"

    @property
    def rank(self) -> int:
        return list(Remedy).index(self)

    @property
    def noun(self) -> str:
        """The remedy's name in a sentence."""
        return {Remedy.POWER_CYCLE: "power cycle", Remedy.REPLACE: "replacement"}.get(self, self.value)


# The repairs, in the order in which gpugate escalates through them.
REPAIRS = (Remedy.RESET, Remedy.REBOOT, Remedy.POWER_CYCLE, Remedy.REPLACE)


class Part(Record):
    """A GPU (uuid, pci, serial) or an RDMA port (device, port, pci), as far as it is known."""

    uuid: str | None = None
    pci: str | None = None
    serial: str | None = None
    device: str | None = None
    port: int | None = None

    def __str__(self) -> str:
        if self.device:
            return self.device if self.port is None else f"{self.device} port {self.port}"
        return self.uuid or self.pci or self.serial or "node"


class Finding(Record):
    """One observation about one part.

    The verdict `unhealthy` is a fault. `inconclusive` means that something could not be read or tested.
    `healthy` is a warning, which only produces an Event or a log line.
    """

    code: str  # CamelCase and from a bounded set, so it can be a condition's reason and a metric's label
    verdict: Verdict
    message: str
    condition: Condition | None = None
    remedy: Remedy = Remedy.NONE
    part: Part = Part()
    evidence: str = ""

    @property
    def key(self) -> str:
        """A key that is the same each time that one fault is seen on one part."""
        return f"{self.condition or ''}/{self.code}/{self.part}"


def overall(findings: Iterable[Finding]) -> Verdict:
    """Returns the worst verdict: unhealthy outranks inconclusive, which outranks healthy."""
    verdicts = {finding.verdict for finding in findings}
    return next((v for v in (Verdict.UNHEALTHY, Verdict.INCONCLUSIVE) if v in verdicts), Verdict.HEALTHY)


_TAGS = {Verdict.UNHEALTHY: "fault", Verdict.INCONCLUSIVE: "unknown", Verdict.HEALTHY: "note"}


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: list(_TAGS).index(finding.verdict))


def lines_of(finding: Finding, *, with_remedy: bool) -> list[str]:
    """Returns the finding as indented lines that are safe for a terminal."""
    part = "" if finding.part == Part() else f"{finding.part}: "
    remedy = f" (remedy: {finding.remedy})" if with_remedy and finding.remedy is not Remedy.NONE else ""
    first = printable(f"  {_TAGS[finding.verdict]:<8}{part}{finding.message}") + remedy
    return [first, printable(f"          {finding.evidence}")] if finding.evidence else [first]
