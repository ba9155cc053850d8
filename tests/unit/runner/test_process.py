"""Whole checks over the stand-ins, in the runner's confined child."""

import logging
import os
import re
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gpugate.api import names
from gpugate.checking.request import CheckRequest
from monitor.runner import cgroups
from monitor.runner.device_files import gpu_files
from monitor.runner.readiness import ConfinementProbe
from monitor.runner.topology import find_topology_file
from sandbox.hardware.machine import Machine
from sandbox.shell import wait_for
from tests.unit.runner.confined import cgroup_of, children_of, job_for, links_of, result_of, start

NULL = Path("/dev/null").stat().st_rdev
RUNNER = """
import sys
from pathlib import Path
from sandbox.hardware.machine import Machine
from tests.unit.runner.confined import result_of
result_of(Machine(Path(sys.argv[1])), "nccl-loopback")
"""


@pytest.fixture
def machine(tmp_path):
    return Machine.create(tmp_path / "node")


def unload(machine, module):
    devices = machine.root / "proc/devices"
    devices.write_text(re.sub(rf"(?m)^.* {module}\n", "", devices.read_text()))


def hanging_worker(runner):
    """The process below the runner's child that has loaded CUDA."""
    workers = (worker for child in children_of(runner) for worker in children_of(child.name))
    try:
        return next((worker for worker in workers if "libcuda" in (worker / "maps").read_text()), None)
    except OSError:  # an earlier worker has just ended
        return None


@pytest.mark.parametrize("check", [names.NVML, names.NCCL_LOOPBACK])
def test_a_check_passes_on_a_bare_machine(machine, check):
    for name in ("nvidiactl", "nvidia-uvm", *job_for(machine).files):
        os.mknod(machine.root / "dev" / name, stat.S_IFCHR | 0o600, NULL)

    assert result_of(machine, check, host_root=Path("/")).verdict == "healthy"


@pytest.mark.parametrize(
    ("module", "check", "missing"),
    [
        ("nvidia", names.NVML, "/dev/nvidiactl, /dev/nvidia1, /dev/nvidia2"),
        ("nvidia-uvm", names.NCCL_LOOPBACK, "/dev/nvidia-uvm"),
        ("nvidia-uvm", names.COMPUTE, "/dev/nvidia-uvm"),
    ],
)
def test_a_missing_device_file_is_the_runners_failure_and_not_the_gpus(machine, module, check, missing):
    unload(machine, module)

    result = result_of(machine, check)

    assert (result.verdict, result.code) == ("inconclusive", "RunnerFailed")
    assert missing in result.message


def test_nvml_needs_no_uvm(machine):
    unload(machine, "nvidia-uvm")

    assert result_of(machine, names.NVML).verdict == "healthy"


@pytest.mark.parametrize("module", ["nvidia", "nvidia-frontend"])
def test_files_that_no_program_has_created_yet_get_the_numbers_of_the_loaded_modules(tmp_path, module):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/devices").write_text(f"Character devices:\n195 {module}\n234 nvidia-uvm\n")
    os.mknod(tmp_path / "nvidia3", stat.S_IFCHR | 0o600, NULL)

    found = gpu_files(tmp_path, [tmp_path], ["nvidia3", "nvidia4", "infiniband/uverbs0"], needs_cuda=True)

    assert {name: (os.major(file.number), os.minor(file.number)) for name, file in found.items()} == {
        "nvidiactl": (195, 255),
        "nvidia3": (1, 3),
        "nvidia4": (195, 4),
        "nvidia-uvm": (234, 0),
        "nvidia-uvm-tools": (234, 1),
    }


def test_the_kernel_ends_a_check_at_its_memory_limit_and_its_cgroup_is_removed(machine):
    machine.set({"nccl.hang": "init"})
    seen = []

    def leak_once_it_runs():
        if not seen and (worker := hanging_worker(os.getpid())):
            seen.append(cgroup_of(worker, "memory"))
            machine.set({"nccl.hang": None, "nccl.leak_mib": 1200})

    result = result_of(machine, names.NCCL_LOOPBACK, leak_once_it_runs)

    assert (result.verdict, result.code) == ("inconclusive", "OutOfMemory")
    assert seen[0].name.startswith("gpugate-check-")
    wait_for("its cgroup to go", lambda: not seen[0].exists(), 30)


def test_without_cgroups_a_check_is_still_ended_near_its_limit(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    machine.set({"nccl.leak_mib": 1200})

    assert result_of(machine, names.NCCL_LOOPBACK).code == "OutOfMemory"


def test_a_check_ends_when_its_runner_is_killed_and_the_next_check_removes_its_cgroup(machine):
    machine.set({"nccl.hang": "init"})
    with subprocess.Popen([sys.executable, "-c", RUNNER, machine.root]) as runner:
        worker = wait_for("the check", lambda: hanging_worker(runner.pid))
        cgroup, [child] = cgroup_of(worker, "memory"), children_of(runner.pid)
        runner.kill()

    wait_for("the check to end", lambda: not (worker.exists() or child.exists()), 20)
    result_of(machine, names.NVML)
    assert not cgroup.exists()


def test_the_images_fabric_variables_reach_a_check_and_its_other_variables_do_not(machine, monkeypatch):
    for name in (
        "FI_PROVIDER",
        "OFI_NCCL_PROTOCOL",
        "NCCL_IB_TC",
        "AWS_SECRET_ACCESS_KEY",
        "MALLOC_ARENA_MAX",
    ):
        monkeypatch.setenv(name, "image")
    earlier = set(children_of(os.getpid()))

    with closing(start(machine, names.NCCL_LOOPBACK, NCCL_IB_TC="values")):
        [child] = set(children_of(os.getpid())) - earlier
        given = wait_for("its variables", (child / "environ").read_text).split("\0")

    assert {entry for entry in given if entry.endswith(("=image", "=values"))} == {
        "FI_PROVIDER=image",
        "OFI_NCCL_PROTOCOL=image",
        "NCCL_IB_TC=values",
    }


def test_the_nodes_topology_file_gives_a_virtual_machine_its_gpudirect(machine):
    machine.set({"nccl.rdma": "flat-pci"})
    (topology := machine.root / "topo.xml").write_text('<system version="1"/>')
    topology.chmod(0o600)

    def rdma_speed(**changes):
        result = result_of(machine, names.NCCL_LOOPBACK, request=CheckRequest(gpus=2, rdma=True), **changes)
        return float(re.search(r"over RDMA, bus bandwidth (\S+)", result.message)[1])

    assert rdma_speed(topology_file=topology) > 3 * rdma_speed()


@pytest.mark.parametrize(
    ("stated", "configuration", "expected"),
    [
        ("", "", "run/nvidia-topologyd/virtualTopology.xml"),
        ("", "NCCL_IB_TC=1\nNCCL_TOPO_FILE=/opt/ndv5/topo.xml\n", "opt/ndv5-topo.xml"),
        ("", "\ufeffNCCL_TOPO_FILE=/opt/ndv5/topo.xml\r\n", "opt/ndv5-topo.xml"),
        ("", "# NCCL_TOPO_FILE=/opt/ndv5/topo.xml\n", "run/nvidia-topologyd/virtualTopology.xml"),
        ("/opt/site.xml", "NCCL_TOPO_FILE=/opt/ndv5/topo.xml\n", "opt/site.xml"),
        ("/opt/elsewhere.xml", "NCCL_TOPO_FILE=/opt/ndv5/topo.xml\n", "opt/ndv5-topo.xml"),
    ],
)
def test_the_topology_file_is_the_stated_one_or_else_the_nodes_own(tmp_path, stated, configuration, expected):
    for folder in ("etc", "opt/ndv5", "run/nvidia-topologyd", "var"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("opt/site.xml", "opt/ndv5-topo.xml", "run/nvidia-topologyd/virtualTopology.xml"):
        (tmp_path / name).touch()
    (tmp_path / "opt/ndv5/topo.xml").symlink_to("/opt/ndv5-topo.xml")
    (tmp_path / "var/run").symlink_to("/run")
    (tmp_path / "etc/nccl.conf").write_text(configuration)

    assert find_topology_file(tmp_path, stated) == tmp_path / expected


def test_readiness_needs_a_confined_child_but_no_driver(machine, caplog):
    (machine.libraries / "libnvidia-ml.so.1").unlink()
    unload(machine, "nvidia")
    proof = ConfinementProbe(machine.root, links_of(machine))
    assert proof.problem

    proof.refresh()

    assert (proof.problem, caplog.messages) == ("", [])


def test_readiness_says_why_a_child_cannot_be_confined_and_recovers(machine, tmp_path, monkeypatch, caplog):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec setpriv --bounding-set=-sys_admin {sys.executable} "$@"\n')
    python.chmod(0o755)
    proof = ConfinementProbe(machine.root, links_of(machine))

    with monkeypatch.context() as patched, caplog.at_level(logging.WARNING):
        patched.setattr(sys, "executable", str(python))
        proof.refresh()
        proof.refresh()

    assert "cannot make a mount namespace: Operation not permitted" in proof.problem
    assert caplog.messages == [proof.problem]
    proof.refresh()
    assert proof.problem == ""
