"""Reads how far each member of a gang has come, and decides when the waiting members are put into groups.

A gang is the pods of one distributed job. A group is the members that run the check `nccl-peers` together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.events import epoch
from gpugate.kube.pods import annotations_of, check_of, has_ended
from monitor.controller.gangs.launchers import WAITS_FOR_A_MEMBER, gang_of

# A launcher creates its pods, and a scheduler places them, within this many seconds of each other.
_MAX_ARRIVAL_GAP = 4.0


class Stage(Enum):
    UNPLACED = auto()  # the pod has no node yet
    COMING = auto()  # it has a node, but has not reached the check
    WAITING = auto()  # it has reached the check, and waits for its group
    AWAY = auto()  # it has its group, has gone past the check, or cannot reach it soon


@dataclass(frozen=True, slots=True)
class GangPod:
    namespace: str
    name: str
    uid: str
    node: str
    address: str  # the pod's IP; empty until it has one
    gang: tuple[str, ...]
    size: int  # the gang's stated size; 0 if it is not stated
    stage: Stage
    created: float
    step: str = ""  # the label `gpugate.io/step`, which counts only in gpugate's own namespace
    gated: bool = False  # a scheduling gate holds the pod back, perhaps until another member is ready


def read_gang_pod(pod: Json) -> GangPod:
    metadata, (gang, size) = pod["metadata"], gang_of(pod)
    return GangPod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        node=pod["spec"].get("nodeName", ""),
        address=pod.get("status", {}).get("podIP", ""),
        gang=gang,
        size=size,
        stage=_stage(pod),
        created=epoch(metadata.get("creationTimestamp")),
        step=metadata.get("labels", {}).get(names.STEP_LABEL, ""),
        gated=bool(pod["spec"].get("schedulingGates")),
    )


def _stage(pod: Json) -> Stage:
    """Returns how near a pod is to running `nccl-peers`.

    A pod counts as waiting once the check is its next container, because the kubelet reports a container's
    start only later.
    """
    spec, status = pod["spec"], pod.get("status", {})
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    at = next(
        (at for at, container in enumerate(containers) if check_of(container) == names.NCCL_PEERS), None
    )
    if at is None or has_ended(pod) or names.PEERS_ANNOTATION in annotations_of(pod):
        return Stage.AWAY
    listed = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    statuses = {entry["name"]: entry for entry in listed}
    before = [
        container["name"]
        for container in containers[:at]
        if not _is_past(container, statuses.get(container["name"], {}))
    ]
    failing = any(statuses.get(name, {}).get("lastState") for name in before)
    over = "terminated" in statuses.get(containers[at]["name"], {}).get("state", {})
    if over or failing or not WAITS_FOR_A_MEMBER.isdisjoint(before):
        return Stage.AWAY
    if not spec.get("nodeName"):
        return Stage.UNPLACED
    return Stage.WAITING if not before and status.get("podIP") else Stage.COMING


def _is_past(container: Json, status: Json) -> bool:
    """Says whether a container lets the next one start: a sidecar has started, or another has succeeded."""
    if container.get("restartPolicy") == "Always":
        return bool(status.get("started"))
    return bool(status.get("state", {}).get("terminated", {}).get("exitCode") == 0)


def is_due(members: Sequence[GangPod], waited: float, wait: float, now: float) -> bool:
    """Says whether the waiting members should be put into groups now.

    They have waited for `waited` seconds, and `wait` is the limit. They wait for a member whose pod does not
    exist only if the gang states its size, or for a moment after the newest pod was created.
    """
    size = max(member.size for member in members)
    if waited >= wait:
        return True
    if len(members) < size or any(member.stage is Stage.COMING for member in members):
        return False
    unplaced = [member for member in members if member.stage is Stage.UNPLACED]
    return now >= max(member.created for member in members) + _MAX_ARRIVAL_GAP or (size > 0 and not unplaced)


def would_leave_one_alone(members: Sequence[GangPod]) -> bool:
    """Says whether a longer wait could give a partner to a member that would otherwise have none.

    That is so if only one node has waiting members, or only one member is still on its way. Two pods on the
    same node cannot be partners.
    """
    waiting = {member.node for member in members if member.stage is Stage.WAITING}
    late = [member for member in members if member.stage in (Stage.COMING, Stage.UNPLACED)]
    missing = max(0, max(member.size for member in members) - len(members))
    expected = missing + sum(member.node not in waiting and not member.gated for member in late)
    return expected == 1 or (expected > 1 and len(waiting) == 1)
