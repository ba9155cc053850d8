"""Reads every GPU node, for `status`, `why`, `doctor` and `resume`.

It uses the controller's own parsers and its function for counting GPUs, so that the commands and the metrics
agree.
"""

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

_ACTIVE_PODS_ON_A_NODE = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
_HEALTHY = GpuNodeSpec()
# If a GpuNode's spec has any of these keys, the whole spec is parsed.
_NOTABLE_SPEC_KEYS = (
    "incident",
    "intermittent",
    "outliers",
    "offender",
    "probationUntil",
    "rma",
    "maintenance",
    "pendingTests",
)
# The views need these keys even from a healthy node.
_ALWAYS_PARSED_KEYS = ("lastTest", "disruptedAt")

# The parsed objects of each source, by the source's name and then by the object's key.
Collections = Mapping[str, Mapping[str, Any]]


class ParsedGpuNode(NamedTuple):
    """The parts of a GpuNode that the views of the fleet need."""

    record: GpuNode
    spec: GpuNodeSpec = _HEALTHY
    damage: Damage | None = None  # why the spec could not be read in full
    watches_not_working: tuple[ReportedWatch, ...] = ()


_NO_GPUNODE = ParsedGpuNode(GpuNode(uid="", version="", node_uid=""))


@dataclass(frozen=True, slots=True)
class FleetNode:
    """One GPU node: its Node, its GpuNode and the count of its GPUs."""

    node: Node
    capacity: Capacity
    record: GpuNode  # the parsed GpuNode; empty if the node has none
    spec: GpuNodeSpec
    damage: Damage | None  # why the spec could not be read in full
    watches_not_working: tuple[ReportedWatch, ...]
    turns: tuple[NodeMaintenance, ...] = ()  # the rolling maintenances in which it waits for its turn

    @property
    def view(self) -> NodeSnapshot:
        """The node in the form that the controller's rules take."""
        return NodeSnapshot(self.node, self.record, self.spec, self.damage)


class Source(NamedTuple):
    """One collection to list or watch, with the function that parses each of its objects."""

    path: str
    transform: Callable[[Json], Any]
    query: Query | None = None


def parse_gpunode(gpunode: Json) -> ParsedGpuNode:
    """Parses as much of a GpuNode as the views of the fleet show.

    The spec of most nodes holds little but their past transitions. No view of the fleet shows those, and they
    would fill the memory, so such a spec is not parsed in full.
    """
    record, stored = read.read_gpunode(gpunode), gpunode.get("spec", {})
    if _needs_whole_spec(record, stored):
        spec, damage = read.read_spec(record.spec_json)
    elif shown := {key: stored[key] for key in _ALWAYS_PARSED_KEYS if key in stored}:
        spec, damage = open_spec({"v": stored.get("v"), **shown})[0], None
    else:
        spec, damage = _HEALTHY, None
    return ParsedGpuNode(record, spec, damage, _watches_not_working(gpunode) if record.heartbeat else ())


def _needs_whole_spec(record: GpuNode, spec: Json) -> bool:
    """Says whether the node has anything to show, such as a finding, a test or an incident."""
    run = spec.get("run")
    is_under_test = isinstance(run, dict) and run.get("ended") is None
    has_news = bool(record.findings) or is_under_test or any(map(spec.get, _NOTABLE_SPEC_KEYS))
    return record.state != State.HEALTHY or has_news


def _watches_not_working(gpunode: Json) -> tuple[ReportedWatch, ...]:
    """Parses the watches that the agent does not report as working. The rest are skipped to save memory."""
    watches = gpunode["status"].get("watches", ())
    not_working = [watch for watch in watches if not (isinstance(watch, dict) and watch.get("armed"))]
    return Report.model_validate({"watches": not_working}).watches if not_working else ()


def nodes_by_tripped_fault(fleet: Iterable[FleetNode]) -> dict[str, set[str]]:
    """Returns, by fault code, the nodes that the circuit breaker keeps from being drained or repaired."""
    found: dict[str, set[str]] = {}
    for member in fleet:
        if member.spec.incident:
            for shared in member.spec.incident.shared:
                found.setdefault(shared.code, set()).add(member.node.name)
    return found


def read_gpu_pod(pod: Json, settings: Settings) -> Pod | None:
    """Parses a pod, or returns None if it requests no GPU."""
    found = read_pod(pod, settings, own_namespace="")
    return found if found and found.gpus else None


def sources(api: Api, settings: Settings, *, selector: str = "", usage: bool = True) -> dict[str, Source]:
    """Returns the collections that make up the fleet, by name.

    If `usage` is false, the GpuMaintenances, the pods and the ResourceClaims are left out. The last two are
    the longest lists. No GPU then counts as allocated.
    """
    found = {
        "nodes": Source(NODES, partial(read.read_node, settings=settings), {"labelSelector": selector}),
        "gpunodes": Source(GPUNODES, parse_gpunode),
    }
    if usage:
        found["pods"] = Source(PODS, partial(read_gpu_pod, settings=settings), _ACTIVE_PODS_ON_A_NODE)
    if usage and may_list_rolls(api):
        found["turns"] = Source(MAINTENANCES, turns_to_come)
    if root := dra_root(api):
        found["slices"] = Source(f"{root}/resourceslices", read_slice, SLICE_QUERY)
        if usage:
            found["claims"] = Source(f"{root}/resourceclaims", read_claimed)
    return found


def read_once(api: Api, wanted: Mapping[str, Source]) -> list[FleetNode]:
    """Lists the sources, and returns the GPU nodes."""

    def items(source: Source) -> dict[str, Any]:
        found = {}
        for obj in api.items(source.path, source.query):
            # An object that cannot be parsed is skipped. The controller reports it.
            with suppress(ValueError, LookupError, TypeError, ArithmeticError):
                found[key_of(obj)] = source.transform(obj)
        return {key: kept for key, kept in found.items() if kept is not None}

    return members({name: items(source) for name, source in wanted.items()})


def follow(api: Api, wanted: Mapping[str, Source]) -> Callable[[], list[FleetNode]]:
    """Starts to watch the sources, and returns a function that gives the present GPU nodes.

    A call of that function costs the API server nothing.
    """
    # Try each list first. An informer would retry for ever if the user lacks a right or the selector is
    # wrong.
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
    """Joins the parsed objects into one `FleetNode` for each GPU node, in the order of their names."""
    nodes, gpunodes = collections["nodes"], collections["gpunodes"]
    others = (collections.get(name, {}).values() for name in ("pods", "slices", "claims"))
    records = {name: parsed.record for name, parsed in gpunodes.items()}
    turns = defaultdict(list)
    for maintenance_turns in collections.get("turns", {}).values():
        for turn in maintenance_turns:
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
