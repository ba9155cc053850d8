"""Which devices gpugate's test pod asks for, on nodes that divide their GPUs."""

import pytest

from gpugate.api import names
from gpugate.api.runs import RunPlan
from gpugate.checking.request import CheckRequest, NodeFacts
from gpugate.config.root import Settings
from gpugate.fleet.supply import Inventory, Supply
from monitor.controller.cache.snapshot import Node
from monitor.controller.check_devices import claim_template
from monitor.controller.check_pod import check_pod
from monitor.controller.node.actions import RunChecks

GPU, SMALL, LARGE = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb"
OFFERS = {GPU: 2, SMALL: 14, LARGE: 4, "nvidia.com/mig-2g.20gb": 0, "rdma/ib": 8}
MIXED = Node("a", "u", "1", allocatable=OFFERS, gpu_resource=SMALL)


def run_of(*checks, gpus, empty=True):
    plan = RunPlan(purpose="verify", level="deep", checks=checks)
    return RunChecks("step", plan, gpus, node=NodeFacts(empty=empty))


def containers_of(pod):
    return [*pod["spec"]["initContainers"], *pod["spec"]["containers"]]


def request_of(container):
    return CheckRequest.model_validate_json(container["env"][0]["value"])


def test_on_an_empty_node_each_resource_is_taken_whole_by_containers_of_its_own():
    containers = containers_of(check_pod(run_of("dcgm-diag", "nccl-loopback", gpus=14), MIXED, Settings()))

    assert [(container["command"][-1], container["resources"]["limits"]) for container in containers] == [
        ("dcgm-diag", {GPU: 2}),
        ("nccl-loopback", {GPU: 2}),
        ("nccl-loopback", {SMALL: 14}),
        ("nccl-loopback", {LARGE: 4}),
    ]
    assert len({container["name"] for container in containers}) == 4
    assert [
        (request.gpus, request.shared, request.has_whole_node) for request in map(request_of, containers)
    ] == [
        (2, False, True),
        (2, False, True),
        (14, True, True),
        (4, True, True),
    ]


def test_beside_other_pods_it_asks_only_for_what_is_known_to_be_free():
    [container] = containers_of(check_pod(run_of("nccl-loopback", gpus=3, empty=False), MIXED, Settings()))

    assert (container["resources"]["limits"], request_of(container).has_whole_node) == ({SMALL: 3}, False)


@pytest.mark.parametrize(
    ("empty", "schedulable", "loads"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_under_mps_it_takes_one_replica_and_loads_only_where_no_pod_can_arrive(empty, schedulable, loads):
    labels, supply = {names.MPS_LABEL: "true"}, Supply(schedulable=schedulable)
    node = Node("a", "u", "1", labels=labels, allocatable={GPU: 40}, gpu_resource=GPU, supply=supply)

    [container] = containers_of(check_pod(run_of("nccl-loopback", gpus=40, empty=empty), node, Settings()))

    sees_all = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in container["env"]
    assert container["resources"]["limits"] == {GPU: 1}
    assert (request_of(container).has_whole_node, sees_all) == (loads, loads)


@pytest.mark.parametrize(
    ("mig", "classes", "requests"),
    [
        (0, ["gpu.nvidia.com"], [None]),
        (8, ["mig.nvidia.com"], [None]),
        (3, ["gpu.nvidia.com", "mig.nvidia.com"], ["gpus", "slices"]),
    ],
)
def test_with_dra_it_claims_all_of_each_class_that_the_node_has(mig, classes, requests):
    run, inventory = run_of("nccl-loopback", gpus=1), Inventory(gpus=8, mig=mig)

    template = claim_template(run, Settings(), "resource.k8s.io/v1", inventory)
    pod = check_pod(run, Node("a", "u", "1"), Settings(), inventory=inventory)

    assert [request["exactly"] for request in template["spec"]["spec"]["devices"]["requests"]] == [
        {"deviceClassName": name, "allocationMode": "All"} for name in classes
    ]
    assert pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] == template["metadata"]["name"]
    assert [
        container["resources"]["claims"][0].get("request") for container in containers_of(pod)
    ] == requests
