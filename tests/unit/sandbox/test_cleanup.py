import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.shell import wait_for

OWNER = """
import sys
from sandbox.processes import Processes
from sandbox.paths import run_dir
processes = Processes()
print(processes.spawn("sleeper", ["sleep", "120"]).pid, len(list(run_dir().iterdir())), flush=True)
sys.stdin.read()
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_owner_and_nothing_old_greets_it(tmp_path, end):
    (tmp_path / "run/left-by-a-crash").mkdir(parents=True)
    with subprocess.Popen(
        [sys.executable, "-c", OWNER],
        env={**os.environ, "GPUGATE_CACHE": str(tmp_path), "GPUGATE_SANDBOX": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as owner:
        pid, leftovers = map(int, owner.stdout.readline().split())
        assert leftovers == 0
        assert is_alive(pid)
        owner.send_signal(end)

    assert wait_for("the clean-up", lambda: not is_alive(pid) and not (tmp_path / "run").exists(), 20)
