"""gpugate as a user gets it: installed outside the checkout, and run from another folder."""

import os
import subprocess
import sys

import pytest

from sandbox.paths import PROJECT
from sandbox.shell import run


@pytest.fixture(scope="module")
def gpugate(tmp_path_factory):
    home = tmp_path_factory.mktemp("installed")
    # Through the source archive, which, like a git URL, holds only what is not ignored.
    run(sys.executable, "-m", "build", f"--outdir={home}", PROJECT)
    run(sys.executable, "-m", "venv", home / "venv")
    constraints = f"--constraint={PROJECT / 'constraints.txt'}"
    run(home / "venv/bin/pip", "install", "--no-compile", constraints, *home.glob("*.whl"), timeout=600)

    def call(*arguments):
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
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

    assert "happened as told" in told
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
