"""Works out which GPUs a cause names, which pods have them, and which GPUs and adapters are free."""

from collections.abc import Collection

from gpugate.api.causes import BaseCause
from gpugate.api.report import DeviceUser
from gpugate.api.result import same_gpu
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import NodeSnapshot, Pod

# The most units of an RDMA resource that a test asks for. No machine has more adapters than this. A plugin
# that shares adapters offers hundreds of units, and any one unit gives access to all of the adapters.
_MAX_ADAPTERS = 32


def in_inventory(view: NodeSnapshot, named: Collection[str]) -> tuple[str, ...]:
    """Returns the agent's own UUIDs for the named GPUs, so that no untrusted text reaches a command."""
    inventory = view.record.gpus if view.record else ()
    return tuple(gpu for gpu in inventory if any(same_gpu(gpu, name) for name in named))


def gpus_named(view: NodeSnapshot, cause: BaseCause) -> tuple[str, ...]:
    return in_inventory(view, cause.named_gpus)


def devices_of(view: NodeSnapshot, pod: Pod) -> DeviceUser | None:
    """Returns the agent's report of which devices a pod has, or None if the agent has not reported it."""
    users = view.record.users if view.record else ()
    return next((user for user in users if user.uid == pod.uid), None)


def has_any(view: NodeSnapshot, pod: Pod, gpus: Collection[str]) -> bool | None:
    """Says whether a pod has one of these GPUs. None where that is not known."""
    user = devices_of(view, pod)
    return any(gpu in gpus for gpu in user.gpus) if user else None


def has_gpu_pods(view: NodeSnapshot) -> bool:
    return any(pod.uses_gpus and not pod.finished for pod in view.pods)


def is_starting_on_gpus(pod: Pod) -> bool:
    return pod.uses_gpus and pod.unstarted


def lender(view: NodeSnapshot, settings: Settings) -> Pod | None:
    """Returns the pod whose GPUs a test may borrow: the drained `slurmd` of a node that a hold has cordoned.

    Only the runner can reach borrowed GPUs. The runner runs no custom check and tests no share of a GPU, so
    there is no lender where either would be needed.
    """
    if not (view.node.held and view.node.cordoned and settings.runner.enabled):
        return None
    if any(check.enabled for check in settings.injection.custom) or not (view.by_dra or are_whole(view)):
        return None
    return next((pod for pod in view.pods if pod.lends_gpus and pod.deletion_deadline is None), None)


def free_gpus(view: NodeSnapshot, settings: Settings) -> int:
    """Counts the GPUs that no pod has, and those that can be borrowed from the `lender`.

    The kubelet chooses which GPUs a pod gets, so a test asks for all of the free ones.
    """
    lending = lender(view, settings)
    node, running = view.node, [pod for pod in view.pods if not pod.finished and pod is not lending]
    if not node.gpu_resource:
        return _unclaimed(view, settings, [pod for pod in running if pod.uses_gpus])
    used = sum(count for pod in running for resource, count in pod.gpus if resource == node.gpu_resource)
    return max(0, node.allocatable[node.gpu_resource] - used)


def has_withdrawn_gpus(view: NodeSnapshot) -> bool:
    """Says whether the device plugin offers fewer GPUs than it has. The API does not say which."""
    return any(offer.allocatable < offer.capacity for offer in view.node.supply.offers)


def why_unavailable(view: NodeSnapshot) -> str:
    """Says why a run could not have a GPU. The words complete "The GPU was ..."."""
    if not has_withdrawn_gpus(view):
        return "not free to be tested"
    withdrawn = "withdrawn by the device plugin, and so not tested"
    return f"in use or {withdrawn}" if has_gpu_pods(view) else withdrawn


def free_whole_gpus(view: NodeSnapshot, settings: Settings) -> int:
    """Counts the whole GPUs that a device plugin offers and no pod has, even on a node with MIG slices."""
    node, kinds = view.node, settings.resource_names
    whole = {name for name in node.allocatable if kinds.is_gpu(name) and not kinds.is_partial(name)}
    used = sum(count for pod in view.pods if not pod.finished for name, count in pod.gpus if name in whole)
    return max(0, sum(node.allocatable[name] for name in whole) - used)


def _unclaimed(view: NodeSnapshot, settings: Settings, pods: list[Pod]) -> int:
    """Counts the free GPUs under DRA.

    With a site's own claim template, with MIG or with no inventory, single GPUs cannot be counted. The result
    is then 1 for a node that has no GPU pods, and otherwise 0.
    """
    record, stated = view.record, bool(settings.verify.resource_claim_template)
    if stated or not (view.by_dra and record and record.gpus) or record.inventory.mig:
        return int((stated or view.by_dra) and not pods)
    users = [devices_of(view, pod) for pod in pods]
    # A pod whose devices are not yet known may have any of the GPUs.
    taken = {gpu for user in users for gpu in (user.gpus if user else record.gpus)}
    return len(set(record.gpus) - taken)


def are_whole(view: NodeSnapshot) -> bool:
    """Says whether a device plugin offers each of the node's GPUs as one unit."""
    node, count = view.node, len(view.record.gpus) if view.record else 0
    units = sum(offer.capacity for offer in node.supply.offers if offer.resource == node.gpu_resource)
    return 0 < units <= count and node.supply.replicas <= 1


def free_rdma(view: NodeSnapshot, settings: Settings) -> tuple[tuple[str, int], ...]:
    """Returns each RDMA resource of which some is free, and how much of it a run should ask for."""
    free = {name: n for name, n in view.node.allocatable.items() if settings.resource_names.is_rdma(name)}
    for name, count in (used for pod in view.pods if not pod.finished for used in pod.rdma):
        free[name] = free.get(name, 0) - count
    return tuple((name, min(count, _MAX_ADAPTERS)) for name, count in free.items() if count > 0)


def adapters_in_use(view: NodeSnapshot) -> set[str]:
    """Returns the RDMA resources through which pods may be sending. A test would slow those jobs."""
    working = (pod for pod in view.pods if not (pod.finished or pod.failure or pod.lends_gpus))
    return {resource for pod in working for resource, count in pod.rdma if count}


def adapters_are_shared(view: NodeSnapshot) -> bool:
    """Says whether a job may be using the very ports that gpugate's test pod would get.

    If a plugin offers more units than there are ports, it shares the ports or offers their virtual functions.
    """
    ports = view.record.shape.ports if view.record and view.record.shape else 0
    if any(pod.lends_gpus for pod in view.pods):  # the runner treats borrowed adapters as shared
        return True
    return any(view.node.allocatable.get(resource, 0) > ports for resource in adapters_in_use(view))
