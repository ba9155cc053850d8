"""Finds out which of a pod's DRA claims are for GPUs or RDMA adapters.

A pod only names its claims, so the webhook must look them up.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from cachetools.func import ttl_cache

from gpugate.api.record import Json
from gpugate.config.resources import LIKE_A_GPU, ResourceNames, looks_like_rdma, matches
from gpugate.kube.client import Api, namespaced
from gpugate.kube.pods import requests_of

# By kind, the field of a pod's claim that names such an object.
SOURCES = {"ResourceClaim": "resourceClaimName", "ResourceClaimTemplate": "resourceClaimTemplateName"}
LOOKUP_SECONDS = 1.0
_CACHE_SECONDS = 10
# A selector that excludes RDMA. DRANET offers plain interfaces in the same device class as RDMA adapters.
_NOT_RDMA = re.compile(r"\.rdma *(?:== *false|!= *true)")
_VERSIONS = ("v1", "v1beta2", "v1beta1")


@dataclass(frozen=True)
class Claim:
    """What a ResourceClaim, or its template, asks for."""

    gpu_requests: frozenset[str]  # the names of its requests that are for GPUs
    partial: bool  # other pods may be using those GPUs
    rdma_requests: frozenset[str] = frozenset()
    # Device classes that look like RDMA, but that the settings do not list.
    like_rdma: frozenset[str] = frozenset()
    unread: bool = False  # the claim could not be read, and is assumed to be for GPUs


def read_claim(obj: Json, resources: ResourceNames) -> Claim:
    """Reads a ResourceClaim or a ResourceClaimTemplate, of any API version.

    An object with no `kind`, as the items of a list are, is read as a ResourceClaim.
    """
    spec = obj["spec"]["spec"] if obj.get("kind") == "ResourceClaimTemplate" else obj["spec"]
    devices = spec.get("devices") or {}
    gpus, rdma, like_rdma = set(), set(), set()
    partial = _is_shared(obj, devices)
    for request, option in _options(devices):
        device_class = option.get("deviceClassName", "")
        sliced = matches(device_class, resources.mig_classes)
        if sliced or matches(device_class, resources.gpu_classes):
            gpus.add(request["name"])
            if sliced or option.get("adminAccess") or option.get("capacity"):
                partial = True
        elif _NOT_RDMA.search(str(option.get("selectors"))):
            continue
        elif matches(device_class, resources.rdma_classes):
            rdma.add(request["name"])
        elif looks_like_rdma(f"{device_class} {option.get('selectors')}"):
            like_rdma.add(device_class)
    return Claim(frozenset(gpus), partial, frozenset(rdma), frozenset(like_rdma))


def _is_shared(claim: Json, devices: Json) -> bool:
    """Says whether another pod already uses the claim, or its driver is told to share the devices."""
    if (claim.get("status") or {}).get("reservedFor"):
        return True
    opaque_configs = (config.get("opaque") or {} for config in devices.get("config") or ())
    return any("sharing" in (opaque.get("parameters") or {}) for opaque in opaque_configs)


def _options(devices: Json) -> Iterator[tuple[Json, Json]]:
    """Yields each request with each of its alternatives. In v1beta1, a request is its own only option."""
    for request in devices.get("requests") or ():
        for option in request.get("firstAvailable") or [request.get("exactly") or request]:
            yield request, option


def claim_sources(spec: Json) -> Iterator[tuple[str, str, str]]:
    """Yields, for each of a pod's claims, its name in the pod, and the kind and name of its object."""
    for claim in spec.get("resourceClaims") or ():
        for kind, field in SOURCES.items():
            if claim.get(field):
                yield claim["name"], kind, claim[field]


def holds_no_gpu(claim: Json, resources: ResourceNames) -> bool:
    """Says whether a ResourceClaim is known to hold no GPU. That can be told only once it is allocated.

    A site's own device class can lead to GPUs too, so the drivers of the allocated devices count as well.
    """
    allocation = (claim.get("status") or {}).get("allocation")
    if allocation is None or read_claim(claim, resources).gpu_requests:
        return False
    results = (allocation.get("devices") or {}).get("results") or ()
    return not any(LIKE_A_GPU.search(result["driver"]) for result in results)


def claim_names(pod: Json) -> tuple[str, ...]:
    """Returns the names of a pod's ResourceClaims.

    The result is empty while any of them has yet to be created from its template.
    """
    statuses = pod.get("status", {}).get("resourceClaimStatuses") or ()
    generated = {status["name"]: status.get("resourceClaimName", "") for status in statuses}
    found = tuple(
        claim.get("resourceClaimName") or generated.get(claim["name"], "")
        for claim in pod["spec"].get("resourceClaims") or ()
    )
    return found if all(found) else ()


def with_unread(spec: Json, claims: Mapping[str, Claim]) -> dict[str, Claim]:
    """Returns all of a pod's claims. Each one that could not be read is taken to be for GPUs."""
    requests = {entry.get("request") or "" for entry in _claim_entries(spec["containers"])}
    unread = Claim(frozenset({"", *requests}), partial=False, unread=True)
    return {name: claims.get(name, unread) for name, _, _ in claim_sources(spec)}


def _claim_entries(containers: list[Json]) -> Iterator[Json]:
    for container in containers:
        yield from (container.get("resources") or {}).get("claims") or ()


def gpu_claims(containers: list[Json], claims: Mapping[str, Claim]) -> list[Json]:
    """Returns the entries of the containers' `resources.claims` that lead to GPUs, without overlaps."""
    return _entries(containers, {name: claim.gpu_requests for name, claim in claims.items()})


def rdma_claims(containers: list[Json], claims: Mapping[str, Claim]) -> list[Json]:
    """Returns the entries for `resources.claims` that lead to the pod's RDMA adapters.

    DRANET gives adapters to the whole pod, so a claim counts even if no container names it.
    """
    entries = _entries(containers, {name: claim.rdma_requests for name, claim in claims.items()})
    for name, claim in claims.items():
        if not claim.rdma_requests or any(entry["name"] == name for entry in entries):
            continue
        if claim.gpu_requests:
            entries += [{"name": name, "request": request} for request in sorted(claim.rdma_requests)]
        else:
            entries.append({"name": name})
    return entries


def _entries(containers: list[Json], wanted: Mapping[str, frozenset[str]]) -> list[Json]:
    """Returns the containers' claim entries that cover a wanted request.

    `wanted` has the names of the wanted requests, by the name of their claim.
    """
    used = dict.fromkeys((entry["name"], entry.get("request")) for entry in _claim_entries(containers))
    found = []
    for name, request in used:
        requests = wanted.get(name, frozenset())
        if not request and requests:
            found.append({"name": name})
        elif request in requests and (name, None) not in used:
            found.append({"name": name, "request": request})
    return found


def uses_gpu(container: Json, resources: ResourceNames, claims: Mapping[str, Claim]) -> bool:
    """Says whether a container asks for a GPU, by an extended resource or by a claim."""
    counted = any(n > 0 and resources.is_gpu(name) for name, n in requests_of(container).items())
    return counted or bool(gpu_claims([container], claims))


class ClaimLookup:
    """Reads a pod's claims within `LOOKUP_SECONDS`. The pods of one large job share one API call."""

    def __init__(
        self, api: Api, resources: ResourceNames, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api, self._resources = api, resources
        self._threads = ThreadPoolExecutor(8, "claim")
        self._cached = ttl_cache(maxsize=1024, ttl=_CACHE_SECONDS, timer=clock)(self._start)

    def of(self, spec: Json, namespace: str) -> dict[str, Claim]:
        """Returns the claims by their names in the pod. One that is missing or comes too late is left out."""
        calls = {name: self._call(namespace, kind, source) for name, kind, source in claim_sources(spec)}
        if not calls:
            return {}
        wait(calls.values(), LOOKUP_SECONDS)
        for call in calls.values():
            call.cancel()  # if still queued, so that a slow API server builds no backlog
        return {name: claim for name, call in calls.items() if (claim := _answer(call))}

    def _call(self, namespace: str, kind: str, name: str) -> Future[Claim | None]:
        call = self._cached(namespace, kind, name)
        # Look up a missing claim again: a template is often applied just after the workload that uses it.
        return self._start(namespace, kind, name) if call.done() and not _answer(call) else call

    def _start(self, namespace: str, kind: str, name: str) -> Future[Claim | None]:
        return self._threads.submit(self._fetch, namespace, f"{kind.lower()}s", name)

    def _fetch(self, namespace: str, resource: str, name: str) -> Claim | None:
        for version in _VERSIONS:
            path = namespaced(namespace, resource, name, group=f"resource.k8s.io/{version}")
            if found := self._api.find(path, timeout=LOOKUP_SECONDS):
                return read_claim(found, self._resources)
        return None


def _answer(call: Future[Claim | None]) -> Claim | None:
    """Returns the claim if the call has ended and found one."""
    return call.result() if call.done() and not call.cancelled() and not call.exception() else None
