"""How long `gpugate history --since 30d -l pool=a` takes when all of 5,000 nodes are in that pool.

The floor fetches the same pages from the same API server, and only parses their JSON.
"""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

from benchmarks import seed
from benchmarks.idle import FLEET
from cli.history.roster import FROM_CACHE, selected_nodes
from gpugate.api import names
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.record import Json
from gpugate.api.report import Report
from gpugate.config.base import DAY
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES, HISTORIES, NODES, Api
from gpugate.kube.events import timestamp
from gpugate.util.errors import GpugateError
from monitor.agent.host import Host
from monitor.agent.once import look_once
from sandbox.shell import run, wait_for
from sandbox.tiers.local import LocalCluster

ROUNDS = 3
SELECTOR = "pool=a"


def _gpunodes(report: Report, nodes: list[str]) -> Iterator[Json]:
    metadata = {"creationTimestamp": timestamp(time.time() - 365 * DAY)}
    kind = {"apiVersion": names.API_VERSION, "kind": "GpuNode", "metadata": metadata}
    for name in nodes:
        body = {"spec": GpuNodeSpec().to_json(), "status": seed.report_of(report, name).to_json()}
        yield seed.copy_of(kind | body, name)


def _fill(cluster: LocalCluster, fleet: int) -> float:
    """Stores the nodes, their GpuNodes and their histories. Returns the megabytes of the histories."""
    nodes, machine = [f"n{index:04}" for index in range(fleet)], cluster.add_machine("model")
    report = look_once(Settings.model_validate({"dcgm": {"addresses": []}}), Host(machine.root))[1]
    cluster.add_node("model", machine=machine)
    node = cluster.api.patch(f"{NODES}/model", {"metadata": {"labels": {"pool": "a"}}})
    cluster.api.delete(f"{NODES}/model")
    seed.store(cluster, "minions", (seed.copy_of(node, name) for name in nodes))
    seed.store(cluster, "gpugate.io/gpunodes", _gpunodes(report, nodes))
    histories = (seed.a_year_of_history(n, seed.report_of(report, n), at) for at, n in enumerate(nodes))
    megabytes = seed.store(cluster, "gpugate.io/gpuhistories", histories)
    last = {"fieldSelector": f"metadata.name={nodes[-1]}", "resourceVersion": "0"}
    wait_for("the API server to read them", lambda: cluster.api.get(HISTORIES, last)["items"], 300, every=1)
    return megabytes


def _list_only(api: Api) -> None:
    selected_nodes(api, SELECTOR)
    for collection in (GPUNODES, HISTORIES):
        for _ in api.pages(collection, FROM_CACHE):
            pass


def _report(cluster: LocalCluster, fleet: int) -> None:
    arguments = ("--since=30d", f"--selector={SELECTOR}", f"--kubeconfig={cluster.kubeconfig}")
    text = run(sys.executable, "-m", "cli", "history", *arguments)
    if not text.startswith(f"{fleet:,} nodes") or "Xid79" not in text:
        raise GpugateError(f"the report is not about the whole fleet: {text[:300]}")


def _timed(work: Callable[[], None]) -> tuple[float, float]:
    """Returns the seconds that have passed, and the CPU seconds of the processes that it ran."""

    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, used = time.monotonic(), children()
    work()
    return time.monotonic() - started, children() - used


def measure(fleet: int = FLEET) -> dict[str, float]:
    with LocalCluster() as cluster:
        cluster.apply_chart()
        for process in cluster.control_plane.controllers:  # a real cluster gives them cores of their own
            process.kill()
        megabytes = _fill(cluster, fleet)
        floors, reports = [], []
        for _ in range(ROUNDS):
            floors.append(_timed(lambda: _list_only(cluster.api))[0])
            reports.append(_timed(lambda: _report(cluster, fleet)))
    return {
        "report_s": median(seconds for seconds, _ in reports),
        "report_floor_s": median(floors),
        "report_cpu_s": median(cpu for _, cpu in reports),
        "report_history_mb": megabytes,
    }


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=2))
