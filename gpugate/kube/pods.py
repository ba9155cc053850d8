"""Reads a pod: what it requests, counted as the scheduler counts it, and which checks gpugate gave it."""

from collections.abc import Iterable
from decimal import Decimal
from math import ceil

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.config.resources import ResourceNames
from gpugate.util.quantity import parse_quantity

# Marks a container as a check, and names the check. The mark is in the container itself because copies
# of a pod (`kubectl debug --copy-to`, a pasted spec) keep the containers and drop the metadata.
CHECK_VARIABLE = "GPUGATE_CHECK"
# A JSON object: for each check that was left out, the reason.
SKIPPED_ANNOTATION = f"{names.GROUP}/skipped"
_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"

Amounts = dict[str, Decimal]


def requests_of(container: Json) -> Amounts:
    """Returns a container's requests. As in the API server, a missing request defaults to the limit."""
    resources = container.get("resources") or {}
    stated = {**(resources.get("limits") or {}), **(resources.get("requests") or {})}
    return {name: parse_quantity(amount) for name, amount in stated.items()}


def total(amounts: Iterable[Amounts]) -> Amounts:
    """Adds up amounts by resource."""
    summed: Amounts = {}
    for part in amounts:
        for name, amount in part.items():
            summed[name] = summed.get(name, 0) + amount
    return summed


def sidecars(spec: Json) -> list[Json]:
    """Returns the native sidecars, which are init containers that keep running."""
    return [
        container
        for container in spec.get("initContainers") or ()
        if container.get("restartPolicy") == "Always"
    ]


def effective_requests(spec: Json) -> Amounts:
    """Returns the most that the containers need at one time, without pod-level resources and overhead."""
    peak = total(map(requests_of, [*spec["containers"], *sidecars(spec)]))
    running: Amounts = {}
    for container in spec.get("initContainers") or ():
        needed = total([running, requests_of(container)])
        if container.get("restartPolicy") == "Always":
            running = needed
        for name, amount in needed.items():
            peak[name] = max(peak.get(name, amount), amount)
    return peak


def gpu_requests(spec: Json, resources: ResourceNames) -> dict[str, int]:
    """Returns the effective count of each GPU resource, whole, sliced or shared. Zero is left out."""
    return {name: ceil(n) for name, n in effective_requests(spec).items() if n > 0 and resources.is_gpu(name)}


def check_of(container: Json) -> str | None:
    """Returns the check that an init container runs, or None.

    A check's container has both gpugate's prefix in its name and the variable `CHECK_VARIABLE`.
    """
    if not container["name"].startswith(names.CONTAINER_PREFIX):
        return None
    marks = (entry.get("value") for entry in container.get("env") or () if entry["name"] == CHECK_VARIABLE)
    return next(marks, None)


def check_containers(pod: Json) -> dict[str, str]:
    """Maps the name of each container that runs a check, built-in or custom, to the check's name."""
    containers = pod["spec"].get("initContainers") or ()
    return {container["name"]: check for container in containers if (check := check_of(container))}


def annotations_of(pod: Json) -> Json:
    return (pod.get("metadata") or {}).get("annotations") or {}


def has_finished(pod: Json) -> bool:
    """Says whether all of the pod's containers have stopped for good."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def has_ended(pod: Json) -> bool:
    """Says whether the pod has finished or is being deleted."""
    return has_finished(pod) or "deletionTimestamp" in pod["metadata"]


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)


def is_mirror(pod: Json) -> bool:
    """Says whether it is the API's copy of a static pod, which the kubelet runs from a file on its disk."""
    return _MIRROR_ANNOTATION in annotations_of(pod)


def tolerates(toleration: Json, key: str, value: str = "") -> bool:
    """Says whether a toleration matches a taint that has the effect NoSchedule."""
    return (
        (toleration.get("key") or key) == key
        and (toleration.get("effect") or "NoSchedule") == "NoSchedule"
        and (toleration.get("operator") == "Exists" or (toleration.get("value") or "") == value)
    )
