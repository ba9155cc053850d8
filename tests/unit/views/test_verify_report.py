"""Which test `gpugate verify` reports."""

import pytest

from cli.verify.report import report_latest_test, report_request
from gpugate.api.checks import Level
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.record import to_datetime
from gpugate.api.request import RequestProgress, RequestSpec, RequestStatus
from gpugate.api.runs import LastTest
from monitor.controller.cache.snapshot import Request
from tests.unit.views.objects import NOW, finding, lifecycle

QUICK_PASS = LastTest(at=NOW, level="quick", purpose="onDemand", verdict="healthy")
PASSED = GpuNodeSpec(last_test=QUICK_PASS)


def request(**status):
    return Request(
        "verify-n1-x", "uid", RequestSpec(node="n1", action="verify"), status=RequestStatus(**status)
    )


def untested(at):
    return request(
        phase="Done", verdict="inconclusive", message="no GPU is free", finished_at=to_datetime(at)
    )


@pytest.mark.parametrize(
    ("status", "verdict", "note"),
    [
        ({}, None, "waiting for the controller"),
        ({"phase": "Running", "message": "its turn has not come"}, None, "its turn has not come"),
        ({"phase": "Refused", "message": "it is unknown"}, "inconclusive", "not tested, as it is unknown"),
        ({"phase": "Done", "message": "no verdict"}, "inconclusive", "no verdict"),
    ],
)
def test_another_tests_pass_never_answers_a_request(status, verdict, note):
    report = report_request("n1", PASSED, RequestStatus(**status), Level.DEEP)

    assert (report.verdict, report.note, report.at) == (verdict, note, None)


def test_a_request_is_reported_with_its_own_run():
    own = LastTest(at=NOW - 60, level="deep", purpose="onDemand", verdict="unhealthy")

    report = report_request(
        "n1", PASSED, RequestStatus(phase="Done", verdict="unhealthy", test=own), Level.DEEP
    )

    assert (report.verdict, report.level, report.at) == ("unhealthy", "deep", NOW - 60)


@pytest.mark.parametrize(
    ("latest", "verdict"),
    [
        (None, "healthy"),
        (request(), None),
        (untested(NOW + 60), "inconclusive"),
        (untested(NOW - 60), "healthy"),
        (request(phase="Done", verdict="unhealthy", test=QUICK_PASS), "unhealthy"),
        (request(phase="Done", verdict="unhealthy", test=QUICK_PASS.replace(at=NOW - 1)), "healthy"),
    ],
)
def test_the_latest_report_is_the_newer_of_the_last_test_and_the_last_request(latest, verdict):
    assert report_latest_test("n1", PASSED, latest).verdict == verdict


def test_an_old_pass_is_not_reported_during_a_test_or_after_a_fault():
    running = RequestProgress(uid="u", name="r", since=NOW, status=RequestStatus(phase="Running"))
    faulty = lifecycle("Quarantined", finding(), last_test=QUICK_PASS.replace(at=0))

    assert report_latest_test("n1", PASSED.replace(requests=(running,))).verdict is None
    assert report_latest_test("n1", faulty).verdict == "unhealthy"
    assert report_latest_test("n1", GpuNodeSpec()).note == "never tested"
