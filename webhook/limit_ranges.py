"""Reads what a namespace's LimitRanges demand of each container, so that no check gets a pod refused.

A LimitRange can cap the devices of one container, while a check in the pod asks for those of all containers.
It also refuses a container that does not state a bounded resource, or else gives that container a default.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from gpugate.api.record import Json
from gpugate.util.quantity import parse_quantity

_INFINITY = Decimal("Infinity")
_MIN_AMOUNT = Decimal("0.001")  # the minimum under `maxLimitRequestRatio`, which refuses an amount of zero


@dataclass(frozen=True)
class Bounds:
    """The largest and the smallest amount of each resource that one container may ask for."""

    # Only for devices and huge pages. It is infinity if a LimitRange names the resource but sets no maximum.
    most: Mapping[str, Decimal] = field(default_factory=dict)
    least: Mapping[str, Decimal] = field(default_factory=dict)  # for any resource


def container_limits(limit_range: Json) -> list[Json]:
    return [limit for limit in limit_range["spec"].get("limits") or () if limit.get("type") == "Container"]


def is_device(name: str) -> bool:
    return "/" in name or name.startswith("hugepages-")


def bounds_of(limits: Iterable[Json]) -> Bounds:
    """Combines the limits of a namespace's LimitRanges. Where they differ, the strictest counts."""
    most: dict[str, Decimal] = {}
    least: dict[str, Decimal] = {}
    for name, bound, amount in _stated(limits):
        if is_device(name):
            cap = amount if bound == "max" else _INFINITY
            most[name] = min(cap, most.get(name, cap))
        if bound in ("min", "maxLimitRequestRatio"):
            needed = amount if bound == "min" else _MIN_AMOUNT
            least[name] = max(needed, least.get(name, needed))
    return Bounds(most, least)


def _stated(limits: Iterable[Json]) -> Iterator[tuple[str, str, Decimal]]:
    """Yields the resource, the kind of bound and the amount of each entry."""
    for limit in limits:
        for bound in ("max", "min", "maxLimitRequestRatio", "default", "defaultRequest"):
            for name, amount in (limit.get(bound) or {}).items():
                yield name, bound, parse_quantity(amount)
