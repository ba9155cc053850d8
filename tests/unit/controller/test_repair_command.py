"""A repair's command, run as its Job runs it, in a chroot of a simulated machine."""

import fcntl
import shutil
import subprocess
import sys

import pytest

from gpugate.config.root import Settings
from gpugate.util.errors import InputError
from monitor.repair.recipe import place_for, run_recipe
from sandbox.hardware.faults import fault
from sandbox.hardware.machine import Machine
from sandbox.shell import wait_for

HARMLESS = ["no-such-program"]
ROOTS = Settings().agent.nvml.driver_roots


def test_nothing_runs_on_a_node_that_has_rebooted_since_the_request(tmp_path):
    boot_id = tmp_path / "proc/sys/kernel/random/boot_id"
    boot_id.parent.mkdir(parents=True)
    boot_id.write_text("second\n")

    assert run_recipe(HARMLESS, tmp_path, boot_id="first", retry_for=0).startswith("Nothing was run")


def test_a_folder_that_is_no_nodes_root_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a node's root"):
        run_recipe(HARMLESS, tmp_path, boot_id="first", retry_for=0)


def test_only_nvidias_programs_run_in_the_driver_container_and_only_if_it_has_them(tmp_path):
    driver = tmp_path / "run/nvidia/driver"
    assert place_for("nvidia-smi", tmp_path, ROOTS).root == tmp_path
    (driver / "usr/bin").mkdir(parents=True)
    for program in ("nvidia-smi", "systemctl"):
        (driver / "usr/bin" / program).touch()

    assert [place_for(program, tmp_path, ROOTS).root for program in ("nvidia-smi", "systemctl")] == [
        driver,
        tmp_path,
    ]


@pytest.fixture
def machine(tmp_path):
    made = Machine.create(tmp_path / "node", gpus=4, ports=0)
    fault("reset-required").inject(made, 1)
    made.set({"gpu.2.persistence": 0})
    return made


def reset(machine, *gpus, retry_for=0, more=()):
    """A user namespace lets any user chroot."""
    ids = [f"--id={','.join(machine.uuids()[gpu] for gpu in gpus)}"] if gpus else []
    options = [f"--host-root={machine.root}", f"--boot-id={machine.boot_id_file.read_text().strip()}"]
    options += [f"--retry-for={retry_for}", *(f"--driver-root={root}" for root in ROOTS), *more]
    command = ["unshare", "--map-root-user", sys.executable, "-m", "cli", "run-recipe", *options]
    return subprocess.Popen([*command, "--", "nvidia-smi", "--gpu-reset", *ids])


def not_persistent(state):
    return [gpu for gpu in range(4) if f"gpu.{gpu}.persistence=0" in state.read_text()]


@pytest.mark.parametrize("gpus", [(1,), (1, 2), ()])
@pytest.mark.parametrize("layout", ["run/nvidia/driver/usr", "home/kubernetes/bin/nvidia", "usr"])
def test_a_reset_finds_the_driver_and_leaves_persistence_mode_as_it_was(machine, layout, gpus):
    command = machine.driver_root / "usr"
    if machine.root / layout != command:
        shutil.copytree(command, machine.root / layout, dirs_exist_ok=True)
        shutil.rmtree(machine.programs)
    state = machine.root / layout / "lib64/machine.state"

    assert reset(machine, *gpus).wait() == 0

    assert "recovery_action=1" not in state.read_text()
    assert not_persistent(state) == [2]


@pytest.mark.parametrize("stopped", [False, True], ids=["fails", "runs-out-of-time"])
def test_persistence_mode_comes_back_when_the_reset_does_not_work(machine, stopped):
    state = machine.libraries / "machine.state"
    with (machine.libraries / "libnvidia-ml.so.1").open() as library:
        fcntl.flock(library, fcntl.LOCK_SH)
        job = reset(machine, 1, retry_for=60 if stopped else 0)
        if stopped:
            wait_for("persistence mode to be off", lambda: not_persistent(state) == [1, 2])
            job.terminate()

        assert job.wait() != 0

    assert not_persistent(state) == [2]


@pytest.mark.parametrize("trouble", ["none", "hang", "flood"])
def test_the_evidence_is_captured_first_and_never_keeps_the_reset_from_running(machine, trouble):
    machine.set({f"bug_report.{trouble}": 1})
    machine.log("NVRM: Xid (PCI:0000:18:00): 48, DBE", "audit: a tenant's business")
    folder = machine.root / "var/lib/gpugate/evidence"
    for number in range(7):
        (folder / f"2020{number}").mkdir(parents=True)

    assert reset(machine, 1, more=["--evidence=step", "--evidence-timeout=2"]).wait() == 0

    [capture] = folder.glob("*-step")
    report = capture / "nvidia-bug-report.log"
    assert "recovery_action=1" in report.read_text()
    assert "gpu.1.recovery_action" not in machine.state()
    assert (report.stat().st_size <= 32 << 20, len(list(folder.iterdir()))) == (True, 5)
    assert (capture / "kernel.log").read_text().splitlines()[-1].endswith("48, DBE")
    assert machine.uuids()[0] in (capture / "nvidia-smi.txt").read_text()


def test_a_disk_that_takes_no_evidence_keeps_no_reset_from_running(machine):
    (machine.root / "var").touch()
    assert reset(machine, 1, more=["--evidence=step"]).wait() == 0
