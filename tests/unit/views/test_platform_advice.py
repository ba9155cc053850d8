"""What an operator is told about repairs by a platform, and about a broken driver stack."""

import pytest

from cli.doctor.protections import summarize
from cli.holds.repairs import about_repair
from gpugate.api.names import Condition
from monitor.controller.node.context import Context
from monitor.controller.node.fleet import Fleet
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model
from tests.unit.controller.test_platform_repair import KARPENTER, fleet
from tests.unit.views.live import said


def about_to_be_deleted():
    model = fleet("karpenter", repair={"evidenceTimeout": "2m"})
    model.edit_node("n0", platform=KARPENTER)
    model.fail("n0", "replace")
    model.settle()
    return model


def said_of_a_hold(model):
    model.settle()
    return about_repair(Context.of(model.look("n0"), Fleet(model.settings), model.settings, model.now))


def test_why_says_that_the_evidence_is_being_captured():
    assert "waiting for the capture of evidence before the replacement" in said(about_to_be_deleted())


def test_a_hold_says_that_its_end_lets_the_replacement_go_on_and_it_does():
    model = about_to_be_deleted()
    hold = model.hold("n0")

    text = said(model)
    [called_off] = (entry.message for entry in model.spec().history if entry.reason == "RepairCalledOff")
    assert called_off.startswith("the replacement is put off, as it is held")
    assert "lets the replacement go on" in text and "only `gpugate release`" not in text
    assert said_of_a_hold(model).endswith("goes on with its replacement, which deletes the Node.")

    model.cancel("n0", hold)
    model.wait(5 * MINUTE)
    assert model.node().platform.deleting


def test_a_hold_promises_no_repair_that_the_mode_forbids():
    model = Model(mode="drain")
    model.hold("n0")
    model.fail("n0")

    assert (said_of_a_hold(model), "go on" in said(model)) == ("", False)


@pytest.mark.parametrize("wait", [5 * MINUTE, 2 * HOUR])
def test_nothing_promises_that_a_deleted_node_comes_back(wait):
    model = about_to_be_deleted()
    model.wait(wait)
    model.hold("n0")

    text = said(model)
    assert "Its machine goes away" in text and "verified" not in text
    assert "has already deleted the Node n0" in said_of_a_hold(model)


def test_a_dead_fabric_manager_lets_running_jobs_finish():
    model = Model(mode="block")
    model.place(model.add_pod("n0"), GPUS[0])
    model.fail("n0", "none", Condition.LINK, "FabricManagerDown")

    text = said(model)
    assert "affects it" not in text and "no repair for this" not in text
    assert "agent.driverStack.remedy: reboot" in text and "Let its running jobs finish" in text


@pytest.mark.parametrize(("example", "expected"), [("karpenter", "Node is deleted"), ("gke", "its platform")])
def test_doctor_says_what_is_left_to_a_platform(example, expected):
    def says(model):
        return expected in " ".join(summarize(model.settings, opted_in=True, has_alert_rules=True).on)

    assert (says(fleet(example)), says(fleet()), says(fleet(example, mode="drain"))) == (True, False, False)
