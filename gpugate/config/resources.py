"""The values under `resourceNames`, which say which resources are GPUs and which are RDMA adapters.

The patterns in this module guess what an unlisted name is, so that gpugate can warn about it.
"""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from gpugate.config.base import Section, setting

# Only * and ? are wildcards, because the chart must turn these into the webhook's match conditions.
Glob = Annotated[str, Field(pattern=r"^[A-Za-z0-9_./*?-]+$")]


# An extended resource with this prefix is served by DRA, from the device class named after the prefix.
_DRA_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
# HAMi's gpumem and gpucores, and their like in Volcano, Koordinator and the clouds' own schedulers.
_LIKE_A_SHARE = re.compile(
    r"gpu[-_.]?(mem|core|percent|ratio|share|frac|\d+g)|[vqm]gpu|vcuda|koordinator\.sh/gpu", re.IGNORECASE
)
_LIKE_RDMA = re.compile(
    r"rdma|infiniband|mellanox|mlnx|mlx|dranet|(?<![a-z])(roce(v2)?|(sriov)?ib|efa|hca|hfi|gdr)(?![a-z])",
    re.IGNORECASE,
)

# The chart repeats the next two patterns in the webhook's match conditions, so they must be valid in RE2.
LIKE_A_GPU = re.compile(
    "(?i)(^|[-_./])("
    "[a-z]*gpus?[0-9]*|tesla|geforce|quadro|rtx[a-z]?[0-9]*|[1-7]g[.][0-9]+gb"  # words and MIG profiles
    "|(g?[abh]|[pv]|vr)[1-8]00[a-z]*|a(10g?|16|30|40|[2-6][05]00)|gb10|h20|l(4|20|40s?)|t4g?"  # models
    "|(ad|g[abpv]|tu)[12]0[0-9](gl)?"  # chips, after which a GPU for passthrough is named
    ")($|[-_./])"
)
_OTHER_VENDORS = "amd|intel|hygon|iluvatar|metax|mthreads"
NOT_AN_NVIDIA_GPU = re.compile(
    f"(?i)nvswitch|network|licen[sc]e|rdma|roce|sriov|(^|[-_./])(net|nics?|ib|vf|{_OTHER_VENDORS})($|[-_./0-9])"
)
_OTHER_VENDORS_DOMAIN = re.compile(rf"([^/]*\.)?({_OTHER_VENDORS})\b[^/]*/")


def is_other_vendors_gpu(name: str) -> bool:
    return "gpu" in name.lower() and _OTHER_VENDORS_DOMAIN.match(name) is not None


def looks_like_rdma(name: str) -> bool:
    return _LIKE_RDMA.search(name) is not None


def is_served_by_dra(name: str) -> bool:
    return name.startswith(_DRA_CLASS_PREFIX)


def matches(name: str, globs: Iterable[str]) -> bool:
    """Says whether a name matches any of the globs."""
    return _pattern(tuple(globs)).match(name) is not None


@lru_cache(maxsize=64)
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


class ResourceNames(Section):
    """The values under `resourceNames`."""

    gpu: list[Glob] = setting(
        ["nvidia.com/gpu", f"{_DRA_CLASS_PREFIX}gpu.nvidia.com"],
        "Globs for the extended resources that are whole GPUs.",
    )
    mig: list[Glob] = setting(
        ["nvidia.com/mig-*", f"{_DRA_CLASS_PREFIX}mig.nvidia.com"],
        "Globs for the extended resources that are MIG slices.",
    )
    shared: list[Glob] = setting(
        ["nvidia.com/*.shared"],
        "Globs for the extended resources that are time-sliced or MPS replicas of a GPU.",
    )
    rdma: list[Glob] = setting(
        [
            "rdma/*",
            "nvidia.com/mlnxnics",
            "nvidia.com/rdma*",
            "nvidia.com/hostdev",
            "networking.gke.io.networks/rdma-*",
            "vpc.amazonaws.com/efa",
        ],
        "Globs for the extended resources that are RDMA devices. A name that matches here never counts as a "
        "GPU.",
    )
    gpu_classes: list[Glob] = setting(["gpu.nvidia.com"], "Globs for the DRA device classes of whole GPUs.")
    mig_classes: list[Glob] = setting(["mig.nvidia.com"], "Globs for the DRA device classes of MIG slices.")
    rdma_classes: list[Glob] = setting(
        ["dranet", "dranet.net", "mrdma.google.com", "efa.networking.k8s.aws", "rdma.*", "rdma-*"],
        "Globs for the DRA device classes of RDMA adapters.",
    )

    def is_gpu(self, name: str) -> bool:
        """Says whether a resource is a whole GPU, a MIG slice or a shared replica."""
        return matches(name, [*self.gpu, *self.mig, *self.shared]) and not self.is_rdma(name)

    def is_mig(self, name: str) -> bool:
        return matches(name, self.mig)

    def is_partial(self, name: str) -> bool:
        """Says whether a resource is a MIG slice or a replica. Other pods have the rest of that GPU."""
        return matches(name, [*self.mig, *self.shared])

    def is_rdma(self, name: str) -> bool:
        by_class = name.startswith(_DRA_CLASS_PREFIX) and matches(
            name.removeprefix(_DRA_CLASS_PREFIX), self.rdma_classes
        )
        return by_class or matches(name, self.rdma)

    def is_share(self, name: str) -> bool:
        """Says whether a resource is another scheduler's measure of a part of a GPU, such as HAMi's gpumem.

        A pod that asks for such a resource beside a GPU does not get the whole GPU.
        """
        return _LIKE_A_SHARE.search(name) is not None and not self.is_gpu(name)

    def is_unknown_gpu(self, name: str) -> bool:
        """Says whether a resource looks like an NVIDIA GPU, although the settings do not list it."""
        known = self.is_gpu(name) or self.is_rdma(name) or self.is_share(name)
        looks_like_one = LIKE_A_GPU.search(name) and not NOT_AN_NVIDIA_GPU.search(name)
        return bool(looks_like_one) and not known and not looks_like_rdma(name)
