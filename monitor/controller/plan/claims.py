"""Failed checks in users' pods. Anyone can write such a result, so each is only a claim."""

from gpugate.core.findings import Verdict
from gpugate.core.incident import FailedCheck, Strike
from gpugate.core.result import same_gpu
from gpugate.core.text import printable
from monitor.controller.plan.actions import Evict, Tell
from monitor.controller.plan.case import Case, describe
from monitor.controller.plan.view import Outcome, Pod

_CONSIDERED = 64
_KEPT_STRIKES = 16


def failed_check(pod: Pod, outcome: Outcome) -> FailedCheck:
    fields: dict[str, object] = {"check": outcome.check, "confirmed": bool(pod.step)}
    fields |= {"namespace": pod.namespace, "pod": pod.name, "pod_uid": pod.uid, "workload": pod.workload}
    if result := outcome.result:
        fields |= {"code": result.code, "message": printable(result.message, 300), "remedy": result.remedy}
        fields["gpus"] = result.failed or result.gpus
    return FailedCheck.model_validate(fields)


def confirm(case: Case, pod: Pod, outcome: Outcome) -> None:
    """Records a failure in gpugate's own pod. A repeat keeps its date, by which nodes are correlated."""
    old, new = case.incident.failed_check, failed_check(pod, outcome)
    since = old.since if old and old.confirmed and old.code == new.code else case.now
    case.note(failed_check=new.model_copy(update={"since": since}))


def _failing(case: Case) -> list[tuple[Pod, Outcome]]:
    """The latest failures on the node, newest first."""
    start = case.now - case.settings.confirm.window
    found = [(pod, end) for pod in case.view.pods if (end := pod.failure) and end.finished > start]
    return sorted(found, key=lambda each: (-each[1].finished, each[0].uid))[:_CONSIDERED]


def take_new_claim(case: Case) -> FailedCheck | None:
    """Tells the owners of newly failed pods, once for each pod. Returns a claim that is worth testing."""
    failing = _failing(case)
    new = [(pod, outcome) for pod, outcome in failing if pod.uid not in case.spec.seen_pods]
    if new:
        case.update(seen_pods=tuple(pod.uid for pod, _ in failing))
    believed = None
    for pod, outcome in new:
        claim = failed_check(pod, outcome)
        trusted = is_trusted(case, claim)
        account = (
            f"In pod {pod.name} on node {case.node.name}, {describe(claim)}. {_advice(case, pod, trusted)}"
        )
        case.tells.append(Tell("PreflightFailed" if trusted else "PreflightFailureIgnored", account, pod=pod))
        if trusted and believed is None:
            believed = claim
    return believed


def _advice(case: Case, pod: Pod, trusted: bool) -> str:
    if not trusted:
        return (
            "gpugate could not confirm earlier failures of this workload or namespace, so it leaves the node "
            "and the pod alone. Look at the pod's own settings, such as its NCCL variables."
        )
    if not case.may_act:
        return "gpugate only observes this node."
    if pod.owner is None and _is_stuck(pod):
        return (
            "The pod is kept, as nothing would re-create it. Delete it and create it again to run on another "
            "node; gpugate cannot test its GPUs until then."
        )
    return "gpugate is looking into the node."


def is_trusted(case: Case, claim: FailedCheck) -> bool:
    return case.fleet.trusts(claim.namespace, claim.workload, case.now)


def claimant(case: Case, claim: FailedCheck) -> Pod | None:
    return next((pod for pod in case.view.pods if pod.uid == claim.pod_uid and pod.failure), None)


def _is_stuck(pod: Pod) -> bool:
    return not pod.finished and pod.failure is not None and pod.failure.exit_code != 0


def stuck_pods(case: Case) -> list[Pod]:
    """Pods that their own failed check keeps from starting, and that an owner will re-create."""
    proven = bool(case.standing)
    return [
        pod
        for pod in case.view.pods
        if _is_stuck(pod)
        and pod.owner
        and not pod.pinned
        and (proven or case.fleet.trusts(pod.namespace, pod.workload, case.now))
    ]


def evict_stuck_pods(case: Case) -> None:
    case.evict(Evict(pod, "its preflight check failed there") for pod in stuck_pods(case))


def add_strike(case: Case, claim: FailedCheck, *, answered: bool) -> None:
    strike = Strike(at=case.now, namespace=claim.namespace, workload=claim.workload, answered=answered)
    case.update(strikes=(*recent_strikes(case), strike)[-_KEPT_STRIKES:])


def recent_strikes(case: Case) -> list[Strike]:
    return [each for each in case.spec.strikes if case.now < each.at + case.settings.confirm.window]


def untested(case: Case, gpus: tuple[str, ...], outcome: Outcome) -> list[str]:
    """Those of the GPUs that a pass did not cover. One that the node does not have needs no test."""
    present = case.view.record.gpus if case.view.record else ()
    tested = outcome.result.gpus if outcome.result else ()
    return [
        gpu
        for gpu in gpus
        if (not present or any(same_gpu(gpu, each) for each in present))
        and not any(same_gpu(gpu, each) for each in tested)
    ]


def _gets_rdma(case: Case) -> bool:
    given = filter(case.settings.resource_names.is_rdma, case.settings.verify.resources)
    return any(map(case.node.allocatable.get, given))


def doubt_about(case: Case, failed: FailedCheck, outcomes: tuple[Outcome, ...]) -> str | None:
    """Why a run with no failure still does not clear the check that failed."""
    repeats = [each for each in outcomes if each.check == failed.check] or outcomes[:1]
    if not repeats or repeats[0].verdict is not Verdict.HEALTHY:
        return f"{failed.check} gave no verdict"
    if failed.code.startswith("Rdma") and not _gets_rdma(case):
        return "the RDMA path failed, and verify.resources gives gpugate's pod no RDMA resource to test it"
    if repeats[0].result and repeats[0].result.gpus and failed.gpus:
        missed = untested(case, failed.gpus, repeats[0])
        return f"{failed.check} passed, but {missed[0]} was not free to be tested" if missed else None
    # With no UUIDs to go by, the GPUs that failed were among the free ones if their pod has let go.
    holder = claimant(case, failed)
    return f"the pod {failed.pod} still has the GPUs that failed" if holder and not holder.finished else None
