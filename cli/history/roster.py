"""The nodes that a report is about: those in the fleet now, and those that have left it."""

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

# The API server answers from its own cache. Decoding the same objects from etcd takes it three times as long.
FROM_CACHE = {"resourceVersion": "0"}
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_NOT_REPORTED = ("entries", "runs", "gpuFaults")
_BAD_REQUEST = 400
_LIST_TIMEOUT = 60.0


@dataclass(frozen=True, slots=True)
class NodePast:
    """What a report needs to know of one node's name."""

    name: str
    tenures: tuple[Tenure, ...]  # oldest first; they do not overlap, and they include each incident
    episodes: tuple[Episode, ...]  # each has its number of GPUs and their model, if those are known at all
    serials: Mapping[str, str]  # by UUID, of the GPUs that had a fault
    has_left: bool
    end_is_unknown: bool  # it left unseen, so it counts until the last that is known of it
    dropped_until: float  # incidents before this time may be missing

    def tenures_in(self, period: Period) -> list[Tenure]:
        return [tenure for tenure in self.tenures if period.hours_of(tenure.since, tenure.until)]


class Roster(NamedTuple):
    nodes: list[NodePast]
    unjudged: tuple[NodePast, ...] = ()  # they have left, and the selector cannot be applied to them
    departed: int = 0  # how many histories of nodes that have left are stored, whatever the selector


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The garbage collector would take over half of the time, and there are no cycles for it to find."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_collector_paused()
def read_roster(api: Api, selector: str = "") -> Roster:
    selected = selected_nodes(api, selector) if selector else None
    with ThreadPoolExecutor(1) as pool:  # the API server prepares one list while the other is being read
        listing = pool.submit(_present_nodes, api)
        histories = dict(read_histories(api, FROM_CACHE, without=_NOT_REPORTED))
        present = listing.result()
    matches = departed_matcher(selector)
    nodes, unjudged = [], []
    for name in sorted(histories.keys() | present.keys()):
        history = histories.get(name) or History()
        verdict: bool | None = selected is None or name in selected
        if not verdict and name not in present:
            verdict = matches(history.label_sums)
        if verdict:
            nodes.append(past_of(name, history, present.get(name)))
        elif verdict is None:
            unjudged.append(past_of(name, history, None))
    if selector and not nodes:
        raise InputError(f"no GPU node matches the selector {selector[:200]!r}")
    return Roster(nodes, tuple(unjudged), len(histories.keys() - present.keys()))


def selected_nodes(api: Api, selector: str) -> set[str]:
    query = {"labelSelector": selector}
    try:
        listed = api.request("GET", NODES, query=query, accept=_ONLY_METADATA, timeout=_LIST_TIMEOUT)
    except ApiError as error:
        if error.status == _BAD_REQUEST:
            raise InputError(f"cannot read the selector {selector[:200]!r}: {error}") from error
        raise
    return {node["metadata"]["name"] for node in listed["items"] or ()}


def _present_nodes(api: Api) -> dict[str, Tenure]:
    return {gpunode["metadata"]["name"]: _tenure_of(gpunode) for gpunode in api.items(GPUNODES, FROM_CACHE)}


def _tenure_of(gpunode: Json) -> Tenure:
    inventory = Inventory()
    with suppress(ValidationError):
        report = Report.model_validate({"gpus": gpunode.get("status", {}).get("gpus", ())})
        inventory = read_inventory(report.gpus)
    created = epoch(gpunode["metadata"].get("creationTimestamp"))
    return Tenure(since=created, until=LATEST_TIME, gpus=inventory.gpus, model=inventory.model)


def past_of(name: str, history: History, present: Tenure | None) -> NodePast:
    """`present` is the tenure of the node's GpuNode, if it has one now."""
    recorded = [*history.tenures, *filter(None, [present])]
    # While a node's agent cannot see its GPUs, they are the ones that it had.
    gpus = (present and present.gpus) or sum(stay.until is None for stay in history.stays)
    model = (present and present.model) or history.model
    episodes = tuple(
        episode.replace(gpus=episode.gpus or gpus, model=episode.model or model)
        for episode in history.episodes
    )
    tenures = [
        *(tenure.replace(gpus=tenure.gpus or gpus, model=tenure.model or model) for tenure in recorded),
        *_unrecorded_tenure(history, min((tenure.since for tenure in recorded), default=math.inf), gpus),
        *(
            Tenure(since=e.opened, until=e.closed or LATEST_TIME, gpus=e.gpus, model=e.model)
            for e in episodes
        ),
    ]
    faulty = {gpu for episode in episodes for fault in episode.faults for gpu in fault.gpus}
    return NodePast(
        name=name,
        tenures=_without_overlaps(tenures),
        episodes=episodes,
        serials={stay.uuid: stay.name for stay in history.stays if stay.uuid in faulty},
        has_left=present is None,
        end_is_unknown=not recorded,
        dropped_until=_dropped_until(history),
    )


def _unrecorded_tenure(history: History, first_recorded: float, gpus: int) -> Iterator[Tenure]:
    """Yields the time of an earlier GpuNode whose deletion nobody noted, as far as its history shows it."""
    times = [
        *(stay.since for stay in history.stays),
        *(time for episode in history.episodes for time in (episode.opened, episode.closed)),
        history.through,
    ]
    if earlier := [time for time in times if time and time < first_recorded]:
        yield Tenure(since=min(earlier), until=max(earlier), gpus=gpus, model=history.model)


def _without_overlaps(tenures: list[Tenure]) -> tuple[Tenure, ...]:
    kept, covered = [], 0.0
    for tenure in sorted(tenures, key=lambda tenure: tenure.since):
        if tenure.until > max(covered, tenure.since):
            kept.append(tenure.replace(since=max(covered, tenure.since)))
            covered = tenure.until
    return tuple(kept)


def _dropped_until(history: History) -> float:
    """An older release did not note what it dropped, and always kept the last two incidents."""
    episodes = history.episodes
    if history.dropped_until is None and len(episodes) >= MAX_EPISODES and not episodes[0].phases:
        return episodes[-2].opened
    return history.dropped_until or 0
