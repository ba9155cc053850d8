"""An operator's request outranks gpugate's plans, and covers only what the operator could see."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.kube.announcements import Announcement
from monitor.controller.cache.read_operators import read_request
from monitor.controller.node.actions import PatchNode
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model


@pytest.mark.parametrize("window_first", [True, False])
def test_a_window_outlasts_a_full_budget(window_first):
    model = Model(2)
    steps = [lambda: model.hold("n0", start=model.now + 5), lambda: model.fail("n1")]
    for step in steps if window_first else reversed(steps):
        step()
        model.wait(MINUTE)

    assert "n0" in model.held()


@pytest.mark.parametrize(
    "spec",
    [{}, {"node": "n0"}, {"node": "n0", "action": "free"}, {"node": "n0", "action": "release", "force": []}],
)
def test_a_request_that_cannot_be_read_never_reaches_a_decision(spec):
    with pytest.raises(ValidationError):
        read_request({"metadata": {"name": "r", "uid": "r"}, "spec": spec})


def test_a_release_without_its_flags_is_not_forced():
    model = Model()
    model.fail("n0")
    model.settle()
    model.request("n0", "release")

    assert (model.state(), model.spec().acknowledged[0].accepted) == ("Verifying", False)


@pytest.mark.parametrize("omitted", [{"incident": ""}, {"faults": ()}])
def test_a_release_that_does_not_name_what_it_is_for_is_refused_once_and_says_what_is_missing(omitted):
    model = Model()
    model.fail("n0")
    missing = model.spec().incident.id if "incident" in omitted else "GpuXidFault/Broken/GPU-0"
    model.release("n0", **omitted)
    model.wait(HOUR)

    assert (model.held(), model.spec().acknowledged, len(model.told("ReleaseRefused"))) == ({"n0"}, (), 1)
    assert missing in model.status().message


def test_a_request_that_is_created_again_does_nothing_to_the_next_incident():
    model = Model()
    model.fail("n0")
    model.settle()
    model.release("n0")
    [first] = model.views["n0"].requests
    model.wait(MINUTE)
    model.recover("n0")
    model.fail("n0")
    model.settle()

    model.edit("n0", requests=(replace(first, uid="again", created=model.now),))

    assert (model.held(), model.status().phase) == ({"n0"}, "Refused")


def test_a_fault_that_recurs_after_a_forced_release_never_lets_the_node_go():
    model = Model()
    model.fail("n0")
    model.settle()
    model.release("n0")
    [finding] = model.views["n0"].record.findings
    model.edit_record("n0", findings=(finding.replace(last_seen=finding.last_seen + 1),))

    assert (model.state(), was_ever_freed(model)) == ("NeedsHuman", False)


def was_ever_freed(model):
    labels = (action.patch.get("metadata", {}).get("labels", {}) for action in model.done(PatchNode))
    return any(changes.get(names.HELD_LABEL, "") is None for changes in labels)


@pytest.mark.parametrize("action", ["verify", "acknowledge"])
def test_a_late_verification_or_acknowledgement_covers_no_newer_fault(action):
    model = Model()
    model.fail("n0")
    model.settle()
    model.request("n0", action)
    model.fail("n0", "replace", Condition.MEMORY, "Newer")

    assert (model.state(), model.spec().acknowledged, model.spec().ack) == ("NeedsHuman", (), None)


def test_each_verification_is_answered_by_a_run_of_its_own():
    model = Model()
    deep = model.request("n0", "verify", level="deep")
    model.settle()
    quick = model.request("n0", "verify", level="quick")
    model.settle()

    model.answer("n0", "inconclusive", only=names.COMPUTE)
    assert (model.status(deep).verdict, model.status(quick).verdict) == ("inconclusive", None)
    model.answer("n0")

    answers = [(model.status(name).verdict, model.status(name).test.level) for name in (deep, quick)]
    assert (answers, model.spec().requests) == ([("inconclusive", "deep"), ("healthy", "quick")], ())


def test_deleting_a_request_ends_its_run():
    model = Model()
    model.request("n0", "verify")
    model.settle()

    model.edit("n0", requests=())
    model.settle()

    assert model.views["n0"].check_pods == ()


@pytest.mark.parametrize("condition", [Condition.MEMORY, Condition.THERMAL])
def test_a_late_forced_release_leaves_a_newer_fault_standing(condition):
    model = Model()
    model.heat("n0")
    model.settle()
    model.release("n0", force=True)
    model.fail("n0", "replace", condition, "Newer")
    model.wait(24 * HOUR)

    assert (model.held(), model.spec().acknowledged) == ({"n0"}, ())
    assert "Newer/GPU-0, which is new" in model.status().message


def test_a_hold_after_an_unseen_release_never_lets_the_node_go():
    model = Model()
    model.fail("n0")
    model.settle()
    model.release("n0", force=True)
    model.hold("n0")

    assert (model.state(), was_ever_freed(model)) == ("Maintenance", False)


def test_a_second_manual_hold_counts_too_and_neither_is_a_relapse():
    model = Model()
    for _ in range(2):
        model.hold("n0")
        assert model.held() == {"n0"}
        model.release("n0", force=True)
        assert model.held() == set()

    assert model.spec().recoveries == ()


@pytest.mark.parametrize("force", [True, False])
def test_a_release_starts_probation_only_if_a_test_has_shown_that_the_node_was_repaired(force):
    model = Model()
    model.fail("n0")
    model.settle()
    model.release("n0", force=force, accept=False)
    model.settle()
    model.recover("n0")
    model.wait(MINUTE)
    if not force:
        model.answer("n0")

    assert (model.state(), model.spec().probation_until is None) == ("Healthy", force)


def test_accepting_the_hardware_starts_no_probation_after_the_verification():
    model = Model()
    model.fail("n0")
    model.settle()
    model.release("n0", force=False, accept=True)
    model.settle()
    model.recover("n0")
    model.wait(MINUTE)
    model.answer("n0")

    assert (model.state(), model.spec().probation_until) == ("Healthy", None)


def test_someone_elses_work_on_a_draining_node_blocks_no_other_drain():
    model = Model(mode="repair")
    model.protected.add(model.add_pod("n0").uid)
    waiting = model.add_pod("n1")
    model.fail("n0", code="First")
    assert model.state() == "Draining"
    model.edit_node("n0", announcements=(Announcement("medik8s.io/drain", "underWay", "", None),))
    model.fail("n1", code="Second")
    model.wait(MINUTE)

    assert (model.state(), waiting.name in model.evicted()) == ("Quarantined", True)


def with_a_wrong_answer():
    model = Model()
    model.request("n0", "verify")
    model.settle()
    model.answer("n0", "unhealthy", only=names.COMPUTE, code="WrongAnswer", failed=GPUS[1:2])
    assert model.held() == {"n0"}
    return model


@pytest.mark.parametrize("node", ["n0", "elsewhere"])
def test_a_wrong_answer_follows_its_gpu_until_an_operator_releases_it(node):
    model = with_a_wrong_answer()
    board = model.boards["n0"]
    model.remove_node("n0")
    model.add_node(node)
    model.fit(node, board)
    model.wait(HOUR)
    [failed] = model.spec(node).incident.confirmed
    assert (model.held(), failed.gpus, failed.needs_person) == ({node}, GPUS[1:2], True)

    model.release(node, force=False)
    model.wait(MINUTE)
    model.answer(node)
    model.settle()
    model.remove_node(node)
    model.add_node("third")
    model.fit("third", board)

    assert model.held() == set()


def test_a_machine_that_only_reuses_the_name_starts_clean():
    model = with_a_wrong_answer()
    model.remove_node("n0")
    model.add_node("n0")

    assert model.held() == set()


def test_a_failure_outlives_a_record_that_is_deleted_while_the_node_is_opted_out():
    model = with_a_wrong_answer()
    model.label("n0", names.MANAGED_LABEL, "false")
    model.settle()
    model.delete_record("n0")
    model.settle()
    model.label("n0", names.MANAGED_LABEL, None)

    assert model.held() == {"n0"}


@pytest.mark.parametrize("node", ["n0", "elsewhere"])
@pytest.mark.parametrize("gpu", [GPUS[0], None])
def test_a_permanent_fault_of_the_agents_follows_its_gpu_until_a_test_passes(node, gpu):
    model = Model()
    model.fail("n0", gpu=gpu)
    model.settle()
    board = model.boards["n0"]
    model.remove_node("n0")
    model.add_node(node)
    model.fit(node, board)

    model.wait(5 * MINUTE)
    assert (model.held(), model.state(node)) == ({node}, "Verifying")
    model.answer(node)

    assert model.held() == set()


def held_back(model, **how):
    """Makes a release that reaches the controller only when the returned function is called."""
    model.release("n0", **how)
    *earlier, request = model.views["n0"].requests
    model.edit("n0", requests=tuple(earlier))
    return lambda: model.edit("n0", requests=(*model.views["n0"].requests, request))


def test_a_late_forced_release_does_not_waive_the_same_failure_on_another_gpu():
    model = with_a_wrong_answer()
    deliver = held_back(model)
    model.request("n0", "verify")
    model.settle()
    model.answer("n0", "unhealthy", only=names.COMPUTE, code="WrongAnswer", failed=GPUS[2:3])
    model.settle()

    deliver()

    assert (model.held(), model.status().phase) == ({"n0"}, "Refused")


def test_a_late_forced_release_does_not_waive_the_test_of_a_fault_that_has_come_and_gone():
    model = Model()
    model.heat("n0")
    model.settle()
    deliver = held_back(model)
    model.fail("n0", gpu=GPUS[2])
    model.settle()
    model.recover("n0")
    assert model.state() == "Verifying"

    deliver()

    assert (model.held(), model.status().phase) == ({"n0"}, "Refused")


def test_a_late_acceptance_does_not_end_the_probation_of_a_later_incident():
    model = Model()
    deliver = held_back(model)
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.wait(5 * MINUTE)
    model.answer("n0")
    model.settle()

    deliver()

    assert (model.status().phase, bool(model.spec().probation_until)) == ("Refused", True)


def test_an_earlier_release_does_not_cover_a_wrong_answer_that_comes_with_a_gpu():
    model = with_a_wrong_answer()
    board = model.boards["n0"]
    model.remove_node("n0")
    model.fail("n1", condition=Condition.LINK, gpu=GPUS[0])
    model.settle()
    model.release("n1", force=False)
    model.settle()
    model.recover("n1")
    model.wait(3 * HOUR)

    model.fit("n1", board)
    model.settle()
    model.reboot("n1")
    model.wait(5 * MINUTE)
    model.answer("n1")

    assert model.spec("n1").reason == "AwaitsRelease"


def test_a_run_that_fails_during_a_pause_is_recorded():
    model = Model()
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.wait(5 * MINUTE)
    model.pause()
    model.settle()

    model.answer("n0", "unhealthy", only=names.NCCL_LOOPBACK, code="WrongSums")
    model.release("n0", force=False)

    assert (model.status().phase, model.spec().incident.failed_check.code) == ("Refused", "WrongSums")


@pytest.mark.parametrize("obstacle", ["a full budget", "a pause"])
def test_a_node_that_registers_again_is_held_whatever_has_happened_meanwhile(obstacle):
    model = with_a_wrong_answer()
    model.configure(budgets={"held": 1})
    model.heat("n1")
    board = model.boards["n0"]
    model.remove_node("n0")
    model.wait(30)

    model.add_node("n0")
    model.fit("n0", board)
    model.pause(obstacle == "a pause")

    assert model.held() == {"n0", "n1"}


def test_a_verification_is_not_answered_by_a_run_that_was_already_under_way():
    model = Model()
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.wait(5 * MINUTE)
    model.request("n0", "verify", level="quick")
    model.settle()

    model.answer("n0", "unhealthy", only=names.NCCL_LOOPBACK)
    assert model.status().verdict is None
    model.answer("n0", "unhealthy", only=names.NCCL_LOOPBACK)

    assert (model.status().verdict, model.status().test.level) == ("unhealthy", "quick")


def test_a_request_does_not_lift_a_hold_whose_record_has_yet_to_be_written():
    model = Model()
    model.settle()
    model.claim("n0", finished=True)
    model.turn(crash_after=1)

    model.request("n0", "verify")

    assert (model.state(), was_ever_freed(model)) == ("Suspect", False)
