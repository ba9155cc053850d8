"""What a step of a decision reads: the facts, and the policy of each of the node's causes."""

from functools import cached_property
from typing import Self

from gpugate.api.findings import Remedy
from gpugate.api.incident import SharedFault
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node import causes
from monitor.controller.node.budgets import Shortage
from monitor.controller.node.causes.base import Policy, Urgency
from monitor.controller.node.facts import Facts
from monitor.controller.node.fleet import Fleet


class Context(Facts):
    @classmethod
    def of(cls, view: NodeSnapshot, fleet: Fleet, settings: Settings, now: float) -> Self:
        return cls(view, view.spec, fleet, settings, now)

    @classmethod
    def of_node_alone(cls, view: NodeSnapshot, settings: Settings, now: float) -> Self:
        """Returns a context that knows no other node, for code that reads a node and decides nothing."""
        return cls.of(view, Fleet(settings), settings, now)

    @cached_property
    def policies(self) -> list[Policy]:
        """The policies of the causes that are present now, and of those that the incident has had."""
        return causes.policies_of(self)

    @cached_property
    def problems(self) -> list[Policy]:
        """What is known to be wrong now, worst first. A user's report and maintenance are not among it."""
        active = (policy for policy in self.policies if policy.active and not policy.cause.is_planned)
        return sorted(active, key=lambda p: (p.cause.remedy is Remedy.WAIT, -p.cause.remedy.rank))

    @cached_property
    def own_problems(self) -> list[Policy]:
        """The problems that the circuit breaker does not put down to something outside the node."""
        shared = self.spec.incident.shared if self.spec.incident else ()
        return [policy for policy in self.problems if not any(_explains(mark, policy) for mark in shared)]

    @property
    def observed_problems(self) -> list[Policy]:
        """The problems that are seen without a test, such as the agent's faults."""
        return [policy for policy in self.problems if policy.is_observed]

    @property
    def maintenance(self) -> list[Policy]:
        """The manual holds and the windows that are in effect."""
        return [policy for policy in self.policies if policy.active and policy.cause.is_planned]

    @property
    def held_by_operator(self) -> bool:
        return any(policy.urgency is Urgency.EVEN_IF_PAUSED for policy in self.maintenance)

    @property
    def calls_for_a_hold(self) -> bool:
        """Whether a Healthy node must be held now, or deferred if that is not possible."""
        return self.held_by_operator or (bool(self.problems or self.maintenance) and not self.paused)

    @property
    def hold_shortage(self) -> Shortage | None:
        """The budget that would keep the node from being held now."""
        for policy in self.policies:
            # A Node that registers again keeps its hold, even if another has taken its slot meanwhile.
            if policy.cause.was_held or (policy.active and policy.urgency > Urgency.WITHIN_BUDGET):
                return None
        on_reports = self.spec.incident is not None and self.spec.incident.only_reported
        return self.fleet.budgets.hold_shortage(self.node, on_reports=on_reports)

    @property
    def looks_healthy(self) -> bool:
        """Whether no problem is seen without a test, and each earlier one has been seen to go."""
        return not any(policy.may_be_present for policy in self.policies)

    @property
    def awaits_release(self) -> bool:
        """Whether something is against the node that only an operator can end."""
        return any(policy.needs_operator for policy in self.policies)


def _explains(shared: SharedFault, policy: Policy) -> bool:
    if shared.covers(policy.cause.signature) or (policy.may_be_symptom and not shared.is_fabric_fault):
        return True
    # A bad switch or cooling loop shows under several codes of one condition.
    return not shared.latched and policy.cause.condition == shared.condition
