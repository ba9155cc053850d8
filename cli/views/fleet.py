"""Every GPU node, read with the controller's own readers and counted with its own function."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from cli.views.turns import may_list_rolls, turns_to_come
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import State
from gpugate.api.record import Json
from gpugate.api.report import Report, ReportedWatch
from gpugate.api.stored import Damage, open_spec
from gpugate.config.root import Settings
from gpugate.fleet.capacity import Capacity
from gpugate.fleet.supply import read_claimed, read_slice
from gpugate.kube.client import GPUNODES, MAINTENANCES, NODES, PODS, Api, Query
from gpugate.kube.informer import Informer, key_of
from monitor.controller.cache import read_nodes as read
from monitor.controller.cache.read_pods import read_pod
from monitor.controller.cache.snapshot import GpuNode, Node, NodeMaintenance, NodeSnapshot, Pod
from monitor.controller.capacity import SLICE_QUERY, count_fleet, dra_root

_ON_A_NODE = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
_HEALTHY = GpuNodeSpec()
_WORTH_A_LOOK = (
    "incident",
    "intermittent",
    "outliers",
    "offender",
    "probationUntil",
    "rma",
    "maintenance",
    "pendingTests",
)

Collections = Mapping[str, Mapping[str, Any]]


class ParsedGpuNode(NamedTuple):
    record: GpuNode
    spec: GpuNodeSpec = _HEALTHY
    damage: Damage | None = None
    watches_not_working: tuple[ReportedWatch, ...] = ()


_NO_GPUNODE = ParsedGpuNode(GpuNode(uid="", version="", node_uid=""))


@dataclass(frozen=True, slots=True)
class FleetNode:
    node: Node
    capacity: Capacity
    record: GpuNode  # empty where the node has none
    spec: GpuNodeSpec
    damage: Damage | None
    watches_not_working: tuple[ReportedWatch, ...]
    turns: tuple[NodeMaintenance, ...] = ()  # in the rolls whose turn for it is still to come

    @property
    def view(self) -> NodeSnapshot:
        return NodeSnapshot(self.node, self.record, self.spec, self.damage)


class Source(NamedTuple):
    path: str
    transform: Callable[[Json], Any]
    query: Query | None = None


def parse_gpunode(gpunode: Json) -> ParsedGpuNode:
    record, spec = read.read_gpunode(gpunode), gpunode.get("spec", {})
    # Most nodes have only a history, which no view of the fleet shows and which would fill the memory.
    run = spec.get("run")
    is_tested = isinstance(run, dict) and run.get("ended") is None
    has_news = record.findings or is_tested or any(map(spec.get, _WORTH_A_LOOK))
    quiet = record.state == State.HEALTHY and not has_news
    watches = gpunode["status"].get("watches", ()) if record.heartbeat else ()
    blind = [each for each in watches if not (isinstance(each, dict) and each.get("armed"))]
    watches_not_working = Report.model_validate({"watches": blind}).watches if blind else ()
    if quiet and "lastTest" in spec:
        return ParsedGpuNode(
            record,
            open_spec({"v": spec.get("v"), "lastTest": spec["lastTest"]})[0],
            None,
            watches_not_working,
        )
    return ParsedGpuNode(
        record, *((_HEALTHY, None) if quiet else read.read_spec(record.spec_json)), watches_not_working
    )


def nodes_by_tripped_fault(fleet: Iterable[FleetNode]) -> dict[str, set[str]]:
    """By code, the nodes that are not drained or repaired because others have the same fault."""
    found: dict[str, set[str]] = {}
    for each in fleet:
        for shared in each.spec.incident.shared if each.spec.incident else ():
            found.setdefault(shared.code, set()).add(each.node.name)
    return found


def read_gpu_pod(pod: Json, settings: Settings) -> Pod | None:
    found = read_pod(pod, settings, own_namespace="")
    return found if found and found.gpus else None


def sources(api: Api, settings: Settings, *, selector: str = "", usage: bool = True) -> dict[str, Source]:
    """Without `usage`, nothing counts as allocated, and neither rolls nor the longest lists are read."""
    found = {
        "nodes": Source(NODES, partial(read.read_node, settings=settings), {"labelSelector": selector}),
        "gpunodes": Source(GPUNODES, parse_gpunode),
    }
    if usage:
        found["pods"] = Source(PODS, partial(read_gpu_pod, settings=settings), _ON_A_NODE)
    if usage and may_list_rolls(api):
        found["turns"] = Source(MAINTENANCES, turns_to_come)
    if root := dra_root(api):
        found["slices"] = Source(f"{root}/resourceslices", read_slice, SLICE_QUERY)
        if usage:
            found["claims"] = Source(f"{root}/resourceclaims", read_claimed)
    return found


def read_once(api: Api, wanted: Mapping[str, Source]) -> list[FleetNode]:
    def items(source: Source) -> dict[str, Any]:
        found = {}
        for each in api.items(source.path, source.query):
            with suppress(ValueError, LookupError, TypeError, ArithmeticError):  # the controller names it
                found[key_of(each)] = source.transform(each)
        return {key: kept for key, kept in found.items() if kept is not None}

    return members({name: items(source) for name, source in wanted.items()})


def follow(api: Api, wanted: Mapping[str, Source]) -> Callable[[], list[FleetNode]]:
    """Lists once and then watches, so that each later look costs the API server nothing."""
    # An informer would try for ever where the reader lacks a right, or the selector is wrong.
    for source in wanted.values():
        api.get(source.path, {**(source.query or {}), "limit": 1}, timeout=60)
    informers = {
        name: Informer(api, path, transform=transform, query=query).start()
        for name, (path, transform, query) in wanted.items()
    }
    for informer in informers.values():
        informer.synced.wait()
    return lambda: members({name: informer.snapshot() for name, informer in informers.items()})


def members(collections: Collections) -> list[FleetNode]:
    nodes, gpunodes = collections["nodes"], collections["gpunodes"]
    others = (collections.get(name, {}).values() for name in ("pods", "slices", "claims"))
    records = {name: parsed.record for name, parsed in gpunodes.items()}
    turns = defaultdict(list)
    for roll in collections.get("turns", {}).values():
        for turn in roll:
            turns[turn.node].append(turn)
    found = []
    for name, capacity in sorted(count_fleet(nodes, records, *others).items()):
        parsed = gpunodes.get(name, _NO_GPUNODE)
        parsed = parsed if parsed.record.belongs_to(nodes[name]) else _NO_GPUNODE
        record, spec, damage, watches_not_working = parsed
        found.append(
            FleetNode(nodes[name], capacity, record, spec, damage, watches_not_working, tuple(turns[name]))
        )
    return found
