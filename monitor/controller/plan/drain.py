"""Which pods must leave a held node, and when."""

from gpugate.core.findings import Remedy
from gpugate.core.incident import FailedCheck, Fault
from gpugate.core.names import Mode
from monitor.controller.plan.actions import Evict, ForceDelete
from monitor.controller.plan.case import Case, describe
from monitor.controller.plan.faults import may_be_shared
from monitor.controller.plan.view import DrainWish, Pod


def own_causes(case: Case) -> list[Fault | FailedCheck]:
    """The standing faults, less those that are put down to a cause outside the node."""
    shared = case.incident.shared
    if shared is None:
        return case.standing
    condition = shared.signature.partition("/")[0]
    # A check that fails meanwhile most likely shows the same fault from another side.
    return [
        each for each in case.faults if each.condition != condition and not case.fleet.is_widespread(each)
    ]


def is_due(case: Case) -> bool:
    causes = own_causes(case)
    if not causes or not case.mode.allows(Mode.DRAIN):
        return False
    return case.passed(min(_due_at(case, each) for each in causes))


def _due_at(case: Case, cause: Fault | FailedCheck) -> float:
    held_since = case.incident.held_since or 0
    if cause.remedy is Remedy.WAIT:
        return held_since + case.settings.drain.evict_after
    if not may_be_shared(cause, case.settings):
        return held_since
    # The time as a suspect does not count: other nodes need as long to confirm their failures.
    start = cause.since if isinstance(cause, FailedCheck) else held_since
    return start + case.settings.quarantine.correlation.delay


def _in_scope(case: Case, rung: Remedy | None) -> list[Pod]:
    everything = rung in (Remedy.REBOOT, Remedy.REPLACE)
    began = int(case.incident.drain_began or case.now + 1)  # the API's times are whole seconds
    return [
        pod
        for pod in case.view.pods
        if not pod.finished
        and not pod.pinned
        # An evicted pod that tolerates the taint may come straight back. Chasing it would never end.
        and (pod.uses_gpus or (everything and not (pod.tolerant and pod.created >= began)))
    ]


def _is_hung(case: Case, pod: Pod) -> bool:
    return pod.gone_by is not None and case.passed(pod.gone_by + case.settings.drain.terminating_timeout)


def remaining(case: Case, rung: Remedy | None) -> list[Pod]:
    """The pods that stand in the way of this repair; with none, those that use GPUs."""
    return [pod for pod in _in_scope(case, rung) if not _is_hung(case, pod)]


def delete_hung_pods(case: Case, rung: Remedy | None) -> None:
    """A process that is stuck in a dead GPU's driver never exits, and its owner waits for it."""
    if case.settings.drain.force_delete:
        case.steps += [ForceDelete(p) for p in _in_scope(case, rung) if _is_hung(case, p) and not p.forced]


def _wishes(case: Case, pod: Pod) -> tuple[DrainWish, DrainWish]:
    """A pod's own annotations come before its namespace's."""
    return pod.wish or DrainWish(), case.view.namespace_wishes.get(pod.namespace, DrainWish())


def wished_policy(case: Case, pod: Pod) -> str | None:
    return next((each.policy for each in _wishes(case, pod) if each.policy), None)


def _evict_at(case: Case, pod: Pod) -> float:
    """No annotation can outlast `drain.waitTimeout`."""
    settings, began = case.settings.drain, case.incident.drain_began or case.now
    if (wished_policy(case, pod) or settings.policy) == "evict":
        return began
    deadlines = (each.deadline for each in _wishes(case, pod) if each.deadline is not None)
    return began + min(next(deadlines, settings.wait_timeout), settings.wait_timeout)


def empty(case: Case, rung: Remedy | None) -> bool:
    """Evicts the pods whose time has come, and says whether none is left."""
    delete_hung_pods(case, rung)
    pods = remaining(case, rung)
    why = describe(case.standing[0]) if case.standing else "the node is being repaired"
    case.evict(Evict(p, why) for p in pods if p.gone_by is None and case.passed(_evict_at(case, p)))
    return not pods


def overdue(case: Case, rung: Remedy | None) -> Pod | None:
    """A pod that has refused eviction for too long, as a disruption budget can make it."""
    for pod in remaining(case, rung):
        deadline = max(_evict_at(case, pod), case.spec.since) + case.settings.drain.timeout
        if pod.gone_by is None and case.passed(deadline):
            return pod
    return None
