"""Recognises the DaemonSets of the GPU stack, such as the driver and the device plugin.

If one of them does not tolerate gpugate's taint, the controller holds its nodes by a cordon instead.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.pods import tolerates

# Nothing marks a DaemonSet as part of the GPU stack, so this goes by its name and its images.
_STACK = re.compile(
    r"nvidia|dcgm|gpu-feature-discovery|node-feature-discovery|nfd-worker|mofed|doca-driver|mellanox"
    r"|rdma|sriov-device-plugin|efa-k8s-device-plugin|gpugate-agent"
)
# NVIDIA's registry also has frameworks, such as nvidia/pytorch, so an image's folder alone says nothing.
_STACK_IMAGE = re.compile(r"nvidia/(driver|gpu-operator|k8s|cloud-native|mellanox)")
# The device plugin's name under the GPU Operator, the plain manifest and the Helm chart. The plugin's MPS
# daemon has a longer name, and does not match.
_DEVICE_PLUGIN = re.compile(r"nvidia-device-plugin(-daemonset)?$")
# The GPU Operator changes node labels with this prefix to pause a DaemonSet's pod. The pod is needed again
# afterwards, so these labels are left out of a selector.
_PAUSABLE = "nvidia.com/gpu.deploy."


def is_of_stack(daemon_set: Json) -> bool:
    """Says whether a node's GPUs or adapters may need this DaemonSet."""
    spec = daemon_set["spec"]["template"]["spec"]
    if not _reaches_host(spec):
        return False
    images = (container.get("image", "") for container in spec["containers"])
    return bool(_STACK.search(daemon_set["metadata"]["name"])) or any(
        _STACK_IMAGE.search(image) or _STACK.search(image.rpartition("/")[2]) for image in images
    )


def is_gpu_device_plugin(pod: Json) -> bool:
    """Says whether a pod is NVIDIA's device plugin, and a DaemonSet would create it again."""
    owners = (owner for owner in pod["metadata"].get("ownerReferences", ()) if owner["kind"] == "DaemonSet")
    return any(_DEVICE_PLUGIN.search(owner["name"]) for owner in owners) and _reaches_host(pod["spec"])


def _reaches_host(pod_spec: Json) -> bool:
    """Says whether a pod is privileged or mounts the node's files.

    Every driver, device plugin and node labeller does one or the other, and Pod Security denies tenants both.
    """
    containers = (*pod_spec.get("initContainers", ()), *pod_spec["containers"])
    privileged = any(container.get("securityContext", {}).get("privileged") for container in containers)
    return privileged or any("hostPath" in volume for volume in pod_spec.get("volumes", ()))


def pod_tolerates(pod_spec: Json, taint: str, value: str = "") -> bool:
    return any(tolerates(toleration, taint, value) for toleration in pod_spec.get("tolerations", ()))


def label_sums(labels: Mapping[str, str]) -> bytes:
    """Returns a four-byte checksum of each label, which is enough to match a selector.

    The labels of a large fleet would fill the controller's memory. A GpuHistory stores the checksums too, so
    that `gpugate history -l` finds nodes that are gone. A collision is harmless.
    """
    return b"".join(crc32(f"{key}={value}".encode()).to_bytes(4) for key, value in labels.items())


class Intolerant(NamedTuple):
    """A DaemonSet of the GPU stack that does not tolerate gpugate's taint.

    Only its node selector is kept. Ignoring its affinity errs towards a cordon, which is the safe side.
    """

    selector: tuple[bytes, ...]  # the `label_sums` of each label in the node selector

    def selects(self, sums: bytes) -> bool:
        """Says whether the DaemonSet runs on a node with these `label_sums`."""
        return all(label in sums for label in self.selector)


def read_intolerant(daemon_set: Json) -> Intolerant | None:
    """Returns the DaemonSet's selector if gpugate's taint would keep a part of the GPU stack off a node."""
    spec = daemon_set["spec"]["template"]["spec"]
    if not is_of_stack(daemon_set) or pod_tolerates(spec, names.UNHEALTHY_TAINT):
        return None
    selector = (spec.get("nodeSelector") or {}).items()
    return Intolerant(
        tuple(label_sums({key: value}) for key, value in selector if not key.startswith(_PAUSABLE))
    )
