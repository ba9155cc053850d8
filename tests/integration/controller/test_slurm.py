"""The controller beside the real Slurm daemons and the stand-in for Slinky's operator."""

import pytest

from gpugate.kube.client import namespaced
from gpugate.kube.slinky import SlurmState, read_slurmd
from sandbox.shell import wait_for
from sandbox.slurm.operator import CORDON_REASON, Operator, create_node_set
from tests.integration.controller.rig import LEASE, gpu_pod
from tests.integration.slurm import slurm_with_one_node
from tests.integration.views.commands import as_json


def cordon(cluster, name):
    node = cluster.node(name)
    return node["spec"].get("unschedulable", False), node["metadata"].get("annotations", {}).get(
        CORDON_REASON
    )


def test_a_copy_of_a_slurmd_pod_only_adds_a_cordon_to_a_hold(cluster, rig, new_namespace):
    team = new_namespace()
    rig.start("a")
    metadata = create_node_set(cluster, team, 1) | {"name": "copy"}
    status = {"conditions": [{"type": "SlurmNodeStateDrain", "status": "True"}]}
    pod = cluster.api.create(
        namespaced(team, "pods"), {"metadata": metadata, "spec": gpu_pod(8, node="a"), "status": status}
    )
    cluster.api.patch(f"{rig.path(pod)}/status", {"status": {"phase": "Running"}})
    assert read_slurmd(cluster.api.get(rig.path(pod))).state is SlurmState.UNKNOWN
    assert cordon(cluster, "a") == (False, None)

    rig.fail("a", "reboot")
    rig.reaches("a", "NeedsHuman")

    wait_for("the cordon", lambda: cordon(cluster, "a")[0])
    assert cordon(cluster, "a")[1].startswith("gpugate: GpuXidFault")


@pytest.mark.slow
def test_a_fault_drains_the_slurm_node_and_slurmd_is_evicted_only_after_its_job(
    cluster, rig, new_namespace, gpugate, tmp_path, request
):
    values = {"mode": "drain", "drain": {"scope": "node"}}
    cluster.apply_chart(values)
    request.addfinalizer(cluster.apply_chart)
    rig.start("gpu", values=values)
    with slurm_with_one_node(tmp_path, cluster.add_machine("gpu")) as (slurm, _):
        operator = Operator(cluster, slurm, new_namespace(opted_in=False), ["gpu"])
        with operator.running():
            pod = wait_for(
                "the pod", lambda: (pod := operator.pod("gpu")) and "nodeName" in pod["spec"] and pod
            )
            cluster.api.patch(f"{rig.path(pod)}/status", {"status": {"phase": "Running"}})
            job = slurm.submit("sleep infinity", ["--time=30"])
            wait_for("the job's deadline", lambda: "pod-deadline" in str(operator.pod("gpu")))

            rig.fail("gpu", "reboot")

            rig.reaches("gpu", "Draining")
            reason = wait_for("Slurm to drain the node", lambda: slurm.nodes()["gpu"].reason)
            assert reason.startswith("slurm-operator: gpugate: GpuXidFault")
            [listed] = as_json(cluster.kubeconfig, "why", "gpu")["pods"]
            assert (listed["blocksDrain"], "It runs Slurm jobs until " in listed["text"]) == (
                "slurmJobs",
                True,
            )
            assert (slurm.job(job)["JobState"], rig.is_leaving(pod)) == ("RUNNING", False)

            slurm.run("scancel", job)
            rig.finish_eviction(pod)

    rig.reaches("gpu", "NeedsHuman")
    assert cordon(cluster, "gpu") == (True, reason.removeprefix("slurm-operator: "))
    rig.controller.process.kill()
    cluster.api.delete(LEASE)
    assert gpugate("retire", kubeconfig=cluster.account_kubeconfig("controller"))[0] == 0
    assert cordon(cluster, "gpu") == (True, reason.removeprefix("slurm-operator: "))
