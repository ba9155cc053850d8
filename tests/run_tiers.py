"""Runs the tiers of `make test` and `make test-all`, and says how long each took.

The tiers with a cluster mostly wait, so several lanes run side by side. The tiers of one lane run one after
another. A tier that fails stops no other tier, and the run fails at its end.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from sandbox.paths import PROJECT, SANDBOX_VARIABLE
from sandbox.programs import COMPILER, FULL_TIER, install_debian

LOGS = PROJECT / "build/tests"
PROGRESS_INTERVAL = 120
OLDEST_KUBERNETES = {"GPUGATE_KUBERNETES": "1.32.3"}  # the oldest that the chart accepts
SHARED_VARIABLES = {
    "PYTHONDONTWRITEBYTECODE": "",  # the tests start hundreds of interpreters, which need bytecode
    "GOGC": "300",  # Kubernetes' programs spend less time on collecting garbage
}


@dataclass(frozen=True)
class Tier:
    name: str
    command: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    seconds: float

    def __str__(self):
        return f"{self.name:<13}{'passed' if self.passed else 'FAILED'} in {minutes(self.seconds)}"


def minutes(seconds):
    return "{:2} min {:02} s".format(*divmod(round(seconds), 60))


def pytest_tier(name, folder, markers="", *options, **variables):
    """Returns a tier with a sandbox of its own name, so that it waits for no other tier's cluster."""
    command = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"tests/{folder}", "-m", markers)
    return Tier(name, (*command, *options), {SANDBOX_VARIABLE: name, **variables})


def in_background(tier):
    """Returns a tier that leaves the processor to the tiers with a cluster, which have deadlines."""
    return Tier(tier.name, ("nice", "-n", "5", *tier.command), tier.variables)


LINT = Tier("lint", ("make", "--no-print-directory", "--old-file=.venv/.ready", "lint"))
OLDEST = [
    pytest_tier("oldest", "integration", "not dra", **OLDEST_KUBERNETES),
    pytest_tier("oldest-dra", "integration", "dra", GPUGATE_BETA_DRA="1", **OLDEST_KUBERNETES),
]
LANES = {
    "test": [
        [pytest_tier("e2e", "e2e", "essential")],
        [pytest_tier("integration", "integration", "not slow")],
        # The unit tests are in two lanes, so that both cores have work once the clusters have ended.
        [in_background(pytest_tier("unit", "unit", "not slow", "--ignore=tests/unit/controller"))],
        [
            in_background(LINT),
            in_background(pytest_tier("package", "package", "not slow")),
            in_background(pytest_tier("controller", "unit/controller", "not slow")),
        ],
    ],
    # The end-to-end tests take about as long as all the others together, so more lanes would gain nothing.
    "test-all": [
        [pytest_tier("e2e", "e2e")],
        [
            in_background(LINT),
            in_background(pytest_tier("unit", "unit")),
            pytest_tier("integration", "integration"),
            pytest_tier("package", "package"),
            *OLDEST,
        ],
    ],
    "oldest": [OLDEST],
}


def run_tier(tier, logs):
    """Runs a tier, and prints its output in one piece when it has ended."""
    log_file, started = logs / f"{tier.name}.log", time.monotonic()
    print(f"Starting {tier.name}; its output goes to {log_file}\n", end="", flush=True)
    with log_file.open("w") as log:
        status = subprocess.call(
            tier.command,
            cwd=PROJECT,
            env=os.environ | SHARED_VARIABLES | tier.variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    result = Result(tier.name, status == 0, time.monotonic() - started)
    print(f"\n##### {result}\n{log_file.read_text(errors='replace')}", flush=True)
    return result


def run_lanes(lanes, logs):
    """Runs every tier, prints a line for each at the end, and returns whether all have passed."""
    started, results, interrupted = time.monotonic(), [], False

    def run_lane(tiers):
        for tier in tiers:
            if not interrupted:
                results.append(run_tier(tier, logs))

    with ThreadPoolExecutor(len(lanes)) as pool:
        running = [pool.submit(run_lane, tiers) for tiers in lanes]
        try:
            while wait(running, PROGRESS_INTERVAL).not_done:
                ended = {result.name for result in results}
                left = ", ".join(tier.name for tiers in lanes for tier in tiers if tier.name not in ended)
                print(f"After {minutes(time.monotonic() - started)}, not finished yet: {left}", flush=True)
        except KeyboardInterrupt:  # the terminal has interrupted the running tiers too
            interrupted = True
    for lane in running:
        lane.result()  # raises the error of a tier that could not be started
    passed = not interrupted and all(result.passed for result in results)
    print(*results, Result("all", passed, time.monotonic() - started), sep="\n")
    return passed


if __name__ == "__main__":
    install_debian(COMPILER | FULL_TIER if sys.argv[1] != "oldest" else COMPILER)  # apt serves one at a time
    LOGS.mkdir(parents=True, exist_ok=True)
    sys.exit(0 if run_lanes(LANES[sys.argv[1]], LOGS) else 1)
