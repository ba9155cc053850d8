"""What a history keeps of an incident, and how `gpugate history` and `gpugate report` show it."""

from dataclasses import replace

import pytest

from cli.history.find import Subject
from cli.history.timeline import timeline_of
from cli.report.page import page
from gpugate.api.causes import FailedCheck, LostRecord, Maintenance
from gpugate.api.history import Span
from gpugate.api.incident import Attempt
from gpugate.api.report import Report
from gpugate.fleet.offenders import joined, offences
from monitor.controller.history import merge
from tests.unit.history.records import (
    DAY,
    GPUS,
    HOUR,
    SERIALS,
    SETTINGS,
    START,
    fault,
    incident,
    merged,
    record,
    spec,
    summary_of,
)

NEEDS_HUMAN = [(0, "Quarantined", "FaultFound"), (70, "NeedsHuman", "NoRepair")]
VERIFIED = [(0, "Quarantined", "FaultFound"), (70, "Healthy", "Verified")]


def two_gpus(**attempt):
    """Returns a history in which GPU 2 was reset, and GPU 5 failed while the node was being verified."""
    causes = fault("Xid119", 2), fault("RowRemapFailed", 5, START + 60, "replace")
    reset = Attempt(repair="reset", at=START + 10, **attempt)
    return merged(spec(incident(*causes, attempts=(reset,)), *NEEDS_HUMAN))


def gpu(index, history):
    return Subject(SERIALS[index], False, "a", {GPUS[index]: SERIALS[index]}, {"a": history})


def incidents_of(subject, reason="Incident"):
    return [moment.message for moment in timeline_of(subject).moments if moment.reason == reason]


def test_each_gpu_has_only_its_own_faults_and_repairs():
    history = two_gpus(for_gpus=(GPUS[2],), worked=True)
    assert incidents_of(gpu(2, history)) == ["hardware: Xid119; reset: worked; not over"]
    assert incidents_of(gpu(5, history)) == ["hardware: RowRemapFailed; not over"]
    [repair] = summary_of({"a": history}, START + HOUR).repairs
    assert (repair.tried, repair.worked) == (1, 1)


def test_a_nodes_history_says_which_gpu_had_what():
    history = two_gpus(for_gpus=(GPUS[2],), worked=True)
    node = Subject("a", True, "a", dict(zip(GPUS, SERIALS, strict=True)), {"a": history})
    assert incidents_of(node) == [
        f"hardware: Xid119 on GPU {SERIALS[2]}, RowRemapFailed on GPU {SERIALS[5]}; "
        f"reset for GPU {SERIALS[2]}: worked; not over"
    ]


@pytest.mark.parametrize("attempt", [{"for_gpus": (GPUS[2],), "worked": True}, {}], ids=["new", "migrated"])
def test_the_vendors_page_has_nothing_of_another_gpu(attempt):
    history = two_gpus(**attempt)
    failed, reset = (page(gpu(index, history), Report(), [], [], START + HOUR) for index in (5, 2))
    assert ("RowRemapFailed" in failed, "Xid119" in failed, "reset" in failed) == (True, False, False)
    assert ("RowRemapFailed" in reset, "Xid119" in reset, "reset" in reset) == (False, True, True)


def test_another_gpus_fault_does_not_decide_a_repair_whose_outcome_is_open():
    assert two_gpus(for_gpus=(GPUS[2],)).episodes[0].repairs[0].worked is None


@pytest.mark.parametrize(
    ("steps", "passed", "last"),
    [(VERIFIED, True, True), (VERIFIED, False, None), (NEEDS_HUMAN, False, False)],
)
def test_the_outcomes_of_an_older_releases_repairs_are_told_from_what_followed(steps, passed, last):
    attempts = Attempt(repair="reset", at=START + 10), Attempt(repair="reboot", at=START + 20)
    history = merged(spec(incident(fault("Xid79", 0), attempts=attempts, passed=passed), *steps))
    assert [repair.worked for repair in history.episodes[0].repairs] == [False, last]


def test_many_faults_of_one_gpu_do_not_push_out_anothers():
    causes = [fault(f"Xid{number}", 0, START + number) for number in range(20)]
    history = merged(spec(incident(*causes, fault("RowRemapFailed", 7, START + 30))))
    assert incidents_of(gpu(7, history)) == ["hardware: RowRemapFailed; not over"]


def test_the_digest_changes_when_a_failure_is_cleared_or_a_repair_gets_its_outcome():
    failed = FailedCheck(check="compute", code="WrongAnswer", confirmed=True, gpus=(GPUS[1],))
    reset = Attempt(repair="reset", at=START)
    incidents = [
        incident(failed.replace(confirmed=False)),
        incident(failed),
        incident(failed.replace(cleared=START + 5)),
        incident(failed, fault("Xid79", 0, remedy="wait")),
        incident(failed, fault("Xid79", 0)),
        incident(failed, attempts=(reset,)),
        incident(failed, attempts=(reset.replace(worked=True),)),
    ]
    assert len({merge.digest(record(), spec(variant)) for variant in incidents}) == len(incidents)


@pytest.mark.parametrize("found_again", [True, False])
@pytest.mark.parametrize("held_after", [0, 30.0004])
def test_an_incident_that_is_reopened_after_its_record_was_lost_stays_one(found_again, held_after):
    reset = Attempt(repair="reset", at=START + 40, for_gpus=(GPUS[0],), worked=False)
    history = merged(spec(incident(fault("Xid79", 0), held_since=START + held_after, attempts=(reset,))))
    on_the_label = START + int(held_after)
    merge.note_deletion(history, on_the_label, START + 100)

    causes = [LostRecord(noticed=START + 101), *([fault("Xid79", 0, START + 101)] if found_again else [])]
    reopened, new_record = incident(*causes, opened=on_the_label), record(START + 100)
    steps = [(110, "Verifying", "RecordLost"), (200, "Healthy", "Verified")]
    merged(spec(reopened, steps[0]), history, new_record)
    assert [episode.closed for episode in history.episodes] == [None]
    for _ in range(2):
        merged(spec(reopened, *steps), history, new_record)

    [episode] = history.episodes
    assert (episode.opened, episode.closed, episode.nature) == (START, on_the_label + 200, "hardware")
    assert [(past.code, past.at) for past in episode.faults] == [("Xid79", START)]
    assert [repair.worked for repair in episode.repairs] == [False]
    assert [entry.reason for entry in history.entries] == ["FaultFound", "RecordLost", "Verified"]


def test_a_fault_that_returns_every_23_hours_makes_a_repeat_offender():
    spans = [Span(day * 23 * HOUR, day * 23 * HOUR + 60) for day in range(28)]
    assert len(joined(spans[:2])) == 1
    assert len(offences(spans[:3], SETTINGS.history, 3 * DAY)) == 2
    assert len(joined(spans)) == 14


def test_a_fault_during_maintenance_is_timed_from_the_fault():
    causes = Maintenance(noticed=START), fault("Xid119", 2, START + 50 * 60)
    steps = [(0, "Maintenance", "HeldByHand"), (HOUR, "Healthy", "Verified")]
    history = merged(spec(incident(*causes), *steps))

    assert incidents_of(Subject("a", True, "a", {}, {"a": history})) == ["hardware: Xid119; over after 10m"]


def test_maintenance_counts_in_no_statistic_of_failures():
    steps = [(0, "Maintenance", "HeldByHand"), (HOUR, "Healthy", "Verified")]
    history = merged(spec(incident(Maintenance(noticed=START)), *steps))
    fleet = summary_of({"a": history}, START + DAY)
    assert (fleet.hardware_incidents, fleet.faults, fleet.gpu_hours_lost) == (0, (), 0)
    subject = Subject("a", True, "a", {}, {"a": history})
    assert incidents_of(subject) == []
    assert incidents_of(subject, "Maintenance") == ["planned: maintenance; over after 60m"]


def test_a_fault_during_a_hold_counts_only_from_when_it_was_found():
    causes = Maintenance(noticed=START), fault("Xid79", 0, START + 10 * HOUR)
    steps = [(0, "Maintenance", "HeldByHand"), (11 * HOUR, "Healthy", "Verified")]
    fleet = summary_of({"a": merged(spec(incident(*causes), *steps))}, START + DAY)
    assert (fleet.median_hours_to_repair, fleet.gpu_hours_lost, fleet.gpu_hours_held_otherwise) == (1, 8, 80)


def test_a_fault_keeps_its_gpu_after_the_gpu_has_left():
    failed = FailedCheck(check="compute", code="WrongAnswer", confirmed=True, gpus=(GPUS[1][:12],))
    history = merged(spec(incident(failed)))
    merged(spec(incident(failed)), history, replace(record(), gpus=GPUS[2:]))
    assert history.episodes[0].faults[0].gpus == (GPUS[1],)
