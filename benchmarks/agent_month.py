"""Plays a month of a healthy but noisy node through the agent's watches, which must raise no fault.

Each episode is read at the agent's own pace. The calm between episodes is sampled every five minutes.
"""

import json
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from gpugate.config.root import Settings
from gpugate.hardware.kernel_log.formats import KERNEL, Record
from gpugate.hardware.nvml.readings import Fabric, Gpu, Link, Snapshot, Status
from gpugate.hardware.rdma.reader import ACTIVE, DOWN, INIT, Adapter, Port
from monitor.agent.host import Boot, BusGpu
from monitor.agent.monitor import Monitor
from monitor.agent.readings import KERNEL_LOG, NVML, RDMA, GpuReading, LogReading, PortReading

DAY = 86400
_CALM_STEP = 300
_NOISE = (
    "13, pid=7, name=train, Graphics Exception",
    "31, pid=7, name=train, MMU Fault",
    "43, pid=7, name=train, Ch 00000008",
    "45, pid=7, name=train, Ch 00000009",
    "92, High single-bit ECC error rate",
    "145, RLW_RXPIPE Nonfatal XC0 i0 Link 03 (0x1 0x8)",
    "154, GPU recovery action changed from 0x0 (None) to 0x0 (None)",
    "201, a code of a later driver",
)


class Node:
    """Eight H100s, eight data ports and a ninth that was never cabled."""

    def __init__(self, seed: int, settings: Settings) -> None:
        self.random, self.settings, self.now = random.Random(seed), settings, 1_700_000_000
        self.faults: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.power_on(Boot("first", self.now - DAY))
        self.monitor = Monitor(settings, self.boot, None)

    def power_on(self, boot: Boot) -> None:
        self.boot, self.sequence, self.driver_error = boot, 0, 0
        healthy = Gpu(0, name="H100", recovery_action=0, uncorrected_errors=0, pcie_width=16, pcie_replays=0)
        healthy = replace(healthy, temperature=33, margin=54, slowdown_margin=-2, clock_reasons=1)
        self.gpus = [
            replace(healthy, index=n, uuid=f"GPU-{n}", pci=f"0000:1{n}:00.0", fabric=Fabric(3))
            for n in range(8)
        ]
        for gpu in self.gpus:
            gpu.links = [Link(index, up=True) for index in range(18)]
        self.bus = [BusGpu(gpu.pci) for gpu in self.gpus]
        counters = {"link_downed": 0, "symbol_error": 0}
        self.ports = [
            Port(Adapter(f"mlx5_{n}", f"0001:1{n}:00.0"), 1, ACTIVE, "", "InfiniBand", 400, dict(counters))
            for n in range(9)
        ]
        self.ports[8].state, self.ports[8].rate_gbps = DOWN, 0

    def run(self, seconds: int, step: int = 1) -> None:
        for _ in range(0, seconds, step):
            self.now += step
            snapshot = Snapshot(self.gpus, "580", detailed=step > 1 or self.now % 10 == 0, xids=[])
            reading = GpuReading(
                Snapshot(error=self.driver_error) if self.driver_error else snapshot, self.bus
            )
            self.monitor.observe(NVML, reading, self.now)
            if step > 1 or self.now % 5 == 0:
                ports = [replace(port, counters=dict(port.counters)) for port in self.ports]
                self.monitor.observe(RDMA, PortReading(ports), self.now)
            self.log()
            self.counts["polls"] += 1

    def log(self, *texts: str) -> None:
        records = [Record(KERNEL, self.sequence + n, 0, text) for n, text in enumerate(texts)]
        self.sequence += len(texts)
        self.monitor.observe(KERNEL_LOG, LogReading(records, self.sequence), self.now)
        self.faults |= {fault.key for fault in self.monitor.faults()}

    def heat(self, gpu: Gpu, degrees: int, reasons: int) -> None:
        gpu.temperature, gpu.margin, gpu.clock_reasons = degrees, 87 - degrees, reasons

    def train_links(self) -> None:
        for up, state, seconds in ((False, 2, self.random.randint(10, 120)), (True, 3, 20)):
            for gpu in self.gpus:
                gpu.fabric = Fabric(state)
                gpu.links = [Link(link.index, up or self.random.random() < 0.5) for link in gpu.links]
            self.run(seconds)

    def set_ports(self, ports: list[Port], state: int) -> None:
        for port in ports:
            port.state, port.rate_gbps = state, 400 if state == ACTIVE else 0


def calm(node: Node, seconds: int) -> None:
    for _ in range(0, seconds, _CALM_STEP):
        busy = node.random.random() < 0.7
        for gpu in node.gpus:
            node.heat(gpu, node.random.randint(60, 84) if busy else 33, 0x4 if busy else 0x1)
            gpu.pcie_replays = (gpu.pcie_replays or 0) + node.random.randint(0, 3)
            node.random.choice(gpu.links).crc_errors += node.random.randint(0, 50)
        node.random.choice(node.ports[:8]).counters["symbol_error"] += node.random.randint(0, 2)
        node.run(_CALM_STEP, _CALM_STEP)


def load_spike(node: Node) -> None:
    gpu = node.random.choice(node.gpus)
    for degrees, reasons, seconds in ((87, 0x24, 20), (90, 0x68, node.random.randint(1, 3)), (86, 0x4, 10)):
        node.heat(gpu, degrees, reasons)
        node.run(seconds)
    node.heat(gpu, 80, 0x88)
    node.run(node.random.randint(1, 5))
    node.heat(gpu, 75, 0x4)
    node.run(10)


def buggy_job(node: Node) -> None:
    pci = node.random.choice(node.gpus).pci[:-2]
    node.log(*(f"NVRM: Xid (PCI:{pci}): {node.random.choice(_NOISE)}" for _ in range(300)))


def error_burst(node: Node) -> None:
    gpu = node.random.choice(node.gpus)
    gpu.links[0].crc_errors += 50_000
    gpu.links[0].recoveries += 1
    gpu.pcie_replays = (gpu.pcie_replays or 0) + 500
    node.run(120)


def port_bounce(node: Node) -> None:
    port = node.random.choice(node.ports[:8])
    port.counters["link_downed"] += 1
    port.counters["symbol_error"] += 3000
    for state, seconds in (
        (DOWN, node.random.randint(0, 15)),
        (INIT, node.random.randint(0, 8)),
        (ACTIVE, 20),
    ):
        node.set_ports([port], state)
        node.run(seconds)


def counters_cleared(node: Node) -> None:
    for port in node.ports:
        port.counters = dict.fromkeys(port.counters, 0)


def agent_restart(node: Node) -> None:
    node.monitor = Monitor(node.settings, node.boot, node.monitor.state(node.now))
    node.run(20)


def driver_upgrade(node: Node) -> None:
    for error in (Status.LIB_RM_VERSION_MISMATCH, Status.DRIVER_NOT_LOADED, Status.LIBRARY_NOT_FOUND):
        node.driver_error = error
        node.run(node.random.randint(10, 200))
    node.driver_error = 0
    node.train_links()


def reboot(node: Node) -> None:
    node.now += 300
    node.power_on(Boot(f"boot-{node.now}", node.now - 60))
    node.driver_error = Status.DRIVER_NOT_LOADED
    node.set_ports(node.ports[:8], DOWN)
    agent_restart(node)
    node.set_ports(node.ports[:8], INIT)
    node.run(node.random.randint(10, 90))
    node.set_ports(node.ports[:8], ACTIVE)
    node.driver_error, gpus = 0, node.gpus
    node.gpus = gpus[:5]
    node.run(30)
    node.gpus = gpus
    node.train_links()


# How often each happens in a day.
EPISODES: dict[Callable[[Node], None], float] = {
    load_spike: 8,
    buggy_job: 6,
    error_burst: 2,
    port_bounce: 1,
    counters_cleared: 1,
    agent_restart: 0.5,
    reboot: 0.3,
    driver_upgrade: 0.2,
}


def live(node: Node, days: float) -> None:
    end = node.now + days * DAY
    while node.now < end:
        calm(node, round(node.random.uniform(0.1, 1.9) * DAY / sum(EPISODES.values())))
        (episode,) = node.random.choices(list(EPISODES), list(EPISODES.values()))
        episode(node)
        node.counts[episode.__name__] += 1


def measure(days: float = 30, seed: int = 1) -> dict[str, float]:
    node = Node(seed, Settings())
    live(node, days)
    false_faults = len(node.faults)
    node.heat(node.gpus[0], 95, 0x68)  # the same node must still notice a real fault
    node.run(5)
    counts = {f"month_{name}": count for name, count in sorted(node.counts.items())}
    return {
        "month_false_faults": false_faults,
        "month_real_fault_seen": len(node.faults) - false_faults,
        **counts,
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
