"""What gpugate has told a pod: the annotation `gpugate.io/notice`, and the reasons of the Events."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, ValidationError, model_validator

from gpugate.api import names
from gpugate.api.record import Json, Record

FAULT_EVENT, APPLICATION_EVENT, DRAIN_EVENT = "HardwareFault", "ApplicationError", "DrainPlanned"
MAINTENANCE_EVENT = "MaintenancePlanned"
PLANNED_EVICTION_EVENT = "EvictedAsPlanned"
# The faults that slow a program down, and seldom end it.
SLOWING = (names.Condition.THERMAL, names.Condition.POWER)
_MAX_LENGTH = 8000
_FAULT_KEYS, _TIME_KEYS = ("fault", "cause", "since"), ("evictAfter", "maintenance")


class _Disruption(Record):
    """A fault, a coming eviction, or coming maintenance."""

    fault: str | None = None  # the fault's message
    cause: str | None = None  # the type of the NodeCondition that reports the fault
    since: AwareDatetime | None = None  # when the fault began
    evict_after: AwareDatetime | None = None  # the earliest time at which a drain may evict the pod
    # When the node's maintenance window begins; set once the window is near.
    maintenance: AwareDatetime | None = None

    @property
    def fatal_fault(self) -> str | None:
        """The fault, or None if it only slows the program down. Only a fatal fault excuses a crash."""
        return None if self.cause in SLOWING else self.fault


class Elsewhere(_Disruption):
    """A disruption that affects the pod's work, although it is not on the pod's own devices."""

    via: str  # what connects the pod to the disruption, such as "gang"
    node: str
    pod: str | None = None  # the affected pod; only ever a pod of the same namespace


class Notice(_Disruption):
    """The annotation's content. Users' programs read it, so keys may only be added. Tenants can forge it.

    The fields `fault`, `cause`, `since`, `evict_after` and `maintenance` are only about the pod's own devices
    and node. `fault` is set while the fault affects them, and stays set once the pod has ended. `cause` and
    `since` stay when the fault has cleared.

    The annotation has another layout while `elsewhere` has entries, so that a program needs to look in only
    one place. Its top-level keys then hold the most urgent news from anywhere, and `own` holds these fields.
    """

    v: Literal[1] = 1
    # The Xids (errors of NVIDIA's driver) that the pod's own program caused.
    xids: Annotated[tuple[int, ...], Field(min_length=1)] | None = None
    elsewhere: Annotated[tuple[Elsewhere, ...], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _restore_own_fields(cls, stored: Any) -> Any:
        """Undoes the second layout: moves the fields under `own` back to the top level."""
        if not (isinstance(stored, dict) and isinstance(own := stored.get("own"), dict)):
            return stored
        return stored | {key: own.get(key) for key in (*_FAULT_KEYS, *_TIME_KEYS)}

    @property
    def fault_elsewhere(self) -> Elsewhere | None:
        """The worst fault that touches the pod from other devices than its own."""
        faults = (entry for entry in self.elsewhere or () if entry.fault)
        return max(faults, key=lambda entry: bool(entry.fatal_fault), default=None)

    @property
    def is_disrupted_elsewhere(self) -> bool:
        """Says whether a fatal fault or an eviction elsewhere excuses the pod's failure."""
        return any(entry.fatal_fault or entry.evict_after for entry in self.elsewhere or ())

    def encode(self) -> str:
        stored = {"v": self.v} | self.to_json()
        if self.elsewhere:
            stored["own"] = {key: stored[key] for key in (*_FAULT_KEYS, *_TIME_KEYS) if key in stored}
            stored |= self._most_pressing().to_json()
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":"))

    def _most_pressing(self) -> _Disruption:
        """Returns the worst fault and the earliest times. Of equal faults, it takes the pod's own."""
        known = (self, *(self.elsewhere or ()))
        worst = max(known, key=lambda entry: (bool(entry.fatal_fault), bool(entry.fault)))
        return _Disruption(
            fault=worst.fault,
            cause=worst.cause,
            since=worst.since,
            evict_after=min((entry.evict_after for entry in known if entry.evict_after), default=None),
            maintenance=min((entry.maintenance for entry in known if entry.maintenance), default=None),
        )


def notice_of(pod: Json) -> Notice | None:
    """Returns a pod's notice, or None if it has none or the notice cannot be read."""
    with suppress(ValidationError, KeyError):
        return Notice.model_validate_json(
            (pod["metadata"].get("annotations") or {})[names.NOTICE_ANNOTATION][:_MAX_LENGTH]
        )
    return None


def fault_condition(pod: Json) -> Json | None:
    """Returns the pod's condition `gpugate.io/HardwareFault`, if it has one."""
    conditions = pod.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == names.HARDWARE_FAULT), None)


def seconds_of(time: datetime | None) -> float:
    """Returns a time in epoch seconds, or 0 for None."""
    return time.timestamp() if time else 0
