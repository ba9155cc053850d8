"""The two ways that an all-reduce can take: each has its own variables, floor and ways to go untested."""

import os
import re
from collections.abc import Sequence
from typing import Protocol

from gpugate.api.findings import Finding, Verdict, overall
from gpugate.api.result import RDMA_NOT_TESTED, RDMA_PREFIX
from gpugate.config.checks import NcclLoopbackCheck
from gpugate.hardware.cpu import usable_cpus
from gpugate.hardware.nccl.floors import Floor, auto_floor, chosen_floor, collapse_floor, rdma_floor
from gpugate.hardware.nccl.judge import SLOW
from gpugate.hardware.nccl.measurement import MIB, Measurement
from gpugate.hardware.nccl.topology import usable_nvlinks
from gpugate.hardware.nvml.readings import Gpu
from gpugate.hardware.rdma.reader import Port, physical_ports
from preflight.worker import EnvChanges

_ALWAYS: EnvChanges = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET",
    "NCCL_DEBUG_FILE": None,
    "NCCL_COMM_ID": None,  # it would have the check join the job's own ranks
    "CUDA_VISIBLE_DEVICES": None,  # the check chooses its GPUs by UUID
    "NCCL_MNNVL_ENABLE": "0",  # 1 needs an IMEX channel even on one node, and a check may have none
}
# NCCL_NET is not forced: the name of the right network depends on the plugin. The log tells instead.
_THROUGH_THE_NETWORK: EnvChanges = {
    **_ALWAYS,
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_IB_TIMEOUT": "17",  # gives up on an unreachable adapter in 4 s, not 30
}
# These do nothing to an all-reduce that stays within the node.
_OF_THE_NETWORK = (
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
HOP = re.compile(r"via NET/\S.*")


class NcclPath(Protocol):
    variables: EnvChanges
    rdma: bool

    def doubtful(self, inherited: Sequence[str]) -> list[str]:
        """The variables that a bad result must be repeated without."""

    def shaped_by(self, inherited: Sequence[str]) -> list[str]:
        """Those of the pod's variables that can change what this path does."""

    def floor(self, gpus: Sequence[Gpu], log: str) -> Floor: ...

    def pair_floor(self, gpus: Sequence[Gpu], log: str) -> Floor:
        """An operator's figure is for a whole pod, so pairs always go by the reference."""

    def review(
        self, findings: list[Finding], measurement: Measurement, floor: Floor, log: str
    ) -> list[Finding]: ...


def listed_adapters(log: str) -> set[str]:
    """Returns the names in sysfs of the adapters that NCCL uses. It adds `_dma` to one with Data Direct."""
    listing = re.search(r"NET/IB : Using (.*)", log)
    return set(re.findall(r"\[\d+\]([\w.-]+?)(?:_dma)?:\d", listing[1])) if listing else set()


def alone_on(adapter: str, port: int) -> dict[str, str | None]:
    """Without the `=`, mlx5_1 would match mlx5_10 too."""
    return {"NCCL_IB_HCA": f"={adapter}:{port}", "NCCL_IB_MERGE_NICS": "0", "NCCL_PXN_DISABLE": "1"}


def _set(names: Sequence[str], forced: EnvChanges) -> list[str]:
    return sorted({name for name in names if name in os.environ} - forced.keys())


class Local:
    """NVLink or PCIe: whatever NCCL chooses within one node."""

    rdma = False

    def __init__(self, settings: NcclLoopbackCheck, *, only: str | None = None) -> None:
        """`only` is the UUID of the one device that CUDA is to see."""
        self._settings = settings
        self.variables: EnvChanges = {**_ALWAYS, "CUDA_VISIBLE_DEVICES": only}

    def doubtful(self, inherited: Sequence[str]) -> list[str]:
        return _set([*inherited, *(name for name in os.environ if name.startswith("NCCL_"))], self.variables)

    def shaped_by(self, inherited: Sequence[str]) -> list[str]:
        return [name for name in _set(inherited, self.variables) if not name.startswith(_OF_THE_NETWORK)]

    def floor(self, gpus: Sequence[Gpu], log: str) -> Floor:
        floor = chosen_floor(self._settings, [gpu.name for gpu in gpus], usable_nvlinks(gpus))
        return floor if self._settings.skip_bandwidth else self._or_collapse(floor, gpus)

    def _or_collapse(self, floor: Floor, gpus: Sequence[Gpu]) -> Floor:
        lanes, generation = (
            min(each)
            for each in zip(*((g.pcie_width or 0, g.pcie_generation or 0) for g in gpus), strict=True)
        )
        size = self._settings.size_mib * MIB
        return floor if floor.gbps else collapse_floor(size, usable_nvlinks(gpus), lanes, generation) or floor

    def pair_floor(self, gpus: Sequence[Gpu], log: str) -> Floor:
        return auto_floor([gpu.name for gpu in gpus], self._settings.size_mib * MIB, usable_nvlinks(gpus))

    def review(
        self, findings: list[Finding], measurement: Measurement, floor: Floor, log: str
    ) -> list[Finding]:
        return findings


class Rdma:
    """Out of one adapter and into another. By itself, a run on one node never touches them."""

    variables, rdma = _THROUGH_THE_NETWORK, True

    def __init__(self, settings: NcclLoopbackCheck, ports: Sequence[Port], *, shared: bool) -> None:
        self._settings = settings
        self._shared = shared  # another pod uses the adapters
        self._ports = [port for port in ports if port.rate_gbps and not port.adapter.manages_switches]
        self.listed: set[str] = set()

    def doubtful(self, inherited: Sequence[str]) -> list[str]:
        return _set(inherited, self.variables)  # the image's own settings are what make its plugin work

    def shaped_by(self, inherited: Sequence[str]) -> list[str]:
        return self.doubtful(inherited)

    def floor(self, gpus: Sequence[Gpu], log: str) -> Floor:
        if self._settings.skip_bandwidth:
            return Floor(None, "skipBandwidth is set")
        if self._shared:
            return Floor(None, "another pod uses the same adapters")
        if self._settings.rdma.min_busbw != "auto":
            return Floor(self._settings.rdma.min_busbw, "set by rdma.minBusbw")
        return self.pair_floor(gpus, log)

    def pair_floor(self, gpus: Sequence[Gpu], log: str) -> Floor:
        # sysfs shows adapters that the pod was not given. NCCL lists those that it uses, once a process.
        self.listed = listed_adapters(log) or self.listed
        used = physical_ports(port for port in self._ports if port.adapter.name in self.listed)
        rates = [port.rate_gbps for port in used]
        rates = rates or sorted(port.rate_gbps for port in self._ports)[:1]  # it has at least the slowest
        # A ring goes at the pace of its slowest hop, and NCCL decides on GPUDirect for each.
        direct = {"GDRDMA" in hop for hop in HOP.findall(log)} == {True}
        return rdma_floor(rates, len(gpus), self._settings.size_mib * MIB, gpudirect=direct)

    def review(
        self, findings: list[Finding], measurement: Measurement, floor: Floor, log: str
    ) -> list[Finding]:
        findings = [
            each.model_copy(update={"code": RDMA_PREFIX + each.code, "message": f"over RDMA, {each.message}"})
            if each.verdict is not Verdict.INCONCLUSIVE
            else _not_tested(each.message, each.evidence)
            for each in findings
        ]
        doubt = self._why_not_rdma(log) or _why_slow(findings, measurement, floor)
        if overall(findings) is Verdict.INCONCLUSIVE or not doubt:
            return findings
        # Wrong sums are wrong on any network, but this speed says nothing of the adapters.
        faults = [f for f in findings if f.verdict is Verdict.UNHEALTHY and not f.code.endswith(SLOW)]
        return [*faults, _not_tested(doubt)]

    def _why_not_rdma(self, log: str) -> str:
        if not _SOCKETS.search(log):
            return "" if "Using network " in log else "NCCL did not say which network it used"
        if any(port.link_layer == "EFA" for port in self._ports):
            return "NCCL fell back to TCP sockets; add the EFA plugin (aws-ofi-nccl) to the check image"
        return "NCCL fell back to TCP sockets; it needs /dev/infiniband, and the fabric's plugin in the image"


def _why_slow(findings: list[Finding], measurement: Measurement, floor: Floor) -> str:
    """Says how a lack of CPU may explain a low speed. NCCL drives the adapters from one thread a GPU."""
    if not any(finding.code.endswith(SLOW) for finding in findings):
        return ""
    if (cpus := usable_cpus()) < (measurement.ranks or 0):
        return f"it was slow, but so it can be under a CPU limit of {cpus:g}; allow a CPU for each GPU"
    if measurement.busbw_with_enough_cpu >= (floor.gbps or 0):
        return "it was slow, but only by the time that it waited for a CPU"
    return ""


def _not_tested(cause: str, evidence: str = "") -> Finding:
    message = f"RDMA not tested: {cause}"
    return Finding(code=RDMA_NOT_TESTED, verdict=Verdict.INCONCLUSIVE, message=message, evidence=evidence)
