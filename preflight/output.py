"""What a check's container puts out: log lines, a result and an exit status.

The container imports this before it knows where the check runs, so it must not import pydantic.
"""

import json
from contextlib import suppress
from typing import NamedTuple

from gpugate.util.text import printable


class ContainerExit(NamedTuple):
    """All that a check's container needs in order to end, whether it or the runner ran the check."""

    status: int  # the exit status
    result: str  # an encoded `CheckResult`, for the termination message
    summary: list[str]  # the last lines of the log


def say(line: str) -> None:
    """Prints a line to the container's log, with no control characters and at a limited length."""
    with suppress(OSError):  # a closed log must not change the verdict
        print(printable(line, 700), flush=True)


def inconclusive(check: str, code: str, message: str) -> str:
    """Returns an encoded inconclusive `CheckResult`, without importing that class."""
    return json.dumps({"v": 1, "check": check, "verdict": "inconclusive", "code": code, "message": message})
