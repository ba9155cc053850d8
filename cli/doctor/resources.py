"""Finds, for `gpugate doctor`, GPUs that the cluster offers under a name which the settings do not list."""

from collections import defaultdict
from collections.abc import Iterable

from cli.doctor.result import Result, ok, warning
from cli.views.terminal import some
from gpugate.api.record import Json
from gpugate.config.resources import ResourceNames, is_other_vendors_gpu, matches
from gpugate.fleet.supply import DRA_DRIVER
from gpugate.util.quantity import parse_quantity

# NVIDIA's class for GPUs that are passed through to virtual machines, which no check can open.
_PASSTHROUGH_CLASS = f"vfio.{DRA_DRIVER}"


def judge_resource_names(
    nodes: Iterable[Json], device_classes: Iterable[Json], kinds: ResourceNames
) -> Result:
    """Warns of resources and DeviceClasses that look like GPUs, but are missing from `resourceNames`.

    `nodes` must be all Nodes, because a Node that offers only unknown GPUs does not count as a GPU node.
    """
    nodes_by_resource: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        for resource, amount in node.get("status", {}).get("capacity", {}).items():
            if "/" in resource and parse_quantity(amount) > 0:
                nodes_by_resource[resource].append(node["metadata"]["name"])

    unknown, other_vendors = [], []
    for resource, node_names in sorted(nodes_by_resource.items()):
        if kinds.is_unknown_gpu(resource):
            unknown.append(f"{resource} on {some(node_names)}")
        elif is_other_vendors_gpu(resource):
            other_vendors.append(f"{resource} on {some(node_names)} is another vendor's, and is not checked")
    unknown += [
        f"the DeviceClass {device_class['metadata']['name']}"
        for device_class in device_classes
        if _is_unknown_gpu_class(device_class, kinds)
    ]
    if unknown:
        return warning(
            "these look like GPUs, but the settings do not list them, so their pods get no checks",
            unknown,
            fix="add a resource to resourceNames.gpu, and a DeviceClass to resourceNames.gpuClasses. "
            "Slices belong in resourceNames.mig or migClasses, and replicas in resourceNames.shared",
        )
    return ok("nothing that looks like an NVIDIA GPU is missing from resourceNames", other_vendors)


def _is_unknown_gpu_class(device_class: Json, kinds: ResourceNames) -> bool:
    known = [*kinds.gpu_classes, *kinds.mig_classes, _PASSTHROUGH_CLASS]
    selects_gpus = DRA_DRIVER in str(device_class["spec"].get("selectors"))
    return selects_gpus and not matches(device_class["metadata"]["name"], known)
