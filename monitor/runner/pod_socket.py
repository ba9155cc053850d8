"""The runner's end of the socket to a check's container. `gpugate/checking/channel.py` has the protocol.

The runner is privileged, and the socket is in a folder that a tenant controls. So the runner is careful:

1. It follows no link there, and opens nothing but a socket.
2. The kernel, not the request, tells it which container is listening.
3. It reads one line, of a bounded size and within a deadline, and keeps only the variables that it knows.
"""

import json
import os
import select
import socket
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpugate.checking import channel
from monitor.runner.pods import CheckContainer, PendingPod

_SOCKET_TIMEOUT = 3.0  # seconds for a request to arrive, or for the container to read a line


class RequestRefused(Exception):
    """The listener is not one of the pod's checks, or its request is invalid. The message says why."""


class ContainerGone(Exception):
    """The container has ended, or has stopped reading."""


@contextmanager
def _open_without_links(folder: Path | str, *names: str) -> Iterator[int]:
    """Opens a path below `folder` without following links.

    A link on the way raises OSError. If the last name is a link, the handle refers to the link itself.
    """
    handle = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        for name in names:
            parent, handle = handle, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=handle)
            os.close(parent)
        yield handle
    finally:
        os.close(handle)


def connect(pod_folder: Path, volume: str) -> socket.socket | None:
    """Connects to the socket in one of the pod's emptyDirs. Returns None if nothing listens there."""
    with (
        suppress(OSError),
        _open_without_links(pod_folder / "volumes/kubernetes.io~empty-dir", volume, channel.SOCKET) as found,
    ):
        if stat.S_ISSOCK(os.fstat(found).st_mode):
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(_SOCKET_TIMEOUT)
            # Connect through the open handle. The whole path would not fit in a socket's address, and the
            # tenant could change what it leads to in the meantime.
            if connection.connect_ex(f"/proc/self/fd/{found}") == 0:
                return connection
            connection.close()
    return None


class CheckConnection:
    """A connection to a check's running container, with the request that it has sent.

    Creating one raises RequestRefused if anything else listens on the socket.
    """

    def __init__(self, connection: socket.socket, pod: PendingPod, pod_folder: Path) -> None:
        self._connection = connection
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        self.pid: int = struct.unpack("3i", credentials)[0]  # the listener's process id on the host
        self.container = _identify(self.pid, pod, pod_folder)
        self.variables = self._read_request()  # the pod's fabric variables, such as NCCL's

    def _read_request(self) -> dict[str, str]:
        data, deadline = b"", time.monotonic() + _SOCKET_TIMEOUT
        try:
            while b"\n" not in data:
                if time.monotonic() > deadline or not (chunk := self._connection.recv(4096)):
                    raise TimeoutError
                if len(data := data + chunk) > channel.MAX_REQUEST_BYTES:
                    raise RequestRefused(f"its request is over {channel.MAX_REQUEST_BYTES} bytes")
            request = json.loads(data)
            if request["check"] != self.container.check:
                raise RequestRefused("it asks for another check than its container's")
            return channel.fabric_variables(request.get("variables", {}))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise RequestRefused("its request is incomplete or malformed") from error

    def send(self, **fields: Any) -> None:
        """Sends one message, or raises ContainerGone."""
        try:
            self._connection.sendall(channel.line(**fields))
        except OSError as error:
            raise ContainerGone from error

    def has_left(self, seconds: float = 0) -> bool:
        """Says whether the container has closed the connection, after waiting up to `seconds` for that.

        The container sends nothing after its request, so any input counts as the end.
        """
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        return bool(poller.poll(seconds * 1000))


def _identify(pid: int, pod: PendingPod, pod_folder: Path) -> CheckContainer:
    """Returns the check's container in which the process runs, or raises RequestRefused.

    The container is recognised by its termination log. The kubelet mounts a different file there for each
    container, and no tenant can fake that file. The kubelet also runs no app container while an ordinary init
    container is running, so a request from a pod that has started is refused.
    """
    if not pod.started:
        with suppress(OSError), _open_without_links(f"/proc/{pid}/root", "dev", "termination-log") as mounted:
            for container in pod.checks:
                logs = (pod_folder / "containers" / container.name).glob("*")
                if any(os.path.samestat(os.fstat(mounted), log.lstat()) for log in logs):
                    return container
    raise RequestRefused("it is not one of the pod's checks, or the pod has started")
