import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import pairing
from gpugate.checking.groups import MAX_GROUP_SIZE, Member, form_groups
from gpugate.hardware.nccl.pair_judge import judge_member
from gpugate.hardware.nccl.pairing import MAX_ROUNDS, End, PairTrial, TrialTable

DEAD = ("dead", 0)


def codes(members, bad, fault=DEAD):
    table, _ = pairing.play(members, {(members[at].node, 0): fault for at in bad}, random.Random(1))
    ports = {str(rail): 1 for rail in range(pairing.RAILS)}
    findings = (judge_member(table, members, at, ports) for at in range(len(members)))
    return [
        next((finding.code for finding in found if finding.verdict != "healthy"), "") for found in findings
    ]


def test_from_2_to_1024_nodes_no_healthy_one_is_blamed_and_none_with_a_proven_partner_is_missed():
    figures = pairing.measure()

    assert (figures["pairing_sound_blamed"], figures["pairing_missed"]) == (0, 0)
    assert figures["pairing_named"] > 1000


@pytest.mark.parametrize("slow", range(3))
def test_among_three_a_slow_member_is_named_wherever_it_stands(slow):
    members = [Member(node=f"n{at}") for at in range(3)]

    assert codes(members, [slow], ("", 0.6)) == ["RdmaPeerSlow" if at == slow else "" for at in range(3)]


@pytest.mark.parametrize("unlike", [{"rate_gbps": 100, "share": 0.95}, {"direct": False, "share": 0.08}])
def test_a_member_of_another_kind_is_no_measure_of_the_others_and_does_not_pass(unlike):
    trials = []
    for number in range(MAX_ROUNDS):
        for pair in TrialTable([""] * 4, trials).next_pairs(range(4)):
            usual = PairTrial(
                number, "a", tuple(End(member, "a") for member in pair), share=0.71, rate_gbps=400
            )
            trials.append(usual._replace(**unlike) if 0 in pair else usual)

    table = TrialTable([""] * 4, trials)
    assert [table.status(End(at, "a")) for at in range(4)] == [
        "incomparable",
        "healthy",
        "healthy",
        "healthy",
    ]


def test_when_most_pairs_fail_nobody_is_blamed():
    members = [Member(node=f"n{at}") for at in range(8)]

    assert codes(members, [0, 2, 4]) == ["MostPairsFail"] * 6 + ["", ""]


def test_a_fault_that_follows_a_switch_is_that_switchs():
    [group] = form_groups([(None, Member(node=f"n{at}", switch=f"s{at // 2}")) for at in range(8)])
    members = [member for _, member in group]
    bad = [at for at, member in enumerate(members) if member.switch == "s1"]

    assert all(members[at].switch != members[at + 1].switch for at in range(0, 8, 2))
    assert codes(members, bad) == ["SwitchFault" if at in bad else "" for at in range(8)]
    assert codes(members, bad[:1]) == ["RdmaPeerDead" if at == bad[0] else "" for at in range(8)]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(1, 9))
def test_each_pod_is_in_one_group_with_no_other_of_its_node(nodes, width):
    pods = [(at, Member(node=str(node), switch=str(node // width))) for at, node in enumerate(nodes)]

    groups = form_groups(pods)

    assert sorted(at for group in groups for at, _ in group) == list(range(len(pods)))
    assert all(len({member.node for _, member in group}) == len(group) <= MAX_GROUP_SIZE for group in groups)
    assert len(set(nodes)) < len(nodes) or len(nodes) == 1 or min(map(len, groups)) > 1


def test_nodes_behind_a_dead_switch_that_no_label_names_are_told_that_it_may_be_the_switch():
    members = [Member(node=f"n{at}") for at in range(8)]
    table, _ = pairing.play(members, {("n0", 0): DEAD, ("n2", 0): DEAD}, random.Random(1))

    for at in (0, 2):
        [fault] = judge_member(table, members, at, {"0": 1})
        assert fault.code == "RdmaPeerDead"
        assert fault.message.startswith(f"the path through 0 port 1 of n{at} cannot reach")
        assert fault.message.endswith("its cable or the switch")


def test_healthy_members_at_different_distances_without_gpudirect_are_not_blamed():
    shares, trials = (0.92, 0.92, 0.45, 0.25), []
    for number in range(MAX_ROUNDS):
        for pair in TrialTable([""] * 4, trials).next_pairs(range(4)):
            share, ends = min(shares[member] for member in pair), tuple(End(member, "a") for member in pair)
            trials.append(PairTrial(number, "a", ends, share=share, direct=share > 0.9, rate_gbps=400))

    table = TrialTable([""] * 4, trials)
    assert [table.status(End(at, "a")) for at in range(4)] == [
        "healthy",
        "healthy",
        "incomparable",
        "incomparable",
    ]
