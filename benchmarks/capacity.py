"""What a scrape of the capacity gauges costs at 5,000 nodes and 20,000 GPU pods. It needs no cluster.

The floor is prometheus-client writing out the same series with nothing to count.
"""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

from prometheus_client import generate_latest

from gpugate.core.settings.root import Settings
from monitor.controller import read
from monitor.controller.capacity import count_fleet
from monitor.controller.capacity_metrics import gauges, state_gauge
from tests.unit.views import objects

NODES = 5000
PODS_A_NODE = 4
ROUNDS = 5


def _least_cpu(work) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(ROUNDS))


def measure() -> dict[str, float]:
    settings, names = Settings(), [f"gpu-{index:04}" for index in range(NODES)]
    nodes = {name: read.read_node(objects.node(name), settings) for name in names}
    records = {name: read.read_gpunode(objects.gpunode(name)) for name in names}
    pod = read.read_pod(objects.pod({objects.GPU: 2}), settings, "gpugate")
    pods = [replace(pod, node=name) for name in names for _ in range(PODS_A_NODE)]

    def collect() -> list:
        counted = count_fleet(nodes, records, pods, (), ())
        return [*gauges(counted), state_gauge(counted, records)]

    ready = collect()
    scrape = _least_cpu(lambda: generate_latest(SimpleNamespace(collect=collect)))
    floor = _least_cpu(lambda: generate_latest(SimpleNamespace(collect=lambda: ready)))
    return {
        "capacity_series": sum(len(each.samples) for each in ready),
        "capacity_scrape_cpu_s": round(scrape, 3),
        "capacity_scrape_ratio": round(scrape / floor, 2),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
