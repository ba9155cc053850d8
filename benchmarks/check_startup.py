"""What each check spends outside the hardware's own work, on eight simulated H100s.

The all-reduce is the smallest possible. Nothing is taken off: the stand-ins' own time is included.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.checking.channel import REQUEST_VARIABLE
from sandbox.hardware.hostengine.server import Hostengine
from sandbox.hardware.machine import Machine

ROUNDS = 9


def _seconds(command: list[str], env: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine.create(Path(folder, "node"))
        with Hostengine(machine, ("127.0.0.1", 0)) as engine:
            threading.Thread(target=engine.serve_forever, daemon=True).start()
            request = {
                "gpus": 8,
                "dcgm": {"addresses": [f"127.0.0.1:{engine.server_address[1]}"]},
                # A check that did not really run must fail the benchmark, not flatter it.
                "checks": {"onInconclusive": "block", "ncclLoopback": {"sizeMib": 1}},
            }
            env = {**os.environ, **machine.environment(), REQUEST_VARIABLE: json.dumps(request)}
            # An installed gpugate has its bytecode compiled; a checkout may not.
            # The `dcgmi` stand-in is a script, and a version manager's `python3` is slow to start.
            env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
            env |= {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
            preflight = [sys.executable, "-m", "cli", "preflight", f"--result-file={folder}/result"]
            commands = {
                "python": [sys.executable, "-c", "pass"],
                **{check: [*preflight, check] for check in DEFAULT_CHECKS},
            }
            rounds = [{name: _seconds(line, env) for name, line in commands.items()} for _ in range(ROUNDS)]
            engine.shutdown()
    median = {name: statistics.median(times[name] for times in rounds) for name in commands}
    figures = {"bare_python_s": round(median["python"], 3)}
    for check in DEFAULT_CHECKS:
        figures[f"{check.replace('-', '_')}_s"] = round(median[check], 3)
        figures[f"{check.replace('-', '_')}_over_bare_python"] = round(median[check] / median["python"], 1)
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
