"""The agent's Prometheus metrics, which are computed at each scrape. The scraper adds the node's name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpugate.api.names import AGENT_CONDITIONS
from gpugate.api.report import Report
from gpugate.hardware.nvml.judges import headroom
from gpugate.hardware.nvml.readings import Gpu
from monitor.agent.monitor import Monitor
from monitor.agent.publish.loop import Writer
from monitor.agent.readings import KERNEL_LOG, NVML, GpuReading, LogReading

Gauges = dict[str, tuple[str, Callable[[Gpu], float | None]]]

_VITALS: Gauges = {
    "temperature_celsius": ("Temperature of the GPU.", lambda gpu: gpu.temperature),
    "thermal_headroom_celsius": ("Degrees left before hardware slowdown.", headroom),
    "power_watts": (
        "Power that the GPU draws.",
        lambda gpu: gpu.power_milliwatts and gpu.power_milliwatts / 1000,
    ),
    "clock_event_reasons": ("NVML's mask of the reasons for low clocks.", lambda gpu: gpu.clock_reasons),
}
_DETAILS: Gauges = {
    "uncorrected_ecc_errors": (
        "Uncorrected ECC errors since the driver loaded.",
        lambda gpu: gpu.uncorrected_errors,
    ),
    "nvlinks_up": ("NVLinks that are up or asleep.", lambda gpu: sum(link.up for link in gpu.links)),
    "pcie_lanes": ("Width of the PCIe link.", lambda gpu: gpu.pcie_width),
}


class AgentMetrics(Collector):
    def __init__(self, monitor: Monitor, writers: Sequence[Writer]) -> None:
        self._monitor, self._writers = monitor, writers

    def collect(self) -> Iterator[Metric]:
        report = self._monitor.state(0).report  # the argument is the heartbeat, which is not used here
        yield from self._health(report)
        yield from self._gpus(report)
        yield from _ports(report)
        writes = CounterMetricFamily(
            "gpugate_agent_writes", "Attempts to write, by target and result.", labels=["target", "result"]
        )
        for writer in self._writers:
            for result, count in writer.outcomes.items():
                writes.add_metric([writer.name, result], count)
        yield writes
        yield GaugeMetricFamily(
            "gpugate_dcgm_unknown_failures",
            "Failures that DCGM reports and gpugate does not know.",
            self._monitor.facts.unknown_dcgm_failures,
        )
        overruns = self._monitor.readings.get(KERNEL_LOG, LogReading()).overruns
        yield CounterMetricFamily(
            "gpugate_kernel_log_overruns", "Times that the kernel overwrote unread log lines.", overruns
        )

    def _health(self, report: Report) -> Iterator[Metric]:
        statuses = {name: reading.status for name, reading in self._monitor.conditions().items()}
        conditions = {
            (name, status): statuses.get(name, "Unknown") == status
            for name in AGENT_CONDITIONS
            for status in ("True", "False", "Unknown")
        }
        yield _gauge("condition", "1 for the status that the condition has.", "condition status", conditions)
        faults = {
            name: sum(fault.condition is name for fault in report.findings) for name in AGENT_CONDITIONS
        }
        yield _gauge("faults", "Faults that are active now.", "condition", faults)
        working = {watch.name: watch.armed for watch in report.watches}
        yield _gauge("watch_armed", "1 if the watch is working.", "watch", working)
        applicable = {watch.name: watch.applicable for watch in report.watches}
        yield _gauge(
            "watch_applicable", "0 if the node has nothing for this watch to read.", "watch", applicable
        )

    def _gpus(self, report: Report) -> Iterator[Metric]:
        snapshot = self._monitor.readings.get(NVML, GpuReading()).snapshot
        readable = {gpu.uuid for gpu in snapshot.gpus if not gpu.error}
        yield GaugeMetricFamily("gpugate_agent_gpus", "GPUs that can be read.", len(readable))
        known = {(gpu.uuid, gpu.pci, gpu.model): gpu.uuid in readable for gpu in report.gpus}
        yield _gauge("gpu_readable", "1 if NVML can read this GPU of the inventory.", "gpu pci model", known)
        for gauges, gpus in ((_VITALS, snapshot.gpus), (_DETAILS, self._monitor.facts.details)):
            for name, (meaning, read) in gauges.items():
                values = {gpu.uuid: read(gpu) for gpu in gpus if gpu.uuid in readable and not gpu.error}
                yield _gauge(f"gpu_{name}", meaning, "gpu", values)


def _ports(report: Report) -> Iterator[Metric]:
    ports = {(port.device, str(port.port)): port for port in report.ports if not port.ignored}
    active = {key: port.active for key, port in ports.items()}
    yield _gauge("rdma_port_active", "1 if the port is active.", "device port", active)
    rates = {key: port.rate_gbps * 1e9 / 8 for key, port in ports.items()}
    yield _gauge("rdma_port_rate_bytes_per_second", "The link's rate; 0 while down.", "device port", rates)


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float | None]) -> Metric:
    """Builds a gauge. A key of `values` is the value of its one label, or a tuple for several labels."""
    family = GaugeMetricFamily(f"gpugate_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family
