"""The plain HTTP port of a service: its metrics, and the kubelet's probes.

1. Liveness fails when a thread has died or hangs, since a restart fixes that. It never depends on the API.
2. Readiness fails while the service has a problem, and the answer's body names it.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, Gauge, MetricsHandler

from gpugate.util.errors import GpugateError

log = logging.getLogger(__name__)

Problems = Callable[[], Sequence[str]]


def on_thread_death(call: Callable[[str], object]) -> None:
    """Arranges that a thread which ends with an error is logged, and that `call` gets its name."""

    def hook(death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "unknown"
        call(name)
        log.error("a thread has died", extra={"which": name}, exc_info=death.exc_value)

    threading.excepthook = hook


def count_problems(registry: CollectorRegistry, problems: Problems) -> None:
    """Registers a gauge of the number of problems."""
    meaning = "Stale watches and missing rights; /readyz names them."
    Gauge("gpugate_api_problems", meaning, registry=registry).set_function(lambda: len(problems()))


def serve_probes(
    address: str, port: int, *, registry: CollectorRegistry, fatal: Problems = tuple, unready: Problems
) -> ThreadingHTTPServer:
    """Serves /metrics, /healthz and /readyz from a thread."""
    dead: list[str] = []
    on_thread_death(lambda name: dead.append(f"the thread {name} has died"))
    probes = {"/healthz": lambda: [*dead, *fatal()], "/readyz": unready}

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
                return
            if path in probes:
                problems = probes[path]()
                status, body = 503 if problems else 200, ("\n".join(problems or ["ok"]) + "\n").encode()
            else:
                status, body = 404, b"try /metrics, /healthz or /readyz\n"
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    try:
        server = ThreadingHTTPServer((address, port), Handler.factory(registry))
    except OSError as error:
        raise GpugateError(f"cannot listen on {address}:{port}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
    return server
