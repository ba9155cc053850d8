"""The controller as a process: it keeps its cache warm until it is elected, and then leads."""

import gc
import logging
import os
import signal
import sys
import threading
from itertools import islice
from typing import Any, NoReturn

from prometheus_client import CollectorRegistry, ProcessCollector

from gpugate import __version__
from gpugate.api.names import LEASE
from gpugate.config.root import Settings
from gpugate.kube.client import Api
from gpugate.kube.election import Election, Term
from gpugate.kube.probes import count_problems, serve_probes
from gpugate.kube.workqueue import WorkQueue
from gpugate.util.errors import GpugateError
from monitor.controller.admissions import admissions
from monitor.controller.cache.cluster import ClusterCache
from monitor.controller.capacity_metrics import CapacityMetrics
from monitor.controller.events import EventRecorder, RecordEvent
from monitor.controller.explanations.exits import ExitReviews
from monitor.controller.explanations.waiting import WaitingForHeldNodes
from monitor.controller.gangs.matchmaker import GroupWriter, Matchmaker
from monitor.controller.gangs.results import PeerResults
from monitor.controller.history.receivers import notifications
from monitor.controller.history.recorder import Recorder
from monitor.controller.history.sweeper import Sweeper
from monitor.controller.janitor.service import Janitor
from monitor.controller.manager import Manager
from monitor.controller.metrics import Metrics, set_aside
from monitor.controller.node.budgets import Budget
from monitor.controller.node_reconciler import NodeReconciler
from monitor.controller.notices.service import notices
from monitor.controller.reconciler import ControllerContext, Reconciler
from monitor.controller.rights import Rights
from monitor.controller.rolls.metrics import RollMetrics
from monitor.controller.rolls.service import Rolls
from monitor.controller.runner_starts import RunnerStarts
from monitor.controller.serving.service import ServingLabels
from monitor.controller.stream import Stream
from monitor.controller.writer import Writer

log = logging.getLogger(__name__)

_MAX_NAMED = 20  # the most unreadable objects that the Lease names
_YOUNG_OBJECTS = 2000  # the garbage collector's first threshold; this is the default from Python 3.13 on


class Controller:
    def __init__(self, api: Api, settings: Settings, namespace: str) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._metrics = Metrics(settings, self._registry)
        self._election = Election(api, namespace, LEASE, duration=settings.controller.lease_duration)
        self._election.news = self._report
        self._cache = ClusterCache(api, settings, namespace)
        self._cache.on_pod.append(self._metrics.count_checks)
        CapacityMetrics(self._cache, self._registry, self._election.leading)
        context = ControllerContext(
            api, settings, namespace, self._cache, WorkQueue(), self._election.leading
        )
        rights, events = Rights(context), EventRecorder(context)
        writer = Writer(context, self._metrics, on_denied=rights.check_soon)
        self._nodes = NodeReconciler(
            context, self._metrics, writer, Stream(events.record, self._metrics.count_transition)
        )
        reconcilers: list[Reconciler[Any]] = [rights, events, writer, self._nodes]
        reconcilers += self._leaders_reconcilers(context, events.record)
        self._manager = Manager(context.queue, reconcilers, context.leading)

    def _leaders_reconcilers(
        self, context: ControllerContext, record_event: RecordEvent
    ) -> list[Reconciler[Any]]:
        """Returns the reconcilers for all of the leader's other work, besides the decisions about nodes."""
        group_writer, budgets = GroupWriter(context), self._nodes.planner.fleet.budgets
        context.cache.on_pod.append(PeerResults(context, record_event).on_pod)
        RollMetrics(context, self._registry)
        return [
            *notices(context, self._registry, record_event),
            ServingLabels(context, record_event),
            group_writer,
            Matchmaker(context, group_writer),
            RunnerStarts(context),
            ExitReviews(context, record_event),
            WaitingForHeldNodes(context),
            *admissions(context, self._registry, record_event, lambda: budgets.used(Budget.NODES)),
            Recorder(context),
            Sweeper(context),
            *notifications(context, self._registry),
            Rolls(context, record_event, self._nodes.planner.fleet),
            Janitor(context),
        ]

    def serve(self, address: str, port: int) -> None:
        """Runs the controller, as a standby and then as the leader, until SIGTERM or SIGINT."""
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        count_problems(self._registry, self._problems)
        serve_probes(
            address, port, registry=self._registry, fatal=self._manager.failures, unready=self._unready
        )
        threading.Thread(target=self._tune_garbage_collector, name="collector", daemon=True).start()
        self._manager.start()
        self._cache.start(pods_wait_for=self._nodes.counted)
        log.info("standing by", extra={"identity": self._election.identity})
        if self._election.acquire(stop, is_prepared=self._cache.is_warm):
            self._lead(stop)

    def _tune_garbage_collector(self) -> None:
        """Keeps the garbage collector from scanning the whole cache, as a scan stalls a burst of taints."""
        gc.set_threshold(_YOUNG_OBJECTS)
        self._cache.pods_synced.wait()
        gc.freeze()

    def _lead(self, stop: threading.Event) -> None:
        """Renews the Lease until the process is stopped, a worker fails or the Lease is lost."""
        log.info("elected")
        self._metrics.leader.set(1)
        self._manager.lead()
        while not stop.wait(self._election.interval):
            if failures := self._manager.failures():
                self._election.resign()  # so that the standby can take over at once
                raise GpugateError(f"the controller cannot go on: {'; '.join(failures)}")
            if not self._election.renew():
                _restart_as_standby()
        self._election.resign()

    def _own_problems(self) -> list[str]:
        return [*self._manager.problems(), *self._cache.problems()]

    def _problems(self) -> list[str]:
        return [*filter(None, [self._election.problem]), *self._own_problems()]

    def _unready(self) -> list[str]:
        listing = self._cache.still_listing()
        return [*self._problems(), *([f"it is still listing {', '.join(listing)}"] if listing else [])]

    def _report(self) -> Term:
        """Returns what the leader writes into the Lease, for `gpugate status` and `gpugate doctor`."""
        objects = sorted(set_aside(self._nodes.planner, self._cache).items())
        named = (f"{resource}/{name}: {why}" for (resource, name), why in objects)
        return Term(
            release=__version__,
            problems=tuple(self._own_problems()),
            listing=tuple(self._cache.still_listing()),
            set_aside=tuple(islice(named, _MAX_NAMED)),
        )


def _restart_as_standby() -> NoReturn:
    """Replaces this process with a new one, which ends every thread and every API call at once.

    Unlike an exit, this causes no container restart, and so no back-off by the kubelet.
    """
    log.warning("the leader's lease has lapsed: standing by again")
    os.execv(sys.executable, sys.orig_argv)
