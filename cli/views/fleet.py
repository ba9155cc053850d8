"""Every GPU node, read with the controller's own readers and counted with its own function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from gpugate.core.capacity import Capacity
from gpugate.core.incident import Lifecycle
from gpugate.core.names import State
from gpugate.core.record import Json
from gpugate.core.report import ReportedWatch
from gpugate.core.settings.root import Settings
from gpugate.core.supply import read_claimed, read_slice
from gpugate.kube.client import GPUNODES, NODES, PODS, Api, Query
from gpugate.kube.mirror import Mirror, key_of
from monitor.controller import read
from monitor.controller.capacity import SLICE_QUERY, count_fleet, dra_root
from monitor.controller.plan.view import GpuNode, Node, Pod

_ON_A_NODE = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
_HEALTHY = Lifecycle()

Collections = Mapping[str, Mapping[str, Any]]


class Filed(NamedTuple):
    """What the views keep of a GpuNode."""

    record: GpuNode
    spec: Lifecycle = _HEALTHY
    unarmed: tuple[ReportedWatch, ...] = ()


_NOTHING_FILED = Filed(GpuNode(uid="", version="", node_uid=""))


@dataclass(frozen=True, slots=True)
class Member:
    node: Node
    capacity: Capacity
    record: GpuNode  # empty where the node has none
    spec: Lifecycle
    unarmed: tuple[ReportedWatch, ...]

    def is_silent(self, settings: Settings, now: float) -> bool:
        return now - self.record.heartbeat > settings.controller.agent_timeout


class Source(NamedTuple):
    path: str
    keep: Callable[[Json], Any]
    query: Query | None = None


def read_filed(gpunode: Json) -> Filed:
    record = read.read_gpunode(gpunode)
    healthy = record.state == State.HEALTHY
    watches = gpunode["status"].get("watches", ()) if record.heartbeat else ()
    unarmed = tuple(ReportedWatch.model_validate(each) for each in watches if not each["armed"])
    return Filed(record, _HEALTHY if healthy else read.read_spec(record.spec_json), unarmed)


def read_gpu_pod(pod: Json, settings: Settings) -> Pod | None:
    found = read.read_pod(pod, settings, own_namespace="")
    return found if found and found.gpus else None


def sources(api: Api, settings: Settings, *, selector: str = "", usage: bool = True) -> dict[str, Source]:
    """Without `usage`, nothing counts as allocated, and the longest lists are not read."""
    found = {
        "nodes": Source(NODES, partial(read.read_node, settings=settings), {"labelSelector": selector}),
        "gpunodes": Source(GPUNODES, read_filed),
    }
    if usage:
        found["pods"] = Source(PODS, partial(read_gpu_pod, settings=settings), _ON_A_NODE)
    if root := dra_root(api):
        found["slices"] = Source(f"{root}/resourceslices", read_slice, SLICE_QUERY)
        if usage:
            found["claims"] = Source(f"{root}/resourceclaims", read_claimed)
    return found


def read_once(api: Api, wanted: Mapping[str, Source]) -> list[Member]:
    def items(source: Source) -> dict[str, Any]:
        listed = api.items(source.path, source.query)
        return {key_of(each): kept for each in listed if (kept := source.keep(each)) is not None}

    return members({name: items(source) for name, source in wanted.items()})


def follow(api: Api, wanted: Mapping[str, Source]) -> Callable[[], list[Member]]:
    """Lists once and then watches, so that each later look costs the API server nothing."""
    # A mirror would try for ever where the reader lacks a right, or the selector is wrong.
    for source in wanted.values():
        api.get(source.path, {**(source.query or {}), "limit": 1}, timeout=60)
    mirrors = {
        name: Mirror(api, path, keep=keep, query=query).start()
        for name, (path, keep, query) in wanted.items()
    }
    for mirror in mirrors.values():
        mirror.synced.wait()
    return lambda: members({name: mirror.snapshot() for name, mirror in mirrors.items()})


def members(collections: Collections) -> list[Member]:
    nodes, files = collections["nodes"], collections["gpunodes"]
    others = (collections.get(name, {}).values() for name in ("pods", "slices", "claims"))
    records = {name: filed.record for name, filed in files.items()}
    found = []
    for name, capacity in sorted(count_fleet(nodes, records, *others).items()):
        filed = files.get(name, _NOTHING_FILED)
        of_earlier_node = filed.record.node_uid not in ("", nodes[name].uid)
        found.append(Member(nodes[name], capacity, *(_NOTHING_FILED if of_earlier_node else filed)))
    return found
