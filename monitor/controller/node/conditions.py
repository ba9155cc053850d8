"""The NodeConditions that the controller writes."""

from gpugate.api import names
from gpugate.api.causes import FailedCheck
from gpugate.api.names import Condition, State
from gpugate.api.transitions import Reason
from monitor.controller.cache.snapshot import NodeCondition
from monitor.controller.node.context import Context

REPORTED = "a pod reports a failed check"


def condition_changes(ctx: Context) -> dict[str, NodeCondition]:
    """Returns the conditions to write to the Node.

    These are `GpuPreflightFault`, and the agent's healthy conditions, which turn Unknown if the agent is
    silent.
    """
    present, changes = ctx.node.conditions, {}
    if ctx.now >= ctx.view.heard + ctx.settings.controller.agent_timeout:
        silent = NodeCondition("Unknown", ctx.now, "AgentSilent", "gpugate's agent on this node is silent")
        healthy = (
            name for name in names.AGENT_CONDITIONS if name in present and present[name].status == "False"
        )
        changes = dict.fromkeys(map(str, healthy), silent)
    current, wanted = present.get(Condition.PREFLIGHT), _preflight(ctx)
    if wanted and (current is None or current.status != wanted.status):
        changes[Condition.PREFLIGHT] = wanted
    elif wanted and current and wanted.status != "False" and current.reason != wanted.reason:
        changes[Condition.PREFLIGHT] = wanted._replace(since=current.since)
    return changes


def _preflight(ctx: Context) -> NodeCondition | None:
    """Returns what `GpuPreflightFault` should be, or None to leave the condition unchanged."""
    incident = ctx.spec.incident if ctx.managed else None
    failed = incident.failed_check if incident else None
    if failed and failed.cleared is None:
        return _while_failed(ctx, failed)
    if incident and any(policy.only_a_test_clears for policy in ctx.policies):
        return None
    return _without_failure(ctx)


def _while_failed(ctx: Context, failed: FailedCheck) -> NodeCondition | None:
    """Returns the condition for a failed check that has not been cleared."""
    if failed.confirmed:
        return NodeCondition("True", ctx.now, Reason.CHECK_CONFIRMED, str(failed))
    # An unconfirmed failure from a user's pod never makes the condition True. Other tools act on conditions,
    # and anyone can forge such a failure.
    if ctx.spec.state is State.DEFERRED and ctx.may_act:
        return None
    return NodeCondition("Unknown", ctx.now, Reason.CHECK_FAILED, REPORTED)


def _without_failure(ctx: Context) -> NodeCondition | None:
    """Returns the condition of a node with no open failed check. Only a pass makes it False."""
    spec, current = ctx.spec, ctx.node.conditions.get(Condition.PREFLIGHT)
    healthy = spec.state is State.HEALTHY
    if healthy and spec.last_incident and spec.last_incident.passed:
        return NodeCondition("False", ctx.now, "ChecksPassed", spec.message)
    if current and (current.status == "True" or current.reason == Reason.CHECK_FAILED):
        return NodeCondition("Unknown", ctx.now, "NotRetested", "the failure was dropped with no test")
    since = current.since if current else 0
    if healthy and ctx.managed and any(pod.passed_since(since) for pod in ctx.view.pods):
        return NodeCondition("False", ctx.now, "ChecksPassed", "a pod's checks passed")
    return None
