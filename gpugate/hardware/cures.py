"""Defines a cure: evidence that a latched fault has ended.

A latched fault, such as an Xid, is reported only once, so its absence proves nothing. A judge yields a cure
when the driver shows that the fault is over, and the agent then drops the fault.
"""

from dataclasses import dataclass

from gpugate.api.findings import Finding, Remedy


@dataclass(frozen=True)
class Cure:
    """Ends the latched faults of the part at `pci` that have this code or this remedy."""

    pci: str | None  # None for the faults that name no part
    code: str = ""
    remedy: Remedy | None = None

    def ends(self, finding: Finding) -> bool:
        return finding.part.pci == self.pci and (finding.code == self.code or finding.remedy is self.remedy)
