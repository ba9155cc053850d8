"""What the controller records on a pod for `gpugate why`, because the pod's owner cannot read nodes."""

from contextlib import suppress
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from gpugate.api import names
from gpugate.api.notice import Notice
from gpugate.api.record import Json, Record

EXIT_REVIEW_ANNOTATION = f"{names.GROUP}/exit-review"
NO_FAULT_EVENT, UNEXPLAINED_EVENT = "NoFaultSeen", "ExitUnexplained"
AFTER_NOTICE_EVENT = "ExitAfterNotice"
FACTS_ANNOTATION = f"{names.GROUP}/facts"  # on an Event about a pod
# "true" on a Pending pod while a held node has enough GPUs for the pod. Afterwards the value is empty.
WAITS_ANNOTATION = f"{names.GROUP}/waits-for-held-nodes"

# A fault can be noticed this many seconds after the exits that it has caused.
FAULT_LAG = 45.0
# Seconds. When one rank of a job dies, the others hang until their time-out, usually 10 or 30 minutes.
LONGEST_HANG = 3600.0
# Seconds. An older exit is not reviewed, since the agent no longer lists the Xids of that time.
REVIEWED_WITHIN = 600.0

_MAX_LENGTH = 2000  # characters of an annotation that are read


class ExitReview(Record):
    """Whether a pod's GPUs were watched and healthy when its program exited with an error."""

    v: Literal[1] = 1
    exited_at: AwareDatetime
    healthy: bool
    message: str
    # When the newest pod of this pod's gang had started. It shows that a member was replaced, even after that
    # member's Events have expired.
    last_start: AwareDatetime | None = None
    after_notice: str | None = None  # the disruption that the pod had been told of; see `coming_disruption`

    def encode(self) -> str:
        return self.model_dump_json(exclude_none=True)


class EventFacts(Record):
    """What `gpugate why` reads from an Event about a pod. The Event's message is only for people."""

    pod: str = ""
    node: str = ""
    rank: int | None = None
    needs_gang: bool = False
    # These are set for an exit.
    exited_at: AwareDatetime | None = None
    out_of_memory: bool = False
    # These are set for a fault.
    condition: str | None = None
    code: str | None = None
    needs_restart: bool = False  # a program that was using the GPU cannot use it again
    elsewhere: bool = False  # the fault is on another node

    def annotations(self) -> dict[str, str]:
        return {FACTS_ANNOTATION: self.model_dump_json(exclude_defaults=True)}


def facts_of(event: Json) -> EventFacts | None:
    """Returns an Event's facts, or None if they are missing or unreadable. Any tenant can write them."""
    with suppress(ValidationError, KeyError):
        annotations = event["metadata"].get("annotations") or {}
        return EventFacts.model_validate_json(annotations[FACTS_ANNOTATION][:_MAX_LENGTH])
    return None


def coming_disruption(notice: Notice | None) -> str | None:
    """Returns "maintenance" or "a drain" if a notice announces one, on the pod's node or in its gang."""
    news = (notice, *(notice.elsewhere or ())) if notice else ()
    if any(entry.maintenance for entry in news):
        return "maintenance"
    return "a drain" if any(entry.evict_after for entry in news) else None


def left_after(disruption: str) -> str:
    """Returns the sentence that explains an exit which followed a notice."""
    return (
        f"It left after a notice of {disruption}. The program may have saved its work and exited on purpose."
    )


def exit_review_of(pod: Json) -> ExitReview | None:
    """Returns a pod's exit review, or None if it is missing or unreadable. The pod's owner can write one."""
    with suppress(ValidationError, KeyError):
        annotations = pod["metadata"].get("annotations") or {}
        return ExitReview.model_validate_json(annotations[EXIT_REVIEW_ANNOTATION][:_MAX_LENGTH])
    return None


def waits_for_held_nodes(pod: Json) -> bool:
    return (pod["metadata"].get("annotations") or {}).get(WAITS_ANNOTATION) == "true"
