"""Finds the drains and faults of deleted Nodes that still count towards a budget or the circuit breaker.

A controller that starts rebuilds these counts from the histories. An episode is what a node's history keeps
of one incident.
"""

from gpugate.api.findings import Remedy
from gpugate.api.history import Episode, PastFault
from gpugate.config.root import Settings
from monitor.controller.cache.snapshot import Departure, Onset

_HOUR = 3600.0


def is_recent(episode: Episode, settings: Settings, now: float) -> bool:
    """Says whether a drain or a failure of the episode may count towards a budget or the circuit breaker."""
    start = now - max(_HOUR, settings.quarantine.correlation.share_window)
    times = [episode.drained_at or 0, *(fault.at for fault in _permanent_faults(episode))]
    return max(times) > start


def departure_of(node: str, episode: Episode, created: float | None) -> Departure | None:
    """Returns the episode's drain and faults that the node's present GpuNode does not know of, if any.

    `created` is when that GpuNode was created, or None if the node has none.
    """
    drained_at, onsets = episode.drained_at, _onsets(episode)
    if created is not None:
        if episode.opened >= created:
            return None
        if episode.reopened == created:
            # This GpuNode has found the faults again, and knows of any drain that it began itself.
            onsets = ()
            if drained_at is None or drained_at >= created:
                return None
    return Departure(f"{node}/{episode.opened:.3f}", episode.pool, drained_at, onsets)


def _permanent_faults(episode: Episode) -> list[PastFault]:
    """Returns the permanent faults. A fault with no remedy, as an older release stored it, is left out."""
    return [fault for fault in episode.faults if fault.remedy not in (None, Remedy.WAIT)]


def _onsets(episode: Episode) -> tuple[Onset, ...]:
    """Returns one onset for each condition and code, so that a fault on several GPUs counts only once."""
    onsets = {}
    for fault in _permanent_faults(episode):
        signature = f"{fault.condition}/{fault.code}"
        onsets[signature] = Onset(
            signature, fault.at, episode.pool, episode.model, episode.driver, fault.resume_order
        )
    return tuple(onsets.values())
