"""Runs the steps of `gpugate selftest`, in this order.

1. The agent's readers: NVML, the RDMA ports, the kernel log and DCGM.
2. A search for the libraries that the checks need.
3. Each check that works within one node.
4. The same checks again, confined as the runner would confine them.

Each step has a process of its own, so that its peak memory can be measured.
"""

import importlib
import json
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cli.selftest.confined import compared, node_ip, run_confined, why_not_confine
from cli.selftest.libraries import SEARCH_TIMEOUT, Libraries, find_libraries
from cli.selftest.results import KERNEL_LOG_STEP, Step, StepKind, Timeline
from gpugate.api import names
from gpugate.api.checks import BUILT_IN, WITHIN_A_NODE
from gpugate.api.findings import Finding, Verdict, overall
from gpugate.api.names import NOTHING_TO_WATCH
from gpugate.checking.channel import NODE_IP_VARIABLE
from gpugate.checking.request import CheckRequest
from gpugate.config.root import Settings
from gpugate.hardware import raw
from gpugate.hardware.nccl.measurement import MIB, Measurement
from gpugate.hardware.nvml.judges import headroom
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.facts import Facts
from monitor.agent.host import Host
from monitor.agent.once import Look
from monitor.agent.readings import DCGM, KERNEL_LOG, NVML, RDMA
from preflight.execute import perform
from preflight.gpus import given_uuids
from preflight.worker import Worker, WorkerFailed

_READERS = {"nvml": NVML, "rdma": RDMA, KERNEL_LOG_STEP: KERNEL_LOG, "dcgm-health": DCGM}
_NOT_INSTALLED = ("DcgmUnreachable", "DcgmiMissing", "DcgmNotWatching")
_CHECKS_WITH_BINDINGS = (names.NCCL_LOOPBACK, names.COMPUTE)
_EXTRA_WAIT = 10.0  # seconds to wait beyond a step's own deadline before its process is killed


@dataclass
class _StepOutput:
    """What a step's process hands back."""

    step: Step
    facts: Facts | None = None
    libraries: Libraries | None = None
    missing: dict[str, str] = field(default_factory=dict)  # as `Selftest.missing`
    raw: dict[str, str] = field(default_factory=dict)  # as `Selftest.raw`
    peak_mib: int = 0


class Selftest:
    """One run of the selftest. It keeps what each step has learnt, because later steps need it."""

    def __init__(self, settings: Settings, host: Host, named_nccl: list[Path]) -> None:
        """`named_nccl` are the copies of NCCL to choose from. If there are none, the machine is searched."""
        self.settings, self.host, self.named_nccl = settings, host, named_nccl
        self.facts: Facts | None = None  # what the readers so far have learnt
        self.raw: dict[str, str] = {}  # what DCGM and NCCL printed, by the file name that --save uses
        self.missing: dict[str, str] = {}  # for each check that cannot run, what it lacks
        driver = host.find_driver(settings.agent.nvml.driver_roots)
        self.libraries = Libraries(driver[1] if driver else None)  # driver[1] is the path of the NVML library

    def steps(self) -> Iterator[Step]:
        """Runs the steps, and yields each when it ends.

        The run stops after the NVML reader if that reader finds no GPU and no fault.
        """
        agent = self.settings.agent
        for name, source in _READERS.items():
            step = self._run_step("reader", name, _run_reader, agent.nvml.deadline + agent.read_deadline)
            yield step
            if not self.has_gpus and step.verdict is not Verdict.UNHEALTHY and source == NVML:
                return
        yield self._run_step("search", "libraries", _search_libraries, SEARCH_TIMEOUT)
        to_confine = []
        for check in WITHIN_A_NODE:
            step = self._run_step("check", check, _run_check, self.settings.checks.timeout(check))
            yield step
            if step.verdict and not self.lacks_nccl(check):
                to_confine.append(step)
        yield from self._confined_steps(to_confine)

    def lacks_nccl(self, check: str) -> bool:
        return check == names.NCCL_LOOPBACK and not self.libraries.nccl

    @property
    def has_gpus(self) -> bool:
        return bool(self.facts and self.facts.gpus)

    @property
    def request(self) -> CheckRequest:
        """What each check is asked to do."""
        settings = self.settings
        ports = self.facts.ports if self.facts else ()
        rdma = any(port.active and not port.ignored for port in ports)
        return CheckRequest(
            checks=settings.checks,
            dcgm=settings.dcgm,
            xids=settings.agent.kernel_log.xids,
            rdma=rdma,
            in_runner=True,  # no user's pod takes part, so judge the result as for the runner
        )

    def _confined_steps(self, checks: list[Step]) -> Iterator[Step]:
        """Runs these checks again, confined. If that is impossible, yields one step that says why."""
        gpus = self.facts.gpus if self.facts else ()
        # In a container, these are the GPUs that the device plugin has assigned. If there are none, use all.
        given = given_uuids()
        uuids = {gpu.pci: gpu.uuid for gpu in gpus if gpu.uuid and (gpu.uuid in given or not given)}
        reason = why_not_confine()
        if not reason and not uuids:
            reason = "no GPU could be read"
        if reason:
            yield Step(kind="confined", name="checks", saw=(reason,))
            return
        for plain in checks:
            confined = run_confined(plain.name, self.request, uuids, self.libraries, self.settings, self.host)
            yield compared(plain, confined)

    def _run_step(
        self, kind: StepKind, name: str, function: Callable[["Selftest", str], _StepOutput], deadline: float
    ) -> Step:
        """Calls `function` in a child process, stores what the child has learnt, and returns the step."""
        started = time.monotonic()
        try:
            with Worker({NODE_IP_VARIABLE: node_ip()}) as worker:
                answer = worker.call(_run_and_measure, function, self, name, timeout=deadline + _EXTRA_WAIT)
        except WorkerFailed as error:
            failure = Finding(code="StepFailed", verdict=Verdict.INCONCLUSIVE, message=str(error))
            answer = _StepOutput(Step(kind=kind, name=name, verdict=failure.verdict, findings=(failure,)))
        self.facts = answer.facts or self.facts
        self.libraries = answer.libraries or self.libraries
        self.raw |= answer.raw
        self.missing |= answer.missing
        cost = {"seconds": round(time.monotonic() - started, 2), "peak_mib": answer.peak_mib}
        return answer.step.model_copy(update=cost)


def _run_and_measure(
    function: Callable[[Selftest, str], _StepOutput], selftest: Selftest, name: str
) -> _StepOutput:
    """Runs a step in the child, and adds its peak memory and the raw output of NVIDIA's tools."""
    printed: dict[str, str] = {}
    raw.listeners.append(lambda file, text: printed.update({file: printed.get(file, "") + text}))
    answer = function(selftest, name)
    peaks = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    answer.raw, answer.peak_mib = printed, max(peaks) // 1024
    return answer


def _run_reader(selftest: Selftest, name: str) -> _StepOutput:
    """Reads one source as the agent does. A source that this machine does not have counts as not run."""
    source = _READERS[name]
    look = Look(selftest.settings, selftest.host, None, facts=selftest.facts, read_only=True)
    look.read(source)
    findings, facts = tuple(look.findings()), look.monitor.facts
    if findings and all(finding.code in (NOTHING_TO_WATCH, *_NOT_INSTALLED) for finding in findings):
        ports = _describe_reading(source, facts) if source == RDMA else []
        return _StepOutput(Step(kind="reader", name=name, saw=(*ports, findings[0].message)), facts)
    saw = tuple(_describe_reading(source, facts))
    if source == NVML and not (selftest.libraries.nvml or facts.gpus):
        roots = ", ".join(selftest.settings.agent.nvml.driver_roots)
        saw += (f"the driver's libnvidia-ml.so.1 was not found on LD_LIBRARY_PATH or under {roots}",)
    return _StepOutput(
        Step(kind="reader", name=name, verdict=overall(findings), saw=saw, findings=findings), facts
    )


def _describe_reading(source: str, facts: Facts) -> list[str]:
    """Says what a reader has seen."""
    if source == NVML:
        driver = [f"driver {facts.driver_version}"] if facts.driver_version else []
        return [*driver, *map(_describe_gpu, facts.details)]
    if source == RDMA:
        ports = Counter(
            f"not judged: {port.ignored}"
            if port.ignored
            else f"{port.link_layer}, " + (f"active at {port.rate_gbps:g} Gb/s" if port.active else "down")
            for port in facts.ports
        )
        return [f"{count} x port, {kind}" for kind, count in ports.items()]
    if source == KERNEL_LOG:
        read = facts.log_sequence is not None and facts.log_sequence >= 0
        return [f"this boot's log, up to record {facts.log_sequence}" if read else "no line of this boot"]
    return ["the hostengine's health report"]


def _describe_gpu(gpu: Gpu) -> str:
    """Lists a GPU's readings in one line, and leaves out those that the driver does not give."""
    parts = [f"GPU {gpu.index}: {gpu.name} at {gpu.pci}"]
    if gpu.temperature is not None:
        parts.append(f"{gpu.temperature} C")
    if (degrees_left := headroom(gpu)) is not None:
        parts.append(f"{degrees_left} C of headroom")
    if gpu.pcie_width:
        parts.append(f"PCIe Gen{gpu.pcie_generation} x{gpu.pcie_width}")
    if gpu.links:
        parts.append(f"{sum(link.up for link in gpu.links)} of {len(gpu.links)} NVLinks up")
    if gpu.fabric:
        parts.append(f"fabric state {gpu.fabric.state}")
    if gpu.uncorrected_errors is not None:
        parts.append(f"{gpu.uncorrected_errors} uncorrected errors")
    if gpu.mig:
        parts.append("MIG")
    return ", ".join(parts)


def _search_libraries(selftest: Selftest, name: str) -> _StepOutput:
    """Finds the libraries that the checks need.

    It also imports the checks' modules, so that compiling those modules does not count in the checks' times.
    """
    libraries = find_libraries(selftest.host.root, selftest.libraries.nvml, selftest.named_nccl)
    missing = {}
    for check in _CHECKS_WITH_BINDINGS:
        try:
            importlib.import_module(f"preflight.{BUILT_IN[check].key}")
        except ModuleNotFoundError:
            missing[check] = "NVIDIA's bindings are missing: install gpugate with its extra `checks`"
    step = Step(kind="search", name=name, verdict=Verdict.HEALTHY, saw=tuple(libraries.notes))
    return _StepOutput(step, libraries=libraries, missing=missing)


def _run_check(selftest: Selftest, check: str) -> _StepOutput:
    """Runs one check. A check that does not apply here, or whose tools are missing, counts as not run."""
    if check in selftest.missing:
        return _StepOutput(Step(kind="check", name=check, saw=(selftest.missing[check],)))
    if selftest.lacks_nccl(check):
        message = "no usable copy of NCCL was found, so NVLink and RDMA were not tested; name one with --nccl"
        untested = Finding(code="NcclNotRun", verdict=Verdict.INCONCLUSIVE, message=message)
        return _StepOutput(Step(kind="check", name=check, verdict=untested.verdict, findings=(untested,)))
    timeline = Timeline()

    def note_all_reduce(file: str, text: str) -> None:
        if file == "nccl.jsonl":
            timeline.say(_describe_all_reduce(Measurement(**json.loads(text))))

    raw.listeners.append(note_all_reduce)
    selftest.libraries.load(with_nccl=BUILT_IN[check].fabric)
    outcome = perform(check, selftest.request, timeline.say, selftest.host.infiniband).outcome()
    is_not_installed = len(outcome.findings) == 1 and outcome.findings[0].code in _NOT_INSTALLED
    if not outcome.applies or is_not_installed:
        reasons = tuple(finding.message for finding in outcome.findings)
        return _StepOutput(Step(kind="check", name=check, saw=reasons))
    return _StepOutput(timeline.step("check", check, outcome, selftest.settings.checks.timeout(check)))


def _describe_all_reduce(measurement: Measurement) -> str:
    gpus = "1 GPU" if measurement.ranks == 1 else f"{measurement.ranks} GPUs"
    if measurement.busbw is None:
        return f"an all-reduce on {gpus} failed"
    speed = "" if measurement.ranks == 1 else f", at {measurement.busbw:.1f} GB/s"  # one GPU uses no bus
    return f"an all-reduce of {measurement.size // MIB} MiB on {gpus} ended{speed}"
