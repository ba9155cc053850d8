"""How many injected defects a quick run of `compute`'s kernels catches, on the stand-in driver."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpugate.api.findings import Part, Verdict, overall
from gpugate.hardware.compute.judge import judge_pass
from gpugate.hardware.compute.launcher import run_pass
from gpugate.hardware.compute.problems import FORMATS, REPEATS, Format
from preflight.worker import Worker
from sandbox.hardware.machine import Machine, Value

FLIPS_A_FORMAT = 50
_WARPS, _PASSES = 4, 2


def _defects(form: Format, choose: random.Random) -> Iterator[tuple[str, dict[str, Value]]]:
    """Yields the defects to inject. Each is in one adder of one SM, and in one format."""
    width = 64 if form.sum == "float64" else 32
    for bit in range(width):
        for value in (0, 1):
            yield "stuck_bits", {"bad_bit": bit, "stuck_at": value, "bad_element": choose.randrange(256)}
    operations = _PASSES * _WARPS * 4 * REPEATS * (8 * 16 if form.name == "FP32" else 1)
    for _ in range(FLIPS_A_FORMAT):
        where = {"flip_in": choose.randrange(operations), "bad_element": choose.randrange(256)}
        yield "flips", {"bad_bit": choose.randrange(width), "stuck_at": -1, **where}


def _is_caught(uuid: str, seed: int) -> bool:
    seeds = range(seed, seed + _PASSES)
    found = (finding for at in seeds for finding in judge_pass([Part()], run_pass((uuid,), at, False), at))
    return overall(found) is Verdict.UNHEALTHY


def _count(machine: Machine) -> dict[str, float]:
    choose, counts = random.Random(1), dict[str, float]()
    for form in FORMATS:
        for kind, defect in _defects(form, choose):
            machine.set(
                {f"gpu.{key}": value for key, value in (defect | {"bad_format": form.name.lower()}).items()}
            )
            with Worker() as worker:
                caught = worker.call(_is_caught, machine.uuids()[0], choose.getrandbits(31), timeout=60)
            counts[f"{kind}_injected"] = counts.get(f"{kind}_injected", 0) + 1
            counts[f"{kind}_caught"] = counts.get(f"{kind}_caught", 0) + caught
    return counts


def measure() -> dict[str, float]:
    """Counts the caught defects in a new process, because the driver is found through the environment."""
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine.create(Path(folder, "node"), gpus=1)
        machine.set({"gpu.sms": 2, "gpu.bad_sm": 1})
        command, env = (
            [sys.executable, "-m", __spec__.name, str(machine.root)],
            os.environ | machine.environment(),
        )
        return dict(json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout))


if __name__ == "__main__":
    print(json.dumps(_count(Machine(Path(sys.argv[1]))) if sys.argv[1:] else measure(), indent=2))
