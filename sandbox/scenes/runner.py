"""Scenes about the runner: a checked job survives a restart of its kubelet, and a recent pass is reused."""

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.kube.client import namespaced
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import is_running, pod_spec, results

_RESTARTS = 5


def run_checked(stage: Stage, team: str, name: str, spec: Json, annotations: Json | None = None) -> Json:
    """Creates a pod, and returns it once it runs and has passed every check."""
    stage.create_pod(team, name, spec, annotations)
    wait_for(f"{name} to run", lambda: is_running(stage.pod(team, name)), 90)
    pod = stage.pod(team, name)
    verdicts = {check: result.verdict for check, result in results(pod).items()}
    stage.check(
        f"{name} runs, with all of its checks passed",
        verdicts == dict.fromkeys(DEFAULT_CHECKS, Verdict.HEALTHY),
    )
    return pod


def restart_kubelet(stage: Stage, node: str) -> None:
    """Returns once the new kubelet has judged every pod that was there, and has its device plugins back."""
    cluster, namespace = stage.cluster, stage.namespace(opted_in=False)
    request = cluster.machines[node].kubelet_restart_request
    stage.inject("kubelet-restart", node)
    wait_for("the restart", lambda: not request.exists())

    def admits_a_device() -> bool:
        pod = stage.find_pod(namespace, lambda pod: pod["status"].get("phase") != "Failed")
        if pod is None:
            witness = {"metadata": {"generateName": "witness-"}, "spec": pod_spec(gpus=0, rdma=True, on=node)}
            cluster.api.create(namespaced(namespace, "pods"), witness)
        return pod is not None and is_running(pod)

    wait_for("the kubelet to start a pod that has a device", admits_a_device, 90, every=0.5)


def _container(pod: Json) -> str:
    return str(pod["status"]["containerStatuses"][0]["containerID"])


def kubelet_restart(stage: Stage) -> None:
    team = stage.namespace()
    stage.act("Start a checked pod with 8 GPUs and RDMA")
    first = _container(run_checked(stage, team, "train", pod_spec(gpus=8, rdma=True, on="h100")))
    for number in range(1, _RESTARTS + 1):
        stage.act(f"Restart the node's kubelet ({number} of {_RESTARTS})")
        restart_kubelet(stage, "h100")
        pod = stage.pod(team, "train")
        stage.check("the pod still runs, in the same container", is_running(pod) and _container(pod) == first)


def recent_pass(stage: Stage) -> None:
    team = stage.namespace()

    def reused(name: str) -> list[str]:
        pod = run_checked(stage, team, name, pod_spec(gpus=8, on="h100"))
        stage.quote(stage.log(pod, names.CONTAINER_PREFIX + names.NCCL_LOOPBACK))
        stage.cluster.api.delete(namespaced(team, "pods", name))
        return [check for check, result in results(pod).items() if result.reused is not None]

    stage.act("Start a pod on all 8 GPUs of h100")
    stage.check("each check really ran", reused("first") == [])
    stage.act("Start another on the same GPUs")
    stage.check("only nvml ran again", reused("second") == [names.DCGM_DIAG, names.NCCL_LOOPBACK])
    stage.act("Let a GPU log an Xid that is no fault (31), and start a third")
    stage.inject("xid-31", "h100", 2)
    stage.check("each check really ran", reused("third") == [])


SCENES = [
    Scene("kubelet-restart", "A checked job survives restarts of its kubelet", kubelet_restart),
    Scene("recent-pass", "GPUs that have just passed are not loaded again", recent_pass),
]
