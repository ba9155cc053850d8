"""A short version of benchmarks/agent_month.py."""

import pytest

from benchmarks import agent_month
from gpugate.config.root import Settings


def lived(settings, seed):
    node = agent_month.Node(seed, settings)
    for episode in agent_month.EPISODES:
        agent_month.calm(node, 1800)
        episode(node)
    return node


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_but_noisy_node_raises_no_fault(seed):
    assert lived(Settings(), seed).faults == set()


def test_the_same_noise_does_raise_faults_without_debounce_and_grace():
    nervous = {name: {"debounce": 0} for name in ("thermal", "power", "rdma")}
    nervous |= {"bootGrace": 0, "link": {"debounce": 0, "errorDebounce": 0}, "device": {"missingDebounce": 0}}

    codes = {key.split("/")[1] for key in lived(Settings.model_validate({"agent": nervous}), 0).faults}

    assert codes >= {"ThermalSlowdown", "PowerBrake", "NvLinkDown", "NvLinkErrors", "PortDown", "GpuMissing"}
