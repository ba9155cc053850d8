"""Opens a GpuNode's `spec`, whichever release wrote it and whatever has happened to it since."""

from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from gpugate.api.causes import Cause
from gpugate.api.gpunode import VERSION, GpuNodeSpec
from gpugate.api.migrations import MISSHAPEN, from_v1, from_v2
from gpugate.api.record import Json
from gpugate.util.text import printable

_MIGRATIONS = {1: from_v1, 2: from_v2}
# These keys do not depend on the incident, so each is kept from a damaged `spec` if it can still be read.
_INDEPENDENT = (
    *("history", "repairs", "recoveries", "relapses", "waivers", "requests"),
    *("acknowledged", "settledReports", "seenFailures", "nodeType", "earlierFaultsOf"),
    *("lastTest", "bootTest", "deepTests", "speeds", "outliers"),
    *("probationUntil", "unstableLink", "offender", "forgiven", "maintenance"),
)


class Damage(NamedTuple):
    """Why a `spec` could not be read in full."""

    problem: str
    newer: bool = False  # a later release wrote the `spec`, so it must not be overwritten
    causes: tuple[Cause, ...] = ()  # the incident's causes that could still be read


def open_spec(spec: Json) -> tuple[GpuNodeSpec, Damage | None]:
    """Returns the spec, and its damage or None.

    A damaged spec comes back in the state Healthy, with whichever fields could be saved.
    """
    version = spec.get("v", 1)
    if isinstance(version, int) and version > VERSION:
        problem = f"its record has the version {version}, and this release reads up to {VERSION}"
        return _salvage(spec), Damage(problem, newer=True)
    try:
        while migrate := _MIGRATIONS.get(spec.get("v", 1)):
            spec = migrate(spec)
        return GpuNodeSpec.model_validate(spec), None
    except MISSHAPEN as error:
        return _salvage(spec), Damage(f"its record is damaged ({_describe(error)})", causes=_causes(spec))


def _describe(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return printable(repr(error), 120)
    first = error.errors()[0]
    return printable(f"{'.'.join(map(str, ('spec', *first['loc'])))}: {first['msg']}", 120)


def _salvage(spec: Json) -> GpuNodeSpec:
    """Returns a Healthy spec with those independent fields that can still be read."""
    kept: Json = {}
    for key in spec.keys() & _INDEPENDENT:
        with suppress(ValidationError):
            GpuNodeSpec.model_validate({key: spec[key]})
            kept[key] = spec[key]
    return GpuNodeSpec.model_validate(kept)


def _causes(spec: Json) -> tuple[Cause, ...]:
    """Returns those of the incident's causes that can still be read."""
    found: list[Cause] = []
    with suppress(*MISSHAPEN):
        for cause in spec["incident"]["causes"]:
            with suppress(ValidationError):
                found.append(TypeAdapter(Cause).validate_python(cause))
    return tuple(found)
