"""Records which workloads an incident has hit. A workload is "hit" if it had a faulty part or was drained."""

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
# A pod is told of a fault as soon as the fault shows, which can be this many seconds before the incident
# opens.
_NOTICE_LEAD = 5.0


def _has_fault(pod: Pod | None) -> bool:
    return bool(pod and pod.notice and pod.notice.fault)


def _is_leaving(pod: Pod | None) -> bool:
    return pod is not None and pod.deletion_deadline is not None and not pod.finished


class HitPods:
    """Remembers the pods that were hit until their node's history is written, as they may be gone by then."""

    def __init__(self, context: ControllerContext) -> None:
        self._api, self._cache = context.api, context.cache
        # By node, and then by workload and whether it had a fault: when the hit happened, and the pod.
        self._waiting: dict[str, dict[tuple[str, bool], tuple[float, Pod]]] = {}
        self._lock = threading.Lock()

    def notice(self, old: Pod | None, new: Pod) -> bool:
        """Remembers a pod if this change shows that it has just been hit, and says whether that is so."""
        is_news = (_has_fault(new) and not _has_fault(old)) or (_is_leaving(new) and not _is_leaving(old))
        return is_news and self._note(new)

    def look_at(self, node: str) -> None:
        """Remembers the node's pods that are hit now, including those hit before this controller led."""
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
        """Remembers a workload's latest hit only, as a failed pod may remain from an earlier incident."""
        with self._lock:
            waiting, key = self._waiting.setdefault(pod.node, {}), (pod.workload, _has_fault(pod))
            if key not in waiting or waiting[key][0] < at:
                waiting[key] = at, pod

    def _awaits_incident(self, node: str) -> bool:
        """Says whether the node has a fault, but an operator's pause keeps its incident from opening."""
        record = self._cache.records.get(node)
        return record is not None and read_spec(record.spec_json)[0].faulty_since is not None

    @contextmanager
    def taken(self, node: str) -> Iterator[list[Hit]]:
        """Takes the node's remembered hits, for the caller to write.

        While a pause delays the incident, none is taken. If an API call fails, the hits are put back.
        """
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
    """Adds each new hit to the incident that was open at its time. A hit with no incident is dropped."""
    episodes = list(history.episodes)
    for hit in hits:
        for place, episode in reversed(list(enumerate(episodes))):
            # The hit is between shortly before the incident's start and its end. An open incident has no end.
            if episode.start - _NOTICE_LEAD <= hit.at <= (episode.closed or hit.at):
                is_known = any(other.replace(at=hit.at) == hit for other in episode.hits)
                if not is_known and len(episode.hits) < _MAX_HITS:
                    within = hit.replace(at=max(hit.at, episode.start))
                    episodes[place] = episode.replace(hits=(*episode.hits, within))
                break
    history.episodes = tuple(episodes)
