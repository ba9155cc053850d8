"""Lets the members of an `nccl-peers` group exchange messages over TCP.

The first member listens, and the others connect to it. In each exchange, the first member collects one line
of JSON from every member and sends all of them back to everyone.
"""

import hmac
import json
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any

from gpugate.checking.groups import Assignment

_MAX_LINE_BYTES = 1 << 18
_GREETING_TIMEOUT = 1.0  # seconds for a new connection to send its member number and secret
# Extra seconds that a member waits for the first member's reply. The first member may have begun its own wait
# later.
_LAG = 3.0
# A mesh's CNI plugin redirects a pod's traffic before any init container runs, to a proxy that starts later.
_LIKELY_CAUSES = "a NetworkPolicy or a service mesh may be in the way"


class GroupLost(Exception):
    """This member cannot work with its group. The message says why."""


class _Connection:
    """A TCP connection that carries lines of JSON."""

    def __init__(self, stream: socket.socket) -> None:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self._rest = stream, b""

    def send(self, value: object) -> None:
        self.socket.settimeout(_LAG)
        self.socket.sendall(json.dumps(value).encode() + b"\n")

    def receive(self, deadline: float) -> Any:
        """Returns the next message, or raises OSError or ValueError.

        A message that has already arrived is returned even after the deadline.
        """
        while b"\n" not in self._rest:
            self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
            if len(self._rest) > _MAX_LINE_BYTES or not (chunk := self.socket.recv(1 << 16)):
                raise ConnectionError
            self._rest += chunk
        line, _, self._rest = self._rest.partition(b"\n")
        return json.loads(line)


class Rendezvous:
    def __init__(self, group: Assignment, stack: ExitStack, timeout: float) -> None:
        """Connects the group, or raises GroupLost. The first member goes on without members that are late."""
        self._group, self._stack = group, stack
        self._connections: dict[int, _Connection] = {}
        self._lag = timeout
        address, deadline = (str(group.address), group.port), time.monotonic() + timeout
        if group.me == 0:
            self._accept_members(address, deadline)
        else:
            self._connect_to_first(address, deadline)

    def _accept_members(self, address: tuple[str, int], deadline: float) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            listener = socket.create_server(address, family=family)
        except OSError as error:
            raise GroupLost(f"it cannot listen on port {address[1]}: {error.strerror}") from error
        expected = set(range(1, len(self._group.members)))
        with listener:
            while expected - self._connections.keys() and (seconds_left := deadline - time.monotonic()) > 0:
                listener.settimeout(seconds_left)
                with suppress(OSError, ValueError, TypeError, RecursionError):
                    connection = _Connection(self._stack.enter_context(listener.accept()[0]))
                    member, secret = connection.receive(time.monotonic() + _GREETING_TIMEOUT)
                    if hmac.compare_digest(secret, self._group.secret) and member in expected:
                        self._connections.setdefault(member, connection)
                    else:
                        connection.socket.close()
        if not self._connections:
            raise GroupLost(f"no other member of its group connected; {_LIKELY_CAUSES}")

    def _connect_to_first(self, address: tuple[str, int], deadline: float) -> None:
        while (seconds_left := deadline - time.monotonic()) > 0:
            try:
                connection = _Connection(
                    self._stack.enter_context(socket.create_connection(address, seconds_left))
                )
                connection.send([self._group.me, self._group.secret])
            except OSError:
                time.sleep(0.05)
            else:
                self._connections[0] = connection
                return
        first = self._group.members[0].node
        raise GroupLost(f"its group's member on {first} cannot be reached; {_LIKELY_CAUSES}")

    def share(self, message: object, timeout: float) -> dict[int, Any]:
        """Sends this member's message, and returns every member's message by the member's number.

        A member that is too slow, or has gone, is left out of this and all later exchanges.
        """
        deadline = time.monotonic() + timeout
        # Before the first exchange, the first member may still be waiting for others to connect.
        lag, self._lag = self._lag, _LAG
        if self._group.me != 0:
            try:
                self._connections[0].send(message)
                return {int(member): sent for member, sent in self._connections[0].receive(deadline + lag)}
            except (OSError, ValueError, TypeError) as error:
                raise GroupLost(f"its group's member on {self._group.members[0].node} went away") from error
        messages = {0: message}
        for member, connection in list(self._connections.items()):
            try:
                messages[member] = connection.receive(deadline)
            except (OSError, ValueError):
                self._connections.pop(member).socket.close()
        for connection in self._connections.values():
            with suppress(OSError):
                connection.send(list(messages.items()))
        return messages
