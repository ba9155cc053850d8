"""Starts etcd, the API server, the scheduler and the controller manager as local processes."""

import os

from gpugate.api.record import Json
from gpugate.kube.client import Api
from sandbox.paths import run_dir
from sandbox.pki import Pki
from sandbox.processes import Command, Process, Processes
from sandbox.programs import tool
from sandbox.shell import free_port

SERVICE_RANGE = "10.79.0.0/24"
_KUBERNETES_SERVICE = "10.79.0.1"
# Before Kubernetes 1.34, DRA is off unless a cluster turns on its beta.
BETA_DRA = bool(os.environ.get("GPUGATE_BETA_DRA"))
_GATES = {"feature-gates": "DynamicResourceAllocation=true"} if BETA_DRA else {}
_APIS = {"runtime-config": "resource.k8s.io/v1beta1=true"} if BETA_DRA else {}


def flags(values: Json) -> list[str]:
    """Returns a command's `--name=value` flags."""
    return [f"--{name}={value}" for name, value in values.items()]


class ControlPlane:
    """A running control plane, which the machine's own loopback reaches on `port`.

    For a cluster with kubelets, it listens on `address` in the network namespace that the command `inside`
    enters.
    """

    def __init__(
        self, processes: Processes, *, port: int, address: str | None = None, inside: Command = ()
    ) -> None:
        self._processes, self._inside, self._address, self._port = processes, inside, address, port
        self.pki = Pki(run_dir() / "pki")
        self.url = f"https://127.0.0.1:{port}"
        admin = self.pki.user("admin", "CN=admin,O=system:masters")
        self.kubeconfig = self.pki.kubeconfig(run_dir() / "kubeconfig", self.url, admin)
        self.api = Api.connect(self.kubeconfig)
        self.etcd = self._start_etcd()
        self.apiserver = self._start_apiserver(self.etcd)
        self.wait_until_ready()
        self.controllers = self._start_controllers()

    def wait_until_ready(self) -> None:
        self.apiserver.wait_until(lambda: self.api.text("/readyz") == "ok")

    def _spawn(self, name: str, values: Json) -> Process:
        return self._processes.spawn(name, [*self._inside, tool(name), *flags(values)])

    def _start_etcd(self) -> str:
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            "etcd",
            {
                "data-dir": run_dir() / "etcd",
                "listen-client-urls": client,
                "advertise-client-urls": client,
                "listen-peer-urls": peer,
                "initial-advertise-peer-urls": peer,
                "initial-cluster": f"default={peer}",
                "unsafe-no-fsync": "true",
                "quota-backend-bytes": 8 << 30,  # for the largest benchmark
            },
        )
        return client

    def _start_apiserver(self, etcd: str) -> Process:
        address = self._address or "127.0.0.1"
        certificate, key = self.pki.issue(
            "apiserver", "CN=apiserver,O=system:masters", "127.0.0.1", address, _KUBERNETES_SERVICE
        )
        with_kubelets = {
            "bind-address": "0.0.0.0",
            "enable-aggregator-routing": "true",  # it has no kube-proxy, so it calls a webhook's pods
            "kubelet-preferred-address-types": "InternalIP",
            "kubelet-client-certificate": certificate,
            "kubelet-client-key": key,
        }
        without = {
            "bind-address": address,
            "endpoint-reconciler-type": "none",
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        return self._spawn(
            "kube-apiserver",
            {
                "etcd-servers": etcd,
                "advertise-address": address,
                "secure-port": self._port,
                "tls-cert-file": certificate,
                "tls-private-key-file": key,
                "client-ca-file": self.pki.ca,
                "authorization-mode": "Node,RBAC",
                "enable-admission-plugins": "NodeRestriction",
                "allow-privileged": "true",
                "service-cluster-ip-range": SERVICE_RANGE,
                "service-account-issuer": "https://kubernetes.default.svc",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
                **(with_kubelets if self._address else without),
                **_GATES,
                **_APIS,
            },
        )

    def _start_controllers(self) -> list[Process]:
        common = {"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0, **_GATES}
        scheduler = self._spawn("kube-scheduler", common)
        manager = self._spawn(
            "kube-controller-manager",
            {
                **common,
                "root-ca-file": self.pki.ca,
                "use-service-account-credentials": "true",  # admission then sees the usual user names
                "flex-volume-plugin-dir": run_dir() / "volume-plugins",
                "kube-api-qps": 200,
                "kube-api-burst": 400,
                # With no kubelet to renew its lease, a node would be declared unreachable.
                "controllers": "*" if self._address else "*,-node-lifecycle-controller",
            },
        )
        return [scheduler, manager]
