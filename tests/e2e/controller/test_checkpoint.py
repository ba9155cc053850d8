import re

import yaml

from sandbox.incidents import in_mode
from sandbox.paths import PROJECT
from sandbox.scenes.runner import restart_kubelet
from sandbox.scenes.workloads import gpu_of
from sandbox.shell import wait_for
from sandbox.workloads import is_running, pod_spec


def documented_pod():
    blocks = re.findall(r"```yaml\n(.*?)```", (PROJECT / "docs/jobs.md").read_text(), re.DOTALL)
    documented, spec = (
        yaml.safe_load(next(block for block in blocks if "downwardAPI" in block)),
        pod_spec(on="h100"),
    )
    program = (PROJECT / "examples/workloads/checkpoint.py").read_text()
    spec["containers"][0] |= {
        "command": ["sh", "-c", 'echo "$NVIDIA_VISIBLE_DEVICES"; exec python3 -c "$0"', program],
        "volumeMounts": documented["containers"][0]["volumeMounts"],
    }
    return spec | {"volumes": documented["volumes"], "restartPolicy": "Never"}


def test_the_example_saves_on_a_fault_and_before_a_drain_also_after_a_kubelet_restart(cluster, stage):
    team = stage.namespace(opted_in=False)
    stage.create_pod(team, "neighbour", documented_pod())
    wait_for("the first pod", lambda: is_running(stage.pod(team, "neighbour")))
    restart_kubelet(stage, "h100")
    stage.create_pod(team, "unlucky", documented_pod())
    unlucky = wait_for("the second", lambda: is_running(pod := stage.pod(team, "unlucky")) and pod)

    def has_saved(name):
        return "saved a checkpoint" in stage.log(stage.pod(team, name), "train")

    stage.inject("xid-119", "h100", gpu_of(stage, unlucky))
    wait_for("a checkpoint after the fault", lambda: has_saved("unlucky"), 30)
    assert not has_saved("neighbour")
    # Only a drain for a repair takes the pods on other GPUs. It waits for a pod that has no owner.
    with in_mode(cluster, "repair", "h100"):
        wait_for("a checkpoint before the drain", lambda: has_saved("neighbour"), 30)
        stage.delete_namespaces()
        wait_for("the reset and the release", lambda: not stage.is_held("h100"), 120)
