"""What pods are told."""

import json
from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry

from gpugate.api import names
from gpugate.api.findings import Part
from gpugate.api.names import Condition
from gpugate.api.notice import Elsewhere, Notice, notice_of
from gpugate.api.record import to_datetime
from gpugate.api.report import PodXid
from gpugate.kube.client import ApiError
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.cache.snapshot import NodeCondition
from monitor.controller.node.context import Context
from monitor.controller.node.eviction import Evict, Grounds
from monitor.controller.notices.content import News, add_news_from_elsewhere, news_for
from monitor.controller.notices.metrics import Interruptions
from monitor.controller.notices.service import pod_condition
from monitor.controller.notices.source import Source
from monitor.controller.writer import _refusal_events
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model

THEIRS = {"type": "GpuBad", "remedy": "reset"}


def tell(model):
    """By pod, the reasons of its new Events. Told twice, a pod hears nothing new."""

    def look():
        view = model.look("n0")
        return list(news_for(Context.of(view, model.planner.fleet, model.settings, model.now), view.pods))

    model.settle()
    for item in (news := look()):
        model.edit_pod(item.pod, notice=item.notice)
    assert look() == []
    return {item.pod.name: [reason for reason, _ in item.events] for item in news if item.events}


def notice(model, pod):
    return next(other.notice for other in model.views["n0"].pods if other.uid == pod.uid) or Notice()


def two_pods(model):
    return [model.place(model.add_pod("n0", namespace=f"team-{at}"), GPUS[at]) for at in range(2)]


def test_no_pod_is_warned_of_a_drain_that_may_yet_spare_it():
    model = Model(mode="repair", drain={"scope": "gpu"})
    pods = [*two_pods(model), model.add_pod("n0")]
    model.set_condition("n0", Condition.XID, "True")
    tell(model)
    assert [notice(model, pod) for pod in pods] == [Notice()] * 3

    model.fail("n0", "reset")
    tell(model)
    assert [bool(notice(model, pod).evict_after) for pod in pods[1:]] == [False, False]


@pytest.mark.parametrize(
    ("mode", "follows"),
    [("observe", "only observes"), ("block", "re-created"), ("drain", "evicts"), ("repair", "evicts")],
)
def test_in_every_mode_the_pod_on_the_gpu_is_told_and_its_neighbour_is_not(mode, follows):
    model = Model(mode=mode)
    unlucky, neighbour = two_pods(model)
    model.set_condition("n0", Condition.XID, "True")
    assert "HardwareFault" not in str(tell(model))
    model.fail("n0")

    assert tell(model) == {unlucky.name: ["HardwareFault"]}
    message = notice(model, unlucky).fault
    assert [words in message for words in ("it broke", "not of your program", follows)] == [True] * 3
    assert "the log line" not in message  # it can quote another tenant's process
    assert notice(model, neighbour).fault is None


def test_a_fault_of_the_node_touches_all_of_its_gpu_pods_and_no_other():
    model = Model()
    pods = [*two_pods(model), model.add_pod("n0")]
    model.add_pod("n0", gpus=0)
    model.fail("n0", condition=Condition.LINK, gpu=None)
    assert tell(model).keys() == {pod.name for pod in pods}


def test_nobody_is_told_on_a_guess_for_a_persons_hold_or_on_a_node_that_is_opted_out():
    model = Model()
    model.hold("n0")
    pod = model.add_pod("n0")
    assert tell(model) == {}
    model.fail("n0")
    assert tell(model) == {}
    model.label("n0", names.MANAGED_LABEL, "false")
    model.place(pod, GPUS[0])
    assert tell(model) == {}


def test_a_port_touches_the_pods_that_have_its_adapter():
    model = Model()
    pods = [model.place(model.add_pod("n0"), gpu, adapters=(gpu,)) for gpu in GPUS[:2]]
    model.add_pod("n0")
    model.fail("n0", "wait", Condition.RDMA_PORT)
    [found] = model.views["n0"].record.findings
    model.edit_record("n0", findings=(found.model_copy(update={"part": Part(device="mlx5_0", pci=GPUS[1])}),))
    assert tell(model).keys() == {pods[1].name}


@pytest.mark.parametrize(
    ("condition", "ended_before", "told"),
    [
        (Condition.XID, 1, True),
        (Condition.XID, 20, False),
        (Condition.DEVICE, 20, True),
        (Condition.DEVICE, 5 * MINUTE, False),
    ],
)
def test_a_pod_that_the_fault_has_already_killed_is_told(condition, ended_before, told):
    model = Model()
    model.place(model.add_pod("n0", finished=True, failed=True), GPUS[0], ended=model.now - ended_before)
    model.fail("n0", condition=condition)
    assert bool(tell(model)) is told


def test_the_fault_is_taken_back_only_from_a_pod_that_has_outlived_it():
    model = Model()
    survivor, victim = (model.place(model.add_pod("n0"), GPUS[0]) for _ in range(2))
    model.heat("n0")
    tell(model)
    model.edit_pod(victim, finished=True, failed=True)
    model.recover("n0")
    tell(model)
    assert [bool(notice(model, pod).fault) for pod in (survivor, victim)] == [False, True]


def test_a_failed_check_is_the_hardware_only_once_it_is_confirmed():
    model = Model()
    pod = model.claim("n0", finished=True, failed=True)
    assert tell(model) == {}
    model.answer("n0", "unhealthy")
    assert tell(model) == {pod.name: ["HardwareFault"]}


@pytest.mark.parametrize(("xid", "reason"), [(31, "ApplicationError"), (94, "HardwareFault")])
def test_an_xid_that_holds_no_node_is_told_to_its_pod(xid, reason):
    model = Model()
    pod, _ = two_pods(model)
    model.edit_record("n0", pod_xids=(PodXid(uid=pod.uid, xid=xid, at=model.now),))
    assert (tell(model), model.held()) == ({pod.name: [reason]}, set())
    assert bool(notice(model, pod).fault) is (xid == 94)


def test_a_coming_drain_is_announced_with_each_pods_own_time_and_taken_back():
    model = Model(mode="drain", drain={"scope": "node"})
    _, neighbour = two_pods(model)
    patient = model.place(model.add_pod("n0", drain_policy=DrainPolicy("wait", HOUR)), GPUS[2])
    model.heat("n0")

    assert tell(model)[neighbour.name] == ["DrainPlanned"]
    times = [notice(model, pod).evict_after.timestamp() - model.now for pod in (neighbour, patient)]
    assert times == pytest.approx([10 * MINUTE, 10 * MINUTE + HOUR], abs=2)
    model.recover("n0")
    tell(model)
    assert notice(model, neighbour) == Notice()


def test_the_notice_of_a_drain_that_waits_for_a_budget_is_written_once():
    model = Model(mode="block", budgets={"disrupted": 1})
    model.add_pod("n1")
    model.hold("n1", drain=True)
    model.settle()
    pod = model.add_pod("n0")
    model.hold("n0", drain=True)
    tell(model)
    first = notice(model, pod).evict_after

    model.wait(5 * MINUTE)
    tell(model)

    assert (model.spec().wait, first is not None) == ("DisruptedBudget", True)
    assert notice(model, pod).evict_after == first


def test_an_interruption_counts_once_and_the_labels_are_bounded():
    registry, model = CollectorRegistry(), Model()
    counter, pod = Interruptions(registry), model.add_pod("n0", created=0)
    told = Notice(fault="it broke", cause="GpuXidFault")
    for other in (pod, replace(pod, failed=True), replace(pod, failed=True)):
        counter.count(other, told, 4, HOUR / 2)
    for number in range(500):
        forged = replace(pod, uid=str(number), namespace=f"n{number}", failed=True)
        counter.count(forged, Notice(fault="x", cause=f"c{number}"), 1, HOUR)

    labels = {"workload_namespace": "team", "cause": "GpuXidFault"}
    assert registry.get_sample_value("gpugate_interruptions_total", labels) == 1
    assert registry.get_sample_value("gpugate_interrupted_gpu_hours_total", labels) == 2
    assert len({str(sample.labels) for sample in next(registry.collect()).samples}) == 201


def test_heat_hides_neither_a_programs_own_xid_nor_a_worse_fault():
    model = Model(mode="block")
    pod, _ = two_pods(model)
    model.place(model.add_pod("n0", finished=True, failed=True), GPUS[0], ended=model.now - 5)
    model.heat("n0")
    assert tell(model) == {pod.name: ["HardwareFault"]}
    model.edit_record("n0", pod_xids=(PodXid(uid=pod.uid, xid=31, at=model.now),))
    assert tell(model) == {pod.name: ["ApplicationError"]}
    model.fail("n0", "reboot", code="Xid79")
    assert (tell(model), notice(model, pod).cause) == ({pod.name: ["HardwareFault"]}, Condition.XID)


@pytest.mark.parametrize("condition", [Condition.XID, Condition.DEVICE])
def test_a_pod_that_has_outlived_one_fault_is_told_of_the_one_that_ends_it(condition):
    model = Model(mode="block")
    pod, _ = two_pods(model)
    model.fail("n0", "replace", Condition.MEMORY, "RowRemapFailed")
    assert (tell(model), notice(model, pod).cause) == ({pod.name: ["HardwareFault"]}, Condition.MEMORY)
    model.fail("n0", "reboot", condition)
    assert (tell(model), notice(model, pod).cause) == ({pod.name: ["HardwareFault"]}, condition)
    model.fail("n0", "reboot", Condition.DEVICE, "GpuLost")
    assert tell(model) == {}


def test_a_fatal_fault_that_clears_under_heat_is_taken_back_only_from_a_pod_that_has_outlived_it():
    model = Model(mode="block")
    survivor, victim = (model.place(model.add_pod("n0"), GPUS[0]) for _ in range(2))
    model.heat("n0")
    model.fail("n0", "wait", Condition.XID)
    tell(model)
    began = notice(model, survivor).since
    model.edit_pod(victim, finished=True, failed=True)
    model.wait(MINUTE)

    model.set_condition("n0", Condition.XID, "False")
    model.edit_record("n0", findings=model.views["n0"].record.findings[:1])

    assert tell(model) == {survivor.name: ["HardwareFault"]}
    told = notice(model, survivor)
    assert (bool(told.fault), told.fatal_fault, told.since) == (True, None, began)
    assert notice(model, victim).fatal_fault


def test_heat_does_not_hide_a_memory_error_that_ends_the_program():
    model = Model(mode="block")
    pod, _ = two_pods(model)
    model.heat("n0")
    tell(model)

    model.edit_record("n0", pod_xids=(PodXid(uid=pod.uid, xid=94, at=model.now),))

    assert tell(model) == {pod.name: ["HardwareFault"]}
    assert "Xid 94" in notice(model, pod).fatal_fault


def test_an_eviction_quotes_neither_another_tool_nor_an_operator():
    model = Model(2, mode="drain", budgets={"held": 2, "disrupted": 2}, quarantine={"conditions": [THEIRS]})
    for node in ("n0", "n1"):
        model.add_pod(node)
    theirs = NodeCondition("True", model.now, reason="Xid", message="in the pod other-team/secret")
    model.edit_node("n0", conditions={**model.views["n0"].node.conditions, "GpuBad": theirs})
    model.hold("n1", drain=True)
    model.wait(5)
    assert {(eviction.why, eviction.planned) for eviction in model.done(Evict)} == {
        ("GpuBad (Xid)", False),
        ("the node is taken out of service as planned", True),
    }


HEAT, XID = Notice(fault="hot", cause=Condition.THERMAL), Notice(fault="dead", cause=Condition.XID)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (None, HEAT, None),
        (HEAT, HEAT.replace(fault=None), None),
        (None, XID, "True"),
        (HEAT, XID, "True"),
        (XID, XID.replace(fault=None), "False"),
        (XID, HEAT, "False"),
    ],
)
def test_a_fault_that_only_slows_a_program_does_not_set_the_condition(before, after, status):
    pod = replace(Model().add_pod("n0"), notice=before)

    condition = pod_condition(News(pod, after, "Code", ()), 0)

    assert (condition and condition["status"]) == status


NOON, EVENING = to_datetime(1_800_000_000), to_datetime(1_800_020_000)
REMOTE = Elsewhere(via="test", node="n1", fault="n1 is dead", cause=Condition.DEVICE, since=NOON)


@pytest.mark.parametrize(
    ("own", "shown"), [(Notice(), "n1 is dead"), (HEAT, "n1 is dead"), (XID, "dead")], ids=str
)
def test_a_program_reads_the_worst_fault_from_anywhere_and_gpugate_reads_only_the_pods_own(own, shown):
    told = own.replace(elsewhere=(REMOTE,))

    stored = json.loads(told.encode())

    assert (stored["fault"], stored["own"].get("fault")) == (shown, own.fault)
    assert notice_of({"metadata": {"annotations": {names.NOTICE_ANNOTATION: told.encode()}}}) == told
    assert told.fault_elsewhere == REMOTE


def test_a_program_reads_the_earliest_times_from_anywhere():
    planned = Elsewhere(via="test", node="n1", evict_after=NOON, maintenance=EVENING)
    told = Notice(evict_after=EVENING, maintenance=NOON, elsewhere=(planned,))

    stored = json.loads(told.encode())

    assert (stored["evictAfter"], stored["maintenance"]) == ("2027-01-15T08:00:00Z",) * 2
    assert "fault" not in stored
    assert Notice.model_validate_json(told.encode()) == told


class Fixed(Source):
    via, event_reason = "test", "FaultElsewhere"

    def __init__(self, *entries):
        self._entries = list(entries)

    def touching(self, pod, notice):
        return self._entries


def test_news_from_elsewhere_is_told_once_and_taken_back_only_from_a_pod_that_still_runs():
    [news] = add_news_from_elsewhere([], [Model().add_pod("n0")], [Fixed(REMOTE)])
    told = replace(news.pod, notice=news.notice)

    assert (news.notice, news.events[0][0]) == (Notice(elsewhere=(REMOTE,)), "FaultElsewhere")
    assert pod_condition(news, 0) is None
    assert list(add_news_from_elsewhere([], [told], [Fixed(REMOTE)])) == []
    assert [news.notice for news in add_news_from_elsewhere([], [told], [Fixed()])] == [Notice()]
    assert list(add_news_from_elsewhere([], [replace(told, finished=True)], [Fixed()])) == []


@pytest.mark.parametrize(
    ("situation", "words"),
    [
        ("paused", "is paused"),
        ("observe", "only observes"),
        ("budget", "put off"),
        ("not yet", "not yet held"),
        ("held", "evicts this one"),
        ("held, then paused", "runs elsewhere"),
    ],
)
def test_a_pod_is_told_that_new_pods_are_kept_off_only_if_the_node_is_held(situation, words):
    model = Model(mode="observe" if situation == "observe" else "drain")
    model.place(model.add_pod("n0"), GPUS[0])
    model.pause(situation == "paused")
    for other in range(1, 10) if situation == "budget" else ():
        model.fail(f"n{other}", "wait", Condition.THERMAL, code=f"Hot{other}")
    model.settle()
    model.fail("n0", "wait", Condition.THERMAL)
    if situation != "not yet":
        model.settle()
    if situation == "held, then paused":
        model.pause()

    view = model.look("n0")
    [news] = news_for(Context.of(view, model.planner.fleet, model.settings, model.now), view.pods)

    assert words in news.notice.fault
    assert ("keeps new pods off" in news.notice.fault) is view.node.held is situation.startswith("held")


def test_a_refused_eviction_is_told_without_the_request():
    model = Model()
    eviction = Evict(model.add_pod("n0"), Grounds.DRAIN, "a fault")
    error = ApiError(429, "POST /api/v1/namespaces/team/pods/p/eviction: Cannot evict pod.")

    [event] = _refusal_events(eviction, "n0", error)

    assert event.message.endswith("must leave n0, but its eviction was refused: Cannot evict pod.")
