"""Handles the checks that failed in users' pods.

Anyone can write such a result, so each is only a *report* until gpugate has repeated the check.
"""

import math
from collections.abc import Mapping

from gpugate.api.causes import FailedCheck
from gpugate.api.checks import WITHIN_A_NODE
from gpugate.api.gpunode import SettledReport, Settlement
from gpugate.api.names import REPLAYED_CODES, State
from gpugate.api.result import CheckResult
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Outcome, Pod
from monitor.controller.node.actions import EmitEvent
from monitor.controller.node.budgets import WAITS_FOR_A_HOLD
from monitor.controller.node.context import Context
from monitor.controller.node.diagnostics.result import Origin
from monitor.controller.node.effects import AddCauses, Effects, Update, WakeAt
from monitor.controller.node.eviction import Evict, Grounds, has_controller
from monitor.controller.node.gpus import in_inventory

# These limit what a tenant can add to a record: the failed pods that are looked at, the open reports, and the
# settled reports that are remembered.
_MAX_CONSIDERED, _MAX_OPEN, _MAX_SETTLED = 64, 16, 16
# These owners replace a pod that is missing, but not a pod that has failed.
_KEEP_FAILED_PODS = {("kubeflow.org", "MPIJob"), ("batch.volcano.sh", "Job")}
# How many seconds old a failed pod must be to be evicted from a node that is not held. Its replacement may
# land on the same node again, and this slows that loop down.
_MIN_AGE_IF_UNHELD = 10.0


def failed_check(
    ctx: Context, check: str, result: CheckResult | None, origin: Origin, settings_of: str
) -> FailedCheck:
    """Returns the cause for a failed check, as a report."""
    failed = FailedCheck(
        check=check, settings_of=settings_of, since=ctx.now, noticed=ctx.now, **origin._asdict()
    )
    if result is None:
        return failed
    return failed.replace(
        code=result.code,
        message=printable(result.message, 300),
        remedy=result.remedy,
        gpus=result.failed or result.gpus,
        rdma=result.over_rdma,
    )


def settings_of(ctx: Context, namespace: str) -> str:
    """Returns the namespace if it runs its checks with its own settings, or "" for the chart's settings."""
    return namespace if ctx.fleet.policies.checks_differ(namespace) else ""


def _failing(ctx: Context) -> list[tuple[Pod, Outcome]]:
    """Returns the pods whose check has failed within `confirm.window`, newest first.

    A check's time is by the node's clock. So the window is measured from the agent's heartbeat, which uses
    the same clock.
    """
    heartbeat = ctx.record.heartbeat if ctx.record else 0
    start = heartbeat - ctx.settings.confirm.window if heartbeat else -math.inf
    found = [(pod, pod.failure) for pod in ctx.view.pods if pod.failure and pod.failure.finished > start]
    return sorted(found, key=lambda pair: (-pair[1].finished, pair[0].uid))[:_MAX_CONSIDERED]


def take(ctx: Context) -> Effects:
    """Tells the owner of each newly failed pod, and adds the reports that are worth testing to the incident.

    If the incident has no room for a report, the pod is not marked as seen. Its report is added once a run
    has cleared others.
    """
    failing, incident, seen = _failing(ctx), ctx.spec.incident, set(ctx.spec.seen_pods)
    if not ctx.managed or all(pod.uid in seen for pod, _ in failing):
        return
    room = _MAX_OPEN - (len(incident.reports) if incident else 0)
    more_is_known = incident is not None and incident.has_own_trouble and ctx.spec.state is not State.SUSPECT
    taken: list[FailedCheck] = []
    for pod, outcome in failing:
        report = failed_check(
            ctx, outcome.check, outcome.result, Origin.of(pod), settings_of(ctx, pod.namespace)
        )
        is_known = _is_already_known(ctx, pod, outcome)
        worth_testing = not is_known and is_trusted(ctx, report)
        if pod.uid in seen or (worth_testing and len(taken) >= room):
            continue
        seen.add(pod.uid)
        message = f"In pod {pod.name} on node {ctx.node.name}, {report}. {_advice(ctx, pod, report)}"
        reason = "PreflightFailed" if is_known or worth_testing else "PreflightFailureIgnored"
        yield EmitEvent(reason, message, pod=pod)
        if worth_testing:
            taken.append(report.replace(explained=more_is_known or bool(ctx.problems)))
    yield Update(seen_pods=tuple(pod.uid for pod, _ in failing if pod.uid in seen))
    yield AddCauses(tuple(taken))


def _is_already_known(ctx: Context, pod: Pod, outcome: Outcome) -> bool:
    """Says whether a pod's failure only repeats what the agent, the runner or an earlier run has recorded."""
    if outcome.result and outcome.result.known:
        return True
    incident = ctx.spec.incident
    return incident is not None and any(check.pod_uid == pod.uid for check in incident.confirmed)


def _advice(ctx: Context, pod: Pod, report: FailedCheck) -> str:
    """Returns the sentence that tells a pod's owner what happens after its failed check."""
    if not is_trusted(ctx, report):
        return (
            "gpugate could not confirm earlier failures of this workload or namespace, so it leaves the node "
            "and the pod alone. Look at the pod's own settings, such as its NCCL variables."
        )
    if not ctx.may_act:
        return "gpugate only observes this node."
    if not (ctx.node.held or ctx.fleet.is_worth_a_hold(report.namespace, report.check, ctx.now)):
        return "gpugate was unable to repeat earlier failed checks, so it holds no node. Tell an operator."
    if pod.owner is None and _is_stuck(pod):
        return (
            "The pod is kept, as nothing would re-create it. Delete it and create it again to run elsewhere."
        )
    return "gpugate keeps new pods off the node." if ctx.node.held else "gpugate is looking into the node."


def is_trusted(ctx: Context, report: FailedCheck) -> bool:
    return ctx.fleet.trusts(report.namespace, report.workload, ctx.now)


def reporter(ctx: Context, report: FailedCheck) -> Pod | None:
    """Returns the pod that made a report, if it is still on the node and still shows a failure."""
    return next((pod for pod in ctx.view.pods if pod.uid == report.pod_uid and pod.failure), None)


def _is_stuck(pod: Pod) -> bool:
    """Says whether a pod's failed check restarts for ever.

    A pod that never restarts a check is not stuck, even in the moment between its container's end and its
    own.
    """
    return not (pod.finished or pod.runs_once) and pod.failure is not None and pod.failure.exit_code != 0


def stuck_pods(ctx: Context) -> list[Pod]:
    """Returns the pods that cannot start because their own check fails, and that an owner will re-create."""
    reporters = {report.pod_uid for report in ctx.incident.reports}
    return [
        pod
        for pod in ctx.view.pods
        if _is_stuck(pod)
        and has_controller(pod)
        and (ctx.problems or pod.uid in reporters or ctx.fleet.trusts(pod.namespace, pod.workload, ctx.now))
    ]


def holders(ctx: Context) -> list[Pod]:
    """Returns the pods that keep the GPUs of an open report, have not started, and will not be evicted."""
    leaving = stuck_pods(ctx)
    reporters = (reporter(ctx, report) for report in ctx.incident.reports if report.check in WITHIN_A_NODE)
    return [pod for pod in reporters if pod and _is_stuck(pod) and pod not in leaving]


def evict_failed_pods(ctx: Context) -> Effects:
    """Evicts the pods that a failed check keeps from ever starting, so that their owners replace them."""
    if not ctx.may_act:
        return
    incident = ctx.spec.incident
    held = incident is not None and incident.held_since is not None
    stuck = stuck_pods(ctx) if held or (incident and ctx.recorded.wait in WAITS_FOR_A_HOLD) else []
    for pod in ctx.view.pods:
        dealt_with = pod.uid in ctx.recorded.seen_pods and has_controller(pod)
        if pod in stuck or (dealt_with and _strands_its_gang(pod)):
            due = 0 if held else pod.created + _MIN_AGE_IF_UNHELD
        elif dealt_with and _replays_its_failure(pod):  # even if its report is not believed
            due = pod.created + ctx.settings.verify.retry_after
        else:
            continue
        if ctx.now >= due:
            yield Evict(pod, Grounds.FAILED_CHECK, "its preflight check failed there")
        else:
            yield WakeAt(due)


def _replays_its_failure(pod: Pod) -> bool:
    """Says whether a pod's check repeats its first failure at every restart, and so never starts."""
    result = pod.failure.result if pod.failure else None
    return _is_stuck(pod) and result is not None and result.code.endswith(REPLAYED_CODES)


def _strands_its_gang(pod: Pod) -> bool:
    """Says whether a pod has failed, and its owner replaces it only once it is gone.

    Evicting the pod loses nothing, because an Event keeps the check's result.
    """
    if not (pod.owner and pod.finished and pod.failure and pod.failure.exit_code):
        return False
    return (pod.owner.api_version.partition("/")[0], pod.owner.kind) in _KEEP_FAILED_PODS


def why_untested(ctx: Context, report: FailedCheck) -> Settlement:
    """Says whether the tenant kept a report from being tested, or gpugate was unable to test it.

    A pod that is still terminating after its grace period does not count against the tenant.
    """
    run = ctx.spec.run
    # Once a run has had as many GPUs as failed, the tenant's other pods were not in the way.
    had_enough = run is not None and run.gpus >= max(1, len(report.gpus))
    keeps_gpus = (
        pod.namespace == report.namespace
        and pod.uses_gpus
        and not pod.finished
        and (pod.uid == report.pod_uid or not had_enough)
        and (pod.deletion_deadline is None or pod.deletion_deadline > ctx.now)
        for pod in ctx.view.pods
    )
    return Settlement.OBSTRUCTED if any(keeps_gpus) else Settlement.UNTESTABLE


def settle(ctx: Context, settlements: Mapping[FailedCheck, Settlement]) -> Update:
    """Remembers how reports ended. Pods of one namespace that failed together count once."""
    new = {
        report.namespace: SettledReport(
            at=ctx.now,
            namespace=report.namespace,
            workload=report.workload,
            settlement=settlement,
            check=report.check,
            code=report.code,
            gpus=in_inventory(ctx.view, report.gpus),
        )
        for report, settlement in settlements.items()
    }
    return Update(settled_reports=(*recently_settled(ctx), *new.values())[-_MAX_SETTLED:])


def recently_settled(ctx: Context) -> list[SettledReport]:
    return [
        report for report in ctx.spec.settled_reports if ctx.now < report.at + ctx.settings.confirm.window
    ]
