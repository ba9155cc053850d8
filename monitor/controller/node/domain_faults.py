"""Presents the faults of a node in an NVLink domain to the circuit breaker.

A lost switch shows under many codes, and the codes differ from node to node. So a node's NVLink faults also
count as one *fabric fault*, whose code names the domain. Once the breaker has tripped for the fabric fault,
that fault covers each failure that a broken fabric would explain. Any other failure is still the node's own.
"""

from collections.abc import Sequence

from gpugate.api.causes import Cause, Fault
from gpugate.api.incident import Incident
from gpugate.api.names import Condition
from gpugate.api.nvlink import domain_fault_code, is_nvlink_fault, may_come_from_fabric
from monitor.controller.node.breaker import last_resume_time
from monitor.controller.node.budgets import Budget, domain_scope
from monitor.controller.node.facts import Facts


def _resumed_at(facts: Facts) -> float:
    return last_resume_time(facts.view.resumed, domain_fault_code(facts.view.domain))


def is_resumed(facts: Facts, cause: Cause) -> bool:
    """Says whether `gpugate resume --fault` has been run for this failure's code, or for its domain's code.

    Only a resume that came after the failure counts.
    """
    by_domain = bool(facts.view.domain) and cause.noticed < _resumed_at(facts)
    if by_domain and may_come_from_fabric(cause.signature):
        return True
    return cause.resume_order != last_resume_time(facts.view.resumed, cause.code)


def fabric_fault(facts: Facts, failures: Sequence[Cause]) -> Fault | None:
    """Returns one fabric fault in place of the NVLink faults among these failures, or None.

    The fabric fault is never stored as a cause.
    """
    if not facts.view.domain:
        return None
    of_links = [cause for cause in failures if is_nvlink_fault(cause.code) and not is_resumed(facts, cause)]
    if not of_links:
        return None
    opened = facts.spec.incident.opened if facts.spec.incident else facts.now
    times = [cause.noticed for cause in of_links]
    return Fault(
        condition=Condition.LINK,
        code=domain_fault_code(facts.view.domain),
        remedy=max((cause.remedy for cause in of_links), key=lambda remedy: remedy.rank),
        since=0,
        noticed=min([time for time in times if time >= opened] or times),
        resume_order=_resumed_at(facts),
    )


def is_put_down_to_fabric(incident: Incident | None, cause: Cause) -> bool:
    return incident is not None and incident.puts_down_to_fabric(cause)


def end_of_wait_for_peers(facts: Facts, cause: Cause) -> float:
    """Returns when a failure may be treated as the node's own, so that its drain and its repair can begin.

    The nodes of a domain do not all report a common fault at the same moment. So a node waits for
    `quarantine.correlation.delay`. If another node of the domain has had a failure at about the same time,
    the node waits for the whole `window`. The result is 0 if there is nothing to wait for.
    """
    if not (facts.view.domain and cause.is_failure) or is_resumed(facts, cause):
        return 0
    rule, fleet = facts.settings.quarantine.correlation, facts.fleet
    peers = fleet.budgets.holders(Budget.NODES, domain_scope(facts.view.domain)) - {facts.node.name}
    onsets = (onset for peer in peers for onset in fleet.summary(peer).onsets)
    may_be_spreading = any(abs(onset.at - cause.noticed) <= rule.window for onset in onsets)
    return cause.noticed + (max(rule.window, rule.delay) if may_be_spreading else rule.delay)
