"""The read-only inputs of one decision (one reconcile of one node), and what follows directly from them."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.incident import Incident
from gpugate.api.names import Mode, State
from gpugate.checking.policy import Check
from gpugate.config.base import format_duration
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import GpuNode, Node, NodeSnapshot
from monitor.controller.node.fleet import Fleet

_USES_THE_DRIVER = (State.SUSPECT, State.REPAIRING, State.VERIFYING)


@dataclass(frozen=True)
class Facts:
    view: NodeSnapshot  # `view.spec` includes the changes that this decision has made so far
    recorded: GpuNodeSpec  # the spec as the API server has it
    fleet: Fleet
    settings: Settings
    now: float

    @property
    def node(self) -> Node:
        return self.view.node

    @property
    def record(self) -> GpuNode | None:
        """The node's GpuNode, or None if it has none yet."""
        return self.view.record

    @property
    def spec(self) -> GpuNodeSpec:
        return self.view.spec

    @property
    def incident(self) -> Incident:
        assert self.spec.incident is not None, "every state but Healthy has an incident"
        return self.spec.incident

    @property
    def mode(self) -> Mode:
        return self.settings.mode_of(self.node.pool)

    @property
    def managed(self) -> bool:
        return _is_managed(self.view)

    @property
    def may_act(self) -> bool:
        return self.managed and self.mode is not Mode.OBSERVE

    @property
    def others_work(self) -> str:
        """The mark on the Node which shows that someone else is working on it. Empty if there is none."""
        return self.view.others_work

    @property
    def may_test(self) -> bool:
        return may_test(self.view)

    @property
    def paused(self) -> bool:
        return self.may_act and self.view.pause is not None

    @property
    def resume_command(self) -> str:
        """The command that ends the node's own pause if it has one, and otherwise the fleet's."""
        return f"gpugate resume {self.node.name}" if self.record and self.record.pause else "gpugate resume"

    @property
    def frozen(self) -> bool:
        """Whether gpugate must take no further step on the node for now.

        A pause or someone else's work freezes a node in any state. A driver upgrade freezes only a node that
        is being tested or repaired.
        """
        upgrading = self.node.upgrading and self.spec.state in _USES_THE_DRIVER
        return self.paused or upgrading or (self.may_act and bool(self.others_work))

    @property
    def boot_id(self) -> str:
        """The node's boot id. The agent's is preferred, as it also shows that the agent is back."""
        return (self.record and self.record.boot_id) or self.node.boot_id

    @property
    def has_rebooted(self) -> bool:
        """Whether the node has booted since its incident last noted the boot id."""
        return self.incident.boot_id not in ("", self.boot_id)

    @property
    def answer_deadline(self) -> float:
        """When gpugate stops waiting for a silent node to answer by itself. Infinite if the node answers."""
        since = self.node.platform.silent_since
        if since is None:
            return math.inf
        if self.spec.state is State.VERIFYING:  # its agent can be back a moment before the Node says so
            since = max(since, self.spec.since)
        return since + self.settings.repair.unresponsive.after

    @property
    def inventory(self) -> tuple[str, ...]:
        """The UUIDs of the node's GPUs, as the agent reports them."""
        return self.record.gpus if self.record else ()

    @property
    def catalogue(self) -> Mapping[str, Check]:
        """All of the checks, by name and with the chart's settings."""
        return self.fleet.policies.of("").catalogue

    @property
    def baselines(self) -> frozenset[str]:
        """The names of the tests that have passed on this node's type."""
        return self.view.baselines.of(self.spec.node_type)

    @property
    def cordoned_by_another(self) -> bool:
        node = self.node
        ours = names.CORDON in node.owned or names.LEFT_CORDONED_ANNOTATION in node.annotations
        return node.cordoned and not (ours or node.upgrading or names.CORDON in self.view.platform_marks)

    @property
    def is_being_released(self) -> bool:
        """Whether the Node still has the labels of a hold that its record has already ended."""
        since, lifted = self.node.held_since, self.spec.lifted_hold
        # The label holds whole milliseconds, so the two times are compared to that precision.
        return since is not None and lifted is not None and abs(since - lifted) < 0.001

    def step_name(self, what: str, number: int, began: float) -> str:
        """Names a pod or a Job. The name is the same after a restart, and unique to the node and attempt."""
        digest = hashlib.sha256(f"{self.node.uid}/{began:.3f}".encode()).hexdigest()
        return f"gpugate-{what}-{digest[:12]}-{number}"


def _is_managed(view: NodeSnapshot) -> bool:
    return view.node.managed and not view.retiring


def may_test(view: NodeSnapshot) -> bool:
    """Says whether gpugate may run a test on a node now. Every mode allows tests, even `observe`."""
    return _is_managed(view) and not (view.pause or view.node.upgrading or view.others_work)


def within(seconds: float) -> str:
    return f"within {format_duration(seconds)}"
