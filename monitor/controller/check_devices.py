"""Decides how gpugate's test pod asks for GPUs. On an empty node, the pod must reach all of the GPUs.

A node is "empty" when no other pod has any of its GPUs. A "replica" is a share of a GPU that NVIDIA's device
plugin offers through time-slicing or MPS.
"""

from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.fleet.supply import DRA_DRIVER, Inventory
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.actions import RunChecks

_CLAIM = "gpus"
_WHOLE, _SLICES = "gpus", "slices"  # the names of the claim's requests
_MIG_CLASS = "mig.nvidia.com"


class DeviceGroup(NamedTuple):
    """The devices that one container gets."""

    limits: Json
    claims: tuple[Json, ...] = ()
    env: tuple[Json, ...] = ()
    gpus: int | None = None  # the most GPUs that the container should see, if that is known
    shared: bool = False  # the devices are known to be MIG slices or replicas
    sliced: bool = False  # the devices are known to be MIG slices
    exclusive: bool = True  # on an empty node, no other pod can get a share of the GPUs during the checks


def device_groups(run: RunChecks, node: Node, settings: Settings, inventory: Inventory) -> list[DeviceGroup]:
    """Returns a group for each kind of device that the run tests.

    Each kind needs containers of its own. A container that asks NVIDIA's plugin for several kinds gets only
    one kind, and CUDA hides whole GPUs from a process that can see a MIG slice.
    """
    if not node.gpu_resource:
        return _claimed_groups(run, settings, inventory)
    if node.labels.get(names.MPS_LABEL) == "true":
        return [_mps_group(run, node)]
    kinds = settings.resource_names
    amounts = {node.gpu_resource: run.gpus}
    if run.node.empty:
        others = (name for name in sorted(node.allocatable) if kinds.is_gpu(name) and name not in amounts)
        amounts |= {name: node.allocatable[name] for name in others if node.allocatable[name]}
    groups = [
        DeviceGroup({name: count}, gpus=count, shared=kinds.is_partial(name), sliced=kinds.is_mig(name))
        for name, count in amounts.items()
    ]
    return sorted(groups, key=lambda group: group.sliced)


def most_groups(node: Node, settings: Settings, inventory: Inventory) -> int:
    """Returns the most device groups that a test pod on this node can have. Each check runs once for each."""
    if not node.gpu_resource:
        return 2 if 0 < inventory.mig < inventory.gpus else 1
    offered = [
        name for name, count in node.allocatable.items() if count and settings.resource_names.is_gpu(name)
    ]
    return max(1, len(offered))


def _mps_group(run: RunChecks, node: Node) -> DeviceGroup:
    """Returns the group for a node with MPS. It has one replica, because NVIDIA's plugin refuses more.

    The other replicas stay free for other pods. So the container gets all GPUs, and may put load on them,
    only while a hold or a cordon keeps other pods away.
    """
    if run.node.empty and not node.supply.schedulable:
        every_gpu = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}
        return DeviceGroup({node.gpu_resource: 1}, env=(every_gpu,), shared=True)
    return DeviceGroup({node.gpu_resource: 1}, gpus=1, shared=True, exclusive=False)


def _claimed_groups(run: RunChecks, settings: Settings, inventory: Inventory) -> list[DeviceGroup]:
    """Returns the groups of devices on a node that offers its GPUs through DRA."""
    requests = _requested_classes(run, settings, inventory)
    if settings.verify.resource_claim_template or len(requests) == 1:
        return [DeviceGroup({}, claims=({"name": _CLAIM},))]
    return [
        DeviceGroup({}, claims=({"name": _CLAIM, "request": request},), sliced=request == _SLICES)
        for request in requests
    ]


def pod_claims(run: RunChecks, settings: Settings, inventory: Inventory) -> list[Json]:
    """Returns the pod's `resourceClaims` on a node that offers its GPUs through DRA."""
    return [{"name": _CLAIM, "resourceClaimTemplateName": _template_name(run, settings, inventory)}]


def claim_template(run: RunChecks, settings: Settings, api_version: str, inventory: Inventory) -> Json:
    """Returns the ResourceClaimTemplate with which the test pod claims the node's free GPUs.

    A claim for `All` stays pending until every GPU is free, so it is used only on an empty node.
    """
    amount: Json = {"allocationMode": "All"} if run.node.empty else {"count": run.gpus}
    requests = []
    for name, device_class in _requested_classes(run, settings, inventory).items():
        exactly = {"deviceClassName": device_class, **amount}
        requests.append(
            {"name": name} | (exactly if api_version.endswith("v1beta1") else {"exactly": exactly})
        )
    labels = {"app.kubernetes.io/name": "gpugate"}
    return {
        "apiVersion": api_version,
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": _template_name(run, settings, inventory), "labels": labels},
        "spec": {"spec": {"devices": {"requests": requests}}},
    }


def _requested_classes(run: RunChecks, settings: Settings, inventory: Inventory) -> dict[str, str]:
    """Returns the device class of each request in the claim, by the request's name.

    A class that the node has no device of is left out, because a request for `All` of it would fail.
    """
    kinds = settings.resource_names
    whole = {_WHOLE: _first_name(kinds.gpu_classes, DRA_DRIVER)}
    if not (run.node.empty and inventory.mig):
        return whole
    slices = {_SLICES: _first_name(kinds.mig_classes, _MIG_CLASS)}
    return whole | slices if inventory.mig < inventory.gpus else slices


def _first_name(globs: list[str], otherwise: str) -> str:
    """Returns the first glob that has no wildcard."""
    return next((glob for glob in globs if "*" not in glob and "?" not in glob), otherwise)


def _template_name(run: RunChecks, settings: Settings, inventory: Inventory) -> str:
    amount = "all" if run.node.empty else run.gpus
    classes = "-".join(_requested_classes(run, settings, inventory).values())
    return settings.verify.resource_claim_template or f"gpugate-{amount}-{classes}"
