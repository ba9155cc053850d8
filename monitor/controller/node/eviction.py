"""The one way in which gpugate evicts a pod. `objection` is the policy, and `Evictor.evict` enforces it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from gpugate.api.names import Mode
from gpugate.api.notice import PLANNED_EVICTION_EVENT
from gpugate.config.root import Settings
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.cache.read_pods import ignores_eviction, is_unstarted
from monitor.controller.cache.snapshot import NodeSnapshot, Pod

# The owners that simply replace an evicted pod. Any other owner, such as a workflow or a training operator,
# may treat an eviction as a failure.
_REPLACING = (("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController"))
_JOB = ("batch/v1", "Job")
# The limit on evictions from nodes that are not faulty (`Grounds.ADMISSION`). On faulty nodes, the budgets
# for holds and drains limit the evictions.
_MAX_PER_MINUTE = 30


class Grounds(StrEnum):
    """Why a pod is to be evicted. In the comments, "it" is the pod."""

    DRAIN = "drain"  # its node is being drained, and any wait that the pod asks for is over
    FAILED_CHECK = "failedCheck"  # its own failed check keeps it from ever starting
    UNSTARTED = "unstarted"  # it has yet to start on a node that is held
    ADMISSION = "admission"  # it has yet to start, and has no checks or cannot get their image
    PLUGIN_RESTART = "pluginRestart"  # it is the device plugin, and has withdrawn a healthy GPU


@dataclass(frozen=True)
class Evict:
    pod: Pod
    grounds: Grounds
    why: str
    planned: bool = False  # the eviction is for maintenance, not for a fault

    @property
    def event_reason(self) -> str:
        if self.grounds is Grounds.ADMISSION:
            return "EvictedUnstarted"
        return PLANNED_EVICTION_EVENT if self.planned else "Evicted"


class Circumstances(NamedTuple):
    """What an eviction depends on besides the pod."""

    mode: Mode
    managed: bool
    paused: bool
    draining: bool = False  # the node's record shows a drain, so the budgets have already allowed it
    namespace_policy: DrainPolicy | None = None

    @classmethod
    def of(cls, view: NodeSnapshot, pod: Pod, settings: Settings) -> "Circumstances":
        policy, paused = view.namespace_policies.get(pod.namespace), view.pause is not None
        return cls(settings.mode_of(view.node.pool), view.node.managed, paused, view.spec.is_evicting, policy)


def has_controller(pod: Pod) -> bool:
    """Says whether something would create the pod again, on another node."""
    return pod.owner is not None and not pod.daemon_or_mirror


class StatedBy(Enum):
    POD = auto()
    NAMESPACE = auto()
    SLURM = auto()


class StatedPolicy(NamedTuple):
    policy: str | None  # "evict" or "wait"; None if nothing states a policy
    deadline: float | None  # how many seconds a drain is asked to wait at most
    by: StatedBy


def stated_policy(pod: Pod, namespace_policy: DrainPolicy | None) -> StatedPolicy:
    """Returns what the drain annotations ask for. A pod's annotations override its namespace's.

    A `slurmd` pod never completes. So a drain waits for such a pod only until Slurm's jobs in it have ended.
    """
    own, inherited = pod.drain_policy or DrainPolicy(), namespace_policy or DrainPolicy()
    deadline = inherited.deadline if own.deadline is None else own.deadline
    if pod.slurmd:
        policy = (own.policy or "wait") if pod.has_running_work else "evict"
        return StatedPolicy(policy, deadline, StatedBy.SLURM)
    if own.policy:
        return StatedPolicy(own.policy, deadline, StatedBy.POD)
    return StatedPolicy(inherited.policy, deadline, StatedBy.NAMESPACE)


def objection(eviction: Evict, circumstances: Circumstances, settings: Settings) -> str:
    """Says why a pod must not be evicted. An empty string means that the pod may be evicted."""
    pod = eviction.pod
    if circumstances.mode is Mode.OBSERVE or circumstances.paused or not circumstances.managed:
        return "gpugate may not act on its node"
    if eviction.grounds is Grounds.PLUGIN_RESTART:
        return "" if circumstances.mode is Mode.REPAIR else "the mode allows no repair"
    if pod.daemon_or_mirror:
        return "it belongs on its node"
    if eviction.grounds is Grounds.DRAIN:
        return "" if circumstances.draining else "no drain is recorded for its node"
    if pod.owner is None:
        return "nothing would create it again"
    if eviction.grounds is Grounds.FAILED_CHECK:
        return ""
    stated = stated_policy(pod, circumstances.namespace_policy).policy
    if (stated or settings.drain.policy) == "wait":
        return "it asks a drain to wait for it"
    kind = (pod.owner.api_version, pod.owner.kind)
    replaced_at_no_cost = kind == _JOB or (kind in _REPLACING and not (pod.grouped or pod.keeps_state))
    return "" if stated == "evict" or replaced_at_no_cost else "its owner may lose work over it"


class Evictor:
    def __init__(self, api: Api, settings: Settings, leading: Callable[[], bool]) -> None:
        self._api, self._settings, self._leading = api, settings, leading
        self._recent: deque[float] = deque(maxlen=_MAX_PER_MINUTE)

    def has_room(self) -> bool:
        """Says whether another pod may be evicted from a node that is not faulty."""
        return len(self._recent) < _MAX_PER_MINUTE or time.monotonic() > self._recent[0] + 60

    def evict(self, eviction: Evict, circumstances: Circumstances) -> bool:
        """Evicts a pod unless a guard forbids it, and says whether it did.

        The caller has just read the circumstances from the API server. A PodDisruptionBudget's refusal is
        raised as an error.
        """
        pod = eviction.pod
        if objection(eviction, circumstances, self._settings):
            return False
        must_be_unstarted = eviction.grounds in (Grounds.UNSTARTED, Grounds.ADMISSION)
        if must_be_unstarted and not self._loses_nothing(pod, circumstances):
            return False
        if eviction.grounds is Grounds.ADMISSION:
            if not self.has_room():
                return False
            self._recent.append(time.monotonic())
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        if not self._leading():
            return False
        try:
            self._api.create(f"{namespaced(pod.namespace, 'pods', pod.name)}/eviction", body)
        except ApiError as error:
            if error.status in (404, 409):  # it is gone, or another pod has its name
                return False
            raise
        return True

    def _loses_nothing(self, pod: Pod, circumstances: Circumstances) -> bool:
        """Asks the API server whether the pod is still unstarted, and its eviction costs no Job a retry.

        The cache cannot answer: its pods can be minutes behind its nodes, and users' Jobs are not cached.
        """
        owner, stated = pod.owner, stated_policy(pod, circumstances.namespace_policy).policy
        if owner and (owner.api_version, owner.kind) == _JOB and stated != "evict":
            job = self._api.find(namespaced(pod.namespace, "jobs", owner.name, group="batch/v1"))
            if not (job and ignores_eviction(job)):
                return False
        found = self._api.find(namespaced(pod.namespace, "pods", pod.name))
        return found is not None and is_unstarted(found, self._settings)
