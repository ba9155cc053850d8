"""A stand-in for Slinky's operator, with one NodeSet in the scaling mode DaemonSet. It drives a real Slurm.

It follows SlinkyProject/slurm-operator: `syncCordon` and `syncSlurmDeadline` in
internal/controller/nodeset/nodeset_sync.go, `syncNodeSetPodStatus` in nodeset_sync_status.go, and the pod in
internal/builder/workerbuilder/worker_app.go. It takes none of its names from gpugate's own code.

The real one talks to slurmrestd, and its pods are privileged and register as dynamic nodes.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from gpugate.api.record import Json
from gpugate.kube.client import STRATEGIC_PATCH, ApiError, namespaced
from gpugate.util.errors import GpugateError
from sandbox.cluster import GPU, RDMA, Cluster
from sandbox.images import CHECKS
from sandbox.shell import wait_for
from sandbox.slurm.daemons import START, Slurm, SlurmNode, packages

API_VERSION = "slinky.slurm.net/v1beta1"
CORDON_REASON = "nodeset.slinky.slurm.net/node-cordon-reason"
REASON_PREFIX = "slurm-operator: "

_POD_CORDON = "nodeset.slinky.slurm.net/pod-cordon"
_POD_DEADLINE = "nodeset.slinky.slurm.net/pod-deadline"
_POD_PROTECT = "nodeset.slinky.slurm.net/pod-protect"
_CONDITION_PREFIX = "SlurmNodeState"
_STATES = {
    **{
        state.upper(): state for state in ("Allocated", "Down", "Error", "Future", "Idle", "Mixed", "Unknown")
    },
    **{flag.upper(): flag for flag in ("Completing", "Drain", "Fail", "Invalid", "Maintenance", "Undrain")},
    "INVALID_REG": "InvalidReg",
    "NOT_RESPONDING": "NotResponding",
}
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
_MAX_REASON_LENGTH = 256
_SYNC_INTERVAL = 0.5
_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "nodesets.slinky.slurm.net"},
    "spec": {
        "group": "slinky.slurm.net",
        "names": {"kind": "NodeSet", "plural": "nodesets"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1beta1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
                "subresources": {
                    "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
                },
            }
        ],
    },
}


def create_node_set(cluster: Cluster, namespace: str, replicas: int) -> Json:
    """Creates a NodeSet, and returns the metadata of its pods."""
    cluster.apply(_DEFINITION)
    path = namespaced(namespace, "nodesets", group=API_VERSION)
    body = {"apiVersion": API_VERSION, "kind": "NodeSet", "metadata": {"name": "gpu"}}
    made = wait_for("a NodeSet", lambda: cluster.api.create(path, body | {"spec": {"replicas": replicas}}))
    owner = {"apiVersion": API_VERSION, "kind": "NodeSet", "name": "gpu", "uid": made["metadata"]["uid"]}
    labels = {"app.kubernetes.io/name": "slurmd", "app.kubernetes.io/instance": "gpu"}
    return {"labels": labels, "ownerReferences": [owner | {"controller": True}]}


class Operator:
    def __init__(self, cluster: Cluster, slurm: Slurm, namespace: str, nodes: Sequence[str]) -> None:
        self._cluster, self._api, self._slurm = cluster, cluster.api, slurm
        self._namespace, self._nodes = namespace, nodes
        self._metadata = create_node_set(cluster, namespace, len(nodes))
        self._last_error = ""

    @contextmanager
    def running(self) -> Iterator[None]:
        selector = {"matchLabels": {_POD_PROTECT: "true"}}
        budget = {"metadata": {"name": "slurm-workers"}, "spec": {"maxUnavailable": 0, "selector": selector}}
        self._api.create(namespaced(self._namespace, "poddisruptionbudgets", group="policy/v1"), budget)
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=[stop], name="slurm-operator")
        thread.start()
        try:
            yield
        except GpugateError as error:
            nodes = self._slurm.nodes()
            raise GpugateError(f"{error}\nSlurm: {nodes}\nIts operator: {self._last_error}") from error
        finally:
            stop.set()
            thread.join()

    def pod(self, node: str) -> Json | None:
        return self._api.find(self._path(node))

    def _path(self, node: str) -> str:
        return namespaced(self._namespace, "pods", f"gpu-{node}")

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(_SYNC_INTERVAL):
            try:
                states, deadlines = self._slurm.nodes(), self._deadlines()
                for node in self._nodes:
                    self._sync(node, states[node], deadlines.get(node))
            except (ApiError, GpugateError) as error:  # the next round tries again
                self._last_error = str(error)

    def _deadlines(self) -> dict[str, str]:
        """Returns when the last running job of each node reaches its time limit."""
        lines = self._slurm.run("squeue", "--noheader", "--states=RUNNING", "--format=%e %N").splitlines()
        unlimited = f"{datetime.now(UTC).year + 292}-01-01T00:00:00"  # the longest duration that Go has
        ends = sorted((end if end[0].isdigit() else unlimited, node) for end, node in map(str.split, lines))
        return {node: f"{end}Z" for end, node in ends}

    def _sync(self, node: str, state: SlurmNode, deadline: str | None) -> None:
        if (pod := self.pod(node)) is None:
            self._api.create(namespaced(self._namespace, "pods"), self._new_pod(node))
        elif pod["status"].get("phase") in ("Failed", "Succeeded"):
            self._api.delete(self._path(node))
        else:
            annotations = {_POD_DEADLINE: deadline, **self._sync_cordon(node, pod, state)}
            labels = {_POD_PROTECT: "true" if state.flags & _BUSY else None}
            for part, wanted in (("annotations", annotations), ("labels", labels)):
                if any(pod["metadata"].get(part, {}).get(key) != value for key, value in wanted.items()):
                    self._api.patch(self._path(node), {"metadata": {part: wanted}})
            self._sync_conditions(node, pod, state)

    def _sync_cordon(self, node: str, pod: Json, state: SlurmNode) -> dict[str, str | None]:
        """Drains or undrains the Slurm node, and returns the change to the pod's annotations."""
        if not pod["spec"].get("nodeName") or (state.reason and not state.reason.startswith(REASON_PREFIX)):
            return {}  # a state that someone else has set is left as it is
        found = self._cluster.node(node)
        if not found["spec"].get("unschedulable"):
            if "DRAIN" in state.flags:
                self._slurm.update(node, "UNDRAIN")
            return {_POD_CORDON: None}
        if "DRAIN" not in state.flags:
            reason = (
                found["metadata"].get("annotations", {}).get(CORDON_REASON, f"Node ({node}) was cordoned")
            )
            self._slurm.update(node, "DRAIN", REASON_PREFIX + reason[:_MAX_REASON_LENGTH])
        return {_POD_CORDON: "true"}

    def _sync_conditions(self, node: str, pod: Json, state: SlurmNode) -> None:
        """Shows the Slurm node's states as the pod's conditions. A state that has ended has no condition."""
        wanted = {_CONDITION_PREFIX + _STATES[flag] for flag in state.flags & _STATES.keys()}
        types = (condition["type"] for condition in pod["status"].get("conditions", ()))
        present = {kind for kind in types if kind.startswith(_CONDITION_PREFIX)}
        if wanted != present:
            conditions = [
                {"type": kind, "status": "True", "message": state.reason} for kind in sorted(wanted)
            ]
            conditions += [{"type": kind, "$patch": "delete"} for kind in present - wanted]
            self._api.patch(
                f"{self._path(node)}/status", {"status": {"conditions": conditions}}, STRATEGIC_PATCH
            )

    def _new_pod(self, node: str) -> Json:
        """Returns a slurmd pod. The checks' image takes the place of a site's slurmd image with gpugate."""
        programs = self._cluster.machines[node].programs
        paths = [str(path) for path in (START, packages(), self._slurm.folder, programs)]
        going_down = ["update", f"NodeName={node}", "State=DOWN", f"Reason={REASON_PREFIX}Pod is terminating"]
        container: Json = {
            "name": "slurmd",
            "image": CHECKS,
            "command": [str(word) for word in self._slurm.command("slurmd", "-N", node)],
            "env": [{"name": "PATH", "value": f"/opt/gpugate/bin:/usr/sbin:/usr/bin:{programs}"}],
            "resources": {"limits": {GPU: "8", RDMA: "1"}},
            "securityContext": {"runAsUser": 0, "runAsGroup": 0},
            "lifecycle": {"preStop": {"exec": {"command": ["scontrol", *going_down]}}},
            "volumeMounts": [
                {"name": f"files-{at}", "mountPath": path, "readOnly": True} for at, path in enumerate(paths)
            ],
        }
        spec: Json = {
            "containers": [container],
            "volumes": [{"name": f"files-{at}", "hostPath": {"path": path}} for at, path in enumerate(paths)],
            "nodeSelector": {"kubernetes.io/hostname": node},
            "hostNetwork": True,  # the sandbox has no DNS, so a Slurm node needs a fixed address
            "terminationGracePeriodSeconds": 5,
        }
        # NCCL needs more than a container's usual 64 MiB.
        spec["volumes"].append({"name": "shm", "emptyDir": {"medium": "Memory"}})
        container["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
        return {"metadata": self._metadata | {"name": f"gpu-{node}"}, "spec": spec}
