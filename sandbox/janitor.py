"""Ends the sandbox when its owner does, however the owner ends.

It runs in a session of its own, holds the sandbox's lock, and reads `+PGID` and `-PGID` lines from the
owner. The end of that input is the end of the owner.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress

from sandbox import cgroups
from sandbox.paths import run_dir


def sweep() -> None:
    """Removes what a sandbox leaves on disk."""
    cgroups.remove_recorded()
    shutil.rmtree(run_dir(), ignore_errors=True)


def main() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        sign, group = line[0], int(line[1:])
        if sign == "+":
            groups.add(group)
        else:
            groups.discard(group)
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    time.sleep(0.1)  # a process that is being killed can still finish a write into the folder
    sweep()


if __name__ == "__main__":
    main()
