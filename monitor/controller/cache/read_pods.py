"""Turns pods into the few fields that decisions need.

Nearly all of a pod is written by its user, so any field may be forged or malformed.
"""

import sys
from contextlib import suppress
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.baselines import Test
from gpugate.api.findings import Verdict
from gpugate.api.notice import notice_of
from gpugate.api.record import Json
from gpugate.checking.channel import RUNNER_UNAVAILABLE
from gpugate.checking.termination import last_termination, read_termination
from gpugate.config.root import Settings
from gpugate.kube.claims import claim_names, uses_gpu
from gpugate.kube.drain_policy import DrainPolicy, read_annotations
from gpugate.kube.events import epoch
from gpugate.kube.pods import annotations_of, check_containers, check_of, effective_requests, is_mirror
from gpugate.kube.slinky import read_slurmd
from gpugate.kube.stack import pod_tolerates
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Outcome, Owner, Pod
from monitor.controller.gangs.launchers import needs_its_gang, rank_of, shared_work_of

_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"
_NETWORKS = {"k8s.v1.cni.cncf.io/networks", "networking.gke.io/interfaces"}
_ENDED = ("Succeeded", "Failed")
# A user can write any figure into a check's result. A figure above these limits (seconds, and GB/s) is no
# real measurement, and would spoil a histogram.
_MAX_CHECK_SECONDS, _MAX_BUS_BANDWIDTH = 86400.0, 100_000.0
_MAX_TESTS = 48  # the most passed tests that are kept from one result


def read_drain_policy(obj: Json) -> DrainPolicy | None:
    return read_annotations(annotations_of(obj))


def read_owner(obj: Json) -> Owner | None:
    """Returns the owner that controls an object, if it has one."""
    for owner in obj["metadata"].get("ownerReferences", ()):
        if owner.get("controller"):
            return Owner(*(sys.intern(owner[key]) for key in ("apiVersion", "kind", "name", "uid")))
    return None


class _Devices(NamedTuple):
    """The extended resources that a pod requests, each with its count."""

    gpus: tuple[tuple[str, int], ...]
    rdma: tuple[tuple[str, int], ...]
    has_others: bool  # the pod also requests a device that is not a GPU, which may be an RDMA adapter


def _read_devices(spec: Json, settings: Settings) -> _Devices:
    kinds, requests = settings.resource_names, effective_requests(spec)
    devices = {sys.intern(name): ceil(count) for name, count in requests.items() if "/" in name and count > 0}
    gpus = tuple((name, count) for name, count in devices.items() if kinds.is_gpu(name))
    rdma = tuple((name, count) for name, count in devices.items() if kinds.is_rdma(name))
    return _Devices(gpus, rdma, has_others=len(devices) > len(gpus))


def _step_of(pod: Json, own_namespace: str) -> str:
    """Returns the name of the test or repair step for which gpugate created a pod, or "" for a user's pod.

    The label counts only in gpugate's own namespace.
    """
    metadata = pod["metadata"]
    if metadata["namespace"] != own_namespace:
        return ""
    return str(metadata.get("labels", {}).get(names.STEP_LABEL, ""))


def _is_daemon_or_mirror(pod: Json, owner: Owner | None) -> bool:
    return is_mirror(pod) or (owner is not None and owner.kind == "DaemonSet")


def _keeps_state(spec: Json, owner: Owner | None) -> bool:
    """Says whether a pod belongs to a StatefulSet and has a volume, which may tie it to its node."""
    if owner is None or owner.kind != "StatefulSet":
        return False
    return any("persistentVolumeClaim" in volume for volume in spec.get("volumes", ()))


def _matters_without_checks(pod: Json, devices: _Devices, *, daemon_or_mirror: bool) -> bool:
    """Says whether any decision can depend on a user's pod in which no check has ended."""
    spec, phase = pod["spec"], pod.get("status", {}).get("phase")
    if phase in _ENDED:  # the owner of a failed GPU pod may still need to be told of a fault
        return phase == "Failed" and bool(devices.gpus or spec.get("resourceClaims"))
    return not daemon_or_mirror or bool(devices.gpus or devices.rdma or _reads_probation(spec))


def read_pod(pod: Json, settings: Settings, own_namespace: str) -> Pod | None:
    """Returns what the controller keeps of a pod, or None if no decision depends on the pod."""
    metadata, spec, phase = pod["metadata"], pod["spec"], pod.get("status", {}).get("phase")
    step, owner = _step_of(pod, own_namespace), read_owner(pod)
    node = spec.get("nodeName") or (step and annotations_of(pod).get(names.NODE_ANNOTATION))
    if not node or (step and owner and owner.kind == "Job"):  # a repair is followed by its Job, not its pod
        return None
    devices, outcomes = _read_devices(spec, settings), _outcomes(pod, own=bool(step))
    daemon_or_mirror = _is_daemon_or_mirror(pod, owner)
    if not (step or outcomes or _matters_without_checks(pod, devices, daemon_or_mirror=daemon_or_mirror)):
        return None
    uses_gpus, has_checks = bool(devices.gpus or spec.get("resourceClaims")), bool(check_containers(pod))
    return Pod(
        namespace=sys.intern(metadata["namespace"]),
        name=metadata["name"],
        uid=metadata["uid"],
        node=sys.intern(node),
        created=epoch(metadata.get("creationTimestamp")),
        owner=owner,
        gpus=devices.gpus,
        rdma=devices.rdma,
        uses_gpus=uses_gpus,
        claims=claim_names(pod),
        daemon_or_mirror=daemon_or_mirror,
        tolerant=any(pod_tolerates(spec, taint) for taint in (names.UNHEALTHY_TAINT, names.CORDON_TAINT)),
        may_use_rdma=devices.has_others or _reaches_devices(pod),
        keeps_state=_keeps_state(spec, owner),
        would_return=_would_return(pod),
        grouped=_LEADER_WORKER_SET in metadata.get("labels", {}),
        runs_once=spec.get("restartPolicy") == "Never",
        unstarted=is_unstarted(pod, settings) and (uses_gpus or has_checks),
        unchecked=not has_checks,
        scheduled="nodeName" in spec,
        finished=phase in _ENDED,
        failed=phase == "Failed",
        reads_probation=_reads_probation(spec),
        gang="" if step else sys.intern(shared_work_of(pod)),
        needs_gang=not step and needs_its_gang(pod),
        rank=sys.intern(rank_of(pod)) if uses_gpus else "",
        notice=notice_of(pod),
        deletion_deadline=epoch(metadata.get("deletionTimestamp")) or None,
        forced=metadata.get("deletionGracePeriodSeconds") == 0,
        drain_policy=read_drain_policy(pod),
        slurmd=read_slurmd(pod),
        outcomes=outcomes,
        step=step,
    )


def waits_without_preempting(pod: Json, settings: Settings, own_namespace: str) -> bool:
    """Says whether a GPU pod waits for a node, and would not preempt gpugate's test of an idle node.

    Schedulers other than the default one, such as Volcano, preempt only their own pods.
    """
    spec = pod["spec"]
    gentle = spec.get("preemptionPolicy") == "Never" or spec.get("schedulerName") != "default-scheduler"
    return (
        gentle
        and not (spec.get("nodeName") or spec.get("schedulingGates"))
        and pod["metadata"]["namespace"] != own_namespace
        and any(map(settings.resource_names.is_gpu, effective_requests(spec)))
    )


def salvage_pod(pod: Json) -> Pod | None:
    """Reads only the fields that a drain needs, from a pod that `read_pod` cannot read.

    The pod counts as running on GPUs, so that a drain waits for it.
    """
    metadata, node = pod["metadata"], pod["spec"].get("nodeName")
    if not node or pod.get("status", {}).get("phase") in _ENDED:
        return None
    owner = drain_policy = slurmd = None
    with suppress(Exception):
        slurmd = read_slurmd(pod)
    with suppress(Exception):
        owner, drain_policy = read_owner(pod), read_drain_policy(pod)
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        node=node,
        created=epoch(metadata.get("creationTimestamp")),
        owner=owner,
        uses_gpus=True,
        daemon_or_mirror=owner is not None and owner.kind == "DaemonSet",
        deletion_deadline=epoch(metadata.get("deletionTimestamp")) or None,
        forced=metadata.get("deletionGracePeriodSeconds") == 0,
        drain_policy=drain_policy,
        slurmd=slurmd,
    )


def read_or_salvage_pod(pod: Json, settings: Settings, own_namespace: str) -> Pod | None:
    """Reads a pod whole, or else as much of it as a drain needs."""
    try:
        return read_pod(pod, settings, own_namespace)
    except Exception:
        return salvage_pod(pod)


def _reaches_devices(pod: Json) -> bool:
    """Says whether a pod could use an RDMA adapter without asking a device plugin for one."""
    spec = pod["spec"]
    paths = (
        volume["hostPath"]["path"].rstrip("/") for volume in spec.get("volumes", ()) if "hostPath" in volume
    )
    return bool(
        spec.get("hostNetwork")
        or spec.get("resourceClaims")
        or any(path in ("", "/dev") or path.startswith("/dev/infiniband") for path in paths)
        or any(container.get("securityContext", {}).get("privileged") for container in spec["containers"])
        or not _NETWORKS.isdisjoint(annotations_of(pod))
    )


def _reads_probation(spec: Json) -> bool:
    """Says whether a pod's required node affinity refers to the probation label."""
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    return any(
        rule["key"] == names.PROBATION_LABEL for term in terms for rule in term.get("matchExpressions", ())
    )


def _would_return(pod: Json) -> bool:
    """Says whether a pod's replacement would come back to the held node.

    That is so if the pod's author set `nodeName`, or if the pod tolerates gpugate's taint by name. The
    managed fields show who set `nodeName`: a value that the scheduler has set belongs to no field manager.
    """
    written = (
        entry.get("fieldsV1", {}).get("f:spec", ()) for entry in pod["metadata"].get("managedFields", ())
    )
    tolerated = (toleration.get("key") for toleration in pod["spec"].get("tolerations", ()))
    return names.UNHEALTHY_TAINT in tolerated or any("f:nodeName" in fields for fields in written)


def is_unstarted(pod: Json, settings: Settings) -> bool:
    """Says whether none of a pod's work has begun.

    The work is the app containers, and the init containers that have GPUs and are not gpugate's checks.
    """
    spec, status, checks = pod["spec"], pod.get("status", {}), check_containers(pod)
    if status.get("phase") != "Pending":
        return False
    work = {container["name"] for container in spec["containers"]} | {
        container["name"]
        for container in spec.get("initContainers", ())
        if container["name"] not in checks
        and (container.get("resources", {}).get("claims") or uses_gpu(container, settings.resource_names, {}))
    }
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return not any(
        status["name"] in work and (status.get("containerID") or status.get("lastState"))
        for status in statuses
    )


def _outcomes(pod: Json, *, own: bool) -> tuple[Outcome, ...]:
    """Returns how each of a pod's checks last ended. An `own` pod is one of gpugate's test pods."""
    spec, status = pod["spec"], pod.get("status", {})
    containers, statuses = spec.get("initContainers", []), status.get("initContainerStatuses", [])
    if own:  # a test pod runs its last check as its main container
        containers, statuses = containers + spec["containers"], statuses + status.get("containerStatuses", [])
    checks = {container["name"]: check for container in containers if (check := check_of(container))}
    outcomes = []
    for container_status in statuses:
        check, ended = checks.get(container_status["name"]), last_termination(container_status)
        if check and ended:
            outcomes.append(_outcome(sys.intern(printable(check, 63)), ended, own=own))
    return tuple(outcomes)


def _outcome(check: str, ended: Json, *, own: bool) -> Outcome:
    """Returns the outcome of one check, from the state in which its container ended."""
    code, finished = ended["exitCode"], epoch(ended.get("finishedAt"))
    verdict, result = read_termination(check, ended)
    seconds = result.seconds if result else max(0, finished - (epoch(ended.get("startedAt")) or finished))
    busbw = result.busbw if result and (result.busbw or 0) <= _MAX_BUS_BANDWIDTH else None
    unanswered = result is not None and result.code == RUNNER_UNAVAILABLE
    not_run = result is not None and bool(result.not_run) and verdict is Verdict.INCONCLUSIVE
    kept = result if own or not (verdict is Verdict.HEALTHY or not_run) else None
    # Keep only the tests that ran in the pod itself. Tests that the runner ran were for a user's pod, and a
    # user's pod creates no baseline.
    passed = tuple(test for test in result.tests_passed() if test.in_pod) if result else ()
    seconds = min(seconds, _MAX_CHECK_SECONDS)
    return Outcome(
        check,
        finished,
        code,
        verdict,
        seconds,
        busbw,
        kept,
        unanswered,
        not_run,
        _one_copy(passed[:_MAX_TESTS]),
    )


@lru_cache(maxsize=64)
def _one_copy(tests: tuple[Test, ...]) -> tuple[Test, ...]:
    """Returns a shared tuple that equals `tests`, which saves memory in a large fleet."""
    return tests


def ignores_eviction(job: Json) -> bool:
    """Says whether a Job's pod failure policy keeps an evicted pod from using up a retry.

    The first rule that matches applies. An evicted pod could match any rule on exit codes, so every rule
    before the one for `DisruptionTarget` must be an `Ignore` too.
    """
    for rule in job["spec"].get("podFailurePolicy", {}).get("rules", ()):
        if rule["action"] != "Ignore":
            return False
        if {"type": "DisruptionTarget", "status": "True"} in (rule.get("onPodConditions") or ()):
            return True
    return False
