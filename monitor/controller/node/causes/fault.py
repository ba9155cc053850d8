"""The cause for a fault that a NodeCondition shows.

A *finding* in the agent's report says what the fault is, and which part has it. A *waiver* makes gpugate
ignore a fault that was still active when an operator released the node by force.
"""

import math
from collections.abc import Collection

from gpugate.api.causes import Fault
from gpugate.api.findings import Remedy
from gpugate.api.gpunode import Waiver
from gpugate.api.names import AGENT_CONDITIONS, Condition
from gpugate.api.notice import SLOWING
from gpugate.api.report import ReportedFinding
from gpugate.config.root import Settings
from gpugate.hardware.codes import GPU_LOST
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import NodeCondition, NodeSnapshot, Pod
from monitor.controller.node.causes import base, driver_stack
from monitor.controller.node.causes.base import CauseKind, Policy, Proof, Urgency
from monitor.controller.node.facts import Facts
from monitor.controller.node.gpus import devices_of

# How many seconds after a pod's end a fault may be dated and still have ended that pod. The first value is
# for a fault that polling finds, and the second for a fault in the kernel log.
_POLLED_LAG, _LOGGED_LAG = 30.0, 2.0


class Faults(CauseKind[Fault]):
    stored = Fault
    has_own_waivers = True  # a fault's waiver ends as soon as the fault recurs

    def observe(self, facts: Facts) -> tuple[Fault, ...]:
        return active_faults(facts.view, facts.settings, facts.now)

    def policy(self, cause: Fault, facts: Facts, *, present: bool) -> Policy:
        may_be_shared = base.is_listed(cause, facts.settings.quarantine.correlation.conditions)
        usual = Policy(
            cause=cause,
            active=present,
            urgency=Urgency.BEYOND_BUDGET if cause.code in GPU_LOST else Urgency.WITHIN_BUDGET,
            expects_restart=cause.needs_proof,
            may_be_shared=may_be_shared,
            drain_at=_drain_time(cause, facts, may_be_shared=may_be_shared),
            evicts_unstarted=cause.needs_proof,
            harms_jobs=base.harms_jobs(cause),
            repair=base.usual_repair(cause, facts),
            unobservable=not present and not has_cleared(cause, facts.view, facts.settings),
            proof=_proof(cause, facts),
        )
        return driver_stack.spare_running_jobs(usual, facts)

    def worth_keeping(self, causes: list[Fault]) -> list[Fault]:
        """Keeps the worst faults. A fault with only a condition is dropped once a finding describes it."""
        described = {fault.condition for fault in causes if fault.key}
        kept = [fault for fault in causes if fault.key or fault.condition not in described]
        kept.sort(key=lambda fault: -fault.remedy.rank)
        # One fault of each signature comes first, so that the same fault on many parts cannot crowd out
        # others.
        firsts = {fault.signature: fault for fault in reversed(kept)}
        return sorted(kept, key=lambda fault: firsts[fault.signature] is not fault)[: base.MAX_CAUSES]

    def touches(self, cause: Fault, pod: Pod, facts: Facts) -> bool | None:
        if pod.finished and (cause.condition in SLOWING or not _ended_after(cause, pod, facts)):
            return False
        if not cause.is_described:
            return None
        # A GPU that has an address but no UUID was never offered to a pod.
        if cause.condition == Condition.DEVICE and cause.part.pci and cause.part.uuid not in facts.inventory:
            return False
        return base.has_its_parts(cause, pod, facts)


def _finding_of(fault: Fault, facts: Facts) -> ReportedFinding | None:
    return next((finding for finding in facts.view.findings if finding.key == fault.key), None)


def _drain_time(fault: Fault, facts: Facts, *, may_be_shared: bool) -> float:
    """Returns when a fault gets its node drained.

    A short burst of errors stays on record long after it has ended. It leads to a drain only if the errors
    come back or continue.
    """
    finding = _finding_of(fault, facts)
    if finding and finding.was_brief(facts.settings.drain.evict_after):
        return math.inf
    shared_since = base.waiting_since(fault, facts) if may_be_shared else None
    return base.usual_drain_time(fault, facts, shared_since=shared_since)


def _proof(fault: Fault, facts: Facts) -> Proof | None:
    """Returns what must be tested before the node returns from this fault.

    A transient fault needs no test the first time, unless the node is a repeat offender.
    """
    window_start = facts.now - facts.settings.quarantine.relapse_window
    endings = [r for r in facts.spec.relapses if r.condition == fault.condition and r.at > window_start]
    if fault.needs_proof or len(endings) > 1:
        return Proof.of(fault)
    return Proof(unless_full=True) if facts.spec.offender else None


def _ended_after(fault: Fault, pod: Pod, facts: Facts) -> bool:
    """Says whether a pod that has ended was still running when the fault began, by the node's clock."""
    user, finding = devices_of(facts.view, pod), _finding_of(fault, facts)
    if user is None:
        return False
    lag = _LOGGED_LAG if fault.condition == Condition.XID else _POLLED_LAG
    return user.ended is None or (finding.since if finding else fault.since) <= user.ended + lag


def raised_conditions(view: NodeSnapshot, settings: Settings) -> dict[str, NodeCondition]:
    """Returns the node's conditions that show a fault, the agent's and other tools'."""
    bad = dict.fromkeys(map(str, AGENT_CONDITIONS), "True")
    bad |= {rule.type: rule.status for rule in settings.quarantine.conditions}
    return {name: state for name, state in view.node.conditions.items() if bad.get(name) == state.status}


def latched_conditions(settings: Settings) -> set[str]:
    """Returns the other tools' conditions whose faults stay active after the condition has cleared.

    `latches.py` ends those faults.
    """
    return {rule.type for rule in settings.quarantine.conditions if rule.latched}


def active_faults(
    view: NodeSnapshot, settings: Settings, now: float, *, waived_too: bool = False
) -> tuple[Fault, ...]:
    """Returns the node's active faults, worst first. Waived faults are left out, unless `waived_too`."""
    waivers = () if waived_too else view.spec.waivers
    raised = raised_conditions(view, settings)
    found = [
        base.dated(fault, view, now)
        for name, condition in raised.items()
        for fault in _faults_behind(name, condition, view, settings, waivers)
    ]
    if view.spec.incident:
        lowered = latched_conditions(settings) - raised.keys()
        found += [
            fault for fault in view.spec.incident.faults if fault.latched and fault.condition in lowered
        ]
    return tuple(sorted(found, key=lambda fault: -fault.remedy.rank))


def _faults_behind(
    name: str, condition: NodeCondition, view: NodeSnapshot, settings: Settings, waivers: Collection[Waiver]
) -> list[Fault]:
    """Returns the faults behind one raised condition: one per finding, or else one for the condition."""
    findings = [finding for finding in view.findings if finding.condition == name]
    if Waiver(condition=name, since=condition.since) in waivers:
        # The condition is waived. Only the findings that were seen after their acknowledgement still count.
        through = {ack.key: ack.through for ack in view.spec.acknowledged}
        findings = [finding for finding in findings if finding.last_seen > through.get(finding.key, -1)]
    elif not findings:
        # The agent's report arrives a moment after its condition, and until then only the mildest remedy is
        # safe. Another tool's condition has the remedy that the settings give it.
        remedy = next((r.remedy for r in settings.quarantine.conditions if r.type == name), Remedy.WAIT)
        code, message = condition.reason or name, f"{name} is {condition.status}"
        fault = Fault(condition=name, code=code, message=message, remedy=remedy, since=condition.since)
        if name in AGENT_CONDITIONS:
            return [fault.replace(message=condition.message or message)]
        # Another tool's message may name a pod. So it is stored as evidence, which operators can read but
        # which appears in no Event or annotation.
        evidence = printable(condition.message, 500)
        latched = name in latched_conditions(settings)
        latch_note = ", which stays active until a reboot or a release" if latched else ""
        message = f"another tool reports {code}{latch_note}"
        return [fault.replace(message=message, evidence=evidence, latched=latched)]
    return [
        Fault(
            condition=name,
            code=finding.code,
            message=printable(finding.message, 300),
            remedy=finding.remedy,
            since=condition.since,
            key=finding.key,
            part=finding.part,
            evidence=printable(finding.evidence, 500),
        )
        for finding in findings
    ]


def has_cleared(fault: Fault, view: NodeSnapshot, settings: Settings) -> bool:
    """Says whether an inactive fault is known to have cleared. An `Unknown` condition clears nothing."""
    condition = view.node.conditions.get(fault.condition)
    foreign = (rule.type for rule in settings.quarantine.conditions)
    watched = fault.condition in (*AGENT_CONDITIONS, *foreign)
    return condition is None or not watched or condition.status != "Unknown"
