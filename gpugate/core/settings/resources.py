"""Which extended resources and DRA device classes are what."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from gpugate.core.settings.base import Section, setting

# Only * and ? are wildcards, because the chart must turn these into the webhook's match conditions.
Glob = Annotated[str, Field(pattern=r"^[A-Za-z0-9_./*?-]+$")]


def matches(name: str, globs: Iterable[str]) -> bool:
    return _pattern(tuple(globs)).match(name) is not None


@lru_cache(maxsize=64)
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


class ResourceNames(Section):
    gpu: list[Glob] = setting(["nvidia.com/gpu"], "Globs for whole GPUs.")
    mig: list[Glob] = setting(["nvidia.com/mig-*"], "Globs for MIG slices.")
    shared: list[Glob] = setting(["nvidia.com/*.shared"], "Globs for time-sliced and MPS replicas.")
    rdma: list[Glob] = setting(
        [
            "rdma/*",
            "nvidia.com/mlnxnics",
            "nvidia.com/rdma*",
            "nvidia.com/hostdev",
            "networking.gke.io.networks/rdma-*",
            "vpc.amazonaws.com/efa",
        ],
        "Globs for RDMA devices. A name that matches here is never a GPU.",
    )
    gpu_classes: list[Glob] = setting(["gpu.nvidia.com"], "Globs for the DRA device classes of whole GPUs.")
    mig_classes: list[Glob] = setting(["mig.nvidia.com"], "Globs for the DRA device classes of MIG slices.")

    def is_gpu(self, name: str) -> bool:
        """Whole, sliced or shared."""
        return matches(name, [*self.gpu, *self.mig, *self.shared]) and not self.is_rdma(name)

    def is_partial(self, name: str) -> bool:
        """A slice or a replica: the rest of that GPU belongs to other pods."""
        return matches(name, [*self.mig, *self.shared])

    def is_rdma(self, name: str) -> bool:
        return matches(name, self.rdma)
