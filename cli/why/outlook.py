"""What is known of a node, and what gpugate will do next with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cli.views.causes import ShownCause
from cli.views.terminal import age
from cli.why.account import Waiting
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import Episode
from gpugate.api.operator_action import OperatorAction
from gpugate.api.report import Report
from gpugate.api.stored import Damage
from gpugate.api.transitions import Wait
from gpugate.config.root import Settings
from gpugate.kube.drain_policy import DrainPolicy
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import GpuNode, Node, NodeMaintenance, NodeSnapshot, Pod
from monitor.controller.node.context import Context
from monitor.controller.node.fleet import Fleet
from monitor.controller.pauses import FleetState


@dataclass(frozen=True)
class NodeFacts:
    node: Node
    record: GpuNode
    spec: GpuNodeSpec
    report: Report
    settings: Settings | None  # None when the reader may not see them
    damage: Damage | None = None
    fleet: FleetState = field(default_factory=FleetState)
    warnings: Sequence[str] = ()  # about the whole fleet
    pods: Sequence[Pod] = ()  # users'
    workloads: Mapping[str, str] = field(default_factory=dict)  # by a pod's uid, as in `Job/train`
    namespace_policies: Mapping[str, DrainPolicy] = field(default_factory=dict)
    # By a pod's uid, the PodDisruptionBudgets that refuse its eviction. None when they cannot be read.
    budgets: Mapping[str, Sequence[str]] | None = None
    episode: Episode | None = None  # the open incident as the history has it, or else the latest with a fault
    turns: Sequence[NodeMaintenance] = ()  # in the rolls whose turn for it is still to come
    device_plugin: tuple[str, str] | None = None  # the namespace and the name of its pod
    budget_users: str = ""  # a sentence that names the nodes which fill the budget that it waits for
    unread: Sequence[str] = ()  # for each part that a missing right leaves out, a sentence

    @property
    def pause(self) -> OperatorAction | None:
        return self.record.pause or self.fleet.pause

    def is_agent_silent(self, now: float) -> bool:
        return self.record.is_silent((self.settings or Settings()).controller.agent_timeout, now)

    def context(self, now: float) -> Context:
        """Returns the node as the controller sees it, so that the controller's own rules can be asked."""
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


def when(time: float, now: float) -> str:
    return f"in {age(time - now)} ({timestamp(time)})"


def recorded_wait(spec: GpuNodeSpec) -> Waiting | None:
    if spec.wait is None:
        return None
    return Waiting(
        what=spec.wait,
        text=spec.waiting_for,
        ends=spec.wait_ends,
        cause=spec.wait_cause,
        deadline=spec.deadline,
        on_deadline=spec.on_deadline,
    )


def what_follows(facts: NodeFacts, causes: Sequence[ShownCause], now: float) -> Iterator[str]:
    """Yields the plan that the controller has recorded. Nothing is derived again here."""
    spec = facts.spec
    if not (spec.incident or causes or facts.damage or spec.intermittent):
        return
    yield from facts.warnings
    if facts.damage and facts.damage.newer:
        yield f"Only its hold is looked after, as {facts.damage.problem}."
    elif facts.pause:
        pauses = {
            "`gpugate resume`": facts.fleet.pause,
            f"`gpugate resume {facts.node.name}`": facts.record.pause,
        }
        commands = " and ".join(command for command, pause in pauses.items() if pause)
        yield f"Nothing, until {commands}: it is paused {facts.pause}."
    elif spec.incident is None and (causes or facts.damage):
        waived = bool(causes) and all(cause.waived for cause in causes)
        yield (
            "Nothing: it was released in spite of this fault."
            if waived
            else "The controller has yet to act on it."
        )
    else:
        yield from _plan(spec, facts.budget_users, now)


def _plan(spec: GpuNodeSpec, budget_users: str, now: float) -> Iterator[str]:
    if spec.waiting_for and spec.wait is not Wait.HUMAN:  # the advice says what a person must do
        yield f"The node is waiting for {spec.waiting_for}. {spec.wait_cause}".rstrip()
    if budget_users:
        yield budget_users
    if spec.wait_ends is not None and spec.wait_ends > now:
        yield f"That wait ends {when(spec.wait_ends, now)} at the latest."
    if spec.next_step:
        yield spec.next_step
    if spec.deadline is not None and spec.deadline > now:
        yield f"If it is still {spec.state} {when(spec.deadline, now)}, {spec.on_deadline}."
