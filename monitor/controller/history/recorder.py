"""Writes each node's GpuHistory, a moment after its GpuNode (the `record`) has changed.

1. The history is copied from what the GpuNode has stored, so a controller that is killed loses nothing.
2. A node gets a history only once something has happened to it, or it has left the fleet.
"""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import History, Hit
from gpugate.api.runs import Purpose
from gpugate.kube.client import ApiError
from gpugate.kube.workqueue import Priority
from monitor.controller.cache.read_nodes import read_spec
from monitor.controller.cache.snapshot import GpuNode, Pod
from monitor.controller.history import merge
from monitor.controller.history.hits import HitPods, note_hits
from monitor.controller.history.store import HistoryStore
from monitor.controller.reconciler import ControllerContext, Reconciler

_WRITE_DELAY = 0.5  # seconds; a hold changes its GpuNode several times in a moment


@dataclass
class _Change:
    """What has happened to one GpuNode since its history was last written."""

    before: GpuNode  # the GpuNode before the change
    record: GpuNode  # the GpuNode as last seen, which may have been just before it was deleted
    pool: str  # noted at once, because the Node may be gone when the history is written
    label_sums: bytes  # checksums of the Node's labels, noted at once for the same reason
    has_predecessor: bool = False  # a change of an earlier GpuNode of this name was queued before this one


def _is_same_object(one: GpuNode, other: GpuNode) -> bool:
    return (one.uid, one.node_uid) == (other.uid, other.node_uid)


class Recorder(Reconciler[str]):
    """Keeps the histories up to date. Its keys are node names."""

    name = "histories"
    longest_pause = 5.0

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context)
        self._index, self._store = context.cache.histories, HistoryStore(context)
        self._latest: dict[str, GpuNode] = {}  # by node, the GpuNode as it was last seen
        # By node, the changes that wait to be written: one for each GpuNode of that name, oldest first.
        self._due: dict[str, list[_Change]] = {}
        self._label_sums: dict[str, bytes] = {}  # kept, as a Node is deleted a moment before its GpuNode
        self._lock = threading.Lock()  # guards the three dicts above
        self._hit_pods = HitPods(context)
        context.cache.on_node.append(self._on_node)
        context.cache.on_pod.append(self._on_pod)

    def needs(self) -> Sequence[threading.Event]:
        return [self._cache.nodes_synced, self._index.informer.synced]

    def initial_keys(self) -> Iterable[str]:
        for name in self._cache.records.snapshot():
            self._note_change(name)
        with self._lock:
            return list(self._due)

    def _on_node(self, name: str, priority: Priority) -> None:
        if self._leading() and self._note_change(name):
            self.enqueue_after(name, _WRITE_DELAY)

    def _on_pod(self, old: Pod | None, new: Pod) -> None:
        if self._leading() and self._hit_pods.notice(old, new):
            self.enqueue_after(new.node, _WRITE_DELAY)

    def _note_change(self, name: str) -> bool:
        """Compares the node's GpuNode with the last one seen. Says whether anything waits to be written."""
        with self._lock:
            old, new = self._latest.pop(name, None), self._cache.records.get(name)
            if new:
                self._latest[name] = new
            if old and new and _is_same_object(old, new):
                if (old.spec_json, old.gpus) != (new.spec_json, new.gpus):
                    self._add_change(name, old, new)
            else:
                for record in filter(None, (old, new)):
                    self._add_change(name, record, record)
            if new is None:
                self._label_sums.pop(name, None)
            elif node := self._cache.nodes.get(name):
                self._label_sums[name] = node.label_sums
            return name in self._due

    def _add_change(self, name: str, before: GpuNode, record: GpuNode) -> None:
        """Queues a change, or merges it into the change that already waits for the same GpuNode."""
        node, changes = self._cache.nodes.get(name), self._due.setdefault(name, [])
        pool = node.pool.name if node and node.pool and record.belongs_to(node) else ""
        label_sums = node.label_sums if node else self._label_sums.get(name, b"")
        if changes and _is_same_object(changes[-1].record, record):
            changes[-1].label_sums = label_sums
            changes[-1].record, changes[-1].pool = record, pool or changes[-1].pool
        else:
            changes.append(_Change(before, record, pool, label_sums, has_predecessor=bool(changes)))

    def reconcile(self, key: str) -> None:
        """Writes a node's changes one after another. If an API call fails, the rest are kept for a retry."""
        with self._lock:
            changes = self._due.pop(key, [])
        try:
            self._hit_pods.look_at(key)
            with self._hit_pods.taken(key) as hits:
                has_noted_hits = self._record_changes(key, changes, hits)
                if hits and not has_noted_hits:
                    self._store.update(key, lambda history, now: note_hits(history, hits))
        finally:
            if changes:
                self._put_back(key, changes)

    def _record_changes(self, name: str, changes: list[_Change], hits: Sequence[Hit]) -> bool:
        """Writes the changes, and removes each from the list. Says whether the hits were written too."""
        has_noted_hits = False
        while changes:
            change = changes.pop(0)  # only an ApiError puts it back, as any other error would recur
            try:
                has_noted_hits |= self._record(name, change, hits)
            except ApiError:
                changes.insert(0, change)
                raise
        return has_noted_hits

    def _put_back(self, name: str, changes: list[_Change]) -> None:
        """Queues the unwritten changes again, ahead of any changes that have come since."""
        with self._lock:
            newer = self._due.get(name, [])
            if newer and _is_same_object(changes[-1].record, newer[0].record):
                changes[-1].record = newer.pop(0).record
            for change in newer:
                change.has_predecessor = True
            self._due[name] = changes + newer

    def _is_stale(self, name: str, change: _Change, spec: GpuNodeSpec, *, gone: bool) -> bool:
        """Says whether a change has anything new for the node's history, or justifies creating a history."""
        before, record = change.before, change.record
        if gone and record.gpus:
            return True
        if known := self._index.informer.get(name):
            return known.digest != merge.digest(record, spec) or (gone and known.open)
        swapped = bool(before.gpus and record.gpus) and set(before.gpus) != set(record.gpus)
        troubled = any(map(self._index.has_trouble, record.gpus))
        # Every node has a boot test, so a boot test alone does not justify one more object for each node.
        tested = spec.last_test is not None and spec.last_test.purpose is not Purpose.BOOT
        return bool(spec.history or tested or swapped or troubled)

    def _record(self, name: str, change: _Change, hits: Sequence[Hit]) -> bool:
        """Merges one change and the hit workloads into the node's history if need be, and says if it did."""
        before, record, present = change.before, change.record, self._cache.records.get(name)
        gone = present is None or not _is_same_object(present, record)
        spec, damage = read_spec(record.spec_json)
        stale, has_merged = self._is_stale(name, change, spec, gone=gone), False

        def update(history: History, now: float) -> None:
            nonlocal has_merged
            if gone and spec.history and history.through > spec.history[-1].at:
                return  # another leader has already written this GpuNode, and what came after it
            if not history.stays:
                merge.note_parts(history, merge.parts_of(before), spec, min(now, record.created or now))
            if merge.missed_deletion(history, record, spec):
                self._store.note_deletion(name, history, now)
            merge.merge(history, record, spec, self._settings, now, change.pool)
            history.label_sums = change.label_sums.hex() or history.label_sums
            note_hits(history, hits)  # in the same write, so that the incident's first notification has them
            has_merged = True
            if gone:
                merge.note_tenure(history, record, now)
                self._store.note_deletion(name, history, now)

        # After a predecessor, `stale` is not reliable: the index may not yet show the predecessor's write.
        if not damage and (stale or change.has_predecessor):
            self._store.update(name, update, create=stale)
        return has_merged
