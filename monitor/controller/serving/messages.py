"""The Events that tell a replica's owner what gpugate has done with `gpugate.io/serving`, and why."""

from gpugate.api.causes import Cause
from gpugate.api.names import SERVING_LABEL
from gpugate.api.serving import KEPT_EVENT, RESUMED_EVENT, STOPPED_EVENT, Reason, ServingStatus
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Pod
from monitor.controller.events import Event
from monitor.controller.serving.guards import Budgets

_MAX_LENGTH = 1000
_WHY_KEPT = {
    Reason.SET_BY_OWNER: "Someone has set the label back, and gpugate leaves it alone during this fault.",
    Reason.WIDESPREAD: (
        "Many nodes have this fault at once, so it may be a false alarm. Ask the cluster's operators."
    ),
    Reason.LAST_REPLICA: (
        "It is the last ready replica of the {about}, whose others are out for faults on other nodes. "
        "So many faults at once may be a false alarm."
    ),
    Reason.IN_SELECTOR: (
        "The selector of its {about} has that label, so a change would orphan the pod. "
        "Create the workload again with the label in its pod template, but not in its own selector."
    ),
    Reason.OWNER_UNREADABLE: (
        "gpugate cannot read its {about}, so it cannot tell whether a change would orphan the pod. "
        "An operator can let gpugate's controller get that kind of object."
    ),
}


def stopped(pod: Pod, fault: Cause, services: list[str] | None, budgets: Budgets) -> Event:
    """Returns the Event for a pod whose label is now "false".

    `services` names the Services that the pod has left, or is None if they are not known.
    """
    message = f'The label {SERVING_LABEL} of pod {pod.name} is now "false". {_unusable(pod, fault)}'
    if services:
        message += f" The Service {', '.join(services)} sends it no traffic."
    elif services is not None:
        message += (
            " No Service selects the pod by that label, so its traffic has not stopped. "
            f'Add {SERVING_LABEL}: "true" to the selector of its Service.'
        )
    if budgets.protecting:
        message += (
            f" The disruption budget {', '.join(budgets.protecting)} still counts the pod, and can keep a "
            f'drain from replacing it. Add {SERVING_LABEL}: "true" to the selector of that budget.'
        )
    if budgets.letting_go:
        message += (
            f" The disruption budget {', '.join(budgets.letting_go)} selects by that label, so it no longer "
            "counts the pod as available or protects it from a drain."
        )
    return _event(pod, STOPPED_EVENT, message)


def awaits_restart(pod: Pod, status: ServingStatus) -> Event:
    """Returns the Event for a pod that stays out of its Service until its program restarts."""
    message = (
        f'The label {SERVING_LABEL} of pod {pod.name} stays "false". '
        f"The fault ({status.code}) is over, but a program that was "
        "using the GPU cannot use it again. Delete the pod or restart its container. "
        f'If it does work, set {SERVING_LABEL} to "true".'
    )
    return _event(pod, STOPPED_EVENT, message)


def kept(pod: Pod, fault: Cause, reason: Reason, about: str) -> Event:
    why = _WHY_KEPT[reason].format(about=about)
    message = f'Pod {pod.name} gets traffic, as its {SERVING_LABEL} is "true". {why} {_unusable(pod, fault)}'
    return _event(pod, KEPT_EVENT, message)


def resumed(pod: Pod, status: ServingStatus, *, may_act: bool) -> Event:
    why = f"The fault ({status.code}) is over" if may_act else f"gpugate no longer acts on node {pod.node}"
    message = f'Pod {pod.name} gets traffic again, as its {SERVING_LABEL} is back to "true". {why}.'
    return _event(pod, RESUMED_EVENT, message)


def _unusable(pod: Pod, fault: Cause) -> str:
    return f"Its GPU {fault.part} on node {pod.node} is unusable: {fault.symptom}."


def _event(pod: Pod, reason: str, message: str) -> Event:
    return Event(pod, reason, printable(message, _MAX_LENGTH), reason != RESUMED_EVENT, rate_limited=True)
