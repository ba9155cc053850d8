"""What gpugate has told a pod: the annotation `gpugate.io/notice`, and the reasons of the Events."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, ValidationError

from gpugate.api import names
from gpugate.api.record import Json, Record

FAULT_EVENT, APPLICATION_EVENT, DRAIN_EVENT = "HardwareFault", "ApplicationError", "DrainPlanned"
MAINTENANCE_EVENT = "MaintenancePlanned"
PLANNED_EVICTION_EVENT = "EvictedAsPlanned"
# These slow a program down, and seldom end it.
SLOWING = (names.Condition.THERMAL, names.Condition.POWER)
_LONGEST = 2000


class Notice(Record):
    """Users' programs read it, so keys may only be added. A pod's owner can write one too."""

    v: Literal[1] = 1
    fault: str | None = None  # while it touches the pod's devices, or for good once the pod has ended
    cause: str | None = None  # this and the next stay when the fault has cleared
    since: AwareDatetime | None = None
    evict_after: AwareDatetime | None = None
    maintenance: AwareDatetime | None = None  # when the node's window begins, once that is near
    xids: Annotated[tuple[int, ...], Field(min_length=1)] | None = None  # that its program has caused

    @property
    def fatal_fault(self) -> str | None:
        """The fault, unless it only slows the program down. Only such a fault excuses a crash."""
        return None if self.cause in SLOWING else self.fault

    def encode(self) -> str:
        return self.model_dump_json(exclude_none=True)


def notice_of(pod: Json) -> Notice | None:
    with suppress(ValidationError, KeyError):
        return Notice.model_validate_json(
            (pod["metadata"].get("annotations") or {})[names.NOTICE_ANNOTATION][:_LONGEST]
        )
    return None


def fault_condition(pod: Json) -> Json | None:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == names.HARDWARE_FAULT), None)


def seconds_of(time: datetime | None) -> float:
    return time.timestamp() if time else 0
