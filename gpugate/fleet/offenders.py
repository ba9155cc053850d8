"""Decides whether a node or a GPU has had so many hardware incidents that it is a repeat offender."""

from collections.abc import Iterable

from gpugate.api.history import Span
from gpugate.config.base import DAY
from gpugate.config.history import HistorySettings


def joined(spans: Iterable[Span]) -> list[Span]:
    """Joins each incident with those that begin within a day of its end, as after a repair that failed.

    The day counts from the end of the first incident of such a series, so that a fault which returns daily is
    not one incident.
    """
    found: list[Span] = []
    joins_until = 0.0
    for span in sorted(spans):
        if found and span.began <= max(joins_until, found[-1].ended):
            found[-1] = found[-1]._replace(ended=max(found[-1].ended, span.ended))
        else:
            found.append(span)
            joins_until = span.ended + DAY
    return found


def offences(spans: Iterable[Span], settings: HistorySettings, now: float) -> list[Span]:
    """Returns the incidents that make the node or GPU a repeat offender now, oldest first.

    The list is empty if it is no repeat offender.
    """
    recent = [span for span in joined(spans) if now < span.began + settings.offender_window]
    # `offender_incidents` is the number of incidents that make an offender. 0 turns the rule off.
    return recent if 0 < settings.offender_incidents <= len(recent) else []
