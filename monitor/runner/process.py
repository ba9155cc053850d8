"""Starts and supervises the child process that runs one check. `child.py` is that process's code.

The child is stopped at its deadline, at its memory limit, or when its result is no longer wanted.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from gpugate.checking.channel import NODE_IP_VARIABLE
from gpugate.util.errors import GpugateError
from gpugate.util.processes import poll_pipes, stop_process
from monitor.runner.cgroups import CheckCgroup
from monitor.runner.messages import CheckTask, ChildMessage
from preflight.memory import memory_of
from preflight.outcome import CheckOutcome

_POLL_INTERVAL = 0.05
# Added to the check's own deadline, which covers neither the start-up nor the last reading of the GPUs.
_EXTRA_SECONDS = 10.0
_STOP_TIMEOUT = 6.0  # seconds; dcgmi needs time to stop its diagnostic in the hostengine
# The runner's own environment variables that a check inherits.
_PASSED_ON = ("PATH", "KUBERNETES_SERVICE_HOST", NODE_IP_VARIABLE)
# A site's image may set up its fabric with ENV, as for EFA.
_PASSED_ON_PREFIXES = ("NCCL_", "FI_", "OFI_NCCL_", "UCX_", "RDMAV_", "IBV_")


class CheckProcess:
    def __init__(self, check: str, libraries: Path, variables: Mapping[str, str]) -> None:
        """Starts the process, which then waits for its task.

        `libraries` is the folder of links to the driver's libraries. `variables` are the environment
        variables from the site's settings.
        """
        self.check = check
        env = {
            name: value
            for name, value in os.environ.items()
            if name in _PASSED_ON or name.startswith(_PASSED_ON_PREFIXES)
        } | dict(variables)
        paths = (str(libraries), variables.get("LD_LIBRARY_PATH"), os.environ.get("LD_LIBRARY_PATH"))
        env |= {"LD_LIBRARY_PATH": ":".join(filter(None, paths)), "PYDANTIC_DISABLE_PLUGINS": "1"}
        # Nothing is sent through this pipe. It closes when the runner dies, which ends the child.
        child_end, runner_end = os.pipe()
        self._lifeline = os.fdopen(runner_end, "wb")
        with os.fdopen(child_end, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-m", "monitor.runner.child", check],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=env | {"HOME": "/dev/shm", "TMPDIR": "/dev/shm"},
                cwd=Path(__file__).parents[2],
                start_new_session=True,
                pass_fds=[child_end],
            )
            _terminate_on_hangup(child_end, self._process.pid)
        self._is_working = False  # the process has its task, and has not sent its outcome yet
        self._cgroup: CheckCgroup | None = None
        self.cgroup_problem = ""  # why the check has no cgroup, in which case its memory is only polled

    def run(self, task: CheckTask, say: Callable[[str], None], tick: Callable[[], None]) -> ChildMessage:
        """Gives the process its task, and returns its last message, which has an outcome.

        `say` gets each line for the pod's log. `tick` is called many times a second, and may raise to end the
        check.
        """
        try:
            self._cgroup = CheckCgroup.create(self._process.pid, task.memory)
        except GpugateError as error:
            self.cgroup_problem = str(error)
        ended = self._follow(task, say, tick)
        # If the OOM killer has killed one of the check's processes, discard the outcome. The kill may be what
        # caused it.
        if ended is None or (self._cgroup and self._cgroup.was_out_of_memory()):
            stop_process(self._process, group=True, timeout=0)
            message = f"the check ran out of memory and was ended; its limit is {task.memory >> 20} MiB"
            return _untested("OutOfMemory", message)
        return ended

    def _follow(
        self, task: CheckTask, say: Callable[[str], None], tick: Callable[[], None]
    ) -> ChildMessage | None:
        """Passes on what the check says until it ends. Returns None if it runs out of memory."""
        assert self._process.stdin and self._process.stdout
        timeout = task.request.checks.timeout(self.check, verifying=task.request.verifying)
        output, rest = self._process.stdout, b""
        self._is_working = True
        with suppress(BrokenPipeError):
            self._process.stdin.write(task.model_dump_json().encode() + b"\n")
        for ready in poll_pipes([output], timeout=timeout + _EXTRA_SECONDS, interval=_POLL_INTERVAL):
            chunk = output.read(1 << 16) if ready else b""
            if ready and not chunk:
                return _untested(
                    "CheckFailed", "the check's process ended with no result; see the runner's log"
                )
            *lines, rest = (rest + chunk).split(b"\n")
            for message in map(ChildMessage.model_validate_json, lines):
                if message.outcome:
                    self._is_working = False
                    return message
                say(message.say or "")
            tick()
            if self._is_out_of_memory(task.memory):
                return None
        return _untested("TimedOut", f"the check did not finish within {timeout:g} s")

    def _is_out_of_memory(self, limit: int) -> bool:
        return self._cgroup.was_out_of_memory() if self._cgroup else memory_of(self._process.pid) > limit

    def close(self, *, at_once: bool = False) -> None:
        """Stops the process, or abandons it if it is stuck in the driver.

        With `at_once`, the process gets no time to clean up, and the call waits until the process's children
        have released the GPUs too.
        """
        grace = _STOP_TIMEOUT if self._is_working and not at_once else 0
        stop_process(self._process, grace=grace, group=True)
        for pipe in filter(None, (self._process.stdin, self._process.stdout, self._lifeline)):
            pipe.close()
        if at_once:
            self._wait_for_children()
        if self._cgroup:
            self._cgroup.remove_once_empty()

    def _wait_for_children(self) -> None:
        deadline = time.monotonic() + _STOP_TIMEOUT
        with suppress(ProcessLookupError):
            while time.monotonic() < deadline:
                os.killpg(self._process.pid, 0)
                time.sleep(_POLL_INTERVAL)


def _terminate_on_hangup(pipe: int, group: int) -> None:
    """Has the kernel send SIGTERM to a process group when the pipe's other end is closed.

    That ends a check when the runner dies. The container runtime may miss the check, because the check has
    left the container's cgroup. The next runner would then put load on the same GPUs.
    """
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGTERM)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _untested(code: str, message: str) -> ChildMessage:
    return ChildMessage(outcome=CheckOutcome.untested(code, message))
