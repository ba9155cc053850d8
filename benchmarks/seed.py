"""Fills a cluster with copies of real objects. They go straight into etcd, in a tenth of the API's time."""

import json
import time
import uuid
from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import islice

import urllib3

from gpugate.api import names
from gpugate.api.findings import Remedy
from gpugate.api.gpunode import GpuNodeSpec
from gpugate.api.history import (
    PART_LABEL,
    Entry,
    Episode,
    History,
    Hit,
    Nature,
    PastFault,
    PastRepair,
    PastRun,
    Phase,
    Service,
    Stay,
)
from gpugate.api.record import Json
from gpugate.api.report import Report
from gpugate.api.speeds import Metric
from gpugate.config.base import DAY
from gpugate.kube.events import timestamp
from gpugate.util.errors import GpugateError
from monitor.controller.cache.snapshot import GpuNode
from monitor.controller.history.merge import digest
from sandbox.tiers.local import LocalCluster
from sandbox.workloads import pod_spec

_BATCH = 64
# A node of the public InfiniteHBD trace has 1.5 faults a year.
INCIDENTS = 3


def store(cluster: LocalCluster, prefix: str, objects: Iterable[Json]) -> float:
    """Writes the objects into etcd, and returns their megabytes."""
    rest, size = iter(objects), 0
    while batch := list(islice(rest, _BATCH)):
        puts = []
        for obj in batch:
            path = "/".join(filter(None, map(obj["metadata"].get, ("namespace", "name"))))
            value = json.dumps(obj, separators=(",", ":")).encode()
            key, size = f"/registry/{prefix}/{path}".encode(), size + len(value)
            puts.append({"requestPut": {"key": b64encode(key).decode(), "value": b64encode(value).decode()}})
        answer = urllib3.request(
            "POST", f"{cluster.control_plane.etcd}/v3/kv/txn", json={"success": puts}, timeout=60
        )
        if answer.status != 200:
            raise GpugateError(f"etcd refused the objects: {answer.data[:200]!r}")
    return size / 1e6


def copy_of(obj: Json, name: str, **metadata: object) -> Json:
    kept = {key: value for key, value in obj["metadata"].items() if key != "resourceVersion"}
    return obj | {"metadata": kept | {"name": name, "uid": uid_of(obj["kind"], name), **metadata}}


def uid_of(kind: str, name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind}/{name}"))


def report_of(report: Report, node: str) -> Report:
    gpus = (
        gpu.model_copy(update={"uuid": f"GPU-{uid_of(gpu.pci, node)}", "serial": f"165{node[1:]:0>8}{at:02}"})
        for at, gpu in enumerate(report.gpus)
    )
    return report.model_copy(
        update={"gpus": tuple(gpus), "heartbeat": time.time(), "boot_id": uid_of("boot", node)}
    )


def service_pod(owner: str) -> tuple[Json, Json]:
    """Returns a Deployment's pod with a sidecar, and its status."""
    app = pod_spec(gpus=0)["containers"][0] | {
        "env": [
            {"name": f"SETTING_{n}", "value": f"https://service-{n}.team.svc:8443/v1"} for n in range(12)
        ],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    }
    containers = [app, app | {"name": "proxy", "env": app["env"][:4], "ports": []}]
    labels = {
        f"app.kubernetes.io/{key}": owner for key in ("name", "instance", "version", "component", "part-of")
    }
    now = timestamp(time.time())
    running = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
    ids = {"image": app["image"], "imageID": f"sha256:{'a' * 64}", "containerID": f"containerd://{'b' * 64}"}
    kinds = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
    status = {
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds],
        "containerStatuses": [{"name": container["name"], **running, **ids} for container in containers],
    }
    return {
        "metadata": {"labels": labels, "ownerReferences": owned_by(owner)},
        "spec": {"containers": containers},
    }, status


def owned_by(name: str) -> list[Json]:
    uid = uid_of("ReplicaSet", name)
    return [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": True}]


def a_year_of_history(node: str, report: Report, number: int) -> Json:
    """Returns a GpuHistory with incidents four months apart, and as many runs with speeds as are kept."""
    start, gpus = time.time() - (360 - number % 100) * DAY, report.gpus
    times = [start + 120 * DAY * index for index in range(INCIDENTS)]
    words = f"GpuXidFault on {gpus[0].uuid}: Xid 79: the GPU has fallen off the bus, and the node is emptied"
    fault = PastFault(
        at=start, condition="GpuXidFault", code="Xid79", message=words, evidence=words, gpus=(gpus[0].uuid,)
    )
    speeds = {gpu.uuid: {str(metric): 612345.0 for metric in Metric} for gpu in gpus}
    record = GpuNode("", "", "", gpus=tuple(gpu.uuid for gpu in gpus))
    history = History(
        digest=digest(record, GpuNodeSpec()),  # or the controller would begin by writing every history again
        stays=tuple(Stay(uuid=gpu.uuid, serial=gpu.serial, since=start) for gpu in gpus),
        entries=tuple(_entries(times, words)),
        episodes=tuple(
            Episode(
                opened=at,
                closed=at + 900,
                held_since=at,
                nature=Nature.HARDWARE,
                gpus=len(gpus),
                faults=(fault,),
                phases=(Phase(at=at, service=Service.HELD),),
                hits=(Hit(at=at, namespace=f"team-{number % 40}", workload=f"Job/train-{number}"),),
                repairs=(PastRepair(at=at, repair=Remedy.REBOOT, worked=True),),
            )
            for at in times
        ),
        runs=tuple(PastRun(at=start + n, level="deep", verdict="healthy", speeds=speeds) for n in range(6)),
    )
    labels = {PART_LABEL + part: "" for gpu in gpus for part in (gpu.uuid, gpu.serial)}
    metadata = {"creationTimestamp": timestamp(start), "labels": labels}
    kind = {"apiVersion": names.API_VERSION, "kind": "GpuHistory"}
    return copy_of(kind | {"metadata": metadata, "spec": history.to_json()}, node)


def _entries(times: list[float], words: str) -> Iterator[Entry]:
    steps = (at + step for at in times for step in range(6))
    return (
        Entry(n=n, at=at, state="Draining", reason="DrainStarted", message=words)
        for n, at in enumerate(steps)
    )
