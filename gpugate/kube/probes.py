"""The plain HTTP port of a service: its metrics, and the kubelet's probes."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from gpugate.core.errors import GpugateError


def serve_probes(
    address: str,
    port: int,
    *,
    registry: CollectorRegistry,
    alive: Callable[[], bool],
    ready: Callable[[], bool],
) -> ThreadingHTTPServer:
    """Serves /metrics, /healthz and /readyz from a thread."""
    probes = {"/healthz": alive, "/readyz": ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                status, body = 200, generate_latest(registry)
            elif path in probes:
                status, body = (200, b"ok\n") if probes[path]() else (503, b"not ok\n")
            else:
                status, body = 404, b"try /metrics, /healthz or /readyz\n"
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the log."""

    try:
        server = ThreadingHTTPServer((address, port), Handler)
    except OSError as error:
        raise GpugateError(f"cannot listen on {address}:{port}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
    return server
