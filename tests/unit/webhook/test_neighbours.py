"""Pods that other schedulers, drivers and webhooks also have a hand in."""

import pytest

from gpugate.config.resources import ResourceNames
from gpugate.kube.claims import read_claim
from tests.unit.webhook.pods import (
    ALL,
    GPU,
    NOW,
    admit,
    check,
    checks,
    claim_object,
    container,
    pod,
    policies,
    request_of,
    skipped,
)
from webhook.mutation import Facts, mutate
from webhook.neighbours import KUEUE_ROLE


def claims_of(**classes):
    return {name: read_claim(claim_object(name, *kinds), ResourceNames()) for name, kinds in classes.items()}


def notes(original, **facts):
    return " ".join(mutate(original, policies().of("team"), Facts(NOW, **facts)).warnings)


def claiming(limits, entries, *names):
    sources = [{"name": name, "resourceClaimTemplateName": name} for name in names]
    return pod(container(limits=limits, claims=entries), resourceClaims=sources)


@pytest.mark.parametrize(
    ("limits", "entries", "classes", "of_nvml", "of_nccl"),
    [
        ({}, [{"name": "c"}], ["gpu.nvidia.com", "dranet.net"], [{"name": "c"}], [{"name": "c"}]),
        ({GPU: 4}, [{"name": "c"}], ["mrdma.google.com"], None, [{"name": "c"}]),
        ({GPU: 4}, None, ["efa.networking.k8s.aws"], None, [{"name": "c"}]),
        (
            {},
            [{"name": "c", "request": "r0"}],
            ["gpu.nvidia.com", "dranet.net"],
            [{"name": "c", "request": "r0"}],
            [{"name": "c", "request": "r0"}, {"name": "c", "request": "r1"}],
        ),
    ],
)
def test_adapters_from_a_claim_get_the_rdma_pass(limits, entries, classes, of_nvml, of_nccl):
    admitted = admit(
        claiming(limits, entries, "c"), {"checks": {"runIn": "pod"}}, claims=claims_of(c=classes)
    )

    nccl = check(admitted, "nccl-loopback")
    assert (request_of(nccl).rdma, nccl["resources"].get("claims")) == (True, of_nccl)
    assert check(admitted, "nvml")["resources"].get("claims") == of_nvml
    assert request_of(nccl).gpus == limits.get(GPU)


def test_adapters_alone_make_no_gpu_pod():
    original = claiming({}, [{"name": "c"}], "c")

    assert admit(original, claims=claims_of(c=["dranet.net"])) == original


@pytest.mark.parametrize(
    "name", ["nvidia.com/roce_gdr", "aliyun/erdma", "example.com/ib", "mellanox.com/cx7"]
)
def test_an_unknown_resource_that_looks_like_rdma_gets_a_note(name):
    assert f"{name}: if it is an RDMA adapter" in notes(pod(container(limits={GPU: 8, name: 1})))


def test_so_does_an_unknown_device_class():
    original = claiming({GPU: 8}, [{"name": "c"}], "c")

    assert "resourceNames.rdmaClasses" in notes(original, claims=claims_of(c=["roce.example.com"]))
    assert notes(original, claims=claims_of(c=["compute-domain-default-channel.nvidia.com"])) == ""


@pytest.mark.parametrize("name", ["rdma/ib", "example.com/processor", "example.com/library", "a.io/default"])
def test_other_resources_get_none(name):
    original = pod(container(limits={GPU: 8, name: 1}))

    assert (notes(original), checks(admit(original))) == ("", ALL)


@pytest.mark.parametrize("share", ["gpumem", "gpumem-percentage", "gpucores"])
def test_a_hami_share_never_grows(share):
    original = pod(container(limits={GPU: 1, f"nvidia.com/{share}": 25}))

    admitted = admit(original, {"injection": {"mandatory": ALL}})

    assert admitted["spec"] == original["spec"]
    assert share in skipped(admitted)["nvml"]


@pytest.mark.parametrize("name", ["volcano.sh/vgpu-number", "aliyun.com/gpu-mem", "koordinator.sh/gpu-core"])
def test_a_share_under_an_unknown_name_gets_a_note(name):
    assert f"{name} looks like a share" in notes(pod(container(limits={name: 1})))


def test_the_resource_of_a_dra_class_is_a_gpu():
    name = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"

    assert check(admit(pod(container(limits={name: 2}))), "nvml")["resources"]["limits"] == {name: "2"}


def member(gpus=8, **metadata):
    original = pod(container(limits={GPU: gpus}), tolerations=[{"operator": "Exists"}])
    return original | {"metadata": metadata or {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}}


def role(admitted):
    return admitted["metadata"].get("annotations", {}).get(KUEUE_ROLE)


def test_the_pods_of_a_kueue_group_keep_one_role_whenever_and_however_they_are_admitted():
    first = admit(member())
    copied = first | {"metadata": member()["metadata"]}
    image = check(first, "nvml")["image"]
    others = [admit(member(), now=NOW + 99), admit(member(), suspended=[image]), admit(first), admit(copied)]

    assert role(first)
    assert {role(other) for other in others} == {role(first)}
    assert role(admit(member(gpus=4))) != role(first)


def test_a_role_that_kueue_names_itself_is_left_to_it():
    group = {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}

    assert role(admit(member(**group, annotations={KUEUE_ROLE: "main"}))) == "main"
    assert not role(admit(member(**group, annotations={"kueue.x-k8s.io/pod-suspending-parent": "a"})))
    assert not role(admit(member(name="alone")))


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (["fetch", "istio-init"], ["fetch", "gpugate-nvml", "istio-init"]),
        (["istio-init", "istio-proxy", "fetch"], ["istio-init", "istio-proxy", "fetch", "gpugate-nvml"]),
    ],
)
def test_the_checks_run_before_a_mesh_takes_the_network_away(own, expected):
    original = pod(
        initContainers=[container(name) for name in own], annotations={"gpugate.io/checks": "nvml"}
    )

    assert [init["name"] for init in admit(admit(original))["spec"]["initContainers"]] == expected


def test_a_claim_for_plain_interfaces_is_no_rdma():
    plain = claim_object("c", "dranet")
    selector = {"cel": {"expression": 'device.attributes["dra.net"].rdma == false'}}
    plain["spec"]["spec"]["devices"]["requests"][0]["exactly"]["selectors"] = [selector]

    assert not read_claim(plain, ResourceNames()).rdma_requests
