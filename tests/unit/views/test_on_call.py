"""What an operator on call is told about holds, releases, pauses and rolls."""

from dataclasses import replace

import pytest

from cli.requests.live_node import LiveNode
from cli.requests.release import Release
from cli.status.summary import summarise
from cli.views.budget_users import budget_users
from cli.views.causes import why_unwatched
from cli.views.fleet import FleetNode
from gpugate.api.causes import Maintenance
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import Condition
from gpugate.api.operator_action import OperatorAction
from gpugate.fleet.capacity import Capacity, Count
from monitor.agent.publish.events import describe_end
from monitor.controller.pauses import FleetState
from tests.unit.controller.model import GPUS, MINUTE, Model
from tests.unit.controller.test_rolls import Rolling
from tests.unit.views.fleets import fleet_of
from tests.unit.views.live import said, status, why
from tests.unit.views.objects import gpunode, node


def fleet_status(model):
    model.settle()
    capacity, views = Capacity("H100", Count(total=4), 4), map(model.look, model.views)
    members = [FleetNode(view.node, capacity, view.record, view.spec, None, ()) for view in views]
    return summarise(members, model.settings, (), model.now)


def waiting_for_a_drain():
    """Returns a fleet in which n1's drain has the only slot, and the faulty n0 waits for it."""
    model = Model(mode="block", budgets={"disrupted": 1})
    model.add_pod("n1")
    model.hold("n1", drain=True)
    model.add_pod("n0")
    model.fail("n0")
    model.wait(2 * MINUTE)
    model.hold("n0", drain=True)
    model.settle()
    return model


def test_a_drain_by_hand_that_waits_says_for_whom_and_keeps_the_cure():
    model = waiting_for_a_drain()
    causes = {node.name: node.wait_cause for node in fleet_status(model).nodes if node.wait_cause}
    text = said(model, budget_users=causes["n0"])

    assert causes == {"n0": "That budget is used by n1."}
    assert "That budget is used by n1." in text
    assert "evicted for its hold or maintenance window, whether or not the fault lasts" in text
    assert "Repair it by hand: reboot the node." in text


def test_a_wait_for_the_hourly_budget_names_the_drain_that_used_it_and_ends_when_it_says():
    model = Model(mode="block", budgets={"disruptedPerHour": 1})
    model.add_pod("n1")
    model.hold("n1", drain=True)
    model.settle()
    model.end_pods("n1")
    model.wait(20 * MINUTE)
    model.add_pod("n0")
    model.hold("n0", drain=True)

    (cause,) = [node.wait_cause for node in fleet_status(model).nodes if node.wait_cause]

    assert "include those of n1. The drain of n1 stops counting in 40m (" in cause
    model.wait(40 * MINUTE - 1)
    assert model.spec().disrupted_at is None
    model.wait(1)
    assert model.spec().disrupted_at is not None


def test_the_drains_of_nodes_that_are_back_in_service_are_named_oldest_first():
    now = 1_000_000
    incident = {"opened": now, "heldSince": now, "causes": [Maintenance(noticed=now)]}
    waiting = {"state": "Maintenance", "wait": "HourlyBudget", "incident": incident}
    specs = {
        "waiting": waiting,
        "newer": {"disruptedAt": now - 10 * MINUTE},
        "older": {"disruptedAt": now - 50 * MINUTE},
        "too-old": {"disruptedAt": now - 61 * MINUTE},
    }
    fleet = fleet_of(*((node(name), gpunode(name, spec=GpuNodeSpec(**spec))) for name, spec in specs.items()))

    (sentence,) = budget_users(fleet, now).values()

    assert "include those of older, newer. The drain of older stops counting in 10m (" in sentence


def test_a_node_that_no_longer_needs_a_human_is_told_why():
    model = Model(mode="block")
    model.add_pod("n0")
    model.fail("n0")
    model.wait(2 * MINUTE)
    model.hold("n0", drain=True)
    model.settle()

    (message,) = [entry.message for entry in model.spec().history if entry.reason == "Resumed"]
    assert message.startswith("a drain or a repair has become possible; ")


def test_an_ack_outlasts_the_drain_that_the_operator_has_requested():
    model = waiting_for_a_drain()
    model.request("n0", "acknowledge")
    for name, state in (("n1", "Draining"), ("n0", "NeedsHuman")):
        model.settle()
        model.end_pods(name)
        assert (model.state(), bool(model.spec().ack)) == (state, True)

    model.fail("n0", gpu=GPUS[1])
    assert model.spec().ack is None


def test_an_ack_ends_when_the_node_first_needs_a_human():
    model = Model(mode="block")
    model.heat("n0")
    model.settle()
    model.request("n0", "acknowledge")
    model.wait(MINUTE)
    assert model.spec().ack

    model.wait(model.settings.quarantine.timeout)
    assert (model.state(), model.spec().ack) == ("NeedsHuman", None)


@pytest.mark.parametrize(("remedy", "warned"), [("reboot", True), ("wait", False)])
def test_a_release_warns_of_a_fault_that_needs_a_repair(capsys, remedy, warned):
    model = Model(mode="block")
    model.fail("n0", remedy, code="GpuLost")
    model.settle()
    release = Release.plan(
        LiveNode(model.look("n0"), model.settings), [], model.now, force=False, accept=False
    )

    for report in (release.report_start, release.report_dry_run):
        report()
        assert (
            "gpugate last saw GpuLost on n0, and a release repairs nothing" in capsys.readouterr().out
        ) == warned


def test_a_release_is_not_called_a_repair():
    model = Model(mode="block")
    model.fail("n0", code="Xid79")
    model.fail("n0", condition=Condition.DEVICE, code="GpuLost")
    model.wait(2 * MINUTE)
    model.release("n0", force=False, accept=False)
    model.settle()
    model.set_condition("n0", Condition.XID, "False")
    model.edit_record("n0", findings=model.views["n0"].record.findings[1:])
    account = why(model)

    [latched] = [item for item in account.findings if "cleared" in item.text]
    assert (latched.verdict, latched.text) == ("inconclusive", "cleared by a release: GPU 0: it broke")
    assert account.next[0] == "The node is waiting for the fault to clear after the release."
    assert "repair" not in " ".join(account.next)


def test_a_release_during_a_pause_promises_no_test_yet():
    model = Model(mode="block")
    model.hold("n0")
    model.settle()
    model.pause()
    request = model.release("n0", force=False, accept=False)

    assert "is verified only after the pause is ended" in model.status(request).message


def test_an_incident_that_a_pause_has_delayed_began_with_its_fault():
    model = Model(mode="block")
    model.pause()
    model.heat("n0")
    model.wait(10 * MINUTE)
    model.pause(False)
    model.wait(3 * MINUTE)

    assert "(for 3m; the incident began 13m ago)" in why(model).summary


@pytest.mark.parametrize(("mode", "can_hold"), [("block", True), ("observe", False)])
def test_a_node_that_fails_during_a_pause_can_be_held_by_hand_where_why_says_so(mode, can_hold):
    model = Model(mode=mode)
    model.pause()
    model.fail("n0")

    assert ("use `gpugate hold`" in said(model)) is can_hold
    model.hold("n0")
    assert ("use `gpugate hold`" in said(model), model.held() == {"n0"}) == (False, can_hold)


def test_an_incident_during_maintenance_began_with_its_fault():
    model = Model(mode="block")
    model.hold("n0")
    model.wait(10 * MINUTE)
    model.heat("n0")
    model.wait(3 * MINUTE)

    assert ("3m" in why(model).summary, "13m" in why(model).summary) == (True, False)


def test_a_node_whose_fault_has_cleared_is_not_said_to_have_one():
    model = Model(mode="block")
    model.heat("n0")
    model.settle()
    assert why_unwatched(model.look("n0")) == "with a fault"
    model.recover("n0")
    model.settle()

    assert (model.state(), why_unwatched(model.look("n0"))) == ("Verifying", "with an open incident")


def test_a_nodes_own_pause_is_ended_by_its_name():
    model, pause = Model(mode="block"), OperatorAction(by="ops")
    model.fail("n0")
    model.settle()
    model.edit("n0", pause=pause, record=replace(model.views["n0"].record, pause=pause))

    assert why(model, fleet=FleetState()).next == (
        "Nothing, until `gpugate resume n0`: it is paused by ops.",
    )
    assert "n0 waits for `gpugate resume n0`" in status(model)


def test_the_circuit_breaker_names_its_nodes_and_the_reboot_that_they_need():
    model = Model(mode="block", budgets={"held": "100%"})
    for name in ("n0", "n1", "n2"):
        model.fail(name, code="GpuLost")
    model.wait(MINUTE)

    [warning] = fleet_status(model).warnings
    assert warning.startswith(
        "The circuit breaker has tripped for GpuLost, so this fault starts no drain or repair on n0, n1, n2."
    )
    assert "It is not expected to clear without a reboot." in status(model)


def test_a_healthy_node_in_a_roll_has_had_no_incident():
    model = Rolling(nodes=1, limit=1)
    model.wait(10 * MINUTE)
    model.reboot("n0")
    model.wait(MINUTE)
    text = said(model)

    assert text.startswith("Node n0 is Verifying after maintenance (for 60s), and shows no fault")
    assert "its turn ends when it passes verification" in text
    assert (
        "its turn in a rolling maintenance (roll) goes on with verification, as the node has rebooted" in text
    )
    assert "its work in the rolling maintenance roll is done" in status(model)
    assert "incident" not in text


def test_a_roll_and_a_release_name_the_command_that_ends_the_nodes_own_pause():
    model, pause = Rolling(nodes=2, limit=1), OperatorAction(by="ops")
    model.settle()
    for name in ("n0", "n1"):
        model.edit(name, pause=pause, record=replace(model.views[name].record, pause=pause))
    model.settle()
    request = model.release("n0", force=False, accept=False)

    assert "`gpugate resume n1`" in model.progress("n1").message
    assert "`gpugate resume n0`" in model.status(request).message


def test_a_gpu_that_has_cooled_is_promised_no_test():
    model = Model(mode="block")
    model.heat("n0")
    model.settle()
    told = said(model)
    model.recover("n0")
    model.wait(10)
    told += said(model)
    model.wait(model.settings.verify.hold)

    assert (model.state(), model.spec().reason) == ("Healthy", "Recovered")
    assert "is verified" not in told
    assert "tested now" not in told


@pytest.mark.parametrize(("passed", "left"), [(10, "1m51s"), (42, "1m19s")])
def test_one_wait_is_given_one_length(passed, left):
    model = Model(mode="block")
    model.heat("n0")
    model.settle()
    model.recover("n0")
    model.settle()
    model.wait(passed - 0.5)

    assert f"The wait ends in {left} " in said(model)
    assert f"To skip the remaining {left} " in said(model)


def test_the_pod_that_keeps_a_gpu_from_its_test_is_named():
    model = Model(mode="block")
    on_faulty_gpu = model.place(model.add_pod("n0"), GPUS[0])
    model.place(model.add_pod("n0"), GPUS[1])
    model.fail("n0")
    model.settle()
    model.recover("n0")
    model.reboot("n0")
    model.wait(5 * MINUTE)

    assert model.state() == "Verifying"
    assert [step.command for step in why(model).advice] == [
        f"kubectl delete pod --namespace team {on_faulty_gpu.name}"
    ]


def test_a_release_warns_of_a_failed_check(capsys):
    model = Model(mode="block")
    model.claim("n0")
    model.settle()
    model.end_pods("n0")
    model.settle()
    model.answer("n0", "unhealthy")
    assert model.state() == "NeedsHuman"
    live = LiveNode(model.look("n0"), model.settings)

    Release.plan(live, [], model.now, force=False, accept=False).report_start()

    assert "a release repairs nothing" in capsys.readouterr().out


def test_a_release_in_a_roll_ends_the_roll_for_one_node_only():
    model = Rolling(nodes=2, limit=1)
    model.settle()
    assert "reboot the node. If it needs no reboot, end its turn" in said(model)

    request = model.release("n0", force=False, accept=False)

    [ended] = model.status(request).ended
    assert ended.startswith("roll for n0: held for its turn")


def test_a_held_node_with_a_permanent_fault_still_waits_for_its_repair():
    model = Model(mode="block")
    model.fail("n0")
    model.hold("n0")
    model.wait(2 * MINUTE)

    assert "n0 waits for a repair by hand, and then `gpugate release n0`." in status(model)


def test_a_drain_that_was_requested_is_not_advised_again():
    model = Model(mode="block")
    model.add_pod("n0")
    model.fail("n0")
    model.wait(2 * MINUTE)
    model.pause()
    assert "gpugate hold n0 --drain" in said(model)

    model.hold("n0", drain=True)
    model.settle()

    assert "gpugate hold n0 --drain" not in said(model)
    assert "Wait for the drain that was requested" in said(model)


@pytest.mark.parametrize("latched", [True, False])
def test_a_latched_fault_is_not_said_to_have_cleared(latched):
    model = Model()
    model.fail("n0")
    [fault] = model.look("n0").findings

    assert ("has cleared" in describe_end(fault.replace(latched=latched))) == (not latched)


def test_a_node_in_rolling_maintenance_is_not_promised_a_return_without_a_test():
    model = Rolling(nodes=2, limit=1)
    model.settle()

    assert "That test waits for a free GPU" in model.spec("n0").next_step


def test_work_is_not_advised_before_the_drain_has_ended():
    model = Model(mode="block")
    model.add_pod("n0")
    model.pause()
    model.hold("n0", drain=True)
    model.hold("n1", drain=True)
    model.settle()

    warning = "Do not begin the work while the node has GPU pods"
    assert (warning in said(model, "n0"), warning in said(model, "n1")) == (True, False)


def test_one_failure_with_two_codes_is_resumed_with_one_command():
    model = Model(mode="block", budgets={"held": "100%"})
    for name in ("n0", "n1", "n2"):
        model.fail(name, code="Xid79")
        model.fail(name, condition=Condition.DEVICE, code="GpuLost")
    model.wait(MINUTE)

    commands = [step.command for step in why(model).advice if "--fault" in step.command]
    assert commands == ["gpugate resume --fault Xid79"]
    assert "other nodes have had it too" in status(model)


@pytest.mark.parametrize("latched", [True, False])
def test_a_reset_by_hand_is_told_how_to_close_the_driver_unless_the_agent_has_done_so(latched):
    model = Model(mode="block")
    model.fail("n0", "reset")
    [finding] = model.views["n0"].record.findings
    model.edit_record("n0", findings=(finding.model_copy(update={"latched": latched}),))

    assert "reset the GPU, or reboot the node" in said(model)
    assert ("/run/gpugate/release-driver" in said(model)) is not latched
