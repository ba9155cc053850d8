"""Reads the API objects that `gpugate why` needs to explain a pod or a workload.

All of them are in the workload's own namespace, so a tenant's rights are enough.
"""

import re
from collections.abc import Iterator

from cli.views.installation import FORBIDDEN, if_allowed
from cli.why.blame import STARTED_EVENT
from cli.why.disruption_budgets import refusing_budgets
from cli.why.explanation import Explanation, ShownFinding, event_time
from cli.why.kinds import POD, Kind, Kinds
from cli.why.owner import read_owner_status
from cli.why.pod import RefusingBudgets, is_eviction_due
from cli.why.workload import explain_gone, explain_pod, explain_workload
from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.kube.client import NAMESPACES, Api, ApiError, namespaced
from gpugate.kube.events import epoch
from gpugate.util.errors import GpugateError, InputError
from gpugate.util.text import printable

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def parse_subject(words: tuple[str, ...]) -> tuple[str, str]:
    """Splits `NAME`, `KIND/NAME` or `KIND NAME` into the kind, as the user spelled it, and the name."""
    kind, _, name = "/".join(words).strip().lower().rpartition("/")
    if not _NAME.fullmatch(name):
        raise InputError(f"{name[:80]!r} is not the name of a {printable(kind, 80) or 'node'}")
    return kind or "node", name


def read_and_explain_workload(api: Api, spelling: str, name: str, namespace: str) -> Explanation:
    """Explains a pod or any owner of pods. `spelling` is its kind, as the user wrote it."""
    if not _NAME.fullmatch(namespace):
        raise InputError(f"{namespace[:80]!r} is not the name of a namespace")
    try:
        return _read_and_explain(api, spelling, name, namespace)
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise
        raise GpugateError(
            f"you may not read pods in the namespace {namespace!r}. Name the workload's namespace with -n, "
            "or ask for the role `view` there"
        ) from error


def _read_and_explain(api: Api, spelling: str, name: str, namespace: str) -> Explanation:
    """Explains the object as far as the user's rights allow, and adds a finding for each missing right."""
    kinds, missing_rights = Kinds(api), []
    kind = kinds.resolve(spelling)
    try:
        found = api.find(kind.path(namespace, name))
    except ApiError as error:
        if error.status != FORBIDDEN or kind is POD:
            raise
        # The role `view` does not cover a custom resource, unless its operator has added it.
        found = kinds.find_through_pods(kind, namespace, name)
        missing_rights.append(
            f"You may not read {kind.plural} in this namespace, so this one's own status is not known."
        )
    listed = _list_events(api, namespace, f"involvedObject.kind={kind.name},involvedObject.name={name}")
    if listed is None:
        missing_rights.append(
            "You may not list Events in this namespace, so nothing is known of pods that are gone."
        )
    events = [
        event for event in listed or () if _is_from_gpugate(event) or event.get("reason") == "FailedCreate"
    ]
    if found:
        events = [event for event in events if event["involvedObject"].get("uid") == found["metadata"]["uid"]]
        explanation = _explain_existing(api, kinds, kind, found, events)
    elif not events:
        raise _not_found(kind, name, namespace, missing_rights)
    elif missing_rights:  # the user could not read the object, so it may still exist
        explanation = explain_workload(kind.name, name, [], events, opted_in=None)
    else:
        explanation = explain_gone(kind.name, name, events)
    notes = (ShownFinding(verdict=Verdict.INCONCLUSIVE, text=text) for text in missing_rights)
    return explanation.replace(findings=(*explanation.findings, *notes))


def _not_found(kind: Kind, name: str, namespace: str, missing_rights: list[str]) -> InputError:
    """Returns the error for an object of which there is no trace. A missing right may be the cause."""
    subject = f"{kind.name.lower()} {name!r}"
    if missing_rights:
        return InputError(f"no {subject} was found in the namespace {namespace!r}. {missing_rights[0]}")
    return InputError(f"there is no {subject} in the namespace {namespace!r}; name its namespace with -n")


def _has_opted_in(api: Api, namespace: str) -> bool | None:
    """Says whether the namespace asks for checks. Returns None if the user may not read the namespace."""
    found = if_allowed(lambda: api.get(f"{NAMESPACES}/{namespace}"))
    if not found:
        return None
    return bool(found["metadata"]["labels"].get(names.PREFLIGHT_LABEL) == names.PREFLIGHT_ENABLED)


def _explain_existing(api: Api, kinds: Kinds, kind: Kind, found: Json, events: list[Json]) -> Explanation:
    """Explains a pod or a workload that still exists. `events` are the Events about the object itself."""
    namespace, name = found["metadata"]["namespace"], found["metadata"]["name"]
    opted_in, now = _has_opted_in(api, namespace), api.now()
    if kind is POD:
        controller = kinds.controller_of(found)
        owner = read_owner_status(controller["kind"], controller) if controller else None
        budgets = _refusing_budgets(api, [found], now)
        return explain_pod(found, events, opted_in=opted_in, owner=owner, now=now, budgets=budgets)
    pods = kinds.pods_of(kind, found)
    events = [*events, *_events_of_pods(api, found, pods, kinds.owner_uids(found))]
    status = read_owner_status(kind.name, found)
    return explain_workload(
        kind.name,
        name,
        pods,
        events,
        opted_in=opted_in,
        status=status,
        now=now,
        budgets=_refusing_budgets(api, pods, now),
    )


def _refusing_budgets(api: Api, pods: list[Json], now: float) -> RefusingBudgets:
    """Returns the PodDisruptionBudgets that refuse a due eviction, or None if the user may not read them."""
    return if_allowed(lambda: refusing_budgets(api, [pod for pod in pods if is_eviction_due(pod, now)]))


def _events_of_pods(api: Api, workload: Json, pods: list[Json], owners: set[str]) -> Iterator[Json]:
    """Yields gpugate's Events about a workload's pods, and the kubelet's Events about their starts.

    `owners` are the uids of the workload's own owners.
    """
    namespace, name = workload["metadata"]["namespace"], workload["metadata"]["name"]
    uids = {pod["metadata"]["uid"] for pod in pods}
    created = epoch(workload["metadata"].get("creationTimestamp"))
    for event in _list_events(api, namespace, "source=gpugate-controller") or ():
        about = event["involvedObject"].get("uid")
        # gpugate puts its Event on a pod's top-level owner, which may be a CronJob or a JobSet above this
        # workload. Such an Event counts if its message names one of this workload's pods.
        names_its_pod = about in owners and f" {name}-" in event.get("message", "")
        if about in uids or (names_its_pod and event_time(event) >= created):
            yield event
    for event in _list_events(api, namespace, f"involvedObject.kind=Pod,reason={STARTED_EVENT}") or ():
        if event["involvedObject"]["name"].startswith(f"{name}-"):
            yield event


def _list_events(api: Api, namespace: str, fields: str) -> list[Json] | None:
    """Lists the Events that match a field selector. Returns None if the user may not list Events."""
    return if_allowed(lambda: list(api.items(namespaced(namespace, "events"), {"fieldSelector": fields})))


def _is_from_gpugate(event: Json) -> bool:
    return str(event.get("source", {}).get("component", "")).startswith("gpugate")
