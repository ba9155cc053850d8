"""Counts the fleet's GPUs. The controller's metrics and `gpugate status` both use it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from gpugate.fleet.capacity import Capacity, count_node
from gpugate.fleet.supply import DRA_DRIVER, Device, DeviceId, Inventory, Standing, Supply
from gpugate.kube.client import Api
from monitor.controller.cache.snapshot import GpuNode, Node, Pod

SLICE_QUERY = {"fieldSelector": f"spec.driver={DRA_DRIVER}"}
_DRA_GROUP = "/apis/resource.k8s.io"


def dra_root(api: Api) -> str | None:
    """Returns the path of the DRA API, or None where the cluster serves none."""
    group = api.find(_DRA_GROUP)
    return f"{_DRA_GROUP}/{group['preferredVersion']['version']}" if group else None


def supply_of(node: Node, record: GpuNode | None) -> Supply:
    """Returns the GPUs that a node offers.

    Their health counts as unknown while one of the agent's watches is unavailable, or while it is not known
    whether the node is to blame for a failed check.
    """
    in_doubt = record and (record.awaits_verdict or record.has_unavailable_watch) and record.belongs_to(node)
    if in_doubt and node.supply.standing is Standing.HEALTHY:
        return node.supply._replace(standing=Standing.UNKNOWN)
    return node.supply


def count_fleet(
    nodes: Mapping[str, Node],
    records: Mapping[str, GpuNode],
    pods: Iterable[Pod],
    slices: Iterable[tuple[str, tuple[Device, ...]]],
    claims: Iterable[tuple[DeviceId, ...]],
) -> dict[str, Capacity]:
    """Returns the capacity of every GPU node, by the node's name."""
    requests: dict[str, dict[str, int]] = defaultdict(dict)
    for pod in pods:
        if pod.finished or not pod.scheduled:
            continue
        for resource, count in pod.gpus:
            requests[pod.node][resource] = requests[pod.node].get(resource, 0) + count
    devices: dict[str, list[Device]] = defaultdict(list)
    for name, offered in slices:
        devices[name] += offered
    claimed = {device for claim in claims for device in claim}

    counted = {}
    for name, node in nodes.items():
        record = records.get(name)
        inventory = record.inventory if record and record.belongs_to(node) else Inventory()
        supply = supply_of(node, record)
        if name in devices:
            counted[name] = count_node(supply, inventory, requests[name], devices[name], claimed)
        elif record or node.has_gpus or any(offer.capacity for offer in node.supply.offers):
            counted[name] = _count_alike(supply, inventory, tuple(requests[name].items()))
    return counted


@lru_cache(maxsize=1024)
def _count_alike(supply: Supply, inventory: Inventory, requests: tuple[tuple[str, int], ...]) -> Capacity:
    """Counts a node that has no DRA devices. The answer is cached, as most nodes are alike."""
    return count_node(supply, inventory, dict(requests))
