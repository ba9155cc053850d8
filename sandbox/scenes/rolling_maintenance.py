"""A scene in which one command takes a busy pool through a reboot, two nodes at a time."""

from gpugate.api.maintenance import MaintenancePhase, RollPhase
from gpugate.api.record import Json
from gpugate.kube.client import MAINTENANCES, NODES, namespaced
from gpugate.util.errors import GpugateError
from monitor.controller.cache.read_operators import Maintenance
from sandbox.holds import watching_holds
from sandbox.incidents import lifecycle
from sandbox.shell import run, wait_for
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import deployment, is_running, node_of, pod_spec

_NODES, _JOBS, _AT_A_TIME = 6, 4, 2
_POOL = "pool"
# A roll's drains count against the budgets, whose defaults would allow six nodes three drains an hour.
_VALUES = {"budgets": {"disrupted": _AT_A_TIME, "disruptedPerHour": _NODES}}
_ROUND_TIMEOUT = 300
# An evicted pod is still listed for a moment after its containers have ended.
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class _Technician:
    """Reboots each node of a roll as soon as it is Drained."""

    def __init__(self, stage: Stage, name: str, namespace: str) -> None:
        self._stage, self._name, self._namespace = stage, name, namespace
        self.rebooted: list[str] = []

    def read(self) -> Maintenance:
        return Maintenance.read(self._stage.cluster.api.get(f"{MAINTENANCES}/{self._name}"))

    def work_until(self, claim: str, done: int) -> None:
        self._stage.expect(claim, lambda: self._look() >= done, _ROUND_TIMEOUT)

    def _look(self) -> int:
        """Returns how many nodes are done."""
        roll = self.read()
        if roll.status.roll and roll.status.roll.phase is RollPhase.STOPPED:
            raise GpugateError(f"the rolling maintenance has stopped: {roll.status.message}")
        for node, progress in roll.status.nodes.items():
            if progress.phase is MaintenancePhase.DRAINED and node not in self.rebooted:
                pods = self._stage.cluster.api.items(namespaced(self._namespace, "pods"), _UNFINISHED)
                busy = map(node_of, pods)
                self._stage.check(f"{node} is Drained and has no job, so it is rebooted", node not in busy)
                self._stage.cluster.machines[node].reboot_request.touch()
                self.rebooted.append(node)
        return sum(turn.ended is not None for turn in roll.turns.values())


def _label(cluster: FullCluster, nodes: list[str], pool: str | None) -> None:
    for node in nodes:
        cluster.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {_POOL: pool}}})


def _busy_nodes(stage: Stage, namespace: str) -> set[str | None] | None:
    """Returns the nodes of the jobs, if all of them run."""
    nodes = {
        node_of(pod) for pod in stage.cluster.api.items(namespaced(namespace, "pods")) if is_running(pod)
    }
    return nodes if len(nodes) == _JOBS else None


def _running_controllers(cluster: FullCluster) -> list[Json]:
    def can_be_killed(pod: Json) -> bool:
        return any("running" in status["state"] for status in pod["status"].get("containerStatuses", ()))

    return list(filter(can_be_killed, cluster.service_pods("controller")))


def _kill_controllers(stage: Stage, cluster: FullCluster) -> None:
    """Sends SIGKILL to the leader and the standby, so that neither can tidy up or give the Lease away."""
    pods = wait_for("a running controller", lambda: _running_controllers(cluster))
    for pod in pods:
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        inside = cluster.nodes[pod["spec"]["nodeName"]].inside
        run(*inside, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container)
    stage.check(f"{len(pods)} controller processes are killed", pods)


def _roll(stage: Stage, cluster: FullCluster, nodes: list[str]) -> None:
    team = stage.namespace(opted_in=False)
    stage.act(f"Start {_JOBS} jobs in a pool of {_NODES} nodes. Each job takes a whole node")
    spec = pod_spec(gpus=8) | {"nodeSelector": {_POOL: "a"}}
    cluster.api.create(namespaced(team, "deployments", group="apps/v1"), deployment("train", spec, _JOBS))
    idle = set(nodes) - stage.expect("they run", lambda: _busy_nodes(stage, team))
    boot_ids = {node: cluster.machines[node].boot_id_file.read_text() for node in nodes}

    command = f"hold -l {_POOL}=a --drain --max-unavailable {_AT_A_TIME} --reason firmware"
    stage.act(f"Run `gpugate {command}`, and reboot each node once it is Drained")
    with watching_holds(cluster) as held:
        stage.quote(stage.gpugate(*command.split()))
        [created] = cluster.api.items(MAINTENANCES)
        technician = _Technician(stage, created["metadata"]["name"], team)
        stage.check("the two idle nodes have the first turns", technician.read().turns.keys() == idle)
        technician.work_until("two nodes have passed verification, and are back in service", 2)
        technician.work_until("so has a third", 3)

        stage.act("Kill the controller halfway")
        _kill_controllers(stage, cluster)
        stage.quote(stage.gpugate("hold", "--list"))
        technician.work_until("a new controller carries on, and five nodes are done", 5)
        technician.work_until("all six are done", _NODES)

    stage.quote(stage.gpugate("hold", "--follow", created["metadata"]["name"]))
    stage.check(f"never were more than {_AT_A_TIME} nodes held", max(map(len, held)) == _AT_A_TIME)
    holds = sum(len(after - before) for before, after in zip([set(), *held], held, strict=False))
    stage.check("each node was held once", holds == _NODES)
    stage.check(
        "each has a new boot id",
        all(cluster.machines[node].boot_id_file.read_text() != boot_ids[node] for node in nodes),
    )
    incidents = [lifecycle(cluster, node).last_incident for node in nodes]
    stage.check("each has passed gpugate's own checks", all(last and last.passed for last in incidents))
    stage.expect(f"all {_JOBS} jobs run", lambda: _busy_nodes(stage, team))


def rolling_maintenance(stage: Stage) -> None:
    cluster = stage.cluster
    if not isinstance(cluster, FullCluster):
        raise GpugateError("this scene needs the full tier, which can add nodes and reboot them")
    own = list(cluster.machines)[:_NODES]
    more = [f"gpu-{number}" for number in range(len(own) + 1, _NODES + 1)]
    stage.act(f"Add {len(more)} nodes")
    with cluster.more_nodes(more):
        _label(cluster, [*own, *more], "a")
        try:
            _roll(stage, cluster, [*own, *more])
            stage.delete_namespaces()
        finally:
            _label(cluster, own, None)


SCENES = [
    Scene(
        "rolling-maintenance",
        "Six nodes are rebooted two at a time, under jobs, and the controller is killed",
        rolling_maintenance,
        _VALUES,
    )
]
