"""Where the checks run, and what a container that only waits is given."""

import pytest

from gpugate.api import names
from gpugate.checking import channel
from gpugate.checking.policy import restart_risks
from gpugate.config.root import Settings
from gpugate.kube.claims import Claim
from gpugate.util.errors import InputError
from tests.unit.webhook.pods import ALL, GPU, RDMA, admit, check, checks, container, environment, pod, skipped
from webhook.limit_ranges import bounds_of

BY_CLASS = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
IN_POD = {"checks": {"runIn": "pod"}}
CLAIMS = {"claims": {"g": Claim(frozenset({"r0"}), partial=False)}}
CUSTOM = {"injection": {"custom": [{"name": "site", "container": {"image": "site"}}]}}


def claimed(limits=None):
    claims = [{"name": "g", "resourceClaimTemplateName": "t"}]
    return pod(container(limits=limits, claims=[{"name": "g"}]), resourceClaims=claims)


def wishing(place, limits=None):
    return pod(container(limits={GPU: 8} | (limits or {})), annotations={names.RUN_IN_ANNOTATION: place})


def mounting():
    app = container(limits={GPU: 8}, volumeMounts=[{"name": "gib", "mountPath": "/gib"}])
    return pod(app, volumes=[{"name": "gib", "hostPath": {"path": "/gib"}}])


def place_of(admitted):
    assert checks(admitted) == ALL
    [role] = {environment(check(admitted, name)).get(channel.RUNNER_VARIABLE) for name in ALL}
    return "node" if role == channel.RUNS_IT else "pod"


@pytest.mark.parametrize(
    ("original", "values", "place"),
    [
        (pod(), {}, "node"),
        (pod(), IN_POD, "pod"),
        (pod(), {"injection": {"namespaces": {"team": IN_POD}}}, "pod"),
        (pod(), {"injection": {"namespaces": {"other": IN_POD}}}, "node"),
        (wishing(" Pod "), {}, "pod"),
        (wishing("node"), IN_POD, "node"),
        (wishing("node"), {"runner": {"enabled": False}}, "pod"),
        (claimed(), {}, "pod"),
        (claimed(), {"checks": {"runIn": "node"}}, "node"),
        (claimed({RDMA: 1}), {}, "node"),
        (pod(container(limits={BY_CLASS: 8})), {}, "pod"),
        (mounting(), {"injection": {"inherit": {"mounts": ["gib"]}}}, "pod"),
        (pod(), {"injection": {"inherit": {"mounts": ["gib"]}}}, "node"),
        (wishing("pod", {"memory": "1Gi"}), {"injection": {"mandatory": ["nccl-loopback"]}}, "node"),
    ],
)
def test_the_place(original, values, place):
    assert place_of(admit(original, values, **CLAIMS)) == place


def test_an_unknown_place_is_refused_with_the_choices():
    with pytest.raises(InputError, match="write auto, node or pod"):
        admit(wishing("host"))


def test_a_waiting_container_has_the_small_image_and_only_the_known_variables():
    env = [{"name": name, "value": "1"} for name in ("NCCL_IB_HCA", "NCCL_NET_PLUGIN", "NCCL_TOPO_FILE")]
    admitted = admit(pod(container(limits={GPU: 8, RDMA: 1}, env=env)))

    found = check(admitted, "nccl-loopback")
    assert found["image"] == Settings().images.services
    assert [name for name in environment(found) if name.startswith("NCCL")] == ["NCCL_IB_HCA"]
    assert all("downwardAPI" in volume or volume["emptyDir"] == {} for volume in admitted["spec"]["volumes"])


@pytest.mark.parametrize(
    ("limit", "values", "expected"),
    [
        ({}, {}, {"cpu": "500m", "memory": "128Mi"}),
        ({"min": {"cpu": "1", "memory": "1Gi"}}, {}, {"cpu": "1001m", "memory": "1024Mi"}),
        ({"max": {GPU: "8"}}, {}, {"cpu": "500m", "memory": "128Mi", GPU: "0"}),
        ({"default": {GPU: "1"}}, {}, {"cpu": "500m", "memory": "128Mi", GPU: "0"}),
        ({"min": {GPU: "1"}}, {}, {"cpu": "16", "memory": "64Gi", GPU: "8"}),
        ({}, {"injection": {"copyMemory": True}}, {"cpu": "500m", "memory": "64Gi"}),
    ],
)
def test_a_guaranteed_pod_stays_so_and_no_whole_cpu_is_taken(limit, values, expected):
    stated = {GPU: 8, "cpu": "16", "memory": "64Gi"}

    admitted = admit(pod(container(limits=stated, requests=stated)), values, bounds=bounds_of([limit]))

    assert check(admitted, "nvml")["resources"] == {"limits": expected, "requests": expected}


def test_neither_little_memory_nor_several_containers_cost_a_pod_a_check():
    split = pod(*(container(name, {GPU: 4, "memory": "256Mi"}) for name in "ab"))

    assert checks(admit(split, bounds=bounds_of([{"max": {GPU: "4"}}]))) == ALL
    assert list(skipped(admit(pod(container(limits={GPU: 1, "memory": "16Mi"}))))) == ALL


def test_a_slice_gets_only_nvml_and_a_custom_check_gets_the_devices():
    assert checks(admit(pod(container(limits={"nvidia.com/mig-1g.10gb": 1})))) == ["nvml"]
    assert check(admit(pod(), CUSTOM), "site")["resources"]["limits"] == {GPU: "8"}


@pytest.mark.parametrize(
    "values", [IN_POD, CUSTOM, {"runner": {"enabled": False}}, {"injection": {"namespaces": {"a": IN_POD}}}]
)
def test_each_choice_that_brings_the_risk_back_is_named(values):
    assert (len(restart_risks(Settings.model_validate(values))), restart_risks(Settings())) == (1, [])


@pytest.mark.parametrize(
    ("gpus", "memory", "requested", "setting", "expected"),
    [
        (8, "1500Gi", "1500Gi", "auto", "1500Gi"),
        (1, "1500Gi", "1500Gi", "auto", "1500Gi"),
        (4, "200Gi", "200Gi", "auto", "200Gi"),
        (1, "230Gi", "230Gi", "auto", "128Mi"),  # an eighth of a large node fits in one NUMA node
        (8, "64Gi", "64Gi", "auto", "128Mi"),
        (8, "1500Gi", "1000Gi", "auto", "128Mi"),  # the memory manager ignores a Burstable pod
        (8, "1500Gi", "1500Gi", False, "128Mi"),
    ],
)
def test_a_guaranteed_app_that_may_span_numa_nodes_lends_its_memory(
    gpus, memory, requested, setting, expected
):
    app = container(limits={GPU: gpus, "cpu": "16", "memory": memory}, requests={"memory": requested})
    values = {} if setting == "auto" else {"injection": {"copyMemory": setting}}

    admitted = admit(pod(app), values)

    assert check(admitted, "nvml")["resources"]["limits"] == {"cpu": "500m", "memory": expected}


def test_one_container_without_limits_makes_the_pod_burstable_so_no_memory_is_copied():
    app = container(limits={GPU: 8, "cpu": "16", "memory": "1500Gi"})

    admitted = admit(pod(app, initContainers=[container("fetch")]))

    assert check(admitted, "nvml")["resources"]["limits"]["memory"] == "128Mi"
