"""A scene of Slurm on Kubernetes, with the real daemons in pods and a stand-in for Slinky's operator."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.client import NODES, namespaced
from gpugate.util.errors import GpugateError
from sandbox.incidents import History, in_mode, lifecycle
from sandbox.nodes.network import GATEWAY
from sandbox.paths import log_dir, run_dir
from sandbox.shell import wait_for
from sandbox.slurm.daemons import Slurm, SlurmNode
from sandbox.slurm.operator import CORDON_REASON, REASON_PREFIX, Operator, create_node_set
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import is_running, pod_spec

_IN_SERVICE = SlurmNode(frozenset({"IDLE"}), "")
_UNTIL_SIGNALLED = """
    trap 'exit 0' USR1
    scontrol update JobId=$SLURM_JOB_ID Comment=started
    while :; do sleep 1; done
"""


class _Site(NamedTuple):
    stage: Stage
    slurm: Slurm
    operator: Operator

    def state(self) -> SlurmNode:
        return self.slurm.nodes()["h100"]

    def slurmd(self) -> str | None:
        """Returns the uid of the slurmd pod that runs on h100."""
        pod = self.operator.pod("h100")
        return pod["metadata"]["uid"] if pod and is_running(pod) else None

    def start_job(self) -> str:
        job = self.slurm.submit(_UNTIL_SIGNALLED, ["--gpus=2", "--nodelist=h100", "--time=30"])
        wait_for("a Slurm job to pass its Prolog on h100", lambda: self.has_started(job), 120, every=0.5)
        return job

    def has_started(self, job: str) -> bool:
        """Says whether the job's script has begun. Slurm calls a job running from its Prolog on."""
        fields = self.slurm.job(job)
        return (fields["JobState"], fields.get("Comment")) == ("RUNNING", "started")

    def finish(self, job: str) -> None:
        self.stage.act("Let the job come to its end")
        self.slurm.run("scancel", "--batch", "--signal=USR1", job)
        self.stage.expect("it completes", lambda: self.slurm.job(job)["JobState"] == "COMPLETED")
        self.stage.check("it was never requeued", self.slurm.job(job)["Restarts"] == "0")

    def expect_in_service(self) -> None:
        self.stage.expect("Slurm has h100 in service", lambda: self.state() == _IN_SERVICE, 120)
        self.stage.check("the cordon and its reason are gone", _cordon(self.stage) == (False, None))


def _cordon(stage: Stage) -> tuple[bool, str | None]:
    """Returns whether h100 is cordoned, and the reason on it."""
    node = stage.cluster.node("h100")
    return "unschedulable" in node["spec"], node["metadata"].get("annotations", {}).get(CORDON_REASON)


def _hold(stage: Stage) -> None:
    stage.gpugate("hold", "h100", "--reason=a hunch")
    wait_for("the hold", lambda: stage.is_held("h100"))


def _release(stage: Stage, *options: str) -> None:
    stage.gpugate("release", "h100", *options)
    wait_for("the hold to end", lambda: not stage.is_held("h100"), 180)


@contextmanager
def _slurm_on(stage: Stage) -> Iterator[_Site]:
    cluster = stage.cluster
    if not isinstance(cluster, FullCluster):
        raise GpugateError("slurmctld must reach the nodes, which only the full tier allows")
    addresses = {name: cluster.nodes[name].address for name in ("h100", "a100")}
    shutil.rmtree(run_dir() / "slurm", ignore_errors=True)
    slurm = Slurm(run_dir() / "slurm", GATEWAY, addresses)
    operator = Operator(cluster, slurm, stage.namespace(opted_in=False), list(addresses))
    with slurm.controller(cluster.network.inside, log_dir() / "slurmctld.log"), operator.running():
        yield _Site(stage, slurm, operator)
    stage.delete_namespaces()


def _impostor(stage: Stage) -> None:
    stage.act("Hold h100 while it runs a tenant's pod with the labels, owner and conditions of a slurmd")
    namespace = stage.namespace(opted_in=False)
    metadata = create_node_set(stage.cluster, namespace, 1) | {"name": "copy"}
    status = {"conditions": [{"type": f"SlurmNodeState{s}", "status": "True"} for s in ("Idle", "Drain")]}
    pod: Json = {"metadata": metadata, "spec": pod_spec(gpus=8, on="h100"), "status": status}
    stage.cluster.api.create(namespaced(namespace, "pods"), pod)
    wait_for("the pod to run", lambda: is_running(stage.pod(namespace, "copy")))
    _hold(stage)
    stage.expect("the hold only gains a cordon", lambda: _cordon(stage)[0])
    _release(stage)
    stage.expect("the cordon goes with the hold", lambda: _cordon(stage) == (False, None))
    run = lifecycle(stage.cluster, "h100").run
    stage.check("no test has used that pod's GPUs", not (run and run.holder))
    stage.delete_namespaces()


def _hold_and_verify(site: _Site) -> None:
    stage, job, slurmd = site.stage, site.start_job(), site.slurmd()
    stage.act("Run `gpugate hold h100` while a Slurm job runs there")
    _hold(stage)
    cordoned, reason = _cordon(stage)
    stage.check("h100 is cordoned, with a reason for Slurm", cordoned and reason)
    stage.expect("Slurm drains it for that reason", lambda: site.state().reason == f"{REASON_PREFIX}{reason}")
    stage.quote(site.slurm.run("sinfo", "--Node", "--format=%.6N %.9T  %E"))
    said = stage.try_gpugate("verify", "h100", "--wait")[1]
    stage.check("`gpugate verify` tests nothing while the job runs", "no GPU is free" in said)
    site.finish(job)
    history = History(stage.cluster, "h100")
    wait_for("Slinky to report the drained node", lambda: _reports_idle(site.operator.pod("h100")))
    stage.act("Run `gpugate release h100`")
    _release(stage)
    stage.quote(str(history))
    test = lifecycle(stage.cluster, "h100").last_test
    stage.check("all GPUs have passed", history.find("Verified") and test and test.node_verdict == "healthy")
    stage.check("slurmd has kept them all the while", site.slurmd() == slurmd)
    site.expect_in_service()


def _reports_idle(pod: Json | None) -> bool:
    types = {condition["type"] for condition in pod["status"]["conditions"]} if pod else set()
    return "SlurmNodeStateIdle" in types and "SlurmNodeStateCompleting" not in types


def _drain_and_reboot(site: _Site) -> None:
    stage, job, slurmd = site.stage, site.start_job(), site.slurmd()
    history = History(stage.cluster, "h100")
    with in_mode(stage.cluster, "repair", "h100"):
        stage.act("In the mode repair, let a GPU of h100 fall off the bus (Xid 79) beside a Slurm job")
        stage.inject("xid-79", "h100", 7)
        stage.expect("Slurm drains h100, and shows the fault", lambda: "gpugate: Gpu" in site.state().reason)
        stage.expect("gpugate's drain begins", lambda: history.find("DrainStarted"))
        said = stage.try_gpugate("why", "h100")[1]
        stage.quote(said)
        stage.check(
            "`gpugate why` says until when the job may run", "Slurm jobs until" in " ".join(said.split())
        )
        stage.check("it waits for the job", site.slurmd() == slurmd and site.has_started(job))
        site.finish(job)
        stage.expect("slurmd is evicted, and h100 is rebooted", lambda: history.find("RebootStarted"))
        stage.check("the cordon stays, though slurmd has gone", _cordon(stage)[0] and not site.slurmd())
        stage.expect("gpugate's test pod has verified it", lambda: history.find("Verified"), 180)
        site.expect_in_service()
        stage.expect("it has a new slurmd pod", lambda: site.slurmd() not in (None, slurmd))


def _prolog(site: _Site) -> None:
    stage, slurm = site.stage, site.slurm
    stage.act("Let a GPU of h100 give wrong sums, which only a check can see, and submit a job")
    stage.inject("wrong-sums", "h100", 1)
    slurm.update("a100", "DRAIN", "so that the job goes to h100 first")
    job = slurm.submit("true", ["--gpus=2"])
    stage.expect("the Prolog drains h100", lambda: site.state().reason.startswith("gpugate: nccl-loopback"))
    stage.quote(site.state().reason)
    slurm.update("a100", "RESUME")
    moved = {"JobState": "COMPLETED", "Restarts": "1", "NodeList": "a100"}
    stage.expect("the job is requeued, and runs on a100", lambda: moved.items() <= slurm.job(job).items())
    stage.check("Slinky has left that drain alone", "DRAIN" in site.state().flags)
    stage.act("Change the GPU, and run `scontrol update NodeName=h100 State=RESUME`")
    stage.clear("wrong-sums", "h100", 1)
    slurm.update("h100", "RESUME")
    site.expect_in_service()


def _administrator_takes_over(site: _Site) -> None:
    stage, path, own = site.stage, f"{NODES}/h100", "the rack is being recabled"
    stage.act("Hold h100, give its cordon another reason, and release it")
    _hold(stage)
    stage.cluster.api.patch(path, {"metadata": {"annotations": {CORDON_REASON: own}}})
    stage.gpugate("release", "h100", "--force")
    stage.expect(
        "the hold ends", lambda: names.HELD_LABEL not in stage.cluster.node("h100")["metadata"]["labels"]
    )
    stage.check("the cordon and that reason stay", _cordon(stage) == (True, own))
    stage.act("Uncordon it by hand")
    stage.cluster.api.patch(
        path, {"metadata": {"annotations": {CORDON_REASON: None}}, "spec": {"unschedulable": None}}
    )
    site.expect_in_service()


def slurm_on_kubernetes(stage: Stage) -> None:
    _impostor(stage)
    stage.act("Start slurmctld, and a slurmd pod with all of the GPUs on each node")
    with _slurm_on(stage) as site:
        stage.expect("Slurm has both nodes", lambda: {*site.slurm.nodes().values()} == {_IN_SERVICE}, 120)
        _hold_and_verify(site)
        _prolog(site)
        _administrator_takes_over(site)
        _drain_and_reboot(site)


SCENES = [Scene("slurm", "A hold reaches Slurm, and a repair waits for its jobs", slurm_on_kubernetes)]
