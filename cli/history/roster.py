"""Reads the nodes that the fleet's report is about: those in the fleet now, and those that have left it.

In a node's stored history, a `Tenure` is a span of time in which the node was in the fleet, an `Episode` is
one incident or maintenance, and a `Stay` is a GPU's time in the node.

This module reads thousands of objects, and takes most of the time of `gpugate history`.
"""

import gc
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import ValidationError

from cli.history.find import read_histories
from cli.history.period import Period
from cli.history.selector import departed_matcher
from gpugate.api.history import MAX_EPISODES, Episode, History, Tenure
from gpugate.api.record import LATEST_TIME, Json
from gpugate.api.report import Report
from gpugate.fleet.supply import Inventory, read_inventory
from gpugate.kube.client import GPUNODES, NODES, Api, ApiError
from gpugate.kube.events import epoch
from gpugate.util.errors import InputError

# With this query, the API server answers from its cache. Decoding from etcd takes three times as long.
FROM_CACHE = {"resourceVersion": "0"}
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_UNUSED_KEYS = ("entries", "runs", "gpuFaults")
_BAD_REQUEST = 400
_LIST_TIMEOUT = 60.0  # seconds


@dataclass(frozen=True, slots=True)
class NodePast:
    """What a report needs to know about one node. Successive Nodes with the same name count as one node."""

    name: str
    tenures: tuple[Tenure, ...]  # oldest first; they do not overlap, and every incident lies within them
    episodes: tuple[Episode, ...]  # each with the number and model of the node's GPUs, where those are known
    serials: Mapping[str, str]  # by UUID, the serial numbers of the GPUs that had a fault
    has_left: bool
    end_is_unknown: bool  # the node's departure was not recorded, so it counts until its last record
    dropped_until: float  # incidents before this time may be missing; 0 if none was dropped

    def tenures_in(self, period: Period) -> list[Tenure]:
        """Returns the node's times in the fleet that overlap the period."""
        return [tenure for tenure in self.tenures if period.hours_of(tenure.since, tenure.until)]


class Roster(NamedTuple):
    """The nodes of a report, and what is needed to warn about the nodes that it leaves out."""

    nodes: list[NodePast]
    undecided: tuple[NodePast, ...] = ()  # nodes that have left, to which the selector cannot be applied
    departed: int = 0  # how many histories of nodes that have left are stored, whatever the selector


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Turns the garbage collector off for the block.

    The collector would take over half of the time, and would find no cycles.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_garbage_collector_paused()
def read_roster(api: Api, selector: str = "") -> Roster:
    """Reads the past of each node that matches the label selector, or of all nodes if it is empty."""
    selected = selected_nodes(api, selector) if selector else None
    with ThreadPoolExecutor(1) as pool:  # the API server prepares one list while the other is being read
        listing = pool.submit(_present_nodes, api)
        histories = dict(read_histories(api, FROM_CACHE, without=_UNUSED_KEYS))
        present = listing.result()
    matches = departed_matcher(selector)
    nodes, undecided = [], []
    for name in sorted(histories.keys() | present.keys()):
        history = histories.get(name) or History()
        is_selected: bool | None = selected is None or name in selected
        if not is_selected and name not in present:
            is_selected = matches(history.label_sums)  # None if the stored labels cannot tell
        if is_selected:
            nodes.append(past_of(name, history, present.get(name)))
        elif is_selected is None:
            undecided.append(past_of(name, history, None))
    if selector and not nodes:
        raise InputError(f"no GPU node matches the selector {selector[:200]!r}")
    return Roster(nodes, tuple(undecided), len(histories.keys() - present.keys()))


def selected_nodes(api: Api, selector: str) -> set[str]:
    """Returns the names of the present Nodes that match the label selector."""
    query = {"labelSelector": selector}
    try:
        listed = api.request("GET", NODES, query=query, accept=_ONLY_METADATA, timeout=_LIST_TIMEOUT)
    except ApiError as error:
        if error.status == _BAD_REQUEST:
            raise InputError(f"cannot read the selector {selector[:200]!r}: {error}") from error
        raise
    return {node["metadata"]["name"] for node in listed["items"] or ()}


def _present_nodes(api: Api) -> dict[str, Tenure]:
    """Returns, by name, the tenure of each node that has a GpuNode now."""
    return {gpunode["metadata"]["name"]: _tenure_of(gpunode) for gpunode in api.items(GPUNODES, FROM_CACHE)}


def _tenure_of(gpunode: Json) -> Tenure:
    """Returns the tenure that began when the GpuNode was created. Its `until` is in the far future."""
    inventory = Inventory()
    with suppress(ValidationError):
        report = Report.model_validate({"gpus": gpunode.get("status", {}).get("gpus", ())})
        inventory = read_inventory(report.gpus)
    created = epoch(gpunode["metadata"].get("creationTimestamp"))
    return Tenure(since=created, until=LATEST_TIME, gpus=inventory.gpus, model=inventory.model)


def past_of(name: str, history: History, present: Tenure | None) -> NodePast:
    """Prepares one node's history for a report. `present` is None if the node has no GpuNode now."""
    recorded = [*history.tenures, present] if present else history.tenures
    # While a node's agent cannot read its GPUs, the node counts with the GPUs that it had before.
    gpus = (present and present.gpus) or sum(stay.until is None for stay in history.stays)
    model = (present and present.model) or history.model
    episodes = tuple(
        episode.replace(gpus=episode.gpus or gpus, model=episode.model or model)
        for episode in history.episodes
    )
    tenures = [
        *(tenure.replace(gpus=tenure.gpus or gpus, model=tenure.model or model) for tenure in recorded),
        *_unrecorded_tenure(history, min((tenure.since for tenure in recorded), default=math.inf), gpus),
        *map(_tenure_during, episodes),
    ]
    return NodePast(
        name=name,
        tenures=_without_overlaps(tenures),
        episodes=episodes,
        serials=_serials_of_faulty_gpus(history),
        has_left=present is None,
        end_is_unknown=not recorded,
        dropped_until=_dropped_until(history),
    )


def _tenure_during(episode: Episode) -> Tenure:
    """Returns the time of an incident as a tenure, because the node was surely in the fleet then."""
    until = episode.closed or LATEST_TIME
    return Tenure(since=episode.opened, until=until, gpus=episode.gpus, model=episode.model)


def _serials_of_faulty_gpus(history: History) -> dict[str, str]:
    faulty = {gpu for episode in history.episodes for fault in episode.faults for gpu in fault.gpus}
    return {stay.uuid: stay.name for stay in history.stays if stay.uuid in faulty}


def _unrecorded_tenure(history: History, first_recorded: float, gpus: int) -> Iterator[Tenure]:
    """Yields a tenure for an earlier GpuNode of this name whose deletion was not recorded, if there was one.

    The tenure spans the times in the history that come before `first_recorded`, which is the start of the
    first known tenure.
    """
    times = [
        *(stay.since for stay in history.stays),
        *(time for episode in history.episodes for time in (episode.opened, episode.closed)),
        history.through,
    ]
    if earlier := [time for time in times if time and time < first_recorded]:
        yield Tenure(since=min(earlier), until=max(earlier), gpus=gpus, model=history.model)


def _without_overlaps(tenures: list[Tenure]) -> tuple[Tenure, ...]:
    """Sorts the tenures, and trims each so that it begins only when the earlier ones have ended."""
    kept, covered = [], 0.0
    for tenure in sorted(tenures, key=lambda tenure: tenure.since):
        if tenure.until > max(covered, tenure.since):
            kept.append(tenure.replace(since=max(covered, tenure.since)))
            covered = tenure.until
    return tuple(kept)


def _dropped_until(history: History) -> float:
    """Returns the time before which incidents may have been dropped from a full history, or 0.

    An older release did not record what it dropped, but it always kept the last two incidents. Its incidents
    are recognised by having no `phases`.
    """
    episodes = history.episodes
    if history.dropped_until is None and len(episodes) >= MAX_EPISODES and not episodes[0].phases:
        return episodes[-2].opened
    return history.dropped_until or 0
