"""What the chart's templates check beyond its schema: names, and the bounds of durations."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, get_args, get_origin

from pydantic import PlainSerializer
from pydantic.fields import FieldInfo

from cli.chart_rules import chart_rules
from cli.name_rules import NAME_RULES
from gpugate.api import names
from gpugate.api.checks import CHECKS
from gpugate.api.record import Json
from gpugate.config.base import Section
from gpugate.config.root import Settings


def files() -> dict[str, str]:
    rules = {
        "checks": CHECKS,
        "conditions": list(names.Condition),
        "names": list(map(asdict, (*NAME_RULES, *chart_rules()))),
        "durations": list(_durations(Settings, ())),
    }
    return {"charts/gpugate/files/validation.json": json.dumps(rules, indent=1) + "\n"}


def _durations(kind: Any, path: tuple[str, ...]) -> Iterator[Json]:
    if get_origin(kind) in (list, dict):
        yield from _durations(get_args(kind)[-1], (*path, "*"))
    elif isinstance(kind, type) and issubclass(kind, Section):
        for name, field in kind.model_fields.items():
            own, parts = (*path, field.alias or name), list(_flattened(field))
            if any(isinstance(part, PlainSerializer) for part in parts):
                for bound in ("gt", "ge", "le"):
                    limits = [getattr(part, bound) for part in parts if hasattr(part, bound)]
                    yield from ({"path": ".".join(own), "bound": bound, "seconds": each} for each in limits)
            yield from _durations(field.annotation, own)


def _flattened(kind: Any) -> Iterator[Any]:
    """A type with everything that annotates it, or any branch of it."""
    yield kind
    for part in [kind.annotation, *kind.metadata] if isinstance(kind, FieldInfo) else get_args(kind):
        yield from _flattened(part)
