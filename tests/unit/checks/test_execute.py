"""What holds for every check: exit status, deadline, signals, and a result whatever happens."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.findings import Verdict
from gpugate.api.result import MAX_BYTES, CheckResult, same_gpu
from gpugate.checking.channel import REQUEST_VARIABLE
from gpugate.checking.request import CheckRequest
from gpugate.config.checks import CheckSettings
from gpugate.config.loading import parse_settings
from gpugate.util.errors import InputError
from preflight.outcome import exit_status
from preflight.worker import Worker, WorkerFailed
from sandbox.shell import wait_for
from tests.unit.checks.container import Container, run


@pytest.mark.parametrize(
    ("verdict", "policy", "observe", "applies", "status"),
    [
        ("healthy", "block", False, True, 0),
        ("unhealthy", "allow", False, True, 86),
        ("unhealthy", "block", True, True, 0),
        ("inconclusive", "allow", False, True, 0),
        ("inconclusive", "block", False, True, 87),
        ("inconclusive", "block", True, True, 0),
        ("inconclusive", "block", False, False, 0),
    ],
)
def test_the_exit_status_follows_verdict_policy_and_mode(verdict, policy, observe, applies, status):
    request = CheckRequest(checks=CheckSettings(on_inconclusive=policy), observe=observe)
    assert exit_status(Verdict(verdict), request, applies=applies) == status


def test_the_default_deadlines_add_up_to_two_minutes_at_most():
    assert sum(CheckSettings().timeout(check) for check in DEFAULT_CHECKS) <= 120


def test_a_deeper_diagnostic_gets_more_time_unless_a_timeout_is_set():
    assert CheckSettings().timeout(names.DCGM_DIAG, verifying=True) > 10.5 * 60
    assert CheckSettings(dcgmDiag={"timeout": "90s"}).timeout(names.DCGM_DIAG, verifying=True) == 90


def test_observing_reports_a_fault_and_lets_the_pod_start(machine):
    machine.set({"gpu.2.remap_failed": 1})
    ended = run(machine, "nvml", observe=True)
    assert ended.outcome == (0, "unhealthy", "RowRemapFailed")
    assert "only observes" in ended.log


def test_a_hung_driver_is_inconclusive_at_the_deadline(machine):
    machine.set({"driver.hang": 1})
    ended = run(machine, "nvml", checks={"onInconclusive": "block", "nvml": {"timeout": 1}})
    assert (ended.status, ended.result.verdict) == (87, "inconclusive")
    assert "The node is not blamed" in ended.log


def stuck_in_the_driver(machine):
    machine.set({"driver.hang": 1})
    container = Container(machine, "nvml", checks={"nvml": {"timeout": 100}})
    children = Path(f"/proc/{container.process.pid}/task/{container.process.pid}/children")
    return container, int(wait_for("the child", lambda: children.read_text().strip(), every=0.02))


def test_sigterm_ends_the_stuck_child_and_leaves_a_result(machine):
    container, child = stuck_in_the_driver(machine)
    container.process.terminate()
    assert container.wait().outcome == (0, "inconclusive", "Interrupted")
    assert not Path(f"/proc/{child}").exists()


def test_a_signal_at_the_moment_of_forking_leaves_no_child(monkeypatch):
    fork, children = os.fork, []

    def interrupted_fork():
        if pid := fork():
            children.append(pid)
            signal.raise_signal(signal.SIGINT)
        return pid

    monkeypatch.setattr(os, "fork", interrupted_fork)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), Worker() as worker:
            worker.call(time.sleep, 5, timeout=10)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not Path(f"/proc/{children[0]}").exists()


def test_even_a_killed_check_has_left_a_result(machine):
    container, child = stuck_in_the_driver(machine)
    container.process.kill()
    os.kill(child, signal.SIGKILL)
    assert container.wait().outcome == (-signal.SIGKILL, "inconclusive", "Killed")


def test_a_request_from_another_release_names_the_key_and_stops_no_pod(machine):
    ended = run(machine, "nvml", checks={"nvml": {"novel": 1}})
    assert ended.outcome == (0, "inconclusive", "BadRequest")
    assert "checks.nvml.novel" in ended.log


def test_a_request_that_is_no_json_object_is_a_usage_error():
    command = [sys.executable, "-m", "cli", "preflight", "nvml"]
    done = subprocess.run(command, env={**os.environ, REQUEST_VARIABLE: "[1"}, capture_output=True, text=True)
    assert done.returncode == 2
    assert "GPUGATE_REQUEST is not a JSON object" in done.stderr


def test_many_faults_give_a_short_plain_log_and_a_result_that_fits(new_machine):
    machine = new_machine(gpus=16)
    machine.set({"gpu.remap_failed": 1, "gpu.ecc_uncorrected": 9, "gpu.name": "H100\x1b[2J"})
    container = Container(machine, "nvml")
    ended = container.wait()
    assert len(ended.log.splitlines()) < 45
    assert "\x1b" not in ended.log
    assert container.result_file.stat().st_size <= MAX_BYTES
    assert all(map(same_gpu, ended.result.failed, machine.uuids())) and len(ended.result.failed) == 16


def test_a_result_survives_its_own_encoding():
    result = CheckResult(check="nvml", verdict="unhealthy", code="GpuLost", gpus=("GPU-1",), busbw=1.5)
    assert CheckResult.decode(result.encode()) == result


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("call", "cause"),
    [((time.sleep, 60), "no answer"), ((os._exit, 1), "crashed"), ((int, "x"), "ValueError")],
)
def test_a_worker_is_replaced_after_a_call_fails(call, cause):
    with Worker({"WORKER_MARK": "set"}) as worker:
        with pytest.raises(WorkerFailed, match=cause):
            worker.call(*call, timeout=0.1 if cause == "no answer" else 30)
        assert worker.call(os.getenv, "WORKER_MARK", timeout=30) == "set"
    assert "WORKER_MARK" not in os.environ


def test_every_setting_survives_the_trip_into_the_container():
    settings = parse_settings(
        """
        checks:
          dcgmDiag: {timeout: 1m30s}
          ncclLoopback: {minBusbw: 12.5, minBusbwByModel: {"*L4": 3}, rdma: {minBusbw: 7}, timeout: 1.5}
        dcgm: {addresses: ["unix:///run/dcgm.sock"], errors: {50: {verdict: unhealthy}}}
        """,
        source="values",
    )
    request = CheckRequest(checks=settings.checks, dcgm=settings.dcgm)
    assert CheckRequest.model_validate_json(request.model_dump_json(exclude_defaults=True)) == request


@pytest.mark.parametrize("values", ["{minBusbw: -1}", "{minBusbw: .nan}", "{timeout: 0s}", "{sizeMib: 0}"])
def test_a_setting_that_could_never_work_is_refused_by_name(values):
    with pytest.raises(InputError, match=r"checks\.ncclLoopback\." + values[1:].partition(":")[0]):
        parse_settings(f"checks: {{ncclLoopback: {values}}}", source="values")
