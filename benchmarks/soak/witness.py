"""Records every hold, every start of a workload and the services' memory."""

import time
from collections import defaultdict

from benchmarks.soak.verdict import NEVER, SERVICES, Harm, Hold, Life, TimelineEntry
from gpugate.api import names
from gpugate.api.findings import Verdict
from gpugate.api.record import Json
from gpugate.kube.client import NODES, ApiError, namespaced
from gpugate.kube.events import epoch
from sandbox.cluster import NAMESPACE, has_taint
from sandbox.images import BASE
from sandbox.nodes.node import HOST_ROOT
from sandbox.tiers.full import FullCluster
from sandbox.workloads import pod_spec, results, workload_has_started

_STARTS = "workload-starts"
# A standby controller has carried out no decision, and the API server may leave a webhook idle for minutes.
_WORK_DONE = {
    "controller": ("gpugate_controller_leader", 1),
    "webhook": ("gpugate_admission_duration_seconds_count", 50),
}


def is_at_work(cluster: FullCluster, service: str, pod: Json) -> bool:
    if service not in _WORK_DONE:
        return True
    metric, enough = _WORK_DONE[service]
    try:
        return cluster.metric(pod, metric) >= enough
    except ApiError:
        return False


def signing_spec(gpus: int, download_seconds: int = 0) -> Json:
    """Returns a workload that notes its start on the node's disk.

    The API misses one that is stopped at once.
    """
    spec = pod_spec(gpus=gpus, rdma=gpus > 2)
    if download_seconds:
        spec["initContainers"] = [
            {"name": "download", "image": BASE, "command": ["sleep", str(download_seconds)]}
        ]
    spec["volumes"] = [{"name": "node", "hostPath": {"path": HOST_ROOT}}]
    spec["containers"][0] |= {
        "command": ["sh", "-c", f"echo $HOSTNAME $(date +%s.%N) >> /node/{_STARTS}; exec sleep infinity"],
        "volumeMounts": [{"name": "node", "mountPath": "/node"}],
    }
    return spec


def _harm(pod: Json) -> str:
    """Returns how a pod was harmed, or an empty string."""
    status = pod["status"]
    if any(condition.get("reason") == "EvictionByEvictionAPI" for condition in status.get("conditions", ())):
        return "evicted"
    if any(result.verdict is Verdict.UNHEALTHY for result in results(pod).values()):
        return "failed a check"
    ended = status.get("phase") == "Failed" or any(
        container["restartCount"] for container in status.get("containerStatuses", ())
    )
    return (
        "ended" if ended and workload_has_started(pod) and "deletionTimestamp" not in pod["metadata"] else ""
    )


class Witness:
    """Observes the cluster. It polls, because a watch would report late after the API server restarts."""

    def __init__(self, cluster: FullCluster, namespace: str) -> None:
        self._cluster, self._pods = cluster, namespaced(namespace, "pods")
        self._last_look = 0.0
        self.holds: list[Hold] = []
        self.scheduled: dict[str, TimelineEntry] = {}  # by pod
        self.told_to_end: dict[str, float] = {}  # likewise
        self.harms: dict[str, Harm] = {}  # likewise
        self.in_gangs: set[str] = set()  # the pods that were tested against a partner
        self.memory: defaultdict[Life, list[tuple[float, float]]] = defaultdict(list)

    def hold_on(self, node: str) -> Hold | None:
        return next((hold for hold in self.holds if hold.node == node and hold.ended == NEVER), None)

    def starts(self) -> list[TimelineEntry]:
        files = {node: machine.root / _STARTS for node, machine in self._cluster.machines.items()}
        return [
            TimelineEntry(pod, node, float(at))
            for node, file in files.items()
            for pod, at in map(str.split, file.read_text().splitlines() if file.exists() else ())
        ]

    def look_at_nodes(self) -> None:
        asked = time.time()
        for node in self._cluster.api.items(NODES):
            name, labels = node["metadata"]["name"], node["metadata"]["labels"]
            since = has_taint(node, names.UNHEALTHY_TAINT) and int(labels[names.HELD_SINCE_LABEL]) / 1000
            if (hold := self.hold_on(name)) and hold.began != since:
                hold.ended, hold = self._last_look, None
            if since and not hold:
                self.holds.append(hold := Hold(name, since))
            if hold:
                hold.states.setdefault(labels[names.HELD_LABEL], time.time())
        self._last_look = asked

    def look_at_pods(self) -> None:
        for pod in self._cluster.api.items(self._pods):
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                self.told_to_end.setdefault(name, time.time())
            if how := _harm(pod):
                self.harms.setdefault(
                    name, Harm(name, pod["spec"]["nodeName"], time.time(), how, workload_has_started(pod))
                )
            if (result := results(pod).get(names.NCCL_PEERS)) and result.verdict is Verdict.HEALTHY:
                self.in_gangs.add(name)
            for condition in pod["status"].get("conditions", ()):
                if (condition["type"], condition["status"]) == ("PodScheduled", "True"):
                    moment = TimelineEntry(
                        name, pod["spec"]["nodeName"], epoch(condition["lastTransitionTime"])
                    )
                    self.scheduled.setdefault(name, moment)

    def look_at_memory(self) -> None:
        """Records the anonymous memory that the kubelets report for the services' working containers."""
        cluster = self._cluster
        lease = cluster.api.get(namespaced(NAMESPACE, "leases", names.LEASE, group="coordination.k8s.io/v1"))
        terms = {"controller": lease["spec"]["leaseTransitions"]}
        for summary in [cluster.api.get(f"{NODES}/{node}/proxy/stats/summary") for node in cluster.machines]:
            for pod in summary["pods"]:
                for container in pod.get("containers") or ():
                    service, memory = container["name"], container.get("memory", {})
                    if service not in SERVICES or not memory.get("rssBytes"):
                        continue
                    life = Life(service, pod["podRef"]["name"], container["startTime"], terms.get(service, 0))
                    sample = epoch(memory["time"]), memory["rssBytes"] / 1e6
                    # The kubelet repeats a reading until it takes the next.
                    if sample not in self.memory.get(life, ()) and is_at_work(
                        cluster, service, {"metadata": pod["podRef"]}
                    ):
                        self.memory[life].append(sample)
