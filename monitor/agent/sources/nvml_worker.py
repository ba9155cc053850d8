"""The child process in which the agent calls NVML.

It answers each request with a snapshot. It imports little, because it stays in memory on every node.
"""

import ctypes
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from gpugate.hardware.nvml.reader import Reader

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, library: str) -> None:
    # Have the kernel kill this process when the agent dies. A process that is stuck in a call would otherwise
    # never notice the agent's death, and would keep the driver open.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    agent, reader = Connection(descriptor), Reader(library, listen=True)
    with suppress(EOFError, ConnectionError):
        while True:
            agent.send(reader.read(detailed=agent.recv()))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
