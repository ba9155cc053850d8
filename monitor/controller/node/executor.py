"""Carries out the actions of one decision, which is one reconcile of one node. It makes no choices."""

import logging
from collections.abc import Callable
from typing import assert_never

from gpugate.api import maintenance, names
from gpugate.api.baselines import new_entries
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.fleet.supply import Inventory
from gpugate.kube.claims import holds_no_gpu
from gpugate.kube.client import (
    CONFLICT,
    GPUNODES,
    JSON_PATCH,
    MAINTENANCES,
    NODES,
    PODS,
    STRATEGIC_PATCH,
    Api,
    ApiError,
    namespaced,
)
from gpugate.kube.events import node_reference, timestamp
from gpugate.kube.stack import is_gpu_device_plugin
from monitor.controller import manifests, pauses, statuses
from monitor.controller.cache.read_claims import with_claims_resolved
from monitor.controller.cache.read_pods import read_or_salvage_pod, salvage_pod
from monitor.controller.cache.snapshot import NodeCondition, NodeSnapshot, Pod
from monitor.controller.capacity import dra_root
from monitor.controller.check_devices import claim_template
from monitor.controller.check_pod import check_pod, free_cpus, runtime_class_of
from monitor.controller.events import Event
from monitor.controller.node import actions, methods
from monitor.controller.node.budgets import HOUR
from monitor.controller.node.drain import given_up_at, in_the_way
from monitor.controller.node.eviction import Circumstances, Evict, Evictor, Grounds
from monitor.controller.node.gpus import is_starting_on_gpus
from monitor.controller.node.methods.base import Target
from monitor.controller.stream import Stream

log = logging.getLogger(__name__)

_PRECONDITION_FAILED = 412


class Executor:
    """Carries out one decision.

    A write to the Node or the GpuNode succeeds only on the resourceVersion that the decision saw, or on the
    version that this executor's own last write produced.
    """

    def __init__(
        self,
        api: Api,
        settings: Settings,
        namespace: str,
        view: NodeSnapshot,
        stream: Stream,
        leading: Callable[[], bool] = lambda: True,
    ) -> None:
        self._api, self._settings, self._namespace, self._stream = api, settings, namespace, stream
        self.view, self._name = view, view.node.name
        self._node_version = view.node.version
        self._record_version = view.record.version if view.record else None
        self._evictor = Evictor(api, settings, leading)
        self._rechecked = False
        # The resourceVersions of the Node and of the GpuNode that are known to be out of date. There is no
        # point in deciding again until the cache has newer versions.
        self.old_nodes: set[str] = set()
        self.old_record: str | None = None

    def apply(self, action: actions.Action) -> None:
        """Carries out one action. It raises an error if the API server refuses."""
        match action:
            case actions.PatchNode(patch):
                self._patch_node("", patch)
            case actions.SetConditions(conditions):
                listed = [_condition(name, state, self._api.now()) for name, state in conditions.items()]
                self._patch_node("/status", {"status": {"conditions": listed}}, STRATEGIC_PATCH)
            case actions.Save(spec):
                self._save(spec)
            case actions.Publish():
                self._stream.publish(self._name, action)
            case actions.CountReplacement(step, at):
                pauses.count_replacement(self._api, self._namespace, step, at, keep=HOUR)
            case actions.EmitEvent():
                self._emit(action)
            case Evict():
                self._evict(action)
            case actions.ForceDelete(pod):
                self._recheck()
                self._delete(_path(pod), pod.uid, gracePeriodSeconds=0)
                message = (
                    f"Pod {pod.name} was deleted by force: it did not end on the faulty node {self._name}"
                )
                self._emit(actions.EmitEvent("ForceDeleted", message, pod=pod))
            case actions.RunChecks():
                self._run_checks(action)
            case actions.StopChecks(pod):
                self._delete(_path(pod), pod.uid)
            case actions.StartRepair():
                self._start_repair(action)
            case actions.WithdrawRepair(_, method):
                methods.BY_NAME[method].withdraw(self._target())
            case actions.RestartDevicePlugin(created_before):
                self._restart_device_plugin(created_before)
            case actions.Delete(path, uid):
                self._delete(path, uid, propagationPolicy="Background")
            case actions.RecordBaselines(node_type, tests, forget):
                data = {**dict.fromkeys(forget), **new_entries(node_type, tests, self._api.now())}
                pauses.patch_configmap(self._api, self._namespace, names.BASELINES_CONFIGMAP, data)
            case actions.SetRequestStatus(name, uid, status):
                statuses.set_request_status(self._api, name, uid, status)
            case actions.SetMaintenanceProgress(name, progress):
                statuses.set_maintenance_progress(self._api, name, [self._name], progress)
            case actions.CreateMaintenance(name, wanted):
                metadata = {"name": name, "labels": {names.MANAGED_BY_LABEL: names.MANAGED_BY}}
                body = {"apiVersion": names.API_VERSION, "kind": maintenance.KIND, "metadata": metadata}
                self._create(MAINTENANCES, body | {"spec": wanted.to_json()})
            case _:
                assert_never(action)

    def _patch_node(self, subresource: str, patch: Json, *kind: str) -> None:
        """Patches the Node, unless it has changed since the version that this executor knows."""
        seen = self._node_version
        body = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": seen}}
        try:
            node = self._api.patch(f"{NODES}/{self._name}{subresource}", body, *kind)
        except ApiError as error:
            if error.status in (404, CONFLICT):
                self.old_nodes.add(seen)
            raise
        self._node_version = node["metadata"]["resourceVersion"]
        if self._node_version != seen:
            self.old_nodes.add(seen)

    def _save(self, spec: GpuNodeSpec) -> None:
        """Writes the spec, unless the GpuNode has changed since the decision. Creates a missing one."""
        record, orphan, path = self.view.record, self.view.orphan, f"{GPUNODES}/{self._name}"
        owners = manifests.owned_by(self.view.node)
        seen = existing.version if (existing := record or orphan) else ""
        try:
            # An orphan is the GpuNode of an earlier Node with this name. A finalizer can keep a deleted
            # orphan for good, so such an orphan is overwritten and not created anew.
            if record or (orphan and orphan.deleting):
                changes: Json = {"/metadata/resourceVersion": seen, "/metadata/ownerReferences": owners}
                changes["/spec"] = spec.to_json()
                patch = [{"op": "add", "path": key, "value": value} for key, value in changes.items()]
                if record and record.legacy_requests:
                    patch += map(_annotation_removal, record.legacy_requests.annotations)
                written = self._api.patch(path, patch, JSON_PATCH)
            else:
                if orphan:
                    self._delete(path, orphan.uid)
                metadata = {"name": self._name, "ownerReferences": owners}
                body = {"apiVersion": names.API_VERSION, "kind": "GpuNode", "metadata": metadata}
                written = self._api.create(GPUNODES, {**body, "spec": spec.to_json()})
        except ApiError as error:
            if error.status == CONFLICT:
                self.old_record = seen
            raise
        self._record_version = written["metadata"]["resourceVersion"]
        if self._record_version != seen:
            self.old_record = seen

    def _recheck(self) -> None:
        """Raises a conflict if the Node or the GpuNode has changed, or the fleet has been paused.

        The cache can lag, so this asks the API server before the first destructive action.
        """
        if self._rechecked:
            return
        self._require_same_node()
        self._require_same_record()
        if pauses.fleet_state(self._api, self._namespace).pause:
            self.old_nodes.add(self._node_version)  # so that the next decision waits for the cache
            raise ApiError(CONFLICT, "the fleet has been paused since the decision")
        self._rechecked = True

    def _require_same_node(self) -> None:
        if self._api.get(f"{NODES}/{self._name}")["metadata"]["resourceVersion"] != self._node_version:
            self.old_nodes.add(self._node_version)
            raise ApiError(CONFLICT, f"the Node {self._name} has changed since the decision")

    def _require_same_record(self) -> None:
        if self._api.get(f"{GPUNODES}/{self._name}")["metadata"]["resourceVersion"] != self._record_version:
            self.old_record = self.old_record or self._record_version
            raise ApiError(CONFLICT, f"the GpuNode {self._name} has changed since the decision")

    def _evict(self, eviction: Evict) -> None:
        self._recheck()
        pod = eviction.pod
        if self._evictor.evict(eviction, Circumstances.of(self.view, pod, self._settings)):
            message = f"Pod {pod.name} was evicted from node {self._name}: {eviction.why}"
            self._emit(actions.EmitEvent(eviction.event_reason, message, pod=pod))

    def _restart_device_plugin(self, created_before: float) -> None:
        """Evicts the device plugin's pod, unless a GPU pod is starting on the node.

        The pods are listed from the API server. The cache does not keep the plugin's pod, and may lack a pod
        that was just bound.
        """
        self._recheck()
        listed = list(self._api.items(PODS, {"fieldSelector": f"spec.nodeName={self._name}"}))
        pods = filter(None, (read_or_salvage_pod(found, self._settings, self._namespace) for found in listed))
        if any(map(is_starting_on_gpus, pods)):
            return
        for plugin in filter(None, map(salvage_pod, filter(is_gpu_device_plugin, listed))):
            if plugin.created < created_before and plugin.deletion_deadline is None:
                self._evict(Evict(plugin, Grounds.PLUGIN_RESTART, "it has withdrawn a healthy GPU"))

    def _run_checks(self, run: actions.RunChecks) -> None:
        """Creates a test pod, and first its claim template if the node offers its GPUs through DRA."""
        settings, node = self._settings, self.view.node
        inventory = self.view.record.inventory if self.view.record else Inventory()
        needs_template = not (node.gpu_resource or settings.verify.resource_claim_template)
        if needs_template and (root := dra_root(self._api)):
            template = claim_template(run, settings, root.removeprefix("/apis/"), inventory)
            self._create(f"{root}/namespaces/{self._namespace}/resourceclaimtemplates", template)
        runtime_class, cpus = runtime_class_of(self._api, settings), free_cpus(self._api, node.name)
        pod = check_pod(run, node, settings, runtime_class, cpus, inventory)
        self._create(namespaced(self._namespace, "pods"), pod)

    def _start_repair(self, start: actions.StartRepair) -> None:
        self._recheck()
        self._require_drained(start)
        step = self._settings.repair_step(start.attempt.repair, self.view.node.pool)
        method = methods.NODE_JOB if start.only_evidence else methods.method_of(start.attempt, step)
        method.launch(self._target(), start, step)

    def _target(self) -> Target:
        return Target(
            self._api,
            self._settings,
            self._namespace,
            self.view,
            self._create,
            self._mark_node,
            self._delete_node,
        )

    def _mark_node(self, patch: Json) -> None:
        """Patches the Node for a repair method.

        A patch of the status subresource can change the metadata too. So one request can set both a condition
        and an annotation.
        """
        self._patch_node("/status" if "status" in patch else "", patch, STRATEGIC_PATCH)

    def _delete_node(self) -> None:
        """Deletes the Node, unless it has changed since the decision and so may have lost a finalizer."""
        preconditions = {"uid": self.view.node.uid, "resourceVersion": self._node_version}
        self._api.delete(f"{NODES}/{self._name}", {"preconditions": preconditions})
        self.old_nodes.add(self._node_version)

    def _require_drained(self, start: actions.StartRepair) -> None:
        """Raises an error if the API server still has a pod that the repair would harm.

        The cache may not yet have a pod that was bound just before the taint.
        """
        listed = self._api.items(PODS, {"fieldSelector": f"spec.nodeName={self._name}"})
        pods = [
            with_claims_resolved(pod, self._has_no_gpu)
            for found in listed
            if (pod := read_or_salvage_pod(found, self._settings, self._namespace))
            and not pod.step
            and pod.uid not in start.spared
        ]
        for pod in in_the_way(pods, start.attempt.repair, start.drain_began):
            drain, repair = self._settings.drain, start.attempt.repair
            if self._api.now() < given_up_at(pod, drain, repair, from_outside=start.from_outside):
                # The error becomes an Event on the Node, so only the log names the pod.
                extra = {"node": self._name, "pod": f"{pod.namespace}/{pod.name}"}
                log.warning("a pod is in the way of a repair", extra=extra)
                message = f"the {start.attempt.repair.noun} waits, as a pod is still on the node"
                raise ApiError(_PRECONDITION_FAILED, message)

    def _has_no_gpu(self, namespace: str, claim: str) -> bool:
        """Asks the API server whether a ResourceClaim holds no GPU."""
        root = dra_root(self._api)
        found = self._api.find(f"{root}/namespaces/{namespace}/resourceclaims/{claim}") if root else None
        return found is not None and holds_no_gpu(found, self._settings.resource_names)

    def _create(self, path: str, body: Json) -> None:
        """Creates an object. Its name identifies the test or the repair, so it is no error if it exists."""
        try:
            self._api.create(path, body)
        except ApiError as error:
            if error.status != CONFLICT:
                raise

    def _delete(self, path: str, uid: str, **options: object) -> None:
        """Deletes the object with this uid. A newer object of the same name is left alone."""
        try:
            self._api.delete(path, {"preconditions": {"uid": uid}, **options})
        except ApiError as error:
            if error.status != CONFLICT:
                raise

    def _emit(self, event: actions.EmitEvent) -> None:
        log.info(event.message, extra={"node": self._name, "reason": event.reason})
        about = event.pod or node_reference(self._name)
        self._stream.record_event(Event(about, event.reason, event.message, event.warning))


def _annotation_removal(key: str) -> Json:
    return {"op": "remove", "path": f"/metadata/annotations/{key.replace('/', '~1')}"}


def _path(pod: Pod) -> str:
    return namespaced(pod.namespace, "pods", pod.name)


def _condition(name: str, condition: NodeCondition, now: float) -> Json:
    return {
        "type": name,
        "status": condition.status,
        "reason": condition.reason,
        "message": condition.message,
        "lastTransitionTime": timestamp(condition.since),
        "lastHeartbeatTime": timestamp(now),
    }
