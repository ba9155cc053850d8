"""Asks the API server what selects a pod by the label `gpugate.io/serving`.

gpugate sets the label to "false" to take a replica with an unusable GPU out of its Services. An "objection"
is a reason to leave the label alone. It comes from the pod's owner or from one of the pod's Services.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.api.serving import Reason, serving_status_of
from gpugate.kube.client import Api, ApiError, namespaced
from gpugate.kube.pods import has_ended, is_ready
from gpugate.kube.selectors import selects
from monitor.controller.cache.read_pods import read_owner
from monitor.controller.serving.replica import FALSE, TRUE, labels_of

# A pod's user writes the owner's kind and version, and both become part of a URL, so both are validated.
_KIND, _API_VERSION = re.compile(r"\w+"), re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+")


class Objection(NamedTuple):
    reason: Reason
    about: str  # the kind and name of the owner or the Service


class Budgets(NamedTuple):
    """The names of a pod's PodDisruptionBudgets, by what they do once the pod's label is "false"."""

    letting_go: tuple[str, ...] = ()  # these no longer select the pod
    protecting: tuple[str, ...] = ()  # these still select it


def owners_objection(api: Api, pod: Json) -> Objection | None:
    """Returns an objection if the pod's owner selects the pod by the label, or the owner cannot be read.

    If the label changed, such an owner would orphan the pod and create another. When the label changed back,
    the owner would have one pod too many, and delete one.
    """
    if (owner := read_owner(pod)) is None:
        return None
    about, found = f"{owner.kind} {owner.name}", None
    if _KIND.fullmatch(owner.kind) and _API_VERSION.fullmatch(owner.api_version):
        group = owner.api_version if "/" in owner.api_version else ""
        try:
            found = api.find(namespaced(_namespace(pod), f"{owner.kind.lower()}s", owner.name, group=group))
        except ApiError as error:
            if error.transient:
                raise
    if found is None:
        return Objection(Reason.OWNER_UNREADABLE, about)
    return Objection(Reason.IN_SELECTOR, about) if _would_drop(_selector_of(found), pod) else None


def services_that_drop(api: Api, pod: Json) -> list[Json]:
    """Returns the Services that select the pod now, but would not once its label is "false"."""
    services = api.items(namespaced(_namespace(pod), "services"))
    return [service for service in services if _would_drop(_selector_of(service), pod)]


def services_objection(
    api: Api, pod: Json, services: list[Json], *, at_once_since: float
) -> Objection | None:
    """Returns an objection if the pod is a Service's last ready replica, and others have just failed too.

    Faults on several nodes at once may be gpugate's own mistake. Another replica's fault counts as
    simultaneous if it is on another node and began at `at_once_since` or later.
    """
    for service in services:
        selector = service["spec"]["selector"]
        out = _others(api, pod, selector | {names.SERVING_LABEL: FALSE})
        others_have_failed = any(_has_failed_elsewhere(other, pod, at_once_since) for other in out)
        if others_have_failed and not any(map(is_ready, _others(api, pod, selector))):
            return Objection(Reason.LAST_REPLICA, f"Service {service['metadata']['name']}")
    return None


def budgets_of(api: Api, pod: Json) -> Budgets:
    """Returns the pod's disruption budgets, by whether they still select it once its label is "false"."""
    selectors = _budget_selectors(api, pod)
    return Budgets(
        tuple(name for name, selector in selectors.items() if _would_drop(selector, pod)),
        tuple(name for name, selector in selectors.items() if selects(selector, _labels_when_out(pod))),
    )


def pods_left_in_budgets(api: Api, pod: Json) -> Iterator[Json]:
    """Yields one remaining pod of each disruption budget that has lost this pod to the label "false"."""
    when_serving = {"metadata": {"labels": labels_of(pod) | {names.SERVING_LABEL: TRUE}}}
    for selector in _budget_selectors(api, pod).values():
        if selector and _would_drop(selector, when_serving):
            others = _others(api, pod, selector.get("matchLabels", {}))
            yield from islice((other for other in others if selects(selector, labels_of(other))), 1)


def _budget_selectors(api: Api, pod: Json) -> dict[str, Json | None]:
    found = api.items(namespaced(_namespace(pod), "poddisruptionbudgets", group="policy/v1"))
    return {budget["metadata"]["name"]: budget["spec"].get("selector") for budget in found}


def _namespace(pod: Json) -> str:
    return str(pod["metadata"]["namespace"])


def _selector_of(obj: Json) -> Json | None:
    """Returns a label selector. A Service and a ReplicationController have only a map of labels."""
    selector = obj.get("spec", {}).get("selector")
    if not selector or not isinstance(selector, dict):
        return None
    return selector if selector.keys() & {"matchLabels", "matchExpressions"} else {"matchLabels": selector}


def _labels_when_out(pod: Json) -> Json:
    return labels_of(pod) | {names.SERVING_LABEL: FALSE}


def _would_drop(selector: Json | None, pod: Json) -> bool:
    return selects(selector, labels_of(pod)) and not selects(selector, _labels_when_out(pod))


def _others(api: Api, pod: Json, labels: Json) -> Iterator[Json]:
    """Yields the other running pods with these labels.

    It asks the API server, because the cache may lack the controller's last write.
    """
    query = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
    for other in api.items(namespaced(_namespace(pod), "pods"), query):
        if other["metadata"]["uid"] != pod["metadata"]["uid"] and not has_ended(other):
            yield other


def _has_failed_elsewhere(other: Json, pod: Json, since: float) -> bool:
    status = serving_status_of(other)
    is_recent = status is not None and status.reason is Reason.GPU_UNUSABLE and status.since >= since
    return is_recent and other["spec"].get("nodeName") != pod["spec"]["nodeName"]
