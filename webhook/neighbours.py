"""Keeps the checks from disturbing other tools: Kueue, service meshes, and schedulers that share GPUs."""

import hashlib
import json
from collections.abc import Iterator, Mapping

from gpugate.api.record import Json
from gpugate.config.resources import ResourceNames, is_other_vendors_gpu, looks_like_rdma
from gpugate.kube.claims import Claim
from gpugate.kube.pods import annotations_of, requests_of, sidecars
from webhook.affinity import without_hold_affinity
from webhook.hami import is_whole_card

KUEUE_ROLE = "kueue.x-k8s.io/role-hash"
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
# Set if a StatefulSet or the like owns the pod; Kueue names those pods' roles itself.
_KUEUE_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
_ROLE_FIELDS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "runtimeClassName",
    "priority",
    "topologySpreadConstraints",
    "overhead",
    "resourceClaims",
    "resources",
)
# The init containers of service meshes. Each redirects the pod's traffic to a proxy, which does not run yet
# unless it is a native sidecar.
_REDIRECTORS = ("istio-init", "linkerd-init", "kuma-init", "consul-connect-inject-init")


def _asked_for(spec: Json) -> list[str]:
    """Returns the extended resources that the long-running containers ask for.

    It leaves out the resources, such as `gpucores: 100`, that HAMi adds to a request for whole GPUs.
    """
    return sorted(
        {
            name
            for container in [*spec["containers"], *sidecars(spec)]
            for name, amount in requests_of(container).items()
            if amount and "/" in name and not is_whole_card(name, amount)
        }
    )


def shares_of(spec: Json, kinds: ResourceNames) -> list[str]:
    """Returns the pod's resources that ask for a share of a GPU, such as some of its memory."""
    return list(filter(kinds.is_share, _asked_for(spec)))


def unknown_gpu_notes(spec: Json, kinds: ResourceNames) -> Iterator[str]:
    """Yields a note for each resource of the pod that looks like a GPU but gets no checks."""
    for name in _asked_for(spec):
        if kinds.is_unknown_gpu(name):
            yield f"{name} looks like a GPU, but gpugate does not check it: add it to resourceNames.gpu"
        elif is_other_vendors_gpu(name) and not kinds.is_gpu(name):
            yield f"{name} is another vendor's GPU, and gpugate checks only NVIDIA's"


def unknown_rdma(spec: Json, kinds: ResourceNames, claims: Mapping[str, Claim]) -> Iterator[tuple[str, str]]:
    """Yields each unlisted resource or device class that looks like RDMA, with the setting to list it in."""
    for name in _asked_for(spec):
        if looks_like_rdma(name) and not kinds.is_rdma(name) and not kinds.is_gpu(name):
            yield name, "resourceNames.rdma"
    for name in sorted({name for claim in claims.values() for name in claim.like_rdma}):
        yield name, "resourceNames.rdmaClasses"


def place_before_mesh(init_containers: list[Json]) -> int:
    """Returns the index at which to insert the checks: at the end, but before a mesh's init container.

    A service mesh puts its init container last, so that the other init containers still have a network.
    """
    place = len(init_containers)
    while place and init_containers[place - 1]["name"] in _REDIRECTORS:
        place -= 1
    return place


def kueue_role(pod: Json, spec: Json) -> str | None:
    """Returns the role hash for a member of a Kueue pod group, from its `spec` without the checks.

    Kueue would hash the init containers and the affinity too, which gpugate makes differ from pod to pod. A
    group may have only a few roles, and a replacement pod must match one of them. Kueue keeps a role hash
    that is already set. The result is None for a pod that needs no hash from gpugate.
    """
    annotations, labels = annotations_of(pod), (pod.get("metadata") or {}).get("labels") or {}
    if KUEUE_ROLE in annotations or _KUEUE_PARENT in annotations or _KUEUE_GROUP not in labels | annotations:
        return None
    own = without_hold_affinity(spec)
    shape = {key: own.get(key) for key in _ROLE_FIELDS} | {
        key: [(requests_of(container), container.get("ports")) for container in own.get(key) or ()]
        for key in ("initContainers", "containers")
    }
    return hashlib.sha256(json.dumps(shape, sort_keys=True, default=str).encode()).hexdigest()[:8]
