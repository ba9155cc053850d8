"""Writes the runner's results to `status.runner` of the GpuNode, where the controller reads them.

The publisher is that field's only writer, and writes only when the content has changed. An inferred failure
is one that gpugate concluded, such as a low speed, and that the hardware did not report. A baseline is a test
that has passed on a type of node.
"""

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
from monitor.runner.node_state import NodeState
from monitor.runner.pods import PendingPod

# A failure is withdrawn if the controller has not taken it within this many seconds, for example because
# gpugate is paused. The controller then has only the result in the pod's own status.
_FAILURE_LIFETIME = 600.0
_MAX_FAILURES = 16
# How many seconds the code of an inferred failure stays published. It is long enough for the controller to
# find free GPUs and repeat the check.
_COUNTED_CODE_LIFETIME = 3600.0


class Publisher(Writer):
    name = "results"

    def __init__(
        self,
        api: Api,
        node: str,
        host: Host,
        node_state: Callable[[], NodeState],
        kubelet_root: Callable[[], str | None],
    ) -> None:
        super().__init__(heartbeat=60, allowance=Allowance(burst=10, interval=2))
        self._api, self._path, self._host = api, f"{GPUNODES}/{node}/status", host
        self._node_state, self._kubelet_root, self._root = node_state, kubelet_root, ""
        self._failures: list[tuple[float, ProvenFailure]] = []  # each with the monotonic time it was added
        self._passed: set[str] = set()  # the tests that have passed here, and are not baselines yet
        self._passed_on = ""  # the id of the node's type when the tests in `_passed` ran
        self._counted: dict[str, float] = {}  # when each inferred failure was last seen, by its code
        self._has_resumed = False
        self._retest: Retest | None = None
        self._lock = threading.Lock()

    def add_failure(self, pod: PendingPod, result: CheckResult) -> None:
        """Reports a failure that needs no confirmation."""
        failure = ProvenFailure(
            id=uuid.uuid4().hex[:12],
            boot_id=self._host.boot().id,
            namespace=pod.namespace,
            pod=pod.name,
            pod_uid=pod.uid,
            result=result,
        )
        with self._lock:
            self._failures = [*self._failures, (time.monotonic(), failure)][-_MAX_FAILURES:]
        self.wake.set()

    def add_counted(self, code: str) -> None:
        """Tells the controller that a pod's report of this inferred failure is genuine."""
        with self._lock:
            self._counted[code] = time.monotonic()
        self.wake.set()

    def add_passes(self, node_type: NodeType | None, tests: Iterable[str]) -> None:
        """Offers passed tests as baselines. `node_type` is the node's type when the tests began."""
        if node_type is None:
            return
        with self._lock:
            if node_type.id != self._passed_on:
                self._passed, self._passed_on = set(), node_type.id
            self._passed.update(tests)
        self.wake.set()

    def answer(self, retest: Retest) -> None:
        """Reports the end of a test that the controller has asked for."""
        self._retest = retest
        self.wake.set()

    def write(self, *, beat: bool) -> bool:
        """Patches the GpuNode if its report is out of date, and returns whether it did."""
        known = self._node_state()
        self._root = self._kubelet_root() or self._root
        with self._lock:
            self._resume(known)
            self._drop_settled(known)
            report = RunnerReport(
                release=__version__,
                kubelet_root=self._root,
                failures=tuple(failure for _, failure in self._failures),
                node_type=self._passed_on if self._passed else "",
                passed=tuple(sorted(self._passed)),
                counted_codes=self._recent_codes(),
                retest=self._awaited_retest(known),
            )
        if not known.uid or report == known.published:
            return False
        self._api.patch(self._path, {"status": {"runner": {"retest": None} | report.to_json()}})
        return True

    def _resume(self, known: NodeState) -> None:
        """Takes over the codes that the previous runner had published, when the GpuNode is first seen."""
        if known.published and not self._has_resumed:
            self._counted = dict.fromkeys(known.published.counted_codes, time.monotonic()) | self._counted
        if known.uid:
            self._has_resumed = True

    def _drop_settled(self, known: NodeState) -> None:
        """Forgets the failures and passes that the controller has taken, and failures that are too old."""
        self._failures = [
            (added, failure)
            for added, failure in self._failures
            if time.monotonic() < added + _FAILURE_LIFETIME and failure.id not in known.spec.seen_failures
        ]
        self._passed -= known.baselines.tests.get(self._passed_on, frozenset())

    def _recent_codes(self) -> tuple[str, ...]:
        oldest = time.monotonic() - _COUNTED_CODE_LIFETIME
        return tuple(sorted(code for code, seen in self._counted.items() if seen > oldest))

    def _awaited_retest(self, known: NodeState) -> Retest | None:
        """Returns the last answer if the controller still waits for it. `step` identifies the test."""
        run, retest = known.spec.run, self._retest
        is_awaited = retest and run and run.ended is None and run.step == retest.step
        return retest if is_awaited else None
