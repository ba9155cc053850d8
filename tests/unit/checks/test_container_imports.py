"""Every GPU pod waits for what its checks' containers import."""

import json
import os
import socket
import subprocess
import sys

from gpugate.checking import channel
from sandbox.shell import wait_for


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
    assert "preflight.waiter" in imported
    assert not imported & {"click", "pydantic", "webencodings"}
