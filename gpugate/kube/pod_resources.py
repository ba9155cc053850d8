"""Asks the kubelet which devices it gave to which container, for the agent and the runner."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpugate.kube.grpc_call import call
from gpugate.kube.protobuf import text, values
from gpugate.util.errors import GpugateError
from gpugate.util.paths import resolve

# The kubelet's folder under kubeadm and most other installers, under k0s, and under MicroK8s.
ROOTS = ("/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")
_SOCKET = "pod-resources/kubelet.sock"
_TIMEOUT, _RETRY_INTERVAL = 5, 0.2  # seconds

# The numbers of the fields that are read, by message, from k8s.io/kubelet/pkg/apis/podresources/v1/api.proto.
_RESPONSE_ITEMS = 1  # the pods of a List, or the ContainerDevices of GetAllocatableResources
_POD_NAME, _POD_NAMESPACE, _POD_CONTAINERS = 1, 2, 3  # PodResources
_CONTAINER_NAME, _CONTAINER_DEVICES, _CONTAINER_CLAIMS = 1, 2, 5  # ContainerResources
_RESOURCE_NAME, _DEVICE_IDS = 1, 2  # ContainerDevices
_CLAIM_DEVICES = 4  # DynamicResource
_DRIVER_NAME, _DEVICE_NAME = 2, 4  # ClaimResource


class Device(NamedTuple):
    container: str  # an app container or a sidecar: the kubelet lists no other
    kind: str  # the extended resource, or the DRA driver
    id: str
    by_dra: bool = False


class PodDevices(NamedTuple):
    namespace: str
    name: str  # the kubelet gives no uid, so a pod name that is used again can be listed twice
    devices: tuple[Device, ...]


def find_kubelet_root(host_root: Path, stated: str) -> str | None:
    """Returns the kubelet's folder, or None if it has no socket. If `stated` is empty, tries `ROOTS`."""
    candidates = (stated,) if stated else ROOTS
    return next((root for root in candidates if resolve(host_root, f"{root}/{_SOCKET}").is_socket()), None)


def list_pod_devices(host_root: Path, kubelet_root: str, *, retry_for: float = _TIMEOUT) -> list[PodDevices]:
    """Returns the devices of each pod. A failed call is repeated for `retry_for` seconds."""
    return read_pod_devices(_ask(host_root, kubelet_root, "List", retry_for))


def list_offered_devices(host_root: Path, kubelet_root: str) -> list[Device]:
    """Returns the devices that the node's plugins offer as healthy, whether or not a pod has them."""
    return read_offered_devices(_ask(host_root, kubelet_root, "GetAllocatableResources", _TIMEOUT))


def _ask(host_root: Path, kubelet_root: str, method: str, retry_for: float) -> bytes:
    """Calls the kubelet. It connects afresh each time, since a restarted kubelet has a new socket."""
    socket = resolve(host_root, f"{kubelet_root}/{_SOCKET}")
    deadline = time.monotonic() + retry_for
    while True:
        try:
            return call(socket, f"/v1.PodResourcesLister/{method}", timeout=_TIMEOUT)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise GpugateError(f"the kubelet does not say which devices pods have: {error}") from error
            time.sleep(_RETRY_INTERVAL)


def read_pod_devices(response: bytes) -> list[PodDevices]:
    """Decodes the answer to List."""
    return [
        PodDevices(text(pod, _POD_NAMESPACE), text(pod, _POD_NAME), tuple(_devices(pod)))
        for pod in values(response, _RESPONSE_ITEMS)
    ]


def read_offered_devices(response: bytes) -> list[Device]:
    """Decodes the answer to GetAllocatableResources."""
    return list(_plugin_devices("", values(response, _RESPONSE_ITEMS)))


def _devices(pod: bytes) -> Iterator[Device]:
    for container in values(pod, _POD_CONTAINERS):
        name = text(container, _CONTAINER_NAME)
        yield from _plugin_devices(name, values(container, _CONTAINER_DEVICES))
        for claim in values(container, _CONTAINER_CLAIMS):
            for device in values(claim, _CLAIM_DEVICES):
                yield Device(name, text(device, _DRIVER_NAME), text(device, _DEVICE_NAME), by_dra=True)


def _plugin_devices(container: str, groups: list[bytes]) -> Iterator[Device]:
    for group in groups:
        resource = text(group, _RESOURCE_NAME)
        for device_id in values(group, _DEVICE_IDS):
            yield Device(container, resource, device_id.decode())
