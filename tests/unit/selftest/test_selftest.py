"""`gpugate selftest` on a simulated machine, and the replay of what it saves."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from cli.selftest.capture import masked
from cli.selftest.confined import compared
from cli.selftest.results import Step
from gpugate.api.findings import overall
from gpugate.hardware.nvml.judges import judge_devices, judge_memory
from sandbox.hardware.faults import fault
from sandbox.hardware.hostengine.server import Hostengine
from sandbox.hardware.machine import Machine
from tests.unit.checks.container import COMPILE_ONCE
from tests.unit.selftest.environments import install_nccl
from tests.unit.selftest.replay import replay_nvml, replay_others

# A confined check starts a Python of its own, and the three of them take half of a run's time. Without
# CAP_SYS_ADMIN the selftest leaves them out, so the tests that are not about them run under this wrapper.
UNCONFINED = ("setpriv", "--bounding-set=-sys_admin")


@pytest.fixture
def machine(tmp_path):
    return Machine.create(tmp_path / "node", gpus=4, ports=4)


@contextmanager
def hostengine_of(machine):
    with Hostengine(machine, ("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def engine(machine):
    with hostengine_of(machine) as server:
        yield server


@pytest.fixture(scope="module")
def full_run(tmp_path_factory):
    """One run of every step on a healthy machine, with a user's own NCCL, which saves its readings."""
    folder = tmp_path_factory.mktemp("full-run")
    machine = Machine.create(folder / "node", gpus=4, ports=4)
    environment, saved = folder / "home/acme user/acme-project/.venv", folder / "saved"
    install_nccl(machine, environment, "2.27.3+cuda12.9")
    with hostengine_of(machine) as engine:
        before = files_of(machine.root)
        done = selftest(machine, "--nccl", environment, "--save", saved, "-o", "json", engine=engine)
    return SimpleNamespace(machine=machine, engine=engine, files_before=before, done=done, saved=saved)


def selftest(machine, *options, engine=None, wrapper=(), **values):
    addresses = [f"127.0.0.1:{engine.server_address[1]}"] if engine else []
    path = f"{machine.programs}:/usr/bin:{os.environ['PATH']}"
    return subprocess.run(
        [
            *wrapper,
            sys.executable,
            "-m",
            "cli",
            "selftest",
            f"--host-root={machine.root}",
            "--values=-",
            *map(str, options),
        ],
        input=json.dumps({"dcgm": {"addresses": addresses}, **values}),
        # The stand-in for dcgmi is a Python script, and a confined check cannot reach a Python in a home.
        env={**os.environ, **COMPILE_ONCE, **machine.environment(), "PATH": path},
        capture_output=True,
        text=True,
    )


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_runs_all_that_can_run_and_changes_nothing(full_run):
    done = full_run.done

    steps = json.loads(done.stdout)["steps"]
    assert done.returncode == 0, [step["findings"] for step in steps if step.get("verdict") != "healthy"]
    assert {step["name"]: step.get("verdict") for step in steps if step["kind"] == "reader"} == {
        **dict.fromkeys(("nvml", "rdma", "kernel-log"), "healthy"),
        "dcgm-health": None,
    }
    assert [step["verdict"] for step in steps if step["kind"] in ("check", "confined")] == ["healthy"] * 8
    assert all(step["saw"] and step["seconds"] > 0 and step["peakMib"] > 0 for step in steps)
    assert (files_of(full_run.machine.root), full_run.engine.watched_boot) == (full_run.files_before, "")


def test_it_times_each_part_of_a_check_and_gives_the_limits(machine):
    machine.set({"nccl.seconds": 1})

    done = selftest(machine, wrapper=UNCONFINED)

    plain = done.stdout.partition("check    nccl-loopback")[2].partition("check    compute")[0]
    began, first_ended = map(float, re.findall(r"at ([\d.]+) s: ", plain)[:2])
    assert re.match(r" +healthy +[\d.]+ s of 55 s +\d+ MiB", plain)
    assert first_ended - began > 0.98  # NCCL's set-up is in it
    assert re.search(r"bus bandwidth [\d.]+ GB/s; the minimum is \d+", plain)


def test_a_single_gpu_is_not_given_a_bandwidth_of_zero(tmp_path):
    done = selftest(Machine.create(tmp_path / "node", gpus=1, ports=0), wrapper=UNCONFINED)

    assert "on 1 GPU ended\n" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("state", "words"),
    [({"cuda.init_error": 999}, "CUDA_ERROR_UNKNOWN"), ({"nccl.nvlink_share": 0.5}, "below the minimum")],
)
def test_an_inferred_failure_is_inconclusive_and_is_repeated_beside_the_verdict(machine, state, words):
    machine.set(state)

    done = selftest(machine, wrapper=UNCONFINED)

    ending = done.stdout.partition("Did not pass: nccl-loopback\n")[2].splitlines()
    assert (done.returncode, words in "".join(ending[:2])) == (87, True), done.stdout
    assert ending[-1].startswith("Verdict: inconclusive")


def test_a_collapse_of_the_bandwidth_is_a_fault_with_no_baseline(machine):
    fault("nvlink-slow").inject(machine, 0)

    assert selftest(machine, wrapper=UNCONFINED).returncode == 86


def test_a_check_that_fails_only_in_the_runners_confinement_is_shown(machine):
    (machine.libraries / "libcuda.so.1").chmod(0o700)  # only root can load it

    done = selftest(machine, "-o", "json")

    steps = {(step["kind"], step["name"]): step for step in json.loads(done.stdout)["steps"]}
    assert (done.returncode, steps["check", "compute"]["verdict"]) == (87, "healthy")
    assert [steps["confined", name]["findings"][-1]["code"] for name in ("nvml", "compute")] == [
        "ConfinementAgrees",
        "ConfinementDiffers",
    ]


@pytest.mark.parametrize(("busbw", "verdict"), [(380, "healthy"), (150, "inconclusive")])
def test_a_confined_all_reduce_that_is_far_slower_differs(busbw, verdict):
    plain = Step(kind="check", name="nccl-loopback", verdict="healthy", busbw=400)

    assert compared(plain, plain.model_copy(update={"kind": "confined", "busbw": busbw})).verdict == verdict


@pytest.mark.parametrize(
    ("wrapper", "told"),
    [
        (("unshare", "--map-user=1000"), "with sudo"),
        (("unshare", "--map-root-user"), "privileged container"),
        (UNCONFINED, "privileged container"),
    ],
)
def test_without_the_right_to_confine_it_says_so_and_tests_the_rest(machine, wrapper, told):
    done = selftest(machine, wrapper=wrapper)

    assert (done.returncode, told in done.stdout, "confined checks)" in done.stdout) == (0, True, True)


def test_with_no_usable_nccl_it_says_so_and_runs_the_other_checks(machine, tmp_path):
    install_nccl(machine, tmp_path / "venv", "2.28.9+cuda13.0")

    done = selftest(machine, "--nccl", tmp_path / "venv")

    assert (done.returncode, "needs a driver for CUDA 13" in done.stdout) == (87, True)
    assert re.search(r"(?s)check +nccl-loopback +inconclusive.*\ncheck +compute +healthy", done.stdout)
    assert not re.search(r"confined +nccl-loopback", done.stdout)


def test_a_gpu_that_a_job_is_using_is_not_loaded(machine):
    machine.set({"gpu.1.processes": 1})

    done = selftest(machine, wrapper=UNCONFINED)

    assert (done.returncode, "not to load a neighbour" in done.stdout) == (0, True)


def test_what_it_saves_replays_to_the_same_faults_and_names_no_part(machine, engine, tmp_path, monkeypatch):
    engine.watched_boot = machine.boot_id_file.read_text()
    for name in ("xid-119", "remap-failed", "dcgm-remap-failed", "port-init", "nvlink-slow"):
        fault(name).inject(machine, 1)
    folder = tmp_path / "saved"

    assert selftest(machine, "--save", folder, engine=engine, wrapper=UNCONFINED).returncode == 86

    snapshot = replay_nvml(folder, monkeypatch)
    found = [*judge_devices(snapshot), *(finding for gpu in snapshot.gpus for finding in judge_memory(gpu))]
    assert [finding.code for finding in found if finding.verdict == "unhealthy"] == ["RowRemapFailed"]
    assert [(gpu.name, len(gpu.links)) for gpu in snapshot.gpus] == [("NVIDIA H100 80GB HBM3", 18)] * 4
    assert {
        name: overall(findings) for name, findings in replay_others(folder, snapshot.gpus).items()
    } == dict.fromkeys(
        ("kernel-log.txt", "dcgmi-health.txt", "dcgmi-diag.txt", "nccl.jsonl", "infiniband"), "unhealthy"
    )
    secrets = [value for key, value in machine.state().items() if key.endswith((".serial", ".uuid"))]
    saved = b"".join(files_of(folder).values()).decode()
    assert (len(secrets), [secret for secret in secrets if secret in saved]) == (8, [])


def test_what_it_saves_has_only_the_drivers_lines_and_no_process(machine, tmp_path):
    machine.set({"gpu.1.processes": 1})
    machine.log(
        "NVRM: Xid (PCI:0000:18:00): 31, pid=48213, name=acme-llm, Ch 00000008, MMU Fault",
        "aerospike-acme[48213]: segfault at 0 ip 00007f",
        "audit: type=1400 path=/data/acme/nvidia-cache token=abc123",
        "watchdog: BUG: soft lockup - CPU#3 stuck for 300s! [acme-llm:48213]",
        "RIP: 0010:_nv012345rm+0x10/0x20 [nvidia]",
        "Memory failure: 0x3a41c77: Sending SIGBUS to acme-llm:48213 due to hardware memory corruption",
        "acme-db invoked oom-killer: gfp_mask=0xcc0",
    )
    machine.log("NVRM: written by acme", facility=1)
    rule = {"name": "Oom", "pattern": "oom-killer", "condition": "GpuDeviceFault", "remedy": "wait"}

    selftest(machine, "--save", tmp_path / "saved", agent={"kernelLog": {"rules": [rule]}})

    saved = {path.name: data.decode() for path, data in files_of(tmp_path / "saved").items()}
    assert [name for name, text in saved.items() if re.search(r"acme|\b48213\b", text)] == []
    assert [line.partition(";")[2] for line in saved["kernel-log.txt"].splitlines()] == [
        "NVRM: Xid (PCI:0000:18:00): 31, pid=0, name=[removed], Ch 00000008, MMU Fault"
    ]
    assert ("MMU Fault" in saved["selftest.json"], '"Oom"' in saved["selftest.json"]) == (True, True)
    assert "stuck for 300s! [[removed]:0] ... RIP: 0010:_nv012345rm" in saved["selftest.json"]
    assert "Memory failure: 0x3a41c77: Sending SIGBUS to [removed]:0" in saved["selftest.json"]
    assert set(re.findall(r'"pid": (\d+)', saved["nvml.jsonl"])) == {"0"}


def test_what_it_saves_does_not_name_the_folder_of_a_users_nccl(full_run):
    saved = {path.name: data.decode() for path, data in files_of(full_run.saved).items()}

    assert "acme-project" in full_run.done.stdout
    assert [name for name, text in saved.items() if "acme" in text] == []
    assert "NCCL 2.27.3 for CUDA 12.9 at [removed]/libnccl.so.2" in saved["selftest.json"]


def test_masks_fit_together_across_files_and_leave_versions_alone():
    files = {
        "a": "Serial Number: 1650123456789 on 10.1.2.3",
        "b": "gpu-7:1:1 [0] 1650123456789 driver 580.65.06",
    }

    assert masked(files, ["N/A"], "gpu-7.example") == {
        "a": "Serial Number: 0000000000001 on 192.0.2.1",
        "b": "node:1:1 [0] 0000000000001 driver 580.65.06",
    }


def test_a_folder_that_holds_something_is_refused_before_the_test(machine):
    done = selftest(machine, "--save", machine.root)

    assert (done.returncode, done.stdout, "not empty" in done.stderr) == (2, "", True)


def test_with_no_gpu_it_says_so(machine):
    fault("driver-unloaded").inject(machine, 0)

    done = selftest(machine)

    assert (done.returncode, "no GPU was found" in done.stdout) == (87, True)
