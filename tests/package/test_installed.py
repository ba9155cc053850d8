"""gpugate as a user gets it: installed outside the checkout, and run from another folder."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from sandbox.paths import PROJECT
from sandbox.shell import run

# The checkout must not be found, and a module is compiled only when it is first used.
UNWANTED_VARIABLES = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    # Through the source archive, which, like a git URL, holds only what is not ignored.
    run(sys.executable, "-m", "build", f"--outdir={folder}", PROJECT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def gpugate(tmp_path_factory, wheel):
    return install(tmp_path_factory.mktemp("installed"), wheel, PROJECT / "constraints.txt")


def install(home, wheel, constraints):
    """Installs the wheel into a new environment, and returns a function that runs its `gpugate`."""
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
    pip = (sys.executable, "-m", "pip", f"--python={home / 'venv/bin/python'}")
    run(*pip, "install", "--no-compile", f"--constraint={constraints}", wheel, timeout=600)

    def call(*arguments):
        env = {key: value for key, value in os.environ.items() if key not in UNWANTED_VARIABLES}
        command = [home / "venv/bin/gpugate", *arguments]
        done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, timeout=280)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return call


def test_every_command_loads(gpugate):
    # Listing a group imports each of its commands.
    assert {"agent", "controller", "demo", "inject", "preflight", "webhook"} <= set(gpugate("--help").split())
    assert {"dcgm", "nccl"} <= set(gpugate("explain", "--help").split())
    assert "overheat" in gpugate("sandbox", "faults")


def test_the_demo_runs_on_the_control_plane_and_says_what_it_left_out(gpugate):
    told = gpugate("demo", "--tier=control-plane", "--scene=preflight")

    assert "The scene passed" in told
    assert "preflight: running the checks and the workload" in told


def test_a_sandbox_stays_up_takes_a_fault_and_goes_down(gpugate):
    told = gpugate("sandbox", "up", "--tier=control-plane")
    try:
        gpugate("sandbox", "inject", "overheat", "a100", "--index=2")
        kubectl = ("sandbox", "tool", "kubectl")
        met = gpugate(*kubectl, "wait", "node/a100", "--for=condition=GpuThermalFault", "--timeout=60s")
    finally:
        ended = gpugate("sandbox", "down")

    assert "export KUBECONFIG=" in told
    assert "condition met" in met
    assert "is down" in ended
    assert "No sandbox" in gpugate("sandbox", "down")


@pytest.mark.slow
def test_all_three_services_work_with_the_oldest_dependencies_that_are_allowed(tmp_path, wheel):
    wanted = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = [re.fullmatch(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)(?:,.*)?", line).groups() for line in wanted]
    (tmp_path / "floors.txt").write_text("".join(f"{name}=={version}\n" for name, version in floors))

    gpugate = install(tmp_path, wheel, tmp_path / "floors.txt")

    assert "doctor" in gpugate("--help")
    for scene in ("preflight", "fleet-fault"):
        assert "The scene passed" in gpugate("demo", "--tier=control-plane", f"--scene={scene}")
