"""Runs the webhook.

gunicorn's workers admit pods, and one more process keeps the certificate and serves probes.
"""

import gc
import logging
import os
import socket
import ssl
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from certs.keeper import Keeper
from gpugate.checking.policy import Policies
from gpugate.config.root import Settings
from gpugate.kube.client import Api
from gpugate.kube.probes import on_thread_death, serve_probes
from gpugate.util.errors import GpugateError
from webhook.app import create_app
from webhook.facts import ClusterFacts
from webhook.metrics import Metrics, scraped_registry
from webhook.worker import DeadlineWorker

log = logging.getLogger(__name__)


class _Logger(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        """Sends gunicorn's own log lines to gpugate's log."""
        self.error_log.propagate = True


class Server(BaseApplication):  # type: ignore[misc]
    """Serves `load()` over TLS, with the key and certificate that are in the file `pem` at the time."""

    def __init__(
        self, load: Callable[[], Flask], *, bind: str, pem: Path, workers: int, **hooks: Any
    ) -> None:
        self._load = load
        self._options = {
            "bind": bind,
            "workers": workers,
            "worker_class": DeadlineWorker,
            "threads": 256,  # created on demand; a stalled client holds a thread for a few seconds
            # Longer than the API server's idle time-out of 90 s, so that the API server never writes to a
            # connection that is closing.
            "keepalive": 120,
            "graceful_timeout": 10,
            "certfile": str(pem),
            "ssl_context": lambda config, default: _tls_context(pem, pem.stat().st_mtime_ns),
            "worker_tmp_dir": str(pem.parent),
            "control_socket_disable": True,
            "logger_class": _Logger,
            **hooks,
        }
        super().__init__()

    def load_config(self) -> None:
        for key, value in self._options.items():
            self.cfg.set(key, value)

    def load(self) -> Flask:
        return self._load()


@lru_cache(maxsize=1)
def _tls_context(pem: Path, version: int) -> ssl.SSLContext:
    """Loads the certificate.

    `version` is the file's modification time. It is only a cache key, so that a new file is loaded again.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # Without this option, a stalled client would not get the response that says why it was cut off.
    context.options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    context.load_cert_chain(pem)
    return context


def serve(
    settings: Settings,
    connect: Callable[[], Api],
    *,
    namespace: str,
    listen: str,
    port: int,
    metrics_port: int,
    scratch: Path,
) -> None:
    """Runs until SIGTERM. Each process calls `connect` for itself: connections do not survive a fork."""
    # The processes share state through files: the certificate, a mark that a worker has started, and the name
    # of a worker's thread that has died.
    pem, started, died = scratch / "tls.pem", scratch / "worker-started", scratch / "thread-died"
    pem.touch(0o600)
    keeper = Keeper(connect(), namespace, settings.webhook.tls, pem)
    policies = Policies(settings)
    listener = _listen(listen, port)
    _listen(listen, metrics_port).close()  # fail here if the port is taken, so that the user sees the error

    def keep_certificate_and_serve_probes() -> None:
        listener.close()
        keeper.start()
        serve_probes(
            listen,
            metrics_port,
            registry=scraped_registry(lambda: keeper.expiry),
            # Liveness need not test the master, because this process ends with it. It need not test for a
            # worker that hangs either, because the master replaces that worker.
            fatal=lambda: [f"the thread {died.read_text()} of a worker has died"] if died.exists() else [],
            # A stale watch is no reason to stop admitting.
            unready=lambda: (
                [] if keeper.usable() and started.exists() else ["no certificate or no worker yet"]
            ),
        )

    def load() -> Flask:
        on_thread_death(died.write_text)
        facts = ClusterFacts(connect(), namespace, settings.resource_names)
        facts.start()
        return create_app(policies, facts, Metrics(policies.of("").catalogue))

    gc.freeze()  # the forked processes then share these pages with the master, and collect garbage faster
    _in_own_process(keep_certificate_and_serve_probes)
    Server(
        load,
        bind=f"fd://{listener.detach()}",
        pem=pem,
        workers=settings.webhook.workers,
        post_worker_init=lambda worker: started.touch(),
    ).run()


def _in_own_process(start_threads: Callable[[], None]) -> None:
    """Forks a process that runs the threads, and that ends when the master and its workers have ended.

    The master must have no threads, because a worker would hang if it were forked while a thread held an
    OpenSSL lock.
    """
    ended, alive = os.pipe()
    if os.fork():
        os.close(ended)
        return
    try:
        os.close(alive)
        start_threads()
        os.read(ended, 1)  # returns when the master and its workers are gone
    except Exception:
        log.exception("cannot keep the certificate or serve the probes")
    finally:
        os._exit(0)


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        raise GpugateError(f"cannot listen on {address}:{port}: {error.strerror}") from error
