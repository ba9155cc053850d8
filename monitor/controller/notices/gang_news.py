"""Pure functions for what the members of a gang, the pods of one distributed job, hear about each other.

A "plan" is a coming eviction or maintenance.
"""

from collections.abc import Iterator, Sequence
from enum import Enum

from gpugate.api.notice import SLOWING, Elsewhere, Notice, seconds_of
from gpugate.util.text import printable
from monitor.controller.cache.snapshot import Pod
from monitor.controller.notices.content import SOON, describe

VIA = "gang"
# A member that was created after a plan was announced hears of the plan this many seconds before it is due.
LAST_CALL = 300.0


class Topic(Enum):
    """A kind of news. For each topic, a gang hears of only one member, however many are affected.

    Each value is the name of a field of `Notice` and `Elsewhere`.
    """

    FAULT = "fault"
    EVICTION = "evict_after"
    MAINTENANCE = "maintenance"

    def urgency(self, news: Notice | Elsewhere) -> float | None:
        """Returns a number that is higher for more pressing news, or None if there is no news."""
        if not (value := getattr(news, self.value)):
            return None
        return float(bool(news.fatal_fault)) if self is Topic.FAULT else -seconds_of(value)

    def time_of(self, news: Elsewhere) -> float:
        """Returns when the fault began, or when the plan is due."""
        return seconds_of(news.since if self is Topic.FAULT else getattr(news, self.value))

    def outranks(self, news: Notice | Elsewhere, other: Notice | Elsewhere) -> bool:
        """Says whether `news` is enough more pressing than `other` to be worth a write."""
        urgency, known = self.urgency(news), self.urgency(other)
        margin = 0 if self is Topic.FAULT else SOON
        return urgency is not None and (known is None or urgency > known + margin)


def news_of(pod: Pod, notice: Notice) -> Iterator[tuple[Topic, Elsewhere]]:
    """Yields what the rest of the gang should hear of a member's own notice."""
    if not (notice.fault or notice.evict_after or notice.maintenance):
        return
    member = Elsewhere(via=VIA, node=pod.node, pod=pod.name)
    if notice.fault:
        cause = printable(notice.cause or "", 100) or None  # the pod's owner may have forged the notice
        message = _fault_message(pod, cause)
        yield Topic.FAULT, member.replace(fault=message, cause=cause, since=notice.since)
    if notice.evict_after:
        yield Topic.EVICTION, member.replace(evict_after=notice.evict_after)
    if notice.maintenance:
        yield Topic.MAINTENANCE, member.replace(maintenance=notice.maintenance)


def _fault_message(pod: Pod, cause: str | None) -> str:
    effect = "is slowed down by" if cause in SLOWING else "was hit by"
    return (
        f"{describe(pod)}, another member of this gang, {effect} a hardware fault on node {pod.node} "
        f"({cause or 'its cause is not known'}). That fault is not in this pod's own devices. "
        "Save the work of all ranks."
    )


def most_pressing(topic: Topic, candidates: Sequence[Elsewhere]) -> Elsewhere | None:
    """Returns the most urgent of these entries.

    Among equal faults it takes the newest, which is likely to last longest and so saves writes.
    """
    return max(
        candidates,
        key=lambda entry: (topic.urgency(entry), seconds_of(entry.since), entry.pod),
        default=None,
    )


def newest_faults(faults: Sequence[Elsewhere]) -> tuple[Elsewhere, ...]:
    """Returns the newest fatal fault and the newest non-fatal fault. No member needs to hear of a third."""
    kinds = ([fault for fault in faults if bool(fault.fatal_fault) is fatal] for fatal in (True, False))
    return tuple(filter(None, (most_pressing(Topic.FAULT, kind) for kind in kinds)))


def last_call(topic: Topic, plan: Elsewhere) -> float:
    return topic.time_of(plan) - LAST_CALL
