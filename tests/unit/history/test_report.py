"""`gpugate history` for the fleet, from faults that the real planner and recorder have dealt with."""

import csv
import io
import json

import pytest

from cli.history.find import Subject
from cli.history.roster import past_of
from cli.history.selector import departed_matcher
from cli.history.timeline import timeline_of
from cli.report.page import page
from gpugate.api.history import History, open_history
from gpugate.api.names import MANAGED_LABEL, Condition
from gpugate.api.notice import Notice
from gpugate.api.record import to_datetime
from gpugate.api.report import Report
from gpugate.kube.client import ApiError
from gpugate.kube.events import timestamp
from gpugate.kube.stack import label_sums
from tests.replay.fleet import GPUS, START, RecordedFleet
from tests.unit.history.records import DAY, HOUR, summary_of
from tests.unit.stored.fixtures import LAST_RELEASE_RECORDS


def fleet_of(nodes=4, **values):
    """The nodes n0 and n1 are in the pool a."""
    fleet = RecordedFleet(verify={"hold": 0}, **values)
    for index in range(nodes):
        fleet.join(f"n{index}", pool="a" if index < 2 else "b")
    return fleet


def until_hour(fleet, hour):
    fleet.wait(START + hour * HOUR - fleet.now)


def repair(fleet, node):
    fleet.recover(node)
    fleet.pass_checks(node)


def outage(fleet, node, start, end, code="Xid79"):
    until_hour(fleet, start)
    fleet.fail(node, "none", code=code)
    until_hour(fleet, end)
    repair(fleet, node)


def hours(since, until):
    return f"--since={timestamp(START + since * HOUR)}", f"--until={timestamp(START + until * HOUR)}"


def pick(report, *keys):
    return tuple(report.get(key) for key in keys)


def rows_of(fleet, *arguments):
    return list(csv.DictReader(io.StringIO(fleet.history("--incidents", "-ocsv", *arguments).stdout)))


def test_the_report_as_text():
    fleet = fleet_of()
    outage(fleet, "n0", 10, 20)
    hold = fleet.hold("n1")
    until_hour(fleet, 25)
    fleet.cancel("n1", hold)
    fleet.pass_checks("n1")
    until_hour(fleet, 200)

    assert fleet.history(*hours(0, 100), "-l", "pool=a").output.splitlines() == [
        "2 nodes, from 2027-01-01T00:00:00Z until 2027-01-05T04:00:00Z",
        "",
        "GPU availability                                               92.50%",
        "  apart from planned maintenance                               94.87%",
        "GPU-hours in the fleet                                          1,600",
        "  lost to hardware faults                                          80",
        "  in planned maintenance                                           40",
        "Hardware incidents (a node's repeats within a day count once)       1",
        "Open at the end of the period                                       0",
        "Mean hours between failures, in the whole fleet                   100",
        "Mean hours between failures, for one node                         185",
        "Median hours to repair                                             10",
        "Mean hours to repair                                               10",
        "",
        "MODEL  AVAILABILITY  INCIDENTS  GPU-HOURS LOST  NODE MTBF",
        "H100         92.50%          1              80        185",
        "",
        "FAULT  MODEL  INCIDENTS  GPU-HOURS LOST",
        "Xid79  H100           1              80",
        "",
        "NODE  INCIDENTS  GPU-HOURS LOST",
        "n0            1              80",
    ]
    assert fleet.history("--incidents").output.splitlines()[2:] == [
        "BEGAN                 NODE  NATURE    FAULTS  OUTCOME   HOURS  GPU-HOURS HELD  WORKLOADS",
        "2027-01-01T10:00:00Z  n0    hardware  Xid79   returned  10     80",
    ]


def test_an_incident_that_straddles_two_periods_is_split_between_them():
    fleet = fleet_of()
    outage(fleet, "n0", 20, 30)
    until_hour(fleet, 48)
    keys = "hardwareIncidents", "openIncidents", "gpuHoursLost", "meanHoursToRepair"

    assert pick(fleet.report(*hours(0, 24)), *keys) == (1, 1, 32, None)
    assert pick(fleet.report(*hours(24, 48)), *keys) == (0, 0, 48, 10)
    [first], [second] = rows_of(fleet, *hours(0, 24)), rows_of(fleet, *hours(24, 48))
    assert pick(first, "outcome", "ended", "counted", "gpuHoursHeld") == ("open", "", "true", "32.0")
    assert pick(second, "outcome", "ended", "counted") == ("returned", "2027-01-02T06:00:00Z", "false")
    assert rows_of(fleet, *hours(31, 48)) == []


def test_an_open_incident_counts_until_now_and_has_no_time_to_repair():
    fleet = fleet_of()
    fleet.fail("n0", "none")
    until_hour(fleet, 10)
    report = fleet.report("--since=5h", "--until=2030-01-01")
    assert pick(report, "gpuHours", "gpuHoursLost", "openIncidents", "meanHoursToRepair") == (
        160,
        40,
        1,
        None,
    )


def test_a_fault_that_returns_within_a_day_is_one_failure_with_two_rows():
    fleet = fleet_of()
    outage(fleet, "n0", 1, 2)
    outage(fleet, "n0", 5, 8, "Xid48")
    until_hour(fleet, 10)
    assert pick(fleet.report(), "hardwareIncidents", "gpuHoursLost", "meanHoursToRepair") == (1, 32, 2)
    assert [row["counted"] for row in rows_of(fleet)] == ["true", "false"]


def test_an_hour_of_both_maintenance_and_a_fault_counts_once_as_the_fault():
    fleet = fleet_of()
    hold = fleet.hold("n0")
    outage(fleet, "n0", 2, 5)
    until_hour(fleet, 9)
    fleet.cancel("n0", hold)
    fleet.pass_checks("n0")
    until_hour(fleet, 10)
    report = fleet.report()
    assert (fleet.state(), *pick(report, "gpuHoursLost", "gpuHoursPlanned")) == ("Healthy", 24, 48)
    assert pick(report, "availabilityPercent", "meanHoursToRepair") == (77.5, 7)


def test_in_observe_a_faulty_node_is_unavailable_and_an_ignored_hold_is_not():
    fleet = fleet_of(mode="observe")
    fleet.hold("n1")
    outage(fleet, "n0", 2, 6)
    until_hour(fleet, 10)
    keys = "gpuHoursLost", "gpuHoursFaultyNotHeld", "gpuHoursPlanned", "availabilityPercent"
    assert pick(fleet.report(), *keys) == (0, 32, 0, 90)


def test_the_hours_of_a_hold_that_was_lifted_and_taken_again_all_count():
    fleet = fleet_of()
    fleet.fail("n0", "none")
    for hour, managed in ((2, "false"), (3, None)):
        until_hour(fleet, hour)
        fleet.label("n0", MANAGED_LABEL, managed)
    until_hour(fleet, 7)
    assert pick(fleet.report(), "gpuHoursLost", "gpuHoursFaultyNotHeld") == (48, 8)


def test_a_fault_that_many_nodes_share_lowers_availability_and_is_no_hardware_incident():
    fleet = fleet_of(10)
    for node in ("n0", "n1", "n2"):
        fleet.fail(node, "reboot", code="Xid119")
    until_hour(fleet, 2)
    report = fleet.report()
    assert pick(report, "hardwareIncidents", "gpuHoursLost", "gpuHoursWidespread") == (0, 0, 48)
    assert report["widespreadFaults"] == [
        {"code": "Xid119", "model": "H100", "incidents": 3, "gpuHoursLost": 48}
    ]


def test_a_node_counts_only_while_it_is_in_the_fleet_and_a_selector_finds_it_afterwards():
    fleet = fleet_of()
    until_hour(fleet, 2)
    fleet.fail("n0", "none")
    until_hour(fleet, 5)
    for node in ("n0", "n1", "n2"):
        fleet.leave(node)
    until_hour(fleet, 6)
    fleet.join("new", "A100", pool="a")
    until_hour(fleet, 10)

    report = fleet.report("-l", "pool=a")
    assert pick(report, "nodes", "nodesLeft", "gpuHours", "gpuHoursLost") == (3, 2, 8 * (5 + 5 + 4), 24)
    assert report.get("meanHoursToRepair") is None
    assert [pick(row, "model", "gpuHours") for row in report["models"]] == [("A100", 32), ("H100", 80)]
    assert report["warnings"] == [
        "No node is known for 1 hour of the period, first from 2027-01-01T05:00:00Z."
    ]
    assert [row["outcome"] for row in rows_of(fleet)] == ["nodeDeleted"]
    assert pick(fleet.report(*hours(6, 10)), "nodes", "gpuHours", "warnings") == (2, 64, [])


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("pool=a", True),
        ("pool == a, example.com/rack=7", True),
        ("pool=a,example.com/rack=8", False),
        ("pool!=a", False),
        ("zone!=a", True),
        ("pool in (b, a),example.com/rack notin (1,2)", True),
        ("pool notin (a,b)", False),
        ("spare=", True),
        ("pool", None),
        ("pool=a,!zone", None),
    ],
)
def test_a_selector_is_applied_to_the_stored_checksums_of_labels(selector, matches):
    stored = label_sums({"pool": "a", "example.com/rack": "7", "spare": ""}).hex()
    assert (departed_matcher(selector)(stored), departed_matcher(selector)("")) == (matches, None)


def test_it_says_when_the_period_begins_before_the_history():
    fleet = fleet_of()
    until_hour(fleet, 48)
    report = fleet.report("--since=30d")
    assert pick(report, "since", "days", "gpuHours") == (START, 2, 48 * 32)
    assert "does not cover the period: it begins at 2027-01-01T00:00:00Z" in report["warnings"][0]
    as_csv = fleet.history("--since=30d", "--incidents", "-ocsv")
    assert ("does not cover" in as_csv.stderr, as_csv.stdout.count("\n")) == (True, 1)
    assert fleet.report("--since=1d")["warnings"] == []

    before = fleet.report("--since=2026-01-01", "--until=2026-02-01")
    assert pick(before, "availabilityPercent", "warnings") == (
        None,
        ["No history is stored for this period."],
    )


def test_it_says_when_old_incidents_have_been_removed():
    fleet = fleet_of()
    for hour in range(32):
        outage(fleet, "n0", hour, hour + 0.5)
    until_hour(fleet, 40)
    assert "Earlier incidents of n0 may be missing" in fleet.report()["warnings"][0]
    assert fleet.report(*hours(2, 40))["warnings"] == []
    fleet.wait(500 * DAY)
    report = fleet.report("--since=450d")
    assert (report["days"], "history.keepFor" in report["warnings"][0]) == (400, True)


def test_it_says_which_departed_nodes_an_older_release_knew_too_little_of():
    fleet = fleet_of()
    outage(fleet, "n0", 1, 2)
    fleet.leave("n0")
    stored = json.loads(fleet.api.histories["n0"])
    del stored["spec"]["tenures"], stored["spec"]["labelSums"]
    fleet.api.histories["n0"] = json.dumps(stored)
    until_hour(fleet, 10)

    whole, pool = fleet.report(), fleet.report("-l", "pool=a")
    assert (whole["gpuHours"], "not known when n0 left" in whole["warnings"][0]) == (8 * 32, True)
    assert (pool["gpuHours"], "leave out n0" in pool["warnings"][0]) == (80, True)


@pytest.mark.parametrize(
    "name", [name for name, record in LAST_RELEASE_RECORDS.items() if "history" in record]
)
def test_a_history_of_the_last_release_counts_from_its_hold(name):
    stored = LAST_RELEASE_RECORDS[name]["history"]
    history, now = open_history({"spec": stored})[0], 1_800_000_000 + 30 * DAY
    held = [episode for episode in stored["episodes"] if episode.get("heldSince")]
    gpu_hours = sum(e["gpus"] * (e.get("closed", now) - e["heldSince"]) / HOUR for e in held)
    report = summary_of({"n0": history}, now)
    assert report.gpu_hours_lost + report.gpu_hours_held_otherwise == pytest.approx(gpu_hours, abs=0.02)


def test_a_node_with_no_history_and_no_gpunode_has_no_time_in_the_fleet():
    assert past_of("n0", History(), None).tenures == ()


def tell_of_fault(fleet, pod):
    fleet.edit_pod(pod, notice=Notice(fault="GPU 0 is lost", since=to_datetime(fleet.now)))


def test_the_workloads_that_were_hit_are_counted_once_and_maintenance_apart():
    fleet = fleet_of(10, mode="drain", drain={"evictAfter": 0})
    ranks = [fleet.add_pod("n0", namespace="vision", workload="train") for _ in range(2)]
    fleet.add_pod("n0", namespace="speech", workload="serve")
    fleet.add_pod("n0", gpus=0, namespace="web")
    fleet.add_pod("n1", namespace="speech", workload="serve")
    deleted_by_its_owner = fleet.add_pod("n2", namespace="bystander")
    until_hour(fleet, 1)
    fleet.fail("n0", "reboot")
    for pod in ranks:
        tell_of_fault(fleet, pod)
    until_hour(fleet, 2)
    fleet.end_pods("n0")
    fleet.hold("n1", drain=True)
    fleet.hold("n2")
    until_hour(fleet, 3)
    fleet.edit_pod(deleted_by_its_owner, deletion_deadline=fleet.now + 30)
    until_hour(fleet, 4)

    report = fleet.report()
    assert report["teams"] == [
        {"namespace": "speech", "incidents": 1, "maintenances": 1},
        {"namespace": "vision", "incidents": 1, "maintenances": 0},
    ]
    assert [pick(row, "workload", "incidents") for row in report["workloads"]] == [
        ("ReplicaSet/serve", 1),
        ("ReplicaSet/train", 1),
    ]
    assert rows_of(fleet)[0]["workloads"] == "speech/ReplicaSet/serve vision/ReplicaSet/train"
    assert fleet.report(*hours(3, 4))["teams"] == []


def test_the_first_write_of_an_incident_has_its_workloads_as_a_notification_may_follow_at_once(monkeypatch):
    def create(path, body):
        written.extend(open_history(body)[0].episodes)
        type(fleet.api).create(fleet.api, path, body)

    fleet, written = fleet_of(), []
    monkeypatch.setattr(fleet.api, "create", create)
    pod = fleet.add_pod("n0", workload="chat")
    fleet.fail("n0", "none")
    tell_of_fault(fleet, pod)
    fleet.settle()

    assert written[0].workloads_with_a_fault == ["team/replicaset/chat"]


def test_a_hit_names_the_top_level_owner_and_outlasts_its_pod_and_a_throttled_call(monkeypatch):
    def get(path):
        if refusals:
            raise refusals.pop()
        owner = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "name": "chat",
            "uid": "1",
            "controller": True,
        }
        return {"metadata": {"ownerReferences": [owner] if "/replicasets/" in path else []}}

    fleet, refusals = fleet_of(), [ApiError(429, "too many requests")]
    monkeypatch.setattr(fleet.api, "get", get)
    pod = fleet.add_pod("n0", workload="chat-5d9f")
    fleet.fail("n0", "none")
    fleet.settle()
    tell_of_fault(fleet, pod)
    fleet.edit_pod(pod)
    with pytest.raises(ApiError):
        fleet.settle()
    fleet.edit("n0")
    until_hour(fleet, 1)
    assert rows_of(fleet)[0]["workloads"] == "team/Deployment/chat"


def test_a_failed_pod_that_is_left_from_an_incident_is_not_hit_by_the_next():
    fleet = fleet_of()
    pod = fleet.add_pod("n0", namespace="vision")
    fleet.fail("n0", "none")
    tell_of_fault(fleet, pod)
    fleet.edit_pod(pod, finished=True, failed=True)
    until_hour(fleet, 1)
    repair(fleet, "n0")
    outage(fleet, "n0", 50, 51)
    assert [row["namespaces"] for row in rows_of(fleet)] == ["vision", ""]


def test_the_vendors_page_names_no_tenant():
    fleet = fleet_of()
    fleet.fail("n0", "none")
    tell_of_fault(fleet, fleet.add_pod("n0", namespace="secret-team", workload="secret-job"))
    fleet.settle()
    history = open_history(json.loads(fleet.api.histories["n0"]))[0]
    subject = Subject("n0", True, "n0", {gpu: gpu for gpu in GPUS}, {"n0": history})
    text = page(subject, Report(), [], [], fleet.now)
    assert (len(history.episodes[0].hits), "Broken" in text, "secret" in text) == (1, True, False)
    assert "secret" not in timeline_of(subject).model_dump_json()


def test_a_reset_that_worked_counts_as_such_although_another_gpu_failed_afterwards():
    fleet = fleet_of(10, mode="repair")
    fleet.fail("n0", "reset", code="Xid119", gpu=GPUS[2])
    fleet.wait(1)
    fleet.end_job("n0")
    fleet.wait(1)
    fleet.recover("n0")
    fleet.wait(8)
    assert fleet.state() == "Verifying"
    fleet.fail("n0", "replace", Condition.MEMORY, "RowRemapFailed", GPUS[5])
    until_hour(fleet, 1)
    assert fleet.report()["repairs"] == [{"rung": "reset", "tried": 1, "worked": 1}]
    assert pick(rows_of(fleet)[0], "parts", "repairs") == ("GPU-2 GPU-5", "reset:worked")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "0012", "a;=1", "a\n=1"])
def test_a_row_of_an_incident_is_safe_in_a_spreadsheet(text):
    fleet = fleet_of(0)
    fleet.join("n0", text)
    fleet.fail("n0", "none", code=text)
    pod = fleet.add_pod("n0", namespace=text, workload=text)
    tell_of_fault(fleet, pod)
    until_hour(fleet, 1)

    output = fleet.history("--incidents", "-ocsv").stdout
    [row] = csv.DictReader(io.StringIO(output))
    assert all(row[key][0] in "'a" for key in ("id", "model", "faults", "namespaces", "workloads"))
    assert (";" in output, len(output.splitlines())) == (False, 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--since=30"], "cannot read --since"),
        (["--since="], "cannot read --since"),
        (["--since=-3d"], "cannot read --since"),
        (["--until=2027-01-05T22:00"], "with its zone"),
        (["--until=2027-02-30"], "cannot read --until"),
        (["--since=2030-01-01"], "is not before now"),
        (["--since=1d", "--until=2d"], "is not before --until"),
        (["-l", "pool=c"], "no GPU node matches"),
        (["n0", "--since=1d"], "for the fleet's report"),
    ],
)
def test_bad_input_is_named(arguments, words):
    result = fleet_of().history(*arguments)
    assert (result.exit_code, words in result.output) == (2, True)
