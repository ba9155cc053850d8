"""Lets the control-plane tier have more nodes than the machine has room for agents.

An agent is two processes, and 200 agents take over 8 GB. So most nodes of a large fleet only have a copy of
what a real agent reported about healthy hardware of the same model. Such a node gets its own agent just
before its hardware is changed, so every fault is found by a real agent.
"""

import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpugate.api.names import AGENT_CONDITIONS
from gpugate.api.record import Json
from gpugate.kube.client import GPUNODES, NODES, STRATEGIC_PATCH, ApiError
from gpugate.kube.events import timestamp
from gpugate.util.errors import GpugateError
from sandbox.cluster import Cluster
from sandbox.hardware.machine import Machine
from sandbox.shell import console, wait_for

_POLL_SECONDS = 0.3
_NOT_LOOKED_YET = "it has not looked yet"  # what an agent reports of a watch before its first reading


def _copy_marker(machine: Machine) -> Path:
    """Returns the file that exists for as long as the machine has no agent."""
    return machine.root / "run/report-is-copied"


def _agent_request(machine: Machine) -> Path:
    return machine.root / "run/agent-requested"


def require_agent(machine: Machine) -> None:
    """Returns once a real agent watches the machine. Any process may call it."""
    if _copy_marker(machine).exists():
        _agent_request(machine).touch()
        wait_for(f"an agent on {machine.root.name}", lambda: not _copy_marker(machine).exists(), 120)


def _identity(machine: Machine) -> list[str]:
    """Returns what a report says that differs between two healthy machines of one model."""
    state, uuids = machine.state(), machine.uuids()
    serials = (state[f"gpu.{index}.serial"] for index in range(len(uuids)))
    return [machine.boot_id_file.read_text().strip(), *uuids, *serials]


class CopiedReports:
    """Publishes the copies, renews their heartbeats, and starts an agent where `require_agent` asks."""

    def __init__(
        self,
        cluster: Cluster,
        originals: Mapping[str, str],
        start_agent: Callable[[str], object],
        *,
        heartbeat: float,
    ) -> None:
        """`originals` names, for each node that gets a copy, the node whose agent's report is copied."""
        self._cluster, self._start_agent, self._heartbeat = cluster, start_agent, heartbeat
        published = {
            original: wait_for(f"the first report of {original}", partial(self._published_by, original))
            for original in set(originals.values())
        }
        self._copies = {
            node: self._copy(published[original], original, node) for node, original in originals.items()
        }
        for node in self._copies:
            _copy_marker(cluster.machines[node]).touch()
            wait_for(f"the GpuNode of {node}", partial(cluster.api.find, f"{GPUNODES}/{node}"))
            self._publish(node)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="copied-reports", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _published_by(self, node: str) -> Json | None:
        """Returns the agent's report and conditions, once each of its watches has had a look."""
        conditions = self._cluster.node(node)["status"]["conditions"]
        own = [condition for condition in conditions if condition["type"] in AGENT_CONDITIONS]
        report = self._report_of(node)
        watches = report.get("watches", ())
        has_looked = watches and all(watch.get("reason") != _NOT_LOOKED_YET for watch in watches)
        is_complete = has_looked and report["gpus"] and report["ports"] and len(own) == len(AGENT_CONDITIONS)
        return {"report": report, "conditions": own} if is_complete else None

    def _report_of(self, node: str) -> Json:
        report: Json = self._cluster.api.get(f"{GPUNODES}/{node}").get("status", {})
        return report

    def _copy(self, published: Json, original: str, node: str) -> Json:
        text, machines = json.dumps(published), self._cluster.machines
        for theirs, own in zip(_identity(machines[original]), _identity(machines[node]), strict=True):
            text = text.replace(theirs, own)
        copy: Json = json.loads(text)
        return copy

    def _publish(self, node: str) -> None:
        api, copy, now = self._cluster.api, self._copies[node], time.time()
        conditions = [condition | {"lastHeartbeatTime": timestamp(now)} for condition in copy["conditions"]]
        api.patch(f"{NODES}/{node}/status", {"status": {"conditions": conditions}}, STRATEGIC_PATCH)
        api.patch(f"{GPUNODES}/{node}/status", {"status": copy["report"] | {"heartbeat": now}})

    def _serve(self) -> None:
        renewed = time.monotonic()
        while not self._stopped.wait(_POLL_SECONDS):
            for node in list(self._copies):
                if _agent_request(self._cluster.machines[node]).exists():
                    self._hand_over(node)
            if time.monotonic() - renewed > self._heartbeat:
                renewed = time.monotonic()
                for node in self._copies:
                    with suppress(ApiError):  # a user may have deleted the node
                        self._publish(node)

    def _hand_over(self, node: str) -> None:
        """Stops copying a node's report, and starts a real agent on the node."""
        del self._copies[node]
        started = time.time()
        try:
            self._start_agent(node)
            wait_for(f"the report of {node}", lambda: self._report_of(node).get("heartbeat", 0) > started)
        except GpugateError as error:
            console.print(error)  # the other nodes go on, and `require_agent` gives up on this one
        else:
            _copy_marker(self._cluster.machines[node]).unlink()
