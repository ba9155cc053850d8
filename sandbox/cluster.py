"""Defines `Cluster`, the base class of every tier, through which the demo and the tests use a sandbox."""

import copy
import itertools
import json
import os
import secrets
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

import yaml

from gpugate.api.record import Json
from gpugate.kube.client import NAMESPACES, NODES, Api, namespaced
from gpugate.util.errors import GpugateError, InputError
from sandbox.hardware.machine import Machine
from sandbox.paths import CHART, log_dir, machines_dir, run_dir, tier_file
from sandbox.processes import Processes
from sandbox.programs import COMPILER, install_debian, tool, tools_dir
from sandbox.shell import run, wait_for
from sandbox.tiers import DEFAULT_NODES, MAX_NODES

NAMESPACE = "gpugate"
GPU = "nvidia.com/gpu"
RDMA = "rdma/ib"
# A server-side apply refuses unknown fields by itself, and kubectl's own validation is slow.
APPLY = ("apply", "--server-side", "--force-conflicts", "--validate=false")
_MODELS = ("h100", "a100")

MODE_LABEL = "sandbox/mode"  # puts a node into `drain` or `repair` mode without a `helm upgrade`
BY_GPU = "repair-by-gpu"  # a further value of it: the mode `repair`, with `drain.scope: gpu`
_MODE_POOLS = [
    *({"name": mode, "selector": {MODE_LABEL: mode}, "mode": mode} for mode in ("drain", "repair")),
    {"name": BY_GPU, "selector": {MODE_LABEL: BY_GPU}, "mode": "repair", "drain": {"scope": "gpu"}},
]

# Waits that are minutes in production are seconds here.
_BRIEFLY = {"debounce": "3s", "recovery": "3s"}
SHORT_WAITS: Json = {
    "dcgm": {"healthWarmUp": 0},
    "verify": {"hold": "2s", "settle": "20s", "retryAfter": "3s"},
    "quarantine": {"relapseWindow": 0},
    "drain": {"evictAfter": "3s"},
    "maintenance": {"enabled": True, "holdAhead": "20s", "drainAhead": "8s"},
    "agent": {
        "nvml": {"detailInterval": "2s", "retry": "1s"},
        "thermal": {"recovery": "3s"},
        "power": _BRIEFLY,
        "device": {"missingDebounce": "3s"},
        "link": {**_BRIEFLY, "errorWindow": "5s", "errorDebounce": "8s", "fabricTimeout": "10s"},
        "dcgm": {"interval": "5s", "debounce": 0, "recovery": 0},
        "rdma": {**_BRIEFLY, "interval": "1s", "flapWindow": "10s", "errorWindow": "10s"},
    },
}


def merged(base: Json, changes: Json) -> Json:
    """Returns `base` with `changes` on top. Maps are merged key by key, as Helm merges values."""
    result = dict(base)
    for key, value in changes.items():
        both_maps = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_maps else value
    return result


def node_models(count: int) -> dict[str, str]:
    """Returns the name and the GPU model of each node: h100, a100, h100-2, a100-2, and so on."""
    nodes = (
        (model if number == 1 else f"{model}-{number}", model)
        for number in itertools.count(1)
        for model in _MODELS
    )
    return dict(itertools.islice(nodes, count))


def node_labels(name: str, machine: Machine) -> dict[str, str]:
    """Returns the labels that GPU Feature Discovery would put on the node."""
    state = machine.state()
    return {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.count": state["gpus"],
        "nvidia.com/gpu.product": state["gpu.name"].replace(" ", "-"),
    }


def has_taint(node: Json, key: str) -> bool:
    return any(taint["key"] == key for taint in node["spec"].get("taints", []))


class Cluster(ABC):
    """A cluster that runs inside a `with` block. Nothing of it outlives the process that started it."""

    tier: ClassVar[str]
    has_kubelets: ClassVar[bool]
    hardware_values: ClassVar[Json]  # these tell gpugate where the simulated hardware is
    api: Api
    kubeconfig: Path

    def __init__(self, *, nodes: int = DEFAULT_NODES, chart_defaults: bool = False) -> None:
        """With `chart_defaults`, gpugate keeps the chart's waits, which are otherwise cut to seconds."""
        self._require_room_for(nodes)
        self.node_models = node_models(nodes)
        waits = {} if chart_defaults else SHORT_WAITS
        self.values = merged(self.hardware_values, {"pools": _MODE_POOLS, **waits})  # the sandbox's own
        self.machines: dict[str, Machine] = {}
        self.installed: Json | None = None  # the values in force
        self._rendered: dict[str, list[Json]] = {}  # the chart's objects, by the values as JSON

    def _require_room_for(self, nodes: int) -> None:
        if 1 <= nodes <= MAX_NODES[self.tier]:
            return
        message = f"the {self.tier} tier runs from 1 to {MAX_NODES[self.tier]} nodes, not {nodes}"
        largest = max(MAX_NODES, key=MAX_NODES.__getitem__)
        if nodes > 0 and self.tier != largest:
            message += f"; `--tier {largest}` runs up to {MAX_NODES[largest]}, with no kubelets"
        raise InputError(message)

    def __enter__(self) -> Self:
        install_debian(COMPILER)
        tools_dir()
        self.processes = Processes()
        try:
            tier_file().write_text(self.tier)
            self._start()
            # The agent is a privileged pod.
            self.create_namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "privileged"})
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.processes.close()

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _install(self, values: Json) -> None: ...

    def install(self, values: Json | None = None) -> None:
        """Installs or upgrades gpugate with these values on top of the sandbox's own, and waits for it."""
        if (values or {}) != self.installed:
            self._install(values or {})
            self.installed = values or {}

    def add_machine(self, name: str, model: str = "h100", gpus: int = 8) -> Machine:
        """Creates the simulated hardware of a node."""
        self.machines[name] = Machine.create(machines_dir() / name, model=model, gpus=gpus)
        return self.machines[name]

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        cache = f"--cache-dir={run_dir() / 'kubectl'}"
        return run(tool("kubectl"), f"--kubeconfig={self.kubeconfig}", cache, *arguments, stdin=stdin)

    def helm(self, *arguments: str | Path, values: Json | None = None) -> str:
        env = {**os.environ, "KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(run_dir() / "kubectl")}
        given = [] if values is None else ["--values=-"]
        command = [tool("helm"), f"--namespace={NAMESPACE}", *arguments, *given]
        return run(*command, stdin=json.dumps(values), env=env)

    def render(self, values: Json | None = None) -> list[Json]:
        """Returns the chart's objects, without its hooks and without the CRD in `crds/`."""
        key = json.dumps(values or {})
        if key not in self._rendered:
            text = self.helm("template", "gpugate", CHART, "--no-hooks", values=values or {})
            self._rendered[key] = [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]
        return copy.deepcopy(self._rendered[key])

    def apply(self, *objects: Json) -> None:
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl(*APPLY, "--filename=-", stdin=manifest)

    def create_namespace(self, name: str | None = None, labels: dict[str, str] | None = None) -> str:
        """Creates a namespace, and returns its name once pods can be created in it."""
        name = name or f"test-{secrets.token_hex(3)}"
        self.api.create(NAMESPACES, {"metadata": {"name": name, "labels": labels or {}}})
        account = namespaced(name, "serviceaccounts", "default")
        wait_for(f"the service account of {name}", lambda: self.api.find(account), every=0.05)
        return name

    def delete_namespace(self, name: str) -> None:
        """Deletes a namespace, and returns once its pods are gone. The namespace goes a little later."""
        self.api.delete(f"{NAMESPACES}/{name}")  # from now on, no owner can re-create a pod
        pods = namespaced(name, "pods")
        self.api.request("DELETE", pods, {"gracePeriodSeconds": 1 if self.has_kubelets else 0})
        wait_for(f"the pods of {name} to end", lambda: not self.api.get(pods)["items"], 90)

    def save_state(self) -> str:
        """Writes what helps to explain a failure into the log folder, and returns it."""
        queries = [
            ["get", "nodes,gpunodes,pods", "--all-namespaces", "--output=wide"],
            ["get", "events", "--all-namespaces", "--sort-by=.metadata.creationTimestamp"],
            [
                "logs",
                f"--namespace={NAMESPACE}",
                "--selector=app.kubernetes.io/name=gpugate",
                "--tail=40",
                "--prefix",
            ],
        ]
        parts = []
        for query in queries:
            try:
                parts.append(self.kubectl(*query)[-20_000:])
            except GpugateError as error:
                parts.append(str(error))
        (log_dir() / "cluster.log").write_text(state := "\n".join(parts))
        return state

    def node(self, name: str) -> Json:
        return self.api.get(f"{NODES}/{name}")

    def condition(self, node: str, kind: str) -> str | None:
        """Returns the status of a Node's condition, or None if the Node has no such condition."""
        conditions = self.node(node)["status"].get("conditions", [])
        return next((condition["status"] for condition in conditions if condition["type"] == kind), None)

    def taints(self, node: str) -> set[str]:
        return {taint["key"] for taint in self.node(node)["spec"].get("taints", [])}
