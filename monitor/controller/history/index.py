"""Keeps a short summary of each GpuHistory in memory, for the decisions and the notifications."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpugate.api.causes import Cause
from gpugate.api.history import Entry, Episode, GpuFault, Paged, PastRun, Span, is_newer, open_history
from gpugate.api.record import Json
from gpugate.config.base import DAY
from gpugate.config.root import Settings
from gpugate.kube.client import HISTORIES, Api
from gpugate.kube.informer import Informer
from monitor.controller.cache.snapshot import Departure
from monitor.controller.history.departures import departure_of, is_recent
from monitor.controller.history.gpu_faults import unresolved


class Summary(NamedTuple):
    """What the controller keeps in memory of one GpuHistory. Times are epoch seconds."""

    digest: int  # a checksum of what was last copied from the GpuNode
    updated: float  # the time of the newest item
    spans: tuple[Span, ...]  # the recent hardware incidents
    backlog: tuple[tuple[str, int], ...]  # each receiver that is behind, with its number of unsent entries
    open: bool  # an incident has not ended
    troubled: bool  # the history has a hardware incident, of any age
    oldest: float  # the time of the oldest entry, test run or tenure; infinite if there is none
    gpu_faults: tuple[GpuFault, ...] = ()
    recent: tuple[Episode, ...] = ()  # the incidents that may still count for a budget or the circuit breaker
    paged: tuple[tuple[str, Paged], ...] = ()  # each Slack receiver, with what it has been told
    workloads: tuple[str, ...] = ()  # the workloads that had a faulty part in the open incident

    @property
    def gpus(self) -> set[str]:
        """The UUIDs of the GPUs for which this history has a recent incident or a permanent failure."""
        return {gpu for span in self.spans for gpu in span.gpus} | {fault.uuid for fault in self.gpu_faults}


class HistoryIndex:
    def __init__(self, api: Api, settings: Settings, changed: Callable[[str], None]) -> None:
        self._api, self._settings = api, settings
        self._nodes: dict[str, frozenset[str]] = {}  # by a GPU's UUID, the nodes whose `Summary.gpus` has it
        self._changed = changed
        self.informer = Informer(api, HISTORIES, transform=self._summarise, on_change=self._on_change)

    def _summarise(self, obj: Json) -> Summary:
        """Returns what the controller keeps in memory of a GpuHistory."""
        if is_newer(obj):
            raise ValueError("a later release wrote it")
        history = open_history(obj)[0]
        start = self._api.now() - self._settings.history.offender_window - DAY
        dated: list[Entry | PastRun] = [*history.entries, *history.runs]
        spans = history.spans(obj["metadata"]["name"])
        times = [*(item.at for item in dated), *(tenure.until for tenure in history.tenures)]
        open_episodes = [episode for episode in history.episodes if episode.closed is None]
        return Summary(
            history.digest,
            max([*times, *(stay.since for stay in history.stays)], default=0),
            tuple(span for span in spans if span.ended > start),
            tuple((name, history.last - n) for name, n in history.delivered.items() if n < history.last),
            history.ends_in_incident or bool(open_episodes),
            bool(spans),
            min(times, default=math.inf),
            history.gpu_faults,
            tuple(filter(self._is_recent, history.episodes)),
            paged=tuple(history.paged.items()),
            workloads=tuple(name for episode in open_episodes for name in episode.workloads_with_a_fault),
        )

    def _is_recent(self, episode: Episode) -> bool:
        return is_recent(episode, self._settings, self._api.now())

    def _on_change(self, name: str, old: Summary | None, new: Summary | None) -> None:
        """Updates the index of GPUs, and reports the node as changed."""
        before, after = (summary.gpus if summary else set() for summary in (old, new))
        for gpu in before ^ after:
            self._nodes[gpu] = self._nodes.get(gpu, frozenset()) ^ {name}
            if not self._nodes[gpu]:
                del self._nodes[gpu]
        if self.informer.synced.is_set():  # no decision reads the histories before they are all listed
            self._changed(name)

    def departures(self, created_of: Callable[[str], float | None]) -> list[Departure]:
        """Returns the recent drains and failures that no present GpuNode knows of.

        `created_of` gives the creation time of a node's present GpuNode, or None if it has none.
        """
        found = []
        for node, summary in self.informer.snapshot().items():
            for episode in filter(self._is_recent, summary.recent):
                if departure := departure_of(node, episode, created_of(node)):
                    found.append(departure)
        return found

    def has_trouble(self, gpu: str) -> bool:
        return gpu in self._nodes

    def unresolved(self, gpus: tuple[str, ...]) -> Mapping[str, Cause] | None:
        """Returns the uncleared failure of each of these GPUs, or None while that cannot be known."""
        if not (self.informer.synced.is_set() and gpus):
            return None
        summaries = (self.informer.get(name) for gpu in gpus for name in self._nodes.get(gpu, ()))
        return unresolved(gpus, (fault for summary in summaries if summary for fault in summary.gpu_faults))

    def past(self, node: str, gpus: tuple[str, ...]) -> tuple[Span, ...] | None:
        """Returns the recent incidents of a node and of its GPUs, or None while they cannot be known.

        An incident that names GPUs follows those GPUs to other nodes. Any other incident stays with the node.
        """
        if not (self.informer.synced.is_set() and gpus):
            return None
        nodes = {node}.union(*(self._nodes.get(gpu, ()) for gpu in gpus))
        spans = (span for name in nodes if (found := self.informer.get(name)) for span in found.spans)
        return tuple(
            span
            for span in spans
            if (any(gpu in gpus for gpu in span.gpus) if span.gpus else span.node == node)
        )
