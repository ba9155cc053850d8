"""The list of namespaces in which a check's image cannot be pulled.

The controller writes it to a ConfigMap, and the webhook then leaves that check out of new pods there.
"""

from typing import Literal

from gpugate.api.record import Json, Record

CONFIG_MAP = "gpugate-suspensions"
_KEY = "suspensions.json"


class Suspension(Record):
    namespace: str
    image: str
    since: float  # epoch seconds
    not_before: float  # the earliest time at which the suspension may end
    node: str = ""  # a node on which the pull failed


class _Stored(Record):
    v: Literal[1] = 1
    suspensions: tuple[Suspension, ...] = ()


def read_suspensions(config_map: Json) -> tuple[Suspension, ...]:
    return _Stored.model_validate_json((config_map.get("data") or {}).get(_KEY, "{}")).suspensions


def suspensions_data(suspensions: tuple[Suspension, ...]) -> dict[str, str]:
    return {_KEY: _Stored(suspensions=suspensions).model_dump_json()}
