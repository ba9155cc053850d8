"""The registry of built-in checks. To add a check, add an entry here and a module in `preflight/`."""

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
    """A built-in check, with its default settings.

    `key` names the check's module, and its Helm values under `checks` and `injection.minMemory`. A check need
    not have such values. Without them, the defaults here apply.
    """

    name: str
    loads_gpu: bool = True  # the check puts load on the GPU, so it is left out on MIG slices and shared GPUs
    fabric: bool = False  # the check gets RDMA resources, fabric settings and a /dev/shm
    enabled: bool = True
    timeout: float = 55  # seconds
    min_memory: str = "128Mi"  # the least host memory that the check's container needs
    memory_per_gpu: str = "0"  # the host memory for each GPU, if the total comes to more than `min_memory`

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
