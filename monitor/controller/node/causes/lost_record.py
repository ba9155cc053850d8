"""The cause for a held node whose record was lost, so that any part of it may be faulty.

`node/lost_record.py` adds it to an incident.
"""

from gpugate.api.causes import LostRecord
from gpugate.api.names import AGENT_CONDITIONS, NOTHING_TO_WATCH
from monitor.controller.node.causes.base import CauseKind, Policy, Proof
from monitor.controller.node.facts import Facts


class LostRecords(CauseKind[LostRecord]):
    stored = LostRecord

    def policy(self, cause: LostRecord, facts: Facts, *, present: bool) -> Policy:
        return Policy(
            cause=cause,
            expects_restart=True,
            forbids_repair="its earlier repairs were lost with its record",
            unobservable=_has_unreadable_hardware(facts) and not facts.incident.release_ordered,
            proof=Proof(whole_node=True),
            only_a_test_clears=True,
        )


def _has_unreadable_hardware(facts: Facts) -> bool:
    """Says whether the agent cannot read some of the node's hardware, where the fault may be."""
    conditions = (facts.node.conditions.get(name) for name in AGENT_CONDITIONS)
    return any(
        state and state.status == "Unknown" and state.reason != NOTHING_TO_WATCH for state in conditions
    )
