"""A node that runs Slinky's slurmd: how it is held, drained and tested."""

from datetime import UTC, datetime

import pytest

from gpugate.api import names
from gpugate.api.runner_report import Retest, RunnerReport
from gpugate.config.root import Settings
from gpugate.fleet.supply import Offer, Supply
from gpugate.kube.drain_policy import DrainPolicy
from gpugate.kube.slinky import Slurmd, SlurmState
from monitor.controller.cache.read_nodes import read_node
from monitor.controller.cache.read_pods import read_pod, salvage_pod
from monitor.controller.node import actions
from tests.unit.controller.model import GPU, GPUS, HOUR, MINUTE, Model, outcome, patched

REASON = "nodeset.slinky.slurm.net/node-cordon-reason"
NODE_SET = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": "gpu", "uid": "set"}


def manifest(*states, owner=NODE_SET, phase="Running", deadline=""):
    metadata = {
        "namespace": "slurm",
        "name": "gpu-0",
        "uid": "uid",
        "creationTimestamp": "2027-01-01T00:00:00Z",
        "labels": {"app.kubernetes.io/name": "slurmd", "nodeset.slinky.slurm.net/pod-name": "gpu-0"},
        "annotations": {"nodeset.slinky.slurm.net/pod-deadline": deadline},
        "ownerReferences": [owner | {"controller": True}],
    }
    conditions = [{"type": f"SlurmNodeState{state}", "status": "True"} for state in states]
    spec = {"nodeName": "n0", "containers": [{"name": "slurmd", "resources": {"limits": {GPU: "4"}}}]}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase, "conditions": conditions}}


def read(pod):
    return read_pod(pod, Settings(), "gpugate").slurmd


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ((), "unknown"),
        (("Idle",), "open"),
        (("Idle", "Drain"), "drained"),
        (("Idle", "Drain", "Undrain"), "open"),
        (("Idle", "Drain", "Completing"), "busy"),
        (("Mixed", "Drain"), "busy"),
        (("Allocated",), "busy"),
        (("Down", "NotResponding"), "down"),
        (("Down", "Drain"), "drained"),
    ],
)
def test_slurms_state_is_read_from_the_pods_conditions(states, expected):
    assert read(manifest(*states)).state == salvage_pod(manifest(*states)).slurmd.state == expected


def test_only_a_running_pod_of_slinkys_node_set_is_a_slurmd():
    assert read(manifest("Idle", "Drain", phase="Pending")) is None
    assert read(manifest("Idle", "Drain", owner=NODE_SET | {"apiVersion": "example.com/v1"})) is None


@pytest.mark.parametrize(
    ("deadline", "expected"),
    [
        ("2027-01-02T03:00:00Z", datetime(2027, 1, 2, 3, tzinfo=UTC).timestamp()),
        ("2319-04-12T23:47:16Z", None),
        ("soon", None),
        ("", None),
    ],
)
def test_the_end_of_the_jobs_is_known_only_if_they_have_a_time_limit(deadline, expected):
    assert read(manifest("Mixed", deadline=deadline)) == Slurmd(SlurmState.BUSY, expected)


def test_the_cache_keeps_the_reason():
    metadata = {"name": "n0", "uid": "uid", "resourceVersion": "1", "annotations": {REASON: "why"}}

    assert read_node({"metadata": metadata}, Settings()).annotations == {REASON: "why"}


class SlurmModel(Model):
    """Its node n0 has a slurmd pod with all of the GPUs."""

    def __init__(self, state="busy", **values):
        super().__init__(**values)
        self.edit_node("n0", supply=Supply(offers=(Offer(GPU, 4, 4),)))
        self.slurmd = self.add_pod("n0", len(GPUS), "slurm", slurmd=Slurmd(SlurmState(state)))

    def slurm_is(self, state):
        self.settle()
        self.edit_pod(self.slurmd, slurmd=Slurmd(SlurmState(state)))

    def cordon(self):
        return self.node().cordoned, self.node().annotations.get(REASON)

    def write_reason(self, text):
        self.edit_node("n0", annotations=patched(self.node().annotations, {REASON: text}))

    def cool(self):
        self.recover("n0")
        self.wait(10 * MINUTE)
        assert self.state() == "Healthy"

    def runner_answers(self, verdict="healthy"):
        run = self.spec().run
        results = tuple(outcome(check, verdict, self.now).result for check in run.plan.checks)
        self.edit_record("n0", runner=RunnerReport(retest=Retest(step=run.step, results=results)))

    def needs_proof(self):
        """Gives the node a fault that has gone, and that only a test can clear."""
        self.fail("n0")
        self.settle()
        self.recover("n0")
        self.wait(10 * MINUTE)
        assert self.state() == "Verifying"


def test_the_reason_comes_in_the_same_write_as_the_cordon_and_both_go_with_the_hold():
    model = SlurmModel()
    model.heat("n0")

    first = model.done(actions.PatchNode)[0].patch
    assert first["spec"]["unschedulable"]
    assert first["metadata"]["annotations"][REASON] == "gpugate: GpuThermalFault on GPU-0: it broke"
    model.cool()
    assert (model.node().cordoned, model.node().annotations) == (False, {})


def test_an_operators_note_is_not_shown_to_slurms_users():
    model = SlurmModel()
    model.hold("n0")

    assert model.cordon() == (True, "gpugate: the node is taken out of service as planned")


@pytest.mark.parametrize("left_behind", [None, "last week's work"])
def test_the_reason_names_a_fault_that_comes_under_a_manual_hold(left_behind):
    model = SlurmModel()
    model.write_reason(left_behind)
    hold = model.hold("n0")
    model.settle()

    model.fail("n0")
    assert model.cordon()[1].startswith("gpugate: GpuXidFault")
    model.cancel("n0", hold)
    assert model.cordon()[1].startswith("gpugate: GpuXidFault")

    model.release("n0")
    assert model.cordon() == (False, left_behind)


def test_a_fault_changes_no_reason_that_someone_else_has_written():
    model = SlurmModel()
    model.hold("n0")
    model.settle()
    model.write_reason("gpugate: I am looking at it")

    model.fail("n0")

    assert model.cordon() == (True, "gpugate: I am looking at it")


def test_a_node_that_is_only_observed_is_not_cordoned():
    model = SlurmModel(mode="observe")
    model.heat("n0")

    assert model.cordon() == (False, None)


@pytest.mark.parametrize("change", ["the rack is being recabled", "{}, see the ticket"])
def test_whoever_changes_the_reason_takes_the_cordon_over(change):
    model = SlurmModel()
    model.heat("n0")
    reason = change.format(model.cordon()[1])

    model.write_reason(reason)
    model.cool()

    assert (model.node().cordoned, model.node().annotations) == (True, {REASON: reason})


def test_a_node_whose_cordon_was_taken_over_is_not_rebooted():
    model = SlurmModel(mode="repair")
    model.fail("n0")
    model.write_reason("I am looking at it")

    model.slurm_is("drained")
    model.settle()
    model.end_pods("n0")

    assert (model.repairs(), model.state()) == ([], "NeedsHuman")


def test_a_cordon_that_was_there_first_gets_no_reason_and_stays():
    model = SlurmModel()
    model.edit_node("n0", cordoned=True)
    model.heat("n0")

    assert model.cordon() == (True, None)
    model.cool()
    assert model.cordon() == (True, None)


def test_a_reason_that_someone_left_behind_comes_back():
    model = SlurmModel()
    model.write_reason("last week's work")
    model.heat("n0")

    assert model.cordon()[1].startswith("gpugate: GpuThermalFault")
    model.cool()
    assert model.cordon() == (False, "last week's work")


def test_a_cordon_and_a_reason_that_are_removed_during_the_hold_are_put_back():
    model = SlurmModel()
    model.heat("n0")
    before = model.cordon()

    model.write_reason(None)
    model.edit_node("n0", cordoned=False)

    assert model.cordon() == before


def test_the_cordon_outlasts_a_cold_start():
    model = SlurmModel()
    model.heat("n0")
    before = model.cordon()

    model.start_cold()

    assert model.cordon() == before


def test_uninstalling_leaves_a_faulty_node_drained_and_a_new_install_releases_it():
    model = SlurmModel()
    model.heat("n0")
    before = model.cordon()

    model.edit("n0", retiring=True)
    assert (model.cordon(), model.node().held) == (before, False)

    model.edit("n0", retiring=False)
    assert model.node().held
    model.cool()
    assert (model.node().cordoned, model.node().annotations) == (False, {})


def test_uninstalling_lifts_the_cordon_of_a_node_that_has_recovered():
    model = SlurmModel()
    model.heat("n0")
    model.settle()
    model.recover("n0")
    assert model.cordon()[0]

    model.edit("n0", retiring=True)

    assert (model.node().cordoned, model.node().annotations) == (False, {})


def test_a_new_install_leaves_a_cordon_whose_reason_was_changed_meanwhile():
    model = SlurmModel()
    model.heat("n0")
    model.settle()
    model.edit("n0", retiring=True)
    model.write_reason("mine now")

    model.edit("n0", retiring=False)
    model.settle()
    model.cool()

    assert model.cordon() == (True, "mine now")


@pytest.mark.parametrize("remedy", ["reset", "reboot"])
@pytest.mark.parametrize("ended", ["drained", "down"])
def test_a_repair_waits_for_slurms_jobs_and_then_for_slurmd_to_go(remedy, ended):
    model = SlurmModel(mode="repair")
    model.edit("n0", namespace_policies={"slurm": DrainPolicy("evict")})
    model.fail("n0", remedy)
    for state in ("busy", "unknown", "open"):
        model.slurm_is(state)
        model.wait(HOUR)
        assert (model.state(), model.evicted()) == ("Draining", set())

    model.slurm_is(ended)
    assert (model.evicted(), model.repairs()) == ({model.slurmd.name}, [])
    model.end_pods("n0")
    assert (model.repairs(), model.cordon()[0]) == ([remedy], True)


def test_the_wait_for_slurms_jobs_has_a_deadline():
    model = SlurmModel(mode="drain", drain={"waitTimeout": "5h"})
    model.protected.add(model.slurmd.uid)
    model.fail("n0")

    model.wait(5 * HOUR - MINUTE)
    assert model.evicted() == set()
    model.wait(2 * MINUTE)
    assert model.evicted() == {model.slurmd.name}
    model.wait(HOUR)
    assert model.spec().reason == "DrainOverdue"


@pytest.mark.parametrize(("state", "policy"), [("busy", "evict"), ("drained", "wait")])
def test_slurmds_own_annotation_can_end_the_wait_but_not_make_it_outlast_the_jobs(state, policy):
    model = SlurmModel(state, mode="drain")
    model.edit_pod(model.slurmd, drain_policy=DrainPolicy(policy))
    model.fail("n0")
    model.wait(MINUTE)

    assert model.evicted() == {model.slurmd.name}


@pytest.mark.parametrize(("state", "wait"), [("drained", MINUTE), ("down", MINUTE), ("busy", 24 * HOUR)])
def test_the_reboot_for_a_broken_driver_stack_waits_only_for_jobs_and_only_once(state, wait):
    model = SlurmModel(state, mode="repair")
    model.fail("n0", "reboot", names.Condition.LINK, "FabricManagerDown", gpu=None)

    model.wait(wait - 1)
    assert model.evicted() == set()
    model.wait(2)
    model.end_pods("n0")

    assert (model.evicted(), model.repairs()) == ({model.slurmd.name}, ["reboot"])


def test_a_slurmd_with_no_conditions_gets_the_cordon_but_its_gpus_are_not_used():
    model = SlurmModel("unknown")
    model.needs_proof()

    assert (model.cordon(), model.spec().run) == ((True, "gpugate: GpuXidFault on GPU-0: it broke"), None)


def test_a_forged_owner_does_not_keep_a_node_from_being_verified_and_released():
    model = Model()
    model.add_pod("n0", 0, slurmd=Slurmd(SlurmState.UNKNOWN))
    assert not model.node().cordoned
    model.fail("n0")
    assert model.node().cordoned

    model.recover("n0")
    model.wait(2 * MINUTE)
    model.answer("n0")

    assert (model.spec().reason, model.node().cordoned) == ("Verified", False)
    assert REASON not in model.node().annotations


def test_the_runner_verifies_the_node_on_slurmds_gpus_only_once_slurm_has_drained_it():
    model = SlurmModel()
    model.needs_proof()
    for state in ("busy", "open", "down"):
        model.slurm_is(state)
        assert model.spec().run is None

    model.slurm_is("drained")
    assert model.spec().run.holder == model.slurmd.uid
    model.runner_answers()

    assert (model.spec().reason, model.cordon()) == ("Verified", (False, None))
    assert (model.done(actions.RunChecks), model.evicted()) == ([], set())
    assert model.told("Verified")[0].message.startswith("gpugate's runner passed")


def test_gpugate_verify_tests_a_drained_node_that_is_held_by_hand():
    model = SlurmModel("drained")
    model.hold("n0")
    model.settle()

    model.request("n0", "verify")
    assert "the node's runner" in model.status().message
    model.runner_answers()

    assert (model.status().verdict, model.cordon()[0]) == ("healthy", True)


def test_a_failure_on_slurmds_gpus_keeps_the_node_held():
    model = SlurmModel("drained")
    model.needs_proof()

    model.runner_answers("unhealthy")

    assert (len(model.told("VerifyFailed")), model.cordon()[0]) == (1, True)


def test_a_node_that_has_waited_too_long_for_the_jobs_is_verified_when_they_end():
    model = SlurmModel()
    model.needs_proof()
    model.wait(HOUR)
    assert model.state() == "NeedsHuman"

    model.slurm_is("drained")
    model.wait(10 * MINUTE)
    model.runner_answers()

    assert model.spec().reason == "Verified"


def test_the_gpus_of_a_node_that_is_not_held_are_not_borrowed():
    model = SlurmModel("drained")
    model.edit_node("n0", cordoned=True)

    model.request("n0", "verify")

    assert (model.status().message, model.spec().run) == ("not tested, as no GPU is free", None)


@pytest.mark.parametrize(
    "values",
    [
        {"runner": {"enabled": False}},
        {"injection": {"custom": [{"name": "own", "enabled": True, "container": {"image": "own"}}]}},
    ],
)
def test_nothing_is_borrowed_where_the_runner_cannot_do_the_whole_test(values):
    model = SlurmModel("drained", **values)
    model.needs_proof()

    assert (model.spec().run, model.node().has_taint(names.UNHEALTHY_TAINT)) == (None, True)


@pytest.mark.parametrize(("state", "reason"), [("drained", "Verified"), ("busy", "Recovered")])
def test_a_manual_hold_ends_with_a_test_unless_slurms_jobs_have_run_on(state, reason):
    model = SlurmModel(state)
    model.hold("n0")
    model.settle()

    model.release("n0", force=False, accept=False)
    if model.spec().run_under_way:
        model.runner_answers()

    assert (model.spec().reason, model.cordon()) == (reason, (False, None))
