"""The advice of `why NODE` in each state and mode. An operator follows it, and it must lead somewhere."""

import pytest

from gpugate.api.transitions import Wait
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model
from tests.unit.views.live import follow, pass_checks, why


def lasting_fault(model):
    model.add_pod("n0")
    model.fail("n0")
    model.wait(20)
    model.end_pods("n0")


def idle_fault(model):
    model.fail("n0", "reset")
    model.wait(20)


def paused_fault(model):
    idle_fault(model)
    model.pause()


def cordoned_fault(model):
    model.edit_node("n0", cordoned=True)
    model.fail("n0")


def failed_check(model):
    model.request("n0", "verify")
    model.settle()
    model.answer("n0", "unhealthy", only="nvml")
    model.wait(20)


def stuck_drain(model):
    model.protected.add(model.add_pod("n0").uid)
    model.add_pod("n0", workload="")
    model.fail("n0")
    model.wait(model.settings.drain.timeout + MINUTE)


def hung_pod(model):
    model.add_pod("n0")
    model.fail("n0")
    model.wait(model.settings.drain.terminating_timeout + 2 * MINUTE)


def heat(model):
    model.heat("n0")


def cooled_down(model):
    model.heat("n0")
    model.settle()
    model.recover("n0")


def keeps_overheating(model):
    for _ in range(3):
        cooled_down(model)
        model.wait(HOUR / 4)
        pass_checks(model)


def unanswered_checks(model):
    idle_fault(model)
    model.recover("n0")
    model.wait(24 * HOUR)


def manual_hold(model):
    model.hold("n0")


def fault_during_a_hold(model):
    model.hold("n0")
    idle_fault(model)


def draining_by_hand(model):
    model.add_pod("n0")
    model.fail("n0")
    model.wait(MINUTE)
    model.hold("n0", drain=True)


def released_unrepaired(model):
    idle_fault(model)
    model.release("n0", force=False, accept=False)


def repairing(model):
    model.fail("n0")


def suspect(model):
    model.claim("n0", workload="")


def shared_fault(model):
    for name in model.views:
        model.fail(name)
    model.wait(MINUTE)


def fleet(mode):
    return Model(mode=mode, budgets={"held": "100%"})


def verbs(account):
    """Returns each command by its verb, and a repair by hand as `repair`."""
    found = []
    for step in account.advice:
        words = step.command.split()
        found += [*words[1:2], *(word for word in words if word in ("--force", "--drain", "--fault"))]
        found += ["repair"] * step.text.startswith("Repair it by hand")
    return " ".join(found)


@pytest.mark.parametrize(
    ("happen", "mode", "state", "advised"),
    [
        (lasting_fault, "observe", "Deferred", "report cordon drain repair release uncordon"),
        (lasting_fault, "block", "NeedsHuman", "report hold --drain repair release"),
        (lasting_fault, "drain", "NeedsHuman", "report repair release"),
        (idle_fault, "observe", "Deferred", "report cordon repair release uncordon"),
        (idle_fault, "block", "NeedsHuman", "report repair release"),
        (shared_fault, "observe", "Deferred", "report cordon status repair release uncordon"),
        (released_unrepaired, "block", "Verifying", "report repair release"),
        (paused_fault, "block", "NeedsHuman", "resume report repair release"),
        (cordoned_fault, "repair", "NeedsHuman", "report repair release uncordon"),
        (failed_check, "observe", "Deferred", "report cordon repair verify uncordon"),
        (failed_check, "block", "NeedsHuman", "report repair release"),
        (stuck_drain, "drain", "NeedsHuman", "report describe annotate repair release"),
        (heat, "block", "Quarantined", "release --force"),
        (heat, "repair", "Quarantined", "release --force"),
        (cooled_down, "block", "Verifying", "release"),
        (keeps_overheating, "block", "NeedsHuman", "history release"),
        (unanswered_checks, "block", "NeedsHuman", "verify"),
        (manual_hold, "block", "Maintenance", "release"),
        (fault_during_a_hold, "repair", "NeedsHuman", "report repair release"),
    ],
)
def test_the_advised_steps_in_their_order_bring_the_node_back(happen, mode, state, advised):
    model = fleet(mode)
    happen(model)
    account = why(model)
    assert (model.state(), verbs(account)) == (state, advised)

    for step in account.advice:
        follow(model, step)
    pass_checks(model)

    assert (model.state(), model.held(), model.node().cordoned) == ("Healthy", set(), False)


@pytest.mark.parametrize(
    ("happen", "advised"), [(stuck_drain, "describe annotate"), (hung_pod, "delete --force")]
)
def test_where_gpugate_repairs_the_advice_only_clears_its_way(happen, advised):
    model = fleet("repair")
    happen(model)
    account = why(model)
    assert (model.state(), verbs(account)) == ("NeedsHuman", advised)

    for step in account.advice:
        follow(model, step)

    assert (model.state(), model.repairs()) == ("Repairing", ["reboot"])


def test_the_circuit_breaker_is_the_only_thing_to_lift_for_a_shared_fault():
    model = fleet("repair")
    shared_fault(model)
    account = why(model)
    assert verbs(account) == "status resume --fault"

    for step in account.advice:
        follow(model, step)

    assert model.repairs()


@pytest.mark.parametrize(("happen", "state"), [(repairing, "Repairing"), (suspect, "Suspect")])
def test_there_is_nothing_to_do_while_gpugate_is_at_work(happen, state):
    model = fleet("repair")
    happen(model)

    assert (model.state(), why(model).advice) == (state, ())


def test_a_repaired_node_is_not_told_to_be_repaired():
    model = fleet("repair")
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.reboot("n0")

    [step] = why(model).advice

    assert step.text.startswith("To skip the remaining ")
    model.wait(model.settings.verify.hold)
    assert (model.spec().wait, why(model).advice) == ("CheckPod", ())


@pytest.mark.parametrize("happen", [lasting_fault, failed_check, heat])
def test_a_node_that_was_never_held_is_not_given_back(happen):
    model = fleet("observe")
    happen(model)
    account = why(model)

    assert "back" not in " ".join([*account.next, *(step.text for step in account.advice)])


def test_a_repair_that_has_failed_is_not_advised_again():
    model = fleet("repair")
    model.fail("n0", gpu=GPUS[1])
    while model.state() != "NeedsHuman":
        model.reboot("n0")
        model.wait(model.settings.verify.settle + model.settings.verify.timeout)
        model.fail("n0", gpu=GPUS[1])

    assert any("gpugate's reboot did not cure it" in step.text for step in why(model).advice)


ENDED_BY_THE_ADVICE = {Wait.HUMAN, Wait.RELEASE, Wait.RESUME, Wait.BREAKER, Wait.SHARED_FAULT, Wait.SETTLE}


@pytest.mark.parametrize("wait", sorted(set(Wait) - ENDED_BY_THE_ADVICE))
def test_any_wait_is_told_in_its_recorded_words_and_comes_before_a_repair_by_hand(wait):
    model = fleet("block")
    lasting_fault(model)
    model.damage("n0", wait=wait, waitingFor="something new")
    model.dirty.clear()

    account = why(model)

    assert account.next[0] == "The node is waiting for something new."
    assert [step.text.split(".")[0].split(":")[0] for step in account.advice[1:4]] == [
        "Wait for something new",
        "Before any reboot, run nvidia-bug-report",
        "Repair it by hand",
    ]


def test_a_node_that_does_not_answer_is_neither_drained_nor_a_case_for_doctor():
    model = fleet("block")
    lasting_fault(model)
    model.silent.add("n0")
    model.set_answering("n0", False)
    model.wait(HOUR)
    account = why(model)

    assert verbs(account) == "report repair release"
    assert "restart it from its console or its platform" in account.advice[1].text


@pytest.mark.parametrize("mode", ["block", "drain", "repair"])
def test_the_cure_is_still_advised_during_a_drain_by_hand(mode):
    model = fleet(mode)
    draining_by_hand(model)
    account = why(model)

    assert (model.state(), verbs(account)) == ("Draining", "report repair release")
    assert "Repair it by hand: reboot the node." in [step.text for step in account.advice]


def test_under_the_breaker_a_fault_that_gpugate_will_not_repair_still_has_its_cure():
    model = fleet("block")
    shared_fault(model)
    account = why(model)
    assert (model.state(), verbs(account)) == ("Quarantined", "report status resume --fault repair release")

    for step in account.advice:
        follow(model, step)
    pass_checks(model)

    assert (model.state(), model.held()) == ("Healthy", set(model.views) - {"n0"})
