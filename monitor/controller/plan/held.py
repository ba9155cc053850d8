"""The states in which a held node waits or is emptied: Quarantined, Draining and NeedsHuman."""

from gpugate.core.findings import Remedy
from gpugate.core.names import Mode, State
from gpugate.core.settings.base import format_duration
from monitor.controller.plan import drain, ladder, own_checks
from monitor.controller.plan.case import Case, describe, within
from monitor.controller.plan.entry import quarantine
from monitor.controller.plan.fleet import Kind
from monitor.controller.plan.verify import begin_verifying

_MOST_DRAINS = 5


def _has_recovered(case: Case) -> bool:
    """Moves on to Verifying, if the node was rebooted or its conditions have just become sound."""
    before = case.view.spec.incident
    if case.incident.boot_id and case.boot_id != case.incident.boot_id:
        begin_verifying(case, "Rebooted", "the node is back with a new boot id", settling=True)
    elif case.sound and ((before and before.sound_since is None) or _nothing_stands(case)):
        begin_verifying(case, "FaultCleared", "the node's conditions are sound again")
    return case.spec.state is State.VERIFYING


def _nothing_stands(case: Case) -> bool:
    return not case.standing and case.spec.state is not State.NEEDS_HUMAN


def _needs_drain(case: Case, rung: Remedy | None) -> bool:
    return drain.is_due(case) and bool(rung or drain.remaining(case, None))


def _startable_rung(case: Case) -> Remedy | None:
    rung = ladder.next_rung(case)
    return rung if rung and ladder.may_start(case, rung) else None


def quarantined(case: Case) -> None:
    if _has_recovered(case):
        return
    causes, rung = drain.own_causes(case), _startable_rung(case)
    if drain.is_due(case):
        drain.delete_hung_pods(case, None)
    if _needs_drain(case, rung):
        if case.has_room(Kind.DISRUPTED):
            case.note(drain_began=case.incident.drain_began or case.now)
            purpose = f"for a {rung}" if rung else "of its GPU pods"
            case.move(State.DRAINING, "DrainStarted", f"emptying the node {purpose}: {describe(causes[0])}")
    elif _may_drain_later(case):
        case.wait("other nodes to show the same fault, before a drain")
    elif ladder.next_rung(case):
        if case.upgrading:  # a wait for the hourly cap ends by itself
            _limit_wait(case, "the driver upgrade did not end")
    elif causes and causes[0].remedy is not Remedy.WAIT:
        case.move(State.NEEDS_HUMAN, *ladder.why_no_rung(case))
    else:
        _wait_to_clear(case)


def _may_drain_later(case: Case) -> bool:
    lasting = any(cause.remedy is not Remedy.WAIT for cause in drain.own_causes(case))
    return lasting and case.mode.allows(Mode.DRAIN) and not drain.is_due(case)


def _wait_to_clear(case: Case) -> None:
    if case.incident.shared:
        case.wait(f"{case.incident.shared.signature} to clear: other nodes have it too")
    else:
        case.wait("the fault to clear" if case.standing else "the agent to see whether the fault has cleared")
    if _limit_wait(case, "the fault did not clear"):
        return
    # No condition tells when a fault that only a check saw has passed, so the check is run again.
    if case.sound and case.passed(case.spec.since + case.settings.verify.retry_after):
        begin_verifying(case, "Retesting", "the fault that the check found may have cleared")


def _limit_wait(case: Case, what: str) -> bool:
    timeout = case.settings.quarantine.timeout
    if overdue := case.passed((case.incident.held_since or case.now) + timeout):
        case.move(State.NEEDS_HUMAN, "HeldTooLong", f"{what} {within(timeout)}")
    return overdue


def draining(case: Case) -> None:
    if _has_recovered(case):
        return
    rung = _startable_rung(case)
    if not drain.is_due(case):
        case.move(State.QUARANTINED, "DrainStopped", "a drain is no longer called for")
    elif drain.empty(case, rung):
        if rung:
            ladder.start(case, rung)
        else:
            _drained(case)
    elif pod := drain.overdue(case, rung):
        waited = format_duration(case.settings.drain.timeout)
        case.give_up("DrainOverdue", f"the pod {pod.namespace}/{pod.name} has refused eviction for {waited}")
    else:
        case.wait("pods to leave")


def _drained(case: Case) -> None:
    """A pod that tolerates the taint can come straight back, and would be evicted for ever."""
    case.note(drains=case.incident.drains + 1)
    if case.incident.drains < _MOST_DRAINS:
        case.move(State.QUARANTINED, "Drained", "no GPU pod is left on the node")
    else:
        case.give_up("PodsKeepReturning", f"GPU pods ignore the taint: it was drained {_MOST_DRAINS} times")


def needs_human(case: Case) -> None:
    if _has_recovered(case):
        return
    incident = case.incident
    if case.sound and incident.free_gpus is not None and own_checks.free_gpus(case) > incident.free_gpus:
        begin_verifying(case, "Retesting", "more GPUs are free to be tested")
    elif case.faults and incident.free_gpus is not None:
        quarantine(case)  # checks gave no answer, but now the agent has one
    elif case.spec.reason == "UpgradeOverdue" and not case.upgrading:
        begin_verifying(case, "Resumed", "the driver upgrade has ended")
    elif _can_go_on(case):
        quarantine(case, "Resumed")
    else:
        case.wait(f"a repair by hand and a reboot, or `gpugate release {case.node.name}`")
        if drain.is_due(case):
            drain.delete_hung_pods(case, None)


def _can_go_on(case: Case) -> bool:
    """As after a change of mode, a worse fault, or the end of the pod that held up the drain."""
    rung = _startable_rung(case)
    if not case.incident.stalled:
        return _needs_drain(case, rung)
    return case.spec.reason == "DrainOverdue" and rung is not None and not drain.remaining(case, rung)
