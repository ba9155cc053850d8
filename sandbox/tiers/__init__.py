"""The kinds of cluster that the sandbox can start."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sandbox.cluster import Cluster

DEFAULT_NODES = 2
MAX_NODES = {"control-plane": 200, "full": 8, "kind": 8}
TIERS = tuple(MAX_NODES)


def new_cluster(tier: str | None, *, nodes: int = DEFAULT_NODES, chart_defaults: bool = False) -> "Cluster":
    """Returns a cluster of that tier, which is not started yet. The default is `full` for root."""
    from sandbox.tiers.full import FullCluster
    from sandbox.tiers.kind import KindCluster
    from sandbox.tiers.local import LocalCluster

    classes: dict[str, type[Cluster]] = {kind.tier: kind for kind in (LocalCluster, FullCluster, KindCluster)}
    chosen = classes[tier or ("full" if os.geteuid() == 0 else "control-plane")]
    return chosen(nodes=nodes, chart_defaults=chart_defaults)
