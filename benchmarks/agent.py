"""Measures the agent's latency, memory and CPU, with its default settings, 8 GPUs and 8 ports.

Last, an idle runner joins it, to show the memory that gpugate takes on each GPU node.
"""

import base64
import json
import os
import queue
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from gpugate.api.names import Condition
from gpugate.api.record import Json
from gpugate.api.report import Report
from gpugate.config.agent import AgentSettings
from gpugate.kube.client import GPUNODES, NODES, STRATEGIC_PATCH
from gpugate.kube.informer import Informer
from gpugate.util.errors import GpugateError
from sandbox.hardware.faults import fault
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.paths import run_dir
from sandbox.processes import Process
from sandbox.shell import free_port, wait_for
from sandbox.tiers.local import LocalCluster, service_variables

NODE = "h100"
_ROUNDS = 15
_IDLE_SECONDS = 30
_RUNNER_SETTLE_SECONDS = 10  # at its start, the runner tries out its confinement in a child
_FLOOD_SECONDS, _FLOOD_RATE = 10, 10_000
# In a pod a service uses its service account, and never loads the large library that reads kubeconfig files.
_AS_IN_A_POD = """
import pathlib, sys
from cli.main import main
from gpugate.kube import client
client._SERVICE_ACCOUNT = pathlib.Path(sys.argv.pop(1))
main()
"""


def _statuses(node: Json) -> dict[str, str]:
    return {condition["type"]: condition["status"] for condition in node["status"]["conditions"]}


def _with_children(process: Process) -> list[Path]:
    """Returns the folders in /proc of a process and of its children."""
    own = Path(f"/proc/{process.pid}")
    children = [pid for task in own.glob("task/*/children") for pid in task.read_text().split()]
    return [own, *(Path("/proc", pid) for pid in children)]


def _memory_mb(process: Process, kind: str = "Pss:") -> float:
    lines = [
        line
        for folder in _with_children(process)
        for line in (folder / "smaps_rollup").read_text().splitlines()
    ]
    return sum(int(line.split()[1]) for line in lines if line.startswith(kind)) * 1024 / 1e6


class Bench:
    def __init__(self, cluster: LocalCluster) -> None:
        self.cluster, self.machine = cluster, cluster.add_machine(NODE)
        cluster.add_node(NODE, machine=self.machine)
        cluster.api.create(
            GPUNODES, {"apiVersion": "gpugate.io/v1alpha1", "kind": "GpuNode", "metadata": {"name": NODE}}
        )
        self.agent = self.start("agent")
        wait_for("the agent", lambda: cluster.condition(NODE, Condition.LINK) == "False")
        self._seen: queue.Queue[tuple[float, dict[str, str]]] = queue.Queue()
        self.nodes = Informer(cluster.api, NODES, transform=_statuses, on_change=self._saw).start()

    def start(self, service: str) -> Process:
        """Starts the node's agent or its runner."""
        config = yaml.safe_load(self.cluster.account_kubeconfig(service, node=NODE).read_text())
        server, account = config["clusters"][0]["cluster"], run_dir() / f"{service}-account"
        account.mkdir()
        (account / "token").write_text(config["users"][0]["user"]["token"])
        (account / "namespace").write_text("gpugate")
        (account / "ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
        (account / "values.yaml").write_text(json.dumps({"dcgm": {"addresses": ["127.0.0.1:1"]}}))
        url = urlsplit(server["server"])
        env = {
            **service_variables(service),
            "KUBERNETES_SERVICE_HOST": f"{url.hostname}",
            "KUBERNETES_SERVICE_PORT": f"{url.port}",
            "KUBECONFIG": "",
            "TMPDIR": str(run_dir()),
        }
        options = [
            f"--node={NODE}",
            f"--host-root={self.machine.root}",
            f"--values={account / 'values.yaml'}",
        ]
        options += ["--listen=127.0.0.1", f"--metrics-port={free_port()}"]
        return self.cluster.processes.spawn(
            service, [sys.executable, "-c", _AS_IN_A_POD, account, service, *options], env
        )

    def _saw(self, key: str, old: object, statuses: dict[str, str] | None) -> None:
        self._seen.put((time.monotonic(), statuses or {}))

    def time_until(self, condition: str, status: str, action: Callable[[], object]) -> float:
        """Returns the seconds from the start of the action until a watcher sees the status."""
        started = time.monotonic()
        action()
        while True:
            try:
                at, statuses = self._seen.get(timeout=60)
            except queue.Empty:
                raise GpugateError(f"{condition} did not become {status}:\n{self.agent.log()}") from None
            if at > started and statuses.get(condition) == status:
                return at - started

    def acknowledge(self) -> None:
        path, api = f"{GPUNODES}/{NODE}", self.cluster.api
        findings = wait_for("the report", lambda: Report.model_validate(api.get(path)["status"]).findings)
        api.patch(
            path, {"spec": {"acknowledged": [{"key": f.key, "through": f.last_seen} for f in findings]}}
        )

    def patch(self, status: str) -> None:
        body = {"status": {"conditions": [{"type": "Floor", "status": status}]}}
        self.cluster.api.patch(f"{NODES}/{NODE}/status", body, STRATEGIC_PATCH)

    def cpu_percent(self, during: Callable[[], object]) -> float:
        def used() -> float:
            fields = [
                (folder / "stat").read_text().rpartition(")")[2].split()
                for folder in _with_children(self.agent)
            ]
            return sum(int(ticks) for stat in fields for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")

        before, started = used(), time.monotonic()
        during()
        return 100 * (used() - before) / (time.monotonic() - started)

    def flood(self) -> None:
        lines = [
            xid_line(n % 8, 13, f"pid={n}, name=train, Graphics Exception") for n in range(_FLOOD_RATE // 20)
        ]
        started = time.monotonic()
        for round_ in range(1, 20 * _FLOOD_SECONDS + 1):
            self.machine.log(*lines)
            time.sleep(max(0, started + round_ / 20 - time.monotonic()))


def _log_latency(bench: Bench) -> dict[str, float]:
    agent, floor = [], []
    for _ in range(_ROUNDS):
        agent.append(
            bench.time_until(Condition.XID, "True", lambda: bench.machine.log(xid_line(0, 119, "Timeout")))
        )
        bench.time_until(Condition.XID, "False", bench.acknowledge)
        time.sleep(1)
        floor.append(bench.time_until("Floor", "True", lambda: bench.patch("True")))
        bench.patch("False")
        time.sleep(1)  # within the agent's allowance of writes
    took, least = statistics.median(agent), statistics.median(floor)
    return {
        "xid_to_condition_ms": 1000 * took,
        "bare_patch_ms": 1000 * least,
        "xid_latency_ratio": took / least,
    }


def _polled_latency(bench: Bench) -> dict[str, float]:
    """Returns each polled fault's latency divided by its debounce plus one poll, so at most about 1."""
    limits = AgentSettings()
    cases = {
        "overheat": (Condition.THERMAL, limits.thermal.debounce + limits.nvml.interval),
        "ecc-uncorrected": (Condition.MEMORY, limits.memory.debounce + limits.nvml.detail_interval),
        "port-down": (Condition.RDMA_PORT, limits.rdma.debounce + limits.rdma.interval),
    }
    ratios = {}
    for name, (condition, bound) in cases.items():
        took = bench.time_until(condition, "True", partial(fault(name).inject, bench.machine, 1))
        ratios[f"{name.replace('-', '_')}_latency_ratio"] = took / bound
    return ratios


def _node_memory(bench: Bench) -> dict[str, float]:
    """Starts the runner beside the agent, and measures both once the runner is idle."""
    runner = bench.start("runner")
    runner.wait_until(lambda: '"serving"' in runner.log())
    time.sleep(_RUNNER_SETTLE_SECONDS)
    own = _memory_mb(runner)
    return {"node_pss_mb": _memory_mb(bench.agent) + own, "runner_pss_mb": own}


def measure() -> dict[str, float]:
    with LocalCluster() as cluster:
        cluster.apply_chart()
        bench = Bench(cluster)
        figures = {"agent_cpu_percent": bench.cpu_percent(lambda: time.sleep(_IDLE_SECONDS))}
        figures |= {"agent_pss_mb": _memory_mb(bench.agent), "agent_rss_mb": _memory_mb(bench.agent, "Rss:")}
        figures |= _log_latency(bench)
        figures["flood_cpu_percent"] = bench.cpu_percent(bench.flood)
        fatal = partial(bench.machine.log, xid_line(3, 62, "halted"))
        figures["flood_xid_to_condition_ms"] = 1000 * bench.time_until(Condition.XID, "True", fatal)
        figures["flood_pss_mb"] = _memory_mb(bench.agent)
        figures |= _polled_latency(bench)
        figures |= _node_memory(bench)
        bench.nodes.stop()
        return figures


if __name__ == "__main__":
    print(json.dumps({key: round(value, 2) for key, value in measure().items()}, indent=2))
