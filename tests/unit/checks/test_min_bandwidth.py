from itertools import combinations

import pytest

from gpugate.config.checks import NcclLoopbackCheck
from gpugate.hardware.nccl.blame import Blame, blame, pairs, settled
from gpugate.hardware.nccl.measurement import MIB, bus_bandwidth
from gpugate.hardware.nccl.min_bandwidth import built_in_minimum, configured_minimum, rdma_minimum
from gpugate.hardware.nccl.topology import usable_nvlinks
from gpugate.hardware.nvml.readings import Gpu, Link

H100, A100, A100_PCIE = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"


@pytest.mark.parametrize(
    ("model", "count", "mib", "nvlinks", "published"),
    [
        (A100, 8, 32, 12, 133),
        (A100, 8, 256, 12, 214),
        (H100, 8, 256, 18, 423),
        (H100, 8, 4096, 18, 365),  # NVLS off
        (H100, 2, 2048, 18, 365),
        ("NVIDIA H200", 8, 1024, 18, 468),
        ("NVIDIA GB200", 4, 256, 18, 594),
        ("NVIDIA B200", 8, 8192, 18, 830),
        ("NVIDIA H800", 8, 8192, 8, 215),
        ("NVIDIA H100 NVL", 2, 8192, 12, 208),
        ("Tesla V100-SXM2-32GB", 8, 8192, 6, 110),
        (A100_PCIE, 2, 8192, 12, 208),
        (A100_PCIE, 3, 8192, 0, 20),
        ("NVIDIA GeForce RTX 5090", 8, 1024, 0, 28),
    ],
)
def test_published_figures_pass_and_a_collapse_does_not(model, count, mib, nvlinks, published):
    assert published / 20 < built_in_minimum([model] * count, mib * MIB, nvlinks).gbps < published * 0.8


@pytest.mark.parametrize(
    ("models", "mib", "nvlinks"),
    [
        (["NVIDIA L40S"] * 4, 256, 0),
        (["NVIDIA GH200 120GB"] * 2, 256, 18),
        (["NVIDIA B300 SXM6 AC"] * 8, 256, 0),
        (["NVIDIA H200 NVL"] * 2, 256, 18),
        (["NVIDIA B200"] * 2, 256, 18),
        ([H100] * 2, 256, 0),
        ([H100, A100], 256, 12),
        ([H100] * 8, 8, 18),
    ],
)
def test_hardware_with_no_published_figure_gets_no_minimum(models, mib, nvlinks):
    assert built_in_minimum(models, mib * MIB, nvlinks).gbps is None


def test_a_third_of_the_links_is_a_third_of_the_minimum():
    whole, third = (built_in_minimum([A100] * 2, 256 * MIB, links).gbps for links in (12, 4))
    assert third == pytest.approx(whole / 3, abs=0.1)


def test_skipping_beats_the_model_which_beats_the_number():
    def minimum(model, **more):
        settings = NcclLoopbackCheck(min_busbw=5, min_busbw_by_model={"*h100*": 7, "*H100*HBM3": 9}, **more)
        return configured_minimum(settings, [model] * 2, 18).gbps

    assert [minimum(H100), minimum("NVIDIA H100 NVL"), minimum(A100)] == [9, 7, 5]
    assert minimum(H100, skip_bandwidth=True) is None


def test_a_minimum_for_one_model_does_not_apply_to_gpus_of_unknown_model():
    settings = NcclLoopbackCheck(min_busbw=5, min_busbw_by_model={"*h100*": 7})
    assert configured_minimum(settings, [], 18).gbps == 5


def test_the_rdma_minimum_follows_the_port_rate_and_how_many_gpus_share_a_port():
    def minimum(rates, gpudirect=True):
        return rdma_minimum(rates, 8, 256 * MIB, gpudirect=gpudirect).gbps

    assert minimum([200] * 8) == minimum([400] * 8) / 2 == minimum([400] * 4) < 18
    assert minimum([200] * 8, gpudirect=False) < minimum([200] * 8)
    assert minimum([]) is None


def test_bus_bandwidth_is_that_of_nccl_tests():
    assert bus_bandwidth(10**9, 0.01, 8) == 175
    assert bus_bandwidth(10**9, 0.01, 1) == 0


def wired(name, peers):
    links = [Link(0, True, remote_kind="switch" if peer == "s" else "gpu", remote_pci=peer) for peer in peers]
    return Gpu(0, pci=name, links=links)


@pytest.mark.parametrize(
    ("board", "usable"),
    [
        ({"a": "sss", "b": "sss"}, 3),
        ({"a": "sss", "b": ""}, 3),
        ({"a": "bbb", "b": "aaa"}, 3),
        ({"a": "bbb", "c": "ddd"}, 0),
        ({"a": "bb", "b": "aa", "c": "dd", "d": "cc"}, 0),
        ({"a": "bcd", "b": "acd"}, 1),
        ({"a": "", "b": ""}, 0),
    ],
    ids=["switch", "one-lost-its-links", "bridge", "across-bridges", "two-bridges", "half-a-mesh", "pcie"],
)
def test_only_links_among_the_pods_own_gpus_count(board, usable):
    assert usable_nvlinks([wired(name, peers) for name, peers in board.items()]) == usable


def search(count, is_bad):
    healthy = {}
    for pair in pairs(count):
        if settled(healthy, count):
            break
        healthy[pair] = not is_bad(pair)
    return blame(healthy), len(healthy)


@pytest.mark.parametrize("count", range(3, 9))
def test_any_one_bad_gpu_or_link_is_named_and_nothing_else(count):
    assert sorted(pairs(count)) == list(combinations(range(count), 2))
    for gpu in range(count):
        assert search(count, lambda pair, gpu=gpu: gpu in pair) == (Blame(gpus=(gpu,)), count)
    for link in pairs(count):
        assert search(count, link.__eq__)[0] == Blame(links=(link,))


def test_any_two_bad_gpus_are_named_but_not_the_one_between_them():
    for bad in combinations(range(8), 2):
        assert search(8, set(bad).intersection)[0] == Blame(gpus=bad)


def test_no_gpu_is_named_when_all_pairs_fail():
    assert search(8, lambda pair: True) == (Blame(), 8)


@pytest.mark.parametrize("model", ["NVIDIA B300 SXM6 AC", "NVIDIA H20", "NVIDIA Graphics Device"])
def test_a_full_board_of_any_model_has_a_minimum_between_pcie_and_the_slowest_nvlink(model):
    assert 50 < built_in_minimum([model] * 8, 256 * MIB, 18).gbps < 100
