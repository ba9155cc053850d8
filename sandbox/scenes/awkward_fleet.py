"""A scene with healthy nodes that are as odd as real platforms, and one error that its baseline decides."""

from functools import partial

from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.api.result import CheckResult
from sandbox.boot_tests import NO_BOOT_TEST
from sandbox.images import BASE
from sandbox.incidents import History, baselines, give_new_driver
from sandbox.nodes.node import HOST_ROOT
from sandbox.stage import Scene, Stage
from sandbox.workloads import is_running, pod_spec, results, workload_has_started

_KNOWN, _NEW = "h100", "a100"
_GPUS = 2


def _spec(node: str = _KNOWN, *, rdma: bool = False) -> Json:
    return pod_spec(gpus=_GPUS, rdma=rdma, on=node) | {"restartPolicy": "Never"}


def _loopback_of(stage: Stage, name: str, spec: Json, node: str = _KNOWN) -> CheckResult:
    """Runs a pod through its checks, removes it and the node's oddities, and returns its last result."""
    team, machine = stage.namespace(), stage.cluster.machines[node]
    machine.reinstall_driver()  # so that no earlier pass is reused
    stage.create_pod(team, name, spec)
    pod = stage.expect("the pod starts", lambda: stage.find_pod(team, _has_been_checked), 150)
    found = results(pod)
    stage.check("no check has stopped it", workload_has_started(pod))
    stage.check("nvml has passed", found[names.NVML].verdict is Verdict.HEALTHY)
    return found[names.NCCL_LOOPBACK]


def _has_been_checked(pod: Json) -> bool:
    return is_running(pod) or pod["status"].get("phase") == "Failed"


def _with_sidecar(stage: Stage, spec: Json) -> Json:
    """Adds a sidecar that asks for no GPU and opens each through the host, like GPUDirect-TCPX's daemon."""
    machine = stage.cluster.machines[_KNOWN]
    files = (
        f"{HOST_ROOT}/{(machine.libraries / uuid).relative_to(machine.root)}" for uuid in machine.uuids()
    )
    locks = [word for file in files for word in ("flock", "--shared", file)]
    sidecar = {
        "name": "tcpx-daemon",
        "image": BASE,
        "restartPolicy": "Always",
        "command": [*locks, "sleep", "infinity"],
        "volumeMounts": [{"name": "host", "mountPath": HOST_ROOT}],
    }
    return spec | {
        "initContainers": [sidecar],
        "volumes": [{"name": "host", "hostPath": {"path": HOST_ROOT}}],
    }


def _busy_neighbour() -> Json:
    spec = pod_spec(gpus=0, on=_KNOWN)
    spin = "for n in $(seq $((4 * $(nproc)))); do (while :; do :; done) & done; wait"
    spec["containers"][0] |= {"command": ["sh", "-c", spin], "resources": {"requests": {"cpu": "1"}}}
    return spec


def _reset(stage: Stage) -> None:
    stage.delete_namespaces()
    stage.cluster.machines[_KNOWN].restore()


def _healthy_but_awkward(stage: Stage) -> None:
    machine = stage.cluster.machines[_KNOWN]
    stage.act("Start a pod whose own sidecar holds 4 GiB on each GPU")
    machine.set({"gpu.memory_used_mib": 4096})
    result = _loopback_of(stage, "sidecar", _with_sidecar(stage, _spec()))
    stage.check("its GPUs were tested and are healthy", result.verdict is Verdict.HEALTHY)
    _reset(stage)

    stage.act("Fill the GPUs' memory with the kernel's page cache, as on GH200, and start a pod")
    for gpu in range(len(machine.uuids())):
        stage.inject("page-cache", _KNOWN, gpu)
    result = _loopback_of(stage, "cached", _spec())
    stage.check("its GPUs were tested and are healthy", result.verdict is Verdict.HEALTHY)
    _reset(stage)

    stage.act("Let NCCL take 30 s to start, for a pod with a fabric variable of its own")
    stage.inject("nccl-slow-start", _KNOWN)
    spec = _spec()
    spec["containers"][0]["env"] = [{"name": "NCCL_IB_HCA", "value": "mlx5"}]
    result = _loopback_of(stage, "slow-start", spec)
    healthy = result.verdict is Verdict.HEALTHY and result.seconds > 30
    stage.check(f"it is healthy after {result.seconds:.0f} s", healthy)
    _reset(stage)

    stage.act("Let a neighbour take the CPUs that NCCL's threads need, and start a pod with RDMA")
    machine.set({"nccl.proxy_ms": 1000})
    stage.create_pod(other := stage.namespace(opted_in=False), "busy", _busy_neighbour())
    stage.expect("the neighbour runs", lambda: stage.find_pod(other, is_running))
    result = _loopback_of(stage, "starved", _spec(rdma=True))
    stage.quote(result.message)
    stage.check("the low speed is put down to the CPU", "waited for a CPU" in result.message)
    _reset(stage)


def awkward_fleet(stage: Stage) -> None:
    cluster = stage.cluster
    histories = {node: History(cluster, node) for node in (_KNOWN, _NEW)}
    stage.act(f"Run a pod on {_KNOWN}, which gives its type the baselines")
    passed = _loopback_of(stage, "first", _spec(rdma=True)).passed or ()
    stage.expect("gpugate has recorded them", lambda: passed and {*passed} <= baselines(cluster, _KNOWN))
    _reset(stage)

    _healthy_but_awkward(stage)

    stage.act(f"Give {_NEW} a driver that no node has passed with, and an unknown CUDA error. Start a pod")
    give_new_driver(cluster, _NEW)
    stage.inject("cuda-unknown-error", _NEW)
    result = _loopback_of(stage, "unknown", _spec(_NEW), _NEW)
    stage.check("the check is inconclusive", result.verdict is Verdict.INCONCLUSIVE and result.no_baseline)
    status = stage.expect("`gpugate status` shows the type and its last error", partial(_warning, stage))
    stage.quote(status)
    stage.check("no node has been held", not any(history.entries() for history in histories.values()))

    stage.act(f"Give {_KNOWN} the same CUDA error, and start a pod")
    stage.inject("cuda-unknown-error", _KNOWN)
    stage.create_pod(team := stage.namespace(), "train", _spec())
    pod = stage.expect("its checks end", lambda: stage.find_pod(team, _has_been_checked))
    failure = results(pod)[names.NCCL_LOOPBACK]
    stage.quote(failure.message)
    stage.check("the pod is stopped", failure.verdict is Verdict.UNHEALTHY and not workload_has_started(pod))
    stage.expect("gpugate's test pod confirms it", lambda: histories[_KNOWN].find("CheckConfirmed"))
    stage.check(f"{_KNOWN} is held, and {_NEW} is not", stage.is_held(_KNOWN) and not stage.is_held(_NEW))
    stage.force_release(_KNOWN)


def _warning(stage: Stage) -> str | None:
    status = stage.gpugate("status")
    words = " ".join(status.split())
    return status if "has never passed on this type" in words and "CUDA_ERROR_UNKNOWN" in words else None


SCENES = [
    Scene(
        "awkward-fleet",
        "Odd but healthy nodes stop no pod, and blame needs a baseline",
        awkward_fleet,
        NO_BOOT_TEST,
    )
]
