"""`drain.scope: gpu`."""

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.node import actions
from monitor.controller.node.eviction import Evict
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model

PLUGIN, TOOLKIT = (f"nvidia.com/gpu.deploy.{operand}" for operand in ("device-plugin", "container-toolkit"))


def serving(mode="repair", **values):
    model = Model(mode=mode, **{"drain": {"scope": "gpu"}, "verify": {"hold": 0}} | values)
    return model, [model.place(model.add_pod("n0"), gpu).name for gpu in GPUS]


def test_one_gpu_is_emptied_reset_and_verified_under_the_others():
    model, pods = serving()
    for label in (PLUGIN, TOOLKIT):
        model.label("n0", label, "true")
    model.fail("n0", "reset")
    assert (model.evicted(), model.repairs()) == ({pods[0]}, [])

    model.end_pods("n0")
    [reset] = model.done(actions.StartRepair)
    assert (reset.attempt.gpus, reset.spared) == (GPUS[:1], set(pods[1:]))
    assert [model.node().labels[label] == "true" for label in (PLUGIN, TOOLKIT)] == [False, True]

    model.end_job("n0")
    model.settle()
    model.recover("n0")
    assert [run.gpus for run in model.done(actions.RunChecks)] == [1]
    model.answer("n0", gpus=GPUS[:1])
    assert (model.state(), model.evicted()) == ("Healthy", {pods[0]})


def test_a_pool_can_have_its_own_scope():
    model = Model(
        0,
        mode="drain",
        drain={"scope": "node"},
        pools=[{"name": "a", "selector": {"pool": "a"}, "drain": {"scope": "gpu"}}],
        budgets={"held": 2, "disrupted": 2},
    )
    for name, pool in (("n0", None), ("n1", "a")):
        model.add_node(name, pool)
        for gpu in GPUS:
            model.place(model.add_pod(name), gpu)
        model.fail(name, "reset")
    evicted = {eviction.pod for eviction in model.done(Evict)}
    assert sorted(pod.node for pod in evicted) == ["n0"] * 4 + ["n1"]


@pytest.mark.parametrize(
    "why",
    [
        lambda model: model.fail("n0", "reboot"),
        lambda model: model.fail("n0", "reset", gpu=None),
        lambda model: model.fail("n0", "reset", code="Xid74"),
        lambda model: (model.edit_record("n0", resets_alone=False), model.fail("n0", "reset")),
        lambda model: (model.edit_record("n0", users=(), resets_alone=None), model.fail("n0", "reset")),
        lambda model: (model.label("n0", names.MPS_LABEL, "true"), model.fail("n0", "reset")),
    ],
    ids=["a reboot", "no GPU named", "a link", "linked GPUs", "nobody knows who has it", "MPS"],
)
def test_the_whole_node_is_drained(why):
    model, pods = serving()
    why(model)
    model.wait(15)
    assert model.evicted() == set(pods)


def test_linked_gpus_are_reset_together():
    model = Model(mode="repair")
    model.edit_record("n0", resets_alone=False)
    model.fail("n0", "reset")
    assert [start.attempt.gpus for start in model.done(actions.StartRepair)] == [()]


def test_a_condition_that_is_ahead_of_its_report_widens_nothing():
    model, pods = serving(drain={"scope": "gpu", "evictAfter": 0})
    for condition in (Condition.XID, Condition.MEMORY):
        model.set_condition("n0", condition, "True")
        model.wait(1)
        model.fail("n0", "reset", condition)
        model.wait(15)
    assert model.evicted() == {pods[0]}


def test_a_fault_that_spreads_widens_the_drain_and_gives_each_pod_its_whole_wait():
    model, pods = serving("drain")
    model.edit_pod(model.views["n0"].pods[3], drain_policy=DrainPolicy("wait", HOUR))
    model.fail("n0", "reset")
    model.settle()
    model.end_pods("n0")
    model.wait(2 * HOUR)
    assert model.evicted() == {pods[0]}

    model.fail("n0", "reset", gpu=GPUS[1])
    model.wait(MINUTE)
    assert (model.evicted(), len(model.told("DrainWidened"))) == (set(pods[:3]), 1)
    model.end_pods("n0")
    model.wait(HOUR)
    assert model.evicted() == set(pods)


def test_a_reset_that_fails_leads_to_a_reboot_of_the_emptied_node():
    model, pods = serving()
    model.fail("n0", "reset")
    model.settle()
    model.end_pods("n0")
    model.settle()
    model.end_job("n0", succeeded=False)
    assert (model.evicted(), model.repairs()) == (set(pods), ["reset"])
    model.end_pods("n0")
    assert model.repairs() == ["reset", "reboot"]


def test_no_reset_runs_beside_a_pod_that_may_have_the_gpu():
    model, pods = serving()
    model.fail("n0", "reset")
    model.settle()
    late = model.add_pod("n0", created=model.now)
    model.end_pods("n0")
    assert (model.evicted(), model.repairs()) == ({pods[0]}, [])
    model.wait(15)
    assert (model.evicted(), model.repairs()) == ({pods[0], late.name}, [])


def test_a_neighbour_that_has_yet_to_start_stays():
    model, _ = serving("block")
    first, _ = (model.place(model.add_pod("n0", unstarted=True), gpu) for gpu in GPUS[:2])
    model.fail("n0", "reset")
    assert model.evicted() == {first.name}


@pytest.mark.parametrize(("its_gpu", "repair"), [(GPUS[0], "reboot"), (GPUS[1], "reset")])
def test_no_gpu_is_reset_under_a_daemonsets_pod(its_gpu, repair):
    model = Model(mode="repair")
    model.place(model.add_pod("n0", daemon_or_mirror=True), its_gpu)
    model.fail("n0", "reset")
    model.settle()
    assert [start.attempt.repair for start in model.done(actions.StartRepair)] == [repair]


def test_a_pod_that_has_just_come_gets_the_time_to_be_placed():
    model, _ = serving("block")
    pod = model.add_pod("n0", unstarted=True, created=model.now - 1)
    model.fail("n0", "reset")
    assert model.evicted() == set()
    model.wait(15)
    assert model.evicted() == {pod.name}


@pytest.mark.parametrize(
    ("mode", "remedy", "evicted"), [("drain", "reset", 1), ("drain", "reboot", 4), ("repair", "reset", 4)]
)
def test_by_default_only_the_faulty_gpus_pods_leave_unless_a_repair_follows(mode, remedy, evicted):
    model = Model(mode=mode)
    for gpu in GPUS:
        model.place(model.add_pod("n0"), gpu)

    model.fail("n0", remedy)
    model.wait(MINUTE)

    assert len(model.evicted()) == evicted
