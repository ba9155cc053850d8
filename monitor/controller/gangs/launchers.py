"""Reads which gang a pod belongs to, from the labels and annotations that each launcher sets.

A gang is a group of pods that run one distributed job together. A launcher is the operator or scheduler that
creates or groups those pods.
"""

from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.pods import annotations_of
from monitor.controller.gangs.rendezvous import shows_rendezvous


class Launcher(NamedTuple):
    """How one launcher marks its pods. Each key names a label, an annotation, or a field of the spec."""

    name: str
    gang: str  # the key whose value names the gang
    parts: tuple[str, ...] = ()  # keys that tell apart the gangs, or the attempts, that have the same name
    only_with: str = ""  # if set, a key that the pod must also have
    # The key of the gang's size. It is left empty for a launcher that creates some pods only after others
    # have started, because waiting for the whole gang would then never end.
    size: str = ""


_LWS, _JOBSET, _KUBEFLOW = "leaderworkerset.sigs.k8s.io", "jobset.sigs.k8s.io", "training.kubeflow.org"

# The first row that matches is used. The rows of operators that create pods come before those of schedulers,
# because a scheduler may label a pod only later. "any" is gpugate's own annotation, for any launcher.
LAUNCHERS = (
    Launcher("any", names.GANG_ANNOTATION, size=names.GANG_SIZE_ANNOTATION),
    Launcher("LeaderWorkerSet", f"{_LWS}/name", (f"{_LWS}/group-index",)),
    Launcher("JobSet, TrainJob", f"{_JOBSET}/jobset-name", (f"{_JOBSET}/restart-attempt",)),
    Launcher("PyTorchJob, MPIJob", f"{_KUBEFLOW}/job-name", (f"{_KUBEFLOW}/operator-name",)),
    Launcher("KubeRay", "ray.io/cluster", ("ray.io/worker-group-replica-name",)),
    Launcher(
        "Indexed Job", "batch.kubernetes.io/controller-uid", (), "batch.kubernetes.io/job-completion-index"
    ),
    Launcher("Grove", "grove.io/podgang"),
    Launcher("Volcano", "scheduling.k8s.io/group-name", ("volcano.sh/job-version",)),
    Launcher("Kueue", "kueue.x-k8s.io/pod-group-name"),
    Launcher("Kubernetes", "schedulingGroup.podGroupName"),
    Launcher(
        "Kubernetes 1.35", "workloadRef.name", ("workloadRef.podGroup", "workloadRef.podGroupReplicaKey")
    ),
    Launcher("Coscheduling", "scheduling.x-k8s.io/pod-group"),
    Launcher("KAI", "pod-group-name"),
)
# A pod has one of these keys only if it cannot work without the rest of its gang. The other keys above say
# only that pods are created or scheduled together.
_MARKS_OF_DEPENDENCE = (
    names.GANG_ANNOTATION,
    f"{_LWS}/group-index",
    f"{_JOBSET}/coordinator",
    f"{_KUBEFLOW}/job-name",
    "ray.io/worker-group-replica-name",
)
# Init containers that wait until another member is ready. The gang does not wait for a pod that has yet to
# pass such a container, because both would then wait for each other.
WAITS_FOR_A_MEMBER = frozenset({"init-pytorch", "wait-gcs-ready", "wait-for-master", "grove-initc"})
_RANKS = (
    f"{_LWS}/worker-index",
    f"{_KUBEFLOW}/replica-index",
    "batch.kubernetes.io/job-completion-index",
    "volcano.sh/task-index",
)
_MAX_SIZE_DIGITS = len("10000")


def gang_of(pod: Json) -> tuple[tuple[str, ...], int]:
    """Returns a pod's gang, or () if it has none; and the gang's size, or 0 if that is not stated."""
    metadata, spec = pod["metadata"], pod["spec"]
    marks = annotations_of(pod) | metadata.get("labels", {})
    for field in ("schedulingGroup", "workloadRef"):
        marks |= {f"{field}.{key}": value for key, value in spec.get(field, {}).items()}
    for launcher in LAUNCHERS:
        if (name := marks.get(launcher.gang, "").strip()) and (
            not launcher.only_with or launcher.only_with in marks
        ):
            size = marks.get(launcher.size, "").strip()
            gang = (
                metadata["namespace"],
                launcher.name,
                name[:253],
                *(marks.get(key, "") for key in launcher.parts),
            )
            return gang, int(size) if size.isdecimal() and len(size) <= _MAX_SIZE_DIGITS else 0
    return (), 0


def shared_work_of(pod: Json) -> str:
    """Returns a key for the pods that may need each other to go on, or "" for a pod that works alone.

    Some schedulers put the replicas of a Deployment into one group, but replicas do not need each other.
    """
    gang, _ = gang_of(pod)
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}
    annotations = annotations_of(pod)
    is_replica = "ReplicaSet" in owners and names.GANG_ANNOTATION not in annotations
    if is_replica or annotations.get(names.GANG_SIZE_ANNOTATION, "").strip() == "1":
        return ""
    return "/".join(gang)


def needs_its_gang(pod: Json) -> bool:
    """Says whether there is evidence that the pod cannot go on without the other pods of its gang.

    Telling a pod of another member's disruption may make the pod leave, so gpugate tells it only with
    this evidence. Explaining a pod's exit by another member's fault is harmless, and needs only
    `shared_work_of`.
    """
    if not shared_work_of(pod):
        return False
    marks = annotations_of(pod) | pod["metadata"].get("labels", {})
    return any(marks.get(key, "").strip() for key in _MARKS_OF_DEPENDENCE) or shows_rendezvous(pod["spec"])


def rank_of(pod: Json) -> str:
    """Returns a pod's number in its gang, or "" if its launcher gives none."""
    marks = annotations_of(pod) | pod["metadata"].get("labels", {})
    rank = next((marks[key] for key in _RANKS if key in marks), "")
    return rank if rank.isdecimal() and len(rank) <= _MAX_SIZE_DIGITS else ""
