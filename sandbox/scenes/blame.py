"""Scenes with bad nodes that no counter shows, and with healthy nodes that a wrong threshold would fail."""

from functools import partial

from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.names import Condition
from gpugate.api.record import Json
from gpugate.api.result import CheckResult
from gpugate.kube.client import GPUNODES, namespaced
from sandbox.boot_tests import NO_BOOT_TEST
from sandbox.cluster import NAMESPACE
from sandbox.incidents import History, baselines, lifecycle, running_on
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.tiers.installed import InstalledCluster
from sandbox.tiers.local import LocalCluster
from sandbox.workloads import job, pod_spec, results

_INSTANCE_TYPE = {"node.kubernetes.io/instance-type": "gpu-8x"}
# Models that no earlier scene has had, each with the share of its speed that is a fifth under its minimum.
_NEW_MODELS = {"h100": ("NVIDIA H200", 0.414), "a100": ("NVIDIA A100-SXM4-80GB", 0.561)}


def _start_job(stage: Stage, team: str, name: str, spec: Json) -> None:
    stage.cluster.api.create(namespaced(team, "jobs", group="batch/v1"), job(name, spec))


def _failure(stage: Stage, team: str) -> CheckResult | None:
    ended = (
        result
        for pod in stage.cluster.api.items(namespaced(team, "pods"))
        for result in results(pod).values()
    )
    return next((result for result in ended if result.verdict is Verdict.UNHEALTHY), None)


def black_hole(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace()
    history = History(cluster, "h100")
    stage.act("Run a Job on h100 while it is healthy, which shows that the checks can pass there")
    _start_job(stage, team, "first", pod_spec(gpus=4, on="h100"))
    first = stage.expect("it runs", lambda: running_on(stage, team, "h100", "first"))
    passed = {*(results(first)[names.NCCL_LOOPBACK].passed or ())}
    stage.expect("its type has a baseline", lambda: passed and passed <= baselines(cluster, "h100"))
    stage.delete_namespaces()
    cluster.machines["h100"].reinstall_driver()  # so that the pass is not reused
    team = stage.namespace()

    stage.act("Keep CUDA from starting on h100, and create a Job that prefers that node")
    stage.inject("cuda-dead", "h100")
    _start_job(stage, team, "train", pod_spec(gpus=4, prefer="h100"))
    failure = stage.expect("its pod fails a check there", partial(_failure, stage, team))
    stage.quote(failure.message)
    stage.check("NVML saw nothing wrong", failure.check == names.NCCL_LOOPBACK)
    stage.expect("h100 is suspect", lambda: history.find("CheckFailed"))
    stage.expect("gpugate's retest confirms it", lambda: history.find("CheckConfirmed"))
    stage.expect("the Job runs on a100", lambda: running_on(stage, team, "a100"))

    stage.act("Reboot h100, which cures nothing")
    cluster.machines["h100"].reboot_request.touch()
    stage.expect("it is back", lambda: history.find("Rebooted"), 180)
    stage.expect("it fails its verification", lambda: history.find("VerifyFailed"), 180)
    given_back = any(entry.state == "Healthy" for entry in history.entries())
    stage.check("it has been held all the time", stage.is_held("h100") and not given_back)
    stage.quote(str(history))
    stage.repair_and_release("h100")


def born_broken(stage: Stage) -> None:
    cluster, twins = stage.cluster, ("healthy", "broken")
    assert isinstance(cluster, LocalCluster)
    machines = {name: cluster.add_machine(name) for name in twins}
    stage.act("Let two nodes of one instance type join. On one, a port of eight has never come up")
    stage.inject("port-down", "broken", 5)
    for name, machine in machines.items():
        cluster.add_node(name, machine=machine, labels=_INSTANCE_TYPE)
        cluster.start_service("agent", node=name)

    stage.expect("that node is held", lambda: stage.is_held_on_record("broken"))
    stage.quote(lifecycle(cluster, "broken").message)
    stage.check(
        f"it has {Condition.RDMA_PORT}=True", cluster.condition("broken", Condition.RDMA_PORT) == "True"
    )
    stage.expect(
        "its twin is found healthy", lambda: cluster.condition("healthy", Condition.RDMA_PORT) == "False"
    )
    stage.check("and has never been held", not lifecycle(cluster, "healthy").history)

    stage.act("Plug the cable in")
    stage.clear("port-down", "broken", 5)
    stage.expect("the node returns to service", lambda: not stage.is_held("broken"))


def _shows_model(stage: Stage, node: str, model: str) -> bool:
    return all(gpu["model"] == model for gpu in stage.cluster.api.get(f"{GPUNODES}/{node}")["status"]["gpus"])


def _await_models(stage: Stage) -> None:
    """Restarts the agents, and waits until they report the GPUs' present model.

    An agent seldom reads a GPU's name, as the name cannot change while a real node is up.
    """
    cluster = stage.cluster
    assert isinstance(cluster, InstalledCluster)
    for pod in cluster.service_pods("agent"):
        cluster.api.delete(namespaced(NAMESPACE, "pods", pod["metadata"]["name"]))
    for node in _NEW_MODELS:
        model = cluster.machines[node].state()["gpu.name"]
        wait_for(f"the agent on {node} to see its model", partial(_shows_model, stage, node, model))


def wrong_floor(stage: Stage) -> None:
    try:
        _play_wrong_floor(stage)
    finally:
        stage.delete_namespaces()
        for node in _NEW_MODELS:
            stage.cluster.machines[node].restore()
        _await_models(stage)


def _play_wrong_floor(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace()
    assert isinstance(cluster, InstalledCluster)
    histories = {node: History(cluster, node) for node in _NEW_MODELS}

    def under_floor() -> float:
        return sum(
            cluster.metric(pod, "gpugate_nodes_under_floor") for pod in cluster.service_pods("controller")
        )

    stage.act("Give both nodes a new model of GPU that misses its minimum bandwidth, and run a Job on each")
    for node, (model, share) in _NEW_MODELS.items():
        cluster.machines[node].set({"gpu.name": model, "nccl.nvlink_share": share})
    _await_models(stage)
    for node in _NEW_MODELS:
        _start_job(stage, team, node, pod_spec(gpus=8, on=node))
    for node in _NEW_MODELS:
        pod = stage.expect(f"the Job on {node} runs", partial(running_on, stage, team, node, node))
        result = results(pod)[names.NCCL_LOOPBACK]
        share = (result.busbw or 0) / (result.floor or 1)
        stage.check(f"at {result.busbw:.0f} GB/s, {1 - share:.0%} under the minimum", 0.75 < share < 0.85)
    stage.expect("the gauge behind the alert GpugateFloorUnproven counts both", lambda: under_floor() == 2)
    stage.check("no node has been held", not any(history.entries() for history in histories.values()))

    stage.act("Collapse the NVLinks of h100, and run another Job there")
    stage.delete_namespaces()
    stage.inject("nvlink-slow", "h100")
    team = stage.namespace()
    _start_job(stage, team, "train", pod_spec(gpus=4, prefer="h100"))
    stage.quote(stage.expect("its pod fails nccl-loopback", partial(_failure, stage, team)).message)
    stage.expect("h100 is held", lambda: stage.is_held("h100"))
    stage.expect("the Job runs on a100", lambda: running_on(stage, team, "a100"))
    stage.force_release("h100")


SCENES = [
    Scene("black-hole", "A node on which CUDA cannot start fails no more jobs", black_hole),
    Scene(
        "born-broken",
        "A node that arrives with a dead port is held",
        born_broken,
        needs_kubelets=False,
        needs_many_nodes=True,
    ),
    Scene(
        "wrong-floor",
        "A minimum bandwidth that no node has met stops no job, but a collapse does",
        wrong_floor,
        NO_BOOT_TEST,
    ),
]
