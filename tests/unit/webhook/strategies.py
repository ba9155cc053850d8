"""Valid pods of every shape that matters to the mutation."""

import copy
from functools import cache

from hypothesis import strategies as st

from tests.unit.webhook.pods import GPU, RDMA, container, pod

NAMES = ["app", "b", "c", "setup", "gpugate-nvml", "gpugate-nvml-2", "gpugate-nccl-loopback"]
VOLUMES = ["data", "gpugate-shm", "gpugate-no-token"]
_AMOUNTS = {
    "cpu": ["100m", "1", "2.5", "4"],
    "memory": ["64Mi", "512Mi", "2Gi", "8e9", "16Gi"],
    "ephemeral-storage": ["1Gi", "10G"],
}
# Hypothesis is slow to build a strategy, so none of these is built inside a draw.
_container_fields = st.fixed_dictionaries(
    {},
    optional={
        "env": st.just([{"name": "NCCL_DEBUG", "value": "INFO"}, {"name": "SECRET", "value": "x"}]),
        "securityContext": st.sampled_from([{"capabilities": {"add": ["IPC_LOCK"]}}, {"runAsUser": 1000}]),
    },
)


@cache
def counts(most):
    spellings = ["{}", "{}000m", "{}e0", "{}.0", "+{}"]
    numbers = st.integers(0, most)
    return numbers | st.builds(str.format, st.sampled_from(spellings), numbers)


@st.composite
def containers(draw, name, volumes):
    limits, requests = {}, {}
    guaranteed = draw(st.booleans())
    for resource, amounts in _AMOUNTS.items():
        low, high = sorted(draw(st.integers(0, len(amounts) - 1)) for _ in range(2))
        if guaranteed or draw(st.booleans()):
            limits[resource] = amounts[high]
        if not guaranteed and draw(st.booleans()):
            requests[resource] = amounts[low]
    for resource, most in ((GPU, 4), (RDMA, 2)):
        if draw(st.integers(0, 3)) < 3:
            limits[resource] = draw(counts(most))
            if draw(st.booleans()):
                requests[resource] = limits[resource]
    mounts = [{"name": volume, "mountPath": f"/{volume}"} for volume in volumes if draw(st.booleans())]
    fields = copy.deepcopy(draw(_container_fields))
    if draw(st.booleans()):
        fields["volumeMounts"] = mounts
    return container(name, limits, requests, **fields)


_A, _B = {"key": "a", "operator": "Exists"}, {"key": "b", "operator": "In", "values": ["1"]}
_terms = st.fixed_dictionaries(
    {},
    optional={
        "matchExpressions": st.sampled_from([[_A], [_B], [_A, _B]]),
        "matchFields": st.just([{"key": "metadata.name", "operator": "In", "values": ["node"]}]),
    },
)
affinities = st.lists(_terms, min_size=1, max_size=3).map(
    lambda terms: {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
)


_pod_fields = st.fixed_dictionaries(
    {},
    optional={
        "tolerations": st.just([{"operator": "Exists"}]),
        "affinity": affinities,
        "automountServiceAccountToken": st.booleans(),
        "imagePullSecrets": st.just([{"name": "theirs"}]),
        "securityContext": st.sampled_from([{"runAsUser": 0}, {"runAsNonRoot": True}]),
    },
)
_restart_policies = st.sampled_from([{}, {"restartPolicy": "Always"}])
_names, _volumes = st.permutations(NAMES), st.lists(st.sampled_from(VOLUMES), unique=True)


@st.composite
def pods(draw):
    names = draw(_names)
    volumes = draw(_volumes)
    apps = [draw(containers(name, volumes)) for name in names[: draw(st.integers(1, 3))]]
    inits = [
        draw(containers(name, volumes)) | draw(_restart_policies)
        for name in names[3 : draw(st.integers(3, 6))]
    ]
    spec = copy.deepcopy(draw(_pod_fields))
    if inits:
        spec["initContainers"] = inits
    if volumes:
        spec["volumes"] = [{"name": name, "emptyDir": {}} for name in volumes]
    return pod(*apps, **spec)
