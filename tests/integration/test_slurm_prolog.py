"""The example Prolog under Debian's real slurmctld and slurmd, in namespaces of their own and no cluster."""

import shlex

import pytest

from sandbox.hardware.faults import fault
from sandbox.hardware.machine import Machine
from sandbox.shell import run, wait_for
from tests.integration.slurm import slurm_with_one_node

pytestmark = pytest.mark.slow

GPUGATE = "/usr/local/bin/gpugate"


class Site:
    """One Slurm node with 8 simulated GPUs."""

    def __init__(self, slurm, host, machine):
        self.slurm, self.host, self.machine = slurm, host, machine

    def node(self):
        return self.slurm.nodes()["gpu"]

    def submit(self, gpus=2):
        return self.slurm.submit("true", [f"--gpus={gpus}"] * bool(gpus))

    def wait(self, job, **fields):
        wait_for(f"a job with {fields}", lambda: fields.items() <= self.slurm.job(job).items(), 180)

    def has_run(self, job):
        """Waits until the job has completed or the node has a reason, and says whether the job ran."""
        wait_for("its end", lambda: self.slurm.job(job)["JobState"] == "COMPLETED" or self.node().reason, 180)
        return not self.node().reason

    def runs_a_job(self, gpus=2):
        return self.has_run(self.submit(gpus))

    def refusal(self, gpus=2):
        """Returns the node's reason, once Slurm has requeued a job."""
        job = self.submit(gpus)
        assert not self.has_run(job)
        self.wait(job, JobState="PENDING", Restarts="1")
        assert "DRAIN" in self.node().flags
        return self.node().reason

    def shell(self, script, stdin=""):
        return run(*self.host.inside, "sh", "-c", script, stdin=stdin)

    def replace_gpugate(self, script):
        self.shell(f"cat > {GPUGATE}", f"#!/bin/sh\n{script}\n")


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    machine = Machine.create(folder / "machine")
    with slurm_with_one_node(folder, machine) as (slurm, host):
        yield Site(slurm, host, machine)


@pytest.fixture
def site(shared_site):
    site, slurm = shared_site, shared_site.slurm
    yield site
    print((slurm.folder.parent / "log").read_text()[-3000:])
    slurm.run("scancel", "--user=root")
    wait_for("the jobs to end", lambda: not slurm.run("squeue", "--noheader"))
    site.machine.restore()
    site.shell(f"install /run/slurm/gpugate {GPUGATE}; cp {slurm.folder}/prolog.sh /etc/slurm/")
    if "DRAIN" in site.node().flags:
        slurm.update("gpu", "RESUME")


def test_a_bad_gpu_drains_the_node_and_the_job_runs_once_an_administrator_has_resumed_it(site):
    fault("wrong-sums").inject(site.machine, 1)
    job = site.submit()

    assert not site.has_run(job)
    site.wait(job, JobState="PENDING", Restarts="1")
    assert "DRAIN" in site.node().flags
    assert site.node().reason.startswith("gpugate: nccl-loopback failed for a job on GPUs 0,1: 1 of the sums")
    site.machine.restore()
    site.slurm.update("gpu", "RESUME")
    site.wait(job, JobState="COMPLETED", Restarts="1")


def test_only_the_jobs_own_gpus_are_checked(site):
    fault("remap-failed").inject(site.machine, 2)

    assert site.runs_a_job(gpus=0)
    assert site.runs_a_job(gpus=2)
    assert site.refusal(gpus=3).startswith(
        f"gpugate: nvml failed for a job on GPUs 0,1,2: {site.machine.uuids()[2]}"
    )


def test_a_gpu_that_is_lost_and_so_has_no_name_drains_the_node(site):
    fault("gpu-lost").inject(site.machine, 0)

    assert site.refusal().startswith("gpugate: nvml failed")


def test_an_inconclusive_check_lets_the_job_run(site):
    fault("cuda-unknown-error").inject(site.machine, 0)
    site.replace_gpugate('/run/slurm/gpugate "$@" > /run/said; status=$?; cat /run/said; exit $status')
    site.shell("chmod +x /run/slurm/gpugate")

    assert site.runs_a_job()
    assert "Verdict: inconclusive" in site.shell("cat /run/said")


def test_a_missing_gpugate_lets_the_job_run(site):
    fault("remap-failed").inject(site.machine, 0)
    site.shell(f"rm {GPUGATE}")

    assert site.runs_a_job()


@pytest.mark.parametrize("script", ["trap '' TERM; sleep infinity", "exit 1", "exit 87"])
def test_a_gpugate_that_hangs_or_crashes_lets_the_job_run(site, script):
    site.replace_gpugate(script)
    site.shell("sed -i 's/^limit=[0-9]*/limit=1/' /etc/slurm/prolog.sh")

    assert site.runs_a_job()


def test_the_hardwares_words_stay_text(site):
    words = """$(touch /run/ran) `touch /run/ran`; " State=RESUME 'NodeName=other' *"""
    site.replace_gpugate(f"echo {shlex.quote(f'  fault   {words}')}; exit 86")

    assert site.refusal() == f"gpugate: nvml failed for a job on GPUs 0,1: {words}"
    assert "ran" not in site.shell("ls /run").split()
