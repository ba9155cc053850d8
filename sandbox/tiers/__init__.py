"""The kinds of cluster that the sandbox can start."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sandbox.cluster import Cluster

TIERS = ("control-plane", "full", "kind")


def new_cluster(tier: str | None) -> "Cluster":
    """By default, the most that this user can run."""
    from sandbox.tiers.full import FullCluster
    from sandbox.tiers.kind import KindCluster
    from sandbox.tiers.local import LocalCluster

    classes: dict[str, type[Cluster]] = dict(
        zip(TIERS, (LocalCluster, FullCluster, KindCluster), strict=True)
    )
    return classes[tier or ("full" if os.geteuid() == 0 else "control-plane")]()
