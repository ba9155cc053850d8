"""Reads a check's result from its container's status, for the controller and for `gpugate why`."""

from gpugate.api import names
from gpugate.api.checks import BUILT_IN
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.api.result import CheckResult
from gpugate.checking.channel import KILLED


def last_termination(status: Json) -> Json | None:
    """Returns how a container last ended, or None if it never has.

    Between the restarts of a crash loop, the kubelet keeps that state in `lastState`.
    """
    ended: Json | None = status.get("state", {}).get("terminated")
    return ended or status.get("lastState", {}).get("terminated")


def read_termination(check: str, ended: Json) -> tuple[Verdict | None, CheckResult | None]:
    """Returns the verdict and the result of a container that has ended.

    The verdict is None for a check that died with no result. A custom check needs only an exit status.
    """
    result = CheckResult.decode(ended.get("message", ""))
    if result and result.code != KILLED:
        return result.verdict, result
    by_exit = {
        names.EXIT_GO_AHEAD: Verdict.INCONCLUSIVE if check in BUILT_IN else Verdict.HEALTHY,
        names.EXIT_UNHEALTHY: Verdict.UNHEALTHY,
        names.EXIT_INCONCLUSIVE: Verdict.INCONCLUSIVE,
    }
    return by_exit.get(ended["exitCode"]), None
