"""Measures what the webhook adds to a pod's creation, and how many pods it admits in a second.

The floor is a Flask app under stock gunicorn, with the same workers and TLS, that returns the same patch.
"""

import json
import ssl
import statistics
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path

from certs.issue import issue
from certs.keeper import CONFIGURATION, CONFIGURATIONS, SERVICE
from gpugate.api import names
from gpugate.api.record import Json
from gpugate.config.services import WebhookSettings
from gpugate.kube.client import namespaced
from gpugate.util.errors import GpugateError
from sandbox.cluster import GPU, NAMESPACE, RDMA
from sandbox.paths import run_dir
from sandbox.processes import python
from sandbox.shell import free_port, wait_for
from sandbox.tiers.local import LocalCluster

CREATES = 400
CONNECTIONS = 32
ROUNDS = 5
ROUND_SECONDS = 1.5
VALUES = {"webhook": {"failurePolicy": "Fail"}}

_ASKS = {GPU: "8", RDMA: "1", "cpu": "96", "memory": "1200Gi"}
_ENV = {"NCCL_DEBUG": "WARN", "NCCL_IB_HCA": "mlx5", "NCCL_SOCKET_IFNAME": "eth0", "RANK": "0", "NODES": "16"}
POD: Json = {
    "metadata": {"generateName": "train-", "labels": {"job": "train"}},
    "spec": {
        "schedulerName": "none",  # the scheduler would only add noise
        "tolerations": [{"key": GPU, "operator": "Exists"}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "data", "emptyDir": {}}],
        "containers": [
            {
                "name": "train",
                "image": "train:1",
                "command": ["torchrun", "--nproc-per-node=8", "train.py"],
                "env": [{"name": name, "value": value} for name, value in _ENV.items()],
                "resources": {"limits": _ASKS, "requests": _ASKS},
                "volumeMounts": [
                    {"name": "shm", "mountPath": "/dev/shm"},
                    {"name": "data", "mountPath": "/d"},
                ],
            }
        ],
    },
}


class Client:
    def __init__(self, port: int, authorities: bytes) -> None:
        context = ssl.create_default_context(cadata=authorities.decode())
        context.check_hostname = False
        self._connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=30)

    def post(self, body: bytes) -> bytes:
        self._connection.request("POST", "/mutate", body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != 200 or b'"patch"' not in answer:
            raise GpugateError(f"an admission gave no patch: HTTP {response.status} {answer[:200]!r}")
        return answer


def _start_floor(cluster: LocalCluster, configuration: Json, patch: str) -> tuple[int, bytes]:
    """Starts the floor's webhook, and registers it for the namespaces whose label says `floor`."""
    identity, port = issue([f"{SERVICE}.{NAMESPACE}.svc"], now=time.time(), validity=3600), free_port()
    pem = run_dir() / "floor.pem"
    pem.write_bytes(identity.certificate + identity.key)
    options = [f"--bind=127.0.0.1:{port}", f"--certfile={pem}", f"--workers={WebhookSettings().workers}"]
    options += [f"--threads={CONNECTIONS}", "--keep-alive=120", "--no-control-socket"]
    app = f"benchmarks.admission_floor:create_app({patch!r})"
    cluster.processes.spawn(
        "floor", python("gunicorn", *options, f"--chdir={Path(__file__).parents[1]}", app)
    )
    (webhook,) = configuration["webhooks"]
    webhook["clientConfig"]["service"]["port"] = port
    webhook["clientConfig"]["caBundle"] = b64encode(identity.authorities).decode()
    webhook["namespaceSelector"]["matchExpressions"][0]["values"] = ["floor"]
    cluster.api.create(CONFIGURATIONS, {"metadata": {"name": "floor"}, "webhooks": [webhook]})
    return port, identity.authorities


def _create_ms(cluster: LocalCluster, namespaces: list[str]) -> list[float]:
    """Returns the median time to create a pod in each namespace. They take turns, to share other load."""
    times: dict[str, list[float]] = {namespace: [] for namespace in namespaces}
    for turn in range(CREATES):
        for namespace in namespaces[turn % 3 :] + namespaces[: turn % 3]:
            started = time.perf_counter()
            cluster.api.create(namespaced(namespace, "pods"), POD)
            times[namespace].append(time.perf_counter() - started)
    return [1000 * statistics.median(times[namespace]) for namespace in namespaces]


def _per_second(clients: list[Client], review: bytes) -> float:
    """Returns how many admissions the clients get in a second, all sending at once."""

    def drive(client: Client) -> int:
        done = 0
        while time.monotonic() < started + ROUND_SECONDS:
            client.post(review)
            done += 1
        return done

    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(lambda client: client.post(review), clients))
        started = time.monotonic()
        return sum(threads.map(drive, clients)) / (time.monotonic() - started)


def measure() -> dict[str, float]:
    with LocalCluster() as cluster:
        port = free_port()
        cluster.apply_chart(VALUES)
        cluster.route_webhook(port, VALUES)
        cluster.start_service("webhook", VALUES, port=port)
        labels = ("off", "floor", names.PREFLIGHT_ENABLED)
        bare, floor, real = (
            cluster.create_namespace(labels={names.PREFLIGHT_LABEL: label}) for label in labels
        )

        def dry_run(namespace: str) -> Json:
            return cluster.api.create(namespaced(namespace, "pods"), POD, {"dryRun": "All"})

        request = {"uid": "1", "operation": "CREATE", "namespace": real, "object": dry_run(bare)}
        body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        review = json.dumps(body).encode()
        configuration = cluster.api.get(f"{CONFIGURATIONS}/{CONFIGURATION}")
        ours = port, b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"])
        patch = json.loads(Client(*ours).post(review))["response"]["patch"]
        theirs = _start_floor(cluster, configuration, patch)
        wait_for(
            "both to inject",
            lambda: all(dry_run(namespace)["spec"].get("initContainers") for namespace in (floor, real)),
        )

        bare_ms, floor_ms, real_ms = _create_ms(cluster, [bare, floor, real])
        pools = [[Client(*server) for _ in range(CONNECTIONS)] for server in (theirs, ours)]
        rounds = [[_per_second(clients, review) for clients in pools] for _ in range(ROUNDS)]
    floor_rate, real_rate = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    return {
        "admission_added_ms": real_ms - bare_ms,
        "admission_floor_added_ms": floor_ms - bare_ms,
        "admission_latency_ratio": (real_ms - bare_ms) / (floor_ms - bare_ms),
        "admissions_per_s": real_rate,
        "admissions_floor_per_s": floor_rate,
        "admission_throughput_ratio": real_rate / floor_rate,
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
