"""Connects an operator's command to the cluster, and explains the API server's refusals in plain words."""

import re
from typing import Any

import urllib3

from gpugate.api.names import GROUP
from gpugate.kube.client import Api, ApiError

_UNAUTHORIZED = 401
# Matches a refusal by RBAC. An admission policy refuses with the same status, but its own message already
# names the cause, so that message is passed on unchanged.
_RBAC_DENIAL = re.compile(
    r'User "(?P<user>[^"]*)" cannot (?P<verb>\w+) resource "(?P<resource>[^"]+)" '
    r'in API group "(?P<group>[^"]*)"(?: in the namespace "(?P<namespace>[^"]+)")?'
)
_READ_VERBS = ("get", "list", "watch")
_VIEWER_RESOURCES = (
    "nodes",
    "pods",
    "namespaces",
    "configmaps",
    "leases",
    "resourceslices",
    "resourceclaims",
)


class _CommandApi(Api):
    """A client whose errors say which right is missing, so that no command has to do that itself."""

    def _send_once(
        self, method: str, path: str, body: object = None, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        try:
            return super()._send_once(method, path, body, **options)
        except ApiError as error:
            if sentence := explain_refusal(error):
                raise ApiError(error.status, sentence) from error
            raise


def connect(kubeconfig: str | None, context: str | None) -> Api:
    """Returns a client that waits when the API server throttles it, so that no command is left half done."""
    api = _CommandApi.connect(kubeconfig, context)
    api.waits_if_throttled = True
    return api


def explain_refusal(error: ApiError) -> str:
    """Says which right is missing and how to get it. Returns an empty string for any other error."""
    if error.status == _UNAUTHORIZED:
        return "the API server does not accept your credentials; log in again, or choose another --context"
    found = _RBAC_DENIAL.search(str(error)) if error.denied else None
    if found is None:
        return ""
    resource = ".".join(filter(None, (found["resource"], found["group"])))
    where = f" in the namespace {found['namespace']}" if found["namespace"] else ""
    role = _role_with_right(found["verb"], found["resource"], found["group"], found["namespace"])
    remedy = f"bind the ClusterRole {role} to" if role else "give that right to"
    return (
        f"you do not have the right to {found['verb']} {resource}{where}; "
        f"ask an administrator to {remedy} {found['user']}"
    )


def _role_with_right(verb: str, resource: str, group: str, namespace: str | None) -> str:
    """Returns the name of the chart's ClusterRole that grants this right.

    Returns an empty string if the chart has no fitting role, as for reading the pods of one namespace.
    """
    if verb in _READ_VERBS:
        is_workload = resource == "pods" and namespace
        if group == GROUP or (resource in _VIEWER_RESOURCES and not is_workload):
            return "gpugate-viewer"
        return ""
    if group != GROUP:
        return ""
    return "gpugate-node-pauser" if resource == "gpunodes" else "gpugate-operator"
