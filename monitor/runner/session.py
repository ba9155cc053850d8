"""Serves one pod's checks, from the pod's arrival on the node until it starts or is deleted.

Each pod has its own thread. The thread connects to each check's container in turn, and answers its request.

A retest is a test that the controller asks for, on GPUs that the pod still has. An inferred failure is one
that gpugate concluded, such as a low speed, and that the hardware did not report.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpugate.api.findings import Remedy, Verdict
from gpugate.api.names import NCCL_PEERS, NOT_IDLE
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import Retest
from gpugate.api.runs import Run
from gpugate.checking.channel import RUNNER_UNAVAILABLE
from gpugate.checking.groups import ASSIGNMENT_LAG
from gpugate.checking.policy import Policies
from gpugate.checking.request import NodeFacts
from gpugate.hardware.failures import FailureKind, kind_of
from gpugate.hardware.nccl.judge import CUDA_FAILED
from gpugate.util.errors import GpugateError
from gpugate.util.paths import resolve
from monitor.agent.publish.loop import Allowance
from monitor.runner import pod_socket
from monitor.runner.devices import Devices
from monitor.runner.messages import ChildMessage
from monitor.runner.metrics import Answer, Metrics
from monitor.runner.pods import CheckContainer, PendingPod
from monitor.runner.process import CheckProcess
from monitor.runner.publisher import Publisher
from monitor.runner.tester import MAX_CONCURRENT_CHECKS, PlannedCheck, Tester
from preflight.outcome import CheckOutcome

log = logging.getLogger(__name__)

_POLL_INTERVAL = 0.02
_HEARTBEAT_INTERVAL = 1.0
# A pod may send this many requests at once, and then one in each interval (in seconds). That is enough,
# because the kubelet restarts a container after 10 s at the soonest.
_REQUEST_BURST, _REQUEST_INTERVAL = 8, 5.0
# Seconds to allow for a pod's status to catch up. The kubelet reports a container's start within about a
# second.
_STATUS_LAG = 3.0
_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY")
# By failure code, the variables that can cause that failure on healthy hardware. They can force a path that
# the platform does not support, which gives wrong sums.
_VARIABLES_THAT_CAN_CAUSE = {
    "WrongSums": {"NCCL_P2P_LEVEL"},
    "RdmaWrongSums": {"NCCL_NET_GDR_LEVEL", "NCCL_NET_GDR_READ", "NCCL_IB_PCI_RELAXED_ORDERING"},
}
# A spare is a check's process that is started before its container asks. This limits the node's spares.
_SPARE_SLOTS = threading.BoundedSemaphore(MAX_CONCURRENT_CHECKS // 2)


@dataclass(frozen=True)
class Services:
    """The parts of the runner that all sessions and tests share."""

    host_root: Path
    policies: Policies
    tester: Tester
    publisher: Publisher
    metrics: Metrics
    serving: threading.Event  # set once no earlier runner is left on the node


def variables_for(pod_variables: dict[str, str], *, in_pods_network: bool) -> dict[str, str]:
    """Returns the pod's variables that a check gets.

    Outside the pod's network, the variables that select an interface are dropped, because the runner's
    network lacks the pod's interfaces.
    """
    return {
        name: value
        for name, value in pod_variables.items()
        if in_pods_network or name not in _INTERFACE_VARIABLES
    }


def is_proven(result: CheckResult, test: PlannedCheck, *, alone: bool) -> bool:
    """Says whether a failure that the runner saw takes the node out of service with no further test.

    `alone` says that no other process was on the GPUs.
    """
    if result.remedy is Remedy.WAIT or test.group is not None:
        # The previous job may have caused the heat. `nccl-peers` depends on the gang's other pods, which the
        # tenant controls.
        return False
    if kind_of(result.code) is FailureKind.REPORTED:
        return not test.variables.keys() & _VARIABLES_THAT_CAN_CAUSE.get(result.code, set())
    # An inferred failure is proven only if no other process, and none of the pod's settings, took part. A
    # CUDA failure never is, because CUDA also fails for a moment while the previous job is cleaned up, or
    # while the Fabric Manager starts.
    return alone and result.code != CUDA_FAILED and not (test.variables or test.network)


class PodSession:
    """The runner's work for one pod.

    The runner keeps `pod` up to date, and sets `ended` when the pod has started or is gone.
    """

    def __init__(self, pod: PendingPod, services: Services) -> None:
        self.pod, self._services, self._tester = pod, services, services.tester
        self.ended = threading.Event()
        self._policy = services.policies.of(pod.namespace)
        self._allowance = Allowance(_REQUEST_BURST, _REQUEST_INTERVAL)
        self._gpu_lock = threading.Lock()  # one test at a time may use the pod's GPUs
        self._spare: CheckProcess | None = None
        self._last_heartbeat = 0.0

    def serve(self) -> None:
        """Answers the pod's requests until the session ends."""
        try:
            self._services.serving.wait()
            self._start_spare(after=None)
            while not self.ended.wait(max(_POLL_INTERVAL, self._allowance.delay(time.monotonic()))):
                if root := self._tester.kubelet_root():
                    self._serve_next_request(root)
        finally:
            self._drop_spare()

    def _serve_next_request(self, root: str) -> None:
        """Waits until one of the pod's containers listens on the socket, and answers it."""
        folder = resolve(self._services.host_root, root) / "pods" / self.pod.uid
        while not (connection := pod_socket.connect(folder, self.pod.checks[0].volume)):
            if self.ended.wait(_POLL_INTERVAL):
                return
        self._allowance.spend(time.monotonic())
        with connection:
            self._handle(connection, folder, root)

    def _handle(self, connection: socket.socket, folder: Path, root: str) -> None:
        """Serves one connection. An error ends only the connection, and not the session."""
        about = {"namespace": self.pod.namespace, "pod": self.pod.name}
        try:
            client = pod_socket.CheckConnection(connection, self.pod, folder)
            self._wait_for_gpus(client)
            try:
                devices = self._answer(client, root)
            finally:
                self._gpu_lock.release()
            self._start_spare(after=client.container.name, devices=devices)
        except pod_socket.RequestRefused as refusal:
            self._services.metrics.count(Answer.REFUSED)
            log.warning(f"a request was refused: {refusal}", extra=about)
        except pod_socket.ContainerGone:
            self._services.metrics.count(Answer.ABANDONED)
        except Exception:  # an error with one pod must not cost the others their checks
            log.exception("a request failed", extra=about)

    def _wait_for_gpus(self, client: pod_socket.CheckConnection) -> None:
        """Ends any test on borrowed GPUs, and takes the lock, which a retest of this pod may hold."""
        self._tester.loan.recall()
        if not self._gpu_lock.acquire(blocking=False):
            client.send(say="gpugate is testing these GPUs itself; waiting for that to end")
            while not self._gpu_lock.acquire(timeout=0.1):
                self._heartbeat(client)

    def _heartbeat(self, client: pod_socket.CheckConnection) -> None:
        """Tells the waiting container that the runner is alive. Raises ContainerGone if it has ended."""
        if self.ended.is_set() or client.has_left():
            raise pod_socket.ContainerGone
        if time.monotonic() > self._last_heartbeat + _HEARTBEAT_INTERVAL:
            self._last_heartbeat = time.monotonic()
            client.send()

    def _answer(self, client: pod_socket.CheckConnection, root: str) -> Devices:
        """Answers a check's request, and returns the devices that the check was about.

        A known fault is the answer at once. Otherwise a container that has the devices is told to run the
        check itself. For any other container, the runner reuses a recent pass or runs the check.
        """
        container, started = client.container, time.monotonic()
        test = self._test_for(container, Devices(gpus=()))
        try:
            test.devices = self._tester.devices(self.pod, container.users, root)
            outcome = self._tester.known_faults(test.devices)
        except GpugateError as error:
            outcome = CheckOutcome.untested(RUNNER_UNAVAILABLE, str(error)) if container.on_node else None
        test.node = self._tester.facts(self.pod, test.devices)
        if outcome is None and not container.on_node:
            self._let_container_test(client, test.node)
            return test.devices
        if self._policy.catalogue[container.check].fabric:
            test.network = f"/proc/{client.pid}/ns/net" if test.uses_rdma else None
            test.variables = variables_for(client.variables, in_pods_network=test.network is not None)
        if container.check == NCCL_PEERS and outcome is None:
            test.group = self._await_group(client) if test.uses_rdma else ""
        outcome = outcome or self._tester.recent_pass(test) or self._run(test, client)
        if outcome.known:
            client.send(say="Not testing: gpugate already knows of a fault in this pod's devices")
        ended = outcome.container_exit(container.check, test.request, time.monotonic() - started)
        self._services.metrics.count_outcome(outcome)
        client.send(status=ended.status, result=ended.result, account=ended.summary)
        return test.devices

    def _test_for(self, container: CheckContainer, devices: Devices) -> PlannedCheck:
        return PlannedCheck(container.check, self._policy, devices, container.observe, container.shared)

    def _await_group(self, client: pod_socket.CheckConnection) -> str:
        """Returns the pod's encoded partners for `nccl-peers`, or "" if none are assigned in time."""
        deadline = time.monotonic() + self._policy.checks.nccl_peers.longest_wait + ASSIGNMENT_LAG
        while not self.pod.group and time.monotonic() < deadline:
            self._heartbeat(client)
            time.sleep(_POLL_INTERVAL)
        return self.pod.group

    def _let_container_test(self, client: pod_socket.CheckConnection, node: NodeFacts) -> None:
        """Tells the container to test by itself, and waits, so that no retest uses the GPUs meanwhile."""
        client.send(proceed=node.to_json())
        deadline = time.monotonic() + self._policy.checks.timeout(client.container.check) + _STATUS_LAG
        while not (client.has_left(0.5) or self.ended.is_set()) and time.monotonic() < deadline:
            pass

    def _run(self, test: PlannedCheck, client: pod_socket.CheckConnection) -> CheckOutcome:
        """Runs the check for a waiting container, and reports a failure to the controller."""
        ended = self._run_and_report_passes(
            test, lambda line: client.send(say=line), lambda: self._heartbeat(client), self._process_for
        )
        outcome = ended.outcome or CheckOutcome()
        if outcome.verdict is Verdict.UNHEALTHY:
            self._publish_failure(test, outcome.result(test.check, 0), alone=ended.alone)
            return outcome
        # Look for known faults again. The check's load may have exposed a fault, and only now is it known
        # which GPU a MIG slice is on.
        tested = test.devices.model_copy(update={"gpus": test.devices.gpus or outcome.gpus})
        return self._tester.known_faults(tested) or outcome

    def _run_and_report_passes(
        self,
        test: PlannedCheck,
        say: Callable[[str], None],
        tick: Callable[[], None],
        start: Callable[[str], CheckProcess],
    ) -> ChildMessage:
        """Runs a check, and offers the tests that it has passed as baselines."""
        node_type = self._tester.node_type()
        ended = self._tester.run(test, partial(start, test.check), say, tick)
        if ended.outcome and any(finding.code == NOT_IDLE for finding in ended.outcome.findings):
            # The pod's sidecar may have started a process since the check began.
            facts = self._tester.facts(self.pod, test.devices)
            if not {*facts.sidecar_pids} <= {*test.node.sidecar_pids}:
                ended = self._tester.run(replace(test, node=facts), partial(start, test.check), say, tick)
        self._services.publisher.add_passes(node_type, ended.outcome.passed if ended.outcome else ())
        return ended

    def _publish_failure(self, test: PlannedCheck, result: CheckResult, *, alone: bool) -> None:
        """Reports a proven failure to the controller.

        For an inferred failure that is not proven, it reports only the code. The controller then knows that
        the pod's own report of that failure is genuine.
        """
        if is_proven(result, test, alone=alone):
            self._services.publisher.add_failure(self.pod, result)
        elif kind_of(result.code) is FailureKind.INFERRED and test.group is None:
            self._services.publisher.add_counted(result.code)

    def _start_spare(self, *, after: str | None, devices: Devices | None = None) -> None:
        """Starts the next check's process now, so that the pod does not wait while it loads its libraries.

        `after` names the container of the previous check, and `devices` are that check's devices. No process
        is started if a recent pass on those devices will answer the next check.
        """
        self._drop_spare()
        container = self._next_check(after)
        if container is None or not container.on_node:
            return
        if devices and self._tester.recent_pass(self._test_for(container, devices)):
            return
        if _SPARE_SLOTS.acquire(blocking=False):
            try:
                self._spare = self._tester.start(container.check, self._policy)
            except OSError as error:  # the check tries again when its turn comes
                _SPARE_SLOTS.release()
                log.warning("a check's process could not be started early", extra={"error": str(error)})

    def _next_check(self, after: str | None) -> CheckContainer | None:
        """Returns the check that follows the container named `after`, or else the pod's first check."""
        checks = self.pod.checks
        names = [check.name for check in checks]
        position = names.index(after) + 1 if after in names else 0
        return checks[position] if position < len(checks) else None

    def _take_spare(self) -> CheckProcess | None:
        spare, self._spare = self._spare, None
        if spare:
            _SPARE_SLOTS.release()
        return spare

    def _drop_spare(self) -> None:
        if spare := self._take_spare():
            spare.close()

    def _process_for(self, check: str) -> CheckProcess:
        spare = self._take_spare() if self._spare and self._spare.check == check else None
        return spare or self._tester.start(check, self._policy)

    def retest(self, run: Run, is_wanted: Callable[[], bool]) -> Retest:
        """Runs the controller's test on this pod's GPUs, without the pod's variables or network.

        If the test is inconclusive, the answer's `doubt` says why.
        """

        def tick() -> None:
            if self.ended.is_set() or self.pod.started or not is_wanted():
                raise pod_socket.ContainerGone

        with self._gpu_lock, suppress(pod_socket.ContainerGone):
            try:
                return self._retest(run, tick)
            except GpugateError as error:
                return Retest(step=run.step, doubt=str(error))
        return Retest(step=run.step, doubt="the pod started or went during the test")

    def _retest(self, run: Run, tick: Callable[[], None]) -> Retest:
        policy, users_before = self._services.policies.of(run.plan.settings_of), self.pod.device_users
        devices = self._tester.devices(self.pod, self.pod.apps, self._tester.kubelet_root() or "/")
        node = self._tester.facts(self.pod, devices)
        results = []
        for check in run.plan.checks:
            started, test = time.monotonic(), PlannedCheck(check, policy, devices, node=node)
            ended = self._run_and_report_passes(
                test, lambda line: None, tick, partial(self._tester.start, policy=policy)
            )
            result = (ended.outcome or CheckOutcome()).result(check, time.monotonic() - started)
            results.append(result)
            if result.verdict is not Verdict.UNHEALTHY:
                continue
            # The failure counts only if none of the pod's containers has used the GPUs meanwhile.
            self.ended.wait(_STATUS_LAG if users_before else 0)
            tick()
            alone = ended.alone or result.code == NOT_IDLE  # with GpuNotIdle, the other process is the fault
            was_running = any(running for _, running in users_before)
            if not alone or was_running or self.pod.device_users != users_before:
                return Retest(step=run.step, doubt=f"{check} failed, but the pod may have used the GPUs too")
            break
        return Retest(step=run.step, results=tuple(results))
