"""Notes the workloads that an incident has hit: those that had a faulty part, and those that were drained."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gpugate.api.history import History, Hit
from gpugate.api.names import State
from gpugate.api.notice import seconds_of
from gpugate.kube.client import ApiError
from gpugate.util.text import printable
from monitor.controller.cache.read_nodes import read_spec
from monitor.controller.cache.snapshot import Pod
from monitor.controller.event_targets import event_targets
from monitor.controller.reconciler import ControllerContext

_MAX_HITS = 32
_MAX_NAME_LENGTH = 128
_NOTICE_LEAD = 5.0  # a pod is told of a fault as soon as it shows, which can be before the incident opens


def _has_fault(pod: Pod | None) -> bool:
    return bool(pod and pod.notice and pod.notice.fault)


def _is_leaving(pod: Pod | None) -> bool:
    return pod is not None and pod.deletion_deadline is not None and not pod.finished


class HitPods:
    """Remembers the pods that were hit until their node's history is written. They may be gone by then."""

    def __init__(self, context: ControllerContext) -> None:
        self._api, self._cache = context.api, context.cache
        self._waiting: dict[str, dict[tuple[str, bool], tuple[float, Pod]]] = {}  # by node
        self._lock = threading.Lock()

    def notice(self, old: Pod | None, new: Pod) -> bool:
        """Notes a pod that has just been hit, and says whether it has."""
        is_news = (_has_fault(new) and not _has_fault(old)) or (_is_leaving(new) and not _is_leaving(old))
        return is_news and self._note(new)

    def look_at(self, node: str) -> None:
        """Notes the pods that are hit now. That finds those which were hit before this controller led."""
        for pod in self._cache.pods_on(node):
            self._note(pod)

    def _note(self, pod: Pod) -> bool:
        """Remembers a GPU pod that has a fault or is being drained, and says whether it is such a pod."""
        if not pod.uses_gpus or pod.step:
            return False
        if pod.notice and pod.notice.fault:
            self._add(seconds_of(pod.notice.since), pod)
        elif _is_leaving(pod) and self._is_drained(pod):
            self._add(self._api.now(), pod)
        else:
            return False
        return True

    def _is_drained(self, pod: Pod) -> bool:
        record = self._cache.records.get(pod.node)
        if record is None or record.state == State.HEALTHY:
            return False
        return bool(pod.notice and pod.notice.evict_after) or read_spec(record.spec_json)[0].is_evicting

    def _add(self, at: float, pod: Pod) -> None:
        """Keeps the latest time for each workload, as a failed pod may be left from an earlier incident."""
        with self._lock:
            waiting, key = self._waiting.setdefault(pod.node, {}), (pod.workload, _has_fault(pod))
            if key not in waiting or waiting[key][0] < at:
                waiting[key] = at, pod

    def _awaits_incident(self, node: str) -> bool:
        """Says whether the node has a fault whose incident opens only after a pause."""
        record = self._cache.records.get(node)
        return record is not None and read_spec(record.spec_json)[0].faulty_since is not None

    @contextmanager
    def taken(self, node: str) -> Iterator[list[Hit]]:
        """Gives the hits that wait on a node. They wait on during a pause, or if a call is refused."""
        with self._lock:
            is_due = node in self._waiting and not self._awaits_incident(node)
            waiting = list(self._waiting.pop(node).values()) if is_due else []
        try:
            yield [self._hit(at, pod) for at, pod in waiting]
        except ApiError:
            for at, pod in waiting:
                self._add(at, pod)
            raise

    def _hit(self, at: float, pod: Pod) -> Hit:
        top = event_targets(self._api, pod)[-1]
        workload = printable(f"{top['kind']}/{top['name']}", _MAX_NAME_LENGTH)
        return Hit(at=at, namespace=pod.namespace, workload=workload, drained=not _has_fault(pod) or None)


def note_hits(history: History, hits: Iterable[Hit]) -> None:
    """Adds each hit to the incident of its time, unless it is there. One with no incident is dropped."""
    episodes = list(history.episodes)
    for hit in hits:
        for place, episode in reversed(list(enumerate(episodes))):
            if episode.start - _NOTICE_LEAD <= hit.at <= (episode.closed or hit.at):
                is_known = any(other.replace(at=hit.at) == hit for other in episode.hits)
                if not is_known and len(episode.hits) < _MAX_HITS:
                    within = hit.replace(at=max(hit.at, episode.start))
                    episodes[place] = episode.replace(hits=(*episode.hits, within))
                break
    history.episodes = tuple(episodes)
