"""Writes the pods' notices: the annotation and conditions that tell a pod of a fault or a coming disruption.

The writes are urgent, since a pod's condition must be set before the pod exits. What a pod was told is kept
on the pod, so a new leader repeats nothing.
"""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from cachetools import TTLCache
from prometheus_client import CollectorRegistry

from gpugate.api import names
from gpugate.api.notice import Notice
from gpugate.api.record import Json
from gpugate.kube.events import timestamp
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.snapshot import Pod
from monitor.controller.events import Event, RecordEvent
from monitor.controller.node.context import Context
from monitor.controller.node.gpus import devices_of
from monitor.controller.notices.content import News, add_news_from_elsewhere, fault_facts, news_for
from monitor.controller.notices.failed import FailedPods
from monitor.controller.notices.metrics import Interruptions
from monitor.controller.notices.sources import SOURCES
from monitor.controller.reconciler import ControllerContext, Reconciler, for_each
from monitor.controller.statuses import patch_pod_status

_MAX_REMEMBERED = 10_000
# Seconds for which a failed pod is remembered. Some operators delete a pod as soon as it has failed, and the
# agent's poll may find the fault only later.
_FAILED_POD_MEMORY = 300.0
_NO_NOTICE = Notice()


class PodNotices(Reconciler[str]):
    """Keeps the notices of each node's pods up to date. Its keys are node names."""

    name = "notices"
    workers = 8
    longest_pause = 3.0

    def __init__(
        self, context: ControllerContext, registry: CollectorRegistry, record_event: RecordEvent
    ) -> None:
        super().__init__(context)
        self._interruptions = Interruptions(registry)
        self._record_event = record_event
        self._lock = threading.Lock()  # even reading a TTLCache changes it
        self._failed = FailedPods(_FAILED_POD_MEMORY, context.api.now)
        # By the pod's uid, the notices that have been written but that the cache does not show yet.
        self._written: TTLCache[str, Notice] = TTLCache(_MAX_REMEMBERED, _FAILED_POD_MEMORY)
        self.sources = [source(context, self.enqueue) for source in SOURCES]
        context.cache.on_node.append(self._on_node)
        context.cache.on_pod.append(self._on_pod)

    def initial_keys(self) -> Iterable[str]:
        return self._cache.nodes.snapshot()

    def _on_node(self, name: str, priority: Priority) -> None:
        if self.lane.is_open and self._may_have_news(name):
            self.enqueue(name, Priority.URGENT)

    def _may_have_news(self, name: str) -> bool:
        record = self._cache.records.get(name)
        if record and (record.findings or record.pod_xids or record.has_window):
            return True
        in_incident = record is not None and record.state != names.State.HEALTHY
        return in_incident or any(map(self._has_or_needs_notice, self._cache.pods_on(name)))

    def _has_or_needs_notice(self, pod: Pod) -> bool:
        """Says whether a pod has a notice, or a source has news for the pod.

        A withdrawn notice does not count. Otherwise a large gang's nodes would be reconciled for ever.
        """
        has_notice = pod.notice not in (None, _NO_NOTICE)
        return has_notice or any(source.touching(pod, _NO_NOTICE) for source in self.sources)

    def _on_pod(self, old: Pod | None, new: Pod) -> None:
        """Remembers a failed GPU pod, and counts a pod that has ended after a notice."""
        with self._lock:
            if new.notice and self._written.get(new.uid) == new.notice:
                self._written.pop(new.uid, None)
            if not new.uses_gpus or new.step:
                return
            if _has_failed_by_itself(new):
                self._failed.add(new)
        was_running = old and old.uid == new.uid and not old.has_ended
        if new.notice and was_running and self._leading():
            self._count(new, new.notice)

    def _count(self, pod: Pod, notice: Notice) -> None:
        view = None if pod.gpus else self._cache.snapshot(pod.node)
        claimed = len(user.gpus) if view and (user := devices_of(view, pod)) else 0
        self._interruptions.count(pod, notice, claimed or sum(n for _, n in pod.gpus), self._api.now())

    def reconcile(self, key: str) -> None:
        """Brings the notices of one node's pods up to date. Notices of a fault are written first."""
        node = self._cache.nodes.get(key)
        if not (node and node.managed and self._may_have_news(key)):
            return
        view = self._cache.snapshot(key)  # None for a node without GPUs, which can still run a gang's member
        present = view.pods if view else [pod for pod in self._cache.pods_on(key) if not pod.step]
        with self._lock:
            pods = self._failed.on(key)
            pods |= {pod.uid: pod for pod in present if not pod.finished or _has_failed_by_itself(pod)}
            told = [replace(pod, notice=self._written.get(uid, pod.notice)) for uid, pod in pods.items()]
        own = news_for(Context.of_node_alone(view, self._settings, self._api.now()), told) if view else ()
        news = add_news_from_elsewhere(own, told, self.sources)
        for_each(sorted(news, key=lambda item: not item.notice.fault), self._tell)

    def _tell(self, news: News) -> None:
        """Writes a pod's notice and conditions, and records the Events that go with them."""
        if not self._leading():
            return
        pod, annotations = news.pod, {names.NOTICE_ANNOTATION: news.notice.encode()}
        changed = (condition(news, self._api.now()) for condition in (pod_condition, peer_condition))
        patch_pod_status(self._api, pod, annotations=annotations, conditions=list(filter(None, changed)))
        with self._lock:
            self._written[pod.uid] = news.notice
        self._count(pod, news.notice)
        for source in self.sources:
            source.on_told(pod, news.notice)
        for reason, message in news.events:
            facts = fault_facts(news, reason, message)
            self._record_event(Event(pod, reason, message, rate_limited=True, facts=facts))


def notices(
    context: ControllerContext, registry: CollectorRegistry, record_event: RecordEvent
) -> list[Reconciler[Any]]:
    """Returns the reconciler that writes the notices, and the sources that are reconcilers too."""
    writer = PodNotices(context, registry, record_event)
    return [*(source for source in writer.sources if isinstance(source, Reconciler)), writer]


def _has_failed_by_itself(pod: Pod) -> bool:
    """Says whether a pod has failed by itself, and not because it was deleted, which also ends as Failed."""
    return pod.failed and pod.deletion_deadline is None


def pod_condition(news: News, now: float) -> Json | None:
    """Returns the pod's new HardwareFault condition, or None if it stays as it is."""
    fault, had_fault = news.notice.fatal_fault, news.pod.notice and news.pod.notice.fatal_fault
    if fault == had_fault:
        return None
    return {
        "type": names.HARDWARE_FAULT,
        "status": str(bool(fault)),
        "reason": news.reason if fault else "FaultCleared",
        "message": fault or f"The fault has cleared. It was: {had_fault}",
        "lastTransitionTime": timestamp(now),
    }


def peer_condition(news: News, now: float) -> Json | None:
    """Returns the pod's new PeerDisruption condition, or None if the condition stays as it is.

    This is a separate condition from HardwareFault, because a JobSet may rely on the other ranks' failure to
    restart all ranks.
    """
    disrupted = news.notice.is_disrupted_elsewhere
    if disrupted == bool(news.pod.notice and news.pod.notice.is_disrupted_elsewhere):
        return None
    message = f"Another pod or node is disrupted. The annotation {names.NOTICE_ANNOTATION} says where."
    return {
        "type": names.PEER_DISRUPTION,
        "status": str(disrupted),
        "reason": "DisruptedElsewhere" if disrupted else "DisruptionEnded",
        "message": message if disrupted else "The disruption has ended.",
        "lastTransitionTime": timestamp(now),
    }
