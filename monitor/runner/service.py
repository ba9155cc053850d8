"""The runner's main loop.

It watches the node's pods and its GpuNode, and starts two kinds of work. A pending pod with checks gets a
session, which answers those checks. A test that the controller asks for in the GpuNode gets a thread.
"""

import fcntl
import logging
import os
import signal
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector

from gpugate.api.baselines import Baselines
from gpugate.api.names import BASELINES_CONFIGMAP
from gpugate.api.runner_report import Retest
from gpugate.api.runs import Purpose, Run
from gpugate.checking.policy import Policies
from gpugate.config.root import Settings
from gpugate.kube.backoff import Backoff
from gpugate.kube.client import GPUNODES, PODS, Api, namespaced
from gpugate.kube.informer import Informer
from gpugate.kube.probes import count_problems, serve_probes
from monitor.agent.host import Host
from monitor.runner.boot_test import BootTestRun
from monitor.runner.borrowed_run import BorrowedRun
from monitor.runner.lent_test import LentTestRun
from monitor.runner.metrics import Metrics
from monitor.runner.node_state import NodeState, read_node_state
from monitor.runner.pods import BoundPod, PendingPod, read_bound_pod, read_pending_pod, salvage_bound_pod
from monitor.runner.publisher import Publisher
from monitor.runner.session import PodSession, Services
from monitor.runner.tester import Tester

log = logging.getLogger(__name__)

_SYNC_TIMEOUT = 5.0
# The age in seconds beyond which a request for a boot test is ignored. A running controller has given up on
# it by then. If the controller is down, it could not stop the test when an operator pauses gpugate.
_MAX_BOOT_TEST_AGE = 300.0
_NO_KUBELET = "the kubelet's pod-resources socket was not found: set runner.kubeletRoot"


class Runner:
    def __init__(
        self, settings: Settings, host: Host, api: Api, namespace: str, node: str, scratch: Path
    ) -> None:
        self._name, self._registry = node, CollectorRegistry()
        self._settings, self._host, self._api = settings, host, api
        self._lock_folder, self._serving = host.state_file.parent, threading.Event()
        self._tester = Tester(settings, host, scratch, self._node_state)
        self._publisher = Publisher(api, node, host, self._node_state, self._tester.kubelet_root)
        self._services = Services(
            host.root,
            Policies(settings),
            self._tester,
            self._publisher,
            Metrics(self._registry),
            self._serving,
        )
        self._sessions: dict[str, PodSession] = {}  # by the pod's uid
        self._started_test_id = ""  # the `step` of the latest test that was started for the controller
        self._starting = threading.Lock()
        self._gpunodes = Informer(
            api,
            GPUNODES,
            transform=read_node_state,
            on_change=self._on_gpunode,
            query={"fieldSelector": f"metadata.name={node}"},
            backoff_once_synced=Backoff(1, 10),
        )
        self._baselines_key = f"{namespace}/{BASELINES_CONFIGMAP}"
        self._baselines = Informer(
            api,
            namespaced(namespace, "configmaps"),
            transform=Baselines.read,
            on_change=lambda *_: self._publisher.wake.set(),
            query={"fieldSelector": f"metadata.name={BASELINES_CONFIGMAP}"},
            backoff_once_synced=Backoff(1, 10),
        )
        self._pods = Informer(
            api,
            PODS,
            transform=partial(read_bound_pod, kinds=settings.resource_names),
            salvage=salvage_bound_pod,
            query={"fieldSelector": f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"},
            backoff_once_synced=Backoff(0.5, 5),
        )
        self._pods.add_store(read_pending_pod, self._on_pod)

    def serve(self, address: str, port: int) -> None:
        """Runs until SIGTERM. A check's container that is still waiting then asks the next runner."""
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        ProcessCollector(registry=self._registry)
        count_problems(self._registry, self._problems)
        serve_probes(address, port, registry=self._registry, unready=self._unready)
        # For readiness, this keeps testing that the runner can start a check in an unprivileged process.
        threading.Thread(target=self._tester.confinement.run_forever, name="confinement", daemon=True).start()
        self._gpunodes.start().synced.wait(_SYNC_TIMEOUT)
        self._baselines.start().synced.wait(_SYNC_TIMEOUT)
        self._pods.start().synced.wait(_SYNC_TIMEOUT)
        threading.Thread(target=self._take_over, name="take over", daemon=True).start()
        stop.wait()

    def _take_over(self) -> None:
        """Waits until no other runner is on the node, and then starts to serve.

        An upgrade starts the new runner before it ends the old one, and two must not load the same GPUs.
        The lock's file is never closed, so the lock lasts until this process exits.
        """
        fcntl.flock(os.open(self._lock_folder, os.O_RDONLY), fcntl.LOCK_EX)
        self._serving.set()
        self._publisher.thread.start()
        self._start_requested_test()
        log.info("serving", extra={"node": self._name, "kubeletRoot": self._tester.kubelet_root()})

    def _node_state(self) -> NodeState:
        """Returns what the GpuNode says, with the fleet's baselines if their ConfigMap has been read."""
        known = self._gpunodes.get(self._name) or NodeState()
        return replace(known, baselines=self._baselines.get(self._baselines_key) or known.baselines)

    def _problems(self) -> list[str]:
        parts = (self._gpunodes, self._baselines, self._pods, self._publisher)
        return [part.problem for part in parts if part.problem]

    def _unready(self) -> list[str]:
        """Returns the reasons why the readiness probe fails, if any."""
        if not self._tester.kubelet_root():
            return [_NO_KUBELET]
        if problem := self._tester.confinement.problem:
            return [problem]
        if problems := self._problems():
            return problems
        return [] if self._pods.synced.is_set() else ["the runner has not listed the node's pods yet"]

    def _on_pod(self, key: str, old: PendingPod | None, new: PendingPod | None) -> None:
        """Keeps one session for each pending pod."""
        if old and not (new and new.uid == old.uid):
            self._sessions.pop(old.uid).ended.set()
        if new and new.uid in self._sessions:
            self._sessions[new.uid].pod = new
        elif new:
            session = self._sessions[new.uid] = PodSession(new, self._services)
            if new.checks:
                threading.Thread(target=session.serve, name=f"pod {key}", daemon=True).start()

    def _on_gpunode(self, name: str, old: NodeState | None, new: NodeState | None) -> None:
        """Forgets the cached passes unless the node has stayed healthy, and starts any requested test."""
        # A change of state also shows an incident that began and ended while the watch was down.
        has_stayed_calm = old and new and new.is_calm and old.spec.since == new.spec.since
        if not has_stayed_calm:
            self._tester.passes.clear()
        self._publisher.wake.set()
        self._start_requested_test()

    def _requested_test(self) -> Run | None:
        """Returns the test that the controller is waiting for the runner to do, if any."""
        run = self._node_state().spec.run_under_way
        return run if run and run.by_runner else None

    def _start_requested_test(self) -> None:
        """Starts the requested test once. The informer's thread and `_take_over` can call this together."""
        with self._starting:
            run = self._requested_test()
            if run is None or run.step == self._started_test_id or not self._serving.is_set():
                return
            self._started_test_id = run.step
        perform = self._boot_test if run.plan.purpose is Purpose.BOOT else self._retest
        threading.Thread(target=perform, args=[run], name=run.step, daemon=True).start()

    def _bound_pods(self) -> list[BoundPod] | None:
        return list(self._pods.snapshot().values()) if self._pods.is_current else None

    def _boot_test(self, run: Run) -> None:
        """Runs the boot test, unless the request is too old or from before a reboot.

        Such a request stays unanswered. That tells the controller that the node rebooted during the test.
        """
        asked = self._node_state().spec.boot_test
        is_of_this_boot = asked is not None and asked.boot_id == self._host.boot().id
        if not is_of_this_boot or self._api.now() > run.started + _MAX_BOOT_TEST_AGE:
            return
        self._borrow_gpus(BootTestRun, run)

    def _borrow_gpus(self, kind: type[BorrowedRun], run: Run) -> None:
        """Runs a test on GPUs that no pod is using, and publishes its answer."""
        deadline = time.monotonic() + _SYNC_TIMEOUT
        while not self._pods.is_current and time.monotonic() < deadline:  # the runner has only just started
            time.sleep(0.05)
        test = kind(run, self._services, self._settings, self._host, self._node_state, self._bound_pods)
        answer = test.perform()
        about = {"step": run.step, "purpose": run.plan.purpose, "doubt": answer.doubt}
        log.info("a test on idle GPUs has ended", extra=about)
        self._publisher.answer(answer)

    def _retest(self, run: Run) -> None:
        """Runs a test on the GPUs of the pod whose uid is `run.holder`.

        That is an idle pod which lends its GPUs, as Slurm's does, or a pod that has not started yet. The
        answer's `doubt` says why the test gave no verdict.
        """
        if any(pod.uid == run.holder and pod.lends_gpus for pod in self._pods.snapshot().values()):
            self._borrow_gpus(LentTestRun, run)
            return

        def is_wanted() -> bool:
            requested = self._requested_test()
            return requested is not None and requested.step == run.step

        if session := self._sessions.get(run.holder):
            self._publisher.answer(session.retest(run, is_wanted))
        else:
            self._publisher.answer(Retest(step=run.step, doubt="the pod has started or gone"))
