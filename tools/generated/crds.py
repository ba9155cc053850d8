"""Generates the CustomResourceDefinitions, with schemas from the pydantic models in `gpugate.api`."""

import re

import yaml

from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import History
from gpugate.api.maintenance import MaintenanceSpec, MaintenanceStatus
from gpugate.api.record import Json
from gpugate.api.report import Report
from gpugate.api.request import RequestSpec, RequestStatus
from gpugate.api.runner_report import RunnerReport
from gpugate.kube.openapi import open_schema, strict_schema

NOTICE = "# Generated from gpugate/api by `make generate`.\n"
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, and quotes `y` and `n`, which Kubernetes reads as booleans and PyYAML does not."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yYnN]$"), list("yYnN"))


def files() -> dict[str, str]:
    """Returns the four CRDs.

    GpuNode stays in `crds/`. Earlier releases installed it from there, and Helm will not adopt it as a
    template.
    """
    definitions = {
        "crds/gpunodes.yaml": _gpunodes(),
        "files/crds/gpuhistories.yaml": _gpuhistories(),
        "files/crds/gpumaintenances.yaml": _gpumaintenances(),
        "files/crds/gpurequests.yaml": _gpurequests(),
    }
    return {
        f"charts/gpugate/{path}": NOTICE + yaml.dump(definition, Dumper=_Dumper, sort_keys=False, width=110)
        for path, definition in definitions.items()
    }


def _gpunodes() -> Json:
    spec, status = open_schema(GpuNodeSpec), open_schema(Report)
    status["properties"]["runner"] = open_schema(RunnerReport)
    schema = _open_root(
        "What gpugate knows of one node. Operators read it, and need not edit it.",
        spec=spec | {"description": "The incident and its history, written by the controller."},
        status=status | {"description": "Inventory, findings and watches, written by the node's agent."},
    )
    columns = [
        _column("State", ".spec.state"),
        _column("Reason", ".spec.reason"),
        _column("Waiting for", ".spec.waitingFor"),
        _column("Model", ".status.gpus[0].model"),
        _column("Driver", ".status.driverVersion", wide=True),
        _column("Message", ".spec.message", wide=True),
    ]
    return _definition("GpuNode", "gpunodes", schema, columns)


def _gpuhistories() -> Json:
    schema = _open_root(
        "What has happened to a node and its GPUs. `gpugate history` shows it.",
        spec=open_schema(History) | {"description": "The history, written by the controller."},
    )
    return _definition("GpuHistory", "gpuhistories", schema, [_column("Model", ".spec.model")])


def _gpumaintenances() -> Json:
    rules = {
        "end must be after start": "!has(self.start) || !has(self.end) || self.end > self.start",
        "give either nodes or a selector": "has(self.nodes) != has(self.selector)",
        # Either change would hold all of the nodes at once, or return nodes that someone is working on.
        "maxUnavailable can be changed, but not added or removed: create another GpuMaintenance": (
            "has(self.maxUnavailable) == has(oldSelf.maxUnavailable)"
        ),
    }
    schema = _strict_root(
        "Keeps nodes out of service, by hand, for a maintenance window or for a rolling maintenance. "
        "`gpugate hold` creates one.",
        spec=strict_schema(MaintenanceSpec) | _validations(rules),
        status=strict_schema(MaintenanceStatus) | {"description": "How far the maintenance has come."},
    )
    columns = [
        _column("Nodes", ".spec.nodes"),
        _column("Start", ".spec.start"),  # as text, since kubectl would show a date as an age
        _column("End", ".spec.end"),
        _column("Drain", ".spec.drain") | {"type": "boolean"},
        _column("Reason", ".spec.reason"),
        _column("Roll", ".status.roll.phase"),
        _column("Done", ".status.roll.done"),
        _column("Selector", ".spec.selector", wide=True),
        _column("Requested by", ".spec.requestedBy", wide=True),
        _column("Message", ".status.message", wide=True),
    ]
    return _definition("GpuMaintenance", "gpumaintenances", schema, columns)


def _gpurequests() -> Json:
    rules = {
        "spec is immutable: create another GpuRequest": "self == oldSelf",
        "force is only for a release": _only_for("release", "force", "self.force"),
        "acceptHardware is only for a release": _only_for("release", "acceptHardware", "self.acceptHardware"),
        "maintenance is only for a release": _only_for(
            "release", "maintenance", "size(self.maintenance) > 0"
        ),
        "level is only for a verification": _only_for("verify", "level", "self.level != 'deep'"),
        "peers is only for a verification": "self.action == 'verify' || !has(self.peers)",
    }
    schema = _strict_root(
        "One release, verification or acknowledgement of a node, with its own answer.",
        spec=strict_schema(RequestSpec) | _validations(rules),
        status=strict_schema(RequestStatus),
    )
    columns = [
        _column("Node", ".spec.node"),
        _column("Action", ".spec.action"),
        _column("Phase", ".status.phase"),
        _column("Verdict", ".status.verdict"),
        _column("Requested by", ".spec.requestedBy", wide=True),
        _column("Message", ".status.message", wide=True),
    ]
    return _definition("GpuRequest", "gpurequests", schema, columns)


def _only_for(action: str, field: str, is_set: str) -> str:
    """Returns a rule that lets only requests with this action change the field from its default."""
    return f"self.action == '{action}' || !(has(self.{field}) && {is_set})"


def _validations(rules: dict[str, str]) -> Json:
    """Turns CEL rules into a schema's validations. The key of each rule is its error message."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for text, rule in rules.items()]}


def _open_root(description: str, **parts: Json) -> Json:
    properties = {name: {"type": "object", **part} for name, part in parts.items()}
    return {"description": description, "type": "object", "properties": properties}


def _strict_root(description: str, **parts: Json) -> Json:
    return {"description": description, "type": "object", "required": ["spec"], "properties": parts}


def _column(name: str, path: str, *, wide: bool = False) -> Json:
    column: Json = {"name": name, "type": "string", "jsonPath": path}
    if wide:
        column["priority"] = 1
    return column


def _definition(kind: str, plural: str, schema: Json, columns: list[Json]) -> Json:
    version: Json = {
        "name": names.API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [*columns, _AGE],
    }
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    version["schema"] = {"openAPIV3Schema": schema}
    # Deleting a CRD deletes its objects, so neither Helm nor Argo CD may do so.
    keep = {"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}", "annotations": keep},
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower()},
            "versions": [version],
        },
    }
