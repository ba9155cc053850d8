"""How `status`, `why` and `doctor` show maintenance, and causes that they have no code for."""

from dataclasses import replace
from typing import Literal

import pytest

from cli.doctor import nodes
from cli.holds.listing import HoldList, cloud_window_as_hold, render
from cli.status.summary import summarise
from gpugate.api import names
from gpugate.api.causes import BaseCause, Maintenance
from gpugate.api.findings import Part
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.incident import Incident
from gpugate.api.maintenance import Window
from gpugate.api.nvlink import UnstableLink
from monitor.controller.node import causes as cause_kinds
from monitor.controller.node.causes.base import CauseKind, Policy
from tests.unit.views.fleets import SETTINGS, fleet_of, healthy_node, text_of
from tests.unit.views.objects import NOW, finding, gpunode, held, node, report, uuid
from tests.unit.views.test_status import shown, status_of
from tests.unit.views.test_why import about_node, told

HOLD = Window(source="hold-n1-abcde", uid="u1", note="by alice: fan noise", near=True)
NEAR = Window(source="window-n1-near", uid="u2", note="by bob: firmware", at=NOW + 600, near=True)
FAR = Window(source="window-n1-far", uid="u3", note="by bob: cables", at=NOW + 86400)
CLOUD = Window(source="cloud.google.com/scheduled-maintenance-time", at=NOW + 600, near=True)


def in_maintenance(*windows, state="Maintenance", status=None, **conditions):
    incident = Incident(opened=NOW - 180, held_since=NOW - 180, causes=[Maintenance(by_operator=True)])
    spec = GpuNodeSpec(
        state=state, since=NOW - 180, reason="HeldByHand", incident=incident, maintenance=windows
    )
    return node(taints=[names.UNHEALTHY_TAINT], **conditions), gpunode("n1", status, spec)


def with_plans(*windows):
    return node(), gpunode(spec=GpuNodeSpec(maintenance=windows))


def commands(account):
    return [step.command for step in account.advice]


def test_a_node_in_maintenance_is_listed_but_is_no_node_to_look_at():
    status = status_of(healthy_node("a"), in_maintenance(FAR, HOLD))
    first = status.to_json()["nodes"][0]

    assert shown(status).startswith("16 GPUs on 2 nodes: no fault is known, 1 node in maintenance")
    assert (first["state"], first["planned"], first["faultyGpus"]) == ("Maintenance", True, [])
    assert (first["message"], first["moreMessages"]) == ("held by alice: fan noise", [str(FAR)])
    assert "held by alice: fan noise (+1)" in shown(status)
    assert [(window["name"], window["inEffect"]) for window in first["maintenance"]] == [
        (HOLD.source, True),
        (FAR.source, False),
    ]
    assert (status.gpus.held, status.gpus.faulty) == (8, 0)


def test_a_node_that_cannot_be_seen_is_listed_before_one_in_maintenance():
    status = status_of(in_maintenance(HOLD), healthy_node("z", report(heartbeat=NOW - 7200)))

    assert [member.name for member in status.nodes] == ["z", "n1"]
    assert "1 node to look at, 1 node in maintenance" in shown(status)


@pytest.mark.parametrize(
    ("pair", "headline"),
    [
        (with_plans(FAR), "all healthy"),
        (with_plans(Window(source="mark", problem="no time can be read")), "1 node to look at"),
        (in_maintenance(state="Verifying"), "no fault is known"),
        (in_maintenance(state="NeedsHuman"), "1 node to look at"),
        (in_maintenance(CLOUD, state="Deferred"), "1 node to look at"),
        (
            in_maintenance(HOLD, status=report(findings=[finding()]), GpuThermalFault="True"),
            "1 node to look at",
        ),
    ],
)
def test_maintenance_hides_nothing_that_is_wrong(pair, headline):
    assert f": {headline}" in shown(status_of(pair)).splitlines()[0]


def test_why_names_each_window_and_raises_no_alarm():
    account = about_node(in_maintenance(HOLD, FAR, FAR.replace(source="ended", over=True)))
    text = told(account)

    assert (account.verdict, account.summary) == (
        "healthy",
        "Node n1 is in maintenance (for 3m), and shows no fault: it takes no new pods.",
    )
    assert [item.evidence for item in account.findings if item.note] == [
        (f"the GpuMaintenance {HOLD.source}",),
        (f"the GpuMaintenance {FAR.source}",),
    ]
    assert "When the work is done" in text
    assert "repaired" not in text


@pytest.mark.parametrize(
    ("pair", "advised"),
    [
        (in_maintenance(HOLD), ["gpugate release n1 --reason '...'"]),
        (in_maintenance(NEAR), [f"gpugate hold --cancel {NEAR.source}"]),
        (in_maintenance(CLOUD), ["gpugate release n1 --reason '...'"]),
        (with_plans(FAR), [f"gpugate hold --cancel {FAR.source}"]),
        (in_maintenance(state="Verifying"), []),
    ],
)
def test_the_advice_is_the_command_that_ends_that_window(pair, advised):
    assert commands(about_node(pair)) == advised


def test_a_node_that_is_switched_off_for_maintenance_is_unknown_but_fails_no_check_of_doctor():
    pair = in_maintenance(HOLD, status=report(heartbeat=NOW - 7200, blind={"device": "no driver"}))
    fleet, account = fleet_of(pair, healthy_node("a")), about_node(pair)

    assert (account.verdict, "gpugate doctor" in commands(account)) == ("inconclusive", False)
    assert nodes.judge_agents(fleet, None, SETTINGS, "gpugate", NOW).outcome == "warning"
    assert nodes.judge_runners(fleet, {"a"}, "gpugate").outcome == "ok"
    assert nodes.judge_watches(fleet).message.endswith("on a; 1 node in maintenance left out (n1)")


def test_status_says_what_gpugate_has_given_up_on():
    pair = held("n1", "NeedsHuman", finding(remedy="reboot"), incident={"obstacle": "drain"})

    assert status_of(pair).to_json()["nodes"][0]["obstacle"] == "drain"


@pytest.mark.parametrize(
    ("leaking", "message", "faulty_gpus"),
    [(True, "GPU 2: coolant is leaking", (2,)), (False, "cleared: GPU 2: coolant is leaking", ())],
)
def test_a_new_kind_of_cause_is_shown_by_its_properties(monkeypatch, leaking, message, faulty_gpus):
    class Leak(BaseCause):
        kind: Literal["coolantLeak"] = "coolantLeak"

    class Leaks(CauseKind):
        stored = Leak

        def policy(self, cause, facts, *, present):
            return Policy(cause=cause, active=leaking)

    monkeypatch.setitem(cause_kinds._BY_CLASS, Leak, Leaks())
    [member] = fleet_of(in_maintenance(state="Quarantined"))
    leak = Leak(message="coolant is leaking", part=Part(uuid=uuid(2)))
    spec = member.spec.replace(incident=member.spec.incident.replace(causes=(leak,)))

    [only] = summarise([replace(member, spec=spec)], SETTINGS, (), NOW).nodes

    assert (only.reason, only.message, only.faulty_gpus) == ("CoolantLeak", message, faulty_gpus)
    assert only.needs_attention


@pytest.mark.parametrize(
    ("fields", "to_look_at"),
    [
        ({}, False),
        ({"unstable_link": UnstableLink(gpu="GPU-0", link=1, at=NOW)}, True),
        ({"maintenance": (Window(source="mark", problem="no time can be read"),)}, True),
    ],
)
def test_the_probation_after_a_repair_is_shown_but_asks_for_nobody(fields, to_look_at):
    spec = GpuNodeSpec(probation_until=NOW + 3600, **fields)
    status = status_of((node("a"), gpunode("a", spec=spec)))

    assert ("1 node to look at" in shown(status)) == to_look_at
    assert "on probation" in " ".join((status.nodes[0].message, *status.nodes[0].more_messages))


def test_a_lost_record_keeps_its_code_and_is_not_shown_as_cleared():
    pair = held("n1", "Verifying")
    pair[1]["spec"]["incident"]["causes"] = [{"kind": "lostRecord", "message": "its record was deleted"}]

    [only] = status_of((node(taints=[names.UNHEALTHY_TAINT]), pair[1])).nodes

    assert (only.reason, only.message) == ("RecordLost", "its record was deleted")


def test_the_list_says_why_a_clouds_window_is_ignored_and_keeps_its_text_as_text():
    odd = Window(source="mark", problem="no time can be read from '\x1b[2J[bold]'")

    text = text_of(render(HoldList(holds=[cloud_window_as_hold("n1", odd, GpuNodeSpec())])))

    assert text.splitlines()[1].split()[:4] == ["mark", "n1", "cloud", "Ignored"]
    assert text.endswith("(no time can be read from ' [2J[bold]')")
