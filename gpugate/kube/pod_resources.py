"""The kubelet's pod-resources API, which says which devices it gave to which container."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpugate.kube.grpc_call import call
from gpugate.kube.protobuf import text, values
from gpugate.util.errors import GpugateError
from gpugate.util.paths import resolve

# Those of kubeadm and most others, of k0s, and of MicroK8s.
ROOTS = ("/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")
_SOCKET = "pod-resources/kubelet.sock"
_SECONDS, _RETRY = 5, 0.2


class Device(NamedTuple):
    container: str  # an app container or a sidecar: the kubelet lists no other
    kind: str  # the extended resource, or the DRA driver
    id: str
    by_dra: bool = False


class PodDevices(NamedTuple):
    namespace: str
    name: str  # there is no uid, so a name that is used again can be listed twice
    devices: tuple[Device, ...]


def find_kubelet_root(host_root: Path, stated: str) -> str | None:
    candidates = (stated,) if stated else ROOTS
    return next((root for root in candidates if resolve(host_root, f"{root}/{_SOCKET}").is_socket()), None)


def list_pod_devices(host_root: Path, kubelet_root: str, *, patience: float = _SECONDS) -> list[PodDevices]:
    return read_pod_devices(_ask(host_root, kubelet_root, "List", patience))


def list_offered_devices(host_root: Path, kubelet_root: str) -> list[Device]:
    """Returns the devices that the node's plugins offer as healthy, whether or not a pod has them."""
    groups = values(_ask(host_root, kubelet_root, "GetAllocatableResources", _SECONDS), 1)
    return [Device("", text(group, 1), each.decode()) for group in groups for each in values(group, 2)]


def _ask(host_root: Path, kubelet_root: str, method: str, patience: float) -> bytes:
    """It connects afresh each time, since a kubelet that restarts makes its socket anew."""
    socket = resolve(host_root, f"{kubelet_root}/{_SOCKET}")
    deadline = time.monotonic() + patience
    while True:
        try:
            return call(socket, f"/v1.PodResourcesLister/{method}", timeout=_SECONDS)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise GpugateError(f"the kubelet does not say which devices pods have: {error}") from error
            time.sleep(_RETRY)


def read_pod_devices(response: bytes) -> list[PodDevices]:
    return [PodDevices(text(pod, 2), text(pod, 1), tuple(_devices(pod))) for pod in values(response, 1)]


def _devices(pod: bytes) -> Iterator[Device]:
    for container in values(pod, 3):
        name = text(container, 1)
        for group in values(container, 2):
            kind = text(group, 1)
            yield from (Device(name, kind, each.decode()) for each in values(group, 2))
        for claim in values(container, 5):
            yield from (Device(name, text(each, 2), text(each, 4), by_dra=True) for each in values(claim, 4))
