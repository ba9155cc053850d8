"""What LimitRanges demand of a container beyond cpu, memory and storage, which a check copies anyway.

They can cap the devices of one container, and a check asks for those of all of them. They also refuse a
container that is silent about a resource which they bound.
"""

from decimal import Decimal

from gpugate.core.quantity import parse_quantity
from gpugate.core.record import Json

Maxima = list[tuple[str, Decimal]]


def device_maxima(limit_range: Json) -> Maxima:
    """The most of each device and huge page that a LimitRange bounds for one container; maybe infinity."""
    return [
        (name, parse_quantity(amount) if bound == "max" else Decimal("Infinity"))
        for limit in limit_range["spec"].get("limits") or ()
        if limit.get("type") == "Container"
        for bound in ("max", "min", "maxLimitRequestRatio")
        for name, amount in (limit.get(bound) or {}).items()
        if "/" in name or name.startswith("hugepages-")
    ]


def lowest(maxima: Maxima) -> dict[str, Decimal]:
    return dict(sorted(maxima, reverse=True))
