"""Keeps a sandbox up after `gpugate sandbox up` has returned, and ends it for `gpugate sandbox down`."""

import fcntl
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from gpugate.api.record import Json
from gpugate.util.errors import GpugateError
from sandbox.cluster import Cluster
from sandbox.paths import log_dir, sandbox_dir
from sandbox.processes import sweep_if_idle
from sandbox.shell import console, wait_for


def _pid_file() -> Path:
    return sandbox_dir() / "up.pid"


def keeper() -> int | None:
    """Returns the id of the process that keeps a sandbox up, if there is one.

    The lock on the file shows that the process is alive, because its id may have been reused.
    """
    with _pid_file().open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(wait_for("the sandbox's process id", _pid_file().read_text, 5))
    return None


def require_down() -> None:
    """Raises an error if a sandbox is up."""
    if keeper():
        raise GpugateError("a sandbox is up already; end it with `make down` or `gpugate sandbox down`")


def up(cluster: Cluster, values: Json) -> None:
    """Starts the cluster in a background process, and returns when gpugate is installed and ready."""
    require_down()
    ready, tell = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(ready)
        _keep(cluster, values, tell)
    os.close(tell)
    try:
        with os.fdopen(ready) as pipe:
            answer = pipe.read()
    except KeyboardInterrupt:
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)
        raise
    if answer != "ready":
        raise GpugateError(answer or "the sandbox ended before it was ready")


def _keep(cluster: Cluster, values: Json, tell: int) -> NoReturn:
    """Runs the cluster until SIGTERM. It writes `ready`, or else the error, into the pipe `tell`."""
    os.setsid()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _pid_file().open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(0)
            print(os.getpid(), file=file, flush=True)
            with cluster:
                _install(cluster, values)
                _leave_terminal()
                os.write(tell, b"ready")
                os.close(tell)
                while True:
                    signal.pause()
    except Exception as error:
        os.write(tell, (str(error) or repr(error)).encode())
    finally:
        os._exit(0)


def _install(cluster: Cluster, values: Json) -> None:
    try:
        cluster.install(values)
    except GpugateError as error:
        cluster.save_state()
        raise GpugateError(f"{str(error).rstrip()}\nLogs: {log_dir()}") from error


def _leave_terminal() -> None:
    """Redirects this process's output to a log, so that a reader of the command's output sees its end."""
    sys.stdout.flush()
    with Path(os.devnull).open() as nothing, (log_dir() / "sandbox.log").open("a") as log:
        for source, target in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(source.fileno(), target)


def down() -> None:
    """Ends the sandbox that was left up, and clears away what a crash may have left."""
    if pid := keeper():
        os.kill(pid, signal.SIGTERM)
        wait_for("the sandbox to end", lambda: not keeper(), 120)
    sweep_if_idle()
    console.print("The sandbox is down." if pid else "No sandbox was left up.")
