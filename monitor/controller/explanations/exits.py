"""Reviews each error exit of a GPU pod, to tell the pod's owner whether a hardware fault can be ruled out.

A review waits until a fault that caused the exit would have been noticed. It goes into an annotation of the
pod. An Event also goes to the pod's top-level owner, because the pod may soon be deleted. A pod that never
fails costs no write.

A gang is the pods of one distributed job. A "doubt" is the reason why a fault cannot be ruled out on a node.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from cachetools import LRUCache, TTLCache

from gpugate.api.explanations import (
    AFTER_NOTICE_EVENT,
    EXIT_REVIEW_ANNOTATION,
    FAULT_LAG,
    LONGEST_HANG,
    NO_FAULT_EVENT,
    REVIEWED_WITHIN,
    UNEXPLAINED_EVENT,
    EventFacts,
    ExitReview,
    coming_disruption,
    exit_review_of,
    left_after,
)
from gpugate.api.notice import notice_of
from gpugate.api.record import Json, to_datetime
from gpugate.kube.exits import Exit, error_exit, program_start
from gpugate.kube.informer import key_of
from monitor.controller.cache.by_node import ByNode
from monitor.controller.cache.read_pods import read_owner
from monitor.controller.cache.snapshot import Pod
from monitor.controller.events import Event, RecordEvent
from monitor.controller.explanations import watched
from monitor.controller.explanations.fault_free import FaultFree
from monitor.controller.explanations.members import Members, Program
from monitor.controller.explanations.watched import Agent, Window
from monitor.controller.gangs.launchers import needs_its_gang, rank_of, shared_work_of
from monitor.controller.reconciler import ControllerContext, Reconciler, for_each
from monitor.controller.statuses import patch_pod_status

_AGENT_LABELS = {"app.kubernetes.io/name": "gpugate", "app.kubernetes.io/component": "agent"}
_WAVE_SECONDS, _RETRY_SECONDS = 5, 5.0
_MAX_REMEMBERED = 10_000

WaveKey = tuple[str, int]  # the gang, or the uid of a pod with no gang; and the number of the time slot


@dataclass
class _Wave:
    """The exits of one gang within a few seconds. They share a review, which covers all the gang's nodes."""

    seen: float  # when the controller saw the first exit
    nodes: dict[str, float] = field(default_factory=dict)  # by node, when the gang's member there started
    exits: dict[str, tuple[Pod, Exit]] = field(default_factory=dict)  # by the pod's uid


class ExitReviews(Reconciler[WaveKey]):
    name = "exit reviews"
    workers = 2

    def __init__(self, context: ControllerContext, record_event: RecordEvent) -> None:
        super().__init__(context)
        self._record_event = record_event
        self._lock = threading.Lock()
        self._members = Members(self._api.now)
        self._succeeded: LRUCache[str, None] = LRUCache(_MAX_REMEMBERED)  # the uids of pods that succeeded
        self._waves: dict[WaveKey, _Wave] = {}
        # The workloads that have recently had an Event, by uid.
        self._announced: TTLCache[str, bool] = TTLCache(_MAX_REMEMBERED, FAULT_LAG, self._api.now)
        self._agents: ByNode[Agent] = ByNode(lambda node, priority: None)
        self._fault_free = FaultFree()
        context.cache.on_node.append(lambda name, priority: self._note_conditions(name))
        context.cache.pods.add_store(self._read_agent, self._agents.update)
        self._programs = context.cache.pods.add_store(self._read_program, self._on_program)

    def _note_conditions(self, name: str) -> None:
        with self._lock:
            self._fault_free.note(name, self._cache.nodes.get(name), self._api.now())

    def _read_agent(self, pod: Json) -> Agent | None:
        metadata = pod["metadata"]
        if metadata["namespace"] != self._namespace:
            return None
        return (
            watched.read_agent(pod) if metadata.get("labels", {}).items() >= _AGENT_LABELS.items() else None
        )

    def _read_program(self, pod: Json) -> Program | None:
        """Returns what is kept of a pod with an exit to review, or of a running GPU member of a gang."""
        known, ended = self._cache.pods.get(key_of(pod)), error_exit(pod)  # the main store is updated first
        # A program that exits with 0 because its pod was deleted has not finished its work.
        if pod.get("status", {}).get("phase") == "Succeeded" and "deletionTimestamp" not in pod["metadata"]:
            with self._lock:
                self._succeeded[pod["metadata"]["uid"]] = None
        if ended and self._needs_review(pod, ended):
            known = known or _read_launcher(pod)
            is_of_interest = not known.step and (known.uses_gpus or known.gang)
            return Program(known, ended.started, ended) if is_of_interest else None
        if known and known.gang and known.uses_gpus and not known.finished:
            return Program(known, started, None) if (started := program_start(pod)) else None
        return None

    def _needs_review(self, pod: Json, ended: Exit) -> bool:
        review = exit_review_of(pod)
        is_reviewed = review is not None and review.exited_at.timestamp() >= ended.at
        return not is_reviewed and self._api.now() < ended.at + REVIEWED_WITHIN

    def _on_program(self, key: str, old: Program | None, new: Program | None) -> None:
        """Tracks the members of each gang, and queues each new exit for its review."""
        with self._lock:
            if old and old.pod.gang:
                stays = new is not None and new.pod.uid == old.pod.uid
                self._members.remove(old, is_missed=not (stays or old.pod.uid in self._succeeded))
            if new and new.pod.gang:
                self._members.add(new)
        is_new_exit = new and not (old and (old.pod.uid, old.exit) == (new.pod.uid, new.exit))
        if new and is_new_exit and self.lane.is_open and (wave := self._add_to_wave(new)):
            self.enqueue_after(wave, _WAVE_SECONDS)

    def initial_keys(self) -> Iterable[WaveKey]:
        return filter(None, set(map(self._add_to_wave, self._programs.snapshot().values())))

    def _add_to_wave(self, program: Program) -> WaveKey | None:
        """Adds a pod's exit to its wave, and returns the wave's key. Returns None if no review is needed.

        The gang's nodes are noted at once, because the pods' owner soon deletes the other members.
        """
        pod, now = program.pod, self._api.now()
        if program.exit is None or now >= program.exit.at + REVIEWED_WITHIN:
            return None
        key = (pod.gang or pod.uid, int(now // _WAVE_SECONDS))
        with self._lock:
            wave = self._waves.get(key)
            members = [program] if wave else [*self._members.of(pod.gang), program]
            nodes = {member.pod.node: member.started for member in members if self._has_gpus(member.pod)}
            if not (wave or nodes):
                return None
            wave = self._waves.setdefault(key, _Wave(now))
            wave.nodes |= nodes
            wave.exits[pod.uid] = (pod, program.exit)
        return key

    def _has_gpus(self, pod: Pod) -> bool:
        """Says whether a pod has GPUs, as far as that can be told.

        A claim may be for any kind of device. A node that is gone may have had GPUs.
        """
        may_have_gpus = self._cache.has_gpus(pod.node) or self._cache.nodes.get(pod.node) is None
        return bool(pod.gpus) or (pod.uses_gpus and may_have_gpus)

    def reconcile(self, key: WaveKey) -> None:
        """Reviews the exits of one wave, as soon as all of its nodes have had time to report a fault."""
        if (wave := self._waves.get(key)) is None:
            return
        is_complete = self._api.now() >= wave.seen + _WAVE_SECONDS
        doubts = self._doubts(wave) if is_complete and self._leading() else None
        if doubts is None:
            self.enqueue_after(key, _RETRY_SECONDS)
            return
        exits = sorted(wave.exits.values(), key=lambda item: item[1].at)
        if not any(self._was_told_of_fault(pod) for pod, _ in exits):
            self._announce(*exits[0], _review(*exits[0], doubts, wave.nodes))

        def write(item: tuple[Pod, Exit]) -> None:
            pod, ended = item
            if self._current(pod) and self._leading():
                review = _review(pod, ended, doubts, wave.nodes)
                patch_pod_status(self._api, pod, annotations={EXIT_REVIEW_ANNOTATION: review.encode()})
            if len(wave.exits) > 1:  # keep the last exit, since `_doubts` needs one after a retry
                del wave.exits[pod.uid]

        for_each(exits, write)
        with self._lock:
            del self._waves[key]

    def _doubts(self, wave: _Wave) -> dict[str, str] | None:
        """Returns, by node, why a fault cannot be ruled out there. Returns None if it is too soon to say."""
        waited, exit_time = self._api.now() - wave.seen, min(ended.at for _, ended in wave.exits.values())
        is_overdue = waited > FAULT_LAG + 1.5 * self._settings.agent.heartbeat
        if self._cache.nodes.problem or self._cache.records.problem:
            return (
                dict.fromkeys(wave.nodes, "gpugate's controller could not read its state")
                if is_overdue
                else None
            )
        doubts, silent = {}, []
        for name, started in wave.nodes.items():
            window = Window(max(min(started, exit_time), exit_time - LONGEST_HANG), exit_time)
            record, agents = self._cache.records.get(name), self._agents.on(name)
            is_alive = waited >= FAULT_LAG and watched.is_alive(record, agents, window, self._settings)
            has_answered = is_alive or watched.has_reported_since(record, window)
            if not has_answered and waited < FAULT_LAG:
                return None
            node, fault_free = self._cache.nodes.get(name), self._fault_free.of(name)
            if reason := watched.doubt(node, record, agents, window, self._settings, fault_free):
                doubts[name] = reason
            elif not has_answered:
                silent.append(name)
        if doubts or not silent:
            return doubts
        return dict.fromkeys(silent, watched.SILENT) if is_overdue else None

    def _current(self, pod: Pod) -> Pod | None:
        found = self._programs.get(f"{pod.namespace}/{pod.name}")
        return found.pod if found and found.pod.uid == pod.uid else None

    def _was_told_of_fault(self, pod: Pod) -> bool:
        notices = [seen.notice for seen in (pod, self._current(pod)) if seen and seen.notice]
        return any(news.fatal_fault for notice in notices for news in (notice, *(notice.elsewhere or ())))

    def _announce(self, pod: Pod, ended: Exit, review: ExitReview) -> None:
        """Records the Event about an exit. A workload whose pods fail together gets only one."""
        with self._lock:
            if pod.workload in self._announced:
                return
            self._announced[pod.workload] = True
        rank = f" (rank {pod.rank})" if pod.rank else ""
        facts = EventFacts(exited_at=review.exited_at, out_of_memory=ended.reason == "OOMKilled")
        cause = ", out of memory" if facts.out_of_memory else ""
        reason, text = NO_FAULT_EVENT if review.healthy else UNEXPLAINED_EVENT, review.message
        if review.after_notice and not facts.out_of_memory:
            reason, text = AFTER_NOTICE_EVENT, left_after(review.after_notice)
        message = f"Pod {pod.name}{rank} on node {pod.node}: {ended}{cause}. {text}"
        self._record_event(Event(pod, reason, message, warning=False, rate_limited=True, facts=facts))


def _read_launcher(pod: Json) -> Pod:
    """Reads a failed pod with no GPUs, which the cache drops.

    Such a pod can matter: in an MPIJob, only the launcher's pod fails.
    """
    metadata = pod["metadata"]
    return Pod(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        pod["spec"].get("nodeName", ""),
        owner=read_owner(pod),
        rank=rank_of(pod),
        gang=shared_work_of(pod),
        needs_gang=needs_its_gang(pod),
        notice=notice_of(pod),
    )


def _review(pod: Pod, ended: Exit, doubts: dict[str, str], nodes: Mapping[str, float]) -> ExitReview:
    """Returns the review of one exit. `doubts` says, by node, why a fault cannot be ruled out there."""
    if doubts:
        node = pod.node if pod.node in doubts else min(doubts)
        where = f"node {node}" if node == pod.node else f"node {node}, where another member ran"
        message = f"A fault cannot be ruled out on {where}: {doubts[node]}."
    else:
        where = f"node {min(nodes)}" if len(nodes) == 1 else f"all {len(nodes)} nodes of its gang"
        message = f"gpugate was watching the GPUs of {where}, and no hardware fault was seen."
    last_start = to_datetime(max(nodes.values())) if pod.gang else None
    return ExitReview(
        exited_at=to_datetime(ended.at),
        healthy=not doubts,
        message=message,
        last_start=last_start,
        after_notice=coming_disruption(pod.notice),
    )
