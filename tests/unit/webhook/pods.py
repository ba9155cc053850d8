"""Small pods, and the mutation as a client sees it."""

import copy
import json
from functools import cache

import jsonpatch

from gpugate.checking.channel import REQUEST_VARIABLE
from gpugate.checking.policy import Policies
from gpugate.checking.request import CheckRequest
from gpugate.config.loading import merged, parse_settings
from gpugate.kube.pods import SKIPPED_ANNOTATION, annotations_of, check_containers, check_of
from webhook.mutation import Facts, mutate
from webhook.patch import operations

GPU = "nvidia.com/gpu"
RDMA = "rdma/ib"
ALL = ["nvml", "dcgm-diag", "nccl-loopback"]
NOW = 1_800_000_000.0
IMAGE = "127.0.0.1:1/app"


def container(name="app", limits=None, requests=None, claims=None, **fields):
    stated = {"limits": limits, "requests": requests, "claims": claims}
    return {"name": name, "image": IMAGE, "resources": {k: v for k, v in stated.items() if v}, **fields}


def pod(*containers, annotations=None, **spec):
    metadata = {"generateName": "pod-", **({"annotations": annotations} if annotations else {})}
    containers = list(containers) or [container(limits={GPU: 8})]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": containers, **spec},
    }


def claim_object(name, *device_classes, kind="ResourceClaimTemplate", **devices):
    requests = [
        {"name": f"r{index}", "exactly": {"deviceClassName": device_class}}
        for index, device_class in enumerate(device_classes)
    ]
    spec = {"devices": {"requests": requests, **devices}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"spec": spec} if kind == "ResourceClaimTemplate" else spec,
    }


def policies(values=None):
    return _policies(json.dumps(values or {}))


@cache
def _policies(text):
    return Policies(parse_settings(text, source="values"))


def admit(original, values=None, *, namespace="team", now=NOW, **facts):
    """Goes by way of the patch, and proves on the way that the original is left alone."""
    before = copy.deepcopy(original)
    mutation = mutate(original, policies(values).of(namespace), Facts(now, **facts))
    patched = jsonpatch.apply_patch(
        original, json.loads(json.dumps(list(operations(original, mutation.pod))))
    )
    assert original == before
    assert patched == mutation.pod
    return patched


def admit_in_pod(original, values=None, **more):
    return admit(original, merged({"checks": {"runIn": "pod"}}, values or {}), **more)


def checks(admitted):
    return list(check_containers(admitted).values())


def check(admitted, name):
    (found,) = [init for init in admitted["spec"]["initContainers"] if check_of(init) == name]
    return found


def skipped(admitted):
    return json.loads(annotations_of(admitted).get(SKIPPED_ANNOTATION, "{}"))


def environment(init):
    return {variable["name"]: variable.get("value") for variable in init["env"]}


def request_of(init):
    return CheckRequest.model_validate_json(environment(init)[REQUEST_VARIABLE])
