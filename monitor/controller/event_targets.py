"""Finds the objects that get an Event about a pod: the pod itself, and its top-level owner."""

from gpugate.api.record import Json
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.events import pod_reference
from monitor.controller.cache.read_pods import read_owner
from monitor.controller.cache.snapshot import Pod

# The kinds of owner, with their API groups, that gpugate may read in order to find the next owner up.
_READABLE = {
    ("apps", "ReplicaSet"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("batch", "Job"),
    ("jobset.x-k8s.io", "JobSet"),
    ("ray.io", "RayCluster"),
    ("", "Pod"),  # the leader of a LeaderWorkerSet's group owns its workers' StatefulSet
}
_MAX_DEPTH = 5


def event_targets(api: Api, pod: Pod) -> list[Json]:
    """Returns references to the pod and to its top-level owner, which outlasts the pod and its log."""
    about = pod_reference(pod.namespace, pod.name, pod.uid)
    if (top := pod.owner) is None:
        return [about]
    for _ in range(_MAX_DEPTH):
        group, _, version = top.api_version.rpartition("/")
        if (group, top.kind) not in _READABLE or not version.isalnum():  # the pod's user wrote these
            break
        path = namespaced(pod.namespace, f"{top.kind.lower()}s", top.name, group=group and top.api_version)
        try:
            above = read_owner(api.get(path))
        except ApiError as error:
            if error.throttled:
                raise
            break
        if above is None:
            break
        top = above
    return [
        about,
        about | {"apiVersion": top.api_version, "kind": top.kind, "name": top.name, "uid": top.uid},
    ]
