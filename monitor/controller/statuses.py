"""Writes the status of a GpuRequest, a GpuMaintenance or a pod."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from gpugate.api.maintenance import MaintenanceStatus, NodeProgress
from gpugate.api.record import Json
from gpugate.api.request import RequestStatus
from gpugate.kube.client import JSON_PATCH, MAINTENANCES, REQUESTS, STRATEGIC_PATCH, Api, ApiError, namespaced

_GONE = (404, 409, 422)  # 409 and 422 mean that the pod of this name now has another uid


class PodReference(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> str: ...


def set_request_status(api: Api, name: str, uid: str, status: RequestStatus) -> None:
    """Writes a GpuRequest's status. The write fails if the name now belongs to a newer GpuRequest."""
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": uid},
        {"op": "add", "path": "/status", "value": status.to_json()},
    ]
    api.patch(f"{REQUESTS}/{name}/status", patch, JSON_PATCH)


def set_maintenance_progress(api: Api, name: str, nodes: Iterable[str], progress: NodeProgress) -> None:
    """Sets these nodes' entries in a GpuMaintenance's status, and leaves the other entries as they are."""
    # Keeps unset times as null, so that the merge patch removes them.
    entry = progress.model_dump(mode="json")
    api.patch(f"{MAINTENANCES}/{name}/status", {"status": {"nodes": dict.fromkeys(nodes, entry)}})


def replace_maintenance_status(api: Api, name: str, version: str, status: MaintenanceStatus) -> None:
    """Writes the whole status. The write fails if the object has changed since resourceVersion `version`."""
    patch = [
        {"op": "add", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/status", "value": status.to_json()},
    ]
    api.patch(f"{MAINTENANCES}/{name}/status", patch, JSON_PATCH)


def patch_pod_status(
    api: Api, pod: PodReference, *, annotations: Mapping[str, str], conditions: Sequence[Json] = ()
) -> None:
    """Sets a pod's annotations and conditions through its status subresource.

    The right to patch the status cannot change what a pod runs, unlike the right to patch the pod. A pod that
    is gone is no error, and a later pod of the same name is left alone.
    """
    patch: Json = {"metadata": {"uid": pod.uid, "annotations": annotations}}
    if conditions:
        patch["status"] = {"conditions": conditions}
    try:
        api.patch(f"{namespaced(pod.namespace, 'pods', pod.name)}/status", patch, STRATEGIC_PATCH)
    except ApiError as error:
        if error.status not in _GONE:
            raise
