"""Reads why the scheduler has refused a pod, and which nodes the pod's selector and affinity allow."""

from collections.abc import Mapping

from gpugate.api.names import HELD_SINCE_LABEL
from gpugate.api.record import Json

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def refusal(pod: Json) -> str | None:
    """Returns the scheduler's message, or None if it has not refused the pod."""
    for condition in pod.get("status", {}).get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition.get("status") != "True":
            return str(condition.get("message", ""))
    return None


def may_be_kept_off(pod: Json) -> bool:
    """Says whether the scheduler has refused a pod, perhaps for a taint or a cordon.

    The default scheduler's message says when a taint or a cordon is the reason, although newer versions do
    not name the taint. Other schedulers use words of their own, so any refusal of theirs counts.
    """
    spec, message = pod["spec"], refusal(pod)
    if message is None or spec.get("nodeName") or spec.get("schedulingGates"):
        return False
    if spec.get("schedulerName", "default-scheduler") != "default-scheduler":
        return True
    # If a pod tolerates every taint, the webhook gives it a node affinity that keeps it off held nodes.
    rules = (rule for term in required_terms(spec) for rule in term.get("matchExpressions", ()))
    by_affinity = "node affinity" in message and any(rule["key"] == HELD_SINCE_LABEL for rule in rules)
    return by_affinity or "untolerated taint" in message or "were unschedulable" in message


def required_terms(spec: Json) -> list[Json]:
    """Returns the terms of a pod's required node affinity."""
    return list(
        spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms", ())
    )


def selects(selector: Mapping[str, str], terms: list[Json], name: str, labels: Mapping[str, str]) -> bool:
    """Says whether a node has all of a selector's labels, and matches one of the terms if there are any."""
    if not selector.items() <= labels.items():
        return False
    return not terms or any(_matches_term(term, name, labels) for term in terms)


def _matches_term(term: Json, name: str, labels: Mapping[str, str]) -> bool:
    results = [_matches(rule, labels) for rule in term.get("matchExpressions", ())]
    results += [_matches(rule, {"metadata.name": name}) for rule in term.get("matchFields", ())]
    return bool(results) and all(results)


def _matches(rule: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(rule["key"]), rule.get("values", ())
    match rule["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    try:
        number, bound = int(value or ""), int(values[0])
    except (ValueError, IndexError):
        return False
    return number > bound if rule["operator"] == "Gt" else number < bound
