"""The child process that calls NVML. It answers each request with a snapshot, and imports little."""

import ctypes
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from gpugate.hardware.nvml.reader import Reader

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, library: str) -> None:
    # Stuck in a call, this process would never notice that the agent has gone, and would hold the driver.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    agent, reader = Connection(descriptor), Reader(library, listen=True)
    with suppress(EOFError, ConnectionError):
        while True:
            agent.send(reader.read(detailed=agent.recv()))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
