"""The two paths that an all-reduce can take: within the node, or through its RDMA adapters.

Each path has its own NCCL variables, its own minimum bandwidth, and its own reasons to be inconclusive.
"""

import os
import re
from collections.abc import Sequence
from typing import Protocol

from gpugate.api.findings import Finding, Verdict, overall
from gpugate.api.result import RDMA_NOT_TESTED, RDMA_PREFIX
from gpugate.config.checks import NcclLoopbackCheck
from gpugate.hardware.cpu import usable_cpus
from gpugate.hardware.nccl.judge import SLOW
from gpugate.hardware.nccl.measurement import MIB, Measurement
from gpugate.hardware.nccl.min_bandwidth import (
    MinBandwidth,
    built_in_minimum,
    collapse_minimum,
    configured_minimum,
    rdma_minimum,
)
from gpugate.hardware.nccl.topology import usable_nvlinks
from gpugate.hardware.nvml.readings import Gpu
from gpugate.hardware.rdma.reader import Port, physical_ports
from preflight.worker import EnvChanges

_COMMON_VARIABLES: EnvChanges = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET",
    "NCCL_DEBUG_FILE": None,
    "NCCL_COMM_ID": None,  # if set, it would make the check join the job's own ranks
    "CUDA_VISIBLE_DEVICES": None,  # the check chooses its GPUs by UUID
    "NCCL_MNNVL_ENABLE": "0",  # multi-node NVLink needs an IMEX channel, which a check may not have
}
# NCCL_NET is not forced, because the name of the right network depends on the plugin. NCCL's log shows
# afterwards which network was used.
_RDMA_VARIABLES: EnvChanges = {
    **_COMMON_VARIABLES,
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_IB_TIMEOUT": "17",  # gives up on an unreachable adapter in 4 s, not 30
}
# Variables with these prefixes do not affect an all-reduce that stays within the node.
_NETWORK_PREFIXES = (
    "NCCL_IB_",
    "NCCL_NET",
    "NCCL_SOCKET_",
    "NCCL_CROSS_NIC",
    "NCCL_DMABUF_",
    "NCCL_PXN_",
    "FI_",
    "UCX_",
)
_SOCKETS = re.compile(r"Using network Socket|Selected provider is (tcp|sockets)", re.IGNORECASE)
HOP = re.compile(r"via NET/\S.*")  # in NCCL's log, a connection between two GPUs through the network


class NcclPath(Protocol):
    """A path for an all-reduce. In each method, `inherited` names the variables from the user's pod."""

    variables: EnvChanges  # the environment variables that the path forces
    rdma: bool

    def suspect_variables(self, inherited: Sequence[str]) -> list[str]:
        """Returns the variables that may have caused a bad result, and that a repeat must leave out."""

    def influencing_variables(self, inherited: Sequence[str]) -> list[str]:
        """Returns those of the pod's variables that can change what this path does."""

    def minimum(self, gpus: Sequence[Gpu], log: str) -> MinBandwidth:
        """Returns the minimum bandwidth for a pod with these GPUs. `log` is NCCL's output."""

    def pair_minimum(self, gpus: Sequence[Gpu], log: str) -> MinBandwidth:
        """Returns the built-in minimum bandwidth for some of a pod's GPUs.

        A minimum that the site has set does not apply, because it is meant for a whole pod.
        """

    def review(
        self, findings: list[Finding], measurement: Measurement, minimum: MinBandwidth, log: str
    ) -> list[Finding]:
        """Returns the judge's findings, corrected by what is known about this path."""


def listed_adapters(log: str) -> set[str]:
    """Returns the sysfs names of the adapters that NCCL's log lists.

    NCCL adds `_dma` to the name of an adapter that has Data Direct. That suffix is removed.
    """
    listing = re.search(r"NET/IB : Using (.*)", log)
    return set(re.findall(r"\[\d+\]([\w.-]+?)(?:_dma)?:\d", listing[1])) if listing else set()


def only_port_variables(adapter: str, port: int) -> dict[str, str | None]:
    """Returns the variables that make NCCL use only this port.

    Without the `=`, mlx5_1 would match mlx5_10 too.
    """
    return {"NCCL_IB_HCA": f"={adapter}:{port}", "NCCL_IB_MERGE_NICS": "0", "NCCL_PXN_DISABLE": "1"}


def _set_and_not_forced(names: Sequence[str], forced: EnvChanges) -> list[str]:
    return sorted({name for name in names if name in os.environ} - forced.keys())


class LocalPath:
    """The path within one node: NVLink or PCIe, whichever NCCL chooses."""

    rdma = False

    def __init__(self, settings: NcclLoopbackCheck, *, only: str | None = None) -> None:
        """`only` is the UUID of the one device that CUDA is to see."""
        self._settings = settings
        self.variables: EnvChanges = {**_COMMON_VARIABLES, "CUDA_VISIBLE_DEVICES": only}

    def suspect_variables(self, inherited: Sequence[str]) -> list[str]:
        return _set_and_not_forced(
            [*inherited, *(name for name in os.environ if name.startswith("NCCL_"))], self.variables
        )

    def influencing_variables(self, inherited: Sequence[str]) -> list[str]:
        return [
            name
            for name in _set_and_not_forced(inherited, self.variables)
            if not name.startswith(_NETWORK_PREFIXES)
        ]

    def minimum(self, gpus: Sequence[Gpu], log: str) -> MinBandwidth:
        minimum = configured_minimum(self._settings, [gpu.name for gpu in gpus], usable_nvlinks(gpus))
        return minimum if self._settings.skip_bandwidth else self._with_fallback(minimum, gpus)

    def _with_fallback(self, minimum: MinBandwidth, gpus: Sequence[Gpu]) -> MinBandwidth:
        """Returns `minimum` if it has a value, or else a very low one that only collapsed links miss."""
        if minimum.gbps:
            return minimum
        lanes = min(gpu.pcie_width or 0 for gpu in gpus)
        generation = min(gpu.pcie_generation or 0 for gpu in gpus)
        return (
            collapse_minimum(self._settings.size_mib * MIB, usable_nvlinks(gpus), lanes, generation)
            or minimum
        )

    def pair_minimum(self, gpus: Sequence[Gpu], log: str) -> MinBandwidth:
        return built_in_minimum(
            [gpu.name for gpu in gpus], self._settings.size_mib * MIB, usable_nvlinks(gpus)
        )

    def review(
        self, findings: list[Finding], measurement: Measurement, minimum: MinBandwidth, log: str
    ) -> list[Finding]:
        return findings


class RdmaPath:
    """The path out of one RDMA adapter and into another. Within a node, NCCL takes it only if forced."""

    variables, rdma = _RDMA_VARIABLES, True

    def __init__(self, settings: NcclLoopbackCheck, ports: Sequence[Port], *, shared: bool) -> None:
        self._settings = settings
        self._shared = shared  # another pod uses the adapters
        self._ports = [port for port in ports if port.rate_gbps and not port.adapter.manages_switches]
        self.listed: set[str] = set()  # the names of the adapters that NCCL has said it uses

    def suspect_variables(self, inherited: Sequence[str]) -> list[str]:
        # Only the pod's variables are suspect. The image's own variables are what makes its plugin work.
        return _set_and_not_forced(inherited, self.variables)

    def influencing_variables(self, inherited: Sequence[str]) -> list[str]:
        return self.suspect_variables(inherited)

    def minimum(self, gpus: Sequence[Gpu], log: str) -> MinBandwidth:
        if self._settings.skip_bandwidth:
            return MinBandwidth(None, "skipBandwidth is set")
        if self._shared:
            return MinBandwidth(None, "another pod uses the same adapters")
        if self._settings.rdma.min_busbw != "auto":
            return MinBandwidth(self._settings.rdma.min_busbw, "set by rdma.minBusbw")
        return self.pair_minimum(gpus, log)

    def pair_minimum(self, gpus: Sequence[Gpu], log: str) -> MinBandwidth:
        # sysfs also shows adapters that the pod was not given, so go by NCCL's list. NCCL logs that list only
        # once in a process, so it is remembered.
        self.listed = listed_adapters(log) or self.listed
        used = physical_ports(port for port in self._ports if port.adapter.name in self.listed)
        rates = [port.rate_gbps for port in used]
        # With no list, assume the slowest.
        rates = rates or sorted(port.rate_gbps for port in self._ports)[:1]
        # GPUDirect counts only if every hop uses it. NCCL decides that for each hop, and a ring goes at the
        # pace of its slowest hop.
        direct = {"GDRDMA" in hop for hop in HOP.findall(log)} == {True}
        return rdma_minimum(rates, len(gpus), self._settings.size_mib * MIB, gpudirect=direct)

    def review(
        self, findings: list[Finding], measurement: Measurement, minimum: MinBandwidth, log: str
    ) -> list[Finding]:
        findings = list(map(_as_rdma_finding, findings))
        reason = self._why_not_rdma(log) or _why_slow(findings, measurement, minimum)
        if overall(findings) is Verdict.INCONCLUSIVE or not reason:
            return findings
        # Keep wrong sums, which are a fault on any network. Drop a low speed, which says nothing about the
        # adapters here.
        faults = [
            finding
            for finding in findings
            if finding.verdict is Verdict.UNHEALTHY and not finding.code.endswith(SLOW)
        ]
        return [*faults, _not_tested(reason)]

    def _why_not_rdma(self, log: str) -> str:
        """Returns why the all-reduce may not have used RDMA, or "" if NCCL's log shows that it did."""
        if not _SOCKETS.search(log):
            return "" if "Using network " in log else "NCCL did not say which network it used"
        if any(port.link_layer == "EFA" for port in self._ports):
            return "NCCL fell back to TCP sockets; add the EFA plugin (aws-ofi-nccl) to the check image"
        return "NCCL fell back to TCP sockets; it needs /dev/infiniband, and the fabric's plugin in the image"


def _as_rdma_finding(finding: Finding) -> Finding:
    if finding.verdict is Verdict.INCONCLUSIVE:
        return _not_tested(finding.message, finding.evidence)
    changes = {"code": RDMA_PREFIX + finding.code, "message": f"over RDMA, {finding.message}"}
    return finding.model_copy(update=changes)


def _why_slow(findings: list[Finding], measurement: Measurement, minimum: MinBandwidth) -> str:
    """Returns how a lack of CPU may explain a low speed, or "". NCCL needs one busy thread for each GPU."""
    if not any(finding.code.endswith(SLOW) for finding in findings):
        return ""
    if (cpus := usable_cpus()) < (measurement.ranks or 0):
        return f"it was slow, possibly because of the CPU limit of {cpus:g}; allow a CPU for each GPU"
    if measurement.busbw_with_enough_cpu >= (minimum.gbps or 0):
        return "it was slow, but only by the time that it waited for a CPU"
    return ""


def _not_tested(cause: str, evidence: str = "") -> Finding:
    message = f"RDMA not tested: {cause}"
    return Finding(code=RDMA_NOT_TESTED, verdict=Verdict.INCONCLUSIVE, message=message, evidence=evidence)
