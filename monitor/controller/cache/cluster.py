"""Keeps an informer for each collection, indexes the objects by node, and builds each node's snapshot.

A node's "record" is its GpuNode. A hold is the taint or cordon that keeps new pods off a node. To "wake" a
node is to pass its name to the `on_node` listeners, so that it is reconciled again.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeGuard

from gpugate.api import names
from gpugate.api.baselines import Baselines
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.kube.backoff import Backoff
from gpugate.kube.client import GPUNODES, MAINTENANCES, NAMESPACES, NODES, PODS, REQUESTS, Api, namespaced
from gpugate.kube.drain_policy import DrainPolicy
from gpugate.kube.informer import Informer
from gpugate.kube.stack import read_intolerant
from gpugate.kube.workqueue import Priority
from monitor.controller.cache import read_nodes as read
from monitor.controller.cache.by_node import ByNode
from monitor.controller.cache.dra import DraCache
from monitor.controller.cache.read_claims import with_claims_resolved
from monitor.controller.cache.read_operators import read_maintenance, read_request, salvage_maintenance
from monitor.controller.cache.read_pods import (
    read_drain_policy,
    read_pod,
    salvage_pod,
    waits_without_preempting,
)
from monitor.controller.cache.snapshot import (
    GpuNode,
    Node,
    NodeMaintenance,
    NodeSnapshot,
    Pod,
    RepairWork,
    Request,
)
from monitor.controller.history.index import HistoryIndex
from monitor.controller.manifests import jobs_path, remediations_path
from monitor.controller.pauses import FleetState

_NO_BASELINES = Baselines()
_DRA_POLL_INTERVAL = 0.02  # seconds


def _short_backoff() -> Backoff:
    """Returns a short back-off for the informers of Nodes, GpuNodes and pods.

    After an outage of the API server, a hold waits for the slowest of the three to reconnect. Retrying this
    often is affordable, because few clients do it.
    """
    return Backoff(0.1, 0.5)


def _matters_only_to_a_drain(pod: Pod) -> bool:
    """Says whether a pod has no GPUs, adapters or checks, and does not select nodes by probation."""
    return not (pod.uses_gpus or pod.rdma or pod.step or pod.outcomes or pod.reads_probation)


def _by_own_clock(pod: Pod, lag: float) -> Pod:
    """Converts a pod's times from the API server's clock, which is `lag` seconds ahead, to the controller's.

    A jump of the API server's clock then does not end a grace period early.
    """
    if not lag:
        return pod
    deadline = None if pod.deletion_deadline is None else pod.deletion_deadline - lag
    return replace(pod, created=pod.created - lag, deletion_deadline=deadline)


def _has_gpus(node: Node | None, record: GpuNode | None) -> TypeGuard[Node]:
    return node is not None and (record is not None or node.has_gpus)


class ClusterCache:
    """Holds the informers, and tells its listeners of changes.

    The `on_node` listeners get a node's name and a priority whenever anything in the node's snapshot has
    changed. A heartbeat, or a pod that matters only to a drain, has the priority `BACKGROUND`. The `on_pod`
    listeners get the old and the new version of a pod. The `on_fleet` listeners are called for changes that
    concern no single node.
    """

    def __init__(self, api: Api, settings: Settings, namespace: str) -> None:
        self._api = api
        self.on_node: list[Callable[[str, Priority], None]] = []
        self.on_pod: list[Callable[[Pod | None, Pod], None]] = []
        self.on_fleet: list[Callable[[], None]] = []
        self.nodes_synced = threading.Event()  # set once all that a hold needs has been listed
        self.pods_synced = threading.Event()  # set once the pods and their claims have been listed too
        self._started = self._api.now()
        self._agent_timeout = settings.controller.agent_timeout
        self._may_repair = names.Mode.REPAIR in settings.modes
        self._waiting_pods: set[str] = set()  # the keys of the pods that `has_demand` is about
        self._heard: dict[str, float] = {}  # by node, when its agent's heartbeat last changed
        self._pods_by_node: ByNode[Pod] = ByNode(self._pods_changed, _matters_only_to_a_drain)
        self._repairs: list[ByNode[RepairWork]] = []
        self.nodes = Informer(
            api,
            NODES,
            transform=partial(read.read_node, settings=settings),
            on_change=self._on_node,
            backoff_once_synced=_short_backoff(),
        )
        self.records = Informer(
            api,
            GPUNODES,
            transform=read.read_gpunode,
            on_change=self._on_record,
            backoff_once_synced=_short_backoff(),
        )
        self.pods = Informer(
            api,
            PODS,
            transform=partial(self._read_pod, settings, namespace),
            salvage=salvage_pod,
            on_change=self._on_pod,
            backoff_once_synced=_short_backoff(),
        )
        self.namespaces = Informer(api, NAMESPACES, transform=read_drain_policy, on_change=self._wake_held)
        self._state = Informer(
            api,
            namespaced(namespace, "configmaps"),
            query={"fieldSelector": f"metadata.name={names.STATE_CONFIGMAP}"},
            transform=FleetState.read,
            on_change=self._on_state,
        )
        self._baselines = Informer(
            api,
            namespaced(namespace, "configmaps"),
            query={"fieldSelector": f"metadata.name={names.BASELINES_CONFIGMAP}"},
            transform=Baselines.read,
            on_change=self._on_baselines,
        )
        self._baselines_key = f"{namespace}/{names.BASELINES_CONFIGMAP}"
        # The DaemonSets that GPUs or adapters need, and that do not tolerate gpugate's taint.
        self._intolerant = Informer(
            api, "/apis/apps/v1/daemonsets", transform=read_intolerant, on_change=self._wake_held
        )
        self._maintenances_by_node: ByNode[NodeMaintenance] = ByNode(self._changed)
        self.maintenances = Informer(
            api,
            MAINTENANCES,
            transform=read_maintenance,
            salvage=salvage_maintenance,
            on_change=self._on_maintenance,
        )
        self._requests_by_node: ByNode[Request] = ByNode(self._changed)
        self.requests = Informer(
            api, REQUESTS, transform=read_request, on_change=self._requests_by_node.update
        )
        self.histories = HistoryIndex(api, settings, self._changed)
        self.dra = DraCache(api, settings.resource_names, self._changed)
        self._state_key = f"{namespace}/{names.STATE_CONFIGMAP}"
        self._for_holds: list[Informer[Any]] = [
            self.nodes,
            self.records,
            self.namespaces,
            self._state,
            self._baselines,
            self._intolerant,
            self.maintenances,
            self.requests,
            self._watch_repairs(api, jobs_path(namespace), job=True),
        ]
        self._long_lists: list[Informer[Any]] = [self.pods, self.histories.informer]
        # A remediation's CRD may not be installed yet, and that must not stop nodes from being held.
        paths = {remediations_path(found) for step in settings.repair_steps if (found := step.template)}
        self._optional = [self._watch_repairs(api, path, job=False) for path in paths]

    def _changed(self, name: str, priority: Priority = Priority.URGENT) -> None:
        for listener in self.on_node:
            listener(name, priority)

    def _pods_changed(self, name: str, priority: Priority) -> None:
        if self.pods.synced.is_set():  # every node is reconciled anyway after the first list of pods
            self._changed(name, priority)

    def _fleet_changed(self) -> None:
        for listener in self.on_fleet:
            listener()

    def wake_with_history(self) -> None:
        """Wakes each node that has a GpuHistory, or a GPU with recent trouble.

        Call this once the histories have been listed, as no decision has known them before.
        """
        for name, record in self.records.snapshot().items():
            if self.histories.informer.get(name) or any(map(self.histories.has_trouble, record.gpus)):
                self._changed(name, Priority.NORMAL)

    def pods_on(self, name: str) -> tuple[Pod, ...]:
        return tuple(with_claims_resolved(pod, self.dra.holds_no_gpu) for pod in self._pods_by_node.on(name))

    def _watch_repairs(self, api: Api, path: str, *, job: bool) -> Informer[RepairWork]:
        self._repairs.append(ByNode(self._changed))
        transform = partial(read.read_repair, collection=path, job=job)
        query = {"labelSelector": names.STEP_LABEL}
        return Informer(api, path, transform=transform, on_change=self._repairs[-1].update, query=query)

    def start(self, *, pods_wait_for: threading.Event | None = None) -> None:
        """Starts the informers that a hold needs.

        The pods and the histories are listed afterwards, and not before `pods_wait_for` is set, because their
        long lists would delay the first hold.
        """
        self._started = self._api.now()
        for informer in (*self._for_holds, *self._optional):
            informer.start()
        threading.Thread(target=self._sync, args=[pods_wait_for], name="first lists", daemon=True).start()

    def _sync(self, pods_wait_for: threading.Event | None) -> None:
        """Waits for each stage of the initial lists to complete, and then starts the next stage."""
        for informer in self._for_holds:
            informer.synced.wait()
        self.nodes_synced.set()
        if pods_wait_for:
            pods_wait_for.wait()
        for informer in self._long_lists:
            informer.start()
        self.dra.start()
        self.pods.synced.wait()
        while not self.dra.is_settled():
            time.sleep(_DRA_POLL_INTERVAL)
        self.pods_synced.set()
        self._fleet_changed()
        self.histories.informer.synced.wait()
        self._fleet_changed()

    def stop(self) -> None:
        for informer in (*self._needed(), *self._optional):
            informer.stop()

    def _needed(self) -> list[Informer[Any]]:
        return [*self._for_holds, *self._long_lists, *self.dra.informers]

    def still_listing(self) -> list[str]:
        """Returns the resources whose first list is not complete."""
        found = {informer.resource for informer in self._needed() if not informer.synced.is_set()}
        return sorted(found if self.pods_synced.is_set() else found | {"pods"})

    def is_warm(self) -> bool:
        return self.pods_synced.is_set() and all(informer.is_current for informer in self._needed())

    @property
    def has_demand(self) -> bool:
        """Whether a GPU pod is waiting for a node, and cannot preempt gpugate's test of an idle node."""
        return bool(self._waiting_pods)

    @property
    def state(self) -> FleetState:
        return self._state.get(self._state_key) or FleetState()

    def problems(self) -> list[str]:
        watched = (*self._needed(), *(self._optional if self._may_repair else ()))
        return list(filter(None, (self.dra.problem, *(informer.problem for informer in watched))))

    def unreadable(self) -> dict[tuple[str, str], str]:
        """Returns why each unreadable object could not be read, by resource and name."""
        informers = (*self._needed(), *self._optional)
        return {(i.resource, key): why for i in informers for key, why in i.unreadable.copy().items()}

    def silent_agents(self) -> int:
        """Counts the nodes whose agent has sent no heartbeat for `controller.agentTimeout`."""
        deadline = self._api.now() - self._agent_timeout
        silent = (self.records.get(name) for name, heard in self._heard.copy().items() if heard < deadline)
        # A node in one of these states may be powered off, and a platform may keep it off for days.
        expected = (names.State.MAINTENANCE, names.State.REPAIRING)
        return sum(record.state not in expected for record in silent if record)

    def has_gpus(self, name: str) -> bool:
        return _has_gpus(self.nodes.get(name), self.records.get(name))

    def snapshot(self, name: str) -> NodeSnapshot | None:
        """Returns all that a decision knows of a node, or None if the node is gone or has no GPUs."""
        node, record, state = self.nodes.get(name), self.records.get(name), self.state
        if not _has_gpus(node, record):
            return None
        orphan = record if record and not record.belongs_to(node) else None
        record = None if orphan else record
        spec, damage = read.read_spec(record.spec_json if record else "{}")
        pods_known = self.pods_synced.is_set()
        pods = self.pods_on(name)
        by_dra, gpus = self._offers_only_by_dra(node), record.gpus if record else ()
        return NodeSnapshot(
            node=replace(node, gpu_resource="") if by_dra else node,
            by_dra=by_dra,
            taint_not_tolerated=self._stack_lacks_toleration(node),
            record=record,
            spec=spec,
            damage=damage,
            pods=tuple(pod for pod in pods if not pod.step),
            check_pods=tuple(pod for pod in pods if pod.step),
            repairs=tuple(work for index in self._repairs for work in index.on(name)),
            maintenances=self._maintenances_by_node.on(name),
            requests=self._requests_by_node.on(name),
            namespace_policies=self._drain_policies_of(pods),
            pause=(record and record.pause) or state.pause,
            resumed=state.resumed,
            heard=self._api.now() if orphan else self._heard.get(name, self._started),
            orphan=orphan,
            baselines=self._baselines.get(self._baselines_key) or _NO_BASELINES,
            pods_known=pods_known,
            unresolved=self.histories.unresolved(gpus),
            past=self.histories.past(name, gpus),
        )

    def _offers_only_by_dra(self, node: Node) -> bool:
        """Says whether only DRA offers a node's GPUs. The device plugin's resource may remain, at zero."""
        return self.dra.offers_gpus(node.name) and not any(offer.capacity for offer in node.supply.offers)

    def _stack_lacks_toleration(self, node: Node) -> bool:
        """Says whether gpugate's taint would keep off a DaemonSet that the node's GPUs or adapters need."""
        return any(daemonset.selects(node.label_sums) for daemonset in self._intolerant.snapshot().values())

    def _drain_policies_of(self, pods: tuple[Pod, ...]) -> dict[str, DrainPolicy]:
        """Returns the drain annotations of these pods' namespaces."""
        return {pod.namespace: policy for pod in pods if (policy := self.namespaces.get(pod.namespace))}

    def _read_pod(self, settings: Settings, namespace: str, pod: Json) -> Pod | None:
        """Returns what the cache keeps of a pod. A pod that counts for `has_demand` gets an empty `node`."""
        if settings.tests.idle.enabled and waits_without_preempting(pod, settings, namespace):
            metadata = pod["metadata"]
            return Pod(metadata["namespace"], metadata["name"], metadata["uid"], node="")
        found = read_pod(pod, settings, namespace)
        return found and _by_own_clock(found, self._api.clock_lag())

    def _on_node(self, name: str, old: Node | None, new: Node | None) -> None:
        routine = old and new and replace(old, version=new.version) == new
        self._changed(name, Priority.BACKGROUND if routine else Priority.URGENT)

    def _on_record(self, name: str, old: GpuNode | None, new: GpuNode | None) -> None:
        if new is None:
            self._heard.pop(name, None)
        elif old is None or old.heartbeat != new.heartbeat:
            self._heard[name] = self._api.now()
        routine = old and new and replace(old, version=new.version, heartbeat=new.heartbeat) == new
        self._changed(name, Priority.BACKGROUND if routine else Priority.URGENT)

    def _on_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        """Indexes a pod by its node, or notes that the pod is waiting for a node."""
        had_demand = self.has_demand
        if new and not new.node:
            self._waiting_pods.add(key)
        else:
            self._waiting_pods.discard(key)
        if had_demand != self.has_demand:
            self._fleet_changed()
        self._pods_by_node.update(key, *(pod if pod and pod.node else None for pod in (old, new)))
        if new and self.pods.synced.is_set():
            for listener in self.on_pod:
                listener(old, new)

    def _on_maintenance(
        self, name: str, old: dict[str, NodeMaintenance] | None, new: dict[str, NodeMaintenance] | None
    ) -> None:
        before, after = old or {}, new or {}
        for node in before.keys() | after.keys():
            if before.get(node) != after.get(node):
                self._maintenances_by_node.update(name, before.get(node), after.get(node))

    def _wake_held(self, key: str, old: object, new: object) -> None:
        for name, node in self.nodes.snapshot().items():
            if names.HELD_LABEL in node.labels:
                self._changed(name, Priority.NORMAL)

    def _on_state(self, key: str, old: FleetState | None, new: FleetState | None) -> None:
        if (old and (old.pause, old.resumed)) != (new and (new.pause, new.resumed)):
            for name in self.nodes.snapshot():
                self._changed(name, Priority.NORMAL)

    def _on_baselines(self, key: str, old: Baselines | None, new: Baselines | None) -> None:
        """Wakes only the nodes whose decision can depend on the change."""
        for name, record in self.records.snapshot().items():
            if record.has_pending_tests or record.state != names.State.HEALTHY:
                self._changed(name, Priority.NORMAL)
