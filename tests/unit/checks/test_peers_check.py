"""`nccl-peers`: real processes that meet on loopback, each on a simulated machine of its own."""

import socket
import time

import pytest

from gpugate.checking.groups import Assignment, Member
from preflight import rails
from sandbox.hardware.faults import fault
from tests.unit.checks.container import Container, run

ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo"}
# With the check's own setting, NCCL takes 4 s to give up on a dead path.
FAIL_FAST = {"preflight.rails._VARIABLES": rails._VARIABLES | {"NCCL_IB_TIMEOUT": "10"}}


@pytest.fixture
def rack(new_machine):
    machines = [new_machine(name=f"n{at}") for at in range(4)]
    for machine in machines:
        machine.set({"nccl.adapters": 2})
    return machines


def assignments(count):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    members = [Member(node=f"n{at}") for at in range(count)]
    return [
        Assignment(members=members, me=at, address="127.0.0.1", port=port, secret="s") for at in range(count)
    ]


def start(machine, group, gpus=(0, 1), constants=FAIL_FAST, **more):
    text = group.model_dump_json()
    return Container(
        machine, "nccl-peers", gpus, env=ON_LOOPBACK, rdma=True, group=text, constants=constants, **more
    )


def together(machines, **more):
    started = [
        start(machine, group, **more)
        for machine, group in zip(machines, assignments(len(machines)), strict=True)
    ]
    return [container.wait() for container in started]


@pytest.mark.parametrize(
    ("name", "code", "size"),
    [
        ("adapter-slow", "RdmaPeerSlow", 4),
        ("rail-dead", "RdmaPeerDead", 3),
        ("rail-corrupts", "RdmaPeerWrongSums", 4),
    ],
)
def test_the_bad_adapter_is_named_and_its_partners_start(rack, name, code, size):
    fault(name).inject(rack[1], 1)

    first, bad, *rest = together(rack[:size])

    assert bad.outcome == (86, "unhealthy", code)
    assert bad.result.message.startswith("the path through mlx5_1 port 1 of n1 ")
    assert {member.outcome for member in (first, *rest)} == {(0, "healthy", "")}
    assert (first.result.passed, bad.result.passed) == (("nccl-peers.pairs.2gpu.rdma.pod",), None)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("rail-dead", "NoProvenPartner"),
        ("adapter-slow", "AllPairsSlow"),
        ("rdma-no-memlock", "PeersNotTested"),
    ],
)
def test_of_two_nobody_is_blamed_or_stopped(rack, name, code):
    fault(name).inject(rack[0], 1)

    ended = together(rack[:2], checks={"onInconclusive": "block"})

    assert {member.outcome for member in ended} == {(0, "inconclusive", code)}


def test_a_dead_rail_gives_the_result_its_code_although_another_rail_is_only_slow(rack):
    fault("adapter-slow").inject(rack[0], 0)
    fault("rail-dead").inject(rack[0], 1)

    members = together(rack[:2], constants={})  # NCCL's real time-out must fit into the check's

    assert [ended.result.code for ended in members] == ["NoProvenPartner"] * 2


def test_a_member_that_falls_back_to_sockets_or_has_another_secret_takes_no_part(rack):
    fault("rdma-no-plugin").inject(rack[0], 0)
    groups = assignments(4)
    groups[3] = groups[3].model_copy(update={"secret": "other"})

    started = [start(machine, group) for machine, group in zip(rack, groups, strict=True)]
    ended = [container.wait() for container in started]

    assert [member.result.code for member in ended] == ["PeersNotTested", "", "", "PeersUnreachable"]
    assert [member.result.verdict for member in ended[1:3]] == ["healthy"] * 2


def test_slices_take_no_part_even_on_an_empty_node(rack):
    rack[0].partition(0, 2)

    ended = start(rack[0], assignments(2)[0], gpus=[0], verifying=True, node={"empty": True}).wait()

    assert (ended.outcome, ended.result.not_run) == ((0, "inconclusive", "SharedGpu"), True)


def test_a_member_that_dies_midway_costs_its_partner_only_the_verdict(rack):
    rack[1].set({"nccl.hang": "peer"})
    short = {"preflight.rails.TRIAL_TIMEOUT": 5}
    first, second = (start(rack[at], group, constants=short) for at, group in enumerate(assignments(2)))
    while "Testing" not in second.output.readline():
        pass
    time.sleep(1)

    second.process.terminate()

    assert second.wait().result.code == "Interrupted"
    assert first.wait().outcome == (0, "inconclusive", "PeersNotTested")


@pytest.mark.parametrize(
    ("group", "code", "not_run"),
    [("", "NoGroup", None), ('{"alone": "no gang"}', "NoPeers", True), ("[1", "NoPeers", True)],
)
def test_with_no_group_it_goes_ahead(rack, group, code, not_run):
    ended = run(rack[0], "nccl-peers", [0], rdma=True, group=group)

    assert (ended.outcome, ended.result.not_run) == ((0, "inconclusive", code), not_run)
