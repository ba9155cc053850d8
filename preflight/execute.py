"""Runs a check so that it ends on time and leaves a result, whatever happens.

A check's container calls `run_check`. The runner's child and `gpugate selftest` call `perform`.
"""

import importlib
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from gpugate.api.checks import BUILT_IN
from gpugate.api.findings import Finding, Verdict
from gpugate.checking.channel import REQUEST_VARIABLE
from gpugate.checking.request import CheckRequest, NodeFacts
from gpugate.util.errors import InputError
from preflight.outcome import CheckOutcome
from preflight.output import ContainerExit, say
from preflight.run import CheckRun, DoesNotApply, NotTested

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGALRM)
_WIND_DOWN_SECONDS = 1.5  # reserved before the deadline, for ending the children and writing the result


class _Stopped(BaseException):
    """Raised at a signal or at the deadline. The check's `finally` blocks end its children on the way out."""


def run_check(check: str, rdma_folder: Path, node_facts: dict[str, object]) -> ContainerExit:
    """Tests this container's own GPUs. `node_facts` comes from the runner, and may be empty."""
    started = time.monotonic()
    request, problem = _read_request()
    if node_facts:
        request = request.model_copy(update={"node": NodeFacts.model_validate(node_facts)})
    if problem:
        outcome = CheckOutcome.untested("BadRequest", problem)
    else:
        outcome = perform(check, request, say, rdma_folder).outcome()
    return outcome.container_exit(check, request, time.monotonic() - started)


def not_tested(check: str, code: str, message: str) -> ContainerExit:
    """Returns the exit status and the result for a container whose check could not run."""
    return CheckOutcome.untested(code, message).container_exit(check, _read_request()[0], 0)


def perform(check: str, request: CheckRequest, say: Callable[[str], None], rdma_folder: Path) -> CheckRun:
    """Runs a check, and returns within its deadline. An error or a signal becomes an inconclusive finding."""
    timeout = request.checks.timeout(check, verifying=request.verifying)
    wind_down = min(_WIND_DOWN_SECONDS, timeout / 4)
    run = CheckRun(request, time.monotonic() + timeout - wind_down, say, rdma_folder)
    try:
        with _stop_on_signal(after=run.seconds_left + wind_down / 3):
            importlib.import_module(f"preflight.{BUILT_IN[check].key}").check(run)
    except NotTested as error:
        run.applies = not isinstance(error, DoesNotApply)
        run.findings.append(_inconclusive(error.code, str(error)))
    except _Stopped as stopped:
        if stopped.args[0] == signal.SIGALRM:
            run.findings.append(_inconclusive("TimedOut", f"the check did not finish within {timeout:g} s"))
        else:
            run.findings.append(_inconclusive("Interrupted", f"the check got {stopped.args[0].name}"))
    except Exception as error:  # a defect of gpugate's is no reason to stop a pod
        run.findings.append(_inconclusive("CheckFailed", traceback.format_exception_only(error)[-1].strip()))
    return run


def _read_request() -> tuple[CheckRequest, str]:
    """Returns the container's request, and a message that says what is wrong with it, or "".

    A wrong field is gpugate's own mistake, and must not stop the pod.
    """
    try:
        return CheckRequest.model_validate_json(os.environ.get(REQUEST_VARIABLE) or "{}"), ""
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise InputError(f"{REQUEST_VARIABLE} is not a JSON object: {problem['msg']}") from error
        return CheckRequest(), f"{REQUEST_VARIABLE}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"


@contextmanager
def _stop_on_signal(*, after: float) -> Iterator[None]:
    """Raises _Stopped in the block at the first signal, or after `after` seconds.

    The timer is only a backstop, because each wait in a check has its own limit.
    """

    def ignore() -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def stop(number: int, _: object) -> None:
        ignore()
        raise _Stopped(signal.Signals(number))

    for number in _SIGNALS:
        signal.signal(number, stop)
    signal.setitimer(signal.ITIMER_REAL, min(max(after, 0.001), 1e8))
    try:
        yield
    finally:
        ignore()


def _inconclusive(code: str, message: str) -> Finding:
    return Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message)
