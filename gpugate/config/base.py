"""The building blocks of the settings: durations, groups of settings, and the function `setting`."""

import math
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from gpugate.api.record import Json

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_TERM = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)"


def parse_duration(value: object) -> object:
    """Turns `1h30m` into seconds, and leaves numbers as they are."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    if not re.fullmatch(f"(?:{_TERM})+", value):
        raise ValueError(f"{value[:40]!r} is not a duration: write seconds, or for example 90s, 5m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, value))


def format_duration(seconds: float) -> str:
    """Writes seconds in the largest of h, m, s and ms that gives a whole number."""
    for unit in ("h", "m", "s"):
        if seconds and seconds % _UNITS[unit] == 0:
            return f"{int(seconds // _UNITS[unit])}{unit}"
    return f"{round(seconds * 1000)}ms" if seconds else "0s"


def _not_negative(seconds: float) -> float:
    """Refuses a negative or endless duration. `Field(ge=0)` would override a setting's higher minimum."""
    if not 0 <= seconds < math.inf:
        raise ValueError("a duration must be finite and not negative")
    return seconds


Duration = Annotated[
    float,
    AfterValidator(_not_negative),
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema(
        {"type": ["string", "number"], "minimum": 0, "pattern": rf"^(({_TERM})+|[0-9]+(\.[0-9]+)?)$"}
    ),
]


class Section(BaseModel):
    """A group of settings, each declared with `setting`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
    )


def setting(default: Any, description: str, **limits: Any) -> Any:
    """Declares a setting. A `Section` class as the default makes it a group of further settings.

    The description becomes the comment in values.yaml, and the text in the schema and in the manual.
    """
    if isinstance(default, type):
        return Field(default_factory=default, description=description, **limits)
    return Field(default, description=description, **limits)


class Workload(Section):
    """The settings that say where the pods of one of gpugate's services run."""

    priority_class_name: str = setting("system-cluster-critical", "The PriorityClass of the pods.")
    node_selector: dict[str, str] = setting({}, "The node selector of the pods.")
    tolerations: list[Json] = setting([], "The tolerations of the pods.")
    pod_annotations: dict[str, str] = setting({}, "Extra annotations for the pods.")
