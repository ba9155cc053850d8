"""Which extended resources are what."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gpugate.core.settings.base import Section, setting


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


class ResourceNames(Section):
    gpu: list[str] = setting(["nvidia.com/gpu"], "Globs for whole GPUs.")
    mig: list[str] = setting(["nvidia.com/mig-*"], "Globs for MIG slices.")
    shared: list[str] = setting(["nvidia.com/*.shared"], "Globs for time-sliced and MPS replicas.")
    rdma: list[str] = setting(
        [
            "rdma/*",
            "nvidia.com/mlnxnics",
            "nvidia.com/rdma*",
            "nvidia.com/hostdev",
            "networking.gke.io.networks/rdma-*",
            "vpc.amazonaws.com/efa",
        ],
        "Globs for RDMA devices.",
    )

    def is_gpu(self, name: str) -> bool:
        """Whole, sliced or shared."""
        return matches(name, [*self.gpu, *self.mig, *self.shared])

    def is_rdma(self, name: str) -> bool:
        return matches(name, self.rdma)
