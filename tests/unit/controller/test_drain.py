"""Which pods a drain evicts, and when."""

import pytest

from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.node import actions
from tests.unit.controller.model import HOUR, MINUTE, Model


@pytest.mark.parametrize(
    ("mode", "remedy", "expected"),
    [
        ("block", "reboot", []),
        ("drain", "reboot", ["gpu"]),
        ("repair", "reset", ["gpu"]),
        ("repair", "reboot", ["gpu", "cpu"]),
    ],
)
def test_only_a_reboot_evicts_pods_without_gpus_and_nothing_evicts_a_daemonsets(mode, remedy, expected):
    model = Model(mode=mode)
    pods = {"gpu": model.add_pod("n0"), "cpu": model.add_pod("n0", 0)}
    model.place(model.add_pod("n0", daemon_or_mirror=True), "GPU-1")
    model.add_pod("n0", finished=True)

    model.fail("n0", remedy)

    assert model.evicted() == {pods[kind].name for kind in expected}
    assert model.repairs() == []


def test_heat_blocks_at_once_and_evicts_only_after_evict_after():
    model = Model(mode="repair")
    pod = model.add_pod("n0")
    model.heat("n0")

    model.wait(10 * MINUTE - 1)
    assert (model.held(), model.evicted()) == ({"n0"}, set())
    model.wait(2)
    assert model.evicted() == {pod.name}
    model.end_pods("n0")
    assert (model.spec().reason, model.repairs()) == ("Drained", [])


def test_a_pod_is_waited_for_by_its_own_annotation_then_its_namespaces_up_to_the_limit():
    model = Model(mode="drain", drain={"waitTimeout": "5h"})
    model.edit("n0", namespace_policies={"patient": DrainPolicy("wait", 2 * HOUR)})
    pods = [
        model.add_pod("n0", namespace="patient", drain_policy=DrainPolicy("evict")),
        model.add_pod("n0", namespace="patient"),
        model.add_pod("n0", drain_policy=DrainPolicy("wait", 1000 * HOUR)),
    ]
    model.fail("n0")

    for count, hours in enumerate((1.9, 3, 0.2), 1):
        model.wait(hours * HOUR)
        assert model.evicted() == {pod.name for pod in pods[:count]}


def test_a_pod_that_refuses_eviction_calls_a_human_and_frees_the_slot_until_it_has_left():
    model = Model(mode="repair")
    pod = model.add_pod("n0")
    model.protected.add(pod.uid)
    model.fail("n0")
    model.wait(1)
    model.fail("n1")
    assert model.spec("n1").waiting_for == "room in budgets.disrupted of the fleet"

    model.wait(HOUR)

    assert (model.spec().reason, model.state("n1")) == ("DrainOverdue", "Repairing")
    assert pod.name in model.spec().message
    model.edit_pod(pod)
    model.wait(HOUR)
    assert model.repairs() == ["reboot", "reboot"]


def test_with_force_delete_a_pod_that_hangs_holds_up_the_reboot_only_until_its_deadline():
    model = Model(mode="repair", drain={"forceDelete": True})
    model.add_pod("n0")
    model.fail("n0")

    model.wait(5 * MINUTE)
    assert model.repairs() == []
    model.wait(MINUTE)

    assert model.repairs() == ["reboot"]
    assert len(model.done(actions.ForceDelete)) == 1


def test_a_pod_without_gpus_that_comes_straight_back_is_not_chased():
    model = Model(mode="repair")
    first = model.add_pod("n0", 0, tolerant=True)
    model.fail("n0")
    model.wait(2)

    model.end_pods("n0")
    model.add_pod("n0", 0, tolerant=True, created=model.now)

    assert (model.evicted(), model.repairs()) == ({first.name}, ["reboot"])


def test_a_drain_ends_when_the_fault_clears():
    model = Model(mode="drain", drain={"evictAfter": 0, "policy": "wait", "scope": "node"})
    model.add_pod("n0")
    model.heat("n0")
    assert model.state() == "Draining"

    model.recover("n0")
    model.wait(48 * HOUR)

    assert (model.state(), model.evicted()) == ("Healthy", set())


def test_a_gpu_pod_that_keeps_returning_is_not_evicted_for_ever_and_the_node_still_recovers():
    model = Model(mode="drain", drain={"evictAfter": 0})
    model.heat("n0")
    for _ in range(20):
        model.add_pod("n0", tolerant=True, created=model.now)
        model.wait(30)
        model.end_pods("n0")
        model.wait(1)
    assert (len(model.evicted()), model.spec().reason) == (5, "PodsKeepReturning")

    model.recover("n0")
    model.wait(3 * MINUTE)

    assert model.state() == "Healthy"


def test_an_overdue_drain_goes_on_by_itself_once_the_disruption_budget_allows():
    model = Model(mode="repair")
    model.protected.add(model.add_pod("n0").uid)
    model.fail("n0")
    model.wait(2 * HOUR)
    assert model.spec().reason == "DrainOverdue"

    model.protected.clear()
    model.wait(2 * MINUTE)
    model.end_pods("n0")

    assert model.repairs() == ["reboot"]
