"""The one writer of `status.runner`. It writes when that differs from what it should be, and only then."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable

from gpugate import __version__
from gpugate.api.baselines import NodeType
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import ProvenFailure, Retest, RunnerReport
from gpugate.kube.client import GPUNODES, Api
from monitor.agent.host import Host
from monitor.agent.publish.loop import Allowance, Writer
from monitor.runner.knowledge import Knowledge
from monitor.runner.pods import PendingPod

# A failure that the controller has not taken by then, as during a pause, is left to the pod's own report.
_KEPT_FOR = 600.0
_MOST_FAILURES = 16
# Long enough for the controller to have found free GPUs and repeated the check.
_COUNTED_FOR = 3600.0


class Publisher(Writer):
    name = "results"

    def __init__(
        self,
        api: Api,
        node: str,
        host: Host,
        knowledge: Callable[[], Knowledge],
        kubelet_root: Callable[[], str | None],
    ) -> None:
        super().__init__(heartbeat=60, allowance=Allowance(burst=10, interval=2))
        self._api, self._path, self._host = api, f"{GPUNODES}/{node}/status", host
        self._knowledge, self._kubelet_root, self._root = knowledge, kubelet_root, ""
        self._failures: list[tuple[float, ProvenFailure]] = []
        self._passed: set[str] = set()
        self._passed_on = ""  # the id of the node's type at that time
        self._counted: dict[str, float] = {}  # by code, when it was last seen
        self._has_resumed = False
        self._retest: Retest | None = None
        self._lock = threading.Lock()

    def add_failure(self, pod: PendingPod, result: CheckResult) -> None:
        failure = ProvenFailure(
            id=uuid.uuid4().hex[:12],
            boot_id=self._host.boot().id,
            namespace=pod.namespace,
            pod=pod.name,
            pod_uid=pod.uid,
            result=result,
        )
        with self._lock:
            self._failures = [*self._failures, (time.monotonic(), failure)][-_MOST_FAILURES:]
        self.wake.set()

    def add_counted(self, code: str) -> None:
        """Tells the controller that a pod's report of this inferred failure is genuine."""
        with self._lock:
            self._counted[code] = time.monotonic()
        self.wake.set()

    def add_passes(self, node_type: NodeType | None, tests: Iterable[str]) -> None:
        """Offers these tests as baselines. `node_type` is the one that the node had when they began."""
        if node_type is None:
            return
        with self._lock:
            if node_type.id != self._passed_on:
                self._passed, self._passed_on = set(), node_type.id
            self._passed.update(tests)
        self.wake.set()

    def answer(self, retest: Retest) -> None:
        self._retest = retest
        self.wake.set()

    def write(self, *, beat: bool) -> bool:
        known = self._knowledge()
        run, self._root = known.spec.run, self._kubelet_root() or self._root
        with self._lock:
            if known.published and not self._has_resumed:  # an earlier runner's word stays good
                self._counted = dict.fromkeys(known.published.counted_codes, time.monotonic()) | self._counted
            self._has_resumed |= bool(known.uid)
            self._failures = [
                (at, failure)
                for at, failure in self._failures
                if time.monotonic() < at + _KEPT_FOR and failure.id not in known.spec.seen_failures
            ]
            failures = tuple(failure for _, failure in self._failures)
            self._passed -= known.baselines.tests.get(self._passed_on, frozenset())
            passed, passed_on = tuple(sorted(self._passed)), self._passed_on if self._passed else ""
            counted = sorted(
                code for code, at in self._counted.items() if time.monotonic() < at + _COUNTED_FOR
            )
        awaited = self._retest and run and run.ended is None and run.step == self._retest.step
        report = RunnerReport(
            release=__version__,
            kubelet_root=self._root,
            failures=failures,
            node_type=passed_on,
            passed=passed,
            counted_codes=tuple(counted),
            retest=self._retest if awaited else None,
        )
        if not known.uid or report == known.published:
            return False
        self._api.patch(self._path, {"status": {"runner": {"retest": None} | report.to_json()}})
        return True
