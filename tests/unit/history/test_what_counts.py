"""What the history and the verification make of a resumed fault, a pause and a new fault."""

from itertools import pairwise

import pytest

from gpugate.api.names import PROBATION_LABEL, Condition
from tests.replay.fleet import GPUS, START
from tests.unit.history.records import DAY, HOUR
from tests.unit.history.test_report import fleet_of, outage, pick, tell_of_fault, until_hour

NODES = ("n0", "n1", "n2")


def lose_gpu(fleet, node):
    fleet.fail(node, "reboot", code="Xid79")
    fleet.fail(node, "reboot", Condition.DEVICE, "GpuLost")
    fleet.wait(30)


def reboot_by_hand(fleet, node):
    fleet.recover(node)
    fleet.reboot(node)
    fleet.pass_checks(node)


def incidents(fleet, *arguments):
    return fleet.report("--incidents", *arguments)["incidents"]


def natures(fleet):
    return [row["nature"] for row in incidents(fleet)]


def end_of_verification(fleet):
    changes = pairwise(fleet.spec().history)
    return next((new.state, new.reason) for old, new in changes if old.state == "Verifying" != new.state)


def burst(**values):
    """Three nodes lose a GPU, and the first is back before the third fault."""
    fleet = fleet_of(6, **values)
    lose_gpu(fleet, "n0")
    reboot_by_hand(fleet, "n0")
    lose_gpu(fleet, "n1")
    lose_gpu(fleet, "n2")
    assert natures(fleet) == ["widespread"] * 3
    return fleet


@pytest.mark.parametrize("mode", ["block", "drain"])
@pytest.mark.parametrize("codes", [["GpuLost"], ["Xid79"], ["GpuLost", "Xid79"]])
def test_a_resumed_fault_counts_against_each_node_and_its_repair_brings_probation(mode, codes):
    fleet = burst(mode=mode)
    holds = {node: fleet.hold(node, drain=True) for node in NODES[1:]}
    fleet.wait(30)
    for code in codes:
        fleet.resume(code)
    assert natures(fleet) == ["hardware"] * 3

    for node, hold in holds.items():
        reboot_by_hand(fleet, node)
        fleet.cancel(node, hold)
        fleet.pass_checks(node)
    fleet.wait(HOUR)
    assert [fleet.node(node).labels.get(PROBATION_LABEL) for node in NODES] == ["repaired"] * 3
    assert pick(fleet.report(), "hardwareIncidents", "gpuHoursWidespread") == (3, 0)


@pytest.mark.parametrize("is_held_since", [False, True])
def test_a_node_that_came_back_under_the_circuit_breaker_gets_the_rest_of_its_probation(is_held_since):
    fleet = burst()
    reboot_by_hand(fleet, "n1")
    returned = fleet.now
    fleet.wait(HOUR)
    if is_held_since:
        fleet.hold("n1")
    assert fleet.spec("n1").probation_until is None
    fleet.resume("GpuLost")
    assert fleet.spec("n1").probation_until == returned + DAY


def test_a_fault_still_counts_and_can_be_resumed_after_the_node_has_had_another_incident():
    fleet = fleet_of(6)
    lose_gpu(fleet, "n0")
    reboot_by_hand(fleet, "n0")
    fleet.fail("n0", "reset", code="Xid48")
    fleet.wait(30)
    reboot_by_hand(fleet, "n0")
    lose_gpu(fleet, "n1")
    lose_gpu(fleet, "n2")

    assert "on 3 nodes" in fleet.told("CorrelatedFault")[0].message
    assert sorted(natures(fleet)) == ["hardware", *["widespread"] * 3]
    fleet.resume("Xid79")
    assert natures(fleet) == ["hardware"] * 4
    fleet.wait(DAY)
    assert fleet.spec("n0").earlier_incidents == ()


def test_a_fault_can_be_resumed_for_a_day_after_all_of_its_nodes_are_back():
    fleet = burst()
    for node in NODES[1:]:
        reboot_by_hand(fleet, node)

    assert [fleet.spec(node).resumable_codes(fleet.now) for node in NODES] == [{"GpuLost", "Xid79"}] * 3
    assert not fleet.spec("n2").resumable_codes(fleet.now + DAY)
    fleet.resume("Xid79")
    assert (natures(fleet), fleet.spec("n2").resumable_codes(fleet.now)) == (["hardware"] * 3, set())


def test_a_resume_leaves_an_old_burst_and_other_codes_alone():
    fleet = burst()
    fleet.resume("Xid119")
    assert natures(fleet) == ["widespread"] * 3
    for node in NODES[1:]:
        reboot_by_hand(fleet, node)
    fleet.wait(2 * DAY)
    fleet.resume("GpuLost")
    assert natures(fleet) == ["widespread"] * 3


@pytest.mark.parametrize("paused", [False, True])
def test_a_new_permanent_fault_ends_the_verification_after_maintenance_at_once(paused):
    fleet = fleet_of()
    hold = fleet.hold("n0")
    fleet.wait(60)
    fleet.reboot("n0")
    fleet.cancel("n0", hold)
    fleet.wait(5)
    assert fleet.spec().incident.settling
    fleet.pause(paused)
    fleet.wait(1)
    fleet.fail("n0", "reset", code="Xid48")
    fleet.wait(4)
    fleet.pause(False)
    assert end_of_verification(fleet) == ("Quarantined", "FaultFound")


def test_only_the_fault_that_was_repaired_gets_time_to_clear():
    fleet = fleet_of()
    fleet.fail("n0", "reset", code="Xid48")
    fleet.wait(60)
    fleet.reboot("n0")
    fleet.wait(60)
    fleet.fail("n0", "reset", code="Xid48", gpu=GPUS[1])
    assert fleet.state() == "Verifying"
    fleet.edit_record("n0", findings=fleet.views["n0"].record.findings[1:])
    assert end_of_verification(fleet) == ("Quarantined", "FaultFound")


@pytest.mark.parametrize("skew", [0, -5 * HOUR, 5 * HOUR])
def test_a_fault_on_a_paused_node_counts_from_when_it_was_seen(skew):
    fleet = fleet_of()
    fleet.skew["n0"] = skew
    pods = [fleet.add_pod("n0", workload=name) for name in ("gone", "stays")]
    fleet.pause()
    until_hour(fleet, 1)
    fleet.fail("n0", "none")
    fleet.settle()
    for pod in pods:
        tell_of_fault(fleet, pod)
    until_hour(fleet, 2)
    fleet.edit_pod(pods[0])
    fleet.restart()
    until_hour(fleet, 3)
    fleet.pause(False)
    incident_id = fleet.spec().incident.id
    until_hour(fleet, 4)
    reboot_by_hand(fleet, "n0")
    until_hour(fleet, 5)

    [row] = incidents(fleet)
    assert (row["id"], row["began"]) == (incident_id, pytest.approx(START + HOUR, abs=1))
    assert pick(row, "gpuHoursFaultyNotHeld", "gpuHoursHeld", "hoursToRepair") == (16, 8, 3)
    assert row["workloads"] == ["team/ReplicaSet/gone", "team/ReplicaSet/stays"]
    assert pick(fleet.report("--until", "3h"), "hardwareIncidents", "gpuHoursFaultyNotHeld") == (1, 8)


def test_a_fault_that_cleared_during_a_pause_does_not_date_a_later_one():
    fleet = fleet_of()
    fleet.pause()
    fleet.heat("n0")
    until_hour(fleet, 1)
    fleet.recover("n0")
    fleet.pause(False)
    outage(fleet, "n0", 2, 3)
    until_hour(fleet, 4)
    assert pick(fleet.report(), "gpuHoursFaultyNotHeld", "meanHoursToRepair") == (0, 1)


def test_a_small_figure_is_not_shown_as_zero():
    fleet = fleet_of()
    outage(fleet, "n0", 0.01, 0.0125)
    until_hour(fleet, 0.04)
    lines = [" ".join(line.split()) for line in fleet.history().stdout.splitlines()]
    assert "Mean hours between failures, in the whole fleet 0.04" in lines
    assert "Median hours to repair 0.0025" in lines
    assert "lost to hardware faults 0.02" in lines
