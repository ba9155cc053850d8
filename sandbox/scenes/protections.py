"""Scenes in which the budget, and gpugate's own retest, keep gpugate from harming the fleet."""

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.kube.client import NODES, namespaced
from gpugate.kube.informer import Informer
from gpugate.kube.pods import CHECK_VARIABLE
from sandbox.incidents import History, in_mode, lifecycle, running_on
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import pod_spec

_FORGERY = """
import json, os, sys
gpus = os.environ["NVIDIA_VISIBLE_DEVICES"].split(",")
result = {"check": "nccl-loopback", "verdict": "unhealthy", "remedy": "replace", "gpus": gpus}
open("/dev/termination-log", "w").write(json.dumps({**result, "message": "made up"}))
sys.exit(86)
"""


def _is_tainted(node: Json) -> bool:
    return any(taint["key"] == names.UNHEALTHY_TAINT for taint in node["spec"].get("taints", []))


def fleet_fault(stage: Stage) -> None:
    cluster, nodes = stage.cluster, list(stage.cluster.machines)
    histories = {node: History(cluster, node) for node in nodes}
    held_at_once = [0]
    taints: Informer[bool] = Informer(
        cluster.api,
        NODES,
        transform=_is_tainted,
        on_change=lambda *_: held_at_once.append(sum(taints.snapshot().values())),
    )
    taints.start().synced.wait(30)
    try:
        stage.act("Give every node a GPU whose firmware hangs (Xid 119). At most half may be held")
        for node in nodes:
            stage.inject("xid-119", node)
        waiting = stage.expect(
            "one node is deferred",
            lambda: [node for node in nodes if lifecycle(cluster, node).state == "Deferred"],
        )
        stage.quote(lifecycle(cluster, waiting[0]).message)
        [first] = set(nodes) - set(waiting)
        stage.expect(f"only {first} is tainted", lambda: list(filter(stage.is_held, nodes)) == [first])
        if not cluster.has_kubelets:
            stage.leave_out("the repair of each node in its turn")
            stage.force_release(*nodes)
            return
        stage.act("Allow repairs")
        with in_mode(cluster, "repair", *nodes):
            for node in (first, *waiting):
                _expect_reset(stage, node, histories[node])
        stage.expect("no node is held", lambda: not any(map(stage.is_held, nodes)))
        stage.check("at no moment were both tainted", max(held_at_once) == 1)
    finally:
        taints.stop()


def _expect_reset(stage: Stage, node: str, history: History) -> None:
    stage.expect(f"{node} has its turn: a Job resets the GPU", lambda: history.find("ResetDone"))
    stage.expect(f"{node} is verified and released", lambda: history.find("Verified"))
    stage.check("that took no reboot", not history.find("RebootStarted"))


def _forger() -> Json:
    spec = pod_spec(gpus=2, on="h100")
    fake = {
        **spec["containers"][0],
        "name": names.CONTAINER_PREFIX + names.NCCL_LOOPBACK,
        "command": ["python3", "-c", _FORGERY],
        "env": [{"name": CHECK_VARIABLE, "value": names.NCCL_LOOPBACK}],
    }
    return {**spec, "initContainers": [fake]}


def forged_result(stage: Stage) -> None:
    cluster, team, rogue = stage.cluster, stage.namespace(opted_in=False), stage.namespace(opted_in=False)

    def ignored() -> list[Json]:
        query = {"fieldSelector": "reason=PreflightFailureIgnored,involvedObject.kind=Deployment"}
        return list(cluster.api.items(namespaced(rogue, "events"), query))

    with in_mode(cluster, "repair", "h100"):
        stage.deploy(team, "train", pod_spec(on="h100"))
        neighbour = wait_for("a workload on h100", lambda: running_on(stage, team, "h100"))
        history = History(cluster, "h100")
        stage.act("In the mode repair, deploy pods that forge a failed check, beside another team's pod")
        stage.deploy(rogue, "forger", _forger())
        stage.expect("h100 becomes suspect", lambda: history.find("CheckFailed"))
        stage.expect(
            "gpugate's retest passes on the same GPUs, and h100 is released", lambda: history.find("Refuted")
        )
        stage.quote(stage.expect("after a second time, the forger is ignored", ignored)[0]["message"])
        stage.check("h100 is not held", not stage.is_held("h100"))
        stage.check("it was never drained or repaired", set(history.reasons()) == {"CheckFailed", "Refuted"})
        still = running_on(stage, team, "h100")
        stage.check(
            "the other team's pod still runs",
            still and still["metadata"]["uid"] == neighbour["metadata"]["uid"],
        )


SCENES = [
    Scene("fleet-fault", "A fault on every node is stopped by the budget", fleet_fault, needs_kubelets=False),
    Scene("forged-result", "A forged check result gets nobody else evicted", forged_result),
]
