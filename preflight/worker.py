"""Calls into NVIDIA's libraries from a child process, because a call that hangs cannot be cancelled."""

import ctypes
import os
import pickle
import select
import signal
import time
import traceback
from collections.abc import Callable, Mapping
from typing import IO, NoReturn, Self, TypeVar

T = TypeVar("T")

_KEPT_BYTES = 1 << 20
_EXIT_SECONDS = 1.0
Changes = Mapping[str, str | None]  # to the environment; None removes a variable


class WorkerFailed(Exception):
    """The call hung, crashed or raised."""


class Worker:
    """One child for many calls, forked at the first. NCCL reads its variables once a process."""

    def __init__(self, changes: Changes | None = None) -> None:
        self._changes = changes or {}
        self._pid = 0
        self.log = ""  # the end of what the libraries printed during the last call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[..., T], *arguments: object, timeout: float) -> T:
        if not self._pid:
            # A signal in the midst of this would leave a child that `close` does not know.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                self._start()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            os.write(self._calls, pickle.dumps((function, arguments)))
            self._await_answer(timeout)
            answer: T | WorkerFailed = pickle.load(self._answers)
        except TimeoutError:
            answer = WorkerFailed(f"no answer within {max(timeout, 0):.1f} s")
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            answer = WorkerFailed("the library crashed, or was killed for lack of memory")
        if isinstance(answer, WorkerFailed):
            self.close()
            raise answer
        return answer

    def close(self) -> None:
        """A process that is stuck in the driver cannot be killed, so the wait for its end is short."""
        if not (pid := self._pid):
            return
        self._pid = 0
        os.kill(pid, signal.SIGKILL)
        deadline = time.monotonic() + _EXIT_SECONDS
        while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.002)
        self._answers.close()
        os.close(self._calls)
        os.close(self._output)

    def _start(self) -> None:
        (their_calls, self._calls), (answers, their_answers), (self._output, their_output) = (
            os.pipe() for _ in range(3)
        )
        self._pid = os.fork()
        if not self._pid:
            os.close(self._calls)
            os.dup2(their_output, 1)
            os.dup2(their_output, 2)
            _serve(os.fdopen(their_calls, "rb"), os.fdopen(their_answers, "wb"), self._changes)
        for theirs in (their_calls, their_answers, their_output):
            os.close(theirs)
        self._answers = os.fdopen(answers, "rb")

    def _await_answer(self, timeout: float) -> None:
        deadline, printed = time.monotonic() + timeout, bytearray()
        try:
            while (left := deadline - time.monotonic()) > 0:
                ready = select.select([self._output, self._answers.fileno()], [], [], left)[0]
                if self._output in ready and (chunk := os.read(self._output, 1 << 16)):
                    printed += chunk
                    del printed[:-_KEPT_BYTES]
                elif ready:
                    return
            raise TimeoutError
        finally:
            self.log = printed.decode(errors="replace")


def _serve(calls: IO[bytes], answers: IO[bytes], changes: Changes) -> NoReturn:
    try:
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        while True:
            function, arguments = pickle.load(calls)
            try:
                answer = function(*arguments)
            except Exception as error:
                answer = WorkerFailed(traceback.format_exception_only(error)[-1].strip())
            ctypes.CDLL(None).fflush(None)  # C buffers what it prints to a pipe
            pickle.dump(answer, answers)
            answers.flush()
    finally:
        os._exit(0)
