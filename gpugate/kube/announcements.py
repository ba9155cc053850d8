"""Reads planned maintenance that a cloud or another tool has announced on a Node, for the controller."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from gpugate.api.record import Json
from gpugate.config.maintenance import SIGNALS, MaintenanceSettings, Signal
from gpugate.util.text import printable

_EPOCH_SECONDS = re.compile(r"[0-9]{10}")
_RFC_3339 = re.compile(r"2\d{3}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)")
_RFC_1123 = re.compile(r"\d{1,2} [A-Z][a-z]{2} 2\d{3} \d\d:\d\d:\d\d GMT")


class Announcement(NamedTuple):
    source: str  # the key of the label, annotation, taint or condition
    when: str  # the `when` of the `Signal` that matched, such as `underWay`
    value: str
    at: float | None  # the time in the value, in epoch seconds; None if the value has no time


def read_time(text: str) -> float | None:
    """Finds epoch seconds, or a date with its zone, in a text. Returns None rather than guess."""
    with suppress(ValueError):
        if _EPOCH_SECONDS.fullmatch(text.strip()):
            return float(text)
        if found := _RFC_3339.search(text.upper()):
            return datetime.fromisoformat(found[0]).timestamp()
        if found := _RFC_1123.search(text):
            return parsedate_to_datetime(found[0]).timestamp()
    return None


def announcements(node: Json, settings: MaintenanceSettings) -> Iterator[Announcement]:
    """Yields the announcements on a Node.

    Work that is under way counts even if `maintenance.enabled` is off, since it only makes gpugate keep away.
    """
    for signal in (*SIGNALS, *settings.signals):
        value = _value(node, signal) if settings.enabled or signal.when == "underWay" else None
        if value is not None and any(word.lower() in value.lower() for word in signal.contains or [""]):
            yield Announcement(signal.key, signal.when, printable(value, 200), read_time(value[:1000]))


def _value(node: Json, signal: Signal) -> str | None:
    """Returns the text of the Node's mark for this signal, or None if it has no such mark."""
    if signal.kind == "taint":
        taints = node.get("spec", {}).get("taints", ())
        return next((taint.get("value", "") for taint in taints if taint["key"] == signal.key), None)
    if signal.kind == "condition":
        for condition in node.get("status", {}).get("conditions", ()):
            if condition["type"] == signal.key and condition["status"] == "True":
                return f"{condition.get('reason', '')} {condition.get('message', '')}"
        return None
    value: str | None = node["metadata"].get(f"{signal.kind}s", {}).get(signal.key)
    return value
