"""Reads and writes operators' pauses of gpugate, and the fleet's state that belongs to no single GpuNode.

A node's pause is an annotation on its GpuNode. The fleet's pause and state are in a ConfigMap. The chart
manages neither object, so no upgrade or GitOps sync undoes them.
"""

import getpass
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from gpugate.api import names
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, MERGE_PATCH, Api, ApiError, Query, namespaced
from gpugate.kube.events import node_reference, record_event
from gpugate.kube.pods import annotations_of
from gpugate.util.errors import InputError
from gpugate.util.text import did_you_mean, printable
from monitor.controller.node.breaker import fault_key

_PAUSE, _RESUME, _REPLACED, _RESUMED = "pause", "resume", "replaced.", "resumed."
_COMPONENT = "gpugate"
_DRY_RUN: Query = {"dryRun": "All"}


@dataclass(frozen=True)
class FleetState:
    pause: OperatorAction | None = None
    # When each recent replacement of a node began, by the name of its repair step.
    replacements: Mapping[str, float] = field(default_factory=dict)
    # Each fault's last `gpugate resume --fault`, by `fault_key`.
    resumed: Mapping[str, OperatorAction] = field(default_factory=dict)

    @classmethod
    def read(cls, configmap: Json) -> "FleetState":
        data = configmap.get("data", {})
        replacements = {
            key.removeprefix(_REPLACED): float(at)
            for key, at in data.items()
            if key.startswith(_REPLACED) and at.isdecimal() and len(at) < 12
        }
        resumed = {
            key.removeprefix(_RESUMED): action
            for key, text in data.items()
            if key.startswith(_RESUMED) and (action := OperatorAction.decode(text))
        }
        return cls(OperatorAction.decode(data.get(_PAUSE)), replacements, resumed)


def fleet_state(api: Api, namespace: str) -> FleetState:
    return FleetState.read(api.find(namespaced(namespace, "configmaps", names.STATE_CONFIGMAP)) or {})


def _write_state(api: Api, namespace: str, data: Mapping[str, str | None]) -> Json:
    return patch_configmap(api, namespace, names.STATE_CONFIGMAP, data)


def _try_state(api: Api, namespace: str, data: Mapping[str, str | None]) -> None:
    """Does a dry run of `_write_state`, so that the API server checks the data and the caller's rights."""
    path = namespaced(namespace, "configmaps", names.STATE_CONFIGMAP)
    if api.find(path) is None:
        api.create(
            namespaced(namespace, "configmaps"), {"metadata": {"name": names.STATE_CONFIGMAP}}, _DRY_RUN
        )
    try:
        _try_patch(api, path, {"data": data})
    except ApiError as error:
        if error.status != 404:  # a 404 shows that the patch is allowed, as rights are checked first
            raise


def _try_patch(api: Api, path: str, body: Json) -> None:
    api.request("PATCH", path, body, query=_DRY_RUN, content_type=MERGE_PATCH)


def patch_configmap(api: Api, namespace: str, name: str, data: Mapping[str, str | None]) -> Json:
    """Sets the keys in `data`, and removes a key whose value is None. Creates the ConfigMap if need be."""
    path = namespaced(namespace, "configmaps", name)
    if api.find(path) is None:
        try:
            api.create(namespaced(namespace, "configmaps"), {"metadata": {"name": name}})
        except ApiError as error:
            if error.status != 409:
                raise
    return api.patch(path, {"data": data})


def count_replacement(api: Api, namespace: str, step: str, at: float, *, keep: float) -> None:
    """Records that a node's replacement began at `at`, and drops the entries older than `keep` seconds."""
    earlier = fleet_state(api, namespace).replacements
    expired = {_REPLACED + name: None for name, when in earlier.items() if when < at - keep}
    _write_state(api, namespace, {**expired, _REPLACED + step: str(int(at) + 1)})


def new_action(api: Api, reason: str) -> OperatorAction:
    """Returns an operator's action, signed with the name under which the cluster knows the caller."""
    try:
        review = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        by = review["status"]["userInfo"]["username"]
    except ApiError as error:
        if not error.status:
            raise
        by = getpass.getuser()
    return OperatorAction(at=time.time(), by=printable(by, 100), reason=printable(reason, 200))


def get_gpunode(api: Api, node: str) -> Json:
    """Returns a node's GpuNode. For an unknown name, raises an error that suggests similar names."""
    found = api.find(_path(node)) if node.strip(".") else None
    if found is None:
        raise InputError(
            f"gpugate knows no node {node!r}; `kubectl get gpunodes` lists those that it does."
            + similar_nodes(api, node)
        )
    return found


def similar_nodes(api: Api, name: str) -> str:
    """Returns a "did you mean" question with the similar node names, or "" if the nodes cannot be listed."""
    try:
        return did_you_mean(name, [gpunode["metadata"]["name"] for gpunode in api.items(GPUNODES)])
    except ApiError:
        return ""


def paused_nodes(api: Api) -> list[str]:
    """Returns the nodes that have a pause of their own."""
    return sorted(gpunode["metadata"]["name"] for gpunode in api.items(GPUNODES) if _has_pause(gpunode))


def _has_pause(gpunode: Json) -> bool:
    return OperatorAction.decode(annotations_of(gpunode).get(names.PAUSE_ANNOTATION)) is not None


def _path(node: str) -> str:
    return f"{GPUNODES}/{quote(node, safe='')}"


def is_paused(api: Api, namespace: str, node: str | None) -> bool:
    """Says whether a node has a pause of its own. If `node` is None, says whether the fleet is paused."""
    if node is None:
        _require_installation(api, namespace)
        return fleet_state(api, namespace).pause is not None
    return _has_pause(get_gpunode(api, node))


def set_pause(
    api: Api, namespace: str, node: str | None, action: OperatorAction, *, paused: bool, dry_run: bool = False
) -> None:
    """Pauses or resumes one node, or the whole fleet if `node` is None."""
    if node is None:
        _set_fleet_pause(api, namespace, action, paused=paused, dry_run=dry_run)
        return
    patch = {"metadata": {"annotations": {names.PAUSE_ANNOTATION: action.encode() if paused else None}}}
    if dry_run:
        _try_patch(api, _path(node), patch)
        return
    api.patch(_path(node), patch)
    _record(api, node_reference(node), action, paused=paused)


def resume_faults(
    api: Api, namespace: str, codes: Iterable[str], action: OperatorAction, *, dry_run: bool = False
) -> None:
    """Resets the circuit breaker for these fault codes.

    Drains and repairs then go on for the nodes on which the faults have appeared so far.
    """
    _require_installation(api, namespace)
    data = {_RESUMED + fault_key(code): action.encode() for code in codes}
    if dry_run:
        _try_state(api, namespace, data)
    else:
        _write_state(api, namespace, data)


def forget_resumed(api: Api, namespace: str) -> None:
    if resumed := fleet_state(api, namespace).resumed:
        _write_state(api, namespace, {_RESUMED + key: None for key in resumed})


def _require_installation(api: Api, namespace: str) -> None:
    if api.find(namespaced(namespace, "configmaps", "gpugate-settings")) is None:
        raise InputError(
            f"gpugate is not installed in the namespace {namespace!r}; name its namespace with -n"
        )


def _set_fleet_pause(
    api: Api, namespace: str, action: OperatorAction, *, paused: bool, dry_run: bool
) -> None:
    text = action.encode()
    data: dict[str, str | None] = {_PAUSE: text} if paused else {_PAUSE: None, _RESUME: text}
    if dry_run:
        _try_state(api, namespace, data)
        return
    state = _write_state(api, namespace, data)
    about = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": names.STATE_CONFIGMAP}
    _record(api, {**about, "uid": state["metadata"]["uid"]}, action, paused=paused)


def _record(api: Api, about: Json, action: OperatorAction, *, paused: bool) -> None:
    reason = "Paused" if paused else "Unpaused"
    message = f"{'paused' if paused else 'resumed'} {action}"
    record_event(api, about, reason=reason, message=message, component=_COMPONENT, warning=paused)
