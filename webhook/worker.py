"""gunicorn's threaded worker, made safe from clients that stall. The original waits for them for ever."""

import select
import socket
import time
from contextlib import suppress
from typing import Any

from gunicorn import util
from gunicorn.workers.gthread import ThreadWorker

REQUEST_SECONDS = 3
_LINGER_MS = 50


class ImpatientWorker(ThreadWorker):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._deadlines: dict[Any, float] = {}

    def handle(self, conn: Any) -> bool:
        """Runs in a thread of the pool. True keeps the connection."""
        next_request = select.poll()
        next_request.register(conn.sock, select.POLLIN)
        # In a burst the next request follows at once. Waiting for it here saves two changes of thread, and
        # keeps nobody waiting while there is a thread for every connection.
        while (
            (keep := self._step(conn)) and self.nr_conns < self.cfg.threads and next_request.poll(_LINGER_MS)
        ):
            pass
        if not keep:
            # Closing waits for the client. gunicorn would do that in the thread that serves all the others.
            util.close_graceful(conn.sock)
        return keep

    def _step(self, conn: Any) -> bool:
        self._deadlines[conn] = time.monotonic() + REQUEST_SECONDS
        try:
            return bool(super().handle(conn)) if conn.initialized else self._shake_hands(conn)
        finally:
            del self._deadlines[conn]

    def _shake_hands(self, conn: Any) -> bool:
        """The API server opens connections that it may not use for a while: those wait without a thread."""
        try:
            conn.init()
        except OSError as error:
            self.log.debug("TLS handshake failed: %s", error)
            return False
        return True

    def notify(self) -> None:
        """The main loop calls this at least once a second."""
        super().notify()
        now = time.monotonic()
        for conn, deadline in self._deadlines.copy().items():
            if deadline < now:
                # The blocked read ends, and a refusal can still be sent; if that stalls too, so does writing.
                how = socket.SHUT_RD if now - deadline < REQUEST_SECONDS else socket.SHUT_RDWR
                with suppress(OSError):
                    socket.socket.shutdown(conn.sock, how)
