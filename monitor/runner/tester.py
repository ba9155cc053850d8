"""Gets a check's outcome: from a known fault, from a recent pass, or by running the check in a child.

The node has one `Tester`, which all pods' sessions and the boot test share.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpugate.api.baselines import NodeType
from gpugate.api.findings import Finding, Verdict
from gpugate.api.names import SHARED_GPU
from gpugate.api.record import Json
from gpugate.api.result import RDMA_NOT_TESTED
from gpugate.api.runs import RunPlan
from gpugate.checking.channel import RUNNER_UNAVAILABLE
from gpugate.checking.policy import Policy
from gpugate.checking.request import CheckRequest, NodeFacts
from gpugate.config.base import format_duration
from gpugate.config.root import Settings
from gpugate.kube.pod_resources import find_kubelet_root, list_pod_devices
from gpugate.util.errors import GpugateError
from monitor.agent.device_ids import driver_gpus
from monitor.agent.host import Host
from monitor.runner.cgroups import raise_cpu_weight
from monitor.runner.devices import Devices, devices_of
from monitor.runner.driver import Driver, DriverLinks
from monitor.runner.loan import Loan
from monitor.runner.messages import MEMORY_FACTOR, CheckTask, ChildMessage
from monitor.runner.neighbours import pids_of
from monitor.runner.node_state import NodeState
from monitor.runner.pass_cache import PassCache
from monitor.runner.pods import PendingPod
from monitor.runner.process import CheckProcess
from monitor.runner.readiness import ConfinementProbe
from monitor.runner.topology import find_topology_file
from preflight.outcome import CheckOutcome

log = logging.getLogger(__name__)

# Twice the GPUs of the largest common node. Only slices and replicas bring more pods at once.
MAX_CONCURRENT_CHECKS = 16
_QUEUE_TIMEOUT = 20.0  # seconds that a check waits for a free slot
DRIVER_RELEASED = "DriverReleased"


class _DriverWanted(Exception):
    """A GPU reset or a driver upgrade needs the GPUs, so the check must end."""


@dataclass
class PlannedCheck:
    """One check that is to run on certain devices."""

    check: str
    policy: Policy
    devices: Devices
    observe: bool = False  # a failure must not stop the pod
    shared: bool = False  # the GPUs are known to be MIG slices or replicas
    variables: dict[str, str] = field(default_factory=dict)  # the fabric variables from the pod
    network: str | None = None  # the path of the network namespace to enter, for a check that uses RDMA
    node: NodeFacts = field(default_factory=NodeFacts)
    group: str | None = None  # the encoded partners for `nccl-peers`; None for any other check
    borrowed: bool = False  # no pod has the devices, and any pod may get them at any moment
    list_idle_only: bool = False  # run no check, and only list the idle GPUs
    plan: RunPlan | None = None  # says how deeply to test, if the runner stands in for gpugate's test pod

    @property
    def uses_rdma(self) -> bool:
        return self.policy.catalogue[self.check].fabric and self.devices.wants_rdma

    @property
    def request(self) -> CheckRequest:
        fields: Json = {
            "gpus": None if self.devices.slices else len(self.devices.gpus),
            "rdma": self.uses_rdma and bool(self.devices.adapters),
            "shared": self.shared or self.devices.shared,
            "observe": self.observe,
            "inherited": tuple(self.variables),
            "in_runner": True,
            "node": self.node,
            "group": self.group,
        }
        if plan := self.plan:
            checks = self.policy.checks.for_node_test(plan.level, survey=plan.survey)
            fields |= {"checks": checks, "survey": plan.survey, "verifying": True}
        return self.policy.request().model_copy(update=fields)

    def key(self, driver: str) -> Hashable:
        """Returns a key that is equal for two checks of the same hardware with the same settings."""
        settings = self.request.model_dump_json(exclude={"observe", "node"})
        adapters = self.devices.adapters if self.uses_rdma else ()
        return self.check, self.devices.gpus, adapters, settings, frozenset(self.variables.items()), driver


class Tester:
    def __init__(
        self, settings: Settings, host: Host, scratch: Path, node_state: Callable[[], NodeState]
    ) -> None:
        self._settings, self._host, self._node_state = settings, host, node_state
        self._links = DriverLinks(host, settings.agent.nvml.driver_roots, scratch)
        self._slots = threading.BoundedSemaphore(MAX_CONCURRENT_CHECKS)
        self.passes = PassCache(host)
        self.loan = Loan()
        self.confinement = ConfinementProbe(host.root, self._links)
        self._cpus = max(1, len(host.bus_gpus()))  # NCCL keeps a thread busy for each GPU
        try:
            raise_cpu_weight(self._cpus)
        except GpugateError as error:
            log.warning(f"on a busy node, checks get only the CPU that runner.resources requests: {error}")

    def kubelet_root(self) -> str | None:
        return find_kubelet_root(self._host.root, self._settings.runner.kubelet_root)

    def devices(self, pod: PendingPod, containers: Collection[str], kubelet_root: str) -> Devices:
        """Asks the kubelet for the devices of these containers. Raises GpugateError."""
        known = {gpu.pci: gpu.uuid for gpu in self._node_state().report.gpus}
        return devices_of(
            pod,
            containers,
            list_pod_devices(self._host.root, kubelet_root),
            host_root=self._host.root,
            gpus=driver_gpus(self._host.root, known),
            kinds=self._settings.resource_names,
        )

    def start(self, check: str, policy: Policy) -> CheckProcess:
        """Starts a check's process, which then waits for its task."""
        self._links.refresh()
        with suppress(GpugateError):  # raise it again, as systemd restores the old weight when it reloads
            raise_cpu_weight(self._cpus)
        variables = self._settings.verify.env if policy.catalogue[check].fabric else {}
        return CheckProcess(check, self._links.folder, variables)

    def node_type(self) -> NodeType | None:
        return self._node_state().node_type

    def facts(self, pod: PendingPod, devices: Devices) -> NodeFacts:
        facts = self._node_state().facts(devices)
        return facts.model_copy(update={"sidecar_pids": pids_of(pod.uid)}) if pod.has_sidecar else facts

    def known_faults(self, devices: Devices) -> CheckOutcome | None:
        """Returns an unhealthy outcome if these devices are already known to have a fault."""
        evict_after = self._settings.drain.evict_after
        faults = self._node_state().faults_of(devices, evict_after=evict_after, now=time.time())
        return CheckOutcome(findings=tuple(faults), gpus=devices.gpus, known=True) if faults else None

    def recent_pass(self, test: PlannedCheck) -> CheckOutcome | None:
        """Returns a healthy outcome if the same check has passed recently, and nothing has happened since."""
        found = self.passes.find(test.key(self._links.refresh().version), test.policy.reuse_pass_for)
        if found is None or not self._node_state().is_calm or self._node_state().spec.is_distrusted:
            return None
        age, earlier = round(found[0]), found[1]
        message = (
            f"not repeated: these GPUs had passed {format_duration(age)} earlier, with no trouble in between"
        )
        finding = Finding(code="PassReused", verdict=Verdict.HEALTHY, message=message)
        return CheckOutcome(findings=(finding,), gpus=earlier.gpus, reused=age)

    def run(
        self,
        test: PlannedCheck,
        process: Callable[[], CheckProcess],
        say: Callable[[str], None],
        tick: Callable[[], None],
    ) -> ChildMessage:
        """Runs a check once a slot is free. `process` returns the process in which to run it.

        `tick` is called many times a second, and may raise to end the check.
        """

        def watch() -> None:
            tick()
            if self._node_state().driver_must_be_free or self._host.release_request.exists():
                raise _DriverWanted

        try:
            watch()
            self._take_slot(watch)
            try:
                return self._run(test, process(), say, watch)
            finally:
                self._slots.release()
        except _DriverWanted:
            return ChildMessage(
                outcome=CheckOutcome.untested(DRIVER_RELEASED, "a GPU is being reset, or the driver upgraded")
            )
        except GpugateError as error:
            return ChildMessage(outcome=CheckOutcome.untested(RUNNER_UNAVAILABLE, str(error)))

    def _take_slot(self, tick: Callable[[], None]) -> None:
        deadline = time.monotonic() + _QUEUE_TIMEOUT
        while not self._slots.acquire(timeout=0.1):
            tick()
            if time.monotonic() > deadline:
                raise GpugateError(
                    f"gpugate's runner on this node was busy with {MAX_CONCURRENT_CHECKS} other checks"
                )

    def _run(
        self, test: PlannedCheck, process: CheckProcess, say: Callable[[str], None], tick: Callable[[], None]
    ) -> ChildMessage:
        try:
            driver, generation = self._links.refresh(), self.passes.generation()
            ended = process.run(self._task_for(test, driver), say, tick)
        finally:
            process.close(at_once=test.borrowed)
        outcome = _note_unknown_adapters(test, ended.outcome or CheckOutcome())
        if outcome.verdict is Verdict.UNHEALTHY:
            self.passes.clear()
        elif _is_reusable(test, outcome) and self._node_state().is_calm:
            self.passes.keep(test.key(driver.version), outcome, generation)
        return ChildMessage(outcome=outcome, alone=ended.alone)

    def _task_for(self, test: PlannedCheck, driver: Driver) -> CheckTask:
        check, devices, request = test.policy.catalogue[test.check], test.devices, test.request
        topology_file = find_topology_file(self._host.root, self._settings.runner.topology_file)
        return CheckTask(
            request=request,
            gpus=devices.gpus,
            slices=devices.slices,
            variables=test.variables,
            host_root=self._host.root,
            driver_folders=driver.folders,
            device_folders=driver.device_folders,
            files=tuple(name for name in devices.files if request.rdma or "infiniband" not in name),
            network=test.network,
            memory=int(MEMORY_FACTOR * check.memory_for(len(devices.gpus))),
            topology_file=topology_file if check.fabric else None,
            list_idle_only=test.list_idle_only,
        )


def _note_unknown_adapters(test: PlannedCheck, outcome: CheckOutcome) -> CheckOutcome:
    """Makes the outcome inconclusive if the pod has RDMA adapters that the runner could not identify."""
    request = test.request
    if not test.uses_rdma or request.rdma or not request.checks.nccl_loopback.rdma.enabled:
        return outcome
    message = "RDMA not tested: the runner cannot tell which adapters the pod has; try runIn: pod"
    findings = (*outcome.findings, *CheckOutcome.untested(RDMA_NOT_TESTED, message).findings)
    return outcome.model_copy(update={"findings": findings})


def _is_reusable(test: PlannedCheck, outcome: CheckOutcome) -> bool:
    """Says whether the outcome is a pass that can stand in for the same check of a later pod.

    A pass on shared devices cannot, because it may have been at a lower level than the settings ask for.
    """
    request = test.request
    was_shared = (
        request.shared
        or (request.rdma and test.node.adapters_shared)
        or any(finding.code == SHARED_GPU for finding in outcome.findings)
    )
    return (
        outcome.verdict is Verdict.HEALTHY
        and test.policy.catalogue[test.check].loads_gpu
        and test.group is None
        and not (test.borrowed or was_shared)
    )
