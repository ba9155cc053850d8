"""What the agent and the controller already know about this node, from its GpuNode and the baselines.

A baseline is a test that has passed on a node of the same type. An incident is the controller's record of the
node's current faults. The runner uses all this to stop a pod on a known fault without testing, and to decide
whether it may test at all.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from gpugate.api.baselines import Baselines, NodeType
from gpugate.api.findings import Finding, Part, Verdict
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.names import Condition, State
from gpugate.api.record import Json
from gpugate.api.report import Report, ReportedFinding
from gpugate.api.result import same_gpu
from gpugate.api.runner_report import RunnerReport
from gpugate.api.stored import open_spec
from gpugate.checking.request import NodeFacts
from gpugate.hardware.failures import FailureKind, kind_of
from monitor.runner.devices import Devices

_DRIVER_FAULT_CODES = ("NvmlHung", "GpuDriverCrash", "GpuDriverLockup")


@dataclass(frozen=True)
class NodeState:
    uid: str = ""  # the GpuNode's uid; empty while there is no GpuNode
    spec: GpuNodeSpec = field(default_factory=GpuNodeSpec)
    report: Report = field(default_factory=Report)  # the agent's report
    published: RunnerReport | None = None  # what the runner has last written to the GpuNode
    baselines: Baselines = field(default_factory=Baselines)

    @property
    def node_type(self) -> NodeType | None:
        """Returns the node's type, or None until the controller has recorded it for the present driver."""
        known = self.spec.node_type
        return known if known and known.driver == self.report.driver_version else None

    @property
    def driver_must_be_free(self) -> bool:
        """Says whether a reset or a driver upgrade is under way. Both fail while a process uses a GPU.

        While a node waits for an operator, the agent also releases the driver, in case the operator wants to
        reset a GPU. That does not count here, so a pod that starts then is still tested.
        """
        by_hand = self.spec.release_driver and self.spec.state is State.NEEDS_HUMAN
        return (self.spec.release_driver or self.report.driver_released) and not by_hand

    @property
    def is_calm(self) -> bool:
        """Says whether the node has no fault, no incident, and no reset or upgrade under way."""
        faulty = any(finding.verdict is Verdict.UNHEALTHY for finding in self.report.findings)
        return not (faulty or self.spec.incident or self.driver_must_be_free)

    def facts(self, devices: Devices) -> NodeFacts:
        """Returns what a check on these devices needs to know about the node."""
        return NodeFacts(
            baselines=tuple(sorted(self.baselines.of(self.node_type))),
            adapters_shared=devices.adapters_shared,
            whole=devices.whole and not devices.shared,
            has_engine=self.report.has_had_engine,
            engine_ip=self.report.engine_ip,
        )

    def faults_of(self, devices: Devices, *, evict_after: float, now: float) -> list[Finding]:
        """Returns the known faults that concern these devices.

        `evict_after` is the setting `drain.evictAfter`, in seconds.
        """
        found = [fault for fault in self._agents_faults(devices) if not _is_over(fault, evict_after, now)]
        plain = [Finding(**{name: getattr(fault, name) for name in Finding.model_fields}) for fault in found]
        return [*plain, *self._failed_checks(devices)]

    def _is_suppressed(self, condition: str | None, code: str) -> bool:
        """Says whether many nodes have this failure at once, and gpugate only inferred it.

        Such a failure may be gpugate's own mistake, and must not stop the fleet's pods.
        """
        shared = self.spec.incident.shared if self.spec.incident else ()
        widespread = any(mark.covers(f"{condition}/{code}") for mark in shared)
        return widespread and kind_of(code) is not FailureKind.REPORTED

    def _agents_faults(self, devices: Devices) -> Iterator[ReportedFinding]:
        """Yields the agent's faults that concern these devices, unless an operator has accepted them."""
        accepted = {
            entry.key: entry.through for entry in self.spec.acknowledged if entry.accepted or entry.waived
        }
        for fault in self.report.findings:
            if (
                fault.verdict is Verdict.UNHEALTHY
                # `accepted` has the time of the last occurrence that an operator has accepted. A later
                # occurrence counts again.
                and fault.last_seen > accepted.get(fault.key, -1)
                and not self._is_suppressed(fault.condition, fault.code)
                and self._concerns(fault, devices)
            ):
                yield fault

    def _concerns(self, fault: Finding, devices: Devices) -> bool:
        part = fault.part
        if fault.condition is Condition.RDMA_PORT or part.device:
            return part.pci in devices.adapters
        if uuid := part.uuid or next((gpu.uuid for gpu in self.report.gpus if gpu.pci == part.pci), None):
            return uuid in devices.gpus
        # The fault names no GPU. A fault of a switch or of the driver concerns all GPUs. Any other device
        # fault is about a missing GPU with no UUID, which cannot be this pod's.
        return fault.condition is not Condition.DEVICE or fault.code in _DRIVER_FAULT_CODES

    def _failed_checks(self, devices: Devices) -> Iterator[Finding]:
        """Yields the confirmed check failures that name one of these GPUs."""
        # A node that is opted out or only observed stays schedulable. Failing pods there would make it
        # attract one pod after another that can never start.
        incident = self.spec.incident
        if incident is None or incident.opted_out:
            return
        for failed in incident.confirmed:
            if (
                not failed.is_active
                or self._is_suppressed(failed.condition, failed.code)
                or (failed.rdma and not devices.wants_rdma)
            ):
                continue
            for uuid in devices.gpus:
                if any(same_gpu(uuid, failed_uuid) for failed_uuid in failed.gpus):
                    yield Finding(
                        code=failed.code or "CheckFailed",
                        verdict=Verdict.UNHEALTHY,
                        message=f"in gpugate's own test, {failed}",
                        remedy=failed.remedy,
                        part=Part(uuid=uuid),
                    )


def _is_over(fault: ReportedFinding, evict_after: float, now: float) -> bool:
    """Says whether a fault is a burst that is too brief for a drain, or that ended long ago.

    A burst is a transient fault that stays in the report after it has ended. Such bursts stop no pod.
    """
    # While a burst goes on, the agent moves `last_seen` each time that the burst has lasted a quarter longer.
    # A gap of half its duration therefore means that it has ended.
    has_ended = now - fault.last_seen > max(evict_after, (fault.last_seen - fault.since) / 2)
    return fault.was_brief(evict_after) or (fault.is_burst and has_ended)


def read_node_state(gpunode: Json) -> NodeState:
    """Reads a GpuNode. A part that cannot be read is left empty."""
    status, report, published = gpunode.get("status", {}), Report(), None
    with suppress(ValidationError):
        report = Report.model_validate(status)
    with suppress(ValidationError):
        published = RunnerReport.model_validate(status.get("runner"))
    return NodeState(gpunode["metadata"]["uid"], open_spec(gpunode.get("spec", {}))[0], report, published)
