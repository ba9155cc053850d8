"""Repairs by a mark, by deleting the Node and by the site's Job, mostly with the shipped example values."""

from dataclasses import replace

import pytest
import yaml

from gpugate.api import names, repair_request
from gpugate.api.names import Condition
from gpugate.config.loading import merged
from gpugate.kube.announcements import Announcement
from monitor.controller.cache.read_platform import Platform
from monitor.controller.node import actions
from sandbox import gke
from sandbox.paths import PROJECT
from sandbox.scenes import platform_repair
from tests.unit.controller.model import HOUR, MINUTE, Model

DAY = 24 * HOUR
HEALTH = "sagemaker.amazonaws.com/node-health-status"
GKE_REBOOT = "cloud.google.com/perform-reboot"
KARPENTER = Platform(finalizers=("karpenter.sh/termination",))


def example(name):
    return yaml.safe_load((PROJECT / f"examples/repair/{name}.yaml").read_text())


def fleet(*examples, **values):
    for name in examples:
        values = merged(example(name), values)
    return Model(**merged({"mode": "repair", "repair": {"evidenceTimeout": 0}}, values))


def gke_works(model, name="n0", *, begins=True):
    others = tuple(taint for taint in model.node(name).taints if taint["key"] != gke.TAINT)
    model.edit_node(
        name,
        cordoned=begins,
        taints=(*others, {"key": gke.TAINT, "effect": "NoSchedule"}) if begins else others,
        announcements=(Announcement(gke.TAINT, "underWay", "", None),) if begins else (),
    )


def passes(model, name="n0"):
    model.recover(name)
    model.wait(5 * MINUTE)
    model.answer(name)
    return model.state(name) == "Healthy"


def test_the_scene_uses_the_shipped_examples():
    assert example("redfish")["repair"]["powerCycle"] == platform_repair.POWER_CYCLE
    assert example("gke")["repair"]["replace"] == platform_repair.REPORT_HOST


def test_a_power_cycle_comes_between_the_reboot_and_the_replacement_and_empties_the_node():
    model = fleet("redfish", repair={"replace": {"command": ["replace"]}, "reboot": {"cap": 0}})
    web = model.add_pod("n0", 0)
    model.fail("n0")
    assert (model.evicted(), model.repairs()) == ({web.name}, [])
    model.end_pods("n0")
    [start] = model.done(actions.StartRepair)
    assert start.step.startswith("gpugate-powercycle-")  # an object's name has no capital letter

    model.end_job("n0")
    model.wait(HOUR)

    assert model.repairs() == ["powerCycle", "replace"]


@pytest.mark.parametrize("ends", [False, None])
def test_a_site_job_that_fails_or_never_ends_needs_a_human_and_no_harsher_repair(ends):
    model = fleet("redfish", repair={"replace": {"command": ["replace"]}})
    model.fail("n0", "powerCycle")
    model.settle()
    [job] = model.views["n0"].repairs
    model.edit("n0", repairs=(replace(job, succeeded=ends, runs_elsewhere=False),))
    model.wait(2 * DAY)

    assert (model.spec().reason, model.repairs()) == ("RepairNotTakenUp", ["powerCycle"])
    assert all(work.succeeded is False for work in model.views["n0"].repairs)


def test_a_site_job_that_has_succeeded_and_expired_is_still_waited_out():
    model = fleet("redfish", repair={"powerCycle": {"timeout": "3d"}})
    model.fail("n0", "powerCycle")
    model.settle()
    model.end_job("n0")
    model.wait(DAY)
    model.edit("n0", repairs=())
    model.wait(DAY)

    assert (model.state(), model.repairs()) == ("Repairing", ["powerCycle"])


@pytest.mark.parametrize(
    ("condition", "code", "value"),
    [
        (Condition.XID, "Xid79", "XID"),
        (Condition.XID, "WrongSums", "SDC"),
        (Condition.MEMORY, "X", "unspecified"),
    ],
)
def test_a_marks_value_depends_on_the_fault(condition, code, value):
    model = fleet("gke")
    model.fail("n0", "replace", condition, code)

    assert model.node().labels[gke.REPORT] == value
    assert model.node().annotations[gke.DESCRIPTION] == f"{condition} on GPU-0: it broke"


def test_gke_has_days_for_a_host_and_blocks_no_other_repair_meanwhile():
    # Each node is looked at once per agentTimeout, which two weeks would multiply.
    model = fleet("gke", budgets={"disrupted": 1}, controller={"agentTimeout": "6h"})
    model.fail("n0", "replace")
    assert model.spec().waiting_for == f"the platform to take up the label {gke.REPORT}=XID"
    gke_works(model)
    model.label("n0", gke.STATUS, "OperationDONE")
    model.label("n0", gke.REPORT, None)
    model.set_answering("n0", False)
    model.fail("n1", code="Other")
    assert model.state("n1") == "Quarantined"

    model.wait(HOUR + 1)
    assert model.state("n1") == "Repairing"
    model.restart()
    model.wait(13 * DAY)
    spec = model.spec()
    assert (spec.state, round(spec.deadline - spec.since)) == ("Repairing", 15 * DAY)
    assert "reports OperationDONE" in spec.waiting_for
    model.set_answering("n0", True)
    model.reboot("n0")

    assert passes(model)  # although the platform's taint is still there
    starts = [name for name, action in model.taken if isinstance(action, actions.StartRepair)]
    assert (starts.count("n0"), model.told("Frozen")) == (1, [])
    assert model.node().annotations.keys().isdisjoint({repair_request.ANNOTATION, gke.DESCRIPTION})


def test_a_request_is_made_once_though_the_platform_took_it_while_no_controller_ran():
    model = fleet("gke")
    model.fail("n0", "replace")
    while gke.REPORT not in model.views["n0"].node.labels:
        model.turn()
    assert not model.views["n0"].spec.incident.attempts[-1].launched
    model.label("n0", gke.REPORT, None)

    model.restart()

    assert model.repairs() == ["replace"]
    assert gke.REPORT not in model.node().labels


def test_the_platform_may_finish_before_its_label_is_taken_away():
    model = fleet("gke-reboot")
    model.fail("n0")
    gke_works(model)
    model.reboot("n0")
    model.wait(9 * MINUTE)
    assert (model.state(), model.node().labels[GKE_REBOOT]) == ("Repairing", "true")

    model.wait(MINUTE + 1)

    assert (model.state(), GKE_REBOOT in model.node().labels) == ("Verifying", False)


def test_the_platforms_cordon_does_not_stop_the_next_repair_but_one_that_outlasts_its_work_does():
    model = fleet("gke", "gke-reboot", budgets={"disrupted": 2})
    for name in ("n0", "n1"):
        model.fail(name)
        gke_works(model, name)
    model.settle()
    gke_works(model, "n1", begins=False)
    model.edit_node("n1", cordoned=True)
    model.wait(31 * MINUTE)

    assert (model.node().labels.get(GKE_REBOOT), model.node().labels[gke.REPORT]) == (None, "XID")
    assert (model.state("n1"), gke.REPORT in model.node("n1").labels) == ("NeedsHuman", False)


def test_another_tools_work_still_freezes_a_node_that_the_platform_has():
    model = fleet("gke")
    model.fail("n0", "replace")
    model.settle()
    model.edit_node("n0", announcements=(Announcement("medik8s.io/drain", "underWay", "", None),))

    assert model.spec().wait == "OthersWork"


@pytest.mark.parametrize("name", ["gke", "hyperpod", "cluster-api"])
def test_a_request_that_nobody_takes_up_is_withdrawn_and_ends_with_a_human(name):
    model = fleet(name)
    model.label("n0", HEALTH, "Schedulable")
    model.label("n0", gke.STATUS, "Error")  # from an earlier request
    before = model.node()
    model.fail("n0", "replace")
    model.wait(29 * MINUTE)
    assert model.node().platform.has_mark

    model.wait(2 * DAY)

    node = model.node()
    assert (model.spec().reason, model.repairs()) == ("RepairNotTakenUp", ["replace"])
    assert {key: node.labels[key] for key in node.labels if "gpugate" not in key} == before.labels
    assert (node.annotations, node.conditions.keys()) == ({}, before.conditions.keys())


def test_a_refusal_needs_a_human_at_once_and_a_release_asks_again():
    model = fleet("gke")
    model.fail("n0", "replace")
    model.settle()
    model.label("n0", gke.STATUS, "OperationFAILED")
    model.label("n0", gke.REPORT, None)
    assert (model.state(), "OperationFAILED" in model.spec().message) == ("NeedsHuman", True)

    model.wait(HOUR)
    model.release("n0", force=False, accept=False)
    model.wait(10 * MINUTE)

    assert model.node().labels[gke.REPORT] == "XID"


def test_hyperpods_own_request_is_neither_lowered_nor_withdrawn():
    model = fleet("hyperpod")
    model.label("n0", HEALTH, "UnschedulablePendingReplacement")
    model.fail("n0")
    assert model.spec().waiting_for.endswith("UnschedulablePendingReplacement")

    model.wait(HOUR)

    assert (model.state(), model.node().labels[HEALTH]) == ("NeedsHuman", "UnschedulablePendingReplacement")


@pytest.mark.parametrize("how", ["release", "paused release", "opt-out", "mode"])
def test_no_request_stays_on_a_node_that_goes_back_into_service(how):
    model = fleet("gke")
    model.fail("n0", "replace")
    model.settle()
    model.pause(how == "paused release")
    if how == "opt-out":
        model.label("n0", names.MANAGED_LABEL, "false")
    elif how == "mode":
        model.configure(**example("gke") | {"mode": "observe"})
    else:
        model.release("n0")

    assert (model.held(), gke.REPORT in model.node().labels) == (set(), False)


def test_a_hold_withdraws_a_request_that_is_not_yet_taken_up_and_it_is_made_again_afterwards():
    model = fleet("gke")
    model.fail("n0", "replace")
    model.settle()
    hold = model.hold("n0")
    assert gke.REPORT not in model.node().labels

    model.wait(HOUR)
    model.cancel("n0", hold)

    assert model.node().labels[gke.REPORT] == "XID"


def test_a_request_that_a_node_has_forged_gets_no_other_label_removed():
    model = fleet("gke")
    forged = repair_request.RepairRequest(step="x", kind="label", key="team", value="a")
    model.edit_node(
        "n0", labels={"team": "a"}, annotations={repair_request.ANNOTATION: forged.model_dump_json()}
    )

    assert (model.node().labels, model.state()) == ({"team": "a"}, "Healthy")


def test_a_reset_by_a_mark_ends_when_the_mark_is_gone_and_spares_no_gpu_pod():
    mark = {"kind": "annotation", "key": "example.com/reset", "value": "now"}
    model = fleet(repair={"reset": {"mark": mark}}, drain={"scope": "gpu"})
    neighbour = model.place(model.add_pod("n0"), "GPU-1")
    model.fail("n0", "reset")
    assert model.evicted() == {neighbour.name}
    model.end_pods("n0")
    annotations = dict(model.node().annotations)
    assert annotations.pop(mark["key"]) == "now"

    model.edit_node("n0", annotations=annotations)

    assert model.spec().reason == "ResetDone"


def test_a_pool_has_its_own_method_and_keeps_the_rest():
    pool = {"name": "a", "selector": {"pool": "a"}, "repair": {"reboot": {"command": ["reboot"]}}}
    model = fleet("hyperpod", pools=[pool], budgets={"disrupted": 2})
    model.add_node("own", "a")
    model.fail("own")
    model.fail("n0")
    model.settle()
    assert [model.spec(name).incident.attempts[0].method for name in ("own", "n0")] == ["command", "mark"]

    model.wait(31 * MINUTE)

    assert model.node("own").labels[HEALTH] == "UnschedulablePendingReplacement"


def test_only_a_drained_node_with_the_finalizer_is_deleted_and_karpenter_is_then_free_to_end_it():
    model = fleet("karpenter", budgets={"disrupted": 2})
    model.edit_node("n0", platform=KARPENTER)
    model.add_pod("n0", 0)
    model.fail("n0", "replace")
    model.fail("n1", "replace")
    assert (model.repairs(), model.node().annotations["karpenter.sh/do-not-disrupt"]) == ([], "true")

    model.end_pods("n0")

    assert (model.node().platform.deleting, model.node().annotations) == (True, {})
    assert "the Node lacks the finalizer karpenter.sh/termination" in model.spec("n1").message


def test_a_deletion_counts_as_a_replacement_whatever_its_step():
    model = fleet(repair={"reboot": example("karpenter")["repair"]["replace"]}, budgets={"disrupted": 5})
    for name in ("n0", "n1", "n2"):
        model.edit_node(name, platform=KARPENTER)
        model.fail(name, code=f"Only{name}")

    assert (len(model.repairs()), model.spec("n2").wait) == (2, "ReplaceBudget")


def hang(model, name="n0", remedy="reboot"):
    model.fail(name, remedy, code=f"Only{name}")
    model.set_answering(name, False)


@pytest.mark.parametrize("remedy", ["wait", "reset", "reboot"])
def test_a_faulty_node_that_stops_answering_is_power_cycled_past_its_pods_and_none_is_forced(remedy):
    model = fleet("redfish", drain={"forceDelete": True})
    model.add_pod("n0")
    model.add_pod("n0", 0)
    hang(model, remedy=remedy)
    model.wait(9 * MINUTE)
    assert model.repairs() == []

    model.wait(7 * MINUTE)
    assert (model.repairs(), model.done(actions.ForceDelete)) == (["powerCycle"], [])
    model.end_job("n0")
    model.set_answering("n0", True)
    model.reboot("n0")
    model.end_pods("n0")

    assert passes(model)


@pytest.mark.parametrize(("enabled", "repairs"), [(True, ["reboot", "powerCycle"]), (False, ["reboot"])])
def test_a_node_that_does_not_return_from_its_reboot_is_power_cycled_only_if_the_site_asks(enabled, repairs):
    model = fleet("redfish", repair={"unresponsive": {"enabled": enabled}})
    model.fail("n0")
    model.settle()
    model.set_answering("n0", False)
    model.wait(31 * MINUTE)

    assert model.repairs() == repairs
    assert enabled or model.spec().message.endswith("repair.unresponsive.enabled is off")


def test_a_short_silence_changes_nothing_about_the_repair():
    model = fleet("redfish")
    hang(model)
    model.wait(5 * MINUTE)
    assert model.spec().waiting_for == "the node to answer again"

    model.set_answering("n0", True)

    assert model.repairs() == ["reboot"]


@pytest.mark.parametrize("why", ["healthy", "needs a human", "in maintenance", "only reported"])
def test_a_silent_node_with_no_fault_to_repair_is_left_alone(why):
    model = fleet("redfish")
    if why == "needs a human":
        model.fail("n0", "none")
    elif why == "in maintenance":
        model.heat("n0")
        model.hold("n0")
    elif why == "only reported":
        model.claim("n0", finished=True)
    model.wait(MINUTE)
    model.set_answering("n0", False)
    model.wait(2 * DAY)

    assert model.repairs() == []


def test_healthy_nodes_that_fall_silent_too_trip_the_breaker_until_an_operator_resumes():
    model = fleet("redfish")
    hang(model)
    for name in ("n1", "n2"):
        model.set_answering(name, False)
    model.wait(20 * MINUTE)
    model.restart()
    model.wait(5 * HOUR)
    assert (model.repairs(), model.spec().wait, model.held()) == ([], "Brake", {"n0"})

    model.resume("NodeUnresponsive")

    assert model.repairs() == ["powerCycle"]


@pytest.mark.parametrize("boots_after", [0, MINUTE, 3 * HOUR])
def test_a_job_that_fails_after_it_has_cycled_the_power_counts_towards_the_cap(boots_after):
    model = fleet("redfish", repair={"powerCycle": {"cap": 2}})
    for _ in range(5):
        model.fail("n0", "powerCycle")
        model.wait(15 * MINUTE)
        model.end_job("n0", False)
        model.wait(boots_after)
        model.reboot("n0")
        model.recover("n0")
        model.wait(20)

    assert model.repairs() == ["powerCycle"] * (2 if boots_after > HOUR else 1)


def test_failed_jobs_that_use_up_the_cap_lead_to_no_replacement_and_a_release_asks_again():
    model = fleet("redfish", repair={"powerCycle": {"cap": 1}, "replace": {"command": ["replace"]}})
    model.fail("n0", "powerCycle")
    model.settle()
    model.end_job("n0", False)
    model.wait(3 * HOUR)
    model.reboot("n0")
    model.wait(HOUR)
    assert "the power cycle has been asked for as often as its cap allows" in model.spec().message

    model.release("n0", force=False, accept=False)
    model.wait(10 * MINUTE)

    assert model.repairs() == ["powerCycle", "powerCycle"]


@pytest.mark.parametrize("taken_up", [False, True])
@pytest.mark.parametrize("harsher", ["redfish", "gke"])
def test_a_node_that_an_operator_cordons_and_turns_off_gets_no_harsher_repair(harsher, taken_up):
    model = fleet("gke-reboot", harsher, repair={"unresponsive": {"enabled": True}})
    model.fail("n0")
    gke_works(model, begins=taken_up)
    model.settle()
    gke_works(model, begins=False)
    model.edit_node("n0", cordoned=True)
    model.set_answering("n0", False)
    model.wait(2 * HOUR)

    assert (model.repairs(), model.state()) == (["reboot"], "NeedsHuman")


@pytest.mark.parametrize("sign", ["taint", "cordon", "silence"])
def test_only_the_platforms_own_signs_count_as_taking_a_request_up(sign):
    model = fleet("hyperpod", repair={"unresponsive": {"enabled": True}})
    model.label("n0", HEALTH, "Schedulable")
    model.fail("n0")
    pressure = {"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}
    taints = (*model.node().taints, pressure) if sign == "taint" else model.node().taints
    model.edit_node("n0", taints=taints, cordoned=sign == "cordon")
    model.set_answering("n0", sign != "silence")
    model.wait(2 * HOUR)

    assert (model.spec().reason, model.repairs()) == ("RepairNotTakenUp", ["reboot"])
    assert model.node().labels[HEALTH] == "Schedulable"


@pytest.mark.parametrize("taken_up", [False, True])
@pytest.mark.parametrize("how", ["hold", "pause", "breaker"])
def test_a_hold_a_pause_and_the_breaker_withdraw_only_a_request_that_is_not_taken_up(how, taken_up):
    model = fleet("gke")
    model.fail("n0", "replace")
    gke_works(model, begins=taken_up)
    model.edit_node("n0", cordoned=True)
    model.settle()
    if how == "hold":
        model.hold("n0")
    model.pause(how == "pause")
    for index in range(1, 8) if how == "breaker" else ():
        model.fail(f"n{index}", "replace")
    model.wait(MINUTE)

    assert (gke.REPORT in model.node().labels) == taken_up


def test_the_breaker_leaves_the_first_request_for_a_node_that_alone_has_fallen_silent():
    model = fleet("gke", repair={"unresponsive": {"enabled": True, "after": "2m"}})
    model.fail("n0", "replace")
    model.set_answering("n0", False)
    model.wait(3 * MINUTE)
    assert gke.REPORT in model.node().labels
    for index in range(1, 8):
        model.fail(f"n{index}", "replace")
    model.wait(MINUTE)

    assert gke.REPORT in model.node().labels
    assert (model.state(), model.repairs()) == ("Repairing", ["replace"])


@pytest.mark.parametrize("how", ["pause", "release"])
def test_a_request_that_an_operator_has_withdrawn_is_made_again_and_no_harsher_one(how):
    model = fleet("hyperpod", repair={"reboot": {"cap": 1}})
    model.fail("n0")
    model.settle()
    model.pause() if how == "pause" else model.release("n0", force=False, accept=False)
    model.wait(MINUTE)
    model.pause(False)
    model.wait(10 * MINUTE)

    assert model.repairs() == ["reboot", "reboot"]


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("how", ["release", "observe"])
def test_the_sites_job_is_left_to_end_once_it_runs(how, running):
    model = fleet("redfish")
    model.fail("n0", "powerCycle")
    model.settle()
    model.edit("n0", repairs=(replace(model.views["n0"].repairs[0], runs_elsewhere=running),))
    if how == "release":
        model.release("n0", force=False, accept=False)
    else:
        model.configure(**example("redfish") | {"mode": "observe"})
    model.wait(10 * MINUTE)

    assert bool(model.done(actions.Delete)) != running
    assert not running or model.repairs() == ["powerCycle"]


def test_a_mark_that_the_values_no_longer_name_is_noted_and_named():
    model = fleet("gke")
    model.fail("n0", "replace")
    model.settle()
    model.configure(mode="block")
    model.wait(HOUR)

    assert f"remove the label {gke.REPORT}" in model.spec().message
    assert repair_request.ANNOTATION in model.node().annotations
    model.label("n0", gke.REPORT, None)
    assert repair_request.ANNOTATION not in model.node().annotations


@pytest.mark.parametrize(
    ("remedy", "examples", "repairs"),
    [("wait", (), []), ("wait", ("redfish",), ["powerCycle", "replace"]), ("reboot", (), ["replace"])],
)
def test_silence_alone_replaces_no_node_before_a_restart_from_outside(remedy, examples, repairs):
    model = fleet("karpenter", *examples, repair={"unresponsive": {"enabled": True}})
    model.edit_node("n0", platform=KARPENTER)
    hang(model, remedy=remedy)
    model.wait(20 * MINUTE)
    if examples:
        model.end_job("n0")
    model.wait(HOUR)

    assert model.repairs() == repairs
    assert repairs or model.state() == "NeedsHuman"


def test_someone_elses_reboot_does_not_use_up_a_replacement():
    model = fleet("gke")
    model.fail("n0", "replace")
    model.wait(MINUTE)
    model.reboot("n0")
    model.wait(10 * MINUTE)
    assert model.spec().waiting_for.startswith("the platform to take up")

    gke_works(model)

    assert model.spec().waiting_for.startswith("the replacement (the platform has taken up")


def test_a_test_on_demand_does_not_take_the_platforms_taint_for_someone_elses_work():
    model = fleet("gke")
    model.fail("n0", "replace")
    gke_works(model)
    model.request("n0", "verify")
    model.wait(MINUTE)

    assert "someone else" not in model.views["n0"].requests[0].status.message


@pytest.mark.parametrize("how", ["release", "forced release", "recovery"])
def test_a_node_stays_held_until_a_person_removes_the_mark_that_gpugate_cannot(how):
    model = fleet("gke")
    model.fail("n0", "replace")
    model.settle()
    model.configure(mode="block")
    model.wait(MINUTE)
    if how == "recovery":
        model.reboot("n0")
        assert not passes(model)
    else:
        model.release("n0", force=how == "forced release", accept=False)
    assert (model.state(), gke.REPORT in model.spec().message) == ("NeedsHuman", True)

    model.label("n0", gke.REPORT, None)
    model.release("n0")

    assert model.held() == set()


def test_a_mark_that_someone_removes_is_said_to_be_gone_and_ends_with_a_human():
    model = fleet("hyperpod")
    model.fail("n0")
    model.settle()

    model.label("n0", HEALTH, "Schedulable")
    assert f"someone has removed the label {HEALTH}=UnschedulablePendingReboot" in model.spec().waiting_for

    model.wait(HOUR)
    assert (model.spec().reason, model.node().labels[HEALTH]) == ("RepairNotTakenUp", "Schedulable")
    assert model.repairs() == ["reboot"]


def test_the_steps_timeout_counts_from_a_late_take_up():
    model = fleet("gke", repair={"replace": {"timeout": "30m"}})
    model.fail("n0", "replace")
    model.wait(29 * MINUTE)
    gke_works(model)
    model.settle()
    model.restart()

    model.wait(29 * MINUTE)
    assert model.state() == "Repairing"
    model.wait(2 * MINUTE)
    assert len(model.told("RepairFailed")) == 1


@pytest.mark.parametrize("force", [False, True])
def test_a_deleted_node_is_not_released(force):
    model = fleet("karpenter")
    model.edit_node("n0", platform=KARPENTER)
    model.fail("n0", "replace")
    assert "goes away" in model.spec().next_step and "gpugate history n0" in model.spec().next_step

    model.release("n0", force=force, accept=False)

    assert (model.status().phase, model.held(), model.spec().probation_until) == ("Refused", {"n0"}, None)
    assert "its machine goes away in any case" in model.status().message
