"""Builds the pods of the demo and the tests, and reads what became of them."""

import json

from gpugate.api.names import CHECKS_ANNOTATION, EXIT_UNHEALTHY, HARDWARE_FAULT, NCCL_PEERS, RUN_IN_ANNOTATION
from gpugate.api.record import Json
from gpugate.api.result import CheckResult
from gpugate.kube.client import Api, namespaced
from sandbox.cluster import GPU, RDMA
from sandbox.images import BASE

PEERS_ONLY = {CHECKS_ANNOTATION: NCCL_PEERS}


def pod_spec(*, gpus: int = 2, rdma: bool = False, prefer: str | None = None, on: str | None = None) -> Json:
    """Returns the spec of a workload that prints which GPUs it was given, and then sleeps."""
    limits = {name: str(count) for name, count in ((GPU, gpus), (RDMA, int(rdma))) if count}
    spec: Json = {
        "terminationGracePeriodSeconds": 1,
        "containers": [
            {
                "name": "train",
                "image": BASE,
                "command": ["sh", "-c", 'echo "$NVIDIA_VISIBLE_DEVICES"; exec sleep infinity'],
                "resources": {"limits": limits},
            }
        ],
    }
    if on:
        spec["nodeSelector"] = {"kubernetes.io/hostname": on}
    if prefer:
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [prefer]}]}
        wishes = [{"weight": 100, "preference": term}]
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}}
    return spec


def keeping_gpus_open(spec: Json) -> Json:
    """Makes the workload of `pod_spec` show as a process on each of its GPUs, as a real one does."""
    script = """
        echo "$NVIDIA_VISIBLE_DEVICES"
        for gpu in $(echo "$NVIDIA_VISIBLE_DEVICES" | tr , ' '); do
          set -- "$@" flock --shared --no-fork "$LD_LIBRARY_PATH/$gpu"
        done
        exec "$@" sleep infinity
    """
    spec["containers"][0]["command"] = ["sh", "-c", script]
    return spec


def running_in(place: str) -> dict[str, str]:
    """Returns the annotations that make a pod's checks run in `place`, which is `node` or `pod`."""
    return {RUN_IN_ANNOTATION: place}


def deployment(name: str, spec: Json, replicas: int = 1, annotations: Json | None = None) -> Json:
    labels = {"app": name}
    template = {"metadata": {"labels": labels, "annotations": annotations or {}}, "spec": spec}
    return {
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


def job(name: str, spec: Json) -> Json:
    """Returns a Job with the failure policy that the manual recommends."""
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "Count", "onExitCodes": {"operator": "In", "values": [EXIT_UNHEALTHY]}},
        {"action": "Ignore", "onPodConditions": [{"type": HARDWARE_FAULT, "status": "True"}]},
    ]
    template = {"metadata": {"labels": {"app": name}}, "spec": spec | {"restartPolicy": "Never"}}
    return {
        "metadata": {"name": name},
        "spec": {"backoffLimit": 5, "podFailurePolicy": {"rules": rules}, "template": template},
    }


def gang_spec(*, gpus: int) -> Json:
    """Returns the spec of a member of `indexed_job`, which has a node to itself."""
    apart = {"labelSelector": {"matchLabels": {"app": "train"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    return pod_spec(gpus=gpus, rdma=True) | {"affinity": affinity}


def indexed_job(spec: Json, size: int, annotations: Json) -> Json:
    made = job("train", spec)
    made["spec"] |= {"completionMode": "Indexed", "completions": size, "parallelism": size}
    made["spec"]["template"]["metadata"]["annotations"] = annotations
    return made


def node_of(pod: Json) -> str | None:
    node: str | None = pod["spec"].get("nodeName")
    return node


def is_running(pod: Json) -> bool:
    return pod["status"].get("phase") == "Running" and "deletionTimestamp" not in pod["metadata"]


def workload_has_started(pod: Json) -> bool:
    """Says whether a main container of the pod has ever started.

    The kubelet also reports a container that never ran as terminated, but with no id.
    """
    return any(status.get("containerID") for status in pod["status"].get("containerStatuses", []))


def results(pod: Json) -> dict[str, CheckResult]:
    """Returns each check's latest result, by the check's name."""
    found = {}
    for status in pod["status"].get("initContainerStatuses", []):
        for state in ("lastState", "state"):
            if result := CheckResult.decode(status.get(state, {}).get("terminated", {}).get("message", "")):
                found[result.check] = result
    return found


def create_nested_pod(api: Api, namespace: str, name: str, spec: Json, depth: int = 1200) -> Json:
    """Creates a pod whose managedFields are nested too deeply for most JSON parsers, Python's too.

    The API server accepts such a pod.
    """
    entry = {"manager": "odd", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    pod = {"metadata": {"name": name, "managedFields": [entry | {"fieldsV1": "NESTED"}]}, "spec": spec}
    text = json.dumps(pod).replace('"NESTED"', '{"f:a":' * depth + "{}" + "}" * depth)
    return api.request("POST", namespaced(namespace, "pods"), text.encode())
