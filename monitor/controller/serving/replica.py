"""Reads and writes a replica, which is a pod that has the label `gpugate.io/serving`."""

import math
from dataclasses import dataclass

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.api.serving import ServingStatus, serving_status_of
from gpugate.config.resources import ResourceNames
from gpugate.kube.claims import uses_gpu
from gpugate.kube.client import PODS, Api, ApiError, namespaced
from gpugate.kube.events import epoch
from gpugate.kube.pods import annotations_of, has_ended
from monitor.controller.reconciler import for_each

TRUE, FALSE = "true", "false"
_NOT_FOUND = 404


@dataclass(frozen=True, slots=True)
class Replica:
    uid: str
    node: str
    label: str | None  # the value of `gpugate.io/serving`
    status: ServingStatus | None = None  # the annotation in which gpugate records what it has done
    # When its oldest running GPU container started, by the node's clock. It is infinite if none runs.
    running_since: float = math.inf


def read_replica(pod: Json, kinds: ResourceNames) -> Replica | None:
    """Reads a replica. Returns None for a pod that has not opted in, has no node yet, or is ending."""
    label, node = labels_of(pod).get(names.SERVING_LABEL), pod["spec"].get("nodeName")
    if not (node and _is_marked(pod)) or has_ended(pod):
        return None
    return Replica(pod["metadata"]["uid"], node, label, serving_status_of(pod), _running_since(pod, kinds))


def _is_marked(pod: Json) -> bool:
    return names.SERVING_LABEL in labels_of(pod) or names.SERVING_ANNOTATION in annotations_of(pod)


def labels_of(pod: Json) -> Json:
    return pod["metadata"].get("labels") or {}


def _running_since(pod: Json, kinds: ResourceNames) -> float:
    """Returns when the oldest of a pod's running GPU containers started."""
    with_gpus = {
        container["name"]
        for container in pod["spec"]["containers"]
        if container.get("resources", {}).get("claims") or uses_gpu(container, kinds, {})
    }
    statuses = (
        status for status in pod["status"].get("containerStatuses", ()) if status["name"] in with_gpus
    )
    running = filter(None, (status.get("state", {}).get("running") for status in statuses))
    return min((epoch(state.get("startedAt")) for state in running), default=math.inf)


def write_status(api: Api, pod: Json, status: ServingStatus | None) -> bool:
    """Writes the annotation, and the label that goes with it. Says whether the pod was still there.

    The API server refuses the write if the pod has changed since it was read, so no owner's change is lost.
    """
    metadata, before = pod["metadata"], serving_status_of(pod)
    changes: Json = {
        "resourceVersion": metadata["resourceVersion"],
        "annotations": {names.SERVING_ANNOTATION: status and status.encode()},
    }
    if status and status.is_out:
        changes["labels"] = {names.SERVING_LABEL: FALSE}
    elif before and before.is_out and labels_of(pod).get(names.SERVING_LABEL) == FALSE:
        changes["labels"] = {names.SERVING_LABEL: TRUE}
    try:
        # Patch through the status subresource, as the right to do that cannot change what a pod runs.
        api.patch(
            f"{namespaced(metadata['namespace'], 'pods', metadata['name'])}/status", {"metadata": changes}
        )
    except ApiError as error:
        if error.status != _NOT_FOUND:
            raise
        return False
    return True


def restore_all(api: Api) -> None:
    """Resets each label that gpugate has set to "false", and removes the annotations, before an uninstall."""
    marked = [
        pod for pod in api.items(PODS, {"labelSelector": names.SERVING_LABEL}) if serving_status_of(pod)
    ]

    def restore(pod: Json) -> None:
        write_status(api, pod, None)

    for_each(marked, restore)
