"""Holds all that `gpugate why` has read about one node.

`read_node.py` fills it, and `node.py` explains it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import Episode
from gpugate.api.operator_action import OperatorAction
from gpugate.api.report import Report
from gpugate.api.stored import Damage
from gpugate.config.root import Settings
from gpugate.kube.drain_policy import DrainPolicy
from monitor.controller.cache.snapshot import GpuNode, Node, NodeMaintenance, NodeSnapshot, Pod
from monitor.controller.node.context import Context
from monitor.controller.node.fleet import Fleet
from monitor.controller.pauses import FleetState


@dataclass(frozen=True)
class NodeFacts:
    """One node's API objects, parsed. A part that the user has no right to read keeps its default."""

    node: Node
    record: GpuNode
    spec: GpuNodeSpec
    report: Report
    settings: Settings | None  # None when the user may not read them
    damage: Damage | None = None  # why the GpuNode's spec could not be read in full
    fleet: FleetState = field(default_factory=FleetState)  # what applies to all nodes, such as a pause
    warnings: Sequence[str] = ()  # about the whole fleet
    pods: Sequence[Pod] = ()  # without gpugate's own pods
    workloads: Mapping[str, str] = field(default_factory=dict)  # by a pod's uid, as in `Job/train`
    namespace_policies: Mapping[str, DrainPolicy] = field(default_factory=dict)
    # By a pod's uid, the PodDisruptionBudgets that refuse its eviction. None when they cannot be read.
    budgets: Mapping[str, Sequence[str]] | None = None
    episode: Episode | None = None  # from the history: the open incident, or else the latest with a fault
    turns: Sequence[NodeMaintenance] = ()  # the rolling maintenances in which it waits for its turn
    device_plugin: tuple[str, str] | None = None  # the namespace and name of the device plugin's pod
    budget_users: str = ""  # names the nodes that use the budget for which this node waits, if it waits
    unread: Sequence[str] = ()  # a sentence for each part that the user has no right to read

    @property
    def pause(self) -> OperatorAction | None:
        """The pause that applies to the node: its own, or else the fleet's."""
        return self.record.pause or self.fleet.pause

    def is_agent_silent(self, now: float) -> bool:
        """Says whether the node's agent has not reported within `controller.agentTimeout`."""
        return self.record.is_silent((self.settings or Settings()).controller.agent_timeout, now)

    def context(self, now: float) -> Context:
        """Returns the node as the controller sees it, so that the controller's own functions can judge it."""
        settings = self.settings or Settings()
        view = NodeSnapshot(
            self.node,
            self.record,
            self.spec,
            pods=tuple(self.pods),
            namespace_policies=self.namespace_policies,
            pause=self.pause,
            resumed=self.fleet.resumed,
        )
        fleet = Fleet(settings)
        fleet.replacements = dict(self.fleet.replacements)
        return Context.of(view, fleet, settings, now)
