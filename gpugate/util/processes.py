"""Supervises child processes: waits for their output until a deadline, and stops them.

A call into NVIDIA's libraries can hang and cannot be cancelled, so the agent, the runner and the checks make
such calls in a child process. A child that is stuck inside the driver survives even SIGKILL. Every wait in
this module therefore has a limit, and the caller must be able to go on while the child still exists.
"""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

_KILL_TIMEOUT = 1.0  # seconds
_EXIT_POLL_INTERVAL = 0.001


class Pipe(Protocol):
    def fileno(self) -> int: ...


def poll_pipes(pipes: Sequence[Pipe], *, timeout: float, interval: float) -> Iterator[list[Pipe]]:
    """Yields the pipes that have data or were closed, again and again, until `timeout` seconds have passed.

    It yields an empty list before the first wait, and after every `interval` seconds of silence. That lets
    the caller's loop also watch other things, such as the child's memory. A loop that ends has timed out.
    """
    deadline = time.monotonic() + timeout
    poller = select.poll()
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    yield []
    while (seconds_left := deadline - time.monotonic()) > 0:
        ready = dict(poller.poll(1000 * min(interval, seconds_left)))
        yield [pipe for pipe in pipes if pipe.fileno() in ready]


def stop_process(
    process: "subprocess.Popen[bytes] | BaseProcess",
    *,
    grace: float = 0,
    group: bool = False,
    timeout: float = _KILL_TIMEOUT,
) -> bool:
    """Kills a child, and returns whether it has exited within `timeout` seconds. It can be called again.

    With `grace`, the child first gets SIGTERM and that many seconds to clean up. With `group`, SIGKILL goes
    to the whole process group that the child leads. The result is False for a child that is stuck in the
    driver.
    """
    if grace > 0:
        process.terminate()
        _exits_within(process, grace)
    if group and process.pid:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    else:
        process.kill()
    return _exits_within(process, timeout)


def _exits_within(process: "subprocess.Popen[bytes] | BaseProcess", seconds: float) -> bool:
    """Polls until the child has exited. It starts no thread, because the caller may fork next.

    `BaseProcess.join` will not do. It ignores its time-out once the child has closed its files, and a child
    can still hang after that, while the driver releases its GPUs.
    """
    deadline = time.monotonic() + seconds
    while True:
        status = process.poll() if isinstance(process, subprocess.Popen) else process.exitcode
        if status is not None:
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_EXIT_POLL_INTERVAL)


def wait_for_exit(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Returns the process's exit status as soon as it ends, or None if it still runs after `seconds`.

    This is for long waits. `Popen.wait` with a time-out polls, and so notices the end up to 50 ms late.
    """
    if process.poll() is None:
        waiter = threading.Thread(target=process.wait, name="wait for exit", daemon=True)
        waiter.start()
        waiter.join(seconds)
    return process.returncode
