"""Starts a controller by forking a process that has already imported it.

Nearly every integration test starts a controller, and the imports take more than a second each time. The
controller is still a process of its own, which runs the real command. The end-to-end tests and the package's
tests start it in a new interpreter.
"""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

from cli.main import main

_FORK_SERVER = multiprocessing.get_context("forkserver")
# multiprocessing imports the parent's main program, which is pytest, in every child.
_FORK_SERVER.set_forkserver_preload(["cli.commands.controller", "pytest", __name__])


def _run_command(command, env, log_file, started):
    os.setsid()
    started.close()
    os.environ.clear()
    os.environ.update(env)
    with Path(log_file).open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    sys.orig_argv = command  # a controller that has lost its lease runs this again
    main(command[command.index("controller") :], prog_name="gpugate")


class ForkedController:
    """Has the part of `subprocess.Popen` that the sandbox uses."""

    def __init__(self, command, *, env, stdout, **_):
        words = [str(word) for word in command]
        has_started, started = _FORK_SERVER.Pipe(duplex=False)
        self._process = _FORK_SERVER.Process(target=_run_command, args=(words, env, stdout.name, started))
        with has_started, started:
            self._process.start()
            started.close()
            has_started.poll(60)  # from now on it has its own process group, by which the sandbox kills it
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def terminate(self):
        self._process.terminate()

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("controller", timeout)
        return self.returncode
