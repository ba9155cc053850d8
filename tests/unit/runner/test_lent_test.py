"""A test on the GPUs that slurmd lends, over the stand-ins. Only the kubelet's answers are made up."""

import os
import threading
from dataclasses import replace
from unittest.mock import Mock

import pytest

from gpugate.api import names
from gpugate.api.causes import NewNode
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.incident import Incident
from gpugate.api.runs import Run, RunPlan
from gpugate.checking.policy import Policies
from gpugate.kube.pod_resources import Device, PodDevices
from monitor.agent.host import Host
from monitor.runner.lent_test import LentTestRun
from monitor.runner.pods import read_bound_pod
from monitor.runner.session import Services
from sandbox.shell import wait_for
from tests.unit.controller.test_slurm import manifest
from tests.unit.runner.confined import children_of
from tests.unit.runner.test_boot_test import GPU, KINDS, Node, find_worker


class SlurmNode(Node):
    """Its slurmd has the first three of the four GPUs."""

    def __init__(self, folder, monkeypatch):
        super().__init__(folder, monkeypatch)
        self.pods.append(None)
        self.slurm_is("Idle", "Drain")
        self.listed.append(
            PodDevices("slurm", "gpu-0", [Device("slurmd", GPU, gpu) for gpu in self.uuids[:3]])
        )

    def slurm_is(self, *states):
        self.pods[0] = read_bound_pod(manifest(*states), KINDS)

    def verify(self, *checks, level="quick", held_since=1):
        plan = RunPlan(purpose="verify", level=level, checks=checks)
        run = Run(plan=plan, number=1, step="step", gpus=4, holder="uid", started=0)
        incident = Incident(opened=1, causes=(NewNode(),), held_since=held_since)
        self.known = replace(self.known, spec=GpuNodeSpec(state="Verifying", run=run, incident=incident))
        host, policies = Host(self.machine.root), Policies(self.settings)
        services = Services(host.root, policies, self.tester, Mock(), Mock(), threading.Event())
        return LentTestRun(
            run, services, self.settings, host, lambda: self.known, lambda: self.pods
        ).perform()


@pytest.fixture
def node(tmp_path, monkeypatch):
    return SlurmNode(tmp_path, monkeypatch)


def test_it_has_the_lent_gpus_and_the_free_one_at_the_planned_level(node):
    [result] = node.verify(names.COMPUTE, level="deep").results

    assert (result.verdict, set(result.gpus)) == ("healthy", {*node.uuids})
    assert {test.level for test in result.tests_passed()} == {"deep"}


def test_it_finds_a_fault_and_uses_no_gpu_of_another_pod_or_of_a_process_that_a_job_has_left(node):
    node.run_job(Device("app", GPU, node.uuids[3]))
    node.machine.set({"gpu.0.processes": 1, "gpu.2.bad_sm": 4, "gpu.2.bad_bit": 9, "gpu.2.stuck_at": 0})

    answer = node.verify(names.COMPUTE)

    [result] = answer.results
    assert (result.failed, set(result.gpus)) == ((node.uuids[2],), {*node.uuids[1:3]})
    assert node.skipped(answer) == {0: "busy", 3: "allocated"}


@pytest.mark.parametrize("states", [(), ("Idle",), ("Mixed", "Drain")])
def test_it_does_not_take_the_controllers_word_that_slurm_has_drained(node, states):
    node.slurm_is(*states)

    assert node.verify(names.COMPUTE).doubt == "Slurm could start a job on the GPUs"


def test_it_needs_a_hold(node):
    assert node.verify(names.COMPUTE, held_since=None).doubt == "the node is no longer held"


def test_it_says_how_to_run_a_check_that_needs_a_pod(node):
    assert "delete the node's slurmd pod" in node.verify(names.NVML, names.NCCL_PEERS).doubt


def test_it_ends_and_leaves_no_process_when_someone_resumes_the_slurm_node(node):
    node.machine.set({"nccl.hang": "init"})

    def resume():
        wait_for("the check to load CUDA", find_worker, every=0.05)
        node.slurm_is("Idle")

    thread = threading.Thread(target=resume)
    thread.start()
    answer = node.verify(names.NCCL_LOOPBACK)
    thread.join()

    assert (answer.results, answer.doubt) == ((), "Slurm could start a job on the GPUs")
    assert children_of(os.getpid()) == []
