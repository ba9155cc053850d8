"""A scene with repairs from outside the node: a power cycle through a BMC, and a cloud's new host."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from gpugate.api import repair_request
from gpugate.api.record import Json
from gpugate.kube.client import NODES, namespaced
from gpugate.util.errors import GpugateError
from sandbox import gke
from sandbox.bmc import wired_bmc
from sandbox.cluster import NAMESPACE
from sandbox.incidents import History, lifecycle
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster

# A wheel has no examples/, so a test keeps these two equal to examples/repair/redfish.yaml and gke.yaml.
POWER_CYCLE: Json = {"job": {"command": ["gpugate", "redfish-power-cycle"], "secret": "bmc"}}
REPORT_HOST: Json = {
    "timeout": "15d",
    "mark": {
        "key": gke.REPORT,
        "value": "unspecified",
        "byFault": {"GpuXidFault": "XID"}
        | dict.fromkeys(("WrongAnswer", "WrongMemory", "WrongSums"), "SDC")
        | dict.fromkeys(("BandwidthLow", "SlowPart"), "PERFORMANCE"),
        "descriptionAnnotation": gke.DESCRIPTION,
        "statusLabel": gke.STATUS,
        "failureStatuses": ["Error", "ERROR", "OperationFAILED"],
    },
}
_METAL, _CLOUD = "h100", "a100"
_VALUES: Json = {
    "mode": "repair",
    "budgets": {"held": 2, "disrupted": 2},
    "pools": [
        {
            "name": "metal",
            "selector": {"kubernetes.io/hostname": _METAL},
            "repair": {"powerCycle": POWER_CYCLE},
        },
        {
            "name": "gke",
            "selector": {"kubernetes.io/hostname": _CLOUD},
            "repair": {"reboot": {"cap": 0}, "replace": REPORT_HOST},
        },
    ],
}
_STUCK_GPU = "gpu.2.error"


@contextmanager
def _bmc(cluster: FullCluster) -> Iterator[list[bool]]:
    """Gives the nodes a BMC and gpugate its Secret. Yields each state that the power has taken."""
    states = []

    def on_power(node: str, is_on: bool) -> None:
        cluster.machines[node].set({_STUCK_GPU: None})  # only the loss of power frees that GPU
        cluster.set_power(node, on=is_on)
        states.append(is_on)

    path = namespaced(NAMESPACE, "secrets")
    with wired_bmc(cluster, on_power) as secret:
        cluster.api.create(path, {"metadata": {"name": "bmc"}, "stringData": secret})
        try:
            yield states
        finally:
            cluster.api.delete(f"{path}/bmc")


def _power_cycle(stage: Stage, cluster: FullCluster, history: History) -> None:
    machine = cluster.machines[_METAL]
    with _bmc(cluster) as states:
        stage.act(f"Let a GPU of {_METAL}, which has a BMC, stop answering until it loses its power")
        machine.set({_STUCK_GPU: 15})
        stage.expect("it is rebooted first", lambda: history.find("Rebooted"), 240)
        stage.expect("the fault is still there", lambda: history.find("FaultPersists"), 180)
        stage.expect("a power cycle is next", lambda: history.find("PowerCycleStarted"))
        stage.expect("the Redfish emulator turns the machine off", lambda: states, 180)
        job = stage.find_pod(NAMESPACE, lambda pod: pod["spec"]["containers"][0]["name"] == "repair")
        stage.check(f"the example's Job runs on {_CLOUD}", job and job["spec"]["nodeName"] == _CLOUD)
        stage.expect("and turns it on again", lambda: states == [False, True], 120)
        stage.expect("the node is back", lambda: history.reasons().count("Rebooted") == 2, 180)


def _hand_over(stage: Stage, cluster: FullCluster, history: History) -> None:
    handler, machine = gke.FaultyHostHandler(cluster.api, _CLOUD), cluster.machines[_CLOUD]
    stage.act(f"Let a GPU of {_CLOUD}, whose pool leaves repairs to GKE, fall off the bus (Xid 79)")
    stage.inject("xid-79", _CLOUD, 1)
    behaviour, description = stage.expect("gpugate reports the host by a label", handler.report, 180)
    stage.check("the label says XID, and an annotation describes it", behaviour == "XID" and description)
    stage.act("As GKE: cordon and taint the node, and begin the operation")
    handler.begin()
    stage.expect(
        "gpugate waits for the platform", lambda: "OperationRUNNING" in lifecycle(cluster, _CLOUD).waiting_for
    )
    told = stage.try_gpugate("why", _CLOUD)[1]
    stage.quote(told)
    stage.check("`gpugate why` says so", "OperationRUNNING" in told)
    stage.act("As GKE: move the machine to another host, which has other GPUs")
    old_gpus = set(machine.uuids())
    cluster.set_power(_CLOUD, on=False)
    machine.set({"name": f"{_CLOUD}-{secrets.token_hex(3)}"})
    machine.restore()
    cluster.set_power(_CLOUD, on=True)
    handler.finish()
    stage.expect("gpugate's test pod has verified the new host", lambda: history.find("Verified"), 240)
    stage.check("none of its GPUs is an old one", old_gpus.isdisjoint(machine.uuids()))
    stage.check("gpugate asked once", history.reasons().count("ReplaceStarted") == 1)
    stage.check("it never took GKE's taint for someone else's work", not history.find("Frozen"))
    annotations = cluster.node(_CLOUD)["metadata"].get("annotations", {})
    stage.check("nothing of the request is left", repair_request.ANNOTATION not in annotations)
    cluster.api.patch(f"{NODES}/{_CLOUD}", {"metadata": {"labels": {gke.STATUS: None}}})


def platform_repair(stage: Stage) -> None:
    cluster = stage.cluster
    if not isinstance(cluster, FullCluster):
        raise GpugateError("this scene needs the full tier, whose nodes can be turned off")
    metal, cloud = History(cluster, _METAL), History(cluster, _CLOUD)
    _power_cycle(stage, cluster, metal)
    _hand_over(stage, cluster, cloud)
    stage.expect(
        f"the power cycle has cured {_METAL}, which passed its checks", lambda: metal.find("Verified"), 180
    )
    stage.check("it had one power cycle", metal.reasons().count("PowerCycleStarted") == 1)
    stage.expect("both nodes are back in service", lambda: not any(map(stage.is_held, (_METAL, _CLOUD))))
    stage.quote(f"{_METAL}:\n{metal}\n{_CLOUD}:\n{cloud}")


SCENES = [
    Scene(
        "platform-repair",
        "A power cycle cures what a reboot does not, and a cloud moves a node to another host",
        platform_repair,
        _VALUES,
    )
]
