"""A TCP relay on loopback, which stands between one controller and the sandbox's API server."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        self._target = ("127.0.0.1", urlsplit(url).port)
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.url = f"https://127.0.0.1:{self._server.getsockname()[1]}"
        self.dropping = False  # as in a partition: nothing passes, and nothing says so
        self.refusing = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for connection in (self._server, *self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connect(self._server.accept()[0])

    def _connect(self, client):
        try:
            if self.refusing:
                raise ConnectionRefusedError
            upstream = socket.create_connection(self._target)
        except OSError:
            client.close()
            return
        self._sockets += [client, upstream]
        for ends in ((client, upstream), (upstream, client)):
            threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self.dropping:
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
