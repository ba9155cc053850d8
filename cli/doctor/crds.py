"""Judges whether the cluster has gpugate's CRDs, with schemas that accept all that this release writes."""

from collections.abc import Iterator

from cli.doctor.result import Result, failed, ok, warning
from cli.views.installation import INSTALL_CRDS
from gpugate.api import names
from gpugate.api.maintenance import MaintenanceSpec, MaintenanceStatus
from gpugate.api.record import Json, Record
from gpugate.api.request import RequestSpec, RequestStatus
from gpugate.kube.openapi import strict_schema

# Every user may read these two paths, whereas reading the CRDs themselves needs extra rights.
DISCOVERY = f"/apis/{names.API_VERSION}"
OPENAPI = f"/openapi/v3/apis/{names.API_VERSION}"

_RESOURCES = ("gpunodes", "gpuhistories", "gpumaintenances", "gpurequests")
# GpuNode and GpuHistory keep unknown fields, so any release's schema works for them.
_STRICT_KINDS: dict[str, dict[str, type[Record]]] = {
    "GpuMaintenance": {"spec": MaintenanceSpec, "status": MaintenanceStatus},
    "GpuRequest": {"spec": RequestSpec, "status": RequestStatus},
}


def judge_crds(discovery: Json | None, openapi: Json | None) -> Result:
    """Judges the CRDs by the discovery and OpenAPI documents of gpugate's API group.

    A document that the API server does not have is None.
    """
    served = {resource["name"] for resource in (discovery or {}).get("resources", ())}
    if missing := [f"{name}.{names.GROUP}" for name in _RESOURCES if name not in served]:
        fix = INSTALL_CRDS
        if "gpunodes" not in served:
            fix = "Helm installs the CRD of GpuNode only once: `kubectl apply -f charts/gpugate/crds`"
        return failed(f"not installed: {', '.join(missing)}", fix=fix)
    published = _schemas_by_kind(openapi or {})
    if unpublished := sorted(_STRICT_KINDS.keys() - published.keys()):
        return warning(
            f"the API server has not published the schema of {' and '.join(unpublished)}",
            fix="try again in a minute",
        )
    gaps = [
        gap
        for kind, parts in _STRICT_KINDS.items()
        for part, model in parts.items()
        for gap in _schema_gaps(
            f"{kind}.{part}", strict_schema(model), published[kind]["properties"].get(part)
        )
    ]
    if gaps:
        message = "a schema is older than this command, so the API server drops or refuses some fields"
        return failed(message, gaps, fix=INSTALL_CRDS)
    return ok(f"all {len(_RESOURCES)} are installed, and their schemas fit this release")


def _schemas_by_kind(openapi: Json) -> dict[str, Json]:
    return {
        declared["kind"]: {"properties": {}} | schema
        for schema in openapi.get("components", {}).get("schemas", {}).values()
        for declared in schema.get("x-kubernetes-group-version-kind", ())
        if declared["group"] == names.GROUP
    }


def _schema_gaps(path: str, wanted: Json, published: Json | None) -> Iterator[str]:
    """Yields each field and each value that the wanted schema has and the published one lacks."""
    if published is None:
        yield f"{path} is missing"
        return
    if "enum" in published:
        for value in wanted.get("enum", ()):
            if value not in published["enum"]:
                yield f"{path} does not allow the value {value}"
    for name, field in wanted.get("properties", {}).items():
        yield from _schema_gaps(f"{path}.{name}", field, published.get("properties", {}).get(name))
    for key in ("items", "additionalProperties"):
        if key in wanted:
            yield from _schema_gaps(f"{path}[]", wanted[key], published.get(key))
