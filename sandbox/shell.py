"""Runs commands, waits for states, prints progress and finds free ports, for all of the sandbox."""

import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rich.console import Console

from gpugate.kube.client import ApiError
from gpugate.util.errors import GpugateError

T = TypeVar("T")

console = Console(highlight=False, markup=False, soft_wrap=True)


def run(
    *command: str | Path, stdin: str = "", env: Mapping[str, str] | None = None, timeout: float = 300
) -> str:
    """Runs a command, and returns its standard output. If it fails, the error has the end of its output."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, input=stdin, env=env, capture_output=True, text=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GpugateError(f"cannot run {words[0]}: {error}") from error
    if done.returncode:
        printed = done.stdout[-1500:] + done.stderr[-3000:]
        raise GpugateError(f"`{shlex.join(words)[:400]}` exited with {done.returncode}:\n{printed}")
    return done.stdout


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 60, *, every: float = 0.2) -> T:
    """Polls until `probe` returns something true, and returns that. API errors count as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        cause = ""
        try:
            if found := probe():
                return found
        except ApiError as error:
            cause = f" ({error})"
        if time.monotonic() > deadline:
            raise GpugateError(f"timed out after {timeout:g} s, waiting for: {what}{cause}")
        time.sleep(every)


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """Says what starts, spins meanwhile on a terminal, and says how long it took."""
    console.print(f"{doing} ...", style="dim")
    started = time.monotonic()
    with console.status(""):
        yield
    console.print(f"  done in {time.monotonic() - started:.1f} s", style="dim")


_ports_given: set[int] = set()


def free_port() -> int:
    """Returns a port of loopback for a program that is about to start, and never the same port twice.

    A connection that was just closed stays on the port for a minute (TIME_WAIT). Meanwhile the kernel gives
    the port to nobody else, such as another sandbox, but a server that sets SO_REUSEADDR can bind it.
    """
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
            port: int = server.getsockname()[1]
            server.accept()[0].close()
        if port not in _ports_given:
            _ports_given.add(port)
            return port
