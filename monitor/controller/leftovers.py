"""Removes what gpugate would leave in the cluster after an uninstall, once every hold is lifted."""

import time

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.client import NODES, STRATEGIC_PATCH, Api, ApiError, namespaced
from monitor.controller.manifests import jobs_path

_AGENT = "gpugate-agent"
_OWN_PODS = "app.kubernetes.io/name=gpugate"
# Seconds to wait for the agents' pods, which have a grace period of 10 s. A pod on a node that is down never
# ends, but it writes no conditions either.
_AGENTS_END_WITHIN = 30.0
_NOT_FOUND = 404


def faults_in_conditions(api: Api) -> dict[str, list[str]]:
    """Returns the faults that gpugate's conditions show, for each node that has any."""
    faults = {}
    for node in api.items(NODES):
        if shown := [condition for condition in _own_conditions(node) if condition["status"] == "True"]:
            faults[node["metadata"]["name"]] = [
                f"{condition['type']}: {condition.get('message', '')}" for condition in shown
            ]
    return faults


def remove_leftovers(api: Api, namespace: str) -> None:
    """Deletes gpugate's Jobs and ended pods, stops the agents, and removes their conditions."""
    _delete_jobs_and_ended_pods(api, namespace)
    _stop_agents(api, namespace)
    for node in list(api.items(NODES)):
        if own := _own_conditions(node):
            _remove_conditions(api, node["metadata"]["name"], [condition["type"] for condition in own])


def _own_conditions(node: Json) -> list[Json]:
    present = node.get("status", {}).get("conditions", ())
    return [condition for condition in present if condition["type"] in set(names.Condition)]


def _delete_jobs_and_ended_pods(api: Api, namespace: str) -> None:
    """Deletes the repairs' Jobs, which are otherwise kept for a day, and gpugate's pods that have ended."""
    for job in list(api.items(jobs_path(namespace), {"labelSelector": names.STEP_LABEL})):
        api.delete(f"{jobs_path(namespace)}/{job['metadata']['name']}", {"propagationPolicy": "Background"})
    pods = namespaced(namespace, "pods")
    for pod in list(api.items(pods, {"labelSelector": _OWN_PODS})):
        if pod["status"].get("phase") in ("Succeeded", "Failed"):
            api.delete(f"{pods}/{pod['metadata']['name']}")


def _stop_agents(api: Api, namespace: str) -> None:
    """Deletes the agents' DaemonSet and waits, as a running agent would write its conditions again."""
    api.delete(namespaced(namespace, "daemonsets", _AGENT, group="apps/v1"))
    query = {"labelSelector": f"{_OWN_PODS},app.kubernetes.io/component=agent", "limit": "1"}
    deadline = time.monotonic() + _AGENTS_END_WITHIN
    while api.get(namespaced(namespace, "pods"), query)["items"] and time.monotonic() < deadline:
        time.sleep(0.5)


def _remove_conditions(api: Api, node: str, kinds: list[str]) -> None:
    removals = [{"type": kind, "$patch": "delete"} for kind in kinds]
    try:
        api.patch(f"{NODES}/{node}/status", {"status": {"conditions": removals}}, STRATEGIC_PATCH)
    except ApiError as error:
        if error.status != _NOT_FOUND:
            raise
