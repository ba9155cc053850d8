"""What `gpugate doctor` says. These records are also its JSON, so keys may only be added."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from gpugate.api.record import Record

REAL_CHECK = "realCheck"  # only this one shows that a GPU can be checked


class Outcome(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"  # it does not apply, or was not asked for


class Result(Record):
    outcome: Outcome
    message: str
    details: tuple[str, ...] = ()
    fix: str = ""


class Diagnosis(Record):
    v: Literal[1] = 1
    ok: bool
    checks: dict[str, Result]


def ok(message: str, details: Sequence[str] = ()) -> Result:
    return Result(outcome=Outcome.OK, message=message, details=tuple(details))


def skipped(message: str) -> Result:
    return Result(outcome=Outcome.SKIPPED, message=message)


def warning(message: str, details: Sequence[str] = (), *, fix: str) -> Result:
    return Result(outcome=Outcome.WARNING, message=message, details=tuple(details), fix=fix)


def failed(message: str, details: Sequence[str] = (), *, fix: str) -> Result:
    return Result(outcome=Outcome.FAILED, message=message, details=tuple(details), fix=fix)
