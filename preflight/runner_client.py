"""Asks the node's runner for a check's result. This is the container's end of the socket.

`gpugate/checking/channel.py` describes the protocol. Every wait here has a deadline, so a missing runner
cannot hold a pod up for ever.
"""

import json
import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from gpugate.checking import channel
from preflight.output import ContainerExit, say

_CONNECT_TIMEOUT = 10.0  # seconds; long enough for a runner to restart
# Used if the container can run the check itself, or if an earlier check has already waited in vain.
_SHORT_CONNECT_TIMEOUT = 2.0
_READ_TIMEOUT = 10.0
_POLL_INTERVAL = 0.5
_MAX_TRIES = 3
_MAX_LINE_BYTES = 1 << 16
# Files in the pod's emptyDir, in which one check leaves information for the next.
_ABSENT = "runner-absent"  # the runner did not answer
_WAITED = "runner-waited"  # the seconds that the pod's checks have waited for a starting runner

# Either the finished check, or facts about the node if the runner leaves the test to this container.
Answer = ContainerExit | dict[str, object]


class RunnerLost(Exception):
    """The runner gave no answer."""

    def __init__(self, message: str, code: str = channel.RUNNER_UNAVAILABLE) -> None:
        super().__init__(message)
        self.code = code


def consult_runner(folder: Path, check: str, connection: ExitStack, *, needed: bool) -> Answer:
    """Returns the runner's answer, or raises RunnerLost. A runner that restarts is asked again.

    `needed` says that the container cannot test by itself. The socket stays open until `connection` is
    closed.
    """
    # Process 1 of a container ignores a signal that it has no handler for.
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return _ask_with_retries(folder, check, connection, needed)
    finally:
        signal.signal(signal.SIGTERM, before)


def _ask_with_retries(folder: Path, check: str, connection: ExitStack, needed: bool) -> Answer:
    # Allow twice the check's time-out, because the runner may first have to finish the controller's test of
    # the same GPUs.
    time_to_answer = 2 * float(os.environ.get(channel.TIMEOUT_VARIABLE, 60)) + _CONNECT_TIMEOUT
    for _ in range(_MAX_TRIES):
        timeout = _CONNECT_TIMEOUT if needed and not (folder / _ABSENT).exists() else _SHORT_CONNECT_TIMEOUT
        runner = connection.enter_context(_accept(folder, timeout))
        try:
            return _exchange(runner, check, time.monotonic() + time_to_answer)
        except TimeoutError:
            _note_absence(folder)
            raise RunnerLost("gpugate's runner on this node stopped answering") from None
        except (OSError, ValueError, LookupError, TypeError):
            say("The node's runner has gone away; waiting for it to come back")
    raise RunnerLost("gpugate's runner on this node closed the connection at every try")


def _interrupt(number: int, _: object) -> NoReturn:
    raise RunnerLost(f"the check got {signal.Signals(number).name}", "Interrupted")


def _accept(folder: Path, timeout: float) -> socket.socket:
    """Listens in the pod's emptyDir, and returns the runner's connection or raises RunnerLost."""
    path, began = folder / channel.SOCKET, time.monotonic()
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            listener.listen(1)
            runner = _await_runner(listener, folder, timeout)
        path.unlink(missing_ok=True)
        (folder / _ABSENT).unlink(missing_ok=True)
    except OSError as error:
        _note_absence(folder)
        waited = time.monotonic() - began
        cause = f"it did not connect within {waited:.0f} s" if isinstance(error, TimeoutError) else str(error)
        raise RunnerLost(
            f"gpugate's runner on this node did not answer ({cause}). It may be missing or restarting, and "
            "it cannot reach into a sandbox such as gVisor or Kata"
        ) from error
    return runner


def _await_runner(listener: socket.socket, folder: Path, timeout: float) -> socket.socket:
    """Returns the runner's connection, or raises TimeoutError.

    `timeout` does not run out while the controller says that the runner is starting. That extra wait is
    limited to MAX_RUNNER_START_SECONDS for all of the pod's checks together.
    """
    now = time.monotonic()
    deadline, announced = now + timeout, False
    began = now - _seconds_waited(folder)  # as if this check had done the earlier checks' waiting too
    listener.settimeout(_POLL_INTERVAL)
    try:
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                return listener.accept()[0]
            if time.monotonic() - began < channel.MAX_RUNNER_START_SECONDS and _is_runner_expected(folder):
                deadline = time.monotonic() + timeout
                if not announced:
                    say("The node's runner is still starting; waiting for it")
                    announced = True
    finally:
        if announced:
            with suppress(OSError):
                (folder / _WAITED).unlink(missing_ok=True)  # an earlier check may have run as another user
                (folder / _WAITED).write_text(str(time.monotonic() - began))
    raise TimeoutError


def _seconds_waited(folder: Path) -> float:
    try:
        return max(0.0, float((folder / _WAITED).read_text()))
    except (OSError, ValueError):
        return 0.0


def _is_runner_expected(folder: Path) -> bool:
    try:
        until = (folder / channel.RUNNER_FOLDER / channel.RUNNER_EXPECTED_FILE).read_text()
        return time.time() < datetime.fromisoformat(until).timestamp()
    except (OSError, ValueError):  # the file is empty unless a runner is starting
        return False


def _note_absence(folder: Path) -> None:
    with suppress(OSError):
        (folder / _ABSENT).touch()


def _exchange(runner: socket.socket, check: str, deadline: float) -> Answer:
    """Sends the request, and prints the runner's log lines until its answer arrives."""
    runner.settimeout(_READ_TIMEOUT)
    runner.sendall(channel.line(check=check, variables=channel.fabric_variables(os.environ)))
    with runner.makefile("rb") as lines:
        while time.monotonic() < deadline:
            message = json.loads(lines.readline(_MAX_LINE_BYTES))
            if "say" in message:
                say(message["say"])
            elif "proceed" in message:
                return dict(message["proceed"])
            elif "status" in message:
                # `account` has the last lines for the log.
                return ContainerExit(int(message["status"]), message["result"], message["account"])
    raise TimeoutError
