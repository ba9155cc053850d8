"""Counts physical GPUs, for the controller's metrics and for `gpugate status` alike.

A MIG slice or a time-sliced replica counts as its share of a GPU, so `allocated` and `free` can be fractions.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpugate.fleet.supply import Device, DeviceId, Inventory, Offer, Standing, Supply

UNKNOWN_MODEL = "unknown"
_MAX_SLICES = 7  # the most compute slices that a GPU has


class Count(NamedTuple):
    """A number of GPUs. `total` is the sum of the next four fields, which match the members of `Standing`."""

    total: int = 0
    healthy: int = 0
    held: int = 0
    faulty: int = 0
    unknown: int = 0
    allocated: float = 0
    free: float = 0  # what a new pod could get


class Capacity(NamedTuple):
    """The GPUs of one node."""

    model: str
    gpus: Count
    advertised: float  # how many physical GPUs' worth Kubernetes is offered, in use or not


def count_node(
    supply: Supply,
    inventory: Inventory,
    requests: Mapping[str, int],
    devices: Sequence[Device] = (),
    claimed: Collection[DeviceId] = (),
) -> Capacity:
    """Counts one node's GPUs. `requests` sums the effective requests of its pods that have not ended."""
    # DRA can serve a request for an extended resource of which the node has no capacity. Such an offer is
    # left out here, because the pod's claim already counts the GPU.
    offers = [offer for offer in supply.offers if offer.capacity or not devices]
    shares = _claimed_shares(devices, claimed)
    total = max(_physical(supply, inventory), len(shares))
    sizes = _unit_sizes(supply, offers, inventory, total)
    in_use = sum(sizes[offer] * requests.get(offer.resource, 0) for offer in offers) + sum(shares.values())
    # A device plugin and a DRA driver on one node offer the same GPUs.
    advertised = max(sum(sizes[offer] * offer.allocatable for offer in offers), len(shares))
    allocated = min(total, in_use)
    free = max(0, min(total, advertised) - allocated) if supply.schedulable else 0
    by_standing = (total if standing is supply.standing else 0 for standing in Standing)
    count = Count._make((total, *by_standing, _tidy(allocated), _tidy(free)))
    models = (inventory.model, supply.product, *(device.model for device in devices))
    return Capacity(next(filter(None, models), UNKNOWN_MODEL), count, _tidy(advertised))


def add(counts: Iterable[Count]) -> Count:
    """Adds up counts, field by field."""
    return Count._make(_tidy(sum(column)) for column in zip(Count(), *counts, strict=True))


def by_model(nodes: Iterable[Capacity]) -> dict[str, Count]:
    """Adds up the nodes' GPUs for each model."""
    groups = defaultdict(list)
    for node in nodes:
        groups[node.model].append(node.gpus)
    return {model: add(groups[model]) for model in sorted(groups)}


def _tidy(number: float) -> float:
    """Rounds a number of GPUs, so that seven sevenths are 1 and JSON shows no `.0`."""
    rounded = round(number, 3)
    return int(rounded) if rounded == int(rounded) else rounded


def _physical(supply: Supply, inventory: Inventory) -> int:
    """Returns the number of physical GPUs, from the agent's count and from the Node's capacity.

    Neither source is enough alone. Kubernetes counts MIG slices and replicas rather than GPUs, and the agent
    may miss a GPU that is lost.
    """
    sizes = {offer: _nominal_size(supply, offer) for offer in supply.offers}
    whole = math.ceil(_tidy(sum(size * offer.capacity for offer, size in sizes.items() if not offer.slices)))
    if not inventory.gpus:
        sliced = math.ceil(_tidy(sum(size * offer.capacity for offer, size in sizes.items() if offer.slices)))
        return max(whole + sliced, 0 if supply.slices else supply.gpus)
    # With no label for replicas, a capacity that is a multiple of the agent's count is taken to be replicas.
    unlabelled_replicas = not supply.replicas and whole % inventory.gpus == 0
    return inventory.gpus if inventory.mig or unlabelled_replicas else max(inventory.gpus, whole)


def _nominal_size(supply: Supply, offer: Offer) -> float:
    """Returns the share of a GPU that one unit of the resource is, going only by the Node."""
    # If replicas have a resource name of their own, the other resources are not replicated.
    renamed = any(other.shared and other.capacity for other in supply.offers)
    replicas = (supply.replicas or 1) if offer.shared or not renamed else 1
    if offer.slices:
        return offer.slices / _MAX_SLICES / replicas
    return 1 / max(1, _MAX_SLICES // (supply.slices or _MAX_SLICES)) / replicas


def _unit_sizes(supply: Supply, offers: list[Offer], inventory: Inventory, total: int) -> dict[Offer, float]:
    """Returns the share of a GPU in one unit of each resource, so that all units add up to the real GPUs."""
    sizes = {offer: _nominal_size(supply, offer) for offer in offers}
    sliced = [offer for offer in offers if offer.slices and offer.capacity]
    whole = [offer for offer in offers if not offer.slices and offer.capacity]
    # With the MIG strategy `single`, slices are offered under the resource name of whole GPUs.
    if inventory.mig == total and not sliced:
        sliced, whole = whole, []
    for offer, size in _fitted(sliced, sizes, inventory.mig).items():
        sizes[offer] = min(size, 1)
    for offer, size in _fitted(whole, sizes, total - inventory.mig).items():
        sizes[offer] = min(size, sizes[offer])
    return sizes


def _fitted(offers: list[Offer], sizes: Mapping[Offer, float], gpus: int) -> dict[Offer, float]:
    """Scales the offers' sizes so that their capacity adds up to `gpus`. Returns {} if `gpus` is 0."""
    if not gpus:
        return {}
    nominal = sum(sizes[offer] * offer.capacity for offer in offers)
    return {offer: sizes[offer] * gpus / nominal for offer in offers}


def _claimed_shares(devices: Sequence[Device], claimed: Collection[DeviceId]) -> dict[str, float]:
    """Returns, for each GPU that DRA offers, the share of it that is claimed."""
    views = defaultdict(list)
    for device in {view.id: view for view in devices}.values():  # two generations of a pool may overlap
        views[device.gpu].append(device)
    shares = {}
    for gpu, offered in views.items():
        # With dynamic MIG, every possible slice is listed.
        size = min(_MAX_SLICES, sum(view.slices for view in offered)) or 1
        shares[gpu] = min(1.0, sum(view.slices or size for view in offered if view.id in claimed) / size)
    return shares
