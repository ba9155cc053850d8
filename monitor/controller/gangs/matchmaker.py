"""Puts the pods that wait at the check `nccl-peers` into groups, and annotates each pod with its group.

A gang is the pods of one distributed job. A group is those of its members that test the network together. A
"suspect" is gpugate's test pod that repeats the check, and its "partners" are pods on healthy nodes.
"""

import logging
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.checking.groups import Assignment, Member, form_groups
from gpugate.checking.policy import Policies
from gpugate.kube.client import CONFLICT, ApiError, namespaced
from gpugate.kube.pods import has_finished
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.check_pod import runtime_class_of
from monitor.controller.gangs.members import GangPod, Stage, is_due, read_gang_pod, would_leave_one_alone
from monitor.controller.gangs.partners import choose_partners, partner_pod
from monitor.controller.reconciler import ControllerContext, Reconciler
from monitor.controller.statuses import patch_pod_status

log = logging.getLogger(__name__)

_POLL_INTERVAL = 0.25  # seconds
# A pod may use the host's network, so these avoid the launchers' ports, the NodePorts and the ephemeral
# ports.
_PORTS = range(21000, 22000)
_NO_GANG = f"the pod is in no gang that gpugate knows; see the annotation {names.GANG_ANNOTATION}"
_NO_MEMBER = "no other member of its gang is at this check on another node"
_NO_PARTNER = "no healthy node of its model has a free GPU and adapters, to be its partner"


Gang = tuple[str, ...]  # empty for the pods that are in no gang


@dataclass
class _Entry:
    """A member of a gang, and what has been done for the member since it reached its present stage."""

    pod: GangPod
    since: float  # when it reached that stage
    assigned: bool = False  # its group has been chosen
    partner_nodes: list[NodeSnapshot] | None = None  # for a suspect; None until they are chosen
    partners: int | None = None  # how many of those nodes have a partner pod; None until the pods are created


class _Message(NamedTuple):
    pod: GangPod
    assignment: str

    def __str__(self) -> str:
        """Names the pod for the log, and leaves out the group's secret."""
        return f"{self.pod.namespace}/{self.pod.name}"


class GroupWriter(Reconciler[_Message]):
    """Writes each pod's group into its annotation. The group's other members wait for the pod to read it."""

    name = "groups"
    workers = 16
    longest_pause = 2.0

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        self.pods = context.cache.pods.add_store(_read_if_member)

    def needs(self) -> Sequence[threading.Event]:
        return ()

    def reconcile(self, key: _Message) -> None:
        present = self.pods.get(f"{key.pod.namespace}/{key.pod.name}")
        if present and present.stage is Stage.WAITING:
            patch_pod_status(self._api, key.pod, annotations={names.PEERS_ANNOTATION: key.assignment})


def _read_if_member(pod: Json) -> GangPod | None:
    is_member = names.PEERS_LABEL in pod["metadata"].get("labels", {}) and not has_finished(pod)
    return read_gang_pod(pod) if is_member else None


class Matchmaker(Reconciler[Gang]):
    """Chooses the groups. Its keys are gangs. After a restart, it chooses any unwritten group again."""

    name = "gangs"
    longest_pause = 2.0

    def __init__(self, context: ControllerContext, writer: GroupWriter) -> None:
        super().__init__(context)
        self._policies, self._writer = Policies(context.settings), writer
        self._gangs: dict[Gang, dict[str, _Entry]] = {}  # by the pod's uid
        self._waited_in_vain: set[Gang] = set()  # the gangs that have already waited for `longest_wait`
        writer.pods.listeners.append(self._on_pod)

    def initial_keys(self) -> Iterable[Gang]:
        return self._gangs.copy()

    def _on_pod(self, key: str, old: GangPod | None, new: GangPod | None) -> None:
        """Keeps each gang's list of members, and queues the gangs that have changed."""
        if old and new and (old.uid, old.gang, old.stage) == (new.uid, new.gang, new.stage):
            self._gangs[new.gang][new.uid].pod = new
        elif new:
            self._gangs.setdefault(new.gang, {})[new.uid] = _Entry(new, self._api.now())
        if old and not (new and (old.uid, old.gang) == (new.uid, new.gang)):
            del self._gangs[old.gang][old.uid]
            if not self._gangs[old.gang]:
                del self._gangs[old.gang]
                self._waited_in_vain.discard(old.gang)
        for pod in filter(None, (old, new)):
            self.enqueue(pod.gang)

    def reconcile(self, key: Gang) -> None:
        """Puts a gang's waiting members into groups, or looks again soon if more are expected."""
        members = list(self._gangs.get(key, {}).copy().values())
        waiting = {e.pod.uid: e for e in members if e.pod.stage is Stage.WAITING and not e.assigned}
        if not waiting:
            return
        if key:
            # The cache may not yet show the annotation of a member that has just been given its group.
            pods = [replace(e.pod, stage=Stage.AWAY) if e.assigned else e.pod for e in members]
            assignments = list(self._groups(pods, list(waiting.values())))
        else:
            assignments = [(entry.pod, Assignment(alone=_NO_GANG)) for entry in waiting.values()]
        for pod, assignment in assignments:
            waiting[pod.uid].assigned = True
            self._writer.enqueue(
                _Message(pod, assignment.model_dump_json(exclude_none=True)), Priority.URGENT
            )
        if not assignments:
            self.enqueue_after(key, _POLL_INTERVAL)

    def _groups(self, members: list[GangPod], waiting: list[_Entry]) -> Iterator[tuple[GangPod, Assignment]]:
        """Yields the group of each member that waits, or nothing while more members are expected."""
        own = (e for e in waiting if e.pod.namespace == self._namespace and e.pod.step and not e.pod.size)
        if suspect := next(own, None):
            if suspect.partners is None:
                suspect.partners = self._recruit(suspect)
            members = [replace(pod, size=1 + suspect.partners) for pod in members]
        now, settings = self._api.now(), self._policies.of(members[0].namespace).checks.nccl_peers
        waited, gang = now - min(entry.since for entry in waiting), members[0].gang
        if not is_due(members, waited, settings.wait, now):
            return
        # Some gangs never have all of their members at once. Such a gang gets the longer wait only once.
        if not suspect and gang not in self._waited_in_vain and would_leave_one_alone(members):
            if waited < settings.longest_wait:
                return
            self._waited_in_vain.add(gang)
        for group in form_groups([(entry.pod, self._member(entry.pod)) for entry in waiting]):
            if len(group) == 1:
                yield group[0][0], Assignment(alone=_NO_PARTNER if suspect else _NO_MEMBER)
            else:
                yield from _assign(group)

    def _member(self, pod: GangPod) -> Member:
        node = self._cache.nodes.get(pod.node)
        return Member(node=pod.node, switch=node.switch if node else "")

    def _recruit(self, entry: _Entry) -> int:
        """Creates a suspect's partner pods, and returns how many exist. A retry uses the same nodes."""
        if entry.partner_nodes is None:
            suspect = self._cache.snapshot(entry.pod.node)
            others = filter(None, map(self._cache.snapshot, self._cache.nodes.snapshot()))
            entry.partner_nodes = choose_partners(suspect, others, self._settings) if suspect else []
        created = 0
        for number, view in enumerate(entry.partner_nodes):
            try:
                self._create_partner(entry.pod, number, view)
            except ApiError as error:
                if error.throttled:
                    raise
                if error.status != CONFLICT:
                    log.warning(
                        "cannot create a partner", extra={"node": view.node.name, "error": str(error)}
                    )
                    continue
            created += 1
        return created

    def _create_partner(self, pod: GangPod, number: int, view: NodeSnapshot) -> None:
        manifest = partner_pod(pod, number, view, self._settings, runtime_class_of(self._api, self._settings))
        self._api.create(namespaced(self._namespace, "pods"), manifest)


def _assign(group: Sequence[tuple[GangPod, Member]]) -> Iterator[tuple[GangPod, Assignment]]:
    """Yields the assignment of each member of a group. All share one address, port and secret."""
    shared = {
        "members": [member for _, member in group],
        "address": group[0][0].address,
        "port": secrets.choice(_PORTS),
        "secret": secrets.token_hex(16),
    }
    for me, (pod, _) in enumerate(group):
        yield pod, Assignment.model_validate(shared | {"me": me})
