"""Reads the node's pods into the two small forms that the runner keeps.

Every pod is a `BoundPod`, which tells whether it may use devices. A pod that still waits for its checks is a
`PendingPod` too.
"""

from dataclasses import dataclass
from typing import NamedTuple

from pydantic import ValidationError

from gpugate.api import names
from gpugate.api.checks import BUILT_IN
from gpugate.api.record import Json
from gpugate.checking import channel
from gpugate.checking.request import CheckRequest
from gpugate.config.resources import ResourceNames
from gpugate.kube.pods import (
    annotations_of,
    check_containers,
    check_of,
    effective_requests,
    gpu_requests,
    requests_of,
)
from gpugate.kube.slinky import read_slurmd


class CheckContainer(NamedTuple):
    """A check's init container that may ask the runner. The pod's owner may have forged any field."""

    name: str  # the container's name
    check: str  # the check's name
    volume: str  # the emptyDir that has its socket
    on_node: bool  # the runner runs the check; otherwise it only reports known faults
    observe: bool  # a failure must not stop the pod
    shared: bool  # the pod's GPUs are known to be MIG slices or replicas
    users: frozenset[str]  # the names of the app containers and later sidecars, whose devices are checked


@dataclass(frozen=True)
class PendingPod:
    """A pod that has checks and has not started yet."""

    namespace: str
    name: str
    uid: str
    checks: tuple[CheckContainer, ...]
    apps: frozenset[str]  # the names of the app containers
    started: bool  # an app container is running
    # For each container that has devices: how often it has been restarted, and whether it is running.
    device_users: tuple[tuple[int, bool], ...]
    # A sidecar runs beside the checks, and may use the GPUs without requesting them.
    has_sidecar: bool = False
    group: str = ""  # the encoded partners that the controller has assigned for `nccl-peers`, or empty


class BoundPod(NamedTuple):
    """A pod of this node that has not ended, with or without checks."""

    namespace: str
    name: str
    uid: str
    wants_devices: bool = False  # it asks for devices of any kind, by an extended resource or by a claim
    is_starting: bool = False  # it wants devices, and the kubelet may have yet to choose them
    gpus: int = 0  # how many it asks for by an extended resource
    has_claims: bool = False  # one of its containers uses a DRA claim
    shares_gpus: bool = False  # it asks for a part of a GPU that another scheduler chooses
    lends_gpus: bool = False  # it is a `slurmd` in which Slurm runs no job, and starts none


def read_bound_pod(pod: Json, kinds: ResourceNames) -> BoundPod:
    metadata, spec = pod["metadata"], pod["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    wants_devices = bool(spec.get("resourceClaims")) or any(map(_has_devices, containers))
    slurmd = read_slurmd(pod)
    return BoundPod(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        wants_devices,
        is_starting=wants_devices and _is_pending(pod),
        gpus=sum(gpu_requests(spec, kinds).values()),
        has_claims=any(container.get("resources", {}).get("claims") for container in containers),
        shares_gpus=any(amount and kinds.is_share(name) for name, amount in effective_requests(spec).items()),
        lends_gpus=slurmd is not None and slurmd.lends_gpus,
    )


def salvage_bound_pod(pod: Json) -> BoundPod:
    """Describes a pod that cannot be parsed. To be safe, the pod is assumed to be about to get any GPU."""
    metadata = pod["metadata"]
    return BoundPod(metadata["namespace"], metadata["name"], metadata["uid"], True, is_starting=True)


def _is_pending(pod: Json) -> bool:
    return bool(pod.get("status", {}).get("phase", "Pending") == "Pending")


def read_pending_pod(pod: Json) -> PendingPod | None:
    """Returns None for a pod that has no checks, has left the phase Pending, or is being deleted."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    if "deletionTimestamp" in metadata or not (_is_pending(pod) and check_containers(pod)):
        return None
    inits = spec["initContainers"]
    apps = frozenset(container["name"] for container in spec["containers"])
    with_devices = {
        container["name"] for container in (*inits, *spec["containers"]) if _has_devices(container)
    }
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return PendingPod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        checks=_read_checks(spec, apps),
        apps=apps,
        has_sidecar=any(map(_is_sidecar, inits)),
        group=annotations_of(pod).get(names.PEERS_ANNOTATION, ""),
        started=any(container["name"] in apps and _is_running(container) for container in statuses),
        device_users=tuple(
            (container.get("restartCount", 0), _is_running(container))
            for container in statuses
            if container["name"] in with_devices
        ),
    )


def _is_running(container_status: Json) -> bool:
    return "running" in container_status.get("state", {})


def _is_sidecar(init_container: Json) -> bool:
    return "restartPolicy" in init_container


def _read_checks(spec: Json, apps: frozenset[str]) -> tuple[CheckContainer, ...]:
    inits, checks = spec["initContainers"], []
    empty_dirs = {volume["name"] for volume in spec.get("volumes", ()) if "emptyDir" in volume}
    for position, container in enumerate(inits):
        later_sidecars = (later["name"] for later in inits[position:] if _is_sidecar(later))
        if check := _read_check(container, empty_dirs, apps.union(later_sidecars)):
            checks.append(check)
    return tuple(checks)


def _has_devices(container: Json) -> bool:
    counted = any("/" in name and amount for name, amount in requests_of(container).items())
    return counted or bool(container.get("resources", {}).get("claims"))


def _read_check(container: Json, empty_dirs: set[str], users: frozenset[str]) -> CheckContainer | None:
    """Describes a check's container, or returns None if the container may not ask the runner.

    A sidecar may never ask, because it would still be running when the app runs.
    """
    env = {variable["name"]: variable.get("value", "") for variable in container.get("env", ())}
    mounts = container.get("volumeMounts", ())
    volume = next((mount["name"] for mount in mounts if mount["mountPath"] == channel.FOLDER), "")
    check, role = check_of(container), env.get(channel.RUNNER_VARIABLE)
    if check not in BUILT_IN or not role or volume not in empty_dirs or _is_sidecar(container):
        return None
    try:
        request = CheckRequest.model_validate_json(env.get(channel.REQUEST_VARIABLE, "{}"))
    except ValidationError:
        request = CheckRequest()
    return CheckContainer(
        container["name"], check, volume, role == channel.RUNS_IT, request.observe, request.shared, users
    )
