"""Builds gpugate's test pod. It is made from the chart's settings, and copies nothing from a user's pod."""

from decimal import Decimal

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking.policy import Check, Policy
from gpugate.config.injection import NamespaceSettings
from gpugate.config.root import Settings
from gpugate.fleet.supply import Inventory
from gpugate.kube.check_container import CheckBuilder, encode_request, locking_memory, restricted
from gpugate.kube.client import NODES, PODS, Api
from gpugate.kube.pods import effective_requests, requests_of
from gpugate.util.quantity import parse_quantity
from monitor.controller.cache.snapshot import Node
from monitor.controller.check_devices import DeviceGroup, device_groups, pod_claims
from monitor.controller.manifests import marks_of, own_pod_spec, owned_by
from monitor.controller.node.actions import RunChecks

_UNKNOWN = Inventory()
# The annotations of a test pod that gives way to any workload.
_EXPENDABLE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    # Kueue's topology-aware scheduling would otherwise count the test pod's GPUs as taken.
    "kueue.x-k8s.io/podset-unconstrained-topology": "true",
}


def runtime_class_of(api: Api, settings: Settings) -> str:
    """Returns the RuntimeClass for a test pod: the one in the settings, or else `nvidia` if it exists.

    The GPU Operator creates that class wherever NVIDIA's runtime may not be the default.
    """
    stated = settings.verify.runtime_class_name
    return stated or ("nvidia" if api.find("/apis/node.k8s.io/v1/runtimeclasses/nvidia") else "")


def free_cpus(api: Api, node: str) -> Decimal:
    """Returns how many of a node's CPUs no pod has requested. The cache does not keep CPU requests."""
    allocatable = api.get(f"{NODES}/{node}").get("status", {}).get("allocatable", {})
    unfinished = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
    requested = sum(_requested_cpus(pod["spec"]) for pod in api.items(PODS, {"fieldSelector": unfinished}))
    return parse_quantity(allocatable.get("cpu")) - requested


def _requested_cpus(spec: Json) -> Decimal:
    of_the_pod = requests_of(spec).get("cpu", Decimal())
    of_the_containers = effective_requests(spec).get("cpu", Decimal())
    return max(of_the_pod, of_the_containers) + parse_quantity(spec.get("overhead", {}).get("cpu"))


def _cpu_request(gpus: int, free: Decimal) -> Json:
    """Asks for one CPU for each GPU, but for no more than half of what is free.

    The pod never preempts, so a request that does not fit would leave the node untested. The other half
    is for pods that arrive meanwhile.
    """
    millicores = int(1000 * min(Decimal(max(gpus, 1)), free / 2))
    return {"requests": {"cpu": f"{millicores}m"}} if millicores > 0 else {}


def check_pod(
    run: RunChecks,
    node: Node,
    settings: Settings,
    runtime_class: str = "",
    cpus_free: Decimal = Decimal(),
    inventory: Inventory = _UNKNOWN,
) -> Json:
    """Returns the manifest of the pod for a run. It runs each check on each group of devices, in turn."""
    verify, builder = settings.verify, CheckBuilder(settings.images)
    policy = Policy(settings, settings.injection.namespaces.get(run.plan.settings_of, NamespaceSettings()))
    groups = device_groups(run, node, settings, inventory)
    containers = [
        _container(builder, policy.catalogue[name], policy, run, node, group)
        for name in run.plan.checks
        for group in _groups_for(name, groups)
    ]
    if "cpu" not in verify.resources:
        for container in containers:
            container["resources"] |= _cpu_request(run.gpus, cpus_free)
    # Use node affinity, and not nodeName. While another pod is still terminating, the scheduler waits for its
    # devices, but the kubelet would reject a pod that has nodeName.
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    spec = {
        **own_pod_spec(settings),
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
        },
        "initContainers": containers[:-1],
        "containers": containers[-1:],
        "volumes": list(builder.volumes.values()),
    }
    if runtime_class:
        spec["runtimeClassName"] = runtime_class
    if not node.gpu_resource:
        spec["resourceClaims"] = pod_claims(run, settings, inventory)
    metadata = {"name": run.step, "ownerReferences": owned_by(node), **marks_of(run.step, node, "check")}
    metadata["annotations"] = verify.pod_annotations | metadata["annotations"]
    if names.NCCL_PEERS in run.plan.checks:
        metadata["labels"][names.PEERS_LABEL] = "true"
        metadata["annotations"][names.GANG_ANNOTATION] = run.plan.gang or run.step
        metadata["annotations"][names.GANG_SIZE_ANNOTATION] = str(run.plan.gang_size or 0)
    if run.plan.gives_way:
        spec |= {"priorityClassName": "gpugate-idle", "terminationGracePeriodSeconds": 2}
        metadata["annotations"] |= _EXPENDABLE
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _groups_for(check: str, groups: list[DeviceGroup]) -> list[DeviceGroup]:
    """Returns the device groups that a check runs on.

    Needless containers are left out, because all containers share the pod's room for termination messages.
    """
    if check == names.NCCL_PEERS:  # the pod is one member of its gang, so it runs this check once
        return groups[:1]
    if check == names.DCGM_DIAG:  # DCGM's diagnostics do not run on MIG slices
        return [group for group in groups if not group.sliced] or groups[:1]
    return groups


def _container(
    builder: CheckBuilder, check: Check, policy: Policy, run: RunChecks, node: Node, group: DeviceGroup
) -> Json:
    """Returns the container that runs one check on one group of devices."""
    settings = policy.settings
    kinds = settings.resource_names
    # Leave out the extended resources that the node lacks, as in a fleet where only some nodes have RDMA.
    # They would keep the pod pending.
    stated = {
        name: n
        for name, n in settings.verify.resources.items()
        if "/" not in name or node.allocatable.get(name)
    }
    wanted = stated if any(map(kinds.is_rdma, stated)) else stated | dict(run.rdma)
    limits = {name: amount for name, amount in wanted.items() if check.fabric or not kinds.is_rdma(name)}
    of_the_run = {
        "checks": policy.checks.for_node_test(run.plan.level, survey=run.plan.survey),
        "survey": run.plan.survey,
        "gpus": group.gpus,
        "rdma": any(map(kinds.is_rdma, limits)),
        "shared": group.shared,
        "verifying": True,
        "node": run.node.model_copy(update={"empty": run.node.empty and group.exclusive}),
    }
    request = policy.request().model_copy(update=of_the_run)
    resources: Json = {"limits": limits | group.limits}
    if group.claims:
        resources["claims"] = list(group.claims)
    env = [{"name": name, "value": value} for name, value in settings.verify.env.items() if check.fabric]
    return builder.build(
        check,
        encode_request(request),
        resources=resources,
        security=locking_memory(as_root=True) if request.rdma else restricted(),
        env=[*env, *group.env],
    )
