"""Planned maintenance."""

import pytest

from gpugate.config.maintenance import MaintenanceSettings
from gpugate.kube.announcements import announcements, read_time
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.node import actions
from tests.unit.controller.model import HOUR, MINUTE, Model
from tests.unit.controller.test_notices import notice, tell

GKE, NOW = "cloud.google.com/scheduled-maintenance-time", 1_800_000_000


def new_model(mode="repair", **values):
    model = Model(mode=mode, verify={"hold": 0}, **{"maintenance": {"enabled": True}} | values)
    model.now = NOW
    return model


def mark(model, labels=(), taints=(), message=None, name="n0"):
    conditions = [{"type": "VMEventScheduled", "status": "True", "message": message}] if message else []
    node = {
        "metadata": {"labels": dict(labels)},
        "spec": {"taints": [{"key": taint, "value": "abc123"} for taint in taints]},
        "status": {"conditions": conditions},
    }
    model.edit_node(name, announcements=tuple(announcements(node, model.settings.maintenance)))


def plan(model, ahead, name="n0"):
    mark(model, {GKE: str(int(model.now + ahead))}, name=name)


def test_from_the_notice_to_the_release():
    model = new_model()
    pod, patient = model.add_pod("n0"), model.add_pod("n0", drain_policy=DrainPolicy("wait"))
    plan(model, 10 * HOUR)
    model.wait(8 * HOUR - 1)
    assert (model.held(), tell(model)) == (set(), {})
    model.wait(2)
    assert (model.held(), model.spec().reason) == ({"n0"}, "MaintenanceNear")
    assert tell(model)[pod.name] == ["DrainPlanned", "MaintenancePlanned"]
    assert notice(model, pod).fault is None

    model.wait(91 * MINUTE)
    assert model.evicted() == {pod.name}
    model.end_pods("n0")
    model.wait(25 * MINUTE)
    assert model.evicted() == {pod.name, patient.name}
    model.end_pods("n0")
    model.wait(10 * MINUTE)
    model.reboot("n0")
    model.wait(HOUR)
    assert model.spec().wait == "Maintenance"

    mark(model)
    model.settle()
    model.answer("n0")
    assert (model.spec().reason, model.repairs(), model.node().taints) == ("Verified", [], ())


@pytest.mark.parametrize(
    "unseen",
    [
        lambda model: setattr(model, "now", model.now + HOUR),
        lambda model: model.edit_node("n0", boot_id="the kubelet's new one"),
    ],
    ids=["no controller ran", "the agent is not back yet"],
)
def test_maintenance_that_passed_unseen_is_followed_by_a_verification(unseen):
    model = new_model()
    plan(model, MINUTE)
    model.wait(1)
    unseen(model)
    mark(model)
    model.settle()
    model.answer("n0")
    assert model.spec().reason == "Verified"


@pytest.mark.parametrize("change", [mark, lambda model: plan(model, 30 * HOUR)], ids=["cancelled", "moved"])
def test_a_window_that_goes_away_frees_the_node_at_once(change):
    model = new_model()
    model.add_pod("n0")
    plan(model, HOUR)
    assert model.held() == {"n0"}
    change(model)
    model.wait(2 * HOUR)
    assert (model.held(), model.evicted(), model.done(actions.RunChecks)) == (set(), set(), [])


@pytest.mark.parametrize(("mode", "held"), [("observe", set()), ("block", {"n0"})])
def test_lower_modes_tell_the_pods_and_evict_nothing(mode, held):
    model = new_model(mode)
    pod = model.add_pod("n0", gpus=4)
    plan(model, HOUR)
    assert (tell(model), model.held()) == ({pod.name: ["MaintenancePlanned"]}, held)
    model.wait(2 * HOUR)
    mark(model)
    assert (model.state(), model.evicted()) == ("Healthy", set())


def test_the_whole_fleet_at_once_stays_within_the_budgets_and_trips_no_circuit_breaker():
    model = new_model()
    for name in model.views:
        model.add_pod(name)
        plan(model, MINUTE, name)
    assert (len(model.held()), len(model.evicted()), model.told("CorrelatedFault")) == (5, 1, [])


@pytest.mark.parametrize(
    "labels",
    [
        {GKE: "tomorrow"},
        {GKE: f"{NOW}000"},
        {GKE: str(NOW - 9 * HOUR)},
        {"oci.oraclecloud.com/host.maintenance.state": "SCHEDULED"},
    ],
)
def test_a_time_that_cannot_be_used_is_named_and_holds_nothing(labels):
    model = new_model()
    mark(model, labels)
    model.wait(HOUR)
    assert (model.held(), len(model.told("MaintenanceUnreadable"))) == (set(), 1)


@pytest.mark.parametrize(
    ("marks", "held"),
    [
        ({"taints": ["aws-node-termination-handler/scheduled-maintenance"]}, True),
        ({"message": "Reboot Scheduled"}, True),
        ({"message": "Redeploy Scheduled: Sun, 17 Jan 2027 08:00:00 GMT"}, False),
        ({"message": "Freeze Scheduled"}, False),
    ],
)
def test_the_other_clouds(marks, held):
    model = new_model()
    mark(model, **marks)
    assert bool(model.held()) is held


def test_it_is_off_by_default_and_a_site_can_add_a_mark():
    node = {"metadata": {"labels": {GKE: str(NOW)}, "annotations": {"a/b": "2027-01-15T09:00:00+01:00"}}}
    own = MaintenanceSettings(enabled=True, signals=[{"kind": "annotation", "key": "a/b"}])
    assert list(announcements(node, MaintenanceSettings())) == []
    assert [mark.at for mark in announcements(node, own)] == [NOW, NOW]
    assert [read_time(text) for text in ("2027-01-15T08:00", "2027-13-15T08:00Z", "2027-01-15t08:00z")] == [
        None,
        None,
        NOW,
    ]


def test_gpugate_keeps_away_from_a_node_that_someone_is_working_on():
    model = new_model(maintenance={})
    pod = model.add_pod("n0")
    mark(model, taints=["medik8s.io/drain"])
    model.fail("n0")
    model.wait(HOUR)
    assert (model.held(), model.evicted(), model.spec().wait) == ({"n0"}, set(), "OthersWork")
    mark(model)
    assert model.evicted() == {pod.name}


@pytest.mark.parametrize(
    "end", [lambda model: model.reboot("n0"), lambda model: model.release("n0", force=False)]
)
def test_a_window_by_hand_ends_with_a_reboot_or_a_release(end):
    model = new_model(maintenance={})
    model.hold("n0", start=model.now + 3 * HOUR)
    model.reboot("n0")
    model.wait(4 * HOUR)
    assert model.held() == {"n0"}
    end(model)
    model.wait(1)
    model.answer("n0")
    assert (model.held(), model.spec().maintenance) == (set(), ())


def test_maintenance_that_never_ends_pages_nobody():
    model = new_model()
    plan(model, HOUR)
    model.wait(30 * 24 * HOUR)
    assert (model.state(), model.repairs()) == ("Maintenance", [])


def test_no_repair_starts_within_the_window_and_a_fault_that_outlasts_it_counts():
    model = new_model()
    plan(model, MINUTE)
    model.wait(10 * MINUTE)
    model.fail("n0", "reboot")
    model.wait(HOUR)
    assert (model.repairs(), model.spec().wait) == ([], "Maintenance")
    mark(model)
    model.wait(1)
    assert (len(model.repairs()), model.spec().incident.serviced) == (1, False)


def test_a_window_whose_end_has_passed_does_nothing_when_it_is_created_again():
    model = new_model()
    model.add_pod("n0")
    model.hold("n0", start=model.now - 30 * 24 * HOUR, end=model.now - 29 * 24 * HOUR)
    model.wait(HOUR)
    assert (model.held(), model.evicted()) == (set(), set())


@pytest.mark.parametrize("time", ["Sun, 17 Jan 2027 08:00:00 UTC", "2027-01-17 08:00:00 +0000 UTC"])
def test_a_time_that_cannot_be_read_is_not_taken_for_now(time):
    model = new_model()
    mark(model, message=f"Reboot Scheduled: {time}")
    assert (model.held(), model.spec().history[-1].reason) == (set(), "MaintenanceUnreadable")


def test_two_signals_for_one_mark_are_one_window():
    signals = [{"kind": "condition", "key": "VMEventScheduled", "when": "soon"}]
    model = new_model(maintenance={"enabled": True, "signals": signals})
    pod = model.add_pod("n0")
    mark(model, message="Reboot Scheduled")
    assert (model.evicted(), len(model.spec().maintenance)) == ({pod.name}, 1)


def test_a_plan_outlasts_the_release_of_a_fault_and_an_early_reboot():
    model = new_model("block")
    model.hold("n0", start=model.now + 10 * HOUR)
    model.fail("n0")
    model.settle()
    model.release("n0")
    model.recover("n0")
    model.wait(8 * HOUR + MINUTE)
    model.reboot("n0")
    model.wait(MINUTE)
    assert (model.held(), model.spec().wait) == ({"n0"}, "Maintenance")
