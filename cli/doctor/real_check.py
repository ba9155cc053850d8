"""Runs the checks for real, for `gpugate doctor`, in a pod that takes one free GPU for a few seconds."""

import time
from collections.abc import Sequence

from cli.doctor.admission import probe_pod
from cli.doctor.result import Result, failed, ok, warning
from cli.views.fleet import FleetNode
from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.checking.termination import last_termination, read_termination
from gpugate.config.root import Settings
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.pods import check_containers
from monitor.controller.check_pod import runtime_class_of
from monitor.controller.manifests import PRIORITY_CLASS

# These three are in seconds.
_SCHEDULING_TIMEOUT = 15.0
_RUN_TIMEOUT = 180.0
_POLL_INTERVAL = 0.3
_MAIN_CONTAINER_LABEL = "nvml as gpugate's test pods run it"


def run_real_check(
    api: Api, settings: Settings, fleet: Sequence[FleetNode], namespaces: Sequence[str]
) -> Result:
    """Runs one pod in the first of the opted-in `namespaces`, judges its checks, and deletes it."""
    again = "run `gpugate doctor` again when that has changed"
    if not namespaces:
        return warning("no check was run for real, as no namespace has opted in", fix=again)
    free = [
        member.node
        for member in fleet
        if member.capacity.gpus.free >= 1 and member.node.gpu_resource and not member.spec.incident
    ]
    if not free:
        return warning(
            "no check was run for real, as no healthy node has a free GPU of a device plugin", fix=again
        )
    node, pods = free[0], namespaced(namespaces[0], "pods")
    try:
        pod = _test_pod(settings, node.name, node.gpu_resource, runtime_class_of(api, settings))
        name = api.create(pods, pod)["metadata"]["name"]
    except ApiError as error:
        fix = "run this as a user who may create the pod"
        return warning("no check was run for real: its pod was refused", [str(error)], fix=fix)
    try:
        return _judge(_wait_for_end(api, f"{pods}/{name}"), node.name)
    finally:
        api.delete(f"{pods}/{name}")


def _test_pod(settings: Settings, node: str, resource: str, runtime_class: str) -> Json:
    """Returns a pod that tries both ways of running a check.

    The webhook adds init containers to this pod, as it does to a user's pod. The pod's main container runs
    the check `nvml`, as gpugate's test pods do.
    """
    pod = probe_pod(settings)
    pod["spec"]["containers"][0] |= {
        "command": ["gpugate", "preflight", names.NVML],
        "imagePullPolicy": settings.images.pull_policy,
        "resources": {"limits": {resource: "1", "cpu": "1", "memory": "2Gi"}, "requests": {"cpu": "100m"}},
    }
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pod["spec"] |= {
        "restartPolicy": "Never",
        "priorityClassName": PRIORITY_CLASS,  # this class never preempts another pod
        "activeDeadlineSeconds": int(2 * _RUN_TIMEOUT),
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "imagePullSecrets": [{"name": name} for name in settings.images.pull_secrets],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
        },
    }
    if runtime_class:
        pod["spec"]["runtimeClassName"] = runtime_class
    return pod


def _wait_for_end(api: Api, path: str) -> Json:
    """Returns the pod once it has ended, or as it is when the time is up."""
    started = time.monotonic()
    while True:
        pod = api.get(path)
        allowed = _RUN_TIMEOUT if pod["spec"].get("nodeName") else _SCHEDULING_TIMEOUT
        if pod["status"]["phase"] in ("Succeeded", "Failed") or time.monotonic() > started + allowed:
            return pod
        time.sleep(_POLL_INTERVAL)


def _judge(pod: Json, node: str) -> Result:
    """Fails unless every check of the pod passed, or does not apply to the node."""
    if not pod["spec"].get("nodeName"):
        return warning(f"no check was run for real, as its pod found no room on {node}", fix="try again")
    statuses = {
        status["name"]: status
        for key in ("initContainerStatuses", "containerStatuses")
        for status in pod["status"].get(key, ())
    }
    checks = check_containers(pod) | {pod["spec"]["containers"][0]["name"]: names.NVML}
    passed, problems = [], []
    for container, check in checks.items():
        label = check if container.startswith(names.CONTAINER_PREFIX) else _MAIN_CONTAINER_LABEL
        has_passed, problem = _read_check(check, statuses.get(container, {}))
        if has_passed:
            passed.append(label)
        elif problem is not None:
            problems.append(f"{label}: {problem}")
    if problems:
        fix = "remove the cause named above; if only the test pods' way fails, see verify.runtimeClassName"
        return failed(f"a real pod's checks did not pass on {node}", problems, fix=fix)
    injected = ", ".join(label for label in passed if label != _MAIN_CONTAINER_LABEL)
    details = []
    if _MAIN_CONTAINER_LABEL in passed:
        details.append("its main container passed nvml too, so gpugate's test pods can test a node")
    return ok(f"a real pod on {node} passed its checks: {injected or 'none was injected'}", details)


def _read_check(check: str, status: Json) -> tuple[bool, str | None]:
    """Returns whether a container's check passed, and its problem.

    The problem is None if the check passed or does not apply to the node.
    """
    ended = last_termination(status)
    if ended:
        verdict, result = read_termination(check, ended)
        if verdict is Verdict.HEALTHY:
            return True, None
        if result:
            return False, None if result.not_run else result.message
    state = ended or status.get("state", {}).get("waiting", {})
    return False, state.get("message") or state.get("reason", "no result")
