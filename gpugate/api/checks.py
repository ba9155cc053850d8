"""The registry of built-in checks. A new one is an entry here, and a module of `preflight/`."""

from enum import StrEnum
from typing import NamedTuple

from gpugate.api import names


class Level(StrEnum):
    """How deeply a node is tested, lightest first."""

    QUICK = "quick"  # as in users' pods
    DEEP = "deep"  # as after a repair
    BURN_IN = "burn-in"

    @property
    def rank(self) -> int:
        return list(Level).index(self)


class BuiltIn(NamedTuple):
    """A built-in check. `key` names its module, and its settings under `checks` and `injection.minMemory`.

    Those settings are optional. Without them, the values here apply.
    """

    name: str
    loads_gpu: bool = True  # so it is left out on slices and shared GPUs
    fabric: bool = False  # it gets RDMA resources, fabric settings and a /dev/shm
    enabled: bool = True
    timeout: float = 55
    min_memory: str = "128Mi"
    memory_per_gpu: str = "0"

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")


# In the order in which they run.
BUILT_IN = {
    check.name: check
    for check in (
        BuiltIn(names.NVML, loads_gpu=False),
        BuiltIn(names.DCGM_DIAG),
        BuiltIn(names.NCCL_LOOPBACK, fabric=True),
        BuiltIn(names.COMPUTE, enabled=False, min_memory="1Gi", memory_per_gpu="512Mi"),
        BuiltIn(names.NCCL_PEERS, fabric=True, enabled=False, min_memory="4Gi", memory_per_gpu="512Mi"),
    )
}
CHECKS = tuple(BUILT_IN)
DEFAULT_CHECKS = tuple(name for name, check in BUILT_IN.items() if check.enabled)
WITHIN_A_NODE = tuple(name for name in CHECKS if name != names.NCCL_PEERS)
