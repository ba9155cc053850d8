"""An HTTP proxy on loopback in front of the sandbox's API server, which can refuse chosen requests."""

import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


class Gateway:
    def __init__(self, plane):
        self.requests = []  # the method and the path of each
        self.refuses = lambda method, path: None  # returns an HTTP status to refuse with
        self._upstream = urllib3.connection_from_url(plane.url, ca_certs=str(plane.pki.ca), maxsize=64)
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError, urllib3.exceptions.HTTPError):
                    gateway._answer(self)

            do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(128)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*plane.pki.issue("gateway", "CN=gateway", "127.0.0.1"))
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append((request.command, request.path))
        if status := self.refuses(request.command, request.path):
            request.wfile.write(
                b"HTTP/1.0 %d Refused\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n" % status
            )
            return
        answer = self._upstream.urlopen(
            request.command, request.path, body, dict(request.headers), retries=False, preload_content=False
        )
        request.wfile.write(
            b"HTTP/1.1 %d \r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n" % answer.status
        )
        for data in answer.stream():
            request.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        request.wfile.write(b"0\r\n\r\n")
