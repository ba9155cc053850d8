"""The service behind `gpugate agent`. It connects the sources, the monitor, the writers and the informers."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector

from gpugate.api.findings import Finding
from gpugate.api.record import Json
from gpugate.api.report import AgentInstructions
from gpugate.config.root import Settings
from gpugate.kube.backoff import Backoff
from gpugate.kube.client import GPUNODES, NODES, PODS, Api
from gpugate.kube.informer import Informer
from gpugate.kube.probes import count_problems, serve_probes
from gpugate.util.errors import GpugateError
from monitor.agent.cluster import view_gpunode, view_node
from monitor.agent.host import Host
from monitor.agent.loops import SourceLoops, now
from monitor.agent.metrics import AgentMetrics
from monitor.agent.monitor import Monitor
from monitor.agent.publish.conditions import ConditionWriter
from monitor.agent.publish.events import EventWriter
from monitor.agent.publish.loop import Writer
from monitor.agent.publish.report import ReportWriter, StateWriter
from monitor.agent.state import State, load_state, newest
from monitor.agent.users import DeviceUsers, read_gpu_pod

log = logging.getLogger(__name__)

T = TypeVar("T")

_SUPERVISE_INTERVAL = 2.0  # seconds
_SYNC_TIMEOUT = 3.0  # seconds to wait for the API server at start-up, if there is a state file to resume from


class Agent:
    """Runs the agent's threads, and exits if one of them dies, so that the kubelet restarts the agent."""

    def __init__(self, settings: Settings, host: Host, api: Api, node: str) -> None:
        self._settings, self._host, self._api, self._name = settings, host, api, node
        self._stopped, self._running, self._cluster_changed = (
            threading.Event(),
            threading.Event(),
            threading.Event(),
        )
        self._nodes = self._informer(NODES, lambda node: view_node(node, settings.resource_names))
        self._gpunodes = self._informer(GPUNODES, view_gpunode)
        self._parts: list[Informer[Any] | Writer] = [self._nodes, self._gpunodes]

    def _informer(self, path: str, transform: Callable[[Json], T]) -> Informer[T]:
        """Creates an informer for the one object at `path` that has the node's name."""
        return Informer(
            self._api,
            path,
            transform=transform,
            on_change=lambda *_: self._cluster_changed.set(),
            query={"fieldSelector": f"metadata.name={self._name}"},
            # Reconnect slowly: every node has these informers, and reporting needs only their first list.
            backoff_once_synced=Backoff(1, 30),
        )

    def serve(self, address: str, port: int) -> None:
        """Runs until SIGTERM, and serves the probes and metrics at this address.

        The agent is ready even without a driver, because reporting a missing driver is part of its job.
        """
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: threading.Thread(target=self._stop).start())
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        count_problems(registry, self._problems)
        serve_probes(address, port, registry=registry, unready=self._unready)
        log_since = time.time() - self._settings.agent.kernel_log.lookback
        self._nodes.start()
        self._gpunodes.start()
        state = self._load_state()
        if not self._stopped.is_set():
            monitor = Monitor(self._settings, self._host.boot(), state)
            self._run(
                monitor, SourceLoops(self._settings, self._host, monitor, log_since=log_since), registry
            )

    def _stop(self) -> None:
        self._stopped.set()
        self._cluster_changed.set()

    def _problems(self) -> list[str]:
        return [part.problem for part in self._parts if part.problem]

    def _unready(self) -> list[str]:
        """Returns the reasons for which the readiness probe fails."""
        if problems := self._problems():
            return problems
        if not self._running.is_set() or self._nodes.get(self._name) is None:
            return ["the agent has yet to find its node"]
        return []

    def _load_state(self) -> State | None:
        """Returns the state to resume from: the newer of the state file and the GpuNode's report."""
        state = load_state(self._host.state_file)
        if state and state.node != self._name:  # the file came with another machine's disk image
            state = None
        # With no state file, wait without limit. Only the GpuNode's report then has the active faults, and
        # the agent could publish nothing without the API server anyway.
        give_up = time.monotonic() + (_SYNC_TIMEOUT if state else float("inf"))
        for informer in (self._gpunodes, self._nodes):
            while not informer.synced.wait(0.2):
                if self._stopped.is_set() or time.monotonic() >= give_up:
                    break
        if self._nodes.synced.is_set() and not self._nodes.get(self._name):
            log.warning("the cluster has no such node yet", extra={"node": self._name})
        gpunode = self._gpunodes.get(self._name)
        return newest(state, gpunode.report if gpunode else None)

    def _follow_users(self, users: DeviceUsers) -> None:
        """Starts the informer and the thread that track which pod has which devices."""
        pods = Informer(
            self._api,
            PODS,
            transform=partial(read_gpu_pod, kinds=self._settings.resource_names),
            on_change=lambda *_: users.wake.set(),
            query={
                "fieldSelector": f"spec.nodeName={self._name},status.phase!=Succeeded,status.phase!=Failed"
            },
            backoff_once_synced=Backoff(1, 30),
        )
        self._parts.append(pods.start())
        threading.Thread(target=users.follow, args=[pods, now], name="users", daemon=True).start()

    def _run(self, monitor: Monitor, loops: SourceLoops, registry: CollectorRegistry) -> None:
        """Connects the parts, starts their threads, and supervises them until the agent is stopped."""
        api, name, settings = self._api, self._name, self._settings.agent
        conditions = ConditionWriter(api, name, monitor, heartbeat=settings.heartbeat)
        users = DeviceUsers(self._settings, self._host, monitor.facts)
        report = ReportWriter(api, name, monitor, users, self._host, heartbeat=settings.heartbeat)
        events = EventWriter(api, name, monitor, interval=settings.event_interval)
        saver = StateWriter(self._host.state_file, name, monitor)
        writers = (conditions, report, saver, events)
        self._parts += writers
        registry.register(AgentMetrics(monitor, writers))

        def wake() -> None:
            for writer in writers:
                writer.wake.set()

        def apply_cluster_state() -> None:
            node, gpunode = self._nodes.get(name), self._gpunodes.get(name)
            instructions = gpunode.instructions if gpunode else AgentInstructions()
            if instructions.release_driver:
                loops.nvml.release("a GPU needs a reset, which fails while the driver is open")
            else:
                loops.nvml.release(node.release_reason if node else "")
            monitor.facts.usual_shape = instructions.usual_shape
            monitor.facts.offers_rdma = node is not None and node.offers_rdma
            monitor.acknowledge(instructions.acknowledged)
            conditions.update_observed(node.conditions if node else None)
            report.update_observed(gpunode)

        def on_warning(finding: Finding) -> None:
            users.note(finding, now())
            events.add_warning(finding)

        monitor.on_change, monitor.on_warning = wake, on_warning
        users.on_change = report.wake.set
        self._follow_users(users)
        apply_cluster_state()
        loops.start()
        for writer in writers:
            writer.thread.start()
        self._running.set()
        log.info("watching", extra={"node": name})
        while not self._stopped.is_set():
            if self._cluster_changed.wait(_SUPERVISE_INTERVAL):
                self._cluster_changed.clear()
                apply_cluster_state()
            loops.check_deadlines()
            if not (loops.alive() and all(writer.thread.is_alive() for writer in writers)):
                raise GpugateError("a thread of the agent has ended; see the log above")
        loops.stop()
        for writer in writers:
            writer.stop()
        saver.finish()
