"""Finds an NVLink that keeps recovering from errors while its peers do not. Such a link tends to die."""

from collections.abc import Sequence

from gpugate.api.nvlink import UnstableLink
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.watches.rates import Rates

# A link is unstable after at least `_MIN_BURSTS` bursts of recoveries within `_WINDOW` seconds. In the one
# known case, the count rose by 3 in 21 minutes, and no other link of 320 GPUs had a recovery.
_WINDOW, _MIN_BURSTS = 3600.0, 3
_BURST_TIME = 60.0  # recoveries within this many seconds count as one burst
# How many of the worst links are left out of the peers. A bridge between two GPUs of one node shows as a link
# at each end.
_MAX_UNSTABLE = 2

_LinkId = tuple[str, int]  # the GPU's UUID and the link's index


class LinkRecoveries:
    """Counts each link's bursts of recoveries for the NVLink watch. The caller supplies the time."""

    def __init__(self) -> None:
        self._counts, self._bursts = Rates(0), Rates(_WINDOW)
        self._burst_began: dict[_LinkId, float] = {}
        self._found: UnstableLink | None = None

    def update(self, gpus: Sequence[Gpu], now: float, *, training: bool) -> UnstableLink | None:
        """Takes a reading, and returns the unstable link, if any.

        `training` says that the links may still be coming up. Recoveries are normal then, and do not count.
        """
        counts = {
            (gpu.uuid, link.index): link.recovery_events for gpu in gpus for link in gpu.links if link.up
        }
        for link, count in counts.items():
            has_risen = self._counts.update(link, count, now) > 0
            self._counts.forget(link)  # only the latest rise matters
            if has_risen and not training:
                self._count_burst(link, now)
        worst = self._outlier(list(counts), now)
        # The result stays the same for a whole window, because each change is a write to the API server.
        if self._found is None or now >= self._found.at + _WINDOW:
            self._found = UnstableLink(gpu=worst[0], link=worst[1], at=now) if worst else None
        return self._found

    def _count_burst(self, link: _LinkId, now: float) -> None:
        began = self._burst_began.get(link)
        if began is None or now >= began + _BURST_TIME:
            self._burst_began[link] = now
            self._bursts.add(link, 1, now)

    def _outlier(self, links: list[_LinkId], now: float) -> _LinkId | None:
        """Returns the link with the most bursts, if it has far more than the node's other links."""
        ranked = sorted(((self._bursts.total(link, now), link) for link in links), reverse=True)
        if len(ranked) <= _MAX_UNSTABLE:
            return None
        (bursts, worst), (of_peers, _) = ranked[0], ranked[_MAX_UNSTABLE]
        return worst if bursts >= _MIN_BURSTS + 2 * of_peers else None
