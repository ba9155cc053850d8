"""What `why NODE`, `status` and `verify` say of waits, drains and pods, on the virtual clock."""

import json

import pytest

from gpugate.api import names
from gpugate.api.history import Episode, Hit
from gpugate.fleet.supply import Offer, Supply
from gpugate.kube.drain_policy import DrainPolicy, read_annotations
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, Model
from tests.unit.views.live import pass_checks, said, status, why

RELAPSES = {"verify": {"hold": "2m"}, "quarantine": {"relapseWindow": "24h"}}


def after_relapses(count):
    """Returns a fleet whose n0 has just been reset, after this many earlier faults."""
    model = Model(**RELAPSES)
    for _ in range(count):
        model.fail("n0", "reset")
        model.settle()
        model.recover("n0")
        model.release("n0", accept=False)
        model.wait(MINUTE)
    model.configure(mode="repair", **RELAPSES)
    model.fail("n0", "reset")
    model.settle()
    model.recover("n0")
    model.end_job("n0")
    assert model.state() == "Verifying"
    return model


def test_the_doubled_wait_is_shown_with_its_cause_and_ends_when_it_says():
    model = after_relapses(5)
    wait = why(model).wait

    for text in (said(model), status(model)):
        assert "The wait lasts 64m, as the node has had 5 earlier faults within 24h." in text
    assert "The wait ends in 1h4m" in said(model)
    assert "for up to 1h4m more" in status(model)
    model.wait(wait.ends - model.now - 1)
    assert not model.unfinished_checks("n0")
    model.wait(1)
    assert model.unfinished_checks("n0")


def test_a_release_says_which_wait_it_skips():
    model = after_relapses(5)
    model.wait(4 * MINUTE)

    model.release("n0", force=False, accept=False)

    skips = "the release skips the remaining 1h of its wait for the conditions to stay healthy"
    assert model.status().message.endswith(skips)
    assert model.spec().message.endswith(skips)


def test_an_operators_holds_do_not_lengthen_the_wait():
    model = Model(**RELAPSES)
    for _ in range(5):
        model.hold("n0")
        model.settle()
        model.release("n0", accept=False)
        model.wait(MINUTE)
    model.heat("n0")
    model.settle()
    model.recover("n0")

    assert "The wait lasts 2m, which is verify.hold." in said(model)


def stuck():
    model = Model(mode="drain", drain={"timeout": "20s", "scope": "node"})
    replicas = [model.add_pod("n0", workload="web") for _ in range(4)]
    model.protected |= {pod.uid for pod in replicas}
    notebook = model.add_pod("n0", workload="")
    model.fail("n0")
    began = model.now
    model.wait(25)
    return model, replicas, notebook, began


def test_a_stuck_drain_lists_every_pod_that_blocks_it():
    model, replicas, notebook, began = stuck()
    pods = {pod.name: pod for pod in why(model).pods}

    assert model.state() == "NeedsHuman"
    assert [pods[pod.name].disruption_budgets for pod in replicas] == [("web",)] * 4
    assert (pods[notebook.name].blocks_drain, pods[notebook.name].until) == ("noOwner", began + 24 * HOUR)
    assert said(model).count("The PodDisruptionBudget web allows no disruption") == 4
    assert "It has no owner that would create it again, so it is evicted only in 24h" in said(model)
    assert "n0 waits for pods to leave." in status(model)
    assert " more" not in json.dumps(why(model).to_json())


def test_a_pod_that_has_left_no_longer_blocks_the_drain():
    model, _, notebook, began = stuck()
    model.protected.clear()
    model.wait(MINUTE)
    assert [pod.blocks_drain for pod in why(model).pods].count("terminating") == 4

    model.end_pods("n0")
    assert [pod.name for pod in why(model).pods] == [notebook.name]

    model.wait(began + 24 * HOUR - model.now - 1)
    assert notebook.name not in model.evicted()
    model.wait(1)
    assert notebook.name in model.evicted()
    model.end_pods("n0")
    assert "waits for a repair by hand" in status(model)


@pytest.mark.parametrize(
    ("own", "of_namespace", "policy", "text"),
    [
        ({names.DRAIN_ANNOTATION: "wait"}, None, "evict", "Its annotation gpugate.io/drain asks"),
        ({"karpenter.sh/do-not-disrupt": "true"}, None, "evict", "annotation karpenter.sh/do-not-disrupt"),
        ({}, DrainPolicy("wait", 3 * HOUR), "evict", "Its namespace's annotation gpugate.io/drain asks"),
        ({}, None, "wait", "The setting drain.policy is wait"),
    ],
)
def test_a_pod_that_a_drain_waits_for_is_evicted_when_why_says(own, of_namespace, policy, text):
    model = Model(mode="drain", drain={"policy": policy})
    model.edit("n0", namespace_policies={"team": of_namespace} if of_namespace else {})
    model.add_pod("n0", drain_policy=read_annotations(own))
    model.fail("n0")
    [pod] = why(model).pods

    assert text in pod.text
    model.wait(pod.until - model.now - 1)
    assert not model.evicted()
    model.wait(1)
    assert model.evicted() == {pod.name}


def test_a_drain_for_maintenance_lists_its_pods_too():
    model = Model()
    model.protected.add(model.add_pod("n0").uid)
    model.hold("n0", drain=True)

    [pod] = why(model).pods

    assert (pod.has_fault, pod.disruption_budgets) == (False, ("web",))
    assert "may be refusing it" in why(model, budgets=None).pods[0].text


def test_a_fault_found_during_maintenance_has_not_hit_the_workloads_that_the_maintenance_moved():
    model = Model()
    model.fail("n0", "reset")
    opened = model.now - 10 * MINUTE
    moved = Hit(at=opened + 1, namespace="speech", workload="Job/moved", drained=True)
    episode = Episode(opened=opened, held_since=opened, nature="planned", hits=[moved])

    assert "Job/moved" in said(model, episode=episode)
    assert "Job/moved" not in said(model, episode=episode.replace(nature="hardware", failed_at=model.now))


def test_the_pods_and_workloads_that_a_fault_touches_are_listed_for_the_node_and_for_its_gpu():
    model = Model()
    hit, spared = model.add_pod("n0", namespace="vision"), model.add_pod("n0")
    model.place(hit, GPUS[2])
    model.place(spared, GPUS[0])
    model.fail("n0", "reset", gpu=GPUS[2])
    gone = Hit(at=model.now, namespace="speech", workload="Job/gone")
    facts = {
        "workloads": {hit.uid: "Deployment/train"},
        "episode": Episode(opened=model.now, nature="hardware", hits=[gone]),
    }

    assert [(pod.name, pod.gpus, pod.has_fault) for pod in why(model).pods] == [
        (hit.name, (2,), True),
        (spared.name, (0,), False),
    ]
    text = said(model, gpu=GPUS[2], **facts)
    assert text.startswith("GPU-2 is GPU 2 of node n0, and has a fault. Node n0 needs a human")
    assert f"vision/{hit.name} (Deployment/train): It has GPU 2, and the fault affects it." in text
    assert "Job/gone in the namespace speech: it had the faulty part" in text
    assert spared.name not in text
    other = why(model, gpu=GPUS[0])
    assert (other.verdict, other.findings) == ("inconclusive", ())
    assert "shows no fault of its own" in other.summary


def test_why_and_status_give_a_state_the_same_age():
    model = Model()
    model.heat("n0")
    model.wait(10 * MINUTE)
    model.configure(mode="observe")
    model.wait(5 * MINUTE)
    model.label("n0", names.MANAGED_LABEL, "false")
    model.wait(2 * MINUTE)

    assert "is Deferred (for 7m; the incident began 17m ago)" in why(model).summary
    assert "Deferred  7m" in status(model)


@pytest.mark.parametrize(
    ("pods", "words"),
    [(0, "withdrawn by the device plugin, and so not tested: GPU 3"), (1, "in use or withdrawn by the")],
)
def test_verify_says_when_the_device_plugin_has_withdrawn_a_gpu(pods, words):
    model = Model()
    model.edit_node("n0", allocatable={GPU: 3}, supply=Supply(offers=(Offer(GPU, 4, 3),)))
    for _ in range(pods):
        model.add_pod("n0")
    model.request("n0", "verify")
    model.settle()

    model.answer("n0", gpus=GPUS[pods:3])

    assert (model.status().verdict, model.status().message[: len(words)]) == ("inconclusive", words)


def test_accepting_the_hardware_ends_probation_and_keeps_a_window_that_why_still_shows():
    model = Model()
    model.fail("n0", "reset")
    model.settle()
    model.recover("n0")
    model.release("n0", force=False, accept=False)
    pass_checks(model)
    window = model.hold("n0", start=model.now + 72 * HOUR)
    assert "on probation" in said(model)

    model.release("n0", force=False, accept=True)

    assert "on probation" not in said(model)
    assert [step.command for step in why(model).advice] == [f"gpugate hold --cancel {window}"]
