"""Waits for child processes."""

import subprocess
import threading


def wait_for_exit(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Returns the process's exit status as soon as it ends, or None if it still runs after `seconds`.

    `Popen.wait` with a time-out polls, and so notices the end up to 50 ms late.
    """
    if process.poll() is None:
        waiter = threading.Thread(target=process.wait, name="wait for exit", daemon=True)
        waiter.start()
        waiter.join(seconds)
    return process.returncode
