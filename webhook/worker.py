"""gunicorn's threaded worker, with a deadline for each request.

gunicorn's own worker waits for a stalled client for ever, so a few such clients could use up all of its
threads.
"""

import socket
import time
from contextlib import suppress
from typing import Any

from gunicorn import util
from gunicorn.workers.gthread import ThreadWorker

REQUEST_SECONDS = 3


class DeadlineWorker(ThreadWorker):  # type: ignore[misc]
    """Ends a TLS handshake or a request that takes longer than `REQUEST_SECONDS`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._deadlines: dict[Any, float] = {}

    def handle(self, conn: Any) -> bool:
        """Serves one handshake or request, in a thread of the pool. Returns True to keep the connection."""
        self._deadlines[conn] = time.monotonic() + REQUEST_SECONDS
        try:
            keep = bool(super().handle(conn)) if conn.initialized else self._shake_hands(conn)
        finally:
            del self._deadlines[conn]
        if not keep:
            # Close here, because closing waits for the client. gunicorn would close the connection in its
            # main thread, which would delay all other connections.
            util.close_graceful(conn.sock)
        return keep

    def _shake_hands(self, conn: Any) -> bool:
        """Does only the TLS handshake, so that the connection then waits without a thread.

        The API server opens connections that it may not use for a while.
        """
        try:
            conn.init()
        except OSError as error:
            self.log.debug("TLS handshake failed: %s", error)
            return False
        return True

    def notify(self) -> None:
        """Shuts down the connections that are past their deadline. The main loop calls it every second."""
        super().notify()
        now = time.monotonic()
        for conn, deadline in self._deadlines.copy().items():
            if deadline < now:
                # First shut down only reading, which ends a blocked read and still lets an error response be
                # sent. If the connection stalls for another `REQUEST_SECONDS`, shut down writing too.
                how = socket.SHUT_RD if now - deadline < REQUEST_SECONDS else socket.SHUT_RDWR
                with suppress(OSError):
                    socket.socket.shutdown(conn.sock, how)
