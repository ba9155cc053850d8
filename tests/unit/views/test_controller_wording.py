"""`why` and `status` cut or read a few of the controller's messages by their words.

These tests use the controller's real messages, so they fail if those words change on one side only.
"""

import pytest

from cli.why.failures import in_past_tense, without_plans
from monitor.controller.node.context import Context
from monitor.controller.notices.content import news_for
from tests.unit.controller.model import GPUS, MINUTE, Model
from tests.unit.controller.test_gang_notices import Cluster
from tests.unit.views.test_on_call import fleet_status


def fault_message(mode, remedy):
    """Returns what the controller tells a pod whose GPU has a fault."""
    model = Model(mode=mode)
    model.place(model.add_pod("n0"), GPUS[0])
    model.fail("n0", remedy)
    model.settle()
    view = model.look("n0")
    [news] = news_for(Context.of(view, model.planner.fleet, model.settings, model.now), view.pods)
    return news.notice.fault


@pytest.mark.parametrize("remedy", ["reboot", "wait"])
def test_the_fault_stays_and_the_plan_is_cut_whatever_the_mode(remedy):
    messages = {fault_message(mode, remedy) for mode in ("observe", "block", "drain")}

    assert len(messages) > 1
    [kept] = {without_plans(message) for message in messages}
    assert "it broke" in kept and "n0" in kept


def test_a_fault_that_may_be_over_is_told_in_the_past_tense():
    past = in_past_tense(fault_message("block", "reboot"))

    assert " had " in past and " has " not in past


def test_a_gang_is_not_asked_again_to_save_its_work():
    cluster = Cluster("a", "b")
    cluster.fault("a")
    message = cluster.file("b")["fault"]

    assert "save" in message.lower()
    assert "save" not in without_plans(message).lower() and "node a" in without_plans(message)


def test_a_failed_check_is_told_without_what_gpugate_was_about_to_do():
    model = Model()
    pod = model.claim("n0")
    model.settle()
    [event] = model.told("PreflightFailed")
    *facts, _plan = event.message.split(". ")

    assert without_plans(event.message) == ". ".join(facts) + "."
    assert pod.name in without_plans(event.message)


def test_a_node_that_waits_for_its_pools_budget_names_only_nodes_of_that_pool():
    pools = [{"name": name, "selector": {"pool": name}, "budgets": {"held": 1}} for name in "ab"]
    model = Model(nodes=0, mode="block", budgets={"held": "100%"}, pools=pools)
    for name in ("a0", "a1", "b0", "b1"):
        model.add_node(name, name[0])
    for name in ("a0", "b0", "a1"):
        model.fail(name, code=f"Broken{name}")
        model.wait(MINUTE)

    causes = {node.name: node.wait_cause for node in fleet_status(model).nodes}
    assert causes["a1"].endswith("That budget is used by a0.")
