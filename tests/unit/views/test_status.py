from dataclasses import replace

import click
import pytest

from cli.status.render import render
from cli.status.summary import fleet_warnings, summarise
from cli.status.watch import changes
from cli.views.installation import parse_known_settings
from cli.views.terminal import some
from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.operator_action import OperatorAction
from gpugate.api.report import DeviceUser
from gpugate.api.runs import LastTest
from gpugate.config.root import Settings
from gpugate.kube.election import Term
from gpugate.util.errors import InputError
from tests.unit.views.fleets import SETTINGS, fleet_of, healthy_node, text_of
from tests.unit.views.objects import GPU, NOW, finding, gpunode, held, lifecycle, node, pod, report, uuid


def status_of(*pairs, pods=(), warnings=()):
    return summarise(fleet_of(*pairs, pods=pods), SETTINGS, warnings, NOW)


def shown(status, width=100, **options):
    return text_of(render(status, now=NOW, width=width, **options), width)


def large_fleet():
    kinds = fleet_of(held("a", "NeedsHuman"), held("b"), healthy_node("c"))
    picks = [kinds[0]] * 3 + [kinds[1]] * 497 + [kinds[2]] * 4500
    fleet = [
        replace(pick, node=replace(pick.node, name=f"gpu-{4999 - i:04}")) for i, pick in enumerate(picks)
    ]
    return summarise(fleet, SETTINGS, (), NOW)


def test_two_nodes_are_a_grid_with_the_fault_first():
    assert shown(status_of(healthy_node("a1"), held("z9"), pods=[pod({GPU: 3}, "a1")])).splitlines() == [
        "16 GPUs on 2 nodes: 1 node to look at  (mode block)",
        "",
        "NODE  GPUS      MODEL           STATE        FOR  WHY",
        "z9    ···✗····  H100-80GB-HBM3  Quarantined  3m   GPU 3: slowed by heat at 96 C",
        "a1    ■■■□□□□□  H100-80GB-HBM3  Healthy",
        "",
        "MODEL           NODES  GPUS  HEALTHY  HELD  ALLOCATED  FREE",
        "H100-80GB-HBM3      2    16        8     8          3     5",
        "",
        "✗ fault  ■ allocated  □ free  · unavailable    More: gpugate why z9",
    ]


def test_five_thousand_nodes_fit_a_screen_and_none_goes_uncounted():
    status = large_fleet()
    lines = shown(status, width=80).splitlines()
    assert len(lines) <= 32
    assert lines[0].startswith("40,000 GPUs on 5,000 nodes: 500 nodes to look at")
    assert [line.split()[2] for line in lines[3:7]] == ["NeedsHuman"] * 3 + ["Quarantined"]
    assert "+ 480 Quarantined (ThermalSlowdown)" in lines
    assert "+ 4,500 Healthy; --all lists every node" in lines
    assert len(status.to_json()["nodes"]) == 5000


def test_no_healthy_nodes_are_counted_when_every_node_is_in_trouble():
    status = large_fleet()
    troubled = status.replace(nodes=tuple(node for node in status.nodes if node.state != "Healthy"))
    assert "--all lists every node" in shown(troubled).splitlines()


def test_healthy_nodes_are_summed_up_unless_all_are_asked_for():
    status = status_of(*(healthy_node(f"node-{i}") for i in range(30)))
    assert "all healthy" in shown(status)
    assert (shown(status).count("node-"), shown(status, rows=None).count("node-")) == (0, 30)


@pytest.mark.parametrize(
    ("pair", "reason", "label"),
    [
        ((node(GpuDeviceFault=None), None), "NoAgent", "Unknown"),
        (
            healthy_node("n1", report(heartbeat=NOW - 3600), GpuDeviceFault="Unknown"),
            "AgentSilent",
            "Unknown",
        ),
        (healthy_node("n1", report(heartbeat=NOW - 3600)), "AgentSilent", "Unknown"),
        (healthy_node("n1", Ready="Unknown"), "NodeNotReady", "Unknown"),
        (healthy_node("n1", report(blind={"xid": "no log"})), "WatchBlind", "Unknown"),
        (healthy_node("n1", allocatable={GPU: 6}), "NotOffered", "Healthy"),
        (healthy_node("n1", taints=[names.UNHEALTHY_TAINT]), "Tainted", "Held"),
        (healthy_node("n1", GpuXidFault="True"), "GpuXidFault", "Faulty"),
        (held("n1", "Deferred"), "ThermalSlowdown", "Deferred"),
    ],
)
def test_a_fleet_that_is_unwatched_or_faulty_is_never_all_healthy(pair, reason, label):
    status = status_of(healthy_node("a"), pair)
    assert status.nodes[0].reason == reason
    assert shown(status).splitlines()[3].split()[3] == label
    assert "all healthy" not in shown(status)


def test_a_fault_that_has_cleared_no_longer_marks_its_gpu():
    pair = (
        node(taints=[names.UNHEALTHY_TAINT], GpuThermalFault="False"),
        gpunode(spec=lifecycle("Verifying", finding())),
    )
    (only,) = status_of(pair).nodes
    assert (only.faulty_gpus, only.message) == ((), "cleared: GPU 3: slowed by heat at 96 C")


def test_the_record_of_an_earlier_node_of_that_name_is_passed_over():
    _, record = held("n1")
    record["metadata"]["ownerReferences"] = [{"kind": "Node", "uid": "earlier"}]
    assert status_of((node(), record)).nodes[0].reason == "NoAgent"


def test_a_lapsed_lease_and_a_pause_are_warnings():
    lease = Term(holder="a", renewed=NOW, seconds=15)
    assert fleet_warnings(lease, None, NOW + 6) == []
    assert "fallen silent" in fleet_warnings(lease, None, NOW + 8)[0]
    assert "No controller is leading" in fleet_warnings(lease, None, NOW + 16)[0]
    warnings = fleet_warnings(lease, OperatorAction(by="ops", reason="upgrade"), NOW + 600)
    text = shown(status_of(healthy_node("a"), warnings=warnings))
    assert "paused by ops: upgrade" in text
    assert "No controller is leading" in text
    assert "all healthy" not in text
    [warning] = fleet_warnings(lease.model_copy(update={"problems": ("it may not patch nodes",)}), None, NOW)
    assert "it may not patch nodes" in warning


def test_what_a_node_waits_for_and_its_deadline_are_those_in_its_record():
    plan = {"waiting_for": "pods to leave", "deadline": NOW + 600, "on_deadline": "it needs a human"}

    assert "a waits for pods to leave; if it is still Quarantined in 10m, it needs a human." in shown(
        status_of(held("a", **plan))
    )


def test_json_keeps_every_count_at_zero():
    zeros = dict.fromkeys(("total", "healthy", "held", "faulty", "unknown", "allocated", "free"), 0)
    assert status_of().to_json()["gpus"] == zeros
    assert status_of(healthy_node("a")).to_json()["nodes"][0]["gpus"] == zeros | {
        "total": 8,
        "healthy": 8,
        "free": 8,
    }


def test_text_from_hardware_stays_text_and_a_plain_terminal_gets_ascii():
    text = shown(status_of(held("n1", cause=finding(message="\x1b[2J[bold]hot\nline"))), unicode=False)
    assert "...X....  H100-80GB-HBM3  Quarantined  3m   GPU 3:  [2J[bold]hot line" in text
    assert text.isascii()


def test_a_watch_repeats_nothing():
    one, other = status_of(healthy_node("a")), status_of(held("a"))
    assert list(changes(iter([one, status_of(healthy_node("a")), other, one]))) == [one, other, one]


def test_settings_of_another_release_are_read_as_far_as_they_are_known():
    text = "mode: drain\nnovelty: 1\npools: [{name: a, selector: {a: b}, novelty: {x: 1}}]"
    settings = parse_known_settings(text)
    assert (settings.mode, settings.pools[0].name) == ("drain", "a")
    with pytest.raises(InputError, match="mode"):
        parse_known_settings("mode: novel")


@pytest.mark.parametrize(
    ("verdict", "untested", "cell"),
    [
        ("healthy", (), "5m quick"),
        ("healthy", (0, 1, 2), "5m quick, 5 of 8 GPUs, inconclusive"),
        ("inconclusive", (), "5m quick, inconclusive"),
    ],
)
def test_only_a_pass_of_all_gpus_is_shown_as_a_plain_test(verdict, untested, cell):
    test = LastTest(at=NOW - 300, level="quick", purpose="boot", verdict=verdict, untested=untested)
    status = status_of((node("a"), gpunode("a", spec=GpuNodeSpec(last_test=test))))
    assert shown(status).splitlines()[3].endswith(f"  {cell}")
    assert status.to_json()["nodes"][0]["untestedGpus"] == list(untested)


def test_by_pool_sums_up_each_pool_and_the_nodes_that_are_in_none():
    pools = [{"name": name, "selector": {"pool": name}} for name in ("train", "serve", "empty")]
    settings = Settings.model_validate({"pools": [pools[0] | {"mode": "drain"}, *pools[1:]]})
    members = fleet_of(
        held("a"), healthy_node("b"), healthy_node("c"), healthy_node("d"), pods=[pod({GPU: 3}, "b")]
    )
    fleet = [
        replace(member, node=replace(member.node, pool=settings.pool_for({"pool": pool})))
        for member, pool in zip(members, ("train", "train", "serve", ""), strict=True)
    ]
    assert shown(summarise(fleet, settings, (), NOW), by="pool").splitlines()[-7:-2] == [
        "POOL    MODE   NODES  TO LOOK AT  MAINTENANCE  GPUS  HEALTHY  HELD  ALLOCATED  FREE",
        "train   drain      2           1            0    16        8     8          3     5",
        "serve   block      1           0            0     8        8     0          0     8",
        "(none)  block      1           0            0     8        8     0          0     8",
        "all                4           1            0    32       24     8          3    21",
    ]
    assert "None of these nodes is in a pool" in shown(status_of(healthy_node("a")), by="pool")


@pytest.mark.parametrize(
    ("gpus", "users", "grid"),
    [
        (2, [(5, 6)], "···✗·■■·"),
        (2, [(3, 7)], "···✗···■"),
        (2, [], "◧◧◧✗◧◧◧◧"),
        (3, [(5, 6)], "◧◧◧✗◧◧◧◧"),
        (8, [], "■■■✗■■■■"),
    ],
)
def test_a_row_with_a_fault_draws_no_gpu_in_a_wrong_place(gpus, users, grid):
    the_node, record = held("n1")
    known = [DeviceUser(uid="pod", gpus=tuple(map(uuid, indices))) for indices in users]
    ended = DeviceUser(uid="ended", gpus=(uuid(0),), ended=NOW)
    record["status"]["users"] = [user.to_json() for user in (*known, ended)]

    assert shown(status_of((the_node, record), pods=[pod({GPU: gpus})])).splitlines()[3].split()[1] == grid


def test_a_node_with_an_unavailable_watch_counts_no_gpu_as_healthy():
    gpus = status_of(healthy_node("a"), healthy_node("b", report(blind={"xid": "no log"}))).gpus

    assert (gpus.healthy, gpus.unknown) == (8, 8)


@pytest.mark.parametrize(("output", "text"), [("text", "a, b, c and 2 more"), ("json", "a, b, c, d, e")])
def test_json_cuts_no_list_short(output, text):
    with click.Context(click.Command("doctor")) as context:
        context.params["output"] = output
        assert some("abcde") == text
