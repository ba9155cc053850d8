"""Works out whether a Pending pod would fit on a node that gpugate holds. These functions are pure.

A hold is the taint or cordon with which gpugate keeps new pods off a node.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.pods import Amounts, effective_requests, tolerates
from gpugate.kube.scheduling import required_terms, selects
from gpugate.util.quantity import parse_quantity
from monitor.controller.cache.snapshot import Pod

_HOLDS = (names.UNHEALTHY_TAINT, *names.UNVERIFIED_TAINTS)


class HeldNode(NamedTuple):
    name: str
    labels: Mapping[str, str]
    holds: tuple[Json, ...]  # the taints that gpugate has set, or that come from its cordon
    other_taints: tuple[Json, ...]
    room: Amounts  # the resources that the node offers when it has no pods


class Requirements(NamedTuple):
    """What a pod asks of a node."""

    selector: Mapping[str, str]
    terms: list[Json]  # of the pod's required node affinity
    tolerations: list[Json]
    requests: Amounts


def read_held_node(node: Json) -> HeldNode | None:
    """Returns what is kept of a Node, or None if gpugate does not hold the node."""
    metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
    labels = metadata.get("labels", {})
    owned = metadata.get("annotations", {}).get(names.OWNED_ANNOTATION, "")
    own_keys = {*_HOLDS, names.CORDON_TAINT} if names.CORDON in owned.split(",") else set(_HOLDS)
    taints = [taint for taint in spec.get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    holds = tuple(taint for taint in taints if taint["key"] in own_keys)
    if not holds and names.HELD_LABEL not in labels:
        return None
    # A held node may be rebooting, so these taints are ignored. Its device plugin may have withdrawn the
    # faulty GPU, so devices are counted by capacity.
    transient = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    devices = {name: amount for name, amount in status.get("capacity", {}).items() if "/" in name}
    return HeldNode(
        metadata["name"],
        labels,
        holds,
        tuple(taint for taint in taints if taint["key"] not in (*own_keys, *transient)),
        {name: parse_quantity(amount) for name, amount in (status.get("allocatable", {}) | devices).items()},
    )


def read_requirements(spec: Json) -> Requirements:
    return Requirements(
        spec.get("nodeSelector", {}),
        required_terms(spec),
        spec.get("tolerations", []),
        effective_requests(spec),
    )


def free_room(node: HeldNode, pods: Iterable[Pod]) -> Amounts:
    """Returns the node's resources, less the GPUs and adapters that its pods have.

    CPU and memory are not subtracted, because the cache does not keep those requests.
    """
    room = dict(node.room)
    for pod in pods:
        if pod.finished or pod.step:
            continue
        for name, count in (*pod.gpus, *pod.rdma):
            room[name] = room.get(name, Decimal(0)) - count
    return room


def has_room(requirements: Requirements, room: Amounts) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in requirements.requests.items() if amount)


def blocked_only_by_hold(requirements: Requirements, node: HeldNode) -> bool:
    """Says whether a node's labels and taints keep a pod off now, but would not after a release."""
    released = {key: value for key, value in node.labels.items() if key != names.HELD_SINCE_LABEL}
    if not _admits(requirements, node.name, released, node.other_taints):
        return False
    return not _admits(requirements, node.name, node.labels, node.holds)


def _admits(requirements: Requirements, name: str, labels: Mapping[str, str], taints: Iterable[Json]) -> bool:
    return selects(requirements.selector, requirements.terms, name, labels) and all(
        any(_tolerates(toleration, taint) for toleration in requirements.tolerations) for taint in taints
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    has_effect = toleration.get("effect", "") in ("", taint["effect"])
    return has_effect and tolerates(toleration | {"effect": ""}, taint["key"], taint.get("value", ""))
