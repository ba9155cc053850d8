"""Works out which resources a check's container asks for.

The check must get the same devices as the app containers, and the pod's total requests must not change.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from math import ceil

from gpugate.api.record import Json
from gpugate.checking.policy import Policy
from gpugate.config.resources import ResourceNames, matches
from gpugate.kube.claims import Claim, gpu_claims, rdma_claims, uses_gpu
from gpugate.kube.pods import Amounts, effective_requests, requests_of, sidecars, total
from gpugate.util.quantity import parse_quantity

_COPIED = ("cpu", "memory", "ephemeral-storage")
_PRODUCT = "nvidia.com/gpu.product"
_UNLIMITED = Decimal("Infinity")


@dataclass(frozen=True)
class Needs:
    """The devices and the other resources that the checks of one pod need."""

    gpus: dict[str, int]  # counts by the name of the extended resource
    rdma: dict[str, int]  # counts by the name of the extended resource
    claims: list[Json]  # the entries of `resources.claims` that lead to GPUs
    rdma_claims: list[Json]  # the entries of `resources.claims` that lead to RDMA adapters
    partial: bool  # the pod has MIG slices or replicas, so another pod may be using the same GPU
    unsure: bool  # some of the pod's claims could not be read, and may not be for GPUs
    pools_replicas: bool  # a check would ask for more replicas of a shared GPU than any one container does
    compute: dict[str, Json]  # `requests` and `limits` for cpu, memory, storage, and what LimitRanges bound
    memory: Decimal  # the memory limit that a check will run under, in bytes; infinity if there is none
    holders: list[Json]  # the containers that use the GPUs

    @property
    def has_rdma(self) -> bool:
        return bool(self.rdma or self.rdma_claims)

    def devices(self, *, fabric: bool) -> dict[str, int]:
        """Returns the extended resources of a check. Only a `fabric` check gets the RDMA adapters."""
        return self.gpus | self.rdma if fabric else self.gpus

    def resources(self, *, fabric: bool) -> Json:
        """Returns the `resources` of a check that runs in the pod."""
        devices = {name: str(count) for name, count in self.devices(fabric=fabric).items()}
        resources = {key: self.compute[key] | devices for key in ("limits", "requests")}
        claims = self.claims + [claim for claim in self.rdma_claims if fabric and claim not in self.claims]
        return {key: value for key, value in {**resources, "claims": claims}.items() if value}


def needs_of(
    spec: Json, policy: Policy, claims: Mapping[str, Claim], bounded: Collection[str]
) -> Needs | None:
    """Returns what the pod's checks need, or None if no long-running container uses a GPU.

    `bounded` names the resources that a LimitRange makes every container state.
    """
    kinds = policy.settings.resource_names
    apps = spec["containers"]
    long_running = apps + sidecars(spec)
    holders = [container for container in long_running if uses_gpu(container, kinds, claims)]
    if not holders:
        return None
    devices = _devices(spec, prepend=policy.prepend)
    gpus = {name: count for name, count in devices.items() if kinds.is_gpu(name)}
    claim_entries = gpu_claims(long_running if policy.prepend else apps, claims)
    used_claims = [claims[entry["name"]] for entry in claim_entries]
    donor = _donor(apps, holders, policy, sum(gpus.values()))
    selector = spec.get("nodeSelector") or {}
    return Needs(
        gpus=gpus,
        rdma={name: count for name, count in devices.items() if kinds.is_rdma(name)},
        claims=claim_entries,
        rdma_claims=rdma_claims(long_running, claims),
        partial=_is_partial(gpus, used_claims, selector, kinds),
        unsure=any(claim.unread for claim in used_claims),
        pools_replicas=_pools_replicas(gpus, holders, selector, kinds),
        compute=_copied_resources(donor, {*_COPIED, *bounded}),
        memory=min(_limit(donor, "memory"), _limit(spec, "memory")),
        holders=holders,
    )


def _donor(apps: list[Json], holders: list[Json], policy: Policy, gpus: int) -> Json:
    """Returns the app container whose CPU and memory the checks copy.

    An exact copy from one container leaves the pod's QoS class and quota usage unchanged, and satisfies the
    same LimitRanges. A sum or a fixed value would not.
    """
    if len(apps) == 1:
        return apps[0]
    enough = max(check.memory_for(gpus) for check in policy.catalogue.values())
    return max(apps, key=lambda app: _size(app, holders, enough))


def _copied_resources(donor: Json, copied: Collection[str]) -> dict[str, Json]:
    stated = donor.get("resources") or {}
    return {
        key: {name: amount for name, amount in (stated.get(key) or {}).items() if name in copied}
        for key in ("limits", "requests")
    }


def _is_partial(
    gpus: Mapping[str, int], claims: list[Claim], selector: Mapping[str, str], kinds: ResourceNames
) -> bool:
    """Says whether the pod gets slices or replicas, so that other pods may be using its GPUs."""
    return (
        any(map(kinds.is_partial, gpus))
        or any(claim.partial for claim in claims)
        or _selects_replicas(selector)
        or _selects_slices(selector)
    )


def _pools_replicas(
    gpus: Mapping[str, int], holders: list[Json], selector: Mapping[str, str], kinds: ResourceNames
) -> bool:
    """Says whether a check would ask for more replicas of a shared GPU than any one container does."""
    for name, count in gpus.items():
        is_shared = matches(name, kinds.shared) or _selects_replicas(selector)
        if is_shared and count > max(requests_of(holder).get(name, 0) for holder in holders):
            return True
    return False


def _devices(spec: Json, *, prepend: bool) -> dict[str, int]:
    """Returns how many of each extended resource a check must ask for.

    The kubelet hands the devices of a finished init container to the containers after it. So a check that
    takes every device that is free at its turn covers all that the app can get. If the checks come before the
    pod's own init containers (`prepend`), they ask for the pod's whole count. Otherwise they ask for that
    count minus what the sidecars hold.
    """
    taken: Amounts = {} if prepend else total(map(requests_of, sidecars(spec)))
    wanted = total(map(requests_of, spec["containers"] + sidecars(spec) if prepend else spec["containers"]))
    whole = effective_requests(spec) if spec.get("initContainers") else wanted
    return {
        name: ceil(whole[name] - taken.get(name, 0)) for name, n in wanted.items() if n > 0 and "/" in name
    }


def _size(container: Json, holders: list[Json], enough: Decimal) -> tuple[Decimal | bool, ...]:
    """Returns the sort key for choosing the container whose resources the checks copy.

    The limits count first, up to `enough` memory and one CPU, because tight limits would starve a check.
    """
    asked = requests_of(container)
    room = min(_limit(container, "memory"), enough), min(_limit(container, "cpu"), Decimal(1))
    return *room, asked.get("memory", Decimal()), asked.get("cpu", Decimal()), container in holders


def _limit(owner: Json, resource: str) -> Decimal:
    """Returns a limit of a container, or of a whole pod. Like the kubelet, it reads zero as no limit."""
    return parse_quantity(((owner.get("resources") or {}).get("limits") or {}).get(resource)) or _UNLIMITED


def _selects_replicas(selector: Mapping[str, str]) -> bool:
    """Says whether a node selector asks for shared GPUs, which are often advertised as whole ones."""
    return (
        selector.get("nvidia.com/gpu.sharing-strategy", "none") != "none"
        or "cloud.google.com/gke-gpu-sharing-strategy" in selector
        or str(selector.get(_PRODUCT)).endswith("-SHARED")
    )


def _selects_slices(selector: Mapping[str, str]) -> bool:
    """Says whether a node selector asks for MIG slices, which are often advertised as whole GPUs."""
    return "cloud.google.com/gke-gpu-partition-size" in selector or "-MIG-" in str(selector.get(_PRODUCT))
