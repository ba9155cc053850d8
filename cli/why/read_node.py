"""Reads the API objects that `gpugate why` needs to explain a node or a GPU."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from cli.history.find import find_subject
from cli.requests.collection import GPU_MAINTENANCES
from cli.status.summary import fleet_warnings
from cli.views.budget_users import read_budget_users, waits_for_budget
from cli.views.installation import FORBIDDEN, controller_term, if_allowed, installed_settings
from cli.views.turns import may_list_rolls, turns_to_come
from cli.why.disruption_budgets import refusing_budgets
from cli.why.explanation import Explanation
from cli.why.node import explain_absent_gpu, explain_node
from cli.why.node_facts import NodeFacts
from cli.why.node_pods import drain_blockers
from gpugate.api.history import Episode, open_history
from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.kube.claims import holds_no_gpu
from gpugate.kube.client import GPUNODES, HISTORIES, NAMESPACES, NODES, PODS, Api, ApiError, namespaced
from gpugate.kube.drain_policy import DrainPolicy
from gpugate.kube.stack import is_gpu_device_plugin
from gpugate.util.errors import InputError
from monitor.controller.cache import read_nodes as read
from monitor.controller.cache.read_claims import with_claims_resolved
from monitor.controller.cache.read_pods import read_drain_policy, read_or_salvage_pod
from monitor.controller.cache.snapshot import Node, NodeMaintenance, Pod
from monitor.controller.capacity import dra_root
from monitor.controller.event_targets import event_targets
from monitor.controller.pauses import FleetState, fleet_state, similar_nodes

T = TypeVar("T")

_GPU_UUID = re.compile(r"gpu-[0-9a-f]{8}-[0-9a-f-]+")


def read_and_explain_node(api: Api, name: str, own_namespace: str, now: float) -> Explanation:
    """Explains the node with this name, or the GPU with this UUID."""
    node = api.find(f"{NODES}/{name}")
    if node is None and _GPU_UUID.fullmatch(name):
        return _read_and_explain_gpu(api, f"GPU{name[3:]}", own_namespace, now)
    if node is None:
        if if_allowed(lambda: api.find(f"{HISTORIES}/{name}")):
            raise InputError(f"there is no node {name!r} any more; `gpugate history {name}` shows its past")
        hint = similar_nodes(api, name)
        raise InputError(f"there is no node {name!r}; for a workload, write pod/NAME or job/NAME.{hint}")
    reader = _Reader(api, own_namespace, now)
    return explain_node(reader.facts(node), reader.events(name), now)


def _read_and_explain_gpu(api: Api, uuid: str, own_namespace: str, now: float) -> Explanation:
    """Explains a GPU as a part of its node, or from the history alone if no node has it now."""
    subject, reader = find_subject(api, uuid), _Reader(api, own_namespace, now)
    episodes = (episode for history in subject.histories.values() for episode in history.episodes)
    its_episodes = (episode for episode in episodes if any(uuid in fault.gpus for fault in episode.faults))
    latest = max(its_episodes, key=lambda episode: episode.opened, default=None)
    node = api.find(f"{NODES}/{subject.node}")
    facts = reader.facts(node) if node else None
    if facts is None or uuid not in facts.record.gpus:
        return explain_absent_gpu(uuid, subject.node, latest)
    current = facts.episode
    is_in_open_incident = current and current.closed is None and current.about([uuid]).faults
    if not is_in_open_incident:
        facts = replace(facts, episode=latest)
    return explain_node(facts, reader.events(subject.node), now, gpu=uuid)


def _device_plugin_pod(pods: Sequence[Json]) -> tuple[str, str] | None:
    """Returns the namespace and the name of the GPU device plugin's pod, if it is among these."""
    for pod in pods:
        if is_gpu_device_plugin(pod):
            return pod["metadata"]["namespace"], pod["metadata"]["name"]
    return None


class _Reader:
    """Reads one node's facts. What the user has no right to read is left out, with a note."""

    def __init__(self, api: Api, own_namespace: str, now: float) -> None:
        self._api, self._namespace, self._now = api, own_namespace, now
        self._unread: dict[str, str] = {}  # for each part that could not be read, a sentence that says so

    def _optional(self, part: str, read_it: Callable[[], T]) -> T | None:
        """Returns what `read_it` returns. If that is forbidden, notes `part` as unread and returns None."""
        try:
            return read_it()
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise
            self._unread.setdefault(part, f"this leaves out {part}, because {error}")
            return None

    def facts(self, found: Json) -> NodeFacts:
        """Reads all that is needed to explain the Node `found`."""
        api, name = self._api, found["metadata"]["name"]
        settings = self._optional("the settings", lambda: installed_settings(api, self._namespace))
        node = read.read_node(found, settings or Settings())
        gpunode = self._gpunode(node)
        record = read.read_gpunode(gpunode)
        spec, damage = read.read_spec(record.spec_json)
        on_node = {"fieldSelector": f"spec.nodeName={name}"}
        listed = self._optional("the pods", lambda: list(api.items(PODS, on_node))) or []
        pods = self._tenant_pods(listed, settings or Settings())
        term = self._optional("the controller's state", lambda: controller_term(api, self._namespace))
        facts = NodeFacts(
            node,
            record,
            spec,
            read.read_report(gpunode),
            settings,
            damage=damage,
            fleet=self._optional("a pause", lambda: fleet_state(api, self._namespace)) or FleetState(),
            warnings=fleet_warnings(term, None, self._now) if term else (),
            pods=pods,
            namespace_policies=self._drain_policies(pods) if spec.is_evicting else {},
            episode=self._optional("the workloads that were hit", lambda: self._episode(name)),
            turns=self._turns(name),
            budget_users=self._budget_users(name, settings) if settings and waits_for_budget(spec) else "",
            device_plugin=_device_plugin_pod(listed),
        )
        return self._with_pod_details(facts, listed)

    def _gpunode(self, node: Node) -> Json:
        """Returns the node's GpuNode, or an empty one if it is missing or belongs to an earlier Node."""
        gpunode = self._api.find(f"{GPUNODES}/{node.name}")
        if gpunode is None and not node.has_gpus:
            raise InputError(f"the node {node.name} has no GPUs that gpugate knows of")
        if gpunode is None or not read.read_gpunode(gpunode).belongs_to(node):
            return {"metadata": {"name": node.name, "uid": "", "resourceVersion": ""}}
        return gpunode

    def _with_pod_details(self, facts: NodeFacts, listed: Sequence[Json]) -> NodeFacts:
        """Adds the PodDisruptionBudgets and owners of the shown pods, and the notes on unread parts."""
        blocking = [blocker.pod for blocker in drain_blockers(facts.context(self._now))]
        budgets = self._optional("the disruption budgets", lambda: self._refusing_budgets(blocking, listed))
        shown = [pod for pod in facts.pods if pod.uses_gpus or pod in blocking]
        return replace(
            facts, budgets=budgets, workloads=self._workloads(shown), unread=tuple(self._unread.values())
        )

    def events(self, node: str) -> list[Json]:
        """Lists gpugate's Events about the node. Kubernetes keeps a Node's Events in `default`."""
        path = namespaced("default", "events")
        query = {"fieldSelector": f"involvedObject.kind=Node,involvedObject.name={node}"}
        events = self._optional("the Events", lambda: list(self._api.items(path, query))) or []
        return [
            event for event in events if event.get("source", {}).get("component", "").startswith("gpugate")
        ]

    def _tenant_pods(self, listed: Sequence[Json], settings: Settings) -> list[Pod]:
        """Returns the pods as the controller reads them, without gpugate's own.

        A pod whose resource claims hold no GPU does not count as a GPU pod.
        """
        read_pods = (read_or_salvage_pod(pod, settings, self._namespace) for pod in listed)
        pods = [pod for pod in read_pods if pod and not pod.step]  # only gpugate's test pods have a `step`
        without_gpus = {
            (namespace, claim["metadata"]["name"])
            for namespace in {pod.namespace for pod in pods if pod.claims}
            for claim in self._claims(namespace)
            if holds_no_gpu(claim, settings.resource_names)
        }
        return [with_claims_resolved(pod, lambda *claim: claim in without_gpus) for pod in pods]

    def _claims(self, namespace: str) -> list[Json]:
        """Lists a namespace's ResourceClaims, if the cluster has DRA."""
        if (root := dra_root(self._api)) is None:
            return []
        path = f"{root}/namespaces/{namespace}/resourceclaims"
        return self._optional("what the pods' claims hold", lambda: list(self._api.items(path))) or []

    def _drain_policies(self, pods: Sequence[Pod]) -> dict[str, DrainPolicy]:
        """Returns, by name, the drain policy of each of the pods' namespaces that has one."""
        policies = {name: self._drain_policy(name) for name in {pod.namespace for pod in pods}}
        return {name: policy for name, policy in policies.items() if policy}

    def _drain_policy(self, namespace: str) -> DrainPolicy | None:
        found = self._optional(
            "the namespaces' annotations", lambda: self._api.find(f"{NAMESPACES}/{namespace}")
        )
        return read_drain_policy(found) if found else None

    def _refusing_budgets(self, pods: Sequence[Pod], listed: Sequence[Json]) -> dict[str, list[str]]:
        """Returns the PodDisruptionBudgets that refuse these pods' eviction. `listed` holds the raw pods."""
        uids = {pod.uid for pod in pods}
        return refusing_budgets(self._api, [pod for pod in listed if pod["metadata"]["uid"] in uids])

    def _workloads(self, pods: Sequence[Pod]) -> dict[str, str]:
        """Returns, by uid, each pod's topmost owner that the user may read."""
        pod_by_workload = {pod.workload: pod for pod in pods if pod.owner}
        top_owners = {
            workload: event_targets(self._api, pod)[-1] for workload, pod in pod_by_workload.items()
        }
        return {pod.uid: "{kind}/{name}".format_map(top_owners[pod.workload]) for pod in pods if pod.owner}

    def _episode(self, node: str) -> Episode | None:
        """Returns the node's open incident from its history, or else the latest incident with a fault."""
        stored = self._api.find(f"{HISTORIES}/{node}")
        episodes = open_history(stored)[0].episodes if stored else ()
        return next(
            (episode for episode in reversed(episodes) if episode.closed is None or episode.faults), None
        )

    def _budget_users(self, node: str, settings: Settings) -> str:
        """Returns the sentence that names the nodes which use the budget that this node waits for."""
        found = self._optional("the other nodes", lambda: read_budget_users(self._api, settings, self._now))
        return (found or {}).get(node, "")

    def _turns(self, node: str) -> list[NodeMaintenance]:
        """Returns the node's entries in the rolling maintenances in which it waits for its turn."""
        if not may_list_rolls(self._api):
            return []
        maintenances = GPU_MAINTENANCES.items(self._api)
        return [
            turn for maintenance in maintenances for turn in turns_to_come(maintenance) if turn.node == node
        ]
