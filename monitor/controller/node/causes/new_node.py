"""The cause for a node that registered with the unverified taint. It gets work once it passes its checks."""

from collections.abc import Iterator

from gpugate.api.causes import NewNode
from gpugate.api.transitions import Reason
from monitor.controller.node.causes.base import CauseKind, Policy, Proof
from monitor.controller.node.facts import Facts


class NewNodes(CauseKind[NewNode]):
    stored = NewNode

    def observe(self, facts: Facts) -> Iterator[NewNode]:
        if facts.node.unverified and not facts.spec.admit and facts.spec.incident is None:
            level = facts.settings.tests.new_nodes
            yield NewNode(message=f"a new node gets work once it has passed the {level} checks")

    def policy(self, cause: NewNode, facts: Facts, *, present: bool) -> Policy:
        proof = Proof(whole_node=True, level=facts.settings.tests.new_nodes, no_fault_known=True)
        return Policy(cause=cause, reason=Reason.NEW_NODE, proof=proof)
