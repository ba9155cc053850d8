"""Reads what a Node shows of its machine and of its platform, such as a cloud, that runs the machine.

gpugate can ask the platform for a repair by putting a "mark" on the Node: a label, an annotation or a
condition that the platform acts on.
"""

from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from gpugate.api import repair_request
from gpugate.api.record import Json
from gpugate.api.repair_request import RepairRequest
from gpugate.config.root import Settings
from gpugate.kube.events import epoch
from gpugate.util.text import printable

_SCALE_DOWN_TAINT = "ToBeDeletedByClusterAutoscaler"


class Platform(NamedTuple):
    finalizers: tuple[str, ...] = ()
    deleting: bool = False
    scaling_down: bool = False  # the Cluster Autoscaler is removing the machine
    silent_since: float | None = None  # when Kubernetes found that the kubelet no longer answers
    request: RepairRequest | None = None  # the repair that gpugate has asked the platform for
    has_mark: bool = False  # the mark for `request` is still on the Node
    status: str = ""  # the value of the label in which the platform reports on `request`

    @property
    def silent(self) -> bool:
        return self.silent_since is not None


ORDINARY = Platform()  # shared by all nodes that show nothing special, which saves memory


def read_platform(node: Json, settings: Settings) -> Platform:
    """Returns what a Node shows of its machine, and of a repair that gpugate has requested."""
    metadata, ready = node["metadata"], _condition(node, "Ready")
    platform = Platform(
        finalizers=tuple(metadata.get("finalizers", ())),
        deleting="deletionTimestamp" in metadata,
        scaling_down=any(
            taint["key"] == _SCALE_DOWN_TAINT for taint in node.get("spec", {}).get("taints", ())
        ),
        # Only `Unknown` means silence. A kubelet that reports `False` still answers.
        silent_since=epoch(ready.get("lastTransitionTime")) if ready.get("status") == "Unknown" else None,
    )
    if request := _request(node):
        mark = settings.mark_with_key(request.kind, request.key)
        platform = platform._replace(
            request=request,
            has_mark=mark_value(node, request.kind, request.key) == request.value,
            status=printable(mark_value(node, "label", mark.status_label), 63) if mark else "",
        )
    return ORDINARY if platform == ORDINARY else platform


def mark_value(node: Json, kind: str, key: str) -> str:
    """Returns the value of a label or an annotation, or the reason of a condition that is `True`."""
    if kind != "condition":
        return str(node["metadata"].get("labels" if kind == "label" else "annotations", {}).get(key, ""))
    condition = _condition(node, key)
    return str(condition.get("reason") or key) if condition.get("status") == "True" else ""


def _condition(node: Json, name: str) -> Json:
    conditions = node.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == name), {})


def _request(node: Json) -> RepairRequest | None:
    if text := mark_value(node, "annotation", repair_request.ANNOTATION):
        with suppress(ValidationError):
            return RepairRequest.model_validate_json(text)
    return None
