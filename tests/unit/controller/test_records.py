"""Records that the last release wrote, and records that are damaged, deleted or from a later release."""

import json
from pathlib import Path

import pytest

from gpugate.api import names
from gpugate.api.gpunode import VERSION
from gpugate.api.names import Condition, State
from gpugate.api.report import AgentInstructions
from gpugate.api.stored import open_spec
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.cache.snapshot import NodeCondition
from monitor.controller.node import actions, states
from monitor.controller.node.effects import Update
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model

RELEASED = json.loads((Path(__file__).parent / "records/ff35c06.json").read_text())
# What later versions keep elsewhere, or under another name.
MOVED = {"v", "strikes", "run", "shared", "newNode", "settling", "stalled", "released", "soundSince"}
ATTEMPT = {"at": 1, "bootId": "boot-0"}
DAMAGE = [
    {"state": "Melted"},
    {"state": "Healthy"},
    {"incident": None},
    {"incident": [1]},
    {"v": "two"},
    {"history": 7},
    {"since": "NaN"},
    {"v": 1, "incident": {"opened": 1, "heldSince": 1e308}},
    {
        "v": 1,
        "state": "Repairing",
        "incident": {"opened": 1, "heldSince": 1, "attempts": [ATTEMPT | {"rung": "wait"}]},
    },
    {"v": 1, "incident": {"opened": 1, "failedCheck": {"check": "nvml", "remedy": "exorcise"}}},
]


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in MOVED or is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_the_fixtures_have_every_state():
    assert {record["state"] for record in RELEASED.values()} == set(State) - {State.MAINTENANCE}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_record_opens_whole(name):
    old = RELEASED[name]

    spec, damage = open_spec(old)

    assert damage is None
    for key in ("incident", "lastIncident"):  # version 1 left the time of a mere report at 0
        if failed := old.get(key, {}).get("failedCheck"):
            old = old | {
                key: old[key] | {"failedCheck": failed | {"since": failed["since"] or old[key]["opened"]}}
            }
    assert is_within(old, spec.to_json())
    assert [report.workload for report in spec.settled_reports] == [
        entry["workload"] for entry in old["strikes"]
    ]
    assert bool(spec.incident and spec.incident.shared) == ("shared" in old.get("incident", {}))
    if incident := spec.incident:
        assert any(cause.kind == "newNode" for cause in incident.causes) == old["incident"]["newNode"]
        assert incident.healthy_since == old["incident"].get("soundSince")
    assert open_spec(spec.to_json()) == (spec, None)
    assert AgentInstructions.model_validate(spec.to_json()) == AgentInstructions.model_validate(old)


def condemned(**values):
    """A node that only gpugate's own check has found faulty: nothing would find it again."""
    model = Model(**values)
    model.claim("n0", finished=True)
    model.settle()
    model.answer("n0", "unhealthy", code="WrongSums")
    assert model.state() == "NeedsHuman"
    model.edit("n0", pods=())
    return model


@pytest.mark.parametrize("damage", [*DAMAGE, None], ids=str)
def test_a_damaged_or_deleted_record_keeps_its_hold_and_its_evidence(damage):
    model = condemned()
    since = model.node().labels[names.HELD_SINCE_LABEL]

    model.damage("n0", **damage) if damage else model.delete_record("n0")
    model.wait(48 * HOUR)

    assert model.node().labels == {names.HELD_LABEL: "NeedsHuman", names.HELD_SINCE_LABEL: since}
    assert model.node().conditions[Condition.PREFLIGHT].status == "True"
    assert (len(model.told("RecordLost")), len(model.views["n0"].check_pods)) == (1, 1)
    assert model.spec().incident.failed_check.code == "WrongSums"
    model.release("n0")
    assert model.held() == set()


def test_a_hold_whose_cause_is_lost_ends_only_when_every_gpu_has_passed():
    model = Model()
    model.claim("n0")
    model.settle()
    model.edit("n0", pods=())
    model.delete_record("n0")

    model.wait(3 * MINUTE)
    model.answer("n0", gpus=GPUS[1:])
    model.wait(2 * MINUTE)
    assert model.held() == {"n0"}
    model.answer("n0")

    assert (model.held(), model.spec().reason) == (set(), "Verified")


def test_a_repair_is_neither_stopped_nor_repeated_when_its_record_is_lost():
    model = Model(mode="repair")
    model.fail("n0")
    model.settle()

    model.delete_record("n0")
    model.wait(HOUR)

    assert (model.repairs(), len(model.views["n0"].repairs)) == (["reboot"], 1)
    model.reboot("n0")
    assert model.state() == "Verifying"


def test_an_earlier_release_does_not_free_a_node_whose_record_has_forgotten_it():
    model = Model()
    for _ in range(2):
        model.release("n0")
        model.wait(1)
        model.fail("n0")
        model.wait(1)

    model.damage("n0", released="yesterday")

    assert model.held() == {"n0"}


def test_damage_on_a_healthy_node_takes_nothing_away():
    model = Model()

    model.damage("n0", state="Melted")

    assert (model.state(), model.held(), len(model.told("RecordReplaced"))) == ("Healthy", set(), 1)


def test_a_crash_between_the_taint_and_the_record_is_no_lost_record():
    model = Model()
    model.settle()
    model.heat("n0")

    model.turn(crash_after=1)

    assert model.spec().reason == "FaultFound"


@pytest.mark.parametrize("end", ["release", "opt-out", "retire"])
def test_a_newer_record_is_never_written_to_and_only_a_request_ends_its_hold(end):
    model = condemned(quarantine={"cordon": True})
    model.fail("n0")
    saves = len(model.done(actions.Save))

    model.damage("n0", v=VERSION + 1)
    model.wait(48 * HOUR)
    assert (model.held(), len(model.told("SetAside")), len(model.views["n0"].check_pods)) == ({"n0"}, 1, 1)
    match end:
        case "release":
            model.release("n0")
        case "opt-out":
            model.label("n0", names.MANAGED_LABEL, "false")
        case "retire":
            model.edit("n0", retiring=True)

    assert (model.held(), model.node().cordoned, len(model.done(actions.Save))) == (
        set(),
        end == "retire",
        saves,
    )


def test_a_node_with_a_newer_record_is_still_held_for_a_fault():
    model = Model()
    model.damage("n0", v=VERSION + 1)
    assert model.held() == set()

    model.fail("n0")

    assert model.held() == {"n0"}


def test_an_error_in_one_decision_harms_no_other_node_and_frees_none(monkeypatch):
    model = Model(mode="repair")
    model.expects_errors = True
    model.heat("n0")
    model.settle()
    monkeypatch.setitem(states._HANDLERS, State.VERIFYING, None)

    model.recover("n0")
    model.fail("n1")

    assert (model.held(), model.repairs()) == ({"n0", "n1"}, ["reboot"])
    assert "AttributeError" in model.planner.set_aside["n0"]
    monkeypatch.undo()
    model.recover("n0")
    model.wait(3 * MINUTE)
    assert (model.state(), model.planner.set_aside) == ("Healthy", {})


def test_a_release_of_a_newer_record_covers_only_the_faults_that_stood_then():
    model = Model()
    model.fail("n0")
    model.settle()
    model.damage("n0", v=VERSION + 1)
    model.release("n0")
    assert model.held() == set()

    model.recover("n0")
    model.fail("n0")

    assert model.held() == {"n0"}


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_lost_record_repeats_no_repair(rebooted):
    model = Model(mode="repair")
    model.fail("n0")
    model.settle()
    if rebooted:
        model.end_job("n0")
        model.reboot("n0")
        model.settle()

    model.delete_record("n0")
    model.settle()
    model.end_job("n0")
    model.reboot("n0")
    model.fail("n0")
    model.wait(3600)

    assert (model.repairs(), model.state()) == (["reboot"], "NeedsHuman")


def test_after_an_opt_out_a_drain_begins_afresh_and_a_reset_that_was_not_launched_is_still_due():
    model = Model(mode="repair")
    model.add_pod("n0", drain_policy=DrainPolicy("wait"))
    model.edit_record("n1", driver_released=False)
    for name in ("n0", "n1"):
        model.fail(name, "reset", code=name)
    model.configure(mode="repair", budgets={"disrupted": 2})
    assert (model.state("n0"), model.state("n1")) == ("Draining", "Repairing")

    for value in ("false", None):
        for name in ("n0", "n1"):
            model.label(name, "gpugate.io/managed", value)
        model.wait(72 * 3600 if value else 120)

    assert (model.evicted(), model.repairs()) == (set(), ["reset"])


def test_a_spec_that_would_not_be_read_back_is_never_saved(monkeypatch):
    model = Model()
    model.expects_errors = True
    model.heat("n0")
    saves = len(model.done(actions.Save))
    broken = states._HANDLERS[State.QUARANTINED]._replace(reconcile=lambda ctx: iter([Update(since=-1)]))
    monkeypatch.setitem(states._HANDLERS, State.QUARANTINED, broken)

    model.edit("n0")

    assert (len(model.done(actions.Save)), model.held()) == (saves, {"n0"})
    assert "validation error" in model.planner.set_aside["n0"]
    # The error quotes the record, which can name a tenant's pod, so the Node's Event gives only its type.
    [event] = model.told("SetAside")
    assert "failed to decide on it (ValidationError)." in event.message


@pytest.mark.parametrize(("reason", "verified"), [("CannotSee", False), (names.NOTHING_TO_WATCH, True)])
def test_with_a_lost_record_a_condition_that_cannot_see_keeps_the_hold(reason, verified):
    model = Model()
    model.fail("n0", "wait", Condition.RDMA_PORT)
    model.settle()
    unknown = {
        **model.node().conditions,
        str(Condition.RDMA_PORT): NodeCondition("Unknown", model.now, reason),
    }
    model.edit_node("n0", conditions=unknown)
    model.edit_record("n0", findings=())

    model.delete_record("n0")
    model.wait(5 * MINUTE)

    assert (model.held(), bool(model.unfinished_checks("n0"))) == ({"n0"}, verified)


def test_an_incident_keeps_its_id_when_its_record_is_lost():
    model = condemned()
    before = model.spec().incident.id

    model.wait(HOUR)
    model.delete_record("n0")

    assert model.spec().incident.id == before


def test_a_manual_hold_holds_a_node_with_a_newer_record_until_a_forced_release():
    model = Model()
    model.damage("n0", v=VERSION + 1)
    hold = model.hold("n0")
    model.release("n0", force=False)
    assert (model.held(), model.status().phase) == ({"n0"}, "Refused")

    model.release("n0", force=True)

    assert (model.held(), model.phase(hold)) == (set(), "Done")
