"""The results of `gpugate doctor`. These records are also its JSON, so keys may only be added."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from enum import StrEnum
from typing import Literal, TypeVar

from cli.views.terminal import some
from gpugate.api.record import Record

K = TypeVar("K", bound=Hashable)

REAL_CHECK = "realCheck"  # the only one of doctor's checks that really tests a GPU


class Outcome(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"  # the check does not apply, or was not asked for


class Result(Record):
    """The result of one of doctor's checks. A warning or a failure says how to fix it."""

    outcome: Outcome
    message: str
    details: tuple[str, ...] = ()
    fix: str = ""


class Summary(Record):
    """Which of gpugate's protections are on and off, and what to do next."""

    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    next_step: str = ""


class Diagnosis(Record):
    """The whole output. It is `ok` if no check failed."""

    v: Literal[1] = 1
    ok: bool
    checks: dict[str, Result]
    summary: Summary = Summary()


def ok(message: str, details: Sequence[str] = ()) -> Result:
    return Result(outcome=Outcome.OK, message=message, details=tuple(details))


def skipped(message: str) -> Result:
    return Result(outcome=Outcome.SKIPPED, message=message)


def warning(message: str, details: Sequence[str] = (), *, fix: str) -> Result:
    return Result(outcome=Outcome.WARNING, message=message, details=tuple(details), fix=fix)


def failed(message: str, details: Sequence[str] = (), *, fix: str) -> Result:
    return Result(outcome=Outcome.FAILED, message=message, details=tuple(details), fix=fix)


def names_by(pairs: Iterable[tuple[str, K]]) -> dict[K, list[str]]:
    """Groups (name, key) pairs, and returns the list of names for each key."""
    groups = defaultdict(list)
    for name, key in pairs:
        groups[key].append(name)
    return groups


def grouped(problems: Iterable[tuple[str, str]]) -> list[str]:
    """Groups (node or pod, problem) pairs, and returns one line for each distinct problem."""
    return [f"{some(names)}: {text}" for text, names in names_by(problems).items()]
