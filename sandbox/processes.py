"""The sandbox's processes, and the lock that allows one sandbox of each name at a time."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from gpugate.util.errors import GpugateError
from sandbox import janitor
from sandbox.paths import log_dir, run_dir, sandbox_dir
from sandbox.shell import console, wait_for

Command = Sequence[str | Path]
Launcher = Callable[..., "subprocess.Popen[bytes]"]  # `subprocess.Popen`, or something that works like it


def python(module: str, *arguments: str | Path) -> Command:
    """Returns the command that runs a module with this interpreter."""
    # -P: a folder of the user's that happens to be named `sandbox` or `cli` must not be imported.
    return [sys.executable, "-P", "-m", module, *arguments]


class Process:
    """A command in a process group of its own, with its output in a log file. It can be started again."""

    def __init__(
        self,
        owner: "Processes",
        name: str,
        command: Command,
        launcher: Launcher = subprocess.Popen,
        **options: Any,
    ) -> None:
        self.name, self.command = name, command
        self.log_file = log_dir() / f"{name}.log"
        self._owner, self._launcher, self._options = owner, launcher, options
        self.start()

    def start(self) -> None:
        with self.log_file.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **self._options}
            self.popen = self._launcher(self.command, start_new_session=True, **options)
        self._ended = False
        self._owner.tell_janitor(f"+{self.pid}")

    @property
    def pid(self) -> int:
        return self.popen.pid

    def running(self) -> bool:
        return self.popen.poll() is None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def wait_until(self, probe: Callable[[], object], timeout: float = 120) -> None:
        """Waits until `probe` says that the process is ready. If it exits, the error has its log."""

        def ready() -> object:
            if not self.running():
                raise GpugateError(
                    f"{self.name} has exited; the end of {self.log_file}:\n{self.log()[-2000:]}"
                )
            return probe()

        wait_for(f"{self.name} to be ready (see {self.log_file})", ready, timeout, every=0.1)

    def stop(self, grace: float = 15) -> None:
        """Sends SIGTERM, and after `grace` seconds SIGKILL to whatever is left of the group."""
        self.popen.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(grace)
        self.kill()

    def kill(self) -> None:
        """Sends SIGKILL to the whole process group."""
        if self._ended:
            return
        self._ended = True
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()
        self._owner.tell_janitor(f"-{self.pid}")

    def restart(self) -> None:
        self.kill()
        self.start()


def _lock_file() -> TextIO:
    return (sandbox_dir() / "sandbox.lock").open("w")


def sweep_if_idle() -> None:
    """Clears away what a crash left, unless a demo or a test is using the sandbox."""
    with _lock_file() as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        janitor.sweep()


class Processes:
    """Owns every process of one sandbox, and starts the janitor that ends them.

    It first waits for any other sandbox of the same name to end, and clears away what a crash may have left.
    """

    def __init__(self) -> None:
        self._started: list[Process] = []
        with _lock_file() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                console.print("Waiting for another sandbox to end (`make down` ends one that was left up)")
                fcntl.flock(lock, fcntl.LOCK_EX)
            janitor.sweep()
            shutil.rmtree(log_dir(), ignore_errors=True)
            log_dir().mkdir()
            run_dir().mkdir(mode=0o700, exist_ok=True)  # it holds the administrator's key
            self._janitor = subprocess.Popen(
                python("sandbox.janitor"),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def spawn(
        self, name: str, command: Command, env: Mapping[str, str] | None = None, **options: Any
    ) -> Process:
        """Starts a process. `env` adds to this process's environment, from which any proxy is removed."""
        inherited = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        process = Process(self, name, command, env={**inherited, **(env or {})}, **options)
        self._started.append(process)
        return process

    def tell_janitor(self, line: str) -> None:
        assert self._janitor.stdin
        self._janitor.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        for process in reversed(self._started):
            process.kill()
        self._janitor.communicate()
