"""Scenes on a cluster as the GPU Operator leaves it: no toleration of gpugate's taint, and no hostengine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from gpugate.api import names
from gpugate.api.record import Json
from gpugate.config.dcgm import DcgmSettings
from gpugate.kube.client import GPUNODES, NODES, namespaced
from sandbox.cluster import GPU, has_taint
from sandbox.images import BASE
from sandbox.incidents import History, in_mode
from sandbox.nodes.node import HOST_ROOT
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.workloads import is_running, node_of, pod_spec, results

_PLUGIN = "nvidia-device-plugin-daemonset"
_DEPLOY_LABEL = "nvidia.com/gpu.deploy.device-plugin"


def _device_plugin(stage: Stage) -> Json:
    """Like NVIDIA's, its pod has NVML open, and a node offers GPUs only while it runs."""
    machine = stage.cluster.machines["h100"]
    lock, library = (
        f"{HOST_ROOT}/{path.relative_to(machine.root)}"
        for path in (machine.device_plugin_lock, machine.libraries / "libnvidia-ml.so.1")
    )
    container = {
        "name": "plugin",
        "image": BASE,
        "command": ["flock", lock, "flock", "--shared", library, "sleep", "infinity"],
        "volumeMounts": [{"name": "host", "mountPath": HOST_ROOT}],
    }
    pod = {
        "nodeSelector": {_DEPLOY_LABEL: "true"},
        "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "host", "hostPath": {"path": HOST_ROOT}}],
    }
    labels = {"app": _PLUGIN}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "metadata": {"name": _PLUGIN},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def _plugin_pod(stage: Stage, namespace: str, node: str) -> Json | None:
    return stage.find_pod(namespace, lambda pod: node_of(pod) == node and is_running(pod))


def _is_replaced(stage: Stage, plugin: Json) -> bool:
    """Says whether another pod runs in this one's place. A node may offer its GPUs before that shows."""
    present = _plugin_pod(stage, plugin["metadata"]["namespace"], plugin["spec"]["nodeName"])
    return present is not None and present["metadata"]["uid"] != plugin["metadata"]["uid"]


@contextmanager
def _gpu_operator(stage: Stage) -> Iterator[str]:
    cluster, namespace = stage.cluster, stage.namespace(opted_in=False)
    daemon_sets = namespaced(namespace, "daemonsets", group="apps/v1")

    def label(value: str | None) -> None:
        for node in cluster.machines:
            cluster.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {_DEPLOY_LABEL: value}}})

    label("true")
    try:
        cluster.api.create(daemon_sets, _device_plugin(stage))
        for node in cluster.machines:
            wait_for(f"the device plugin on {node}", partial(_plugin_pod, stage, namespace, node))
        yield namespace
    finally:
        cluster.api.delete(f"{daemon_sets}/{_PLUGIN}")
        label(None)
        for machine in cluster.machines.values():
            machine.device_plugin_lock.unlink(missing_ok=True)


def _has_no_engine(stage: Stage, node: str) -> bool:
    watches = stage.cluster.api.get(f"{GPUNODES}/{node}")["status"]["watches"]
    return any(watch["name"] == "dcgm" and watch.get("applicable") is False for watch in watches)


def _is_left_as_it_was(node: Json) -> bool:
    marks = {names.HELD_LABEL, names.SKIP_UPGRADE_LABEL} & node["metadata"]["labels"].keys()
    taints = {taint["key"] for taint in node["spec"].get("taints", ())} - {names.PROBATION_TAINT}
    return not (marks or node["spec"].get("unschedulable") or taints)


def _if_cordoned(stage: Stage, node: str) -> Json | None:
    found = stage.cluster.node(node)
    return found if found["spec"].get("unschedulable") else None


def _overheat_without_a_cordon(stage: Stage) -> None:
    stage.act("Heat a GPU of a100, which is a fault that passes by itself")
    stage.inject("overheat", "a100")
    stage.expect("a100 is tainted", lambda: names.UNHEALTHY_TAINT in stage.cluster.taints("a100"))
    stage.check("it is not cordoned, as nothing on it has to restart", not _if_cordoned(stage, "a100"))
    stage.clear("overheat", "a100")
    stage.expect("it is back once it has cooled", lambda: _is_left_as_it_was(stage.cluster.node("a100")))


def stock_operator(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace()
    stage.act("Stop the hostengines, and give gpugate the default addresses at which to look for one")
    for node in cluster.machines:
        stage.inject("dcgm-down", node)
    cluster.install({"dcgm": {"addresses": DcgmSettings().addresses}})
    for node in cluster.machines:
        wait_for(f"the agent on {node} to look", partial(_has_no_engine, stage, node))

    stage.act("Run the device plugin as a DaemonSet with the GPU Operator's own tolerations")
    with _gpu_operator(stage) as operator, in_mode(cluster, "repair", "h100"):
        checks = json.loads(stage.gpugate("doctor", "-o", "json"))["checks"]
        stage.check(
            "`gpugate doctor` exits with 0, and has run a real check", checks["realCheck"]["outcome"] == "ok"
        )
        stage.quote(
            "\n".join((checks["tolerations"]["message"], checks["dcgm"]["message"], checks["dcgm"]["fix"]))
        )

        _overheat_without_a_cordon(stage)

        history, before = History(cluster, "h100"), _plugin_pod(stage, operator, "h100")
        stage.act("In the mode repair, let a GPU's firmware on h100 time out (Xid 119)")
        stage.inject("xid-119", "h100", 1)
        held = stage.expect("h100 is cordoned, as a repair follows", partial(_if_cordoned, stage, "h100"))
        stage.check("it has no taint of gpugate's", not has_taint(held, names.UNHEALTHY_TAINT))
        stage.check(
            "the Operator's driver upgrade skips it", names.SKIP_UPGRADE_LABEL in held["metadata"]["labels"]
        )
        stage.expect("its GPU is reset", lambda: history.find("ResetDone"))
        stage.expect("it is verified", lambda: history.find("Verified"), 180)
        stage.expect(
            "the device plugin, which had to leave for the reset, is back",
            lambda: before and _is_replaced(stage, before),
        )
        stage.expect("the cordon and the labels are gone", lambda: _is_left_as_it_was(cluster.node("h100")))
        stage.quote(str(history))

        stage.create_pod(team, "train", pod_spec(on="h100"))
        pod = stage.expect("a checked pod runs there", lambda: stage.find_pod(team, is_running))
        stage.check("dcgm-diag is shown as not run", results(pod)[names.DCGM_DIAG].not_run)


def plugin_restart(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace(opted_in=False)

    def offered() -> int:
        return int(cluster.node("h100")["status"]["allocatable"].get(GPU, 0))

    all_gpus = offered()
    with _gpu_operator(stage) as operator, in_mode(cluster, "repair", "h100"):
        before = wait_for("the device plugin", partial(_plugin_pod, stage, operator, "h100"))
        wait_for("its GPUs", lambda: offered() == all_gpus)
        stage.create_pod(team, "train", pod_spec(on="h100"))
        job = stage.expect("a job runs on h100", lambda: stage.find_pod(team, is_running))

        stage.act("In the mode repair, give h100 a contained memory error (Xid 94), which is harmless")
        stage.inject("xid-94", "h100", 4)
        stage.expect("the device plugin withdraws the GPU", lambda: offered() == all_gpus - 1)
        command = f"kubectl delete pod --namespace {operator} {before['metadata']['name']}"
        stage.check("`why` gives the command that restarts it", command in stage.gpugate("why", "h100"))
        stage.expect("gpugate restarts it, and the GPU is offered again", lambda: offered() == all_gpus, 90)
        stage.expect("the plugin has a new pod", lambda: _is_replaced(stage, before))
        still = stage.find_pod(team, is_running)
        stage.check("the job has run on", still and still["status"] == job["status"])
        stage.check("the node is not held", not stage.is_held("h100"))


SCENES = [
    Scene("stock-operator", "A stock GPU Operator needs no change", stock_operator),
    Scene("plugin-restart", "A healthy GPU that the device plugin withdraws comes back", plugin_restart),
]
