from gpugate.core import names
from gpugate.core.names import Condition
from gpugate.kube.client import namespaced
from sandbox.incidents import History, lifecycle
from sandbox.shell import wait_for
from sandbox.workloads import is_running, pod_spec


def test_one_bad_gpu_among_four_free_is_found_and_uninstalling_then_lifts_the_hold(cluster, stage):
    neighbours, team = stage.namespace(opted_in=False), stage.namespace()
    stage.create_pod(neighbours, "busy", pod_spec(gpus=4, on="h100"))
    busy = wait_for("the neighbour", lambda: stage.find_pod(neighbours, is_running))
    taken = wait_for("its log", lambda: stage.log(busy, "train")).strip().split(",")
    uuids = cluster.machines["h100"].uuids()
    free = [uuid for uuid in uuids if uuid not in taken]
    history = History(cluster, "h100")

    def phases():
        return sorted(pod["status"]["phase"] for pod in cluster.api.items(namespaced(team, "pods")))

    # One-GPU pods fill the node, so one of them gets the bad GPU. The others end and free theirs.
    stage.inject("wrong-sums", "h100", uuids.index(free[2]))
    spec = {**pod_spec(gpus=1, on="h100"), "restartPolicy": "Never"}
    spec["containers"][0]["command"] = ["true"]
    stage.gpugate("pause", "h100")
    for index in range(4):
        stage.create_pod(team, f"train-{index}", spec)
    wait_for("the pods to end", lambda: phases() == ["Failed", *["Succeeded"] * 3], 120)
    stage.gpugate("resume", "h100")
    wait_for("the confirmation", lambda: history.find("CheckConfirmed"), 120)

    incident = lifecycle(cluster, "h100").incident
    assert (incident.run.gpus, incident.failed_check.gpus) == (4, (free[2],))
    assert is_running(stage.pod(neighbours, "busy"))

    stage.delete_namespaces()
    cluster.uninstall()

    assert cluster.taints("h100") == set()
    assert names.HELD_LABEL not in cluster.node("h100")["metadata"]["labels"]
    assert cluster.condition("h100", Condition.PREFLIGHT) == "Unknown"
