"""The controller as a process: it stands by until it is elected, and exits when it no longer leads."""

import logging
import signal
import threading
import time

from prometheus_client import CollectorRegistry, ProcessCollector

from gpugate.core.errors import GpugateError
from gpugate.core.settings.root import Settings
from gpugate.kube.client import Api
from gpugate.kube.election import Election
from gpugate.kube.probes import serve_probes
from monitor.controller.admissions import Admissions
from monitor.controller.capacity_metrics import CapacityMetrics
from monitor.controller.engine import Engine
from monitor.controller.metrics import Metrics

log = logging.getLogger(__name__)

LEASE = "gpugate-controller"
_LONGEST_TURN = 120.0


def serve(api: Api, settings: Settings, namespace: str, *, address: str, port: int) -> None:
    """Returns on SIGTERM or SIGINT."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    metrics = Metrics(settings, registry)
    election = Election(api, namespace, LEASE, duration=settings.controller.lease_duration)
    engine = Engine(api, settings, namespace, metrics, leading=election.leading)
    admissions = Admissions(api, settings, namespace, registry)
    capacity = CapacityMetrics(api, engine.world, registry)
    loop = threading.Thread(target=engine.run, name="decisions", daemon=True)

    def alive() -> bool:
        return not loop.is_alive() or time.monotonic() - engine.last_turn < _LONGEST_TURN

    serve_probes(address, port, registry=registry, alive=alive, ready=lambda: election.reached_api)
    log.info("standing by", extra={"identity": election.identity})
    if not election.acquire(stop):
        return
    log.info("elected")
    metrics.leader.set(1)
    engine.last_turn = time.monotonic()
    loop.start()
    admissions.start()
    capacity.start()
    while not stop.wait(election.interval):
        if not loop.is_alive():
            election.resign()
            raise GpugateError("the controller's loop has failed; see the error above")
        if not election.renew():
            raise GpugateError("the leader's lease has lapsed: exiting, so that a standby can take over")
    election.resign()
