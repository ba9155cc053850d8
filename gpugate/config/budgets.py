"""The values under `budgets` and `pools`, and the arithmetic that turns a percentage into nodes."""

import math
import re
from fractions import Fraction
from functools import cache
from typing import Annotated, Literal

from pydantic import PlainValidator, WithJsonSchema

from gpugate.api.names import Mode
from gpugate.config.base import Section, setting
from gpugate.config.repair import PoolRepair

_PERCENT = r"^(100|[0-9]{1,2}(\.[0-9]{1,3})?)%$"


def _read_limit(value: object) -> int | str:
    if (type(value) is int and value >= 1) or (isinstance(value, str) and re.fullmatch(_PERCENT, value)):
        return value
    raise ValueError("write a count of at least 1, or a share of up to 100%, such as 10%")


Limit = Annotated[
    int | str,
    PlainValidator(_read_limit),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 1, "pattern": _PERCENT}),
]


def allowance(limit: int | str, nodes: int) -> int:
    """Returns how many of these nodes a budget allows.

    A percentage is rounded down, but never to zero, because a small fleet must still be able to heal.
    """
    return limit if isinstance(limit, int) else max(1, int(_share(limit) * nodes))


def threshold(limit: int | str, nodes: int) -> int:
    """Returns the smallest number of these nodes that reaches a limit. A percentage is rounded up."""
    return limit if isinstance(limit, int) else math.ceil(_share(limit) * nodes)


@cache
def _share(percent: str) -> Fraction:
    return Fraction(percent.removesuffix("%")) / 100


class Budgets(Section):
    """The values under `budgets`."""

    held: Limit = setting(
        "50%",
        "How many nodes may be held at the same time. Write a number, or a percentage of the GPU nodes.",
    )
    disrupted: Limit = setting("10%", "How many nodes may be draining or under repair at the same time.")
    disrupted_per_hour: Limit = setting(
        "20%",
        "On how many nodes a drain or a repair may begin within one hour. A percentage always allows at "
        "least 3 nodes.",
    )
    per_domain: Limit = setting(
        2,
        "Once this many nodes of one NVLink domain are out of service, no test and no planned drain takes "
        "another node of that domain.",
    )


class PoolBudgets(Section):
    """The budgets of one pool."""

    held: Limit | None = setting(None, "Overrides `budgets.held` for this pool.")
    disrupted: Limit | None = setting(None, "Overrides `budgets.disrupted` for this pool.")
    disrupted_per_hour: Limit | None = setting(None, "Overrides `budgets.disruptedPerHour` for this pool.")


Scope = Literal["auto", "node", "gpu"]


class PoolDrain(Section):
    """What one pool overrides in `drain`."""

    scope: Scope | None = setting(None, "Overrides `drain.scope` for this pool.")


class Pool(Section):
    """One entry of `pools`."""

    name: str = setting(..., "The name of the pool.", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    selector: dict[str, str] = setting(
        ..., "The labels that a node must have to be in the pool.", min_length=1
    )
    mode: Mode | None = setting(None, "Overrides `mode` for this pool.")
    budgets: PoolBudgets = setting(
        PoolBudgets, "The budgets of this pool. A percentage refers to the pool's own nodes."
    )
    drain: PoolDrain = setting(PoolDrain, "How gpugate moves running work off this pool's nodes.")
    repair: PoolRepair = setting(PoolRepair, "How gpugate repairs this pool's nodes.")
