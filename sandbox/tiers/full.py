"""The full tier: real kubelets and containers, in namespaces of this machine. Needs root."""

import itertools
import json
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gpugate.api.names import Condition
from gpugate.api.record import Json
from gpugate.fleet.supply import DRA_DRIVER
from gpugate.kube.client import NODES, PODS, namespaced
from gpugate.util.errors import GpugateError
from sandbox.boot_tests import wait_for_boot_tests
from sandbox.cluster import GPU, RDMA, merged
from sandbox.control_plane import ControlPlane
from sandbox.images import build_images
from sandbox.nodes.disk import copy_store, unpack
from sandbox.nodes.dra_driver import API, DEVICE_CLASS
from sandbox.nodes.network import GATEWAY, Network
from sandbox.nodes.node import Node
from sandbox.paths import PACKAGES_ROOT, cache_dir
from sandbox.processes import python
from sandbox.programs import FULL_TIER, install_debian
from sandbox.shell import progress, wait_for
from sandbox.tiers import DEFAULT_NODES
from sandbox.tiers.installed import InstalledCluster

_RECEIVER_PORT = 8090
_COVERED = ("/run", "/var/lib", "/var/log")  # each node mounts its own


class FullCluster(InstalledCluster):
    tier = "full"

    def __init__(self, *, nodes: int = DEFAULT_NODES, chart_defaults: bool = False) -> None:
        super().__init__(nodes=nodes, chart_defaults=chart_defaults)
        if os.geteuid() != 0:
            raise GpugateError(
                "the full tier runs kubelets, which needs root; the control-plane tier does not"
            )
        for path in (cache_dir(), PACKAGES_ROOT, Path(sys.prefix)):
            if any(path.resolve().is_relative_to(covered) for covered in _COVERED):
                raise GpugateError(f"the nodes cannot see {path}: move it out of {', '.join(_COVERED)}")
        self.nodes: dict[str, Node] = {}
        self._numbers = itertools.count(1)
        self._closing = threading.Event()
        self._power = threading.Lock()

    def _start(self) -> None:
        install_debian(FULL_TIER)
        self._store = unpack(build_images(), self.processes)
        with progress("Starting the control plane"):
            self.network = network = Network(self.processes)
            plane = ControlPlane(self.processes, port=network.port, address=GATEWAY, inside=network.inside)
            self.control_plane, self.api, self.kubeconfig = plane, plane.api, plane.kubeconfig
            listener = python("sandbox.receiver", GATEWAY, str(_RECEIVER_PORT))
            self._receiver = self.processes.spawn("receiver", [*network.inside, *listener])
        with progress(f"Starting the nodes {', '.join(self.node_models)}, with 8 simulated GPUs each"):
            for name, model in self.node_models.items():
                self._start_node(name, model)
            for name in self.nodes:
                self.wait_for_node(name)
        threading.Thread(target=self._serve_reboots, name="reboots", daemon=True).start()

    def _install(self, values: Json) -> None:
        receivers = [{"name": "sandbox", "url": f"http://{GATEWAY}:{_RECEIVER_PORT}/"}]
        super()._install(merged({"notifications": {"receivers": receivers}}, values))

    def notifications(self) -> list[Json]:
        """Returns all that the sandbox's own receiver has got, as CloudEvents or in Slack's format."""
        return [json.loads(line) for line in self._receiver.log().splitlines() if line.endswith("}")]

    def _start_node(self, name: str, model: str, *, dra: bool = False) -> None:
        machine, number = self.add_machine(name, model), next(self._numbers)
        node = Node(name, number, machine, self.processes, self.network, self.control_plane, dra=dra)
        copy_store(self._store, node.disk / "containerd")
        node.power_on()
        self.nodes = self.nodes | {name: node}

    @contextmanager
    def more_nodes(self, names: Sequence[str], *, model: str = "h100", dra: bool = False) -> Iterator[None]:
        """Adds nodes, which have gpugate's pods if it is installed. Afterwards they are gone."""
        if dra:
            self.apply(DEVICE_CLASS)
        try:
            for name in names:
                self._start_node(name, model, dra=dra)
            for name in names:
                self.wait_for_node(name, [RDMA] if dra else [GPU, RDMA])
                if self.installed is not None:
                    wait_for(f"gpugate's pods on {name}", partial(self._is_served, name), 120)
            wait_for_boot_tests(self, names)
            yield
        finally:
            for name in self.nodes.keys() & names:
                self._remove_node(name)

    def _is_served(self, name: str) -> bool:
        """Says whether the node's agent and runner are ready, and the agent has seen the GPUs."""
        pods = [pod for part in ("agent", "runner") for pod in self.service_pods(part)]
        states = [
            pod["status"].get("containerStatuses", []) for pod in pods if pod["spec"].get("nodeName") == name
        ]
        ready = sum(status["ready"] for found in states for status in found)
        return ready == len(("agent", "runner")) and self.condition(name, Condition.DEVICE) == "False"

    def _remove_node(self, name: str) -> None:
        with self._power:
            node = self.nodes[name]
            self.nodes = {key: other for key, other in self.nodes.items() if key != name}
            node.power_off()
        self.api.delete(f"{NODES}/{name}")
        self.api.delete(f"/apis/{API}/resourceslices/{name}-{DRA_DRIVER}")
        for pod in self.api.items(PODS, {"fieldSelector": f"spec.nodeName={name}"}):
            path = namespaced(pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])
            self.api.delete(path, {"gracePeriodSeconds": 0})
        for folder in (self.machines.pop(name).root, node.disk.parent):
            shutil.rmtree(folder, ignore_errors=True)

    def set_power(self, name: str, *, on: bool) -> None:
        """Turns a node's machine off, or turns it on again with its disk and a new boot id."""
        node = self.nodes[name]
        with self._power:
            if on:
                node.machine.reboot()
                node.power_on()
            else:
                node.power_off()

    def restart_kubelet(self, name: str) -> None:
        """Restarts a node's kubelet, and returns at once. The node's containers keep running."""
        self.nodes[name].daemons["kubelet"].restart()

    def close(self) -> None:
        self._closing.set()
        with self._power:
            super().close()

    def _serve_reboots(self) -> None:
        """Carries out the reboots and kubelet restarts that the nodes ask for by creating a file."""
        while not self._closing.wait(0.3):
            for node in self.nodes.values():
                with self._power:
                    if node.machine.reboot_request.exists():
                        node.reboot()
                    if node.machine.kubelet_restart_request.exists():
                        self.restart_kubelet(node.name)
                        node.machine.kubelet_restart_request.unlink(missing_ok=True)
