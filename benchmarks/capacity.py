"""What a scrape of the capacity gauges costs at 5,000 nodes and 20,000 GPU pods. It needs no cluster.

The floor is prometheus-client writing out the same series with nothing to count.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest

from gpugate.fleet.supply import Inventory, Offer, Standing, Supply
from monitor.controller.cache.snapshot import GpuNode, Node, Pod
from monitor.controller.capacity import count_fleet
from monitor.controller.capacity_metrics import gauges, state_gauge

NODES = 5000
PODS_A_NODE = 4
ROUNDS = 5


@dataclass
class _Source:
    metrics: Callable[[], list[Metric]]

    def collect(self) -> list[Metric]:
        return self.metrics()


def _least_cpu(source: _Source) -> float:
    def once() -> float:
        started = time.process_time()
        generate_latest(source)
        return time.process_time() - started

    return min(once() for _ in range(ROUNDS))


def measure() -> dict[str, float]:
    names, gpus = [f"gpu-{index:04}" for index in range(NODES)], "nvidia.com/gpu"
    supply = Supply(Standing.HEALTHY, ready=True, schedulable=True, offers=(Offer(gpus, 8, 8),))
    inventory = Inventory(8, model="NVIDIA-H100-80GB-HBM3")
    nodes = {name: Node(name, name, "1", supply=supply) for name in names}
    records = {name: GpuNode(name, "1", name, inventory=inventory) for name in names}
    pods = [Pod("team", "train", "", name, gpus=((gpus, 2),)) for name in names for _ in range(PODS_A_NODE)]

    def collect() -> list[Metric]:
        counted = count_fleet(nodes, records, pods, (), ())
        return [*gauges(counted), state_gauge(counted, records)]

    ready = collect()
    scrape = _least_cpu(_Source(collect))
    floor = _least_cpu(_Source(lambda: ready))
    return {
        "capacity_series": sum(len(metric.samples) for metric in ready),
        "capacity_scrape_cpu_s": round(scrape, 3),
        "capacity_scrape_ratio": round(scrape / floor, 2),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
