"""Adapters as real machines have them: renamed by NCCL, virtual, shared, and far from the pod's GPUs."""

import random

import pytest

from gpugate.hardware.rdma.affinity import Affinity
from gpugate.hardware.rdma.reader import physical_ports, read_ports
from preflight.rails import Offer, Rail, match
from sandbox.hardware.faults import fault
from sandbox.hardware.sysfs import adapter_address, gpu_address, write
from tests.unit.checks.container import run
from tests.unit.checks.test_peers_check import assignments, start

HEALTHY = (0, "healthy", "")
SMALL = {"ncclLoopback": {"sizeMib": 32}}


def rack_of(new_machine, size, **more):
    return [new_machine(name=f"n{at}", **more) for at in range(size)]


def meet(machines, gpus, requests=None):
    """`gpus` has each member's GPUs, and `requests` what some members' requests add, by member."""
    groups = assignments(len(machines))
    started = [
        start(machine, groups[at], gpus[at], **(requests or {}).get(at, {}))
        for at, machine in enumerate(machines)
    ]
    return [container.wait() for container in started]


def test_adapters_with_data_direct_are_tested_between_nodes(new_machine):
    machines = rack_of(new_machine, 2, ports=2)
    for machine in machines:
        machine.set({"nccl.data_direct": 1})

    assert [ended.outcome for ended in meet(machines, [[0, 1]] * 2)] == [HEALTHY] * 2


def test_adapters_with_data_direct_are_timed_in_a_survey(new_machine):
    machine = new_machine(gpus=2, ports=2)
    machine.set({"nccl.data_direct": 1})

    ended = run(machine, "nccl-loopback", rdma=True, survey=True, checks=SMALL)

    assert [adapter.name for adapter in ended.result.speeds.adapters] == ["mlx5_0", "mlx5_1"]


def give_virtual_functions(machine, parents):
    """Leaves the pod only these virtual functions. `parents` has each one's parent, by index."""
    for index, parent in parents.items():
        machine.sysfs.add_virtual_function(index, parent=parent)
    hidden = {f"nccl.adapter.mlx5_{index}.hidden": 1 for index in range(8) if index not in parents}
    machine.set({"nccl.adapters": 8, **hidden})


def test_virtual_functions_whose_names_match_by_chance_are_all_tested(new_machine):
    machines = rack_of(new_machine, 2, ports=2)
    give_virtual_functions(machines[0], {2: 0, 3: 1})
    give_virtual_functions(machines[1], {3: 0, 4: 1})

    ended = meet(machines, [[0, 1]] * 2)

    assert [member.outcome for member in ended] == [HEALTHY] * 2
    assert all("2 adapters carry" in member.log for member in ended)


@pytest.mark.parametrize("parents_visible", [True, False])
def test_eight_rails_of_random_virtual_functions_always_pair_up_by_rail(parents_visible):
    choose = random.Random(1)

    def offer():
        numbers = [8 * rail + choose.randrange(8) for rail in range(8)]
        known = [
            {"address": adapter_address(rail), "virtual": True} if parents_visible else {}
            for rail in range(8)
        ]
        return Offer(tuple(Rail(f"mlx5_{n}", 1, 400, **known[n // 8]) for n in numbers), 8)

    for _ in range(200):
        one, other = offer(), offer()
        assert [(mine, theirs) for _, mine, theirs in match(one, other)] == list(
            zip(one.rails, other.rails, strict=True)
        )


@pytest.mark.parametrize(("theirs", "common"), [((0, 2, 3), (0, 2, 3)), ((2, 3, 4, 5), (2, 3))])
def test_a_partner_that_lacks_some_adapters_shifts_no_rail(theirs, common):
    def offer(indexes):
        return Offer(tuple(Rail(f"mlx5_{index}", 1, 400, adapter_address(index)) for index in indexes), 8)

    matches = match(offer(range(4)), offer(theirs))

    assert [(one.adapter, other.adapter) for _, one, other in matches] == [(f"mlx5_{n}",) * 2 for n in common]


def test_virtual_functions_of_one_port_count_once_for_the_minimum(new_machine):
    machine = new_machine(ports=1)
    give_virtual_functions(machine, dict.fromkeys(range(1, 8), 0))
    machine.set({"nccl.rdma_share": 1 / 8})  # eight GPUs share the one port

    ended = run(machine, "nccl-loopback", rdma=True, checks=SMALL)

    assert len(physical_ports(read_ports(machine.sysfs.infiniband))) == 1
    assert ended.outcome == HEALTHY
    assert "1.56" in ended.log or "1.6 " in ended.log


@pytest.mark.parametrize("pcie_switches", [4, 0])
def test_members_with_a_part_of_a_node_are_not_blamed_for_the_distance(new_machine, pcie_switches):
    machines = rack_of(new_machine, 4, ports=2, pcie_switches=pcie_switches)

    ended = meet(machines, [[0], [1], [0], [7]])

    assert [member.status for member in ended] == [0] * 4
    assert ended[3].result.verdict == "inconclusive"


def test_without_gpudirect_nobody_is_blamed_for_speed(new_machine):
    machines = rack_of(new_machine, 4, ports=1)
    for machine in machines:
        machine.set({"nccl.rdma": "no-gpudirect"})
    fault("adapter-slow").inject(machines[3], 0)

    ended = meet(machines, [[0]] * 4)

    assert [member.outcome for member in ended] == [HEALTHY] * 3 + [(0, "inconclusive", "UnlikeItsPeers")]


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("adapter-slow", (0, "inconclusive", "UnlikeItsPeers")),
        ("rail-dead", (86, "unhealthy", "RdmaPeerDead")),
    ],
)
def test_a_shared_adapter_is_blamed_for_a_dead_path_but_not_for_speed(new_machine, name, outcome):
    machines = rack_of(new_machine, 4, ports=1)
    fault(name).inject(machines[3], 0)

    ended = meet(machines, [[0]] * 4, {3: {"node": {"adapters_shared": True}}})

    assert [member.outcome for member in ended] == [HEALTHY] * 3 + [outcome]


def test_a_slow_adapter_beside_the_pods_gpus_is_still_named_and_far_rails_are_left_out(new_machine):
    machines = rack_of(new_machine, 4, pcie_switches=4)
    fault("adapter-slow").inject(machines[1], 5)
    fault("rail-dead").inject(machines[2], 0)  # no member would use it

    ended = meet(machines, [[4, 5]] * 4)

    assert [member.outcome for member in ended] == [
        HEALTHY,
        (86, "unhealthy", "RdmaPeerSlow"),
        *[HEALTHY] * 2,
    ]
    assert "mlx5_5 port 1" in ended[1].result.message


def test_a_dead_adapter_is_named_even_when_each_member_has_other_gpus(new_machine):
    machines = rack_of(new_machine, 4, gpus=4, ports=4, pcie_switches=4)
    fault("rail-dead").inject(machines[1], 1)

    ended = meet(machines, [[0], [1], [2], [3]])

    assert [member.status for member in ended] == [0, 86, 0, 0]


def gpus_of_adapters(machine, gpus):
    """By the adapter's index: the index of its GPU, or None if no GPU of the pod would use it."""
    adapters = [port.adapter for port in read_ports(machine.sysfs.infiniband)]
    addresses = {gpu_address(index): index for index in gpus}
    affinity = Affinity(machine.sysfs.infiniband, adapters, list(addresses))
    return [addresses[affinity.gpus_for(one)[0]] if affinity.is_used(one) else None for one in adapters]


@pytest.mark.parametrize(
    ("hardware", "gpus", "expected"),
    [
        ({"pcie_switches": 4, "ports": 9}, range(8), [*range(8), None]),
        ({"pcie_switches": 8}, [2, 7], [None, None, 2, None, None, None, None, 7]),
        ({"pcie_switches": 4}, [3], [None, None, 3, 3, None, None, None, None]),
        ({"pcie_switches": 0, "ports": 9}, range(8), [*range(8), 0]),
        ({"pcie_switches": 0, "ports": 4}, range(8), [0, 2, 4, 6]),
    ],
)
def test_each_adapter_gets_the_gpu_beside_it(new_machine, hardware, gpus, expected):
    assert gpus_of_adapters(new_machine(**hardware), gpus) == expected


def test_with_no_switch_in_common_the_numa_node_decides(new_machine):
    """So it is on GB200, whose GPUs and adapters meet in the CPU."""
    machine = new_machine(gpus=4, ports=4, pcie_switches=0)
    for address in (gpu_address(2), gpu_address(3), adapter_address(2), adapter_address(3)):
        write(machine.sysfs.function(address), {"numa_node": 1})

    assert gpus_of_adapters(machine, [2, 3]) == [None, None, 2, 3]


def test_a_survey_times_only_the_adapters_beside_its_gpus_and_none_that_is_shared(new_machine):
    machine = new_machine(pcie_switches=4, ports=9)

    def survey(gpus, **more):
        speeds = run(
            machine, "nccl-loopback", gpus, rdma=True, survey=True, checks=SMALL, **more
        ).result.speeds
        return {adapter.name: adapter.busbw for adapter in speeds.adapters} if speeds else {}

    whole = survey(range(8))
    assert (list(whole), len(set(whole.values()))) == ([f"mlx5_{index}" for index in range(8)], 1)
    assert list(survey([2, 3, 6])) == ["mlx5_2", "mlx5_3"]
    assert survey([2, 3], node={"adapters_shared": True}) == {}


def test_a_pod_that_turns_on_nvlink_between_nodes_passes_at_the_first_try(machine):
    variables = {"NCCL_MNNVL_ENABLE": "1"}

    ended = run(machine, "nccl-loopback", [0, 1], env=variables, inherited=list(variables), checks=SMALL)

    assert ended.outcome == HEALTHY
    assert "MNNVL" not in ended.log
