"""NVLink domains on the virtual clock: one event for a lost switch, and two nodes at a time for all else."""

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.api.nvlink import Domain, UnstableLink, domain_fault_code
from gpugate.fleet.supply import Offer, Supply
from gpugate.kube.events import timestamp
from monitor.controller.node import actions
from monitor.controller.node.attention import attention_of
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, Model
from tests.unit.controller.test_rolls import ROOMY, Rolling

RACK_A, RACK_B = "aaaaaaaa-0000-4000-8000-000000000001", "bbbbbbbb-0000-4000-8000-000000000002"
A, B = [f"n{index}" for index in range(18)], [f"n{index}" for index in range(18, 36)]
# As in a fleet so large that no rack is a notable share of it.
LARGE = {"quarantine": {"correlation": {"share": "100%"}}}
# No agent falls silent here. With the usual timeout, every node would be decided again each 15 minutes.
NO_AGENT_TIMEOUT = {"controller": {"agentTimeout": "1000h"}}


def join(model, nodes, uuid):
    for tray, name in enumerate(nodes):
        model.edit_record(name, domain=Domain(uuid=uuid, clique=1, tray=tray))


def racks(nodes=36, **values):
    values = {"mode": "repair", "budgets": ROOMY | {"held": "100%"}, **LARGE, **NO_AGENT_TIMEOUT, **values}
    model = Model(nodes, **values)
    join(model, A[:nodes], RACK_A)
    join(model, B[: max(0, nodes - len(A))], RACK_B)
    model.settle()
    return model


def kill_link(model, name):
    model.fail(name, "reset", Condition.XID, "Xid149")


def lose_switch(model, nodes, pause=0):
    """The nodes do not all show the same codes."""
    for index, name in enumerate(nodes):
        if index % 3:
            kill_link(model, name)
        if index % 3 != 1:
            model.fail(name, "reset", Condition.LINK, "FabricFailed" if index % 2 else "NvLinkDown")
        if index == 0:
            model.fail(name, "reboot", Condition.DEVICE, "RebootRequired")
        model.wait(pause)


def pages(model):
    found = [attention for name in model.views if (attention := attention_of(model.spec(name)))]
    return {code for attention in found for code in attention.shared_codes}, sum(bool(a.own) for a in found)


def under_test(model):
    model.settle()
    return {name for name in model.views if model.unfinished_checks(name)}


def test_one_dead_link_is_repaired_once_the_other_nodes_have_had_time_to_report():
    model = racks()
    kill_link(model, "n3")
    model.wait(59)
    assert (model.held(), model.repairs()) == ({"n3"}, [])
    model.wait(2)
    assert (model.repairs(), pages(model)) == (["reset"], (set(), 1))


def test_two_dead_links_wait_for_the_whole_window_and_are_then_repaired():
    model = racks()
    kill_link(model, "n3")
    model.wait(50)
    kill_link(model, "n4")
    model.wait(4 * MINUTE)
    assert model.repairs() == []
    model.wait(2 * MINUTE)
    assert model.repairs() == ["reset", "reset"]


@pytest.mark.parametrize("pause", [0, 10, 55])
@pytest.mark.parametrize("values", [LARGE, {"quarantine": {}}], ids=["large fleet", "small fleet"])
def test_a_lost_switch_is_one_event_however_slowly_the_nodes_report(pause, values):
    model = racks(**values)
    for name in A:
        model.add_pod(name)
    lose_switch(model, A, pause)
    model.wait(HOUR)
    model.restart()
    model.wait(30 * HOUR)

    assert (model.held(), model.evicted(), model.repairs()) == (set(A), set(), [])
    assert pages(model) == ({domain_fault_code(RACK_A)}, 0)
    [event] = model.told("CorrelatedFault")
    assert f"NVLink domain {RACK_A}" in event.message
    assert not any(model.spec(name).incident.hardware_failures for name in A)


@pytest.mark.parametrize(("nodes", "is_event"), [(2, False), (3, True), (10, True)])
def test_dead_links_on_three_nodes_are_an_event_of_the_domain(nodes, is_event):
    model = racks(18)
    for name in A[:nodes]:
        kill_link(model, name)
    model.wait(6 * MINUTE)
    expected = (({domain_fault_code(RACK_A)}, 0), []) if is_event else ((set(), 2), ["reset", "reset"])
    assert (pages(model), model.repairs()) == expected


@pytest.mark.parametrize("comes_first", [True, False])
@pytest.mark.parametrize(("condition", "code"), [(Condition.MEMORY, "Xid48"), (Condition.XID, "Xid79")])
def test_a_fault_that_no_switch_explains_stays_the_nodes_own(condition, code, comes_first):
    model = racks(4)
    pod, _ = model.add_pod("n3"), model.add_pod("n2")
    if not comes_first:
        lose_switch(model, A[:4])
        model.wait(HOUR)
    model.fail("n3", "reset", condition, code)
    lose_switch(model, A[:4])
    model.wait(6 * MINUTE)

    assert (pages(model), model.evicted()) == (({domain_fault_code(RACK_A)}, 1), {pod.name})
    assert [cause.code for cause in model.spec("n3").incident.hardware_failures] == [code]
    model.end_pods("n3")
    assert model.repairs() == ["reset"]

    model.recover("n3")
    kill_link(model, "n3")
    model.end_job("n3")
    model.wait(HOUR)
    assert (model.repairs(), model.held()) == (["reset"], set(A[:4]))


@pytest.mark.parametrize(("code", "own"), [("WrongAnswer", 1), ("UncorrectedEcc", 1), ("CudaFailed", 0)])
def test_a_lost_switch_explains_a_failed_check_but_no_wrong_answer_or_bad_memory(code, own):
    model = racks(4)
    model.request("n3", "verify")
    model.settle()
    model.answer("n3", "unhealthy", GPUS[:1], code=code)
    lose_switch(model, A[:4])
    model.wait(6 * MINUTE)
    assert (pages(model), len(model.repairs())) == (({domain_fault_code(RACK_A)}, own), own)


def test_another_fault_on_most_of_a_domain_with_a_lost_switch_is_an_event_too():
    model = racks(4)
    lose_switch(model, A[:4])
    model.wait(MINUTE)
    for name in A[:3]:
        model.fail(name, code="Xid79")
    model.wait(10 * MINUTE)
    assert (pages(model), model.repairs()) == (({domain_fault_code(RACK_A), "Xid79"}, 0), [])


def test_a_node_that_reports_long_after_the_others_has_a_part_in_the_event():
    model = racks(mode="block")
    lose_switch(model, A[1:])
    model.wait(20 * MINUTE)
    kill_link(model, "n0")
    assert pages(model) == ({domain_fault_code(RACK_A)}, 0)


def test_any_other_fault_on_most_of_a_domain_starts_no_repair_there_and_only_there():
    model = racks()
    for name in (*A[:10], B[0]):
        model.fail(name, "reboot", code="Xid79")
        model.wait(20)
    model.wait(10 * MINUTE)
    repaired = [name for name, action in model.taken if isinstance(action, actions.StartRepair)]
    assert (repaired, pages(model)) == ([B[0]], ({"Xid79"}, 1))


@pytest.mark.parametrize("values", [LARGE, {"quarantine": {}}], ids=["large fleet", "small fleet"])
def test_a_dead_link_in_another_domain_is_no_part_of_the_event(values):
    model = racks(**values)
    lose_switch(model, A)
    model.wait(MINUTE)
    kill_link(model, B[0])
    model.wait(2 * MINUTE)
    assert (model.state(B[0]), model.repairs()) == ("Repairing", ["reset"])


def test_two_domains_have_an_event_each_and_are_resumed_apart():
    model = racks()
    lose_switch(model, A)
    lose_switch(model, B)
    model.wait(10 * MINUTE)
    assert pages(model) == ({domain_fault_code(RACK_A), domain_fault_code(RACK_B)}, 0)

    model.resume(domain_fault_code(RACK_A))
    model.wait(MINUTE)
    assert {name for name in model.views if model.state(name) == "Repairing"} == set(A)


def test_after_the_racks_cold_start_every_node_is_verified_at_once_and_a_later_fault_is_its_own():
    model = racks()
    lose_switch(model, A)
    model.wait(10 * MINUTE)
    for name in A:
        model.recover(name)
        model.reboot(name)
    model.wait(10 * MINUTE)
    assert under_test(model) == set(A)
    for name in A:
        model.answer(name)
    assert (model.held(), model.repairs()) == (set(), [])

    kill_link(model, "n5")
    model.wait(2 * MINUTE)
    assert model.repairs() == ["reset"]


def test_a_fault_is_held_and_repaired_however_many_nodes_are_out():
    model = racks()
    for name in A[:3]:
        model.hold(name)
    model.add_pod("n9")
    model.fail("n9", "reset", code="Xid48")
    model.wait(2 * MINUTE)
    assert (model.held(), model.state("n9")) == ({*A[:3], "n9"}, "Draining")


def test_a_rack_is_verified_two_nodes_at_a_time_and_no_request_runs_out_of_time():
    model = racks()
    for name in A:
        model.request(name, "verify")
    for _ in range(9):
        model.wait(5 * MINUTE)
        testing = under_test(model)
        assert len(testing) == 2
        for name in testing:
            model.answer(name)
    assert {model.status(name=name).verdict for name in A} == {"healthy"}


@pytest.mark.parametrize("how", ["fault", "hold", "cordon", "unreachable"])
def test_a_node_that_is_out_for_any_reason_takes_one_of_the_slots(how):
    model = racks(mode="block")
    match how:
        case "fault":
            kill_link(model, "n0")
        case "hold":
            model.hold("n0")
        case "cordon":
            model.edit_node("n0", cordoned=True)
        case _:
            model.edit_node("n0", taints=({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"},))
    model.settle()
    for name in A[1:]:
        model.request(name, "verify")
    assert len(under_test(model)) == 1


def test_a_request_that_no_test_will_make_room_for_is_answered_at_once_and_a_hold_gets_past_the_limit():
    model = racks()
    model.hold("n0")
    model.hold("n1")
    model.settle()
    model.request("n2", "verify")
    status = model.status(name="n2")
    assert (status.verdict, "budgets.perDomain" in status.message) == ("inconclusive", True)

    model.hold("n2")
    model.settle()
    model.request("n2", "verify")
    assert under_test(model) == {"n2"}


def test_idle_tests_keep_to_the_limit_and_a_full_domain_starves_no_other():
    model = racks(budgets={"perDomain": 1})
    model.hold("n0")
    for name in model.views:
        model.edit_node(name, supply=Supply(offers=(Offer(GPU, len(GPUS), len(GPUS)),)))
    model.configure(budgets={"perDomain": 1}, tests={"idle": {"enabled": True, "nodes": 4}})
    model.wait(MINUTE)
    [tested] = under_test(model)
    assert tested in B


def test_planned_drains_go_two_at_a_time_and_count_a_node_that_has_a_fault():
    model = racks(mode="block")
    kill_link(model, "n17")
    model.settle()
    pods = {name: model.add_pod(name) for name in A[:4]}
    holds = {name: model.hold(name, drain=True) for name in pods}
    assert model.evicted() == {pods["n0"].name}
    assert "budgets.perDomain" in model.spec("n1").waiting_for

    model.end_pods("n0")
    model.wait(HOUR)
    assert len(model.evicted()) == 1
    model.cancel("n0", holds["n0"])
    model.wait(10 * MINUTE)
    model.answer("n0")
    assert len(model.evicted()) == 2


def test_a_drain_that_gets_no_room_is_reported_as_stuck_and_goes_on_when_there_is():
    model = racks(4)
    for name in ("n1", "n2"):
        model.fail(name, "none", code=f"Only{name}")
    model.wait(HOUR)
    pod = model.add_pod("n0")
    model.hold("n0", drain=True)
    model.wait(23 * HOUR)
    assert model.told("MaintenanceDrain") == []

    model.wait(2 * HOUR)
    model.restart()
    [event] = model.told("MaintenanceDrain")
    for message in (event.message, model.views["n0"].maintenances[0].progress.message):
        assert ("is stuck" in message, "n1, n2" in message) == (True, True)
    assert model.evicted() == set()

    model.remove_node("n1")
    assert (model.evicted(), model.spec().wait_cause) == ({pod.name}, "")


def test_a_roll_that_gets_no_room_stops_and_goes_on_when_there_is():
    model = Rolling(4)
    model.object["metadata"]["creationTimestamp"] = timestamp(model.now)
    model.object["spec"]["nodes"] = ["n0", "n1"]
    join(model, A[:4], RACK_A)
    for name in ("n2", "n3"):
        model.edit_node(name, cordoned=True)
    Model.settle(model)
    model.wait(23 * HOUR)
    assert model.roll.phase == "Waiting"

    model.wait(2 * HOUR)
    assert (model.roll.phase, model.roll.stopped_by) == ("Stopped", ())
    assert "back in service: n2, n3." in model.object["status"]["message"]

    model.edit_node("n3", cordoned=False)
    assert (model.held(), model.roll.phase) == ({"n0"}, "Rolling")


def test_a_hold_of_the_whole_domain_drains_all_of_it():
    model = racks()
    for name in A:
        model.add_pod(name)
        model.hold(name, drain=True)
        model.settle()
    assert len(model.evicted()) == len(A)


def test_a_window_is_drained_before_its_start_even_without_room():
    model = racks()
    for name in A[:3]:
        model.add_pod(name)
        model.hold(name, start=model.now + HOUR)
    model.wait(50 * MINUTE)
    assert len(model.evicted()) == 2
    model.wait(6 * MINUTE)
    assert len(model.evicted()) == 3


def test_a_roll_takes_two_nodes_of_each_domain_less_those_that_are_out():
    model = Rolling(8, limit=6)
    join(model, A[:4], RACK_A)
    join(model, A[4:8], RACK_B)
    model.edit_node("n7", cordoned=True)
    model.object["spec"]["nodes"].remove("n7")

    assert model.held() == {"n0", "n1", "n4"}
    assert "room in budgets.perDomain" in model.progress("n5").message
    model.finish("n4")
    assert model.held() == {"n0", "n1", "n5"}


def test_turns_that_two_rolls_give_at_once_keep_to_the_limit_too():
    model = racks()
    holds = {name: model.hold(name, rolling=True, turn=model.now) for name in A[:3]}
    assert (model.held(), model.phase(holds["n2"], "n2")) == ({"n0", "n1"}, "Planned")

    model.reboot("n0")
    model.wait(5 * MINUTE)
    model.answer("n0")
    assert model.held() == {"n1", "n2"}


def test_a_turn_that_does_not_end_stops_the_roll_until_it_does():
    model = Rolling(4, limit=2)
    model.wait(25 * HOUR)
    assert (model.roll.phase, model.roll.stopped_by) == ("Stopped", ("n0", "n1"))
    assert "the turn of n0 has not ended within 24h (the node has no" in model.object["status"]["message"]

    model.finish("n0")
    assert (model.held(), model.roll.stopped_by) == ({"n1"}, ("n1",))
    model.finish("n1")
    assert (model.held(), model.roll.phase) == ({"n2", "n3"}, "Rolling")


def test_an_unstable_link_begins_a_probation_which_lasts_while_it_goes_on():
    model = racks(1)
    model.edit_record("n0", unstable_link=UnstableLink(gpu=GPUS[2], link=7, at=1))
    node = model.node()
    assert (model.state(), model.held(), node.has_taint(names.PROBATION_TAINT)) == ("Healthy", set(), True)
    assert node.labels[names.PROBATION_LABEL] == "unstable-link"

    model.wait(HOUR)
    model.edit_record("n0", unstable_link=UnstableLink(gpu=GPUS[2], link=7, at=2))
    model.wait(HOUR)
    model.edit_record("n0", unstable_link=None)
    model.wait(22.5 * HOUR)
    assert model.node().has_taint(names.PROBATION_TAINT)
    model.wait(HOUR)
    assert (model.node().taints, model.spec().unstable_link) == ((), None)
    [event] = model.told("UnstableLink")
    assert "NVLink 7 of GPU-2" in event.message


def test_accepting_the_hardware_ends_that_probation():
    model = racks(1)
    model.edit_record("n0", unstable_link=UnstableLink(gpu=GPUS[2], link=7, at=1))
    model.settle()
    model.release("n0")
    assert model.node().taints == ()
