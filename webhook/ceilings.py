"""A LimitRange can cap the devices of one container, and a check asks for those of all of them."""

from decimal import Decimal

from gpugate.core.quantity import parse_quantity
from gpugate.core.record import Json

Maxima = list[tuple[str, Decimal]]


def device_maxima(limit_range: Json) -> Maxima:
    """The most of each extended resource that a LimitRange allows one container."""
    return [
        (name, parse_quantity(amount))
        for limit in limit_range["spec"].get("limits") or ()
        if limit.get("type") == "Container"
        for name, amount in (limit.get("max") or {}).items()
        if "/" in name
    ]


def lowest(maxima: Maxima) -> dict[str, Decimal]:
    return dict(sorted(maxima, reverse=True))
