"""Plays the agents' and the kubelets' part against a real API server and a real controller."""

import re
import time
from contextlib import suppress

import urllib3

from gpugate.api import names
from gpugate.api.findings import Part
from gpugate.api.report import Report, ReportedFinding, ReportedGpu
from gpugate.api.result import CheckResult
from gpugate.api.stored import open_spec
from gpugate.kube.client import GPUNODES, MAINTENANCES, NODES, PODS, REQUESTS, STRATEGIC_PATCH, namespaced
from gpugate.kube.events import timestamp
from sandbox.cluster import GPU, NAMESPACE, merged
from sandbox.shell import wait_for

JOBS = namespaced(NAMESPACE, "jobs", group="batch/v1")
LEASE = namespaced(NAMESPACE, "leases", "gpugate-controller", group="coordination.k8s.io/v1")
EVICTABLE = {names.DRAIN_ANNOTATION: "evict"}
# No runner is there to repeat a check, so gpugate's own pod does.
NO_RUNNER = {"runner": {"enabled": False}}
QUICK = {"verify": {"hold": 0}, "controller": {"leaseDuration": 6}, "drain": {"evictAfter": 0}}


def uuids(node):
    return tuple(f"GPU-{index}{'0' * 7}-{node}" for index in range(8))


def gpu_pod(gpus=1, *, node=None, checked=False):
    container = {"name": "train", "image": "127.0.0.1:1/train", "resources": {"limits": {GPU: gpus}}}
    spec = {"containers": [container], "nodeName": node}
    if checked:
        mark = [{"name": "GPUGATE_CHECK", "value": names.NCCL_LOOPBACK}]
        spec["initContainers"] = [{**container, "name": "gpugate-nccl-loopback", "env": mark}]
    return spec


def ended(container, result, code=0):
    state = {"exitCode": code, "message": result.encode(), "finishedAt": timestamp(time.time())}
    return {"name": container["name"], "image": "", "imageID": "", "ready": False, "restartCount": 0} | {
        "state": {"terminated": state}
    }


def unready(service):
    """What its readiness probe complains of."""
    with suppress(urllib3.exceptions.HTTPError):
        answer = urllib3.request("GET", f"http://127.0.0.1:{service.metrics_port}/readyz", retries=False)
        return answer.data.decode() if answer.status != 200 else ""
    return ""


class Rig:
    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.values, self.controller, self.users = QUICK, None, ()

    def start(self, *nodes, values=None, **options):
        for node in nodes:
            self.cluster.add_node(node)
        self.values = merged(self.values, values or {})
        self.controller = self.cluster.start_service("controller", self.values, **options)
        for node in nodes:
            wait_for(f"the GpuNode {node}", lambda node=node: self.api.find(f"{GPUNODES}/{node}"))
            self.report(node)
        return self.controller

    def crash_and_restart(self):
        self.controller.process.kill()
        # Spares the test the wait for the lease to lapse, which has tests of its own.
        self.api.delete(LEASE)
        self.start()
        wait_for("the controller to catch up", lambda: "gpugate_paused" in self.controller.fetch("/metrics"))

    def report(self, node, *findings, boot_id="first-boot"):
        report = Report(
            heartbeat=time.time(),
            boot_id=boot_id,
            driver_released=True,
            gpus=tuple(ReportedGpu(uuid=uuid) for uuid in uuids(node)),
            findings=findings,
            users=self.users,
        )
        self.api.patch(f"{GPUNODES}/{node}/status", {"status": report.to_json()})

    def set_condition(self, node, kind, status, reason="Test"):
        condition = {
            "type": kind,
            "status": status,
            "reason": reason,
            "lastTransitionTime": timestamp(time.time()),
        }
        self.api.patch(f"{NODES}/{node}/status", {"status": {"conditions": [condition]}}, STRATEGIC_PATCH)

    def fail(self, node, remedy, condition=names.Condition.XID, code="Xid79"):
        finding = ReportedFinding(
            code=code,
            verdict="unhealthy",
            message="GPU has fallen off the bus",
            evidence="NVRM: Xid (PCI:0000:18:00): 79",
            condition=condition,
            remedy=remedy,
            part=Part(uuid=uuids(node)[0]),
            since=time.time(),
            last_seen=time.time(),
        )
        self.report(node, finding)
        self.set_condition(node, condition, "True", finding.code)

    def manage(self, node, managed):
        self.api.patch(
            f"{NODES}/{node}", {"metadata": {"labels": {names.MANAGED_LABEL: str(managed).lower()}}}
        )

    def recover(self, node, condition=names.Condition.XID, *, boot_id="first-boot"):
        self.set_condition(node, condition, "False")
        self.report(node, boot_id=boot_id)

    def create(self, collection, name, spec, **metadata):
        """Creates a GpuMaintenance or a GpuRequest, as an operator's `kubectl apply` would."""
        kind = {MAINTENANCES: "GpuMaintenance", REQUESTS: "GpuRequest"}[collection]
        body = {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name, **metadata}}
        return self.api.create(collection, body | {"spec": spec})

    def hold(self, node):
        return self.create(MAINTENANCES, f"hold-{node}", {"nodes": [node], "reason": "fans"})

    def progress(self, maintenance):
        """Returns the phase of each node in the status of a GpuMaintenance."""
        nodes = self.api.get(f"{MAINTENANCES}/{maintenance}").get("status", {}).get("nodes", {})
        return {node: progress["phase"] for node, progress in nodes.items()}

    def answer(self, request):
        """Waits for the final status of a GpuRequest."""

        def final():
            status = self.api.get(f"{REQUESTS}/{request}").get("status", {})
            return status if status.get("phase") in ("Done", "Refused") else None

        return wait_for(f"the answer to {request}", final, 40)

    def spec(self, node):
        return open_spec(self.api.get(f"{GPUNODES}/{node}")["spec"])[0]

    def reaches(self, node, state, timeout=30):
        """Waits until both the record and the Node show the state."""

        def shown():
            label = self.cluster.node(node)["metadata"]["labels"].get(names.HELD_LABEL)
            return self.spec(node).state == state and label == (
                None if state in ("Healthy", "Deferred") else state
            )

        wait_for(f"{node} to be {state}", shown, timeout, every=0.05)
        return self.spec(node)

    def reasons(self, node):
        return [entry.reason for entry in self.spec(node).history]

    def create_pod(self, namespace, name, spec, *, running=True, **metadata):
        """A drain waits for a pod that has no owner, unless the pod says otherwise, as these do."""
        path = namespaced(namespace, "pods")
        metadata = {"annotations": EVICTABLE} | metadata
        self.api.create(path, {"metadata": {"name": name, **metadata}, "spec": spec})
        if running:
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self.api.patch(f"{path}/{name}/status", {"status": status})
        return self.api.get(f"{path}/{name}")

    def is_leaving(self, pod):
        found = self.api.find(self.path(pod))
        return found is None or "deletionTimestamp" in found["metadata"]

    def finish_eviction(self, pod):
        wait_for(f"{pod['metadata']['name']} to be evicted", lambda: self.is_leaving(pod), every=0.05)
        self.api.delete(self.path(pod), {"gracePeriodSeconds": 0})

    def path(self, pod):
        return namespaced(pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])

    def fail_check(self, pod, gpus):
        result = CheckResult(
            check=names.NCCL_LOOPBACK,
            verdict="unhealthy",
            message="too slow",
            remedy="reset",
            gpus=gpus,
            busbw=9,
        )
        statuses = [ended(pod["spec"]["initContainers"][0], result, names.EXIT_UNHEALTHY)]
        self.api.patch(f"{self.path(pod)}/status", {"status": {"initContainerStatuses": statuses}})

    def own_pod(self, node):
        """gpugate's check pod, once the scheduler has put it on the node."""
        query = {
            "labelSelector": "app.kubernetes.io/component=check",
            "fieldSelector": f"spec.nodeName={node}",
        }

        def pending():
            pods = (pod for pod in self.api.items(PODS, query) if "deletionTimestamp" not in pod["metadata"])
            return [pod for pod in pods if pod["status"]["phase"] == "Pending"]

        return wait_for(f"gpugate's pod on {node}", pending, every=0.05)[0]

    def answer_checks(self, node, verdict="healthy", remedy="reset"):
        pod, status = self.own_pod(node), {"phase": "Succeeded" if verdict == "healthy" else "Failed"}
        for key, statuses in (
            ("initContainers", "initContainerStatuses"),
            ("containers", "containerStatuses"),
        ):
            status[statuses] = [
                ended(
                    container,
                    CheckResult(
                        check=container["command"][-1], verdict=verdict, remedy=remedy, gpus=uuids(node)
                    ),
                    0 if verdict == "healthy" else names.EXIT_UNHEALTHY,
                )
                for container in pod["spec"].get(key, [])
            ]
        self.api.patch(f"{self.path(pod)}/status", {"status": status})

    def jobs(self):
        return list(self.api.items(JOBS))

    def events(self, namespace, kind, name):
        query = {"fieldSelector": f"involvedObject.kind={kind},involvedObject.name={name}"}
        found = self.api.items(namespaced(namespace, "events"), query)
        return {event["reason"]: event["message"] for event in found}

    def metric(self, sample):
        found = re.search(rf"^{re.escape(sample)} (\S+)$", self.controller.fetch("/metrics"), re.MULTILINE)
        return found and float(found[1])
