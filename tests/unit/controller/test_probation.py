"""Probation, repeat offenders and RMA candidates, with the history that the controller itself writes."""

from dataclasses import replace

import pytest

from gpugate.api import names
from gpugate.api.history import History, Span, open_history
from gpugate.api.names import Condition
from gpugate.fleet.offenders import joined
from monitor.controller.history import merge
from monitor.controller.node import actions
from monitor.controller.node.causes import kind_of
from monitor.controller.node.context import Context
from monitor.controller.node.fleet import Fleet
from tests.unit.controller.model import GPUS, HOUR, MINUTE, Model

DAY = 24 * HOUR


class Remembering(Model):
    def __init__(self, **values):
        self.histories = {}
        super().__init__(**{"verify": {"hold": 0}, "controller": {"agentTimeout": "90d"}} | values)

    def write_spec(self, name, text):
        super().write_spec(name, text)
        view, history = self.views[name], self.histories.setdefault(name, History())
        merge.merge(history, view.record, view.spec, self.settings, self.now)
        self.edit(name, past=tuple(history.spans(name)))

    def repair(self, name="n0"):
        self.fail(name, "reset")
        self.wait(1)
        self.end_job(name)
        self.wait(1)
        self.recover(name)
        self.wait(1)
        self.answer(name)
        self.wait(1)

    def overheat(self, *names):
        for name in names:
            self.heat(name)
        self.wait(MINUTE)
        for name in names:
            self.recover(name)
        self.wait(MINUTE)

    def marks(self, name="n0"):
        node = self.node(name)
        return node.has_taint(names.PROBATION_TAINT), node.labels.get(names.PROBATION_LABEL)


def test_a_repaired_node_is_scheduled_last_for_a_day():
    model = Remembering(mode="repair")
    model.repair()
    assert (model.state(), model.marks()) == ("Healthy", (True, "repaired"))
    [episode] = model.histories["n0"].episodes
    assert (episode.nature, [(attempt.repair, attempt.worked) for attempt in episode.repairs]) == (
        "hardware",
        [("reset", True)],
    )
    model.wait(DAY)
    assert model.marks() == (False, None)


def test_a_fault_that_passes_by_itself_brings_no_probation():
    model = Remembering()
    model.overheat("n0")
    assert (model.state(), model.marks()) == ("Healthy", (False, None))


@pytest.mark.parametrize(("between", "marked"), [(23 * HOUR, False), (25 * HOUR, True), (29 * DAY, False)])
def test_two_incidents_make_a_repeat_offender_until_the_first_is_old(between, marked):
    model = Remembering(mode="repair")
    model.repair()
    model.wait(between)
    model.repair()
    model.wait(DAY)
    assert (model.held(), model.marks()) == (set(), (True, "repeat-offender") if marked else (False, None))
    model.wait(26 * DAY)
    assert model.marks() == (False, None)


def test_faults_join_however_long_the_first_lasted():
    spans = [Span(0, 10 * DAY), Span(10.5 * DAY, 11 * DAY), Span(13 * DAY, 14 * DAY)]
    assert joined(reversed(spans)) == [Span(0, 11 * DAY), spans[2]]


def refuted_claim(model):
    model.claim("n0", finished=True, workload=f"w{model.now}")
    model.wait(1)
    model.answer("n0")


def maintenance(model):
    model.hold("n0", start=model.now + MINUTE)
    model.wait(2 * MINUTE)
    model.reboot("n0")
    model.wait(1)
    model.answer("n0")


@pytest.mark.parametrize(
    "happen", [refuted_claim, maintenance, lambda model: model.overheat("n0", "n1", "n2")]
)
def test_what_is_not_the_nodes_hardware_does_not_count(happen):
    model = Remembering()
    for _ in range(2):
        happen(model)
        model.wait(2 * DAY)
    assert (len(model.histories["n0"].episodes), model.spec().offender, model.state()) == (2, None, "Healthy")


def offender(**values):
    model = Remembering(**values)
    model.overheat("n0")
    model.wait(2 * DAY)
    model.overheat("n0")
    return model


def test_observe_only_reports():
    model = offender(mode="observe")
    assert (len(model.told("RepeatOffender")), model.marks()) == (1, (False, None))


def test_a_repeat_offender_is_tested_even_after_a_passing_fault_and_a_person_can_clear_it():
    model = offender()
    assert [run.plan.level for run in model.done(actions.RunChecks)] == ["deep"]
    model.answer("n0")
    assert model.marks() == (True, "repeat-offender")
    model.release("n0", force=False, accept=True)
    assert model.marks() == (False, None)


def test_the_label_waits_for_a_job_that_a_restarted_kubelet_would_kill_for_it():
    model = Remembering()
    job = model.add_pod("n0", reads_probation=True)
    for _ in range(2):
        model.overheat("n0")
        model.wait(2 * DAY)
    assert model.marks() == (True, None)
    model.edit_pod(job)
    assert model.marks() == (True, "repeat-offender")


def test_retiring_leaves_no_mark_but_a_cordon_for_a_manual_hold():
    model = offender()
    model.answer("n0")
    model.hold("n0", start=model.now + HOUR)
    model.hold("n1")
    model.settle()
    for name in ("n0", "n1"):
        model.edit(name, retiring=True)
    node = model.node()
    assert (node.taints, node.labels, node.annotations, node.cordoned) == ((), {}, {}, False)
    assert (model.node("n1").cordoned, model.node("n1").taints, model.node("n1").labels) == (True, (), {})


@pytest.mark.parametrize("never", [[], ["RowRemapFailed"]])
def test_an_rma_candidate_is_not_reset(never):
    model = Remembering(mode="repair", repair={"never": never})
    model.fail("n0", "replace", Condition.MEMORY, "RowRemapFailed")
    model.fail("n0", "reset", Condition.MEMORY, "UncorrectedEcc")
    assert (model.state(), model.repairs(), [candidate.gpu for candidate in model.spec().rma]) == (
        "NeedsHuman",
        [],
        [GPUS[0]],
    )
    assert len(model.told("RmaCandidate")) == 1


def test_another_tools_repair_waits_for_the_evidence_but_not_for_long():
    template = {"apiVersion": "a.io/v1", "kind": "ATemplate", "namespace": "a", "name": "a"}
    model = Remembering(mode="repair", repair={"reboot": {"template": template}})
    model.fail("n0")
    assert [start.only_evidence for start in model.done(actions.StartRepair)] == [True]
    model.wait(3 * MINUTE)
    assert [start.only_evidence for start in model.done(actions.StartRepair)] == [True, False]


def test_a_history_is_bounded_keeps_the_hardwares_incidents_and_notes_a_swap():
    model = Remembering(mode="repair")
    model.repair()
    for _ in range(70):
        model.wait(2 * DAY)
        refuted_claim(model)
    history, view = model.histories["n0"], model.look("n0")
    assert (len(history.entries), len(history.episodes), history.episodes[0].nature) == (120, 30, "hardware")

    swapped = replace(view.record, gpus=("GPU-new", *GPUS[1:]))
    for _ in range(2):
        merge.merge(history, swapped, view.spec, model.settings, model.now)
    assert [entry.reason for entry in history.entries[-3:]] == [
        view.spec.history[-1].reason,
        "PartRemoved",
        "PartAdded",
    ]
    merge.trim(history, model.now + 1)
    assert (history.entries, len(history.stays)) == ((), len(GPUS))


def test_damage_costs_a_history_only_the_damaged_items():
    model = Remembering(mode="repair")
    model.repair()
    spec = model.histories["n0"].to_json()
    history, whole = open_history(
        {"spec": spec | {"entries": [{"n": "x"}, *spec["entries"]], "last": [], "runs": 5}}
    )
    assert (whole, history.entries, history.last) == (False, model.histories["n0"].entries, spec["last"])


def fails_a_check(model):
    """Has a pod's check fail and gpugate confirm it, and returns the pod."""
    pod = model.claim("n0", finished=True)
    model.wait(1)
    model.answer("n0", "unhealthy", only=names.NCCL_LOOPBACK, remedy="reset")
    model.wait(MINUTE)
    return pod


def is_repaired_by_hand(model):
    model.release("n0", force=False, accept=False)
    model.wait(1)
    model.answer("n0")
    model.wait(1)
    return model.state() == "Healthy"


def test_a_node_that_was_repaired_by_hand_after_a_failed_check_is_on_probation():
    model = Remembering()
    fails_a_check(model)

    assert is_repaired_by_hand(model)
    assert model.marks() == (True, "repaired")


def test_a_pod_that_failed_in_an_earlier_incident_is_not_touched_by_the_same_failure_later():
    model = Remembering()
    earlier = fails_a_check(model)
    assert is_repaired_by_hand(model)
    model.wait(HOUR)
    later = fails_a_check(model)

    ctx = Context.of(model.views["n0"], Fleet(model.settings), model.settings, model.now)
    [cause] = ctx.incident.confirmed
    assert [kind_of(cause).touches(cause, pod, ctx) for pod in (earlier, later)] == [False, True]
