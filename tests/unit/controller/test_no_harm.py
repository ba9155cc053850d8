"""With default values but for the mode, a healthy job is left alone."""

import pytest

from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.kube.drain_policy import read_annotations
from monitor.controller.cache.snapshot import NodeCondition
from monitor.controller.node import actions
from tests.unit.controller.model import HOUR, MINUTE, Model


def port_fault(model, code="PortDown", remedy="wait", **changes):
    model.fail("n0", remedy, Condition.RDMA_PORT, code, gpu=None)
    [finding] = model.views["n0"].record.findings
    model.edit_record("n0", findings=(finding.model_copy(update=changes),))


def test_a_ports_fault_evicts_only_pods_that_can_be_using_it():
    model = Model(mode="drain")
    with_rdma, _ = model.add_pod("n0"), model.add_pod("n0", may_use_rdma=False)

    port_fault(model)
    model.wait(HOUR)

    assert model.evicted() == {with_rdma.name}


def test_it_evicts_the_others_too_if_a_repair_will_follow():
    model = Model(mode="repair")
    pod = model.add_pod("n0", may_use_rdma=False)

    port_fault(model, "AdapterFirmwareDead", "reboot")
    model.wait(2 * MINUTE)

    assert model.evicted() == {pod.name}


@pytest.mark.parametrize(("lasted", "evicted"), [(0, 0), (8 * MINUTE, 1)])
def test_a_burst_that_has_ended_drains_nothing(lasted, evicted):
    model = Model(mode="drain")
    model.add_pod("n0")

    port_fault(model, "PortErrors", episodic=True, last_seen=model.now + lasted)
    model.wait(HOUR)

    assert (model.held(), len(model.evicted())) == ({"n0"}, evicted)


def test_hardware_that_has_always_been_so_drains_nothing():
    model = Model(mode="repair")
    model.add_pod("n0")

    port_fault(model, "PortNeverUp")
    model.wait(30 * HOUR)

    assert (model.held(), model.evicted()) == ({"n0"}, set())


@pytest.mark.parametrize(
    ("annotations", "workload"),
    [
        ({}, None),
        ({"karpenter.sh/do-not-disrupt": "true"}, "train"),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, "train"),
        *(({names.DRAIN_ANNOTATION: word}, "train") for word in ("never", "false", "no-evict", " Wait")),
    ],
)
def test_a_pod_that_nothing_would_replace_or_that_asks_is_waited_for_up_to_the_deadline(
    annotations, workload
):
    model = Model(mode="drain")
    pod = model.add_pod("n0", workload=workload, drain_policy=read_annotations(annotations))

    model.fail("n0", "reset")
    model.wait(23 * HOUR)
    assert model.evicted() == set()

    model.wait(2 * HOUR)
    assert model.evicted() == {pod.name}


@pytest.mark.parametrize("mode", ["block", "drain"])
def test_a_passing_fault_evicts_no_pod_that_is_still_fetching_its_model(mode):
    model = Model(mode=mode)
    model.add_pod("n0", unstarted=True)

    model.heat("n0")
    model.wait(9 * MINUTE)

    assert (model.held(), model.evicted()) == ({"n0"}, set())


def test_no_pod_is_deleted_by_force_and_no_repair_starts_under_one_that_may_still_run():
    model = Model(mode="repair")
    pod = model.add_pod("n0")

    model.fail("n0")
    model.wait(10 * HOUR)
    assert (model.spec().reason, model.done(actions.ForceDelete), model.repairs()) == ("DrainOverdue", [], [])

    model.edit_pod(pod)
    assert model.repairs() == ["reboot"]


@pytest.mark.parametrize("why", ["control_plane", "cordoned"])
def test_a_control_plane_node_or_one_that_a_person_has_cordoned_is_not_rebooted(why):
    model = Model(mode="repair")
    model.edit_node("n0", **{why: True})
    bystander = model.add_pod("n0", 0)

    model.fail("n0")
    model.wait(HOUR)

    assert (model.spec().reason, model.repairs()) == ("RepairNotAllowed", [])
    assert bystander.name not in model.evicted()


@pytest.mark.parametrize("mode", ["observe", "block"])
def test_a_report_raises_no_condition_and_names_no_tenant_on_the_node(mode):
    model = Model(mode=mode)

    pod = model.claim("n0", namespace="secret-project")

    condition = model.node().conditions[Condition.PREFLIGHT]
    public = [condition.message, *(news.text for news in model.done(actions.Publish))]
    assert condition.status == "Unknown"
    assert not any(name in text for text in public for name in (pod.name, pod.namespace))
    assert "secret-project" in model.spec().message


def test_another_tools_message_is_kept_for_operators_and_is_not_repeated_on_the_node():
    model = Model(mode="repair", quarantine={"conditions": [{"type": "GpuBad", "remedy": "reset"}]})
    theirs = NodeCondition("True", model.now, reason="Xid", message="in the pod team-acme/llm-0")
    model.edit_node("n0", conditions={**model.views["n0"].node.conditions, "GpuBad": theirs})
    model.wait(HOUR)
    [fault] = model.spec().incident.faults
    model.edit("n0", retiring=True)

    said = [*(news.text for news in model.done(actions.Publish)), *model.node().annotations.values()]
    assert fault.evidence == theirs.message
    assert "GpuBad: another tool reports Xid" in model.node().annotations[names.LEFT_CORDONED_ANNOTATION]
    assert [text for text in said if "acme" in text] == []
