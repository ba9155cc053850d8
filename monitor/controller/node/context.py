"""The context that each step of a decision reads: the facts, and a policy for each of the node's causes.

A *decision* is one reconcile of one node. A *cause* is one reason for the node to be out of service, and its
*policy* says what the cause calls for now (see `causes/base.py`).
"""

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
        """The causes that are active now, worst first, apart from maintenance and unconfirmed failures."""
        active = (policy for policy in self.policies if policy.active and not policy.cause.is_planned)
        return sorted(active, key=lambda p: (p.cause.remedy is Remedy.WAIT, -p.cause.remedy.rank))

    @cached_property
    def own_problems(self) -> list[Policy]:
        """The problems that the circuit breaker does not attribute to something outside the node."""
        shared = self.spec.incident.shared if self.spec.incident else ()
        return [policy for policy in self.problems if not any(_explains(mark, policy) for mark in shared)]

    @property
    def observed_problems(self) -> list[Policy]:
        """The problems that are seen without a test, such as the agent's faults."""
        return [policy for policy in self.problems if policy.is_observed]

    @property
    def has_permanent_problem(self) -> bool:
        """Whether one of the problems cannot clear by itself."""
        return any(policy.cause.remedy is not Remedy.WAIT for policy in self.problems)

    @property
    def maintenance(self) -> list[Policy]:
        """The manual holds and the maintenance windows that are in effect."""
        return [policy for policy in self.policies if policy.active and policy.cause.is_planned]

    @property
    def held_by_operator(self) -> bool:
        return any(policy.urgency is Urgency.EVEN_IF_PAUSED for policy in self.maintenance)

    @property
    def calls_for_a_hold(self) -> bool:
        """Whether a Healthy node must now be held, or moved to Deferred if it cannot be held."""
        return self.held_by_operator or (bool(self.problems or self.maintenance) and not self.paused)

    @property
    def hold_shortage(self) -> Shortage | None:
        """The budget that would keep the node from being held now."""
        for policy in self.policies:
            # No budget applies to an urgent cause, or to a cause that was already held under an earlier
            # record. So a Node that registers again keeps its hold, even if another node has taken its slot
            # meanwhile.
            if policy.cause.was_held or (policy.active and policy.urgency > Urgency.WITHIN_BUDGET):
                return None
        on_reports = self.spec.incident is not None and self.spec.incident.only_reported
        return self.fleet.budgets.hold_shortage(self.node, on_reports=on_reports)

    @property
    def looks_healthy(self) -> bool:
        """Whether no problem is visible without a test, and each earlier problem has been seen to clear."""
        return not any(policy.may_be_present for policy in self.policies)

    @property
    def awaits_release(self) -> bool:
        """Whether the node has a cause that only an operator's `gpugate release` can end."""
        return any(policy.needs_operator for policy in self.policies)


def _explains(shared: SharedFault, policy: Policy) -> bool:
    """Says whether a fault that many nodes share accounts for this cause."""
    if shared.covers(policy.cause.signature) or (policy.may_be_symptom and not shared.is_fabric_fault):
        return True
    # A bad switch or cooling loop shows under several codes of one condition.
    return not shared.latched and policy.cause.condition == shared.condition
