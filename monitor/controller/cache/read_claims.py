"""Distinguishes GPU pods from pods whose DRA claims hold only other devices, such as a network adapter."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gpugate.api.record import Json
from gpugate.config.resources import ResourceNames
from gpugate.fleet.supply import DeviceId, read_claimed
from gpugate.kube.claims import holds_no_gpu
from monitor.controller.cache.snapshot import Pod


class AllocatedClaim(NamedTuple):
    gpus: tuple[DeviceId, ...]  # the devices of NVIDIA's DRA driver that no other claim can now get
    holds_no_gpu: bool
    node: str  # empty if its devices belong to no single node


def read_allocated_claim(claim: Json, resources: ResourceNames) -> AllocatedClaim | None:
    """Returns what the cache keeps of a ResourceClaim, or None if the claim is not allocated."""
    if (allocation := claim.get("status", {}).get("allocation")) is None:
        return None
    terms = allocation.get("nodeSelector", {}).get("nodeSelectorTerms", ())
    nodes = (name for term in terms for field in term.get("matchFields", ()) for name in field["values"])
    return AllocatedClaim(read_claimed(claim) or (), holds_no_gpu(claim, resources), next(nodes, ""))


def with_claims_resolved(pod: Pod, has_no_gpu: Callable[[str, str], bool]) -> Pod:
    """Returns the pod marked as using no GPUs, if each of its claims is known to hold no GPU.

    Any other pod is returned unchanged. `has_no_gpu` is given a claim's namespace and name.
    """
    if pod.gpus or not pod.claims or not all(has_no_gpu(pod.namespace, name) for name in pod.claims):
        return pod
    return replace(pod, uses_gpus=False, rank="", unstarted=pod.unstarted and not pod.unchecked)
