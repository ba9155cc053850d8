import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpugate.api import names
from gpugate.config.root import Settings
from gpugate.fleet.capacity import Count
from gpugate.fleet.supply import read_claimed, read_slice
from monitor.controller.cache import read_nodes as read
from monitor.controller.cache import read_pods
from monitor.controller.capacity import count_fleet
from monitor.controller.capacity_metrics import gauges
from tests.unit.views.objects import GPU, claim, container, device, gpunode, node, pod, report, resource_slice

SETTINGS = Settings()
SMALL, LARGE, SHARED = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb", "nvidia.com/gpu.shared"
FOUR_REPLICAS = {"nvidia.com/gpu.replicas": "4"}


def fleet(the_node, status=None, pods=(), slices=(), claims=()):
    return count_fleet(
        {"n1": read.read_node(the_node, SETTINGS)},
        {"n1": read.read_gpunode(gpunode(status=status))} if status else {},
        filter(None, (read_pods.read_pod(obj, SETTINGS, "gpugate") for obj in pods)),
        filter(None, map(read_slice, slices)),
        filter(None, map(read_claimed, claims)),
    )


def usage(*arguments, **options):
    gpus = fleet(*arguments, **options)["n1"].gpus
    return gpus.total, gpus.allocated, gpus.free


@pytest.mark.parametrize(
    ("the_node", "expected"),
    [
        (node(), Count(8, healthy=8, allocated=2, free=6)),
        (node(cordoned=True), Count(8, healthy=8, allocated=2)),
        (node(taints=[names.UNHEALTHY_TAINT], GpuXidFault="True"), Count(8, held=8, allocated=2)),
        (node(taints=[names.UNVERIFIED_TAINT]), Count(8, held=8, allocated=2)),
        (node(GpuXidFault="True"), Count(8, faulty=8, allocated=2, free=6)),
        (node(GpuDeviceFault="Unknown"), Count(8, unknown=8, allocated=2, free=6)),
        (node(GpuDeviceFault=None), Count(8, unknown=8, allocated=2, free=6)),
        (node(Ready="Unknown"), Count(8, unknown=8, allocated=2)),
        (node(allocatable={GPU: 7}), Count(8, healthy=8, allocated=2, free=5)),
        (node(offers={GPU: 0}), Count(8, healthy=8, allocated=2)),
    ],
)
def test_a_nodes_gpus_follow_its_standing(the_node, expected):
    assert fleet(the_node, report(), [pod({GPU: 2})])["n1"].gpus == expected


@pytest.mark.parametrize(
    ("status", "standing"), [("False", "faulty"), ("True", "healthy"), (None, "healthy")]
)
def test_another_tools_condition_that_gpugate_acts_on_is_a_fault(status, standing):
    settings = Settings(quarantine={"conditions": [{"type": "StorageReady", "status": "False"}]})
    assert read.read_node(node(StorageReady=status), settings).supply.standing == standing


def test_init_containers_are_not_counted_twice_but_sidecars_add():
    checks = [container(f"check-{i}", {GPU: 4}) for i in range(3)]
    assert usage(node(), report(), [pod({GPU: 4}, init=checks)]) == (8, 4, 4)
    sidecar = container("side", {GPU: 1}, restartPolicy="Always")
    assert usage(node(), report(), [pod({GPU: 4}, init=[sidecar])]) == (8, 5, 3)


def test_pods_that_have_ended_or_have_no_node_take_nothing():
    assert usage(node(), report(), [pod({GPU: 4}, phase="Succeeded"), pod({GPU: 4}, on=None)]) == (8, 0, 8)


@pytest.mark.parametrize("resource", [GPU, SHARED])
@pytest.mark.parametrize(
    ("labels", "status"), [(FOUR_REPLICAS, report()), ({}, report()), (FOUR_REPLICAS, None)]
)
def test_a_replica_is_its_share_of_a_gpu(resource, labels, status):
    assert usage(node(offers={GPU: 0, resource: 32}, labels=labels), status, [pod({resource: 6})]) == (
        8,
        1.5,
        6.5,
    )


def test_mig_slices_add_up_to_the_gpus_that_they_are_cut_from():
    mixed = node(offers={GPU: 6, SMALL: 8, LARGE: 2})
    assert usage(mixed, report(mig=2), [pod({GPU: 1}), pod({LARGE: 1})]) == (8, 1.429, 6.571)
    assert usage(mixed, report(mig=2), [pod({GPU: 6, SMALL: 8, LARGE: 2})]) == (8, 8, 0)
    assert usage(mixed, None) == (8, 0, 8)


@pytest.mark.parametrize("status", [report(mig=8), None])
def test_mig_slices_under_the_name_of_whole_gpus_are_still_slices(status):
    labels = {"nvidia.com/gpu.count": "16", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-3g.40gb"}
    counted = fleet(node(offers={GPU: 16}, labels=labels), status, [pod({GPU: 3})])["n1"]
    assert (counted.model, counted.gpus.total, counted.gpus.allocated) == ("NVIDIA-H100-80GB-HBM3", 8, 1.5)


def test_a_gpu_with_four_slices_is_full_with_four():
    assert usage(node(offers={SMALL: 4}), report(1, mig=1), [pod({SMALL: 4})]) == (1, 1, 0)


def test_a_gpu_that_the_agent_has_lost_still_counts():
    assert usage(node(), report(7))[0] == 8
    assert usage(node(labels={"nvidia.com/gpu.replicas": "1"}), report(4))[0] == 8


def test_names_decide_nothing():
    assert fleet(node("gpu-h100-8x", {"nvidia.com/mlnxnics": 8}, GpuDeviceFault=None)) == {}


def test_a_dra_device_counts_once_however_many_share_it():
    slices = [resource_slice([device(f"gpu-{i}", i) for i in range(4)])] * 2
    claims = [claim("gpu-0"), claim("gpu-0"), claim("gpu-1", adminAccess=True), claim("gpu-2", on="n2"), {}]
    assert usage(node(offers={}, GpuDeviceFault=None), None, slices=slices, claims=claims) == (4, 1, 3)


def test_dra_views_of_one_gpu_are_one_gpu():
    views = [device("gpu-0", 0), device("gpu-1", 1)]
    views += [device(f"mig-{i}", 0, profile) for i, profile in enumerate(["1g.10gb"] * 7 + ["3g.40gb"] * 2)]
    slices = [
        resource_slice(views),
        resource_slice([device("channel-0", 9)], driver="compute-domain.nvidia.com"),
    ]
    assert usage(node(offers={}), report(2), slices=slices, claims=[claim("mig-7")]) == (2, 0.429, 1.571)
    assert usage(node(offers={}), report(2), slices=slices, claims=[claim("gpu-0")]) == (2, 1, 1)


def test_the_first_beta_of_dra_is_read_too():
    views = [device("a", 0, "3g.40gb"), device("b", 0, "3g.40gb")]
    old = [{"name": view.pop("name"), "basic": view} for view in views]
    assert usage(node(offers={}), None, slices=[resource_slice(old)], claims=[claim("a")]) == (1, 0.5, 0.5)


def test_gpus_that_are_offered_both_ways_count_once():
    slices = [resource_slice([device(f"gpu-{i}", i) for i in range(8)])]
    assert usage(node(), report(), [pod({GPU: 2})], slices, [claim("gpu-7")]) == (8, 3, 5)
    served_by_dra = node(offers={GPU: 0})
    assert usage(served_by_dra, report(), [pod({GPU: 1})], slices, [claim("gpu-7")]) == (8, 1, 7)


AMOUNTS = st.dictionaries(st.sampled_from([GPU, SMALL, LARGE, SHARED]), st.integers(0, 60))


@given(AMOUNTS, AMOUNTS, st.integers(0, 8), st.integers(0, 8), st.sampled_from(["", "0", "1", "4", "x"]))
def test_the_counts_always_add_up(offers, requests, gpus, mig, replicas):
    the_node = node(offers=offers, labels={"nvidia.com/gpu.replicas": replicas})
    count = fleet(the_node, report(gpus, mig=mig), [pod(requests)])["n1"].gpus
    assert count.total == count.healthy + count.held + count.faulty + count.unknown >= gpus
    assert min(count) >= 0
    assert count.allocated + count.free <= count.total + 0.002


def test_gauges_are_present_when_zero_and_when_the_fleet_is_empty():
    def samples(nodes):
        return {
            (sample.name, *sample.labels.values()): sample.value
            for gauge in gauges(nodes)
            for sample in gauge.samples
        }

    assert samples({})["gpugate_fleet_gpus", "unknown"] == 0
    assert len(samples({})) == len(Count._fields)
    assert samples(fleet(node(), report()))["gpugate_node_gpus_held", "n1", "NVIDIA-H100-80GB-HBM3"] == 0
