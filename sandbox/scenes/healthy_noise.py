"""Scenes with the harmless noise of real drivers and real jobs, which must hold no healthy node."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from gpugate.api.checks import DEFAULT_CHECKS
from gpugate.api.findings import Verdict
from gpugate.api.names import DRAIN_ANNOTATION, Condition
from gpugate.kube.client import GPUNODES
from sandbox.incidents import History, in_mode
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import is_running, node_of, pod_spec, results

# Each goes to the GPU or port of its own index, and some leave these words in an Event on the node.
_NOISE = {
    "imex-off": "IMEX is not running",
    "nvlink-error-once": "at some time since the driver loaded",
    "fabric-starting": "the fabric has not come up yet",
    "dcgm-unknown-failure": "gpugate does not know this failure",
    "xid-31": "Xid 31",
    "interface-off": "",
    "interface-in-pod": "",
}
_LONGER_THAN_ANY_DEBOUNCE = 12.0


@contextmanager
def _on_roce(stage: Stage) -> Iterator[None]:
    def recable(fabric: str) -> None:
        for machine in stage.cluster.machines.values():
            machine.set({"fabric": fabric})
            machine.restore()

    recable("roce")
    try:
        yield
    finally:
        recable("infiniband")


def _has_warned(stage: Stage, node: str, words: str) -> bool:
    events = stage.cluster.api.items("/api/v1/events", {"fieldSelector": f"involvedObject.name={node}"})
    return any(words in event.get("message", "") for event in events)


def _ports_down(stage: Stage, node: str) -> int:
    ports = stage.cluster.api.get(f"{GPUNODES}/{node}")["status"]["ports"]
    return sum(port["linkLayer"] == "Ethernet" and not port["active"] for port in ports)


def _run_checked_pod(stage: Stage, team: str, node: str) -> None:
    stage.create_pod(team, f"train-{node}", pod_spec(rdma=True, on=node), {DRAIN_ANNOTATION: "evict"})
    pod = stage.expect(
        f"a checked pod runs on {node}",
        lambda: stage.find_pod(team, lambda pod: is_running(pod) and node_of(pod) == node),
    )
    verdicts = {check: result.verdict for check, result in results(pod).items()}
    stage.check("all of its checks passed", verdicts == dict.fromkeys(DEFAULT_CHECKS, Verdict.HEALTHY))


def healthy_fleet(stage: Stage) -> None:
    cluster, team, nodes = stage.cluster, stage.namespace(), list(stage.cluster.machines)
    with in_mode(cluster, "repair", *nodes), _on_roce(stage):
        histories = {node: History(cluster, node) for node in nodes}
        stage.act("In the mode repair, give both nodes the noise of healthy ones: " + ", ".join(_NOISE))
        for node in nodes:
            for index, name in enumerate(_NOISE):
                stage.inject(name, node, index)
        for node in nodes:
            for words in filter(None, _NOISE.values()):
                wait_for(f"a warning on {node}: {words}", partial(_has_warned, stage, node, words), 90)
            stage.expect(
                f"{node}'s agent has seen it all", partial(lambda n: _ports_down(stage, n) == 2, node)
            )
        seen = time.monotonic()
        for node in nodes:
            _run_checked_pod(stage, team, node)
        time.sleep(max(0, seen + _LONGER_THAN_ANY_DEBOUNCE - time.monotonic()))
        stage.check("no node has been held", not any(history.entries() for history in histories.values()))

        stage.act(
            "Amid that noise, let a GPU's firmware on h100 time out (Xid 119), which DCGM never forgets"
        )
        stage.inject("xid-119", "h100", 1)
        history = histories["h100"]
        stage.expect("h100 is held", lambda: history.find("FaultFound"))
        stage.expect("its GPU is reset, and the node verified", lambda: history.find("Verified"), 180)
        time.sleep(_LONGER_THAN_ANY_DEBOUNCE)
        healthy = cluster.condition("h100", Condition.DCGM) != "True" and not stage.is_held("h100")
        stage.check("it stays in service", healthy and history.reasons().count("FaultFound") == 1)
        stage.check("that took no reboot", not history.find("RebootStarted"))
        undisturbed = is_running(stage.pod(team, "train-a100")) and not histories["a100"].entries()
        stage.check("a100 and its pod were left alone", undisturbed)


def withdrawn_gpu(stage: Stage) -> None:
    def why() -> str:
        return stage.gpugate("why", "a100")

    stage.act("Give a100 a contained memory error (Xid 94): no fault, but its device plugin drops the GPU")
    stage.inject("xid-94", "a100", 4)
    stage.quote(
        stage.expect("`why` does not call it healthy", lambda: why() if "withdrawn" in why() else None)
    )
    stage.check("the node is not held", not stage.is_held("a100"))
    stage.act("Restart the device plugin")
    stage.clear("xid-94", "a100", 4)
    stage.expect("all of its GPUs are offered again", lambda: "withdrawn" not in why())


SCENES = [
    Scene("sound-fleet", "The noise of real drivers holds no node, and hides no fault", healthy_fleet),
    Scene("withdrawn-gpu", "A GPU that the device plugin withdraws does not go unnoticed", withdrawn_gpu),
]
