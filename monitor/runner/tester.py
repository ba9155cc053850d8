"""Gives one check's outcome for one pod: from what is known, from a recent pass, or by running it."""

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
from monitor.runner.driver import DriverLinks
from monitor.runner.job import MEMORY_FACTOR, Job, Progress
from monitor.runner.knowledge import Knowledge
from monitor.runner.loan import Loan
from monitor.runner.neighbours import pids_of
from monitor.runner.passes import Passes
from monitor.runner.pods import PendingPod
from monitor.runner.process import CheckProcess
from monitor.runner.readiness import ConfinementProof
from monitor.runner.topology import find_topology_file
from preflight.outcome import Outcome

log = logging.getLogger(__name__)

# Twice the GPUs of the largest common node. Only slices and replicas bring more pods at once.
MOST_AT_ONCE = 16
_LONGEST_QUEUE = 20.0
DRIVER_RELEASED = "DriverReleased"


class _DriverWanted(Exception):
    pass


@dataclass
class Test:
    check: str
    policy: Policy
    devices: Devices
    observe: bool = False
    shared: bool = False
    variables: dict[str, str] = field(default_factory=dict)
    network: str | None = None  # the pod's namespace, for a check that uses its adapters
    node: NodeFacts = field(default_factory=NodeFacts)
    group: str | None = None  # a test with others stands in for no later one
    borrowed: bool = False  # no pod has the devices, and any pod may get them at any moment
    only_look: bool = False  # as in `Job`
    plan: RunPlan | None = None  # it takes the place of gpugate's own pod, and tests as deeply as this says

    @property
    def uses_rdma(self) -> bool:
        return self.policy.catalogue[self.check].fabric and self.devices.wants_rdma

    @property
    def request(self) -> CheckRequest:
        of_the_pod: Json = {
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
            of_the_pod |= {"checks": checks, "survey": plan.survey, "verifying": True}
        return self.policy.request().model_copy(update=of_the_pod)

    def key(self, driver: str) -> Hashable:
        """Equal for two tests of the same hardware with the same settings."""
        settings = self.request.model_dump_json(exclude={"observe", "node"})
        adapters = self.devices.adapters if self.uses_rdma else ()
        return self.check, self.devices.gpus, adapters, settings, frozenset(self.variables.items()), driver


class Tester:
    def __init__(
        self, settings: Settings, host: Host, scratch: Path, knowledge: Callable[[], Knowledge]
    ) -> None:
        self._settings, self._host, self._knowledge = settings, host, knowledge
        self._links = DriverLinks(host, settings.agent.nvml.driver_roots, scratch)
        self._slots = threading.BoundedSemaphore(MOST_AT_ONCE)
        self.passes = Passes(host)
        self.loan = Loan()
        self.confinement = ConfinementProof(host.root, self._links)
        self._cpus = max(1, len(host.bus_gpus()))  # NCCL keeps a thread busy for each GPU
        try:
            raise_cpu_weight(self._cpus)
        except GpugateError as error:
            log.warning(f"on a busy node, checks get only the CPU that runner.resources requests: {error}")

    def kubelet_root(self) -> str | None:
        return find_kubelet_root(self._host.root, self._settings.runner.kubelet_root)

    def devices(self, pod: PendingPod, containers: Collection[str], kubelet_root: str) -> Devices:
        """Raises GpugateError."""
        known = {gpu.pci: gpu.uuid for gpu in self._knowledge().report.gpus}
        return devices_of(
            pod,
            containers,
            list_pod_devices(self._host.root, kubelet_root),
            host_root=self._host.root,
            gpus=driver_gpus(self._host.root, known),
            kinds=self._settings.resource_names,
        )

    def start(self, check: str, policy: Policy) -> CheckProcess:
        self._links.refresh()
        with suppress(GpugateError):  # systemd puts the old weight back when it reloads
            raise_cpu_weight(self._cpus)
        variables = self._settings.verify.env if policy.catalogue[check].fabric else {}
        return CheckProcess(check, self._links.folder, variables)

    def node_type(self) -> NodeType | None:
        return self._knowledge().node_type

    def facts(self, pod: PendingPod, devices: Devices) -> NodeFacts:
        facts = self._knowledge().facts(devices)
        return facts.model_copy(update={"sidecar_pids": pids_of(pod.uid)}) if pod.has_sidecar else facts

    def known_faults(self, devices: Devices) -> Outcome | None:
        evict_after = self._settings.drain.evict_after
        faults = self._knowledge().faults_of(devices, evict_after=evict_after, now=time.time())
        return Outcome(findings=tuple(faults), gpus=devices.gpus, known=True) if faults else None

    def recent_pass(self, test: Test) -> Outcome | None:
        found = self.passes.find(test.key(self._links.refresh().version), test.policy.reuse_pass_for)
        if found is None or not self._knowledge().is_calm or self._knowledge().spec.is_distrusted:
            return None
        age, earlier = round(found[0]), found[1]
        message = (
            f"not repeated: these GPUs passed {format_duration(age)} ago, and nothing has happened since"
        )
        remark = Finding(code="PassReused", verdict=Verdict.HEALTHY, message=message)
        return Outcome(findings=(remark,), gpus=earlier.gpus, reused=age)

    def run(
        self,
        test: Test,
        process: Callable[[], CheckProcess],
        say: Callable[[str], None],
        tick: Callable[[], None],
    ) -> Progress:
        """`tick` is called many times a second, and raises to end the check."""

        def watch() -> None:
            tick()
            if self._knowledge().driver_wanted or self._host.release_request.exists():
                raise _DriverWanted

        try:
            watch()
            self._take_slot(watch)
            try:
                return self._run(test, process(), say, watch)
            finally:
                self._slots.release()
        except _DriverWanted:
            return Progress(
                outcome=Outcome.untested(DRIVER_RELEASED, "a GPU is being reset, or the driver upgraded")
            )
        except GpugateError as error:
            return Progress(outcome=Outcome.untested(RUNNER_UNAVAILABLE, str(error)))

    def _take_slot(self, tick: Callable[[], None]) -> None:
        deadline = time.monotonic() + _LONGEST_QUEUE
        while not self._slots.acquire(timeout=0.1):
            tick()
            if time.monotonic() > deadline:
                raise GpugateError(f"gpugate's runner on this node was busy with {MOST_AT_ONCE} other checks")

    def _run(
        self, test: Test, process: CheckProcess, say: Callable[[str], None], tick: Callable[[], None]
    ) -> Progress:
        check, devices, request = test.policy.catalogue[test.check], test.devices, test.request
        try:
            driver, era = self._links.refresh(), self.passes.era()
            topology_file = find_topology_file(self._host.root, self._settings.runner.topology_file)
            job = Job(
                request=request,
                gpus=devices.gpus,
                slices=devices.slices,
                variables=test.variables,
                host_root=self._host.root,
                driver_folders=driver.folders,
                device_folders=driver.device_folders,
                files=tuple(each for each in devices.files if request.rdma or "infiniband" not in each),
                network=test.network,
                memory=int(MEMORY_FACTOR * check.memory_for(len(devices.gpus))),
                topology_file=topology_file if check.fabric else None,
                only_look=test.only_look,
            )
            ended = process.run(job, say, tick)
        finally:
            process.close(at_once=test.borrowed)
        outcome = ended.outcome or Outcome()
        if test.uses_rdma and not request.rdma and request.checks.nccl_loopback.rdma.enabled:
            message = "RDMA not tested: the runner cannot tell which adapters the pod has; try runIn: pod"
            findings = (*outcome.findings, *Outcome.untested(RDMA_NOT_TESTED, message).findings)
            outcome = outcome.model_copy(update={"findings": findings})
        # A pass on a GPU that was shared may have been at a lower level than the settings ask for.
        whole = (
            test.group is None
            and not test.borrowed
            and not request.shared
            and not (request.rdma and test.node.adapters_shared)
            and all(each.code != SHARED_GPU for each in outcome.findings)
        )
        if outcome.verdict is Verdict.UNHEALTHY:
            self.passes.void()
        elif outcome.verdict is Verdict.HEALTHY and check.loads_gpu and whole and self._knowledge().is_calm:
            self.passes.keep(test.key(driver.version), outcome, era)
        return Progress(outcome=outcome, alone=ended.alone)
