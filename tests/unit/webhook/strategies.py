"""Valid pods of every shape that matters to the mutation."""

from hypothesis import strategies as st

from tests.unit.webhook.pods import GPU, RDMA, container, pod

NAMES = ["app", "b", "c", "setup", "gpugate-nvml", "gpugate-nvml-2", "gpugate-nccl-loopback"]
VOLUMES = ["data", "gpugate-shm", "gpugate-no-token"]
_AMOUNTS = {
    "cpu": ["100m", "1", "2.5", "4"],
    "memory": ["64Mi", "512Mi", "2Gi", "8e9", "16Gi"],
    "ephemeral-storage": ["1Gi", "10G"],
}


def counts(most):
    spellings = st.sampled_from(["{}", "{}000m", "{}e0", "{}.0", "+{}"])
    return st.integers(0, most).flatmap(lambda n: st.just(n) | spellings.map(lambda form: form.format(n)))


@st.composite
def containers(draw, name, volumes):
    limits, requests = {}, {}
    guaranteed = draw(st.booleans())
    for resource, amounts in _AMOUNTS.items():
        low, high = sorted(draw(st.tuples(*[st.integers(0, len(amounts) - 1)] * 2)))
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
    optional = {
        "env": st.just([{"name": "NCCL_DEBUG", "value": "INFO"}, {"name": "SECRET", "value": "x"}]),
        "securityContext": st.sampled_from([{"capabilities": {"add": ["IPC_LOCK"]}}, {"runAsUser": 1000}]),
        "volumeMounts": st.just(mounts),
    }
    return container(name, limits, requests, **draw(st.fixed_dictionaries({}, optional=optional)))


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


@st.composite
def pods(draw):
    names = draw(st.permutations(NAMES))
    volumes = draw(st.lists(st.sampled_from(VOLUMES), unique=True))
    apps = [draw(containers(name, volumes)) for name in names[: draw(st.integers(1, 3))]]
    inits = [
        draw(containers(name, volumes)) | draw(st.sampled_from([{}, {"restartPolicy": "Always"}]))
        for name in names[3 : draw(st.integers(3, 6))]
    ]
    optional = {
        "tolerations": st.just([{"operator": "Exists"}]),
        "affinity": affinities,
        "automountServiceAccountToken": st.booleans(),
        "imagePullSecrets": st.just([{"name": "theirs"}]),
        "securityContext": st.sampled_from([{"runAsUser": 0}, {"runAsNonRoot": True}]),
    }
    spec = draw(st.fixed_dictionaries({}, optional=optional))
    if inits:
        spec["initContainers"] = inits
    if volumes:
        spec["volumes"] = [{"name": name, "emptyDir": {}} for name in volumes]
    return pod(*apps, **spec)
