"""What a node's record means for the Node: taints, labels, the cordon, annotations and conditions."""

from collections.abc import Mapping

from gpugate.core import names
from gpugate.core.findings import Remedy
from gpugate.core.names import Condition, State
from gpugate.core.record import Json
from monitor.controller.plan.case import Case, describe
from monitor.controller.plan.view import NodeCondition

# Tell the Cluster Autoscaler and Karpenter to leave a node alone. An emptied node looks idle to both.
AUTOSCALER_ANNOTATIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)
PAUSED_OPERAND = "paused-for-gpugate"
_CORDON = "cordon"
_PROVEN_SOUND = ("Verified", "Refuted")


def is_resetting(case: Case) -> bool:
    return case.spec.state is State.REPAIRING and case.incident.attempts[-1].rung is Remedy.RESET


def node_patch(case: Case) -> Json:
    """Empty when the Node is as it should be."""
    node, incident = case.node, case.spec.incident
    held_since = incident.held_since if incident else None
    held = held_since is not None
    labels: dict[str, str | None] = {
        names.HELD_LABEL: case.spec.state if held else None,
        names.HELD_SINCE_LABEL: None if held_since is None else str(round(held_since * 1000)),
    }
    before, after = ("true", PAUSED_OPERAND) if is_resetting(case) else (PAUSED_OPERAND, "true")
    labels |= {
        key: after for key in case.settings.repair.reset.pause_labels if node.labels.get(key) == before
    }

    was_owned = set(filter(None, node.annotations.get(names.OWNED_ANNOTATION, "").split(",")))
    owned = _to_own(case, was_owned) if held else set()
    annotations: dict[str, str | None] = {names.OWNED_ANNOTATION: ",".join(sorted(owned)) or None}
    for key in AUTOSCALER_ANNOTATIONS:
        if key in owned | was_owned:
            annotations[key] = "true" if key in owned else None

    spec: Json = {}
    if _CORDON in owned | was_owned and node.cordoned != (_CORDON in owned):
        spec["unschedulable"] = _CORDON in owned or None
    if (taints := _taints(case, held)) != list(node.taints):
        spec["taints"] = taints
    metadata = {
        "labels": _changes(node.labels, labels),
        "annotations": _changes(node.annotations, annotations),
    }
    return _filled({"metadata": _filled(metadata), "spec": spec})


def _to_own(case: Case, was_owned: set[str]) -> set[str]:
    """What someone else has already set never becomes gpugate's to take away."""
    state = case.spec.state
    wanted = {_CORDON} if case.settings.quarantine.cordon else set()
    if state is State.DRAINING or (case.incident.attempts and state is not State.NEEDS_HUMAN):
        wanted.update(AUTOSCALER_ANNOTATIONS)
    present = {*case.node.annotations, *([_CORDON] if case.node.cordoned else [])}
    return wanted - (present - was_owned)


def _taints(case: Case, held: bool) -> list[Json]:
    node = case.node
    dropped = {names.UNVERIFIED_TAINT} if case.spec.admit else set()
    if not held and names.HELD_LABEL in node.labels:  # with no label, someone set the taint by hand
        dropped.add(names.UNHEALTHY_TAINT)
    taints = [taint for taint in node.taints if taint["key"] not in dropped]
    if held and not node.has_taint(names.UNHEALTHY_TAINT):
        taints.append({"key": names.UNHEALTHY_TAINT, "effect": "NoSchedule"})
    return taints


def _changes(present: Mapping[str, str], wanted: Mapping[str, str | None]) -> Json:
    return {key: value for key, value in wanted.items() if present.get(key) != value}


def _filled(parts: Json) -> Json:
    return {key: value for key, value in parts.items() if value}


def condition_changes(case: Case) -> dict[str, NodeCondition]:
    present, changes = case.node.conditions, {}
    if case.passed(case.view.heard + case.settings.controller.agent_timeout):
        silent = NodeCondition("Unknown", case.now, "AgentSilent", "gpugate's agent on this node is silent")
        sound = [
            name for name in names.AGENT_CONDITIONS if name in present and present[name].status == "False"
        ]
        changes = dict.fromkeys(map(str, sound), silent)
    current, wanted = present.get(Condition.PREFLIGHT), _preflight(case)
    if wanted and (current is None or current.status != wanted.status):
        changes[Condition.PREFLIGHT] = wanted
    elif wanted and current and wanted.status == "True" and current.reason != wanted.reason:
        changes[Condition.PREFLIGHT] = wanted._replace(since=current.since)
    return changes


def _preflight(case: Case) -> NodeCondition | None:
    """None leaves the condition as it is."""
    spec, current = case.spec, case.node.conditions.get(Condition.PREFLIGHT)
    failed = spec.incident.failed_check if spec.incident and case.managed else None
    # A claim beyond the budget must not reach other tools that act on conditions.
    if failed and (failed.confirmed or spec.reason != "BudgetSpent"):
        reason = "CheckConfirmed" if failed.confirmed else "CheckFailed"
        return NodeCondition("True", case.now, reason, describe(failed))
    if spec.state is State.HEALTHY and spec.reason in _PROVEN_SOUND:
        return NodeCondition("False", case.now, "ChecksPassed", spec.message)
    if current and current.status == "True":
        return NodeCondition("Unknown", case.now, "NotRetested", spec.message)
    since = current.since if current else 0
    if (
        spec.state is State.HEALTHY
        and case.managed
        and any(pod.passed_since(since) for pod in case.view.pods)
    ):
        return NodeCondition("False", case.now, "ChecksPassed", "a pod's checks passed")
    return None
