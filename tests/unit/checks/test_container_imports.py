"""Every GPU pod waits for what its checks' containers import."""

import json
import os
import socket
import subprocess
import sys

import pytest

from gpugate.api.result import CheckResult
from gpugate.checking import channel
from sandbox.shell import wait_for
from tests.unit.checks.container import COMPILE_ONCE


def test_a_container_that_the_runner_answers_imports_no_library(tmp_path):
    variables = {channel.FOLDER_VARIABLE: str(tmp_path), channel.RUNNER_VARIABLE: channel.RUNS_IT}
    command = [sys.executable, "-X", "importtime", "-m", "cli", "preflight", "nvml"]
    with (
        subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True) as container,
        socket.socket(socket.AF_UNIX) as runner,
    ):
        wait_for("its socket", lambda: runner.connect_ex(str(tmp_path / channel.SOCKET)) == 0)
        runner.sendall(channel.line(status=86, result=json.dumps({"code": "GpuLost"}), account=[]))
        imported = {line.rpartition("|")[2].strip() for line in container.stderr}

    assert container.returncode == 86
    assert "preflight.runner_client" in imported
    assert not imported & {"click", "pydantic", "webencodings"}


@pytest.mark.parametrize("check", ["nvml", "dcgm-diag", "nccl-loopback", "compute"])
def test_a_check_also_passes_in_a_new_interpreter(machine, engine, tmp_path, check):
    """The other tests fork from a process that has imported every check, which could hide a lazy import."""
    request = {"gpus": 2, "dcgm": {"addresses": [engine.address]}, "checks": {"ncclLoopback": {"sizeMib": 8}}}
    env = os.environ | COMPILE_ONCE | machine.environment([0, 1])
    env[channel.REQUEST_VARIABLE] = json.dumps(request)
    result_file = tmp_path / "result"

    subprocess.run([sys.executable, "-m", "cli", "preflight", check, "--result-file", result_file], env=env)

    assert CheckResult.decode(result_file.read_text()).verdict == "healthy"
