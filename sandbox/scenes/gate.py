"""Scenes of the two basic protections: checks before a pod starts, and a taint while a node is faulty."""

from gpugate.api import names
from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.findings import Verdict
from gpugate.api.names import Condition
from gpugate.api.record import Json
from gpugate.kube.client import namespaced
from gpugate.kube.informer import Informer
from gpugate.kube.pods import SKIPPED_ANNOTATION
from sandbox.cluster import GPU, RDMA
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import is_running, node_of, pod_spec, results, workload_has_started


def _untouched(pod: Json) -> bool:
    marks = {**pod["metadata"].get("labels", {}), **pod["metadata"].get("annotations", {})}
    return "initContainers" not in pod["spec"] and not any(key.startswith(names.GROUP) for key in marks)


def preflight(stage: Stage) -> None:
    team, other = stage.namespace(), stage.namespace(opted_in=False)
    stage.act(f"Create a pod with 4 GPUs and RDMA in a namespace labelled {names.PREFLIGHT_LABEL}=enabled")
    pod = stage.create_pod(team, "train", pod_spec(gpus=4, rdma=True))
    limits = {
        container["name"]: container["resources"].get("limits", {})
        for container in pod["spec"].get("initContainers", [])
    }
    containers = [names.CONTAINER_PREFIX + check for check in DEFAULT_CHECKS]
    stage.quote(pod["metadata"].get("annotations", {}).get(SKIPPED_ANNOTATION, ""))
    stage.check(f"the pod got the init containers {', '.join(containers)}", list(limits) == containers)
    no_device = all(limit.keys().isdisjoint((GPU, RDMA)) for limit in limits.values())
    stage.check("none of them asks for a device, because the node's runner does the testing", no_device)

    if stage.cluster.has_kubelets:
        pod = stage.expect("the workload is running", lambda: stage.find_pod(team, is_running))
        own = set(wait_for("the workload's log", lambda: stage.log(pod, "train")).strip().split(","))
        for check in DEFAULT_CHECKS:
            result = results(pod).get(check)
            passed = (
                result and result.verdict is Verdict.HEALTHY and set(result.gpus) == own and len(own) == 4
            )
            stage.check(f"{check} passed on the same 4 GPUs that the workload got", passed)
        stage.quote(log := stage.log(pod, containers[-1]))
        stage.check(
            "the all-reduce also went through its RDMA adapters", "over RDMA, every sum is right" in log
        )
    else:
        stage.leave_out("running the checks and the workload")

    stage.act("Create a CPU pod there, and a GPU pod in a namespace without the label")
    stage.check("the CPU pod is untouched", _untouched(stage.create_pod(team, "cpu", pod_spec(gpus=0))))
    stage.check("the other GPU pod is untouched", _untouched(stage.create_pod(other, "gpu", pod_spec())))


def _heat(stage: Stage, hot: str, other: str, limit: str) -> None:
    cluster, namespace = stage.cluster, stage.namespace(opted_in=False)

    def thermal(status: str) -> bool:
        return cluster.condition(hot, Condition.THERMAL) == status

    wait_for(f"{hot} to be found healthy", lambda: thermal("False"))
    stage.act(f"Heat a GPU of {hot} past its slowdown limit, {limit}")
    stage.inject("overheat", hot, 3)
    stage.expect(f"the node has the condition {Condition.THERMAL}=True", lambda: thermal("True"))
    stage.expect(f"{hot} is tainted", lambda: stage.is_held(hot))
    stage.act(f"Create a GPU pod that would prefer {hot}")
    stage.create_pod(namespace, "train", pod_spec(prefer=hot))
    node = wait_for("the pod to be scheduled", lambda: node_of(stage.pod(namespace, "train")))
    stage.check(f"the pod is scheduled on {other}", node == other)
    stage.act("Let the GPU cool")
    stage.clear("overheat", hot, 3)
    stage.expect(f"the node has the condition {Condition.THERMAL}=False", lambda: thermal("False"))
    stage.expect("the taint is gone", lambda: not stage.is_held(hot))


def hot_gpu(stage: Stage) -> None:
    _heat(stage, "h100", "a100", "which this model reports as a margin")
    _heat(stage, "a100", "h100", "which this model reports as a temperature")


def slow_nvlink(stage: Stage, annotations: Json | None = None) -> None:
    cluster, namespace = stage.cluster, stage.namespace()
    seen: list[Json] = []  # every version of every pod, as the failing one is soon evicted
    pods: Informer[Json] = Informer(cluster.api, namespaced(namespace, "pods"), transform=seen.append).start()
    pods.synced.wait(30)

    def failure() -> str | None:
        for result in (results(pod).get(names.NCCL_LOOPBACK) for pod in seen if node_of(pod) == "h100"):
            if result and result.verdict is Verdict.UNHEALTHY:
                return result.message
        return None

    try:
        stage.act("Collapse the NVLink bandwidth of h100, and create a Deployment that prefers that node")
        stage.inject("nvlink-slow", "h100")
        stage.deploy(namespace, "train", pod_spec(gpus=4, prefer="h100"), annotations)
        stage.quote(stage.expect("its pod fails nccl-loopback on h100", failure))
        stage.expect(
            f"{Condition.PREFLIGHT}=True", lambda: cluster.condition("h100", Condition.PREFLIGHT) == "True"
        )
        stage.expect("h100 is tainted", lambda: stage.is_held("h100"))
        stage.expect(
            "the pod's replacement runs on a100",
            lambda: stage.find_pod(namespace, lambda pod: is_running(pod) and node_of(pod) == "a100"),
        )
        started = any(workload_has_started(pod) for pod in seen if node_of(pod) == "h100")
        stage.check("the workload never started on h100", not started)
    finally:
        pods.stop()
    stage.force_release("h100")


SCENES = [
    Scene(
        "preflight", "A GPU pod is checked on its own GPUs before it starts", preflight, needs_kubelets=False
    ),
    Scene("hot-gpu", "A node with a hot GPU gets no new work until it cools", hot_gpu, needs_kubelets=False),
    Scene("slow-nvlink", "A pod never starts on a node whose NVLink has collapsed", slow_nvlink),
]
