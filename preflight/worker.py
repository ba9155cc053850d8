"""Runs calls into NVIDIA's libraries in a child process, because a call that hangs cannot be cancelled.

The checks and `gpugate selftest` never call CUDA, NCCL or NVML directly. They give a `Worker` a function.
"""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar, cast

from gpugate.util.processes import poll_pipes, stop_process
from preflight.memory import is_nearly_full

T = TypeVar("T")

_MAX_LOG_BYTES = 1 << 20
_POLL_INTERVAL = 0.02

EnvChanges = Mapping[str, str | None]  # None removes a variable


class WorkerFailed(Exception):
    """The call hung, crashed or raised an error."""


class Worker:
    """A child process that runs one call after another. It is forked at the first call.

    NCCL reads its environment variables only once in a process, so other variables need another worker.
    """

    def __init__(self, env_changes: EnvChanges | None = None) -> None:
        self._env_changes = env_changes or {}
        self._child: BaseProcess | None = None
        self.log = ""  # the end of what the libraries printed during the last call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Forks the child, unless it is running already."""
        if not self._child:
            # A signal during the fork would leave a child that `close` does not know.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                self._fork()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def call(self, function: Callable[..., T], *arguments: object, timeout: float) -> T:
        """Runs the function in the child, and returns its result or raises WorkerFailed."""
        self.submit(function, *arguments)
        return cast(T, self.result(timeout=timeout))

    def submit(self, function: Callable[..., object], *arguments: object) -> None:
        """Starts a call without waiting for it, so that several workers can be busy at once."""
        self.start()
        with suppress(ConnectionError):  # `result` reports that the child has gone
            self._connection.send((function, arguments))

    def result(self, *, timeout: float) -> Any:
        """Waits for the submitted call, and returns its result. A failure also stops the child."""
        try:
            self._wait_for_answer(timeout)
            answer = self._connection.recv()
        except WorkerFailed as failure:
            answer = failure
        except (EOFError, ConnectionError):
            answer = WorkerFailed("the library crashed, or was killed for lack of memory")
        if isinstance(answer, WorkerFailed):
            self.close()
            raise answer
        return answer

    def close(self) -> None:
        """Stops the child, or abandons it if it is stuck in the driver. The next call forks a new one."""
        child, self._child = self._child, None
        if child:
            stop_process(child)
            self._connection.close()
            self._output.close()

    def _fork(self) -> None:
        self._connection, child_connection = multiprocessing.Pipe()
        read_end, write_end = os.pipe()
        self._output = os.fdopen(read_end, "rb", buffering=0)
        self._child = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(child_connection, write_end)
        )
        self._child.start()
        child_connection.close()
        os.close(write_end)

    def _wait_for_answer(self, timeout: float) -> None:
        """Collects what the child prints until it answers or exits, or else raises WorkerFailed."""
        printed = bytearray()
        pipes = (self._output, self._connection)
        try:
            for ready in poll_pipes(pipes, timeout=timeout, interval=_POLL_INTERVAL):
                chunk = self._output.read(1 << 16) if self._output in ready else b""
                # The child has answered or exited, and no more output is waiting.
                if ready and not chunk:
                    return
                printed += chunk
                del printed[:-_MAX_LOG_BYTES]
                # Stop before the memory limit. At the limit, the kernel may kill the whole container, which
                # would fail the pod.
                if is_nearly_full():
                    raise WorkerFailed("it was stopped just short of the container's memory limit")
            raise WorkerFailed(f"no answer within {max(timeout, 0):.1f} s")
        finally:
            self.log = printed.decode(errors="replace")

    def _serve(self, parent: Connection, output: int) -> None:
        """Runs in the child, and answers calls until the parent closes the connection."""
        try:
            self._connection.close()
            os.dup2(output, 1)
            os.dup2(output, 2)
            _reset_signals()
            _change_environment(self._env_changes)
            while True:
                function, arguments = parent.recv()
                try:
                    answer = function(*arguments)
                except Exception as error:
                    answer = WorkerFailed(f"{type(error).__name__}: {error}")
                ctypes.CDLL(None).fflush(None)  # C buffers what it prints to a pipe
                parent.send(answer)
        finally:
            os._exit(0)


def _reset_signals() -> None:
    """Removes the signal handlers and the signal mask that the child has inherited."""
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _change_environment(changes: EnvChanges) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
