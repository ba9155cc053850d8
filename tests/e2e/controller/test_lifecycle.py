from gpugate.api import names
from gpugate.api.names import Condition
from gpugate.kube.client import namespaced
from sandbox.images import BASE
from sandbox.incidents import History, lifecycle
from sandbox.shell import wait_for
from sandbox.workloads import is_running, node_of, pod_spec, running_in


def test_a_pod_that_has_yet_to_start_leaves_a_held_node_at_no_cost_and_a_running_one_stays(cluster, stage):
    team = stage.namespace()
    stage.create_pod(team, "running", pod_spec(on="h100"))
    spec = {**pod_spec(prefer="h100"), "restartPolicy": "Never"}
    node = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    download = ["sh", "-c", '[ "$NODE" = a100 ] || exec sleep infinity']
    spec["initContainers"] = [{"name": "download", "image": BASE, "command": download, "env": node}]
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    job = {"backoffLimit": 0, "podFailurePolicy": {"rules": [ignore]}, "template": {"spec": spec}}
    cluster.api.create(namespaced(team, "jobs", group="batch/v1"), {"metadata": {"name": "job"}, "spec": job})

    def of_the_job(node, state):
        def wanted(pod):
            return "ownerReferences" in pod["metadata"] and node_of(pod) == node and state(pod)

        return lambda: stage.find_pod(team, wanted)

    def downloads(pod):
        return any("running" in status["state"] for status in pod["status"].get("initContainerStatuses", []))

    wait_for("the download", of_the_job("h100", downloads))
    wait_for("the other pod", lambda: is_running(stage.pod(team, "running")))

    stage.inject("remap-failed", "h100")

    wait_for("the replacement", of_the_job("a100", is_running), 90)
    assert is_running(stage.pod(team, "running"))
    stage.force_release("h100")


def test_one_bad_gpu_among_four_free_is_found_and_uninstalling_then_leaves_a_cordon(cluster, stage):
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
        stage.create_pod(team, f"train-{index}", spec, running_in("pod"))
    wait_for("the pods to end", lambda: phases() == ["Failed", *["Succeeded"] * 3], 120)
    stage.gpugate("resume", "h100")
    wait_for("the confirmation", lambda: history.find("CheckConfirmed"), 120)

    spec = lifecycle(cluster, "h100")
    assert (spec.run.gpus, spec.incident.failed_check.gpus) == (4, (free[2],))
    assert is_running(stage.pod(neighbours, "busy"))

    stage.delete_namespaces()
    cluster.uninstall()

    left, taints = cluster.node("h100")["metadata"], cluster.taints("h100")
    cluster.kubectl("uncordon", "h100")
    cluster.kubectl("delete", "gpunode,gpuhistory", "h100")  # or the next installation would hold it again
    assert (taints, names.HELD_LABEL in left["labels"]) == ({names.CORDON_TAINT}, False)
    assert "sums came out wrong" in left["annotations"][names.LEFT_CORDONED_ANNOTATION]
    assert cluster.condition("h100", Condition.PREFLIGHT) is None
