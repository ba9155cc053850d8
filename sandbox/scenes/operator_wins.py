"""A scene in which an operator's hold and a confirmed failure both outlast whatever happens next."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from gpugate.api.names import Condition, State
from gpugate.api.request import RequestPhase
from gpugate.kube.client import NODES, REQUESTS, namespaced
from gpugate.util.errors import GpugateError
from sandbox.cluster import NAMESPACE
from sandbox.incidents import History, lifecycle
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import node_of, pod_spec


@contextmanager
def _controller_stopped(cluster: FullCluster) -> Iterator[None]:
    scale = namespaced(NAMESPACE, "deployments", "gpugate-controller", group="apps/v1") + "/scale"
    replicas = cluster.api.get(scale)["spec"]["replicas"]
    cluster.api.patch(scale, {"spec": {"replicas": 0}})
    try:
        wait_for("the controller to stop", lambda: not cluster.service_pods("controller"))
        yield
    finally:
        cluster.api.patch(scale, {"spec": {"replicas": replicas}})


def _begin_window(stage: Stage, reason: str) -> None:
    stage.quote(stage.gpugate("hold", "a100", "--at=+3s", f"--reason={reason}"))

    def has_begun() -> bool:
        spec = lifecycle(stage.cluster, "a100")
        begun = any(window.has_begun(stage.cluster.api.now()) for window in spec.maintenance)
        return begun and spec.state is State.MAINTENANCE and stage.is_held("a100")

    stage.expect("the window has begun, and a100 is held in the state Maintenance", has_begun)


def _end_window(stage: Stage) -> None:
    stage.quote(stage.gpugate("release", "a100"))
    stage.expect("a100 is back in service", lambda: not stage.is_held("a100"))


def _window_outlasts_a_full_budget(stage: Stage) -> None:
    cluster, team, history = stage.cluster, stage.namespace(), History(stage.cluster, "a100")
    stage.act("Plan maintenance for a100, and create a pod that waits for that node")
    _begin_window(stage, "firmware")
    stage.create_pod(team, "waiting", pod_spec(on="a100"))

    stage.act("Let a GPU of h100 give wrong sums. The budget for holds has room for one node")
    stage.inject("wrong-sums", "h100", 2)
    stage.create_pod(team, "train", pod_spec(gpus=8, on="h100") | {"restartPolicy": "Never"})
    stage.expect("h100 needs a human", lambda: lifecycle(cluster, "h100").state is State.NEEDS_HUMAN)
    stage.check("both nodes are held", stage.is_held("a100") and stage.is_held("h100"))
    states = [state for state, _ in groupby(entry.state for entry in history.entries())]
    stage.check("a100 has never left Maintenance", states[states.index(State.MAINTENANCE) + 1 :] == [])
    stage.check("it has been given no pod", node_of(stage.pod(team, "waiting")) is None)
    stage.delete_namespaces()

    stage.act("End that window, and plan another now that the budget is full")
    _end_window(stage)
    _begin_window(stage, "cabling")
    stage.check("h100 is still held too", stage.is_held("h100"))
    _end_window(stage)


def _new_node_is_still_held(stage: Stage, cluster: FullCluster) -> None:
    stage.act("Delete the Node h100, and let its kubelet register it again")
    old_uid = cluster.node("h100")["metadata"]["uid"]
    cluster.api.delete(f"{NODES}/h100")
    cluster.restart_kubelet("h100")
    stage.expect("it is a new Node", lambda: cluster.node("h100")["metadata"]["uid"] != old_uid)
    stage.expect("it is held again", lambda: stage.is_held("h100"))
    stage.expect(
        "for the same wrong sums", lambda: "sums came out wrong" in lifecycle(cluster, "h100").message
    )
    stage.quote(lifecycle(cluster, "h100").message)


def _late_release_leaves_a_newer_fault(stage: Stage, cluster: FullCluster) -> None:
    history = History(cluster, "h100")
    stage.act("While the controller is away, release h100 by force. Then a fatal Xid appears on it")
    with _controller_stopped(cluster):
        stage.quote(stage.gpugate("release", "h100", "--force", "--timeout=0"))
        stage.inject("xid-119", "h100", 5)
        stage.expect("the agent reports it", lambda: cluster.condition("h100", Condition.XID) == "True")

    def refusal() -> str | None:
        requests = (request for request in cluster.api.items(REQUESTS) if request["spec"]["node"] == "h100")
        status = max(requests, key=lambda request: request["metadata"]["creationTimestamp"]).get("status", {})
        return str(status["message"]) if status.get("phase") == RequestPhase.REFUSED else None

    def has_the_xid() -> bool:
        incident = lifecycle(cluster, "h100").incident
        return incident is not None and any(fault.code == "Xid119" for fault in incident.faults)

    stage.quote(answer := stage.expect("the controller is back, and refuses the GpuRequest", refusal))
    stage.check("its answer names the newer fault", "Xid" in answer)
    stage.expect("that fault is still active", has_the_xid)
    stage.check("h100 is still held", stage.is_held("h100") and not history.find("Released"))


def operator_wins(stage: Stage) -> None:
    cluster = stage.cluster
    if not isinstance(cluster, FullCluster):
        raise GpugateError("this scene needs the full tier, which can restart a kubelet")
    _window_outlasts_a_full_budget(stage)
    _new_node_is_still_held(stage, cluster)
    _late_release_leaves_a_newer_fault(stage, cluster)
    stage.repair_and_release("h100")


SCENES = [Scene("operator-wins", "No budget, late request or new Node undoes a hold", operator_wins)]
