"""Runs checks on devices that no pod is using. Nothing is allocated, so a pod may get them at any time.

The runner therefore kills the test as soon as a pod with devices is bound to the node. It learns of that from
its own watch on the API server, and from the kubelet's folder of pods. It does not wait for the controller.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpugate.api import names
from gpugate.api.findings import Remedy, Verdict
from gpugate.api.result import CheckResult
from gpugate.api.runner_report import Retest, Skip, SkippedGpu
from gpugate.api.runs import Run
from gpugate.checking.channel import RUNNER_UNAVAILABLE
from gpugate.config.root import Settings
from gpugate.hardware.nccl.judge import SLOW
from gpugate.kube.pod_resources import list_offered_devices, list_pod_devices
from gpugate.util.errors import GpugateError
from gpugate.util.paths import resolve
from monitor.agent.device_ids import driver_gpus
from monitor.agent.host import Host
from monitor.runner.devices import Devices
from monitor.runner.messages import ChildMessage
from monitor.runner.node_state import NodeState
from monitor.runner.pods import BoundPod
from monitor.runner.session import Services
from monitor.runner.spare_devices import (
    Allocations,
    bytes_carried,
    gpus_to_skip,
    spare_devices,
    unallocated_adapters,
)
from monitor.runner.tester import DRIVER_RELEASED, PlannedCheck
from preflight.outcome import CheckOutcome

# RDMA tests run in the host's network, because RoCE addresses belong to the host's interfaces.
_HOST_NETWORK = "/proc/1/ns/net"
# An adapter is idle if it carries at most this many bytes during the search for idle GPUs, which takes about
# a second.
_IDLE_ADAPTER_BYTES = 1 << 20
# The bytes that a test must leave free on the node, because no scheduler has reserved memory for the test. By
# default, the kubelet evicts pods when 100 MiB are left.
_MEMORY_RESERVE = 1 << 30
_MEMORY_INFO = Path("/proc/meminfo")
_POD_ARRIVED = "a pod arrived during the test"
# A result with one of these codes says nothing about the GPUs.
_NOT_TESTED_CODES = (names.SHARED_GPU, DRIVER_RELEASED, RUNNER_UNAVAILABLE)


class _Interrupted(Exception):
    """The test must end with no result. The message says why."""


def _require_memory(needed: int) -> None:
    """Raises _Interrupted unless the node has `needed` bytes to spare.

    It counts as the kubelet does before it evicts pods, so page cache that is in use is not available.
    """
    free = re.findall(r"^(?:MemFree|Inactive\(file\)): +(\d+) kB", _MEMORY_INFO.read_text(), re.MULTILINE)
    if 1024 * sum(map(int, free)) < needed + _MEMORY_RESERVE:
        raise _Interrupted("the node was short of memory")


class BorrowedRun(ABC):
    """One test on borrowed devices. A subclass says when it may run, and which failures count.

    `run` is the controller's request. `pods` returns the node's pods, or None while the watch on them is
    down. A test that ends without a result gives the reason in its answer's `doubt`.
    """

    at_planned_level = False  # if True, test at the plan's level; otherwise as deeply as for a user's pod

    def __init__(
        self,
        run: Run,
        services: Services,
        settings: Settings,
        host: Host,
        node_state: Callable[[], NodeState],
        pods: Callable[[], list[BoundPod] | None],
    ) -> None:
        self._run, self._services, self._tester = run, services, services.tester
        self._kinds, self._host, self._node_state, self._pods = (
            settings.resource_names,
            host,
            node_state,
            pods,
        )
        self._policy = services.policies.of(run.plan.settings_of)
        self._kubelet_root = self._tester.kubelet_root() or "/"
        # The uids of the pods that do not end the test: they were there before it began, or want no device.
        self._known_pods: set[str] = set()
        self._skipped: dict[str, Skip] = {}  # why each skipped GPU is not tested, by UUID

    @abstractmethod
    def _objection(self, pods: list[BoundPod]) -> str:
        """Returns the reason why the test must not go on, or "" if it may."""

    @abstractmethod
    def _counts(self, result: CheckResult, *, alone: bool) -> bool:
        """Says whether a failure counts. `alone` says that no other process was on the GPUs."""

    def _lender(self, pods: list[BoundPod]) -> BoundPod | None:
        """Returns the pod that lends its devices to the test, or None if there is no such pod."""
        return None

    def perform(self) -> Retest:
        """Runs the test, and returns the answer for the controller."""
        try:
            with self._tester.loan.take():
                answer = self._test(self._find_devices())
        except (_Interrupted, GpugateError, OSError) as error:
            answer = Retest(step=self._run.step, doubt=str(error))
        return answer.replace(
            skipped=tuple(SkippedGpu(uuid=gpu, why=why) for gpu, why in self._skipped.items())
        )

    def _current_pods(self) -> list[BoundPod]:
        if (pods := self._pods()) is None:
            raise _Interrupted("the runner could not watch the node's pods")
        return pods

    def _kubelets_pods(self) -> set[str]:
        """Returns the uids of the pods that have a folder in the kubelet's root.

        The kubelet creates a pod's folder before it starts any of the pod's containers.
        """
        return {folder.name for folder in (resolve(self._host.root, self._kubelet_root) / "pods").iterdir()}

    def _tick(self) -> None:
        """Raises _Interrupted if the test must end. It is called many times a second."""
        known, in_kubelet, pods = self._node_state(), self._kubelets_pods(), self._current_pods()
        self._known_pods.update(pod.uid for pod in pods if not pod.wants_devices)
        present = in_kubelet.union(pod.uid for pod in pods)
        if not present <= self._known_pods or self._tester.loan.is_recalled:
            raise _Interrupted(_POD_ARRIVED)
        if (run := known.spec.run_under_way) is None or run.step != self._run.step:
            raise _Interrupted("the controller has ended the test")
        if objection := self._objection(pods):
            raise _Interrupted(objection)
        _require_memory(0)

    def _find_devices(self) -> Devices:
        """Returns the devices that no pod has and nothing uses, and notes why other GPUs are skipped."""
        root, report, plan = self._host.root, self._node_state().report, self._run.plan
        allocations = self._read_allocations()
        gpus = driver_gpus(root, {gpu.pci: gpu.uuid for gpu in report.gpus})
        self._skipped = gpus_to_skip(report, allocations, gpus, self._kinds)
        describe = partial(spare_devices, gpus=gpus, host_root=root)
        unallocated = [gpu.uuid for gpu in report.gpus if gpu.uuid not in self._skipped]

        before = bytes_carried(self._host.infiniband)
        idle = self._find_idle_gpus(describe(unallocated, ())) if unallocated else ()
        after = bytes_carried(self._host.infiniband)
        self._skipped |= {gpu: Skip.BUSY for gpu in unallocated if gpu not in idle}
        if not idle:
            raise GpugateError("no GPU was free")
        adapters = unallocated_adapters(report, allocations.listed, root, self._kinds) if plan.rdma else set()
        busy = {adapter for adapter in after if after[adapter] - before.get(adapter, 0) > _IDLE_ADAPTER_BYTES}
        return describe(idle, adapters - busy)

    def _read_allocations(self) -> Allocations:
        """Returns which devices the pods have, apart from a pod that lends its own.

        The node's pods are recorded before the kubelet is asked, so a pod that arrives in between ends the
        test.
        """
        in_kubelet, pods = self._kubelets_pods(), self._current_pods()
        self._known_pods = in_kubelet | {pod.uid for pod in pods}
        self._tick()
        listed = list_pod_devices(self._host.root, self._kubelet_root)
        if lender := self._lender(pods):
            pods = [pod for pod in pods if pod is not lender]
            listed = [pod for pod in listed if (pod.namespace, pod.name) != (lender.namespace, lender.name)]
        offered = None if self._run.plan.by_dra else list_offered_devices(self._host.root, self._kubelet_root)
        return Allocations(pods, listed, offered)

    def _find_idle_gpus(self, devices: Devices) -> tuple[str, ...]:
        """Returns the GPUs on which NVML sees no process and no used memory, even from outside Kubernetes."""
        outcome = (
            self._check(PlannedCheck(names.NVML, self._policy, devices, list_idle_only=True)).outcome
            or CheckOutcome()
        )
        if outcome.findings:
            raise GpugateError(f"the runner cannot tell which GPUs are idle: {outcome.findings[0].message}")
        return outcome.gpus

    def _check(self, test: PlannedCheck) -> ChildMessage:
        _require_memory(int(self._policy.catalogue[test.check].memory_for(len(test.devices.gpus))))
        start = partial(self._tester.start, test.check, self._policy)
        return self._tester.run(replace(test, borrowed=True), start, lambda line: None, self._tick)

    def _test(self, devices: Devices) -> Retest:
        """Runs the planned checks in order, and stops at the first failure."""
        known, results = self._node_state(), []
        answer = Retest(step=self._run.step, had_adapters=devices.wants_rdma)
        for check in self._run.plan.checks:
            started = time.monotonic()
            test = PlannedCheck(check, self._policy, devices, node=self._node_state().facts(devices))
            test.plan = self._run.plan if self.at_planned_level else None
            ended = self._check(replace(test, network=_HOST_NETWORK) if test.uses_rdma else test)
            self._tick()  # a pod that has just arrived may have caused this result
            outcome = ended.outcome or CheckOutcome()
            result = outcome.result(check, time.monotonic() - started)
            if result.code in _NOT_TESTED_CODES:
                return answer.replace(doubt=f"{check}: {result.message}")
            self._services.publisher.add_passes(known.node_type, outcome.passed)
            if result.code == SLOW and self._skipped:
                # A job on the other GPUs shares PCIe switches and memory with the tested GPUs, and may have
                # slowed them. Repeating the test would not rule that out.
                message = f"the speed is not judged, as not all GPUs were free: {result.message}"
                result = result.replace(
                    verdict=Verdict.INCONCLUSIVE, message=message, remedy=Remedy.NONE, failed=()
                )
            results.append(result)
            if result.verdict is not Verdict.UNHEALTHY:
                continue
            if self._counts(result, alone=ended.alone):
                break
            reason = f"{check} failed, but that does not count yet: {result.message}"
            return answer.replace(doubt=reason, unconfirmed=result.code if ended.alone else "")
        return answer.replace(results=tuple(results))
