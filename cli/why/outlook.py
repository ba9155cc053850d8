"""What gpugate will do next with a node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cli.views.causes import ShownCause
from cli.views.terminal import age, some
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import Mode, State
from gpugate.api.order import Order
from gpugate.api.report import Report
from gpugate.api.stored import Damage
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import GpuNode, Node


@dataclass(frozen=True)
class NodeFacts:
    node: Node
    record: GpuNode
    spec: GpuNodeSpec
    report: Report
    settings: Settings | None  # None when the reader may not see them
    pause: Order | None = None
    warnings: Sequence[str] = ()  # about the whole fleet
    pods: Sequence[str] = ()  # those with GPUs, as namespace/name
    damage: Damage | None = None
    device_plugin: tuple[str, str] | None = None  # the namespace and the name of its pod

    @property
    def agent_timeout(self) -> float:
        return (self.settings or Settings()).controller.agent_timeout

    @property
    def mode(self) -> Mode | None:
        return self.settings.mode_of(self.node.pool) if self.settings else None


def what_follows(facts: NodeFacts, causes: Sequence[ShownCause], now: float) -> Iterator[str]:
    """The controller has recorded its plan, and nothing is derived again here."""
    spec = facts.spec
    if not (spec.incident or causes or facts.damage or spec.intermittent):
        return
    yield from facts.warnings
    if facts.damage and facts.damage.newer:
        yield f"Only its hold is looked after, as {facts.damage.problem}."
    elif facts.pause:
        yield f"Nothing, until `gpugate resume`: it is paused {facts.pause}."
    elif spec.incident is None and (causes or facts.damage):
        waived = bool(causes) and all(cause.waived for cause in causes)
        yield (
            "Nothing: it was released in spite of this fault."
            if waived
            else "The controller has yet to act on it."
        )
    else:
        if spec.waiting_for and spec.state is not State.NEEDS_HUMAN:
            yield f"The node is waiting for {spec.waiting_for}."
        if spec.next_step:
            yield spec.next_step
        if spec.deadline is not None and spec.deadline > now:
            yield f"If it is still {spec.state} in {age(spec.deadline - now)}, {spec.on_deadline}."
    if facts.pods:
        yield f"GPU pods on the node: {some(facts.pods)}."
