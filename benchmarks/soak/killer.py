"""Kills gpugate's containers, the kubelets and the API server."""

import random
import time
from collections import Counter

from benchmarks.soak.verdict import VICTIMS
from benchmarks.soak.witness import is_at_work
from gpugate.api.record import Json
from gpugate.kube.client import namespaced
from sandbox.cluster import NAMESPACE
from sandbox.shell import run
from sandbox.tiers.full import FullCluster
from sandbox.workloads import node_of

SPARED = "a100"  # its agent is never killed, so that its memory has the whole run to grow in
_LONGEST_OUTAGE = 15  # more than a leader lasts with no renewal of its lease


class Killer:
    """Takes the victims in rounds, each in a new order, so that any seed reaches them all."""

    def __init__(self, cluster: FullCluster, chance: random.Random) -> None:
        self._cluster, self._chance = cluster, chance
        self._round: list[str] = []
        self.kills: Counter[str] = Counter()
        self.outages: list[tuple[float, float]] = []  # of the API server: from the kill until it was ready

    def kill_next(self) -> str | None:
        """Kills the next victim, and says what it killed. A victim that is not running keeps its turn."""
        self._round = self._round or self._chance.sample(VICTIMS, len(VICTIMS))
        victim = self._round[0]
        own = {"apiserver": self._kill_apiserver, "kubelet": self._restart_kubelet}
        killed = own[victim]() if victim in own else self._kill_service(victim)
        if killed:
            self.kills[self._round.pop(0)] += 1
        return killed

    def _kill_apiserver(self) -> str:
        """Kills the API server, and the scheduler and controller manager, which would lose their Leases."""
        plane, outage = self._cluster.control_plane, self._chance.uniform(0, _LONGEST_OUTAGE)
        began = time.time()
        for process in (plane.apiserver, *plane.controllers):
            process.kill()
        time.sleep(outage)
        plane.apiserver.start()
        try:
            plane.wait_until_ready()
        finally:
            self.outages.append((began, time.time()))
            for process in plane.controllers:
                process.start()
        return f"the API server for {outage:.0f} s; it is back"

    def _restart_kubelet(self) -> str:
        self._cluster.restart_kubelet(node := self._chance.choice(list(self._cluster.nodes)))
        return f"the kubelet of {node}"

    def _kill_service(self, service: str) -> str | None:
        pods = [pod for pod in self._cluster.service_pods(service) if _container(pod)]
        if service == "agent":
            pods = [pod for pod in pods if node_of(pod) != SPARED]
        elif service == "controller":
            pods = [pod for pod in pods if is_at_work(self._cluster, "controller", pod)]
        if not pods:
            return None
        pod = self._chance.choice(pods)
        name, container = pod["metadata"]["name"], _container(pod)
        inside, task = self._cluster.nodes[pod["spec"]["nodeName"]].inside, container["containerID"]
        run(*inside, "ctr", "-n", "k8s.io", "tasks", "kill", "--all", "--signal=KILL", task.split("//")[1])
        if container["restartCount"]:  # else the kubelet's back-off would soon keep it down for minutes
            self._cluster.api.delete(namespaced(NAMESPACE, "pods", name), {"gracePeriodSeconds": 0})
        return str(name)


def _container(pod: Json) -> Json:
    """Returns the status of the pod's running container, which is empty if there is none."""
    return next(
        (status for status in pod["status"].get("containerStatuses", ()) if "running" in status["state"]), {}
    )
