"""The control-plane tier: no kubelets, and gpugate as local processes. Any user can run it."""

import itertools
import json
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import urllib3

from gpugate.api.record import Json
from gpugate.config.root import Settings
from gpugate.kube.client import GPUNODES, HISTORIES, MAINTENANCES, NODES, REQUESTS, namespaced
from sandbox.cluster import APPLY, GPU, NAMESPACE, RDMA, Cluster, merged, node_labels
from sandbox.control_plane import ControlPlane
from sandbox.copied_reports import CopiedReports
from sandbox.hardware.machine import Machine
from sandbox.paths import CHART, run_dir
from sandbox.processes import Launcher, Process, python
from sandbox.shell import free_port, progress, wait_for

AGENTS_AT_START = 8  # any further node starts with a copy of a report
_WEBHOOK_CONFIGURATION = "MutatingWebhookConfiguration"
_POLICY_BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
_CRD, _CRDS = "CustomResourceDefinition", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_OWN_KINDS = (MAINTENANCES, REQUESTS, GPUNODES, HISTORIES)
_NEEDS_PODS = {"DaemonSet", "Deployment", "PodDisruptionBudget", "Service", _WEBHOOK_CONFIGURATION}


def service_variables(component: str) -> dict[str, str]:
    """Returns the fixed variables that the chart sets in a service's container."""
    if component == "webhook":
        return {}
    return {"MALLOC_ARENA_MAX": "1", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


@dataclass(frozen=True)
class Service:
    """One of gpugate's services, running under the chart's service account."""

    process: Process
    metrics_port: int
    port: int  # where a webhook takes admissions

    def fetch(self, path: str) -> str | None:
        """Returns a page from the metrics port, or None while the service does not answer with 200."""
        try:
            response = urllib3.request(
                "GET", f"http://127.0.0.1:{self.metrics_port}{path}", retries=False, timeout=5
            )
        except urllib3.exceptions.HTTPError:
            return None
        return response.data.decode() if response.status == 200 else None

    def wait_until_ready(self) -> None:
        self.process.wait_until(lambda: self.fetch("/readyz"))


class LocalCluster(Cluster):
    tier = "control-plane"
    has_kubelets = False
    # Nothing listens there unless a caller starts a hostengine, and no name is ever looked up.
    hardware_values: ClassVar[Json] = {"dcgm": {"addresses": ["127.0.0.1:1"]}}
    _copied_reports: CopiedReports | None = None
    _applied_crds: tuple[list[Json], list[str]] | None = None
    controller_launcher: Launcher | None = None  # the tests have a faster way than a new interpreter

    def _start(self) -> None:
        self.services: list[Service] = []
        self._serial = itertools.count(1)
        with progress("Starting the control plane"):
            self.control_plane = ControlPlane(self.processes, port=free_port())
        self.api, self.kubeconfig = self.control_plane.api, self.control_plane.kubeconfig

    def _install(self, values: Json) -> None:
        with progress("Applying the chart, and starting gpugate as local processes"):
            self.reset()
            self.apply_chart(values)
            for name, model in self.node_models.items():
                self.add_node(name, machine=self.add_machine(name, model))
            for name in list(self.node_models)[:AGENTS_AT_START]:
                self.start_service("agent", values, node=name, wait=False)
            self.start_service("controller", values, wait=False)
            port = free_port()
            self.route_webhook(port, values)
            self.start_service("webhook", values, port=port, wait=False)
            for service in self.services:
                service.wait_until_ready()
        if further := list(self.node_models)[AGENTS_AT_START:]:
            with progress(
                f"Copying healthy reports to {len(further)} nodes, which get an agent with a fault"
            ):
                self._copy_reports(further, values)

    def _copy_reports(self, nodes: Sequence[str], values: Json) -> None:
        self._copied_reports = CopiedReports(
            self,
            {node: self.node_models[node] for node in nodes},  # a model's first node has the model's name
            lambda node: self.start_service("agent", values, node=node),
            heartbeat=Settings.model_validate(merged(self.values, values)).agent.heartbeat,
        )

    def _stop_copying_reports(self) -> None:
        if self._copied_reports:
            self._copied_reports.stop()
            self._copied_reports = None

    def close(self) -> None:
        self._stop_copying_reports()
        super().close()

    def apply_chart(self, values: Json | None = None) -> None:
        """Applies all of the chart that needs no pod: the CRDs, accounts, roles, policies and settings."""
        objects = self.render(merged(self.values, values or {}))
        self._apply_crds([obj for obj in objects if obj["kind"] == _CRD])
        self.apply(*(obj for obj in objects if obj["kind"] not in {*_NEEDS_PODS, _CRD}))
        # As Helm would, remove the policies that these values do not have.
        kept = {
            obj["metadata"]["name"] for obj in objects if obj["kind"] == "ValidatingAdmissionPolicyBinding"
        }
        for binding in list(self.api.items(_POLICY_BINDINGS)):
            if binding["metadata"]["name"] not in kept:
                self.api.delete(f"{_POLICY_BINDINGS}/{binding['metadata']['name']}")
        wait_for("gpugate's kinds to be served", lambda: all(map(self.api.find, _OWN_KINDS)))

    def _apply_crds(self, templated: list[Json]) -> None:
        """Applies the CRDs, unless nothing has changed them since the last time. They are large and slow."""
        if self._applied_crds == (templated, self._crd_versions()):
            return
        self.kubectl(*APPLY, f"--filename={CHART / 'crds'}")
        self.apply(*templated)
        self._applied_crds = (templated, self._crd_versions())

    def _crd_versions(self) -> list[str]:
        return [crd["metadata"]["resourceVersion"] for crd in self.api.items(_CRDS)]

    def route_webhook(self, port: int, values: Json | None = None) -> None:
        """Applies the chart's webhook configuration, and points its Service at a local port."""
        metadata = {"name": "gpugate-webhook", "namespace": NAMESPACE}
        spec = {"type": "ExternalName", "externalName": "localhost"}
        configurations = [obj for obj in self.render(values) if obj["kind"] == _WEBHOOK_CONFIGURATION]
        for configuration in configurations:
            for webhook in configuration["webhooks"]:
                webhook["clientConfig"]["service"]["port"] = port
        self.apply(
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}, *configurations
        )

    def add_node(
        self,
        name: str,
        *,
        machine: Machine | None = None,
        gpus: int = 8,
        labels: dict[str, str] | None = None,
        taints: Sequence[Json] = (),
    ) -> Json:
        """Creates a Node that is Ready and can be scheduled onto, though nothing runs there."""
        known = {"kubernetes.io/hostname": name, "nvidia.com/gpu.present": str(gpus > 0).lower()}
        room = {"cpu": "128", "memory": "2Ti", "ephemeral-storage": "1Ti", "pods": "110"}
        room |= {GPU: str(gpus), RDMA: "64"}
        boot_id = machine.boot_id_file.read_text().strip() if machine else "first-boot"
        node = {
            "metadata": {
                "name": name,
                "labels": {**(node_labels(name, machine) if machine else known), **(labels or {})},
            },
            "spec": {"taints": list(taints)},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "nodeInfo": {"bootID": boot_id},
            },
        }
        return self.api.create(NODES, node)

    def account_kubeconfig(self, component: str, *, node: str | None = None, server: str = "") -> Path:
        """Returns a kubeconfig for a service account of the chart, bound to `node` as a pod's token is."""
        spec: Json = {"expirationSeconds": 30 * 86400}
        if node:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Node", "name": node}
        account = namespaced(NAMESPACE, "serviceaccounts", f"gpugate-{component}")
        token = self.api.create(f"{account}/token", {"spec": spec})["status"]["token"]
        path = run_dir() / f"{component}-{next(self._serial)}.kubeconfig"
        plane = self.control_plane
        return plane.pki.kubeconfig(path, server or plane.url, {"token": token}, NAMESPACE)

    def start_service(
        self,
        component: str,
        values: Json | None = None,
        *,
        node: str | None = None,
        port: int | None = None,
        kubeconfig: Path | None = None,
        arguments: Sequence[str] = (),
        wait: bool = True,
        source: Path | None = None,
    ) -> Service:
        """Starts the agent, the controller or the webhook as a process, under its service account.

        An agent needs `node`, whose machine must exist. A webhook is called only after `route_webhook`. With
        `source`, the service is that of another checkout.
        """
        name, port, metrics_port = f"{component}-{next(self._serial)}", port or free_port(), free_port()
        settings = run_dir() / f"{name}.yaml"
        settings.write_text(json.dumps(merged(self.values, values or {})))
        own = (
            [f"--node={node}", f"--host-root={self.machines[node].root}"]
            if node
            else [f"--namespace={NAMESPACE}", *([f"--port={port}"] if component == "webhook" else [])]
        )
        command = python(
            "cli",
            component,
            f"--values={settings}",
            f"--kubeconfig={kubeconfig or self.account_kubeconfig(component, node=node)}",
            "--listen=127.0.0.1",
            f"--metrics-port={metrics_port}",
            *own,
            *arguments,
        )
        env = service_variables(component)
        env |= {"TMPDIR": str(run_dir())}  # a killed service cannot remove its own temporary files
        if source:
            env["PYTHONPATH"] = str(source)
        launcher: Launcher = subprocess.Popen
        if component == "controller" and self.controller_launcher and not source:
            launcher = self.controller_launcher
        service = Service(self.processes.spawn(name, command, env, launcher=launcher), metrics_port, port)
        self.services.append(service)
        if wait:
            service.wait_until_ready()
        return service

    def reset(self) -> None:
        """Ends every service, and removes the nodes and what the services keep in the cluster."""
        self.installed = None
        self._stop_copying_reports()
        while self.services:
            self.services.pop().process.kill()
        for collection in (
            "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
            namespaced(NAMESPACE, "leases", group="coordination.k8s.io/v1"),
            namespaced(NAMESPACE, "jobs", group="batch/v1"),
            namespaced(NAMESPACE, "pods"),
            NODES,
            *_OWN_KINDS,
            namespaced(NAMESPACE, "events"),
            namespaced("default", "events"),  # those of the nodes
        ):
            self.api.delete(collection, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        while self.machines:
            shutil.rmtree(self.machines.popitem()[1].root)
